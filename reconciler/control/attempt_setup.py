"""The part of a refresh that concerns the app's operation: which attempt is current, and its render."""

from dataclasses import replace

import anyio

from queues.backoff import Backoff
from reconciler.control.attempt import Attempt, new_progress
from reconciler.control.context import AppContext
from reconciler.control.jobs import Job
from reconciler.control.runtime import Runtime
from reconciler.deletion.hold import HeldSet, held_set_of, with_held_set
from reconciler.model.application import Application, Sources, revisions_within
from reconciler.model.errors import InvalidSpecError, LockstepError, RepositoryUnavailableError
from reconciler.model.objects import dig
from reconciler.model.operation import Operation
from reconciler.model.render import Capabilities, Render, RenderRequest, SourceRender, encode_manifests
from reconciler.model.times import parse_time
from reconciler.sources.tools.manifests import objects_from_output
from reconciler.sync import holds, record

_OUTAGE = Backoff(first=1, limit=30)


def current_attempt(runtime: Runtime, app: Application, now: float) -> tuple[Application, Attempt | None]:
    """Starts a requested operation, or takes over one that another process began."""
    if app.requested_operation is not None and not app.operation_in_progress and app.deleted_at is None:
        app = record.begin(app, now)
        if holds.is_pinned(held_set_of(app)) and not dig(app.requested_operation, "sync", "dryRun"):
            app = with_held_set(app, HeldSet(), now)  # the revision that it is about has been left behind
    if not app.operation_in_progress:
        runtime.drop_attempt()
        return app, None
    state = record.saved_state(app)
    if runtime.attempt is None or state is None or runtime.attempt.progress.attempt != state.attempt:
        runtime.drop_attempt()
        if saved := record.saved_progress(app, now):
            runtime.attempt = Attempt(saved, saved.essentials(), inherited=True)
        else:
            progress = new_progress(parse_time(app.operation_state.get("startedAt")) or now, now)
            asked = revisions_within(dig(app.operation_state, "operation", "sync"))
            is_shown = bool(asked) and asked == revisions_within(app.status.get("sync"))
            runtime.attempt = Attempt(replace(progress, follows_target=is_shown and not _has_own_sources(app)))
    return app, runtime.attempt


def _has_own_sources(app: Application) -> bool:
    sync = dig(app.operation_state, "operation", "sync")
    sources = Sources.within(sync)
    return bool(dig(sync, "manifests")) or (bool(sources.items) and not sources.same_as(app.sources))


def obtain_render(
    runtime: Runtime,
    app: Application,
    operation: Operation,
    context: AppContext,
    capabilities: Capabilities,
    now: float,
) -> None:
    """Sets the attempt's `render` or `error` once there is one. Never waits."""
    attempt = runtime.attempt
    assert attempt
    if attempt.render or attempt.error:
        return
    pinned_sources, pinned = record.pinned(app)
    sources = attempt.sources = next((each for each in (pinned_sources, operation.sources) if each.items), app.sources)
    try:
        context.check_sources(sources)
    except InvalidSpecError as error:
        attempt.error = error
        return
    request, target = context.request_for(sources, capabilities), runtime.target
    resolves_anew = operation.refreshes_on_retry and app.operation_state.get("retryCount")
    revisions = pinned or (() if resolves_anew else operation.revisions)
    is_current = target.render and target.settled and not target.error and target.request == request
    if is_current and target.render and target.render.revisions == revisions and not operation.sync.manifests:
        attempt.close()
        attempt.render = target.render
    elif attempt.render_job and attempt.render_job.outcome is not None:
        _collect(runtime, attempt, now)
    elif attempt.render_job is None and now >= attempt.render_retry_at:
        not_before = anyio.current_time()

        async def work() -> Render:
            renderer = runtime.shared.renderer
            if operation.sync.manifests:
                return await given_render(operation, request)
            return await renderer.render(
                request, pinned or await renderer.resolve(request, not_before=not_before, revisions=revisions)
            )

        attempt.render_job = Job(runtime.shared.tasks, work, runtime.wake)


def _collect(runtime: Runtime, attempt: Attempt, now: float) -> None:
    assert attempt.render_job
    outcome, attempt.render_job = attempt.render_job.outcome, None
    if isinstance(outcome, Render):
        attempt.render = outcome
        # The target may be older than what this operation found, and must not take the app back there.
        if runtime.target.render is None or runtime.target.render.revisions != outcome.revisions:
            runtime.target.refresh()
            runtime.wake()
    elif isinstance(outcome, RepositoryUnavailableError) and attempt.progress.digest:
        # It is under way, so it waits for the repository rather than leave its work half done.
        attempt.render_failures += 1
        attempt.render_retry_at = now + _OUTAGE.delay(attempt.render_failures)
        attempt.outage = str(outcome)
    elif isinstance(outcome, LockstepError):
        attempt.error = outcome


async def given_render(operation: Operation, request: RenderRequest) -> Render:
    """The manifests that came with the operation, as from `argocd app sync --local`."""
    if len(request.sources) > 1:
        raise InvalidSpecError("an operation may bring its own manifests only for an app with one source")
    objects = await objects_from_output("\n---\n".join(operation.sync.manifests).encode(), "operation.sync.manifests")
    return Render((SourceRender("", "Directory", encode_manifests(objects)),))
