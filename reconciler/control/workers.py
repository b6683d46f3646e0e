"""The two functions that the queues call for an app: refresh, and operate."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import structlog

from cache.informer import FeedError
from cache.store import Unknown
from reconciler.control.context import AppContext, resolve_context
from reconciler.control.deletions import delete_step, release_step
from reconciler.control.live.cluster import Cluster
from reconciler.control.live.clusters import Clusters
from reconciler.control.live.interests import Scope
from reconciler.control.observe.log_context import for_no_app, log_for
from reconciler.control.observe.meters import acting_for
from reconciler.control.operations import OperationStep
from reconciler.control.refresh import Refresh, refresh_without_context
from reconciler.control.replicas.ownership import Ownership, SoleOwner
from reconciler.control.replicas.tenure import Tenure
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
    """A runtime serves one tenure. What it knew may be out of date once another replica has had the app."""

    def __init__(
        self, shared: Shared, clusters: Clusters, settings: Settings, ownership: Ownership | None = None
    ) -> None:
        self.settings = settings
        self.runtimes: dict[AppKey, Runtime] = {}
        self._shared = shared
        self._clusters = clusters
        self._ownership = ownership or SoleOwner()
        self._tenures: dict[AppKey, Tenure] = {}

    def runtime_in_charge(self, key: AppKey) -> Runtime | None:
        """None unless the app is this replica's, and has had a pass since it became so."""
        tenure = self._tenures.get(key)
        return self.runtimes[key] if tenure and tenure.open else None

    async def refresh(self, key: AppKey) -> Turn | None:
        tenure = self._ownership.tenure_for(key)
        if self._tenures.get(key) is not tenure:
            self.forget(key)
        if tenure is None:
            return None
        if runtime := self.runtimes.get(key):
            runtime.checker.expire()
        with self._pass(key, tenure):
            return await self._read_and_refresh(key, tenure)

    @contextmanager
    def _pass(self, key: AppKey, tenure: Tenure) -> Iterator[None]:
        log_for(key, partial(self._attempt_id, key))
        if record := self._shared.applications.last_seen(key):
            acting_for.set((key.namespace, record.facts.project))
        with tenure.fenced():
            yield

    def _attempt_id(self, key: AppKey) -> str:
        runtime = self.runtimes.get(key)
        return runtime.attempt.progress.attempt if runtime and runtime.attempt else ""

    async def _read_and_refresh(self, key: AppKey, tenure: Tenure) -> Turn | None:
        try:
            app = await self._shared.applications.current(key)
        except FeedError as error:
            log.debug("cannot read the app", error=str(error))
            self._shared.retry(key)
            return None
        runtime = self.runtimes.get(key)
        if isinstance(app, Unknown):
            if runtime:
                runtime.renew_patience()
            return None
        if app is None:
            return await self._farewell(runtime) if runtime else None
        if runtime is None or runtime.uid != app.uid:
            self.forget(key)
            runtime = self.runtimes[key] = Runtime(self._shared, key, app.uid)
            self._tenures[key] = tenure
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
            with for_no_app():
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
            del self._tenures[key]
            runtime.close()
            if examiner := self._shared.config.shadow:
                examiner.forget(key)

    async def operate(self, turn: Turn) -> bool:
        """Says whether the app's operation goes on."""
        runtime, draft = turn.runtime, turn.draft
        if self.runtime_in_charge(runtime.key) is not runtime:
            return False
        with self._pass(runtime.key, self._tenures[runtime.key]):
            if draft and runtime.attempt:
                await OperationStep(turn, draft, runtime.attempt).run()
            elif draft and is_being_deleted(draft.app):
                await delete_step(turn, draft)
            else:
                await release_step(turn)
        return draft is not None and draft.app.operation_in_progress


def _begins_with_a_save(turn: Turn) -> bool:
    """A save at the version that was read proves that version current."""
    return turn.runtime.attempt is not None and turn.runtime.attempt.saved is None
