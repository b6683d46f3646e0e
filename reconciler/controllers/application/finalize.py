"""One step in the deletion of an app, and the release of hook finalizers that nothing waits for."""

from dataclasses import replace
from functools import partial

import structlog

from cache.store import Unknown
from queues.controller import AT_ONCE, RETRY, Done, Result, Stalled, requeue_at
from reconciler.cluster.context import ForbiddenDestinationError, UnknownClusterError
from reconciler.cluster.observe import Lookup, Observed
from reconciler.controllers.application.depends_on import deletion_wait_of
from reconciler.controllers.application.evidence import deletion_query
from reconciler.controllers.application.executor import Executor
from reconciler.controllers.application.operation import with_waits
from reconciler.controllers.application.state import Finalizing, Idle, ManagedApp, Step
from reconciler.deletion.authorize import Keep
from reconciler.deletion.hold import Cause
from reconciler.model.application import Application, cascades, listed_key
from reconciler.model.conditions import ConditionType
from reconciler.model.live import Live
from reconciler.model.objects import APP_PROJECT, ObjectKey, Scope, dig
from reconciler.model.options import NO_OPTIONS
from reconciler.settings import MissingProjectError
from reconciler.sync.actions import RemoveFinalizer, proceed
from reconciler.sync.hooks import releases
from reconciler.sync.snapshot import Snapshot
from reconciler.sync.status import StatusPatch
from reconciler.sync.teardown import FINALIZER_BY_PHASE, FINALIZERS, Teardown, deletion_run, hook_phases, tear_down

log = structlog.get_logger()


async def step(app: ManagedApp, state: Finalizing, observed: Observed) -> Step:
    stored, context, target, now = observed.app, observed.context, observed.target, observed.snapshot.now
    if cascades(stored.finalizers) and (wait := deletion_wait_of(stored, app.dependencies)):
        return Step(state, replace(observed.patch, deletion_wait=wait))
    refusal = _hook_refusal(observed)
    project = _own_project(app, stored) if context.itself else None
    teardown = Teardown(
        context.itself,
        project,
        stored.finalizers,
        context.options,
        deletion_run(stored),
        state.failures,
        stored.is_generated,
    )
    next_step = partial(tear_down, teardown, target.desired if target and not refusal else None, state.progress)
    _, observed = await app.deletions.decide(
        app.cached_reader, observed, lambda snapshot: next_step(snapshot).decision, deletion_query
    )
    found, patch = next_step(observed.snapshot), observed.patch
    if found.needs:
        way_out = f"To skip them, take off the finalizer {FINALIZER_BY_PHASE[found.needs]}"
        patch = replace(patch, deletion_wait=f"waiting for a usable render of its {found.needs} hooks. {way_out}")
        return _blocked(state, patch, refusal or patch.error or app.target.error)
    decision = found.decision
    failures = (failure.message for failure in decision.progress.failures.values() if failure.tries > 2)
    patch = patch.with_condition(ConditionType.DELETION, found.error, *failures)
    patch, look_again = with_waits(app, patch, decision, stored.deleted_at or now, now)
    patch = replace(
        patch,
        finalizers=[name for name in patch.finalizers if name not in found.finished],
        applying=target.desired if target else None,
        deletion_wait=decision.message if decision.waits else "",
    )
    for live in observed.snapshot.present() if FINALIZERS.isdisjoint(patch.finalizers) else ():
        if isinstance(verdict := observed.snapshot.verdicts.get((Cause.APP_DELETION, live.uid)), Keep):
            log.warning("an object stays after its app", reason=f"{live.key}: {verdict.reason}")
    result = AT_ONCE if found.finished or found.rerun else requeue_at(look_again, now)
    return Step(Finalizing(decision.progress, state.failures + found.rerun), patch, decision.actions, result)


def step_without_destination(app: ManagedApp, state: Finalizing, patch: StatusPatch) -> Step:
    # An app that deploys its own project deletes that last.
    lists_its_project = _own_project(app, patch.app) in map(listed_key, patch.resources)
    is_final = isinstance(patch.error, UnknownClusterError | ForbiddenDestinationError)
    if not is_final and not (isinstance(patch.error, MissingProjectError) and lists_its_project):
        return _blocked(state, patch, patch.error)
    log.warning("the app goes and its objects stay", reason=str(patch.error))
    return Step(state, replace(patch, finalizers=[name for name in patch.finalizers if name not in FINALIZERS]))


def _blocked(state: Finalizing, patch: StatusPatch, cause: object) -> Step:
    problem = f"The deletion cannot go on: {cause}" if cause else ""
    patch = patch.with_condition(ConditionType.DELETION, problem).with_condition(ConditionType.LONG_WAIT)
    return Step(state, patch, result=Stalled(problem) if problem else Done())


def _own_project(app: ManagedApp, stored: Application) -> ObjectKey:
    return ObjectKey(*APP_PROJECT, app.dependencies.namespace, dig(stored.raw, "spec", "project") or "default")


def _hook_refusal(observed: Observed) -> str:
    """Hooks are deployed like anything else."""
    target, phases = observed.target, hook_phases(observed.app.finalizers)
    hooks = (
        [hook.key for hook in target.desired.hooks if hook.annotations.phases.intersection(phases)] if target else []
    )
    refused = next((target.refused[key] for key in hooks if target and key in target.refused), "")
    return refused or (observed.context.sync_refusal if phases else "")


def release_hooks(state: Idle, snapshot: Snapshot, patch: StatusPatch) -> Step:
    decision = proceed(state.progress, releases(None, snapshot), snapshot.now)
    retry_at = min((wait.until for wait in decision.waits if wait.until), default=None)
    return Step(
        state, patch.with_condition(ConditionType.LONG_WAIT), decision.actions, requeue_at(retry_at, snapshot.now)
    )


async def release_last_hooks(app: ManagedApp) -> Result:
    """For an Application that is gone. Done once none of its hooks has our finalizer."""
    reader, now = app.reader, app.dependencies.clock()
    if reader is None or not reader.hooks or reader.cluster not in app.dependencies.clusters:
        return Done()
    keys, instance = reader.hooks, reader.context.placement.instance
    lookup = Lookup(keys, (), {Scope.of(key) for key in keys}, dict.fromkeys(keys, False), list(keys), NO_OPTIONS)
    objects = (await reader.read(lookup, now)).objects
    present = [live for live in objects.values() if isinstance(live, Live)]
    actions = [
        RemoveFinalizer(live) for live in present if live.has_hook_finalizer and live.tracked_by in (instance, "")
    ]
    await Executor(reader, app.dependencies.renderer, None).run(actions)
    return RETRY if actions or any(isinstance(objects[key], Unknown) for key in keys) else Done()
