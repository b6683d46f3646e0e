"""The destination clusters in use. Each is connected when an app first needs it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import anyio
import msgspec
from anyio.abc import TaskGroup, TaskStatus

from cache.store import Unknown
from reconciler.control.live.cluster import Cluster, ClusterSpec
from reconciler.kube.client import TIMEOUT, KubeClient
from reconciler.kube.clustersecret import connection_from_cluster_secret
from reconciler.kube.connection import Connection
from reconciler.kube.errors import ConfigError
from reconciler.model.application import AppKey
from reconciler.model.tracking import Tracking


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
        wake: Callable[[AppKey], None],
    ) -> None:
        self._home = home
        self._open_client = open_client
        self._tasks = tasks
        self._wake = wake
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
            cluster: Cluster = await self._tasks.start(self._run, spec, tracking, self._connection(spec))
            if self._current:
                self.retire_outdated(*self._current)  # its Secret may have changed while this call waited
            return cluster

    def retire_outdated(self, specs: Mapping[str, ClusterSpec], tracking: Tracking) -> None:
        """Disconnects clusters whose Secret changed or went. `get` connects them anew."""
        self._current = specs, tracking
        for server, each in list(self._connected.items()):
            if (each.cluster.spec, each.cluster.tracking) != (specs.get(server), tracking):
                self._connected.pop(server).retired.set()

    def _connection(self, spec: ClusterSpec) -> Connection:
        try:
            config = msgspec.json.decode(spec.config or "{}", type=dict)
        except msgspec.MsgspecError:
            raise ConfigError(f"the config in the Secret of cluster {spec.name} is not a JSON object") from None
        return connection_from_cluster_secret(spec.server, config, home=self._home)

    async def _run(
        self, spec: ClusterSpec, tracking: Tracking, connection: Connection, *, task_status: TaskStatus[Cluster]
    ) -> None:
        async with self._open_client(connection) as client, anyio.create_task_group() as watches:
            connected = self._connected[spec.server] = _Connected(Cluster(spec, client, tracking, watches, self._wake))
            task_status.started(connected.cluster)
            await connected.retired.wait()
            await anyio.sleep(2 * TIMEOUT)  # for the passes that are still using it
            connected.cluster.live.follow(Unknown("the cluster's settings have changed"))  # frees its records
            watches.cancel_scope.cancel()
