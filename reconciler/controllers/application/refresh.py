"""The first stage of a pass: get the app's renders, observe its objects, and start a sync if one is due.

A refresh writes nothing, and never waits for Git. Fetching and rendering run as jobs that enqueue the app when they
end, so a repository that hangs delays no status, no hook result and no other app.
"""

from dataclasses import replace
from functools import partial

import anyio
import structlog

from cache.store import Unknown
from queues.controller import Done, Result, requeue_at, soonest
from queues.rate_limit import Backoff
from queues.work_queue import Priority
from reconciler.cluster.observe import Observed, Rendered, Work, observe
from reconciler.controllers.application import depends_on
from reconciler.controllers.application.evidence import forecast_query
from reconciler.controllers.application.state import (
    Attempt,
    Failing,
    Finalizing,
    Idle,
    ManagedApp,
    Rendering,
    Retrying,
    Running,
    State,
    Verifying,
    state_for,
)
from reconciler.controllers.jobs import Job
from reconciler.deletion.hold import held_set_of, with_held_set
from reconciler.model.annotations import Phase
from reconciler.model.application import DELETION_APPROVED, Application, Destination, Sources, convert, listed_key
from reconciler.model.conditions import ConditionType
from reconciler.model.errors import InvalidSpecError, LockstepError, RepositoryUnavailableError
from reconciler.model.live import Live
from reconciler.model.objects import dig
from reconciler.model.operation import Operation
from reconciler.model.options import Options
from reconciler.model.pause import active_policy
from reconciler.model.render import Render, RenderRequest, SourceRender
from reconciler.model.repo_urls import redacted
from reconciler.model.rollback import health_timeout, rollback_of
from reconciler.model.times import parse_time
from reconciler.sources.tools.manifests import objects_from_output
from reconciler.sync import autosync, holds, record, rollback
from reconciler.sync.comparison import UNKNOWN
from reconciler.sync.plan import SYNC_PHASES, Run
from reconciler.sync.progress import Progress
from reconciler.sync.status import StatusPatch, build_status, with_leftovers
from reconciler.sync.teardown import deletion_run, finalizers_for, hook_phases

log = structlog.get_logger()

_OUTAGE = Backoff(first=1, limit=30)


async def refresh(app: ManagedApp, stored: Application, now: float) -> tuple[State, Observed | None]:
    """With no Observed, the app has nothing to show or to do until its first render is there."""
    patch, target = await follow_target(app, StatusPatch.of(begin_requested(stored, now)))
    state = state_for(patch.app, app.state, now)
    has_hooks = app.cached_reader.hooks or any(entry.get("hook") for entry in patch.resources)
    if isinstance(state, Idle) and not (patch.error or app.target.has_outcome or has_hooks):
        app.cached_reader.warm_up(map(listed_key, patch.resources))
        return state, None
    state, work = await _work(app, state, patch.app, target, now)
    observed = await observe(
        app.cached_reader, stored, patch, target, work, app.target.origins(target, app.cached_reader.lacks), now
    )
    observed = replace(observed, patch=await _with_hold(app, state, observed, _with_findings(app, observed)))
    if not isinstance(state, Idle) or stored.deleted_at is not None:
        return state, observed
    observed = replace(observed, patch=_start_sync(app, observed))
    if not observed.patch.app.operation_in_progress:
        return state, observed
    return await _observe_new_sync(app, observed)


async def _observe_new_sync(app: ManagedApp, observed: Observed) -> tuple[State, Observed]:
    """A sync that has just been started takes its first step in the same pass."""
    started, target, now = observed.patch.app, observed.target, observed.snapshot.now
    state, work = await _work(app, state_for(started, Idle(), now), started, target, now)
    assert work
    syncs_target = target and work.rendered and work.rendered.desired is target.desired
    # Hooks have to be looked up under the names that they get in this attempt.
    if target and syncs_target and not target.desired.hooks and work.options == observed.context.options:
        return state, replace(observed, rendered=work.rendered)
    origins = app.target.origins(target, app.cached_reader.lacks)
    return state, await observe(app.cached_reader, observed.app, observed.patch, target, work, origins, now)


