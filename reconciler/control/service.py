"""Puts the controller together, and runs it."""

import tempfile
from collections.abc import AsyncIterator, Callable, Hashable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Self

import anyio
import structlog
from anyio import to_thread
from anyio.abc import TaskGroup

from cache.manifests import BadRedisUrlError, open_manifest_cache
from queues.fanout import background_tasks
from queues.pipeline import Pipeline
from queues.work_queue import Priority
from reconciler.control.applications import Applications
from reconciler.control.config import Config
from reconciler.control.health_judge import HealthJudge
from reconciler.control.live.clusters import Clusters
from reconciler.control.observe.events import EventRecorder
from reconciler.control.observe.facts import AppFacts, public_url
from reconciler.control.observe.meters import Meters
from reconciler.control.observe.vitals import Passes, Pulse, Watched, WatchLags, every_second
from reconciler.control.project_deletion import release_deleted_projects
from reconciler.control.replicas.elector import Elector
from reconciler.control.replicas.ownership import Ownership, SoleOwner
from reconciler.control.replicas.relay import RefreshRelay
from reconciler.control.replicas.shards import shard_of
from reconciler.control.replicas.tenure import uptime
from reconciler.control.runtime import Shared
from reconciler.control.settings import Settings
from reconciler.control.settings_watch import SettingsWatch
from reconciler.control.startup import check_access, private_cache_key, renderer_answers, shared_cache_key
from reconciler.control.turn import Turn
from reconciler.control.workers import Workers
from reconciler.kube.client import KubeClient
from reconciler.kube.connection import Connection
from reconciler.model.application import IN_CLUSTER_SERVER, AppKey, Application
from reconciler.model.errors import LockstepError
from reconciler.model.objects import APPLICATION, Obj
from reconciler.sources.options import RenderOptions
from reconciler.sources.renderer import Renderer

log = structlog.get_logger()

# For each destination cluster.
_REFRESH_WORKERS = 16
_OPERATION_WORKERS = 16


