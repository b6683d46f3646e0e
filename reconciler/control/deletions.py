"""One step in the deletion of an app, and the release of hook finalizers that nothing waits for."""

from functools import partial

import structlog

from reconciler.control import status
from reconciler.control.context import ForbiddenDestinationError, UnknownClusterError
from reconciler.control.settings import MissingProjectError
from reconciler.control.turn import Draft, Turn
from reconciler.deletion.authorize import Keep
from reconciler.deletion.hold import Cause
from reconciler.model.application import Application, listed_key
from reconciler.model.conditions import Condition, ConditionType, with_conditions
from reconciler.model.health import Health, HealthStatus
from reconciler.model.objects import APP_PROJECT, ObjectKey
from reconciler.sync.decision import proceed
from reconciler.sync.hooks import releases
from reconciler.sync.plan import Run
from reconciler.sync.progress import Progress
from reconciler.sync.teardown import FINALIZERS, Teardown, hook_phases, tear_down

log = structlog.get_logger()

_CONDITIONS = frozenset({ConditionType.DELETION, ConditionType.LONG_WAIT})


def deletion_run(app: Application) -> Run:
    """The same in every process, so that the hooks of a deletion are known by their stamps alone."""
    return Run(f"delete-{app.uid[:8]}", "delete", app.deleted_at or 0)


async def delete_step(turn: Turn, draft: Draft) -> None:
    runtime, app, now = turn.runtime, draft.app, turn.snapshot.now
    desired = turn.prepared.desired if turn.prepared else None
    if isinstance(turn.problem, UnknownClusterError | ForbiddenDestinationError) or _lost_its_project(turn, app):
        log.warning("the app goes and its objects stay", reason=str(turn.problem))
        draft.app = _without(app, FINALIZERS)
        await draft.save(now)
        return
    context, deletion = runtime.context, runtime.deletion
    if turn.problem or context is None or deletion is None:
        await _report(draft, turn.problem, now)
        return
    refusal = _hook_refusal(turn, app)
    project = ObjectKey(*APP_PROJECT, runtime.shared.config.namespace, app.project) if context.itself else None
    teardown = Teardown(context.itself, project, app.finalizers, context.options, deletion_run(app), deletion.failures)
    stepper = partial(tear_down, teardown, None if refusal else desired, deletion.progress)
    _, judged = await turn.decide(
        lambda snapshot: stepper(snapshot).decision, lambda asker, asked: asker.for_app_deletion(asked, desired)
    )
    found, app = stepper(judged), draft.app
    if found.needs:
        await _report(draft, refusal or runtime.target.error, now)
        return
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
        for live in judged.present():
            if isinstance(verdict := judged.verdicts.get((Cause.APP_DELETION, live.uid)), Keep):
                log.warning("an object stays after its app", reason=f"{live.key}: {verdict.reason}")
    deletion.failures += found.rerun
    deletion.progress = await turn.act(decision)
    if found.finished or found.rerun:
        runtime.wake()


async def _report(draft: Draft, cause: object, now: float) -> None:
    problems = [Condition(ConditionType.DELETION, f"The deletion cannot go on: {cause}")] if cause else []
    draft.app = with_conditions(draft.app, _CONDITIONS, problems, now)
    await draft.save(now)


def _hook_refusal(turn: Turn, app: Application) -> str:
    """Hooks are deployed like anything else."""
    assert turn.runtime.context
    prepared, phases = turn.prepared, hook_phases(app.finalizers)
    hooks = [hook.key for hook in prepared.desired.hooks if hook.traits.phases.intersection(phases)] if prepared else []
    refused = next((prepared.refused[key] for key in hooks if prepared and key in prepared.refused), "")
    return refused or (turn.runtime.context.sync_refusal if phases else "")


def _lost_its_project(turn: Turn, app: Application) -> bool:
    """An app that deploys its own project deletes that last."""
    if not isinstance(turn.problem, MissingProjectError):
        return False
    own = ObjectKey(*APP_PROJECT, turn.runtime.shared.config.namespace, app.project)
    return own in map(listed_key, app.listed_resources)


def _without(app: Application, finalizers: frozenset[str]) -> Application:
    return app.with_metadata(finalizers=[name for name in app.finalizers if name not in finalizers])


async def release_step(turn: Turn) -> None:
    runtime, now = turn.runtime, turn.snapshot.now
    if turn.draft is None or await turn.draft.save(now):
        progress = runtime.cleanup or Progress("", now)
        runtime.cleanup = await turn.act(proceed(progress, releases(None, turn.snapshot), now))
