"""The two functions that the queues call for an app: refresh, and operate."""

import structlog

from cache.informer import FeedError
from cache.store import Unknown
from reconciler.control.context import AppContext, resolve_context
from reconciler.control.deletions import delete_step, release_step
from reconciler.control.live.cluster import Cluster
from reconciler.control.live.clusters import Clusters
from reconciler.control.live.interests import Scope
from reconciler.control.operations import OperationStep
from reconciler.control.refresh import Refresh, refresh_without_context
from reconciler.control.runtime import Runtime, Shared
from reconciler.control.settings import Settings
from reconciler.control.turn import Turn
from reconciler.model.application import SKIP_RECONCILE, AppKey, Application
from reconciler.model.errors import LockstepError
from reconciler.sync.hooks import releases
from reconciler.sync.snapshot import Snapshot
from reconciler.sync.teardown import is_being_deleted

log = structlog.get_logger()


class Workers:
    def __init__(self, shared: Shared, clusters: Clusters, settings: Settings) -> None:
        self.settings = settings
        self.runtimes: dict[AppKey, Runtime] = {}
        self._shared = shared
        self._clusters = clusters

    async def refresh(self, key: AppKey) -> Turn | None:
        structlog.contextvars.bind_contextvars(app=str(key))
        try:
            app = await self._shared.applications.current(key)
        except FeedError as error:
            log.debug("cannot read the app", error=str(error))
            self._shared.retry(key)
            return None
        runtime = self.runtimes.get(key)
        if isinstance(app, Unknown):
            if runtime:
                runtime.pending_since = None
            return None
        if app is None:
            return await self._farewell(runtime) if runtime else None
        if runtime is None or runtime.uid != app.uid:
            self.forget(key)
            runtime = self.runtimes[key] = Runtime(self._shared, key, app.uid)
        if runtime.attempt:
            structlog.contextvars.bind_contextvars(attempt=runtime.attempt.progress.attempt)
        turn = await self._refresh(runtime, app)
        if turn and not runtime.verified and not _begins_with_a_save(turn):
            # Another process may have written the app since our watch last heard of it.
            self._shared.applications.distrust(key)
            runtime.verified = True
            runtime.drop_attempt()
            runtime.wake()
            return None
        return turn

    async def _refresh(self, runtime: Runtime, app: Application) -> Turn | None:
        found = await self._locate(app)
        if found is None:
            self.forget(runtime.key)  # whoever handles it meanwhile may write for it
        elif examiner := self._shared.config.shadow:
            await examiner.examine(runtime, app, found)
        elif isinstance(found, LockstepError):
            return await refresh_without_context(runtime, app, found)
        else:
            return await Refresh(runtime, app, *found).run()
        return None

    async def _locate(self, app: Application) -> tuple[AppContext, Cluster] | LockstepError | None:
        """None for an app that is to be skipped."""
        if app.annotations.get(SKIP_RECONCILE) == "true":
            return None
        try:
            context = resolve_context(app, self.settings, self._shared.config.namespace)
            if context.cluster.skipped:
                return None
            return context, await self._clusters.get(context.cluster, self.settings.tracking)
        except LockstepError as problem:
            return problem

    async def _farewell(self, runtime: Runtime) -> Turn | None:
        """The Application is gone. Its hooks stay, but must not keep our finalizer."""
        view, context, now = runtime.view, runtime.context, self._shared.config.clock()
        if view and context and runtime.hooks and not self._shared.config.shadow:
            view.follow(runtime.hooks, {Scope.of(key) for key in runtime.hooks})
            view.read_once(runtime.hooks)
            seen = await view.observe(frozenset(), context.options, context.settings.config, now)
            snapshot = Snapshot(now, context.placement.instance, seen.objects)
            if releases(None, snapshot):
                return Turn(runtime, snapshot, None)
            if any(isinstance(seen.objects[key], Unknown) for key in runtime.hooks) and view.cluster in self._clusters:
                self._shared.retry(runtime.key)
                return None
        self.forget(runtime.key)
        return None

    def forget(self, key: AppKey) -> None:
        if runtime := self.runtimes.pop(key, None):
            runtime.close()
            if examiner := self._shared.config.shadow:
                examiner.forget(key)

    async def operate(self, turn: Turn) -> None:
        runtime, draft = turn.runtime, turn.draft
        structlog.contextvars.bind_contextvars(app=str(runtime.key))
        if draft and runtime.attempt:
            structlog.contextvars.bind_contextvars(attempt=runtime.attempt.progress.attempt)
            await OperationStep(turn, draft, runtime.attempt).run()
        elif draft and is_being_deleted(draft.app):
            await delete_step(turn, draft)
        else:
            await release_step(turn)


def _begins_with_a_save(turn: Turn) -> bool:
    """A save at the version that was read proves that version current."""
    return turn.runtime.attempt is not None and turn.runtime.attempt.saved is None
