"""One step in the deletion of an app, and the release of hook finalizers that nothing waits for."""

import structlog

from reconciler.control import status
from reconciler.control.context import UnknownClusterError
from reconciler.control.turn import Draft, Turn
from reconciler.model.application import Application
from reconciler.model.conditions import Condition, ConditionType, with_conditions
from reconciler.model.health import Health, HealthStatus
from reconciler.model.objects import NAMESPACE
from reconciler.sync.decision import proceed
from reconciler.sync.hooks import releases
from reconciler.sync.plan import Run
from reconciler.sync.progress import Progress
from reconciler.sync.teardown import FINALIZERS, Teardown, hook_phase_due, tear_down

log = structlog.get_logger()

_CONDITIONS = frozenset({ConditionType.DELETION, ConditionType.LONG_WAIT})


def deletion_run(app: Application) -> Run:
    """The same in every process, so that the hooks of a deletion are known by their stamps alone."""
    return Run(f"delete-{app.uid[:8]}", "delete", app.deleted_at or 0)


async def delete_step(turn: Turn, draft: Draft) -> None:
    runtime, app, now = turn.runtime, draft.app, turn.snapshot.now
    desired = turn.prepared.desired if turn.prepared else None
    if isinstance(turn.problem, UnknownClusterError):
        log.warning("the app's cluster is not known, so its objects stay")
        draft.app = _without(app, FINALIZERS)
        await draft.save(now)
        return
    phase = hook_phase_due(app.finalizers)
    refused = turn.prepared.refused if turn.prepared else {}
    hooks = [hook.key for hook in desired.hooks if phase in hook.traits.phases] if desired else []
    refusal = next((refused[key] for key in hooks if key in refused), "")
    if phase and runtime.context:
        refusal = refusal or runtime.context.sync_refusal  # hooks are deployed like anything else
    if turn.problem or refusal or runtime.context is None or (desired is None and phase):
        cause = turn.problem or refusal or runtime.target.error
        problems = [Condition(ConditionType.DELETION, f"The deletion cannot go on: {cause}")] if cause else []
        draft.app = with_conditions(app, _CONDITIONS, problems, now)
        await draft.save(now)
        return
    run, deletion = deletion_run(app), runtime.deletion
    assert deletion
    teardown = Teardown(runtime.context.itself, app.finalizers, runtime.context.options, run, deletion.failures)
    found = tear_down(teardown, desired, deletion.progress, turn.snapshot)
    decision = found.decision
    errors = [found.error, *(trouble.message for trouble in decision.progress.troubles.values() if trouble.tries > 2)]
    conditions = [Condition(ConditionType.DELETION, error) for error in errors if error]
    app = with_conditions(app, _CONDITIONS, [*conditions, *turn.long_wait(decision)], now)
    if desired:
        app = status.with_kinds_of(app, desired)
    if decision.waits:
        app = app.with_status(health=draft.stored.status.get("health"))  # which keeps its time of transition
        app = status.with_health(app, Health(HealthStatus.PROGRESSING, f"Being deleted: {decision.message}"), now)
    draft.app = _without(app, found.finished)
    if not await draft.save(now):
        return
    if not FINALIZERS.intersection(draft.app.finalizers):
        for key, reason in turn.snapshot.spared.items():
            if key.group_kind == NAMESPACE:
                log.warning("a Namespace stays after its app", reason=reason)
    if found.finished:
        deletion.kept_in.clear()  # a PreDelete hook may have made a backup
    deletion.failures += found.rerun
    deletion.progress = await turn.act(decision)
    if found.finished or found.rerun:
        runtime.wake()


def _without(app: Application, finalizers: frozenset[str]) -> Application:
    return app.with_metadata(finalizers=[name for name in app.finalizers if name not in finalizers])


async def release_step(turn: Turn) -> None:
    runtime, now = turn.runtime, turn.snapshot.now
    if turn.draft is None or await turn.draft.save(now):
        progress = runtime.cleanup or Progress("", now)
        runtime.cleanup = await turn.act(proceed(progress, releases(None, turn.snapshot), now))
