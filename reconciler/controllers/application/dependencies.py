"""The parts of the process that every app uses."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property

from anyio.abc import TaskGroup

from cache.store import Unknown
from queues.work_queue import Priority
from reconciler.cluster.applications import Applications
from reconciler.cluster.clusters import Cluster, Clusters
from reconciler.cluster.context import AppContext, resolve_context
from reconciler.cluster.direct_reader import DirectReader
from reconciler.cluster.health import HealthChecker
from reconciler.cluster.refreshes import RefreshRelay
from reconciler.controllers.application.orphans import OrphanFinder
from reconciler.controllers.application.other_apps import OtherApps
from reconciler.controllers.logs import for_no_app
from reconciler.controllers.ownership import Ownership
from reconciler.deletion.removal import Removal
from reconciler.model.application import AppKey, Application
from reconciler.settings import Settings
from reconciler.sources.renderer import Renderer


@dataclass(frozen=True)
class Dependencies:
    namespace: str  # the control namespace
    clock: Callable[[], float]
    sync_timeout: float  # for apps that set none; 0 for none
    settings: Callable[[], Settings]
    applications: Applications
    clusters: Clusters
    renderer: Renderer
    health: HealthChecker
    ownership: Ownership
    tasks: TaskGroup
    enqueue: Callable[[AppKey, Priority, float], None]  # for jobs that have finished
    refreshes: RefreshRelay
    # While ApplicationSets are another controller's: whether one had reason to drop an app.
    removal_of: Callable[[Application], Awaitable[Removal | None]] | None = None
    before_answering_refresh: Callable[[Application], Awaitable[None]] | None = None  # gets it as it will be saved

    @cached_property
    def other_apps(self) -> OtherApps:
        return OtherApps(self.applications, self.namespace, self.renderer)

    @cached_property
    def orphans(self) -> OrphanFinder:
        return OrphanFinder(self.applications, self.other_apps.exists, self.tasks, self.enqueue)

    async def locate(self, app: Application) -> tuple[AppContext, Cluster]:
        """Does not wait for the cluster to answer. Raises LockstepError."""
        settings = self.settings()
        context = resolve_context(app, settings, self.namespace)
        with for_no_app():
            return context, await self.clusters.get(context.cluster, settings.tracking)

    async def direct_reader(self, app: Application) -> DirectReader:
        context, cluster = await self.locate(app)
        if isinstance(cluster.discovery, Unknown):
            await cluster.rediscover()
        return DirectReader(app, context, cluster.client, cluster.known_discovery())
