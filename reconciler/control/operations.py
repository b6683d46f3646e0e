"""One step of an app's operation: decide, save, and only then write."""

from dataclasses import replace
from functools import partial

import structlog

from queues.backoff import Backoff
from reconciler.control import status
from reconciler.control.attempt import Attempt, new_progress
from reconciler.control.context import sync_timeout
from reconciler.control.evidence import Synced
from reconciler.control.gate import Corrected, Gate, make_plan
from reconciler.control.questions import Asker
from reconciler.control.turn import Draft, Turn
from reconciler.deletion import authorize as deletion
from reconciler.deletion.hold import Cause, held_set_of
from reconciler.deletion.reasons import Code
from reconciler.model.application import Application, revisions_within
from reconciler.model.conditions import Condition, ConditionType, with_conditions
from reconciler.model.errors import InvalidSpecError
from reconciler.model.operation import Operation
from reconciler.model.render import Render
from reconciler.sync import autosync, holds, record
from reconciler.sync.admission import defer, pending_views, resume_prunes
from reconciler.sync.decision import Decision, Ending
from reconciler.sync.hooks import settle_hooks
from reconciler.sync.moves import Wait
from reconciler.sync.step import TERMINATED, drain, step, stop

log = structlog.get_logger()

_CORRECTIONS = Backoff(first=1, limit=120)
OPERATION_CONDITIONS = frozenset({ConditionType.LONG_WAIT})


