"""Renders the revisions that an app was last synced to, where Argo CD left no record of what that sync applied.

Under `manifest-generate-paths`, a commit that leaves the render alone starts no sync. Argo CD records no digest, so
without this render any commit since its last sync would pass for a change, and a fix made by hand would be reverted.
And on an object that it applied server-side, only this render tells Git's old keys from those that others added.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import count

import anyio
import structlog
from anyio.abc import TaskGroup

from queues.rate_limit import Backoff
from queues.work_queue import Priority
from reconciler.cluster.cached_reader import CachedReader
from reconciler.cluster.observe import Observed, Rendered
from reconciler.controllers.jobs import Job
from reconciler.model.application import Application, Sources, revisions_within
from reconciler.model.errors import LockstepError, RepositoryUnavailableError
from reconciler.model.objects import Obj, ObjectKey
from reconciler.model.render import RenderRequest
from reconciler.sources.renderer import Renderer
from reconciler.sync.autosync import Drift, revisions_to_render

log = structlog.get_logger()

_OUTAGE = Backoff(first=2, limit=120)


class LastSynced:
    def __init__(self, renderer: Renderer, tasks: TaskGroup, enqueue: Callable[[Priority, float], None]) -> None:
        self._renderer = renderer
        self._tasks = tasks
        self._enqueue = enqueue
        self._inputs: object = None
        self._job: Job[str] | None = None

    def drift(self, observed: Observed, request: RenderRequest | None) -> Drift | None:
        """The observed drift, with what this render shows. None while it is under way; its end enqueues the app."""
        drift, target = observed.drift, observed.target
        if drift is None or target is None or request is None:
            return drift
        if not (revisions := revisions_to_render(observed.patch.app, drift)):
            self.close()
            return drift
        inputs, enqueue, renderer = (
            (request, revisions, observed.context.settings.render),
            self._enqueue,
            self._renderer,
        )
        if self._job is None or inputs != self._inputs:
            self.close()
            self._inputs = inputs
            self._job = Job(
                self._tasks, lambda: _digest(renderer, request, revisions), lambda: enqueue(Priority.EVENT, 0)
            )
        if self._job.outcome is None:
            return None
        return replace(drift, renders_as_synced=self._job.outcome == target.render.digest)

    def close(self) -> None:
        if self._job:
            self._job.cancel()
        self._inputs = self._job = None


async def last_synced_manifest(
    renderer: Renderer, reader: CachedReader, app: Application, key: ObjectKey
) -> Obj | None:
    """None if that is not known. Raises RepositoryUnavailableError."""
    deployed, context = (app.status.get("history") or [None])[-1], reader.context
    sources, discovery = Sources.within(deployed), reader.cluster.known_discovery()
    if not sources.items:
        return None
    try:
        context.check_sources(sources)
        render = await renderer.render(context.request_for(sources, discovery.capabilities), revisions_within(deployed))
        manifest = (await Rendered.of(sources, render, context, discovery)).desired.manifests.get(key)
    except RepositoryUnavailableError:
        if sources.same_as(app.sources):
            raise
        return None  # the app has moved, and the old repository may be gone for good
    except LockstepError as error:
        log.warning("the last synced revision cannot be rendered", error=str(error))
        return None
    return manifest.decode() if manifest else None


async def _digest(renderer: Renderer, request: RenderRequest, revisions: tuple[str, ...]) -> str:
    """Waits out an outage, which says nothing about the render."""
    for failures in count(1):
        try:
            return (await renderer.render(request, revisions)).digest
        except RepositoryUnavailableError as error:
            log.warning("auto-sync waits for the last synced revision", app=request.app_name, error=str(error))
        except LockstepError as error:
            log.warning("the last synced revision cannot be rendered", app=request.app_name, error=str(error))
            break
        await anyio.sleep(_OUTAGE.delay(failures))
    return ""
