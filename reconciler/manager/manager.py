"""Puts the process together: clients, caches, leader election and the controllers.

Every event handler is here. One for an object only enqueues a key; what the event said is read again by the pass.
"""

import tempfile
from collections.abc import AsyncIterator, Callable, Hashable, Iterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Self

import anyio
import structlog
from anyio import to_thread
from anyio.abc import TaskGroup

from cache.informer import History
from cache.manifests import BadRedisUrlError, open_manifest_cache
from cache.manifests.backends import redis_client
from queues.controller import Controller, Result
from queues.tasks import background_tasks
from queues.work_queue import Priority
from reconciler.argocd.publisher import Publisher
from reconciler.cluster.applications import Applications
from reconciler.cluster.clusters import Clusters
from reconciler.cluster.facts import AppFacts, public_url
from reconciler.cluster.health import HealthChecker
from reconciler.cluster.observe import Observed
from reconciler.cluster.refreshes import RefreshRelay
from reconciler.controllers.application.dependencies import Dependencies
from reconciler.controllers.application.reconciler import ApplicationReconciler
from reconciler.controllers.application_set.dropped import DroppedApps
from reconciler.controllers.ownership import Ownership, SoleOwner, uptime
from reconciler.controllers.project import ProjectReconciler
from reconciler.generators.generate import Generators
from reconciler.generators.http import Http
from reconciler.kube.client import KubeClient
from reconciler.kube.connection import Connection
from reconciler.manager.config import Config
from reconciler.manager.election import Elector
from reconciler.manager.events import EventRecorder
from reconciler.manager.meters import Meters, acting_for
from reconciler.manager.probes import ActiveReconciles, Liveness, Watched, WatchLags, every_second
from reconciler.manager.sets import SetController
from reconciler.manager.settings import SettingsWatch
from reconciler.manager.shards import shard_of
from reconciler.manager.startup import check_access, private_cache_key, shared_cache_key, wait_for_renderer
from reconciler.model.application import IN_CLUSTER_SERVER, AppKey, Application
from reconciler.model.errors import LockstepError
from reconciler.model.objects import APPLICATION, Obj
from reconciler.settings import Settings
from reconciler.sources.options import RenderOptions
from reconciler.sources.renderer import Renderer
from reconciler.sources.singleflight import SingleFlight

log = structlog.get_logger()

_WORKERS = 16  # for each stage, in each destination cluster