def begin_requested(app: Application, now: float) -> Application:
    if app.requested_operation is None or app.operation_in_progress or app.deleted_at is not None:
        return app
    if holds.is_pinned(held := held_set_of(app)) and not dig(app.requested_operation, "sync", "dryRun"):
        app = with_held_set(app, held.ended(), now)  # the revision that it is about has been left behind
    return record.begin(app, now)


async def follow_target(app: ManagedApp, patch: StatusPatch) -> tuple[StatusPatch, Rendered | None]:
    """The last good render of the spec's sources, and in the patch why there is no newer one."""
    reader, target, application = app.cached_reader, app.target, patch.app
    target.pause()
    if isinstance(reader.cluster.discovery, Unknown) and not reader.cluster.discovery.lasting:
        return patch, None
    try:
        capabilities = reader.cluster.known_discovery().capabilities
        reader.context.check_sources(application.sources)
    except LockstepError as error:
        return replace(patch, error=error, is_current=True), None
    compared_to = Sources.within(dig(application.status, "sync", "comparedTo"))
    is_news = dig(application.status, "sync", "status") in (None, UNKNOWN) or not compared_to.same_as(
        application.sources
    )
    target.advance(
        reader.context.request_for(application.sources, capabilities), reader.context.settings, is_news=is_news
    )
    patch = replace(patch, error=target.error, is_current=target.settled)
    synced = app.state.render if isinstance(app.state, Verifying | Running) else None
    try:
        return patch, await reader.prepare(application.sources, target.render, synced) if target.render else None
    except LockstepError as error:
        return replace(patch, error=patch.error or error), None


async def _work(
    app: ManagedApp, state: State, application: Application, target: Rendered | None, now: float
) -> tuple[State, Work | None]:
    context = app.cached_reader.context
    if isinstance(state, Finalizing):
        return state, Work(
            state.progress,
            deletion_run(application),
            target,
            hook_phases(application.finalizers),
            context.options,
            True,
        )
    if isinstance(state, Idle):
        return state, None
    rendered, phases, options = None, frozenset[Phase](), context.options
    try:
        operation = Operation.parse(application.operation_state.get("operation") or {})
        options = Options.parse(operation.sync.sync_options, of_app=True)
        phases = SYNC_PHASES if operation.sync.runs_hooks else phases
        if isinstance(state, Rendering) and not isinstance(app.cached_reader.cluster.discovery, Unknown):
            state = _render(app, state, application, operation, now)
        if isinstance(state, Verifying | Running) and not isinstance(app.cached_reader.cluster.discovery, Unknown):
            rendered = await app.cached_reader.prepare(state.sources, state.render, app.target.render)
    except LockstepError as error:
        state = state if isinstance(state, Retrying) else Failing(*state.common(), str(error))
    return state, Work(
        state.progress, run_of(application, state.progress, rendered), rendered, phases, options, state.inherited
    )


def run_of(app: Application, progress: Progress, rendered: Rendered | None) -> Run:
    started_at = parse_time(app.operation_state.get("startedAt")) or progress.began
    revision = rendered.render.revisions[0] if rendered else ""
    return Run(progress.attempt, revision, started_at, progress.prune_waves, progress.deferred)


