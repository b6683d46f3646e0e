"""Takes an attempt through admission: permissions, validation, the prune guard. It writes nothing."""

from dataclasses import dataclass, replace

from queues.fanout import for_each
from reconciler.compare.desired import Desired
from reconciler.control.attempt import Attempt
from reconciler.control.evidence import Synced
from reconciler.control.questions import Asker
from reconciler.control.turn import Draft, Turn
from reconciler.deletion import authorize as deletion
from reconciler.deletion.evidence import Request
from reconciler.deletion.reasons import Code
from reconciler.kube.errors import KubeError
from reconciler.model.application import Application
from reconciler.model.conditions import some_of
from reconciler.model.live import Live
from reconciler.model.operation import Operation
from reconciler.model.render import Render
from reconciler.model.times import parse_time
from reconciler.sync import admission, holds
from reconciler.sync.decision import Decision
from reconciler.sync.executor import NAMESPACES
from reconciler.sync.moves import Wait, not_replaced, prune_request
from reconciler.sync.plan import Plan, Run, Task, TaskId, plan_sync
from reconciler.sync.progress import Progress


@dataclass(frozen=True)
class Corrected:
    """A second render disproved the first. The next attempt uses it."""

    render: Render
    reason: str


def run_of(app: Application, attempt: Attempt) -> Run:
    started_at = parse_time(app.operation_state.get("startedAt")) or attempt.progress.began
    revision = attempt.render.revisions[0] if attempt.render else ""
    return Run(attempt.progress.attempt, revision, started_at, attempt.progress.prune_waves, attempt.progress.deferred)


def make_plan(app: Application, operation: Operation, attempt: Attempt, desired: Desired, prunes: list[Live]) -> Plan:
    metadata = app.operation_state.get("syncResult", {}).get("managedNamespaceMetadata")
    return plan_sync(desired, operation.sync, prunes, run_of(app, attempt), metadata)