class Manager(anyio.AsyncContextManagerMixin):
    """`async with Manager(config) as manager` runs the controllers until the block ends."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.settings: Settings | None = None  # None until they have been read
        self._settings_read = anyio.Event()
        self.meters = Meters(config.namespace)
        self.watch_lags = WatchLags()
        self.elector: Elector | None = None
        self._publisher: Publisher | None = None
        self._home_history = History()
        self._active = ActiveReconciles()
        self._servers: dict[str, str] = {}
        self.reconciler: ApplicationReconciler | None = None  # None until it can work
        self.sets: SetController | None = None  # likewise, and only if they are this process's to reconcile

    @asynccontextmanager
    async def __asynccontextmanager__(self) -> AsyncIterator[Self]:
        async with AsyncExitStack() as stack:
            await self._open(stack)
            tasks = await stack.enter_async_context(background_tasks())
            self._start(tasks)
            try:
                yield self
            finally:
                self.controller.close()
                if self.sets:
                    self.sets.controller.close()
                await self.ownership.leave()

    async def _open(self, stack: AsyncExitStack) -> None:
        config = self.config
        self.client = await stack.enter_async_context(self._open_client(config.connection))
        await check_access(self.client, config.namespace, leases=config.elects, sets=config.application_sets)
        redis_url = config.redis_url if config.shares_cache else None
        key = await shared_cache_key(self.client, config.namespace) if redis_url else private_cache_key()
        try:
            if config.argocd_redis_url and not config.shadow:
                redis = await stack.enter_async_context(aclosing(redis_client(config.argocd_redis_url)))
                self._publisher = Publisher(redis, lambda: self._current_settings().params)
            self.manifests = await stack.enter_async_context(open_manifest_cache(redis_url, key))
        except BadRedisUrlError as error:
            raise LockstepError(str(error)) from None
        work_dir = config.work_dir or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lockstep-")))
        options = RenderOptions(plugins=config.plugins)
        self.renderer = await stack.enter_async_context(
            Renderer(self.manifests, work_dir, options, observer=self.meters.git_request, remote=config.renderer_socket)
        )
        http = await stack.enter_async_context(Http())
        self.generators = Generators(self.renderer, http, self.client, config.namespace)
        self.health = await stack.enter_async_context(HealthChecker(config.health_scripts))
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
            self._active.note_request(method)

        return KubeClient(
            connection,
            read_only=self.config.shadow is not None,
            observer=observe,
            history=self._home_history if is_home else None,
        )

    def _start(self, tasks: TaskGroup) -> None:
        config = self.config
        self.controller: Controller[AppKey, Observed] = Controller(workers=_WORKERS, partition_of=self._destination_of)
        self._projects: Controller[str, None] = Controller(workers=1)
        self.applications = Applications(self.client, config.namespace, tasks, self._on_event, self._on_saved)
        self.events = EventRecorder(self.client, self.applications, self.ownership)
        self._relay = RefreshRelay(self.client, self.applications)
        on_child = self._publisher.on_child if self._publisher else None
        self.clusters = Clusters(config.connection, self._open_client, tasks, self._on_event, on_child, self._is_ours)
        tasks.start_soon(SettingsWatch(self.client, config.namespace, config.plugins, self._on_settings).run)
        tasks.start_soon(self._work, tasks)
        tasks.start_soon(self.events.run)
        tasks.start_soon(self._relay.run)
        tasks.start_soon(every_second, self._on_tick)

    async def _work(self, tasks: TaskGroup) -> None:
        await self._settings_read.wait()
        config = self.config
        if self.elector and config.renderer_socket:
            await wait_for_renderer(config.renderer_socket)
        dropped = DroppedApps(self.applications, self._current_settings, self.generators.generate, SingleFlight(tasks))
        dependencies = Dependencies(
            config.namespace,
            config.clock,
            config.sync_timeout,
            self._current_settings,
            self.applications,
            self.clusters,
            self.renderer,
            self.health,
            self.ownership,
            tasks,
            self.controller.enqueue,
            self._relay,
            None if config.application_sets else dropped.removal,
            self._publisher.before_answering_refresh if self._publisher else None,
        )
        make_reconciler = config.shadow.reconciler if config.shadow else ApplicationReconciler
        reconciler = self.reconciler = make_reconciler(dependencies)
        if self.elector:
            tasks.start_soon(self.elector.run)  # not sooner: a replica that cannot work must hold no Lease
        if self._publisher:
            tasks.start_soon(self._publisher.run, reconciler)
        if not config.shadow:
            projects = ProjectReconciler(config.namespace, self._current_settings, self.applications, self.ownership)
            tasks.start_soon(self._projects.run, projects.reconcile)
        if config.application_sets and not config.shadow:
            self.sets = SetController(dependencies, self.generators.generate, self.events.set_saved)
            tasks.start_soon(self.sets.run)
        log.info("started", namespace=config.namespace, server=config.connection.server)
        await self.controller.run(partial(self._refresh, reconciler), partial(self._operate, reconciler))

    def _current_settings(self) -> Settings:
        assert self.settings
        return self.settings

    async def _refresh(self, reconciler: ApplicationReconciler, key: AppKey) -> Result | Observed:
        began, record = uptime(), self.applications.last_seen(key)
        acting_for.set((key.namespace, record.facts.project) if record else None)
        with self._active.running():
            outcome = await reconciler.refresh(key)
        if self._publisher:
            self._publisher.enqueue(key)
        if key not in reconciler.apps:
            self.meters.syncs.pop(key, None)
        elif record:
            self.meters.refreshes.labels(key.namespace, self.server_of(record.destination)).observe(uptime() - began)
        return outcome

    async def _operate(self, reconciler: ApplicationReconciler, observed: Observed) -> Result:
        acting_for.set((observed.app.key.namespace, observed.app.project))
        with self._active.running():
            return await reconciler.operate(observed)

    @property
    def not_ready(self) -> str:
        """Why the service cannot do its work yet, or ""."""
        if self.settings is None:
            return "the settings have not been read yet"
        if doubt := self.applications.doubt:
            return f"the Applications cannot be seen: {doubt.reason}"
        if self.sets and (doubt := self.sets.sets.doubt):
            return f"the ApplicationSets cannot be seen: {doubt.reason}"
        if self.elector and self.config.renderer_socket and not self.reconciler:
            return "the renderer has not answered yet"
        if self.elector and (doubt := self.elector.leases.store.doubt):
            return f"the Leases cannot be seen: {doubt.reason}"
        return ""

    def liveness(self) -> Liveness:
        now, queues, passes = uptime(), self.controller.queue, self._active
        waited = max(queues.refreshes.longest_wait, queues.waiting_operations[1])
        return Liveness(
            silent_pass=passes.longest_silence,
            idle_dispatcher=min(waited, now - passes.last_began) if self.reconciler and not passes else 0,
            lease_loop=now - self.elector.last_round if self.elector and self.reconciler else 0,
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
            if app := self.reconciler and self.reconciler.in_charge_of(key):
                app.target.refresh()
                self.controller.enqueue(key, Priority.REQUESTED)
            elif self.elector and not self.elector.term_for(key):
                self._relay.ask(key)
        return len(affected)

    async def refresh_sets(self, is_affected: Callable[[str, Obj], bool]) -> int:
        """Runs the generators of the sets that have such a generator, and returns how many sets there are."""
        return await self.sets.refresh(is_affected) if self.sets else 0

    def _destination_of(self, key: AppKey) -> Hashable:
        record = self.applications.last_seen(key)
        return record.destination if record else None

    def _is_ours(self, instance: str) -> bool:
        namespace, _, name = instance.rpartition("_")
        return self.ownership.term_for(AppKey(namespace or self.config.namespace, name)) is not None

    def _on_event(self, key: AppKey) -> None:
        if self.ownership.term_for(key) is None and not (self.reconciler and key in self.reconciler.apps):
            return  # `_on_shard` enqueues it if it becomes ours
        record = self.applications.last_seen(key)
        self.controller.enqueue(key, Priority.REQUESTED if record and record.has_request else Priority.EVENT)

    def _on_saved(self, before: AppFacts, after: AppFacts, app: Application) -> None:
        self.meters.saved(before, after, app)
        self.events.saved(before, after, app)
        if self._publisher:
            self._publisher.enqueue(app.key)

    def _on_shard(self, shard: int) -> None:
        """Each app's next pass takes it up, or forgets it."""
        for key in {*self.applications.keys(), *(self.reconciler.apps if self.reconciler else ())}:
            if shard_of(key, self.config.shards) == shard:
                self._on_event(key)
        for cluster in self.clusters if shard in self.ownership.terms else ():
            cluster.live.follow_shards()
        if self.sets:
            self.sets.on_settings()

    def _on_tick(self, late: float) -> None:
        self.meters.loop_lag.observe(late)
        self.watch_lags.sample(self.watches(), uptime())

    def _on_settings(self, settings: Settings) -> None:
        self.settings = settings
        self._servers = {
            name: public_url(spec.server) for spec in settings.clusters.values() for name in (spec.name, spec.server)
        }
        self.renderer.configure(options=settings.render, credentials=settings.credentials)
        self.health.configure(settings.config)
        for problem in self.health.problems:
            log.warning("a setting cannot be used", problem=problem)
        self.clusters.retire_outdated(settings.clusters, settings.tracking)
        self.applications.include_namespaces(settings.app_namespaces)
        for name, _ in settings.deleted_projects:
            self._projects.enqueue(name)
        for key in self.applications.keys():  # noqa: SIM118
            self._on_event(key)
        if self.sets:
            self.sets.on_settings()
        self._settings_read.set()