def _render(app: ManagedApp, state: Rendering, application: Application, operation: Operation, now: float) -> Attempt:
    """An attempt keeps to one render: the target's if that fits, or else one of its own. Raises LockstepError."""
    reader, target, renderer = app.cached_reader, app.target, app.dependencies.renderer
    pinned_sources, pinned = record.pinned(application)
    sources = next((each for each in (pinned_sources, operation.sources) if each.items), application.sources)
    reader.context.check_sources(sources)
    request = reader.context.request_for(sources, reader.cluster.known_discovery().capabilities)
    resolves_anew = operation.refreshes_on_retry and application.operation_state.get("retryCount")
    revisions = pinned or (() if resolves_anew else operation.revisions)
    known = None if operation.sync.manifests else target.render_of(request, revisions)
    if isinstance(outcome := known or (state.job.outcome if state.job else None), Render):
        target.learn_from(sources.items, outcome)
        return (Running if state.progress.admitted else Verifying)(*state.common(), sources, outcome)
    if isinstance(outcome, RepositoryUnavailableError) and state.progress.digest:
        # It is under way, so it waits for the repository rather than leave its work half done.
        return Rendering(
            *state.common(), None, str(outcome), state.failures + 1, now + _OUTAGE.delay(state.failures + 1)
        )
    if isinstance(outcome, LockstepError):
        return Failing(*state.common(), str(outcome))
    if state.job or now < state.retry_at:
        return state
    not_before = anyio.current_time()

    async def work() -> Render:
        if operation.sync.manifests:
            return await _given_render(operation, request)
        return await renderer.render(
            request, pinned or await renderer.resolve(request, not_before=not_before, revisions=revisions)
        )

    on_end = partial(app.dependencies.enqueue, app.key, Priority.REQUESTED, 0)
    return replace(state, job=Job(app.dependencies.tasks, work, on_end))


async def _given_render(operation: Operation, request: RenderRequest) -> Render:
    """The manifests that came with the operation, as from `argocd app sync --local`."""
    if len(request.sources) > 1:
        raise InvalidSpecError("an operation may bring its own manifests only for an app with one source")
    objects = await objects_from_output("\n---\n".join(operation.sync.manifests).encode(), "operation.sync.manifests")
    return Render((SourceRender("", "Directory", tuple(objects)),))


def _with_findings(app: ManagedApp, observed: Observed) -> StatusPatch:
    """Adds what follows from a comparison: a move to another cluster, hook finalizers, orphans."""
    patch, context, stored = observed.patch, observed.context, observed.app
    patch = replace(patch, is_current=patch.is_current and app.target.settled)
    if patch.comparison is None and patch.error is None:
        return patch
    if context.cluster.warnings:
        patch = patch.with_condition(ConditionType.BAD_SETTING, *context.cluster.warnings)
    if patch.is_current:
        patch = patch.with_condition(ConditionType.DEPENDENCY, *depends_on.problems_of(stored, app.dependencies))
    if old_cluster := _cluster_left_behind(observed):
        patch = with_leftovers(patch, old_cluster)
    if (comparison := patch.comparison) is None or patch.error or observed.target is None:
        return patch
    if stored.deleted_at is None:
        patch = replace(patch, finalizers=finalizers_for(patch.finalizers, observed.target.desired))
    if not comparison.changed and not comparison.prunable:
        patch = patch.with_condition(ConditionType.SYNC)
    if patch.is_current:
        warning = app.dependencies.orphans.warning(
            stored, context, app.cached_reader.cluster, comparison.entries, observed.snapshot.now
        )
        patch = patch if warning is None else patch.with_condition(ConditionType.ORPHANED, warning)
    return patch


def _cluster_left_behind(observed: Observed) -> str:
    stored, context = observed.app, observed.context
    try:
        before = convert(dig(stored.status, "sync", "comparedTo", "destination") or {}, Destination, "destination")
    except InvalidSpecError:
        return ""
    if before == stored.spec.destination or context.cluster in (found := context.settings.clusters_for(before)):
        return ""
    was_a_typo = not found and observed.snapshot.owned()  # its objects have been here all along
    return "" if was_a_typo else redacted(before.server or before.name)


