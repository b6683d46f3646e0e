"""Takes an attempt through admission: permissions, validation, the prune guard. It writes nothing."""

from dataclasses import dataclass

from queues.fanout import for_each
from reconciler.compare.desired import Desired
from reconciler.control.attempt import Attempt
from reconciler.control.proof import findings_for
from reconciler.control.turn import Draft, Turn
from reconciler.kube.errors import KubeError
from reconciler.model.application import Application
from reconciler.model.conditions import some_of
from reconciler.model.live import Live
from reconciler.model.operation import Operation
from reconciler.model.render import Render
from reconciler.model.times import parse_time
from reconciler.sync import admission
from reconciler.sync.decision import Decision
from reconciler.sync.executor import NAMESPACES
from reconciler.sync.guard import Case, Disproved, judge
from reconciler.sync.moves import Wait
from reconciler.sync.plan import Plan, Run, Task, TaskId, plan_sync


@dataclass(frozen=True)
class Stopped:
    """The attempt may not write, for now or for good."""

    decision: Decision
    hold_message: str = ""


@dataclass(frozen=True)
class Corrected:
    """A second render disproved the first. The next attempt uses it."""

    render: Render
    reason: str


def run_of(app: Application, attempt: Attempt) -> Run:
    started_at = parse_time(app.operation_state.get("startedAt")) or attempt.progress.began
    revision = attempt.render.revisions[0] if attempt.render else ""
    return Run(attempt.progress.attempt, revision, started_at, attempt.progress.prune_waves)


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

    async def pass_through(self) -> Stopped | Corrected | Plan:
        """A Plan means that the attempt is admitted, and that its progress says so."""
        snapshot, attempt = self.turn.snapshot, self.attempt
        if waits := admission.pending_views(snapshot):
            return Stopped(Decision(attempt.progress, waits=waits))
        extras = admission.Extras.find(self.desired, self.operation.sync, snapshot)
        plan = make_plan(self.draft.app, self.operation, attempt, self.desired, list(extras.doomed))
        if (
            problems := await self._refusals(plan)
            or admission.objections(plan, self.desired, snapshot)
            or await self._invalid(plan)
        ):
            return Stopped(admission.reject(plan, attempt.progress, problems))
        policy = self.draft.app.spec.sync_policy.automated
        assert attempt.sources
        case = admission.case_for(
            plan, self.desired, attempt.sources, extras, snapshot, allow_empty=bool(policy and policy.allow_empty)
        )
        obstacle = self._guard(case) if case else None
        hold_message = obstacle.hold_message if isinstance(obstacle, Stopped) else ""
        if obstacle and not (hold_message and self.operation.sync.dry_run):
            return obstacle
        progress = admission.admit(attempt.progress, extras, snapshot.now)
        if self.operation.sync.dry_run:
            return Stopped(admission.rehearse(plan, progress, snapshot, hold_message))
        attempt.progress = progress
        self.turn.runtime.left_a_hold &= case is None
        return plan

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

    def _guard(self, case: Case) -> Stopped | Corrected | None:
        runtime, snapshot, attempt = self.turn.runtime, self.turn.snapshot, self.attempt
        findings = findings_for(runtime, self.draft.stored, self.operation, case, self.draft.kept, snapshot.now)
        next_round = None if attempt.findings_job else attempt.next_round_at
        if findings is None:
            wait = Wait(None, f"a second render, to confirm the deletion of {some_of(case.deletions, 3)}", next_round)
            return Stopped(Decision(attempt.progress, waits=(wait,)))
        verdict = judge(case, findings.evidence)
        if isinstance(verdict, Disproved):
            assert findings.second
            return Corrected(
                findings.second, f"a second render has {some_of(verdict.found, 3)}, which the first lacked"
            )
        held = verdict and admission.hold(attempt.progress, case, verdict, snapshot)
        if not verdict or not held:
            return None
        wait = Wait(
            None, f"{len(case.deletions)} held deletions to be approved or undone: {verdict.reasons[0]}", next_round
        )
        return Stopped(Decision(held, waits=(wait,)), admission.describe_hold(case, verdict, runtime.key))
