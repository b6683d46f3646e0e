"""Gets the settings, and a reader of an app's destination, with the user's rights or with the controller's."""

from collections.abc import Callable
from contextlib import AsyncExitStack

from reconciler.cluster.clusters import connection_for
from reconciler.cluster.context import AppContext, UnknownClusterError, resolve_context
from reconciler.cluster.direct_reader import DirectReader
from reconciler.cluster.health import HealthChecker
from reconciler.explain.user_settings import KnownSettings, Machine, read_as_user
from reconciler.kube.client import KubeClient
from reconciler.kube.discovery import Discovery, discover
from reconciler.model.application import IN_CLUSTER_SERVER, Application
from reconciler.model.errors import LockstepError
from reconciler.settings import ClusterSpec, Settings


class NoSecretsError(LockstepError):
    """The destination is out of the user's reach."""


class Readers:
    """Without `settings`, it reads them with the client's rights, and configures `health` with them."""

    def __init__(
        self,
        client: KubeClient,
        control_namespace: str,
        settings: Callable[[], Settings] | None,
        machine: Machine,
        health: HealthChecker | None,
    ) -> None:
        self.client = client
        self.namespace = control_namespace
        self.as_controller = settings is not None
        self._settings = settings
        self._machine = machine
        self._health = health
        self._clients: dict[tuple[str, str], KubeClient] = {(IN_CLUSTER_SERVER, ""): client}
        self._discoveries: dict[str, Discovery] = {}
        self._opened = AsyncExitStack()

    async def aclose(self) -> None:
        await self._opened.aclose()

    async def known_settings(self, app: Application) -> KnownSettings:
        if self._settings:
            known = KnownSettings(self._settings())
        else:
            known = await read_as_user(self.client, self.namespace, app, self._machine)
        if self._health:
            self._health.configure(known.settings.config)
        return known

    def context(self, app: Application, known: KnownSettings) -> AppContext:
        try:
            return resolve_context(app, known.settings, self.namespace)
        except UnknownClusterError:
            if known.has_secrets:
                raise
            raise NoSecretsError(
                f"the app's destination is reached through a Secret in {self.namespace}, which you may not read"
            ) from None

    async def reader(self, app: Application, known: KnownSettings) -> DirectReader:
        context = self.context(app, known)
        client, server = await self._client_for(context.cluster, known), context.cluster.server
        discovery = self._discoveries[server] = await discover(client, self._discoveries.get(server))
        return DirectReader(app, context, client, discovery)

    async def _client_for(self, cluster: ClusterSpec, known: KnownSettings) -> KubeClient:
        key = cluster.server, cluster.config
        if key not in self._clients:
            connection = connection_for(cluster, self.client.connection, allow_exec=known.allow_exec)
            self._clients[key] = await self._opened.enter_async_context(KubeClient(connection))
        return self._clients[key]