@dataclass(frozen=True)
class Gate:
    turn: Turn
    draft: Draft
    operation: Operation
    attempt: Attempt
    desired: Desired

    async def pass_through(self) -> Decision | Corrected | None:
        """None means that the attempt is admitted, and that its progress says so."""
        snapshot, attempt = self.turn.snapshot, self.attempt
        if waits := admission.pending_views(snapshot):
            return Decision(attempt.progress, waits=waits)
        extras = admission.Extras.find(self.desired, self.operation.sync, snapshot)
        plan = make_plan(self.draft.app, self.operation, attempt, self.desired, list(extras.doomed))
        if (
            problems := await self._refusals(plan)
            or admission.objections(plan, self.desired, snapshot)
            or self._objects_of_others(plan)
            or await self._invalid(plan)
        ):
            return admission.reject(plan, attempt.progress, problems)
        size = attempt.progress.size_before or admission.size_of(self.desired, snapshot)
        progress = replace(attempt.progress, size_before=size)
        requests = [prune_request(live, plan.options) for live in extras.doomed if not live.terminating]
        if not self.operation.sync.dry_run:
            self.draft.hold(holds.at_preflight(self.draft.held, self.desired, self.operation, requests), snapshot.now)
        if not requests and not self.operation.sync.dry_run:
            attempt.progress = admission.admit(progress, extras, snapshot.now)
            return None
        return await self._review(plan, progress, extras, requests)

    async def _review(
        self, plan: Plan, progress: Progress, extras: admission.Extras, requests: list[Request]
    ) -> Decision | Corrected | None:
        """Tells the user early what would be held. Each deletion is authorized again when its turn comes."""
        runtime, draft, snapshot, attempt = self.turn.runtime, self.draft, self.turn.snapshot, self.attempt
        assert attempt.sources
        assert attempt.render
        synced, is_dry = Synced(attempt.sources, attempt.render, self.desired), self.operation.sync.dry_run
        asker = Asker(runtime, draft.stored, draft.held, snapshot)
        question = asker.for_sync(requests, self.operation, synced, plan, progress, draft.explained)
        verdicts, held = await runtime.checker.review(question, requests, snapshot.now, None)
        findings, keys = runtime.checker.findings, [request.live.key for request in requests]
        if findings and findings.verification and (disproof := findings.verification.disproof(keys)):
            if runtime.second_render:
                return Corrected(runtime.second_render, str(disproof))
        if findings and any(each is self.desired for each in findings.newest.renders):
            attempt.progress, progress = (replace(each, follows_target=True) for each in (attempt.progress, progress))
        for request in requests:
            verdict = verdicts[request.id]
            if isinstance(verdict, deletion.Wait) and verdict.reason.code not in (Code.UNCONFIRMED, Code.REPLACEMENT):
                wait = Wait(None, f"a safe moment to delete {some_of(keys, 3)}: {verdict.reason}")
                return Decision(attempt.progress, waits=(wait,))
        holding = {each.held.key: each.held for each in verdicts.values() if isinstance(each, deletion.Hold)}
        if is_dry:
            staying = {key: deletion.hold_message(each) for key, each in holding.items()}
            staying |= {
                r.live.key: f"ignored ({v.reason})" for r in requests if isinstance(v := verdicts[r.id], deletion.Keep)
            }
            message = held.describe(runtime.key) if holding else ""
            return admission.rehearse(plan, admission.admit(progress, extras, snapshot.now), snapshot, staying, message)
        draft.hold(held, snapshot.now)
        if held.stops_sync and any(each.doubts_render for each in holding.values()):
            wait = Wait(None, f"{len(holding)} held deletions to be approved or undone: {held.reasons[0]}")
            return Decision(replace(attempt.progress, held_since=progress.held_since or snapshot.now), waits=(wait,))
        skipped = {key: each for key, each in holding.items() if each.doubts_render or not each.blocks_sync}
        attempt.progress = admission.skip(admission.admit(progress, extras, snapshot.now), skipped)
        return None

    def _objects_of_others(self, plan: Plan) -> dict[TaskId, str]:
        """Hooks and recreates that would replace another app's object."""
        snapshot = self.turn.snapshot
        foreign = [
            each for each in admission.replacements(plan, snapshot) if each[1].live.claimant != snapshot.instance
        ]
        evidence = Asker(self.turn.runtime, self.draft.stored, self.draft.held, snapshot).for_hooks(()).evidence
        verdicts = ((task, deletion.authorize(request, evidence)) for task, request in foreign)
        return {
            task.id: not_replaced(verdict.reason)
            for task, verdict in verdicts
            if isinstance(verdict, deletion.Keep) and verdict.reason.code == Code.OTHER_APP
        }

    async def _refusals(self, plan: Plan) -> dict[TaskId, str]:
        context = self.turn.runtime.context
        assert context
        refused = [(task, refusal) for task in plan.tasks() if (refusal := context.refuse(task.key))]
        return {task.id: refusal for task, refusal in refused if not await self._is_idle(task)}

    async def _is_idle(self, task: Task) -> bool:
        """CreateNamespace needs no permission where the namespace exists, and nothing is to be set on it."""
        view = self.turn.runtime.view
        assert view
        if not task.untracked or task.manifest is None or task.manifest.decode()["metadata"].keys() != {"name"}:
            return False
        try:
            found = await view.cluster.client.json("GET", NAMESPACES.path(name=task.key.name))
        except KubeError:
            return False
        return "deletionTimestamp" not in found["metadata"]

    async def _invalid(self, plan: Plan) -> dict[TaskId, str]:
        view = self.turn.runtime.view
        assert view
        found = {}

        async def validate(task: Task) -> None:
            assert task.manifest
            strict = not plan.options_of(task).off("Validate")
            if problems := await view.cluster.validator.problems(task.manifest.decode(), strict=strict):
                found[task.id] = some_of(problems, 5)

        if not self.attempt.validated:
            await for_each(
                list(admission.tasks_to_validate(plan, self.desired, self.turn.snapshot)), validate, at_once=4
            )
            self.attempt.validated = not found
        return found
