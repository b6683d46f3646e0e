"""The destination clusters. Each has a client, keeps its discovery current, and holds a live cache.

A cluster is connected when an app first needs it, and anew when its Secret changes.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import anyio
import msgspec
import structlog
from anyio.abc import TaskGroup, TaskStatus

from cache.informer import Informer
from cache.store import Store, Unknown
from queues.rate_limit import Backoff
from reconciler.cluster.health_lookups import HealthLookups
from reconciler.cluster.live_cache import Cached, IsOurs, LiveCache, every_app, metadata_of
from reconciler.kube.client import TIMEOUT, KubeClient
from reconciler.kube.clustersecret import connection_from_cluster_secret, names_program
from reconciler.kube.connection import Connection
from reconciler.kube.discovery import Discovery, discover
from reconciler.kube.errors import ConfigError, KubeError
from reconciler.kube.resource import CRDS, ApiResource
from reconciler.kube.validation import Validator
from reconciler.kube.watch import ListWatch
from reconciler.model.application import AppKey
from reconciler.model.errors import LockstepError
from reconciler.model.tracking import Tracking
from reconciler.settings import ClusterSpec

log = structlog.get_logger()

_API_SERVICES = ApiResource("apiregistration.k8s.io", "v1", "APIService", "apiservices", False)
# Discovery trails a change of a CRD or an APIService, so it is asked soon after one, and then less and less often.
_REDISCOVERY = Backoff(first=0.05, limit=120, factor=4)
_RECONNECTION = Backoff(first=0.25, limit=10)


class Cluster:
    def __init__(
        self,
        spec: ClusterSpec,
        client: KubeClient,
        tracking: Tracking,
        tasks: TaskGroup,
        enqueue: Callable[[AppKey], None],
        on_child: Callable[[str], None] | None = None,
        is_ours: IsOurs = every_app,
    ) -> None:
        self.spec = spec
        self.client = client
        self.tracking = tracking
        self.validator = Validator(client)
        self.live = LiveCache(client, tracking, spec.scope, tasks, enqueue, on_child, is_ours)
        self.lookups = HealthLookups(client, self.live)
        self._discovering = anyio.Lock()
        self._discovery_began = -math.inf
        self._failures = 0
        self._changed = anyio.Event()
        tasks.start_soon(self._keep_discovering)
        if not spec.scope.refusal(""):
            tasks.start_soon(self._watch_definitions, CRDS)
            tasks.start_soon(self._watch_definitions, _API_SERVICES)

    @property
    def discovery(self) -> Discovery | Unknown:
        return self.live.discovery

    def known_discovery(self) -> Discovery:
        if isinstance(self.discovery, Unknown):
            raise LockstepError(self.discovery.reason)
        return self.discovery

    @property
    def reachable(self) -> bool:
        return isinstance(self.discovery, Discovery) and not self._failures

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

    async def _keep_discovering(self) -> None:
        quiet_rounds = 5
        while True:
            self._changed = anyio.Event()
            await self.rediscover()
            self.live.stop_unneeded_watches()
            quiet_rounds += 1
            delay = _RECONNECTION.delay(self._failures) or _REDISCOVERY.delay(quiet_rounds)
            with anyio.move_on_after(delay):
                await self._changed.wait()
                await anyio.sleep(_REDISCOVERY.first)
                quiet_rounds = 0

    async def _watch_definitions(self, resource: ApiResource) -> None:
        def decode(raw: msgspec.Raw) -> tuple[str, Cached]:
            metadata = metadata_of(raw)
            return metadata.name, Cached.of(metadata)

        def on_change(name: str, *_: Cached | None) -> None:
            self._changed.set()
            if resource is CRDS:
                self.validator.forget(name.partition(".")[2])
                self.lookups.forget(name)

        feed = ListWatch(self.client, resource, decode, metadata_only=True)
        await Informer(f"{resource.kind} in {self.spec.server}", feed, Store[str, Cached](on_change)).run()


@dataclass
class _Connected:
    cluster: Cluster
    retired: anyio.Event = field(default_factory=anyio.Event)


class Clusters:
    def __init__(
        self,
        home: Connection,
        open_client: Callable[[Connection], KubeClient],
        tasks: TaskGroup,
        enqueue: Callable[[AppKey], None],
        on_child: Callable[[str], None] | None = None,
        is_ours: IsOurs = every_app,
    ) -> None:
        self._home = home
        self._open_client = open_client
        self._tasks = tasks
        self._enqueue = enqueue
        self._on_child = on_child
        self._is_ours = is_ours
        self._connected: dict[str, _Connected] = {}
        self._connecting = anyio.Lock()
        self._current: tuple[Mapping[str, ClusterSpec], Tracking] | None = None

    def __iter__(self) -> Iterator[Cluster]:
        return (each.cluster for each in self._connected.values())

    async def get(self, spec: ClusterSpec, tracking: Tracking) -> Cluster:
        """Does not wait for the cluster to answer. Raises ConfigError."""
        if known := self._connected.get(spec.server):
            return known.cluster
        async with self._connecting:
            if known := self._connected.get(spec.server):
                return known.cluster
            cluster: Cluster = await self._tasks.start(self._run, spec, tracking, connection_for(spec, self._home))
            if self._current:
                self.retire_outdated(*self._current)  # its Secret may have changed while this call waited
            return cluster

    def retire_outdated(self, specs: Mapping[str, ClusterSpec], tracking: Tracking) -> None:
        """Disconnects clusters whose Secret changed or went. `get` connects them anew."""
        self._current = specs, tracking
        for server, each in list(self._connected.items()):
            if (each.cluster.spec, each.cluster.tracking) != (specs.get(server), tracking):
                self._connected.pop(server).retired.set()

    async def _run(
        self, spec: ClusterSpec, tracking: Tracking, connection: Connection, *, task_status: TaskStatus[Cluster]
    ) -> None:
        async with self._open_client(connection) as client, anyio.create_task_group() as watches:
            connected = self._connected[spec.server] = _Connected(
                Cluster(spec, client, tracking, watches, self._enqueue, self._on_child, self._is_ours)
            )
            task_status.started(connected.cluster)
            await connected.retired.wait()
            await anyio.sleep(2 * TIMEOUT)  # for the passes that are still using it
            connected.cluster.live.follow(Unknown("the cluster's settings have changed"))  # frees its records
            watches.cancel_scope.cancel()


def connection_for(spec: ClusterSpec, home: Connection, *, allow_exec: bool = True) -> Connection:
    try:
        config = msgspec.json.decode(spec.config or "{}", type=dict)
    except msgspec.MsgspecError:
        raise ConfigError(f"the config in the Secret of cluster {spec.name} is not a JSON object") from None
    if names_program(config) and not allow_exec:
        raise ConfigError(f"the Secret of cluster {spec.name} names a program, which takes --allow-exec")
    return connection_from_cluster_secret(spec.server, config, home=home)