class Service(anyio.AsyncContextManagerMixin):
    """`async with Service(config) as service` runs the controller until the block ends."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.settings: Settings | None = None  # None until they have been read
        self._settings_read = anyio.Event()
        self.meters = Meters(config.namespace)
        self.watch_lags = WatchLags()
        self.elector: Elector | None = None
        self._passes = Passes()
        self._servers: dict[str, str] = {}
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
                await self.ownership.leave()

    async def _open(self, stack: AsyncExitStack) -> None:
        config = self.config
        self.client = await stack.enter_async_context(self._open_client(config.connection))
        await check_access(self.client, config.namespace, leases=config.elects)
        redis_url = config.redis_url if config.shares_cache else None
        key = await shared_cache_key(self.client, config.namespace) if redis_url else private_cache_key()
        try:
            self.manifests = await stack.enter_async_context(open_manifest_cache(redis_url, key))
        except BadRedisUrlError as error:
            raise LockstepError(str(error)) from None
        work_dir = config.work_dir or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lockstep-")))
        options = RenderOptions(plugins=config.plugins)
        self.renderer = await stack.enter_async_context(
            Renderer(self.manifests, work_dir, options, observer=self.meters.git_request, remote=config.renderer_socket)
        )
        self.judge = await stack.enter_async_context(HealthJudge(config.health_scripts))
        if config.elects:
            # With a client of its own, a renewal never waits behind the requests of apps.
            client = await stack.enter_async_context(self._open_client(config.connection))
            self.elector = Elector(client, config.namespace, config.shards, config.lease_duration, self._on_shard)
            stack.push_async_callback(self.elector.release_all)
        self.ownership: Ownership = self.elector or SoleOwner()

    def _open_client(self, connection: Connection) -> KubeClient:
        is_home = connection.server == self.config.connection.server
        count = self.meters.requests_to(IN_CLUSTER_SERVER if is_home else connection.server)

        def observe(method: str, path: str, status: int, dry_run: bool) -> None:
            count(method, path, status, dry_run)
            self._passes.note_request(method)

        return KubeClient(connection, read_only=self.config.shadow is not None, observer=observe)

    def _start(self, tasks: TaskGroup) -> None:
        config = self.config
        self.pipeline: Pipeline[AppKey, Turn] = Pipeline(
            refresh_workers=_REFRESH_WORKERS, operation_workers=_OPERATION_WORKERS, lane_of=self._lane_of
        )
        self.applications = Applications(self.client, config.namespace, tasks, self._on_event, self._on_saved)
        self.events = EventRecorder(self.client, self.applications, self.ownership)
        self._relay = RefreshRelay(self.client, self.applications)
        self.clusters = Clusters(config.connection, self._open_client, tasks, self._on_event)
        tasks.start_soon(SettingsWatch(self.client, config.namespace, config.plugins, self._on_settings).run)
        tasks.start_soon(self._work, tasks)
        tasks.start_soon(self.events.run)
        tasks.start_soon(self._relay.run)
        tasks.start_soon(every_second, self._on_tick)

    async def _work(self, tasks: TaskGroup) -> None:
        await self._settings_read.wait()
        if self.elector and self.config.renderer_socket:
            await renderer_answers(self.config.renderer_socket)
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
            self.clusters,
            lambda: self.settings,  # type: ignore[arg-type,return-value]
        )
        self._workers = Workers(shared, self.clusters, self.settings, self.ownership)
        if self.elector:
            tasks.start_soon(self.elector.run)  # not sooner: a replica that cannot work must hold no Lease
        if not self.config.shadow:
            workers = self._workers
            about = self.config.namespace, lambda: workers.settings, self.applications, self.ownership
            tasks.start_soon(release_deleted_projects, self.client, *about)
        log.info("started", namespace=self.config.namespace, server=self.config.connection.server)
        await self.pipeline.run(partial(self._refresh, self._workers), partial(self._operate, self._workers))

    async def _refresh(self, workers: Workers, key: AppKey) -> Turn | None:
        began = uptime()
        record = self.applications.last_seen(key)
        with self._passes.running():
            turn = await workers.refresh(key)
        if key not in workers.runtimes:
            self.meters.syncs.pop(key, None)
        elif record:
            self.meters.refreshes.labels(key.namespace, self.server_of(record.destination)).observe(uptime() - began)
        return turn

    async def _operate(self, workers: Workers, turn: Turn) -> bool:
        with self._passes.running():
            return await workers.operate(turn)

    @property
    def not_ready(self) -> str:
        """Why the service cannot do its work yet, or ""."""
        if self.settings is None:
            return "the settings have not been read yet"
        if doubt := self.applications.doubt:
            return f"the Applications cannot be seen: {doubt.reason}"
        if self.elector and self.config.renderer_socket and not self._workers:
            return "the renderer has not answered yet"
        if self.elector and (doubt := self.elector.board.store.doubt):
            return f"the Leases cannot be seen: {doubt.reason}"
        return ""

    def pulse(self) -> Pulse:
        now, queues, passes = uptime(), self.pipeline.queues, self._passes
        waited = max(queues.refreshes.longest_wait, queues.waiting_operations[1])
        return Pulse(
            silent_pass=passes.longest_silence,
            idle_dispatcher=min(waited, now - passes.last_began) if self._workers and not passes else 0,
            lease_loop=now - self.elector.last_round if self.elector and self._workers else 0,
            lease_duration=self.config.lease_duration,
        )

    def watches(self) -> Iterator[Watched]:
        for applications in self.applications.stores():
            yield Watched(IN_CLUSTER_SERVER, str(APPLICATION), applications)
        for cluster in self.clusters:
            server = public_url(cluster.spec.server)
            yield from (Watched(server, str(kind), store) for kind, store in cluster.live.stores())

    def server_of(self, destination: str) -> str:
        """The URL of the cluster with this name or URL, fit for a label. Empty if there is none."""
        return self._servers.get(destination.rstrip("/"), "")

    async def refresh_apps(self, is_affected: Callable[[Obj], bool]) -> int:
        """Looks for new revisions for the apps that have such a source, and returns how many there are."""
        records = list(self.applications.records())
        affected = await to_thread.run_sync(
            lambda: [key for key, record in records if any(map(is_affected, record.sources().items))]
        )
        for key in affected:
            if runtime := self._workers and self._workers.runtime_in_charge(key):
                runtime.target.refresh()
                runtime.wake()
            elif self.elector and not self.elector.tenure_for(key):
                self._relay.ask(key)
        return len(affected)

    def _lane_of(self, key: AppKey) -> Hashable:
        record = self.applications.last_seen(key)
        return record.destination if record else None

    def _wake(self, key: AppKey, priority: Priority, delay: float) -> None:
        self.pipeline.wake(key, priority, delay=delay)

    def _on_event(self, key: AppKey) -> None:
        record = self.applications.last_seen(key)
        self.pipeline.wake(key, Priority.REQUESTED if record and record.has_request else Priority.EVENT)

    def _on_saved(self, before: AppFacts, after: AppFacts, app: Application) -> None:
        self.meters.saved(before, after, app)
        self.events.saved(before, after, app)

    def _on_shard(self, shard: int) -> None:
        """Each app's next pass starts its runtime, or drops it."""
        for key in {*self.applications.keys(), *(self._workers.runtimes if self._workers else ())}:
            if shard_of(key, self.config.shards) == shard:
                self._on_event(key)

    def _on_tick(self, late: float) -> None:
        self.meters.loop_lag.observe(late)
        self.watch_lags.sample(self.watches(), uptime())

    def _on_settings(self, settings: Settings) -> None:
        self.settings = settings
        self._servers = {
            name: public_url(spec.server) for spec in settings.clusters.values() for name in (spec.name, spec.server)
        }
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
