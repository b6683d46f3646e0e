"""What is remembered of one app between passes. Losing it costs time, never a wrong write."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial

from anyio.abc import TaskGroup

from cache.store import Unknown
from queues.work_queue import Priority
from reconciler.compare.desired import Desired
from reconciler.control.applications import Applications
from reconciler.control.attempt import Attempt
from reconciler.control.baselines import BaselineKeeper
from reconciler.control.config import Config
from reconciler.control.context import AppContext, resolve_context
from reconciler.control.evidence import DeletionChecker
from reconciler.control.health_judge import HealthJudge
from reconciler.control.jobs import Job
from reconciler.control.live.cluster import Cluster
from reconciler.control.live.clusters import Clusters
from reconciler.control.live.interests import Scope
from reconciler.control.live.view import View
from reconciler.control.orphans import OrphanFinder
from reconciler.control.other_apps import OtherApps
from reconciler.control.patience import Patience
from reconciler.control.settings import Settings
from reconciler.control.site import Site, prepare_for
from reconciler.control.target import Target
from reconciler.control.verdicts import Verdicts, Yardstick
from reconciler.kube.client import KubeClient
from reconciler.model.application import AppKey, Application, listed_key
from reconciler.model.objects import ObjectKey, dig
from reconciler.model.render import Render
from reconciler.model.sharing import shared
from reconciler.sources.renderer import Renderer
from reconciler.sync.progress import Progress


@dataclass(frozen=True)
class Shared:
    """The parts of the service that every app uses."""

    config: Config
    client: KubeClient  # to the cluster that holds the Applications
    applications: Applications
    renderer: Renderer
    judge: HealthJudge
    tasks: TaskGroup
    wake: Callable[[AppKey, Priority, float], None]
    retry: Callable[[AppKey], None]
    clusters: Clusters
    settings: Callable[[], Settings]

    @cached_property
    def other_apps(self) -> OtherApps:
        return OtherApps(self.applications, self.config.namespace, self.renderer)

    async def locate(self, app: Application) -> Site:
        settings = self.settings()
        context = resolve_context(app, settings, self.config.namespace)
        cluster = await self.clusters.get(context.cluster, settings.tracking)
        if isinstance(cluster.discovery, Unknown):
            await cluster.rediscover()
        return Site.on(context, cluster)

    @cached_property
    def orphans(self) -> OrphanFinder:
        return OrphanFinder(self.applications, self.config.namespace, self.tasks, self.wake)


class Prepared:
    """A render's objects, and those of them that the app's project lets it look at."""

    def __init__(self, desired: Desired, context: AppContext) -> None:
        self.desired = desired
        self.refused = context.refusals(desired)
        permitted = [each for each in (*desired.resources.values(), *desired.hooks) if each.key not in self.refused]
        self.keys = frozenset(manifest.key for manifest in permitted if not manifest.generated)
        self.scopes = shared(frozenset(Scope.of(manifest.key) for manifest in permitted))


@dataclass
class Deletion:
    progress: Progress
    failures: int = 0


@dataclass
class Runtime:
    shared: Shared
    key: AppKey
    uid: str
    context: AppContext | None = None
    view: View | None = None
    verdicts: Verdicts | None = None
    attempt: Attempt | None = None
    deletion: Deletion | None = None
    cleanup: Progress | None = None  # of orphaned hook finalizers
    verified: bool = False  # the Application has been read directly, or written, by this process
    refresh_request: tuple[str, str] | None = None  # the one that the target is answering
    origins: tuple[object, Job[dict[ObjectKey, str]]] | None = None
    view_patience: Patience = field(default_factory=Patience)
    verdict_patience: Patience = field(default_factory=Patience)
    reread_at: float = 0
    render_doubts: int = 0  # verifications in a row that did not pass
    second_render: Render | None = None  # of the last of them
    hooks: set[ObjectKey] = field(default_factory=set)  # those that may have our finalizer
    _prepared: dict[str, Prepared] = field(default_factory=dict)
    _prepared_under: object = None

    def __post_init__(self) -> None:
        # No method of ours is handed out: with a cycle, a deleted app's memory would wait for a sweep of the heap.
        self.target = Target(self.shared.renderer, self.shared.tasks, partial(self.shared.wake, self.key))
        self.baselines = BaselineKeeper(self.shared.client)
        self.checker = DeletionChecker(self.shared.tasks, partial(self.shared.wake, self.key, Priority.REQUESTED))

    def wake(self) -> None:
        self.shared.wake(self.key, Priority.REQUESTED, 0)

    def wake_at(self, at: float | None) -> None:
        if at is not None:
            self.shared.wake(self.key, Priority.EVENT, max(0.001, at - self.shared.config.clock()))

    def renew_patience(self) -> None:
        self.view_patience.ends_at = self.verdict_patience.ends_at = None

    def drop_attempt(self) -> None:
        if self.attempt:
            self.attempt.close()
        self.attempt = None

    def close(self) -> None:
        self.target.close()
        self.checker.close()
        self.drop_attempt()
        if self.view:
            self.view.close()

    def settle_in(self, app: Application, context: AppContext, cluster: Cluster) -> tuple[View, Verdicts]:
        """Binds the app to its destination. What was learnt under other terms is dropped."""
        if self.view is None or self.view.cluster is not cluster:
            is_first = self.view is None
            if self.view:
                self.view.close()
            self.view, self.verdicts = View(self.key, context.placement.instance, cluster, self.shared.judge), None
            if self.attempt:
                self.attempt.inherited = True  # the receipts went with the old view
            if is_first and not app.operation_in_progress:
                for entry in app.listed_resources:
                    if dig(entry, "health", "status") == "Healthy":
                        self.view.pods.take_as_rolled_out(listed_key(entry))
        yardstick = Yardstick(context.placement, context.settings.diff, app.spec.ignore_differences, context.options)
        acts_as = self.context.acts_as if self.context else None
        if self.verdicts is None or self.verdicts.yardstick != yardstick or acts_as != context.acts_as:
            client = cluster.client.impersonating(context.acts_as) if context.acts_as else cluster.client
            self.verdicts = Verdicts(self.view, client, yardstick)
        self.context = context
        return self.view, self.verdicts

    async def prepared(self, render: Render) -> Prepared:
        """Remembers the target's and the attempt's. Raises RenderError."""
        assert self.context
        assert self.view
        context = self.context
        terms = context.placement, context.project, context.settings.kinds, self.view.cluster.discovery
        if terms != self._prepared_under:
            self._prepared_under, self._prepared = terms, {}
        if render.digest not in self._prepared:
            desired = await prepare_for(render, context, self.view.cluster.is_namespaced)
            in_use = {each.digest for each in (self.target.render, self.attempt and self.attempt.render) if each}
            self._prepared = {digest: each for digest, each in self._prepared.items() if digest in in_use}
            self._prepared[render.digest] = Prepared(desired, context)
            if self.verdicts:
                self.verdicts.keep_only(lambda key: any(each.desired.mentions(key) for each in self._prepared.values()))
        return self._prepared[render.digest]
