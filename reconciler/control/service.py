"""Puts the controller together, and runs it."""

import tempfile
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any, Self

import anyio
import structlog
from anyio.abc import TaskGroup

from cache.manifests import BadRedisUrlError, open_manifest_cache
from queues.pipeline import Pipeline
from queues.work_queue import Priority
from reconciler.control.applications import Applications
from reconciler.control.config import Config
from reconciler.control.health_judge import HealthJudge
from reconciler.control.live.clusters import Clusters
from reconciler.control.runtime import Shared
from reconciler.control.settings import Settings
from reconciler.control.settings_watch import SettingsWatch
from reconciler.control.startup import check_access, private_cache_key, shared_cache_key
from reconciler.control.turn import Turn
from reconciler.control.workers import Workers
from reconciler.kube.client import KubeClient
from reconciler.kube.connection import Connection
from reconciler.model.application import AppKey
from reconciler.model.errors import LockstepError
from reconciler.model.objects import Obj
from reconciler.sources.concurrency import background_tasks
from reconciler.sources.options import RenderOptions
from reconciler.sources.renderer import Renderer

log = structlog.get_logger()

# For each destination cluster.
_REFRESH_WORKERS = 16
_OPERATION_WORKERS = 16
_SHUTDOWN_GRACE = 1.5  # for the steps under way; one that is cut short is resumed like one that crashed


class Service(anyio.AsyncContextManagerMixin):
    """`async with Service(config) as service` runs the controller until the block ends."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.settings: Settings | None = None  # None until they have been read
        self._settings_read = anyio.Event()
        self._drained = anyio.Event()
        self._workers: Workers | None = None

    @asynccontextmanager
    async def __asynccontextmanager__(self) -> AsyncIterator[Self]:
        async with AsyncExitStack() as stack:
            await self._open(stack)
            tasks = await stack.enter_async_context(background_tasks())
            self._start(tasks)
            try:
                yield self
            finally:
                self.pipeline.close()
                with anyio.move_on_after(_SHUTDOWN_GRACE if self._workers else 0):
                    await self._drained.wait()

    async def _open(self, stack: AsyncExitStack) -> None:
        config = self.config
        self.client = await stack.enter_async_context(self._open_client(config.connection))
        await check_access(self.client, config.namespace)
        redis_url = None if config.shadow else config.redis_url  # sharing it takes a Secret, and so a write
        key = await shared_cache_key(self.client, config.namespace) if redis_url else private_cache_key()
        try:
            self.manifests = await stack.enter_async_context(open_manifest_cache(redis_url, key))
        except BadRedisUrlError as error:
            raise LockstepError(str(error)) from None
        work_dir = config.work_dir or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lockstep-")))
        options = RenderOptions(plugins=config.plugins)
        remote: dict[str, Any] = {"remote": config.renderer_socket} if config.renderer_socket else {}
        self.renderer = await stack.enter_async_context(Renderer(self.manifests, work_dir, options, **remote))
        self.judge = await stack.enter_async_context(HealthJudge(config.health_scripts))

    def _open_client(self, connection: Connection) -> KubeClient:
        return KubeClient(connection, read_only=self.config.shadow is not None)

    def _start(self, tasks: TaskGroup) -> None:
        config = self.config
        self.pipeline: Pipeline[AppKey, Turn] = Pipeline(
            refresh_workers=_REFRESH_WORKERS, operation_workers=_OPERATION_WORKERS, lane_of=self._lane_of
        )
        self.applications = Applications(self.client, config.namespace, tasks, self._on_event)
        self.clusters = Clusters(config.connection, self._open_client, tasks, self._on_event)
        tasks.start_soon(SettingsWatch(self.client, config.namespace, config.plugins, self._on_settings).run)
        tasks.start_soon(self._work, tasks)

    async def _work(self, tasks: TaskGroup) -> None:
        await self._settings_read.wait()
        assert self.settings
        shared = Shared(
            self.config,
            self.client,
            self.applications,
            self.renderer,
            self.judge,
            tasks,
            self._wake,
            self.pipeline.retry,
        )
        self._workers = Workers(shared, self.clusters, self.settings)
        log.info("started", namespace=self.config.namespace, server=self.config.connection.server)
        await self.pipeline.run(self._workers.refresh, self._workers.operate)
        self._drained.set()

    @property
    def not_ready(self) -> str:
        """Why the service cannot do its work yet, or ""."""
        if self.settings is None:
            return "the settings have not been read yet"
        doubt = self.applications.doubt
        return f"the Applications cannot be seen: {doubt.reason}" if doubt else ""

    def refresh_apps(self, is_affected: Callable[[Obj], bool]) -> int:
        """Looks for new revisions for the apps that have such a source, and returns how many there are."""
        runtimes = self._workers.runtimes.values() if self._workers else ()
        affected = [
            each for each in runtimes if each.target.request and any(map(is_affected, each.target.request.sources))
        ]
        for runtime in affected:
            runtime.target.refresh()
            runtime.wake()
        return len(affected)

    def _lane_of(self, key: AppKey) -> Hashable:
        record = self.applications.last_seen(key)
        return record.destination if record else None

    def _wake(self, key: AppKey, priority: Priority, delay: float) -> None:
        self.pipeline.wake(key, priority, delay=delay)

    def _on_event(self, key: AppKey) -> None:
        record = self.applications.last_seen(key)
        self.pipeline.wake(key, Priority.REQUESTED if record and record.has_request else Priority.EVENT)

    def _on_settings(self, settings: Settings) -> None:
        self.settings = settings
        self.renderer.configure(options=settings.render, credentials=settings.credentials)
        self.judge.configure(settings.config)
        for problem in self.judge.problems:
            log.warning("a setting cannot be used", problem=problem)
        self.clusters.retire_outdated(settings.clusters, settings.tracking)
        self.applications.include_namespaces(settings.app_namespaces)
        if self._workers:
            self._workers.settings = settings
        for key in self.applications.keys():  # noqa: SIM118
            self._on_event(key)
        self._settings_read.set()
