"""Answers questions about an app from its status and from direct reads."""

import time
from collections.abc import Callable, Collection
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import anyio

from reconciler.cluster.clusters import connection_for
from reconciler.cluster.context import AppContext, UnknownClusterError, resolve_context
from reconciler.cluster.direct_reader import DirectReader
from reconciler.cluster.health import HealthChecker
from reconciler.explain.events import newest_first, read_events, read_tree_events
from reconciler.explain.preview import Previewer
from reconciler.explain.rendering import open_rendering, render_folder, spread_revision
from reconciler.explain.results import Events, Explanation, ObjectDiff, Preview, Tree
from reconciler.explain.tree import TreeNode, listed_nodes, node_of, read_tree
from reconciler.explain.user_settings import KnownSettings, Machine, read_as_user
from reconciler.explain.why import Diagnosis, objects_to_inspect
from reconciler.kube.client import KubeClient
from reconciler.kube.discovery import Discovery, discover
from reconciler.model.application import IN_CLUSTER_SERVER, Application, revisions_within
from reconciler.model.errors import LockstepError
from reconciler.model.objects import APPLICATION, ObjectKey, dig
from reconciler.settings import ClusterSpec, Settings
from reconciler.sources.renderer import Renderer
from reconciler.sync.comparison import OUT_OF_SYNC

_RENDER_TIMEOUT = 30  # how long an explanation waits for the render that names the changed fields


@dataclass
class _Objects:
    """What could be learnt about an app's objects. Without a reader, that is only what its status says."""

    nodes: list[TreeNode]
    known: KnownSettings | None = None
    reader: DirectReader | None = None
    problems: list[str] = field(default_factory=list)

    @property
    def notes(self) -> list[str]:
        return [*self.problems, *(self.reader.notes if self.reader else ())]