async def _with_hold(app: ManagedApp, state: State, observed: Observed, patch: StatusPatch) -> StatusPatch:
    """Takes up answers, and lets go of what is gone, wanted again, or has lost its reason to be held."""
    stored, snapshot, target, held = observed.app, observed.snapshot, observed.target, patch.held
    if holds.is_pinned(held) and active_policy(stored) and not rollback_of(stored) and isinstance(state, Idle):
        held = held.ended()  # auto-sync leaves that revision behind
    held = holds.still_there(
        held, snapshot, observed.context.may_be_extra, observed.context.options, deleting=stored.deleted_at is not None
    )
    held = held.with_annotation(parse_time(stored.annotations.get(DELETION_APPROVED))).with_answers_recorded()
    if isinstance(state, Idle) and target and patch.comparison and patch.is_current and not patch.error:
        held = holds.still_due(held, target.desired, set(patch.comparison.changed), observed.context.options)
        due = [each for each in held.waiting if each.is_explained and not holds.is_pinned(held)]
        if prunes := [live for each in due if isinstance(live := snapshot.lookup(each.key), Live)]:
            query = forecast_query(replace(observed, patch=replace(patch, held=held)), prunes, is_verified=True)
            verdicts, held = await app.deletions.review(app.cached_reader, query, query.requests)
            automated = active_policy(stored)
            held = holds.after_recheck(held, verdicts, prunes_by_itself=bool(automated and automated.prune))
        else:
            app.deletions.close()
    return replace(patch, held=held)


def _start_sync(app: ManagedApp, observed: Observed) -> StatusPatch:
    patch, drift, now = observed.patch, observed.drift, observed.snapshot.now
    if drift is None:
        return patch
    if patch.held.answered:
        operation, sources, revisions = holds.follow_up(patch.held, patch.app, drift.revisions)
        return replace(
            patch, app=record.pin(record.begin(patch.app.replacing(operation=operation), now), sources, revisions)
        )
    if (drift := app.last_synced.drift(observed, app.target.request)) is None:
        return replace(patch, is_current=False)
    patch = replace(patch, app=rollback.without_ended(patch.app, drift, now))
    if now >= (due := rollback.after_sync(_as_compared(observed, patch), drift)).at and _may_sync(observed):
        if not app.cached_reader.has_just_read_unhealthy(observed.snapshot.objects):  # a watch may have died
            return patch
        log.warning("rolling back", reason=due.reason)
        return replace(patch, app=rollback.start(patch.app, drift, due.reason, now)).with_condition(ConditionType.SYNC)
    advice = autosync.advise(patch.app, replace(drift, corrected=app.target.corrected), now)
    if advice.operation and observed.context.sync_refusal:
        return patch.with_condition(
            ConditionType.SYNC, f"The app is not synced, because {observed.context.sync_refusal}"
        )
    patch = patch.with_condition(ConditionType.SYNC, advice.error)
    if advice.operation is None or not _may_sync(observed):
        return patch
    if wait := depends_on.wait_of(patch.app, patch.app.sources, drift.revisions, app.dependencies):
        problems = patch.conditions.get(ConditionType.DEPENDENCY, ())
        return patch.with_condition(ConditionType.DEPENDENCY, *problems, f"Auto-sync waits for {wait}.")
    return replace(patch, app=autosync.start(patch.app, advice.operation, drift, now))


def _may_sync(observed: Observed) -> bool:
    context = observed.context
    return not (context.sync_refusal or context.window_block(manual=False, now=observed.snapshot.now))


def _as_compared(observed: Observed, patch: StatusPatch) -> Application:
    """With the health and the history of this pass, where a rollback depends on them."""
    is_needed = health_timeout(patch.app)[0] is not None
    return build_status(observed.app, patch, "", observed.snapshot.now) if is_needed else patch.app


def until_due(app: ManagedApp, observed: Observed) -> Result:
    """For an idle app: until its next self-heal or a rollback may start, or its sync windows change."""
    drift, now = app.last_synced.drift(observed, app.target.request), observed.snapshot.now
    if drift is None:
        return Done()
    due = rollback.after_sync(_as_compared(observed, observed.patch), drift)
    if due == rollback.NEVER and not (drift.changed or drift.prunable or drift.namespace_metadata):
        return Done()
    block = observed.context.window_block(manual=False, now=now)
    heal_at = autosync.advise(observed.patch.app, drift, now).not_before or (block and block.recheck_at)
    return soonest(requeue_at(heal_at, now), requeue_at(due.at if due.at > now or _may_sync(observed) else None, now))
