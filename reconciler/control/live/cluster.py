"""One destination cluster: its client, what it serves, and its live cache."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import anyio
import msgspec
import structlog
from anyio.abc import TaskGroup

from cache.informer import Informer
from cache.store import Store, Unknown
from queues.backoff import Backoff
from reconciler.compare.health import is_custom, prints_ready
from reconciler.control.live.objects import LiveCache, Reach
from reconciler.control.live.records import Cached, metadata_of
from reconciler.kube.client import KubeClient
from reconciler.kube.discovery import Discovery, discover
from reconciler.kube.errors import ApiError, KubeError
from reconciler.kube.resource import ApiResource
from reconciler.kube.validation import Validator
from reconciler.kube.watch import KubeFeed
from reconciler.model.application import AppKey
from reconciler.model.objects import GroupKind
from reconciler.model.tracking import Tracking

log = structlog.get_logger()

CRDS = ApiResource("apiextensions.k8s.io", "v1", "CustomResourceDefinition", "customresourcedefinitions", False)
_API_SERVICES = ApiResource("apiregistration.k8s.io", "v1", "APIService", "apiservices", False)
# Discovery trails a change of a CRD or an APIService, so it is asked soon after one, and then less and less often.
_REDISCOVERY = Backoff(first=0.05, limit=120, factor=4)
_RECONNECTION = Backoff(first=0.25, limit=10)


@dataclass(frozen=True)
class ClusterSpec:
    server: str
    name: str
    config: str = field(default="", repr=False)  # the JSON of its Secret; empty for the cluster that we run in
    reach: Reach = Reach()
    project: str = ""
    skipped: bool = False


class Cluster:
    def __init__(
        self,
        spec: ClusterSpec,
        client: KubeClient,
        tracking: Tracking,
        tasks: TaskGroup,
        wake: Callable[[AppKey], None],
    ) -> None:
        self.spec = spec
        self.client = client
        self.tracking = tracking
        self.validator = Validator(client)
        self.live = LiveCache(client, tracking, spec.reach, tasks, wake)
        self.crd_changes = 0
        self._prints_ready: dict[str, bool] = {}
        self._discovering = anyio.Lock()
        self._discovery_began = -math.inf
        self._failures = 0
        self._stirred = anyio.Event()
        tasks.start_soon(self._keep_discovering)
        if not spec.reach.refusal(""):
            tasks.start_soon(self._watch_definitions, CRDS)
            tasks.start_soon(self._watch_definitions, _API_SERVICES)

    @property
    def discovery(self) -> Discovery | Unknown:
        return self.live.discovery

    @property
    def reachable(self) -> bool:
        return isinstance(self.discovery, Discovery) and not self._failures

    def is_namespaced(self, kind: GroupKind) -> bool | None:
        resource = self.discovery.preferred(kind) if isinstance(self.discovery, Discovery) else None
        return resource.namespaced if resource else None

    def lacks(self, api_version: str, kind: str) -> bool:
        """True only if the cluster is known not to serve it."""
        discovery = self.discovery
        if isinstance(discovery, Unknown) or discovery.resource(api_version, kind):
            return False
        return api_version.rpartition("/")[0] not in discovery.failed_groups

    async def rediscover(self) -> None:
        """Returns after a discovery that began after the call. If that fails, the last one stands."""
        asked = anyio.current_time()
        async with self._discovering:
            if self._discovery_began > asked:
                return
            self._discovery_began = anyio.current_time()
            known = self.discovery if isinstance(self.discovery, Discovery) else None
            try:
                self.live.follow(await discover(self.client, known))
                self._failures = 0
            except KubeError as error:
                if not self._failures:
                    log.warning("cannot reach the cluster", cluster=self.spec.server, error=str(error))
                self._failures += 1
                self.live.follow(known or Unknown(f"cannot reach the cluster: {error}", lasting=True))

    async def crd_prints_ready(self, kind: GroupKind) -> bool:
        """Raises KubeError if the answer may be had later."""
        resource = self.discovery.preferred(kind) if isinstance(self.discovery, Discovery) else None
        if resource is None or not is_custom(kind):
            return False
        name = f"{resource.plural}.{resource.group}"
        if name not in self._prints_ready:
            try:
                self._prints_ready[name] = prints_ready(await self.client.json("GET", CRDS.path(name=name)))
            except ApiError as error:
                if error.transient:
                    raise
                self._prints_ready[name] = False  # an aggregated API, or no right to read CRDs
        return self._prints_ready[name]

    async def _keep_discovering(self) -> None:
        quiet_rounds = 5
        while True:
            self._stirred = anyio.Event()
            await self.rediscover()
            self.live.stop_unneeded_watches()
            quiet_rounds += 1
            delay = _RECONNECTION.delay(self._failures) or _REDISCOVERY.delay(quiet_rounds)
            with anyio.move_on_after(delay):
                await self._stirred.wait()
                await anyio.sleep(_REDISCOVERY.first)
                quiet_rounds = 0

    async def _watch_definitions(self, resource: ApiResource) -> None:
        def decode(raw: msgspec.Raw) -> tuple[str, Cached]:
            metadata = metadata_of(raw)
            return metadata.name, Cached.of(metadata)

        def on_change(name: str, *_: Cached | None) -> None:
            self._stirred.set()
            if resource is CRDS:
                self.validator.forget(name.partition(".")[2])
                if self._prints_ready.pop(name, None) is not None:
                    self.crd_changes += 1

        feed = KubeFeed(self.client, resource, decode, metadata_only=True)
        await Informer(f"{resource.kind} in {self.spec.server}", feed, Store[str, Cached](on_change)).run()