class Inspector:
    """One serves any number of apps and concurrent calls. Only `diff` raises (LockstepError): the rest add notes.

    Without `settings`, it reads them with the client's rights. Without `renderer`, it renders on this `machine`.
    """

    def __init__(
        self,
        client: KubeClient,
        control_namespace: str,
        *,
        settings: Callable[[], Settings] | None = None,
        renderer: Renderer | None = None,
        health: HealthChecker | None = None,
        machine: Machine | None = None,
    ) -> None:
        self.client = client
        self._namespace = control_namespace
        self._settings = settings
        self._renderer = renderer
        self._health = health or HealthChecker()
        self._owns_health = health is None
        self._machine = machine or Machine()
        self._clients: dict[tuple[str, str], KubeClient] = {(IN_CLUSTER_SERVER, ""): client}
        self._discoveries: dict[str, Discovery] = {}
        self._opened = AsyncExitStack()

    async def __aenter__(self) -> Self:
        if self._owns_health:
            await self._opened.enter_async_context(self._health)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._opened.aclose()

    async def tree(self, app: Application) -> Tree:
        # Argo CD keeps the health of objects out of the status, so if it wrote last, it is assessed here.
        elsewhere = app.status.get("resourceHealthSource") == "appTree"
        objects = await self._objects(app, {node.key for node in listed_nodes(app)} if elsewhere else ())
        return Tree(tuple([await node_of(node, self._health) for node in objects.nodes]), tuple(objects.notes))

    async def events(self, app: Application) -> Events:
        objects = await self._objects(app, ())
        found = [await read_events(self.client, {ObjectKey(*APPLICATION, *app.key): app.uid})]
        if objects.reader:
            found.append(await read_tree_events(objects.reader, objects.nodes))
        notes = (*objects.notes, *(note for each in found for note in each.notes))
        return newest_first((event for each in found for event in each.events), notes)

    async def why(self, app: Application) -> Explanation:
        keys = objects_to_inspect(app)
        objects = await self._objects(app, keys)
        events, diffs, window = Events(()), {}, None
        if objects.reader:
            events = await read_tree_events(objects.reader, [node for node in objects.nodes if node.key in keys])
            window = objects.reader.context.window_block(manual=False, now=time.time())
        notes = [*objects.notes, *events.notes]
        is_idle = not app.operation_in_progress and app.deleted_at is None
        if objects.reader and objects.known and is_idle and dig(app.status, "sync", "status") == OUT_OF_SYNC:
            diffs = await self._differences(app, objects.known, objects.reader, notes)
        nodes = {node.key: node for node in objects.nodes}
        diagnosis = Diagnosis(app, nodes, events.events, diffs, window.message if window else "")
        return diagnosis.explain(list(dict.fromkeys(notes)))

    async def diff(self, app: Application, *, revision: str = "", local: Path | None = None) -> Preview:
        """Compares the cluster with the app's target, with another revision, or with a folder on this machine."""
        known = await self._known_settings(app)
        reader = await self._reader(app, known)
        return await self._preview(app, known, reader, spread_revision(app.sources.items, revision), local)

    async def _preview(
        self,
        app: Application,
        known: KnownSettings,
        reader: DirectReader,
        revisions: tuple[str, ...],
        local: Path | None,
    ) -> Preview:
        reader.context.check_sources(app.sources)
        request = reader.request_for(app.sources)
        async with open_rendering(self._renderer, known) as rendering:
            if local is None:
                render = await rendering.resolved(request, revisions)
            else:
                render = await render_folder(request, local, known.settings.render)

            async def locate(child: Application) -> DirectReader:
                return await self._reader(child, await self._known_settings(child))

            previewer = Previewer(reader, rendering, (self.client, self._namespace), locate, list(known.gaps))
            return await previewer.preview(render)

    async def _differences(
        self, app: Application, known: KnownSettings, reader: DirectReader, notes: list[str]
    ) -> dict[ObjectKey, ObjectDiff]:
        """At the revision that the status speaks of."""
        problem = "rendering the app takes too long"
        with anyio.move_on_after(_RENDER_TIMEOUT):
            try:
                preview = await self._preview(app, known, reader, revisions_within(app.status.get("sync")), None)
            except LockstepError as error:
                problem = str(error)
            else:
                notes += preview.errors
                return {diff.ref.key: diff for diff in preview.objects}
        notes.append(f"Cannot tell which fields differ: {problem}")
        return {}

    async def _objects(self, app: Application, also: Collection[ObjectKey]) -> _Objects:
        objects = _Objects(listed_nodes(app))
        try:
            objects.known = await self._known_settings(app)
            context = self._context(app, objects.known)
            objects.nodes = [node for node in objects.nodes if not context.hides(node.key)]
            if objects.nodes:
                objects.reader = await self._reader(app, objects.known)
                await read_tree(objects.reader, objects.nodes, also)
        except LockstepError as error:
            objects.problems.append(f"This shows the app's status alone: {error}")
        return objects

    async def _known_settings(self, app: Application) -> KnownSettings:
        if self._settings:
            known = KnownSettings(self._settings())
        else:
            known = await read_as_user(self.client, self._namespace, app, self._machine)
        if self._owns_health:
            self._health.configure(known.settings.config)
        return known

    def _context(self, app: Application, known: KnownSettings) -> AppContext:
        try:
            return resolve_context(app, known.settings, self._namespace)
        except UnknownClusterError:
            if known.has_secrets:
                raise
            raise LockstepError(
                f"the app's destination is reached through a Secret in {self._namespace}, which you may not read"
            ) from None

    async def _reader(self, app: Application, known: KnownSettings) -> DirectReader:
        context = self._context(app, known)
        client, server = await self._client_for(context.cluster, known), context.cluster.server
        discovery = self._discoveries[server] = await discover(client, self._discoveries.get(server))
        return DirectReader(app, context, client, discovery)

    async def _client_for(self, cluster: ClusterSpec, known: KnownSettings) -> KubeClient:
        key = cluster.server, cluster.config
        if key not in self._clients:
            connection = connection_for(cluster, self.client.connection, allow_exec=known.allow_exec)
            self._clients[key] = await self._opened.enter_async_context(KubeClient(connection))
        return self._clients[key]