class OperationStep:
    def __init__(self, turn: Turn, draft: Draft, attempt: Attempt) -> None:
        self._turn = turn
        self._draft = draft
        self._attempt = attempt
        self._runtime = turn.runtime
        self._snapshot = turn.snapshot
        self._now = turn.snapshot.now

    async def run(self) -> None:
        try:
            operation = Operation.parse(self._draft.app.operation_state.get("operation") or {})
        except InvalidSpecError as error:
            await self._carry_out(None, Decision(self._attempt.progress, ending=Ending.ERROR, verdict=str(error)))
            return
        if reason := self._reason_to_stop():
            self._draft.app = record.terminating(self._draft.app)
            stopping, _ = await self._turn.decide(partial(stop, self._attempt.progress, reason=reason), Asker.for_hooks)
            await self._carry_out(operation, stopping)
        elif (due := record.retry_due_at(self._draft.app, operation.retry)) is not None:
            await self._between_attempts(operation, due)
        elif decision := await self._decide(operation):
            if not await self._give_way(operation, decision):
                await self._carry_out(operation, decision)

    def _reason_to_stop(self) -> str:
        app, progress = self._draft.app, self._attempt.progress
        if app.operation_state["phase"] == "Terminating" or app.requested_operation is None:
            return TERMINATED
        if app.deleted_at is not None:
            return f"{TERMINATED}, because the app is being deleted"
        limit, _ = sync_timeout(app, self._runtime.shared.config.sync_timeout)
        if not limit or progress.held_since:
            return ""
        if self._now < progress.began + limit:
            self._runtime.wake_at(progress.began + limit)
            return ""
        return (
            f"{TERMINATED} at its deadline of {limit:g} s. Its last message: {app.operation_state.get('message', '')}"
        )

    async def _decide(self, operation: Operation) -> Decision | None:
        """None if the attempt has been replaced by another."""
        attempt, context, prepared = self._attempt, self._runtime.context, self._turn.prepared
        if problem := self._turn.problem or attempt.error or self._refusal(operation):
            return drain(attempt.progress, self._snapshot, str(problem), Ending.ERROR)
        if prepared is None or context is None:
            return self._waiting(self._render_wait())
        if attempt.progress.digest not in ("", prepared.desired.digest):
            return await self._give_up_lost_render()
        attempt.progress = replace(attempt.progress, digest=prepared.desired.digest)
        if "syncResult" not in self._draft.app.operation_state:
            assert attempt.sources
            assert attempt.render
            self._draft.app = record.pin(self._draft.app, attempt.sources, attempt.render.revisions)
        if not attempt.progress.follows_target and self._is_at_target(operation):
            attempt.progress = replace(attempt.progress, follows_target=True)
        started_at = attempt.progress.began if attempt.progress.admitted else None
        if block := context.window_block(manual=not operation.automated, now=self._now, started_at=started_at):
            return self._waiting(Wait(None, f"a sync window: {block.message}", block.recheck_at))
        self._draft.app = status.with_kinds_of(self._draft.app, prepared.desired)
        return await self._advance(operation)

    def _is_at_target(self, operation: Operation) -> bool:
        app, (sources, revisions) = self._draft.app, record.pinned(self._draft.app)
        is_shown = revisions == revisions_within(app.status.get("sync")) and sources.same_as(app.sources)
        return not operation.names_a_revision or is_shown

    def _refusal(self, operation: Operation) -> str:
        """Admission refuses forbidden objects. This is for a project that has changed since."""
        context, prepared = self._runtime.context, self._turn.prepared
        refused = prepared.refused if prepared and self._attempt.progress.admitted else {}
        late = (why for key, why in refused.items() if operation.sync.selects(key))
        return (context.sync_refusal if context else "") or next(late, "")

    async def _advance(self, operation: Operation) -> Decision | None:
        attempt, snapshot = self._attempt, self._snapshot
        assert self._turn.prepared
        desired = self._turn.prepared.desired
        if not attempt.progress.admitted:
            match await Gate(self._turn, self._draft, operation, attempt, desired).pass_through():
                case Decision() as decision:
                    return decision
                case Corrected(render, reason):
                    await self._correct(render, reason)
                    return None
        while True:
            if attempt.plan is None or attempt.plan[0] is not desired:
                attempt.progress, prunes, waits = resume_prunes(attempt.progress, desired, snapshot)
                if waits:
                    return self._waiting(*waits)
                attempt.plan = desired, make_plan(self._draft.app, operation, attempt, desired, prunes)
            assert attempt.sources
            assert attempt.render
            about = {
                "operation": operation,
                "synced": Synced(attempt.sources, attempt.render, desired),
                "plan": attempt.plan[1],
                "progress": attempt.progress,
                "explained": self._draft.explained,
            }
            stepper = partial(step, attempt.plan[1], attempt.progress)
            decision, judged = await self._turn.decide(stepper, partial(Asker.for_sync, **about))  # type: ignore[arg-type]
            too_early = {
                request.live.key
                for request in decision.requests
                if isinstance(verdict := judged.verdicts[request.id], deletion.Wait)
                if verdict.reason.code == Code.REPLACEMENT and request.cause == Cause.PRUNE
            }
            if too_early <= attempt.progress.deferred:
                return decision
            attempt.progress, attempt.plan = defer(attempt.progress, too_early), None

    def _waiting(self, *waits: Wait) -> Decision:
        return Decision(settle_hooks(self._attempt.progress, self._snapshot), waits=waits)

    def _render_wait(self) -> Wait:
        attempt = self._attempt
        if blind := next(iter(self._snapshot.blind_spots.items()), None):
            if attempt.render_job is None and not attempt.outage:
                return Wait(None, f"a current view of {blind[0]}: {blind[1].reason}")
        retry_at = None if attempt.render_job else attempt.render_retry_at
        return Wait(None, f"the repository: {attempt.outage}", retry_at) if attempt.outage else Wait(None, "its render")

    async def _give_up_lost_render(self) -> Decision | None:
        reason = "The attempt failed, because its render or its destination is no longer the same. Starting a new one"
        decision = Decision(self._attempt.progress, waits=pending_views(self._snapshot))
        decision = decision if decision.waits else drain(self._attempt.progress, self._snapshot, reason)
        if not decision.ending:
            return decision
        await self._restart(reason, render=self._attempt.render)
        return None

    async def _correct(self, render: Render, reason: str) -> None:
        attempt = self._attempt
        log.warning("a render was wrong", reason=reason)
        if self._draft.app.sources == attempt.sources:
            self._runtime.target.correct(render)
        self._runtime.checker.pause(_CORRECTIONS.delay(self._runtime.render_doubts - 1))
        await self._restart(f"Starting over, because {reason}", render=render)

    async def _between_attempts(self, operation: Operation, due: float) -> None:
        if await self._replace_if_outdated(operation):
            return
        if self._now >= due:
            await self._restart("retrying", unpin=operation.refreshes_on_retry)
        elif await self._draft.save(self._now):
            self._runtime.wake_at(due)

    async def _restart(self, message: str, *, render: Render | None = None, unpin: bool = False) -> None:
        old = self._attempt
        progress = new_progress(self._now if old.progress.held_since else old.progress.began, self._now)
        # What the last attempt created would otherwise make a rename look like a shrink.
        progress = replace(progress, follows_target=old.progress.follows_target, size_before=old.progress.size_before)
        self._draft.app = self._with_conditions(record.restart(self._draft.app, progress, message, unpin=unpin), [])
        if await self._draft.save(self._now):
            self._runtime.drop_attempt()
            self._runtime.attempt = Attempt(progress, progress.essentials(), sources=old.sources, render=render)
            self._runtime.wake()

    async def _give_way(self, operation: Operation, decision: Decision) -> bool:
        """Lets a newer commit replace an automated sync that has waited long enough."""
        at = autosync.replaceable_at(decision.progress)
        if decision.ending or decision.actions or at is None or not decision.progress.digest:
            return False
        if self._now < at:
            self._runtime.wake_at(at)
            return False
        return await self._replace_if_outdated(operation)

    async def _replace_if_outdated(self, operation: Operation) -> bool:
        app, drift = self._draft.app, self._turn.drift
        if (
            drift is None
            or not record.is_answering_request(app)
            or not autosync.is_outdated(app, operation, self._attempt.progress, drift)
        ):
            return False
        replaced = ", ".join(record.pinned(app)[1])
        log.info("a newer sync replaces this one", replaced=replaced)
        note = {"name": "Replaces", "value": f"the sync to {replaced}"}
        newer = autosync.full_sync(app, drift.revisions) | {"info": [note]}
        self._draft.app = self._with_conditions(autosync.start(app, newer, drift, self._now), [])
        if await self._draft.save(self._now):
            self._runtime.drop_attempt()
            self._runtime.wake()
        return True

    async def _carry_out(self, operation: Operation | None, decision: Decision) -> None:
        attempt, draft, progress = self._attempt, self._draft, decision.progress
        if decision.ending == Ending.SUCCEEDED and draft.comparison_pending:
            return  # "Succeeded" must not stand beside the health from before the sync. The news wakes the app.
        essentials = progress.essentials()
        # Between two writes that can safely be repeated, the status is not worth a request.
        if (
            (held := draft.held) != held_set_of(draft.stored)
            and held
            and operation
            and "syncResult" in draft.app.operation_state
        ):
            chosen = operation.names_a_revision and not progress.follows_target and not operation.sync.manifests
            draft.hold(holds.made_by(held, draft.app, chosen=chosen), self._now)
        if decision.ending or not decision.actions or essentials != attempt.saved or held != held_set_of(draft.stored):
            if decision.ending:
                app = record.conclude(draft.app, operation, progress, decision.ending, decision.message, self._now)
                if operation and not app.operation_in_progress:
                    draft.app = app
                    draft.hold(holds.after_sync(draft.held, app, operation, decision.ending), self._now)
                    app = draft.app
            else:
                app = record.note(draft.app, progress, decision.message)
            draft.app = self._with_conditions(app, self._turn.long_wait(decision))
            if not await draft.save(self._now):
                return
            attempt.saved = essentials
        if decision.ending:
            log.info("attempt ended", phase=decision.ending.value, message=decision.message)
            attempt.progress = progress
            self._runtime.wake()
            return
        attempt.progress = progress
        attempt.progress = await self._turn.act(decision)

    def _with_conditions(self, app: Application, conditions: list[Condition]) -> Application:
        return with_conditions(app, OPERATION_CONDITIONS, conditions, self._now)
