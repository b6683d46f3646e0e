"""One step of an app's operation. The decisions are `reconciler.sync`'s; this gives them what they need.

An attempt passes preflight, runs its waves, and ends. Whatever could not be found again from the live objects, such as
a hook's result, is saved before the next write. Plain applies are not worth a request each, so a sync with no hook and
no wait writes its Application twice.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial

import structlog

from cache.store import Unknown
from queues.controller import AT_ONCE, RequeueAfter, Result, requeue_at, soonest
from reconciler.cluster.observe import Observed, Rendered
from reconciler.controllers.application import depends_on
from reconciler.controllers.application.evidence import hooks_query, sync_query
from reconciler.controllers.application.preflight import Admitted, Disproved, Stopped, run_preflight
from reconciler.controllers.application.refresh import run_of
from reconciler.controllers.application.state import (
    Attempt,
    Failing,
    Idle,
    ManagedApp,
    Rendering,
    Retrying,
    Running,
    Step,
    Verifying,
    new_progress,
)
from reconciler.deletion import authorize as deletion
from reconciler.deletion.hold import Cause, held_set_of
from reconciler.deletion.reasons import Code
from reconciler.model.application import Application, Sources, revisions_within
from reconciler.model.conditions import ConditionType
from reconciler.model.errors import InvalidSpecError
from reconciler.model.operation import Operation, sync_timeout
from reconciler.model.render import Render
from reconciler.model.rollback import with_rollback
from reconciler.model.times import parse_time
from reconciler.sync import autosync, holds, preflight, record, rollback
from reconciler.sync import step as steps
from reconciler.sync.actions import Decision, Ending, Wait
from reconciler.sync.autosync import Drift
from reconciler.sync.hooks import settle_hooks
from reconciler.sync.plan import plan_sync
from reconciler.sync.snapshot import Snapshot
from reconciler.sync.status import StatusPatch

log = structlog.get_logger()

LONG_WAIT = 300


async def step(app: ManagedApp, state: Attempt, observed: Observed) -> Step:
    this = _Pass(app, state, observed.app, observed.patch, observed.snapshot, observed.drift)
    if this.operation is None:
        return this.malformed()
    if reason := this.reason_to_stop():
        stop = partial(steps.stop, state.progress, reason=reason)
        decision, observed = await app.deletions.decide(app.cached_reader, observed, stop, hooks_query)
        return replace(this, patch=replace(observed.patch, app=record.terminating(this.patch.app))).record(decision)
    if isinstance(state, Retrying):
        return this.retry()
    return await _advance(this, this.operation, observed)


def step_without_destination(
    app: ManagedApp, state: Attempt, stored: Application, patch: StatusPatch, now: float
) -> Step:
    hooks = (result.id.key for result in state.progress.running_hooks())
    snapshot = Snapshot.blind(now, hooks, Unknown(str(patch.error), lasting=True))
    this = _Pass(app, state, stored, patch, snapshot, None)
    if this.operation is None:
        return this.malformed()
    if reason := this.reason_to_stop():
        this = replace(this, patch=replace(patch, app=record.terminating(patch.app)))
        return this.record(steps.stop(state.progress, snapshot, reason))
    if isinstance(state, Retrying):
        return this.retry()
    return this.record(steps.end_after_hooks(state.progress, snapshot, str(patch.error), Ending.ERROR))


async def _advance(this: "_Pass", operation: Operation, observed: Observed) -> Step:
    state, snapshot, context, rendered = this.state, observed.snapshot, observed.context, observed.rendered
    if problem := _problem(state, operation, observed):
        return this.record_or_replace(steps.end_after_hooks(state.progress, snapshot, problem, Ending.ERROR))
    if rendered is None or not isinstance(state, Verifying | Running):
        return this.wait_for(_render_wait(state, snapshot))
    if state.progress.digest not in ("", rendered.desired.digest):
        reason = "The attempt failed, because its render or its destination is no longer the same. Starting a new one"
        waits = preflight.pending_waits(snapshot)
        decision = (
            Decision(state.progress, waits=waits) if waits else steps.end_after_hooks(state.progress, snapshot, reason)
        )
        return (
            this.restart(reason, (state.sources, state.render)) if decision.ending else this.record_or_replace(decision)
        )
    # From here on, the attempt keeps to this render.
    follows = state.progress.follows_target or _is_target(operation, rendered, observed)
    state = replace(state, progress=replace(state.progress, digest=rendered.desired.digest, follows_target=follows))
    this = replace(this, state=state)
    if "syncResult" not in this.patch.app.operation_state:
        this = replace(
            this, patch=replace(this.patch, app=record.pin(this.patch.app, state.sources, state.render.revisions))
        )
    started_at = state.progress.began if state.progress.admitted else None
    if block := context.window_block(manual=not operation.automated, now=snapshot.now, started_at=started_at):
        return this.wait_for(Wait(None, f"a sync window: {block.message}", block.recheck_at))
    observed = replace(observed, patch=this.patch)
    if isinstance(state, Verifying):
        # Such a sync may have replaced another, moved to a newer commit on a retry, or come from a RollingSync.
        pinned = this.patch.app, state.sources, state.render.revisions
        if operation.automated and (wait := depends_on.wait_of(*pinned, this.app.dependencies)):
            return this.wait_for(Wait(None, wait))
        return await _admit(this, state, operation, observed)
    return await _run(this, state, operation, observed)


async def _admit(this: "_Pass", state: Verifying, operation: Operation, observed: Observed) -> Step:
    match await run_preflight(this.app, state, operation, observed):
        case Disproved(render, reason):
            log.warning("a render was wrong", reason=reason)
            this.app.target.correct(state.sources.items, render)
            return this.restart(f"Starting over, because {reason}", (state.sources, render))
        case Stopped(state, decision, held):
            return _conclude(replace(this, state=state, patch=replace(this.patch, held=held)), decision, observed)
        case Admitted(progress, plan, held):
            running = Running(progress, state.saved, state.inherited, state.sources, state.render, plan)
            return await _run(this, running, operation, replace(observed, patch=replace(this.patch, held=held)))


async def _run(this: "_Pass", state: Running, operation: Operation, observed: Observed) -> Step:
    assert observed.rendered
    observed = replace(observed, patch=replace(observed.patch, applying=observed.rendered.desired))
    state, decision, observed = await _run_waves(this.app, state, operation, observed)
    # It is too late for this attempt to start over, but the next must not begin from a render known to be wrong.
    target, tasks = this.app.target, state.plan.tasks() if state.plan else ()
    pruned = (task.key for task in tasks if task.manifest is None)
    if (disproof := this.app.deletions.disproof(pruned)) and target.render == state.render:
        target.correct(state.sources.items, disproof[0])
    return _conclude(replace(this, state=state, patch=observed.patch), decision, observed)


def _conclude(this: "_Pass", decision: Decision, observed: Observed) -> Step:
    if decision.ending == Ending.SUCCEEDED and observed.is_comparison_pending:
        # "Succeeded" must not stand beside the health from before the sync. The news enqueues the app.
        return Step(this.app.state, None)
    return this.record_or_replace(decision)


async def _run_waves(
    app: ManagedApp, state: Running, operation: Operation, observed: Observed
) -> tuple[Running, Decision, Observed]:
    assert observed.rendered
    desired, application, progress, plan = observed.rendered.desired, observed.patch.app, state.progress, state.plan
    while True:
        if plan is None or plan.desired is not desired:
            progress, prunes, waits = preflight.resume_prunes(progress, desired, observed.snapshot)
            if waits:
                return (
                    replace(state, plan=None),
                    Decision(settle_hooks(progress, observed.snapshot), waits=tuple(waits)),
                    observed,
                )
            metadata = application.operation_state["syncResult"].get("managedNamespaceMetadata")
            plan = plan_sync(
                desired, operation.sync, prunes, run_of(application, progress, observed.rendered), metadata
            )
        query = partial(sync_query, operation=operation, plan=plan, progress=progress)
        decision, judged = await app.deletions.decide(
            app.cached_reader, observed, partial(steps.step, plan, progress), query
        )
        too_early = {
            request.live.key
            for request in decision.requests
            if isinstance(verdict := judged.snapshot.verdicts[request.id], deletion.Wait)
            if verdict.reason.code == Code.REPLACEMENT and request.cause == Cause.PRUNE
        }
        if too_early <= progress.deferred:
            return replace(state, plan=plan), decision, judged
        progress, plan, observed = preflight.defer(progress, too_early), None, replace(observed, patch=judged.patch)


def _problem(state: Attempt, operation: Operation, observed: Observed) -> str:
    """Preflight refuses forbidden objects. After it, the project may have changed."""
    refused = observed.rendered.refused if observed.rendered and state.progress.admitted else {}
    late = (why for key, why in refused.items() if operation.sync.selects(key))
    return state.error if isinstance(state, Failing) else observed.context.sync_refusal or next(late, "")


def _is_target(operation: Operation, rendered: Rendered, observed: Observed) -> bool:
    shown = (
        observed.target.render.revisions if observed.target else (),
        revisions_within(observed.app.status.get("sync")),
    )
    return not operation.names_a_revision or (
        rendered.sources.same_as(observed.app.sources) and rendered.render.revisions in shown
    )


def _render_wait(state: Attempt, snapshot: Snapshot) -> Wait:
    if isinstance(state, Rendering) and state.outage:
        return Wait(None, f"the repository: {state.outage}", state.retry_at if snapshot.now < state.retry_at else None)
    if snapshot.unseen_kinds and not (isinstance(state, Rendering) and state.job):
        scope, why = next(iter(snapshot.unseen_kinds.items()))
        return Wait(None, f"a current view of {scope.kind}: {why.reason}")
    return Wait(None, "its render")


@dataclass(frozen=True)
class _Pass:
    """An attempt in one pass, and the ways in which that pass can end."""

    app: ManagedApp
    state: Attempt
    stored: Application
    patch: StatusPatch
    snapshot: Snapshot
    drift: Drift | None

    @cached_property
    def _parsed(self) -> Operation | InvalidSpecError:
        try:
            return Operation.parse(self.patch.app.operation_state.get("operation") or {})
        except InvalidSpecError as error:
            return error.with_traceback(None)

    @property
    def operation(self) -> Operation | None:
        return self._parsed if isinstance(self._parsed, Operation) else None

    @property
    def deadline(self) -> float | None:
        limit, _ = sync_timeout(self.stored, self.app.dependencies.sync_timeout)
        return self.state.progress.began + limit if limit and not self.state.progress.held_since else None

    def malformed(self) -> Step:
        return self.record(Decision(self.state.progress, ending=Ending.ERROR, summary=str(self._parsed)))

    def reason_to_stop(self) -> str:
        application, deadline = self.patch.app, self.deadline
        if application.operation_state["phase"] == "Terminating" or application.requested_operation is None:
            return steps.TERMINATED
        if application.deleted_at is not None:
            return f"{steps.TERMINATED}, because the app is being deleted"
        if isinstance(self.state, Retrying) and self.operation and not autosync.may_retry(application, self.operation):
            last = application.operation_state.get("message", "")
            return f"{steps.TERMINATED} before its retry, because the app is paused. Its last message: {last}"
        if deadline is None or self.snapshot.now < deadline:
            return ""
        limit, last = round(deadline - self.state.progress.began, 3), application.operation_state.get("message", "")
        return f"{steps.TERMINATED} at its deadline of {limit:g} s. Its last message: {last}"

    def wait_for(self, wait: Wait) -> Step:
        return self.record_or_replace(Decision(settle_hooks(self.state.progress, self.snapshot), waits=(wait,)))

    def retry(self) -> Step:
        assert self.operation
        due = record.retry_due_at(self.patch.app, self.operation.retry) or 0
        overdue = self._rollback_due(parse_time(self.patch.app.operation_state.get("startedAt")) or 0)
        if newer := self._replace_with_newer() or self._roll_back(overdue):
            return newer
        if self.snapshot.now >= due:
            return self.restart("retrying", None, unpin=self.operation.refreshes_on_retry)
        return Step(self.state, self.patch, result=self._requeue(due, self.deadline, overdue.at))

    def restart(self, message: str, rendered: tuple[Sources, Render] | None, *, unpin: bool = False) -> Step:
        """Begins another attempt of the same operation."""
        old, now = self.state.progress, self.snapshot.now
        progress = new_progress(now if old.held_since else old.began, now)
        # What the last attempt created would otherwise make a rename look like a shrink.
        progress = replace(progress, follows_target=old.follows_target, size_before=old.size_before)
        common = progress, progress.essentials(), False
        patch = replace(self.patch, app=record.restart(self.patch.app, progress, message, unpin=unpin))
        state = Verifying(*common, *rendered) if rendered else Rendering(*common)
        return Step(state, patch.with_condition(ConditionType.LONG_WAIT), result=AT_ONCE)

    def record_or_replace(self, decision: Decision) -> Step:
        """Unless this is an automated sync that has waited long enough for a newer commit to replace it."""
        at = _replaceable_at(decision)
        newer = self._replace_with_newer() if at is not None and self.snapshot.now >= at else None
        progress = decision.progress
        is_stuck = at is not None and progress.admitted and not progress.held_since
        overdue = self._rollback_due(progress.stage_since) if is_stuck else rollback.NEVER
        if replaced := newer or self._roll_back(overdue):
            return replaced
        step = self.record(decision)
        return replace(step, result=soonest(step.result, self._requeue(overdue.at)))

    def _rollback_due(self, since: float) -> rollback.Due:
        is_possible = record.is_answering_request(self.patch.app)
        return rollback.during_sync(self.patch.app, self.drift, since) if self.drift and is_possible else rollback.NEVER

    def _roll_back(self, due: rollback.Due) -> Step | None:
        now, reader = self.snapshot.now, self.app.reader
        if now < due.at or not self.drift or not reader or reader.context.window_block(manual=False, now=now):
            return None
        if not reader.has_just_read_unhealthy(self.snapshot.objects):  # a watch may have died
            return Step(self.app.state, None, result=AT_ONCE)
        log.warning("rolling back", reason=due.reason)
        patch = replace(self.patch, app=rollback.start(self.patch.app, self.drift, due.reason, now))
        return Step(Idle(), patch.with_condition(ConditionType.LONG_WAIT), result=AT_ONCE)

    def _replace_with_newer(self) -> Step | None:
        application, drift = self.patch.app, self.drift
        if drift is None or self.operation is None or not record.is_answering_request(application):
            return None
        if rollback.is_outdated(application, drift):
            application = with_rollback(application, None, "", self.snapshot.now)
        elif not autosync.is_outdated(application, self.operation, self.state.progress, drift):
            return None
        replaced = ", ".join(record.pinned(application)[1])
        log.info("a newer sync replaces this one", replaced=replaced)
        newer = autosync.full_sync(application, drift.revisions) | {
            "info": [{"name": "Replaces", "value": f"the sync to {replaced}"}]
        }
        patch = replace(self.patch, app=autosync.start(application, newer, drift, self.snapshot.now))
        return Step(Idle(), patch.with_condition(ConditionType.LONG_WAIT), result=AT_ONCE)

    def record(self, decision: Decision) -> Step:
        application, progress, held, now = self.patch.app, decision.progress, self.patch.held, self.snapshot.now
        is_newly_held = held != held_set_of(self.stored)
        if (
            held
            and held.since != held_set_of(self.stored).since
            and self.operation
            and "syncResult" in application.operation_state
        ):
            is_chosen = self.operation.names_a_revision and not progress.follows_target
            held = holds.made_by(held, application, chosen=is_chosen and not self.operation.sync.manifests)
        state = replace(self.state, progress=progress, saved=progress.essentials())
        if decision.ending:
            log.info("attempt ended", phase=decision.ending.value, message=decision.message)
            application = record.conclude(application, self.operation, progress, decision.ending, decision.message, now)
            if self.operation and not application.operation_in_progress:
                held = holds.after_sync(held, application, self.operation, decision.ending)
            patch = replace(self.patch, app=application, held=held).with_condition(ConditionType.LONG_WAIT)
            # Not AT_ONCE, which would make it wait in line behind the steps of other apps.
            return Step(
                Retrying(*state.common()) if application.operation_in_progress else Idle(),
                patch,
                result=RequeueAfter(0),
            )
        if decision.actions and state.saved == self.state.saved and not is_newly_held:
            return Step(state, None, decision.actions)  # after a crash, the live objects would show all that is new
        patch = replace(self.patch, app=record.note(application, progress, decision.message, decision.waits), held=held)
        patch, look_again = with_waits(self.app, patch, decision, progress.stage_since, now)
        return Step(state, patch, decision.actions, self._requeue(look_again, self.deadline, _replaceable_at(decision)))

    def _requeue(self, *times: float | None) -> Result:
        now = self.snapshot.now
        return requeue_at(
            min((at for at in times if at is not None and at >= now), default=None), self.app.dependencies.clock()
        )


def _replaceable_at(decision: Decision) -> float | None:
    is_waiting = not decision.ending and not decision.actions and decision.progress.digest
    return autosync.replaceable_at(decision.progress) if is_waiting else None


def with_waits(
    app: ManagedApp, patch: StatusPatch, decision: Decision, since: float, now: float
) -> tuple[StatusPatch, float]:
    """Reports a long wait. Also gives the time at which the waits are worth a look without an event."""
    times = [wait.until for wait in decision.waits if wait.until is not None]
    if app.reader and not decision.actions:
        times.append(app.reader.reread_time([wait.key for wait in decision.waits if wait.key], now))
    long_from = since + LONG_WAIT if decision.waits and not decision.progress.held_since else math.inf
    warning = f"For over {LONG_WAIT // 60} minutes: {decision.message}" if now >= long_from else ""
    return patch.with_condition(ConditionType.LONG_WAIT, warning), max(
        now, min([*times, math.inf if warning else long_from])
    )
