"""Answers questions about an app from its status and from direct reads."""

import time
from collections.abc import Callable, Collection
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import anyio
import msgspec

from reconciler.control.comparison import OUT_OF_SYNC
from reconciler.control.context import AppContext, UnknownClusterError, resolve_context
from reconciler.control.health_judge import HealthJudge
from reconciler.control.live.cluster import ClusterSpec
from reconciler.control.settings import Settings
from reconciler.control.site import Site
from reconciler.insight.events import newest_first, read_events, subjects_of
from reconciler.insight.family import Member, listed_members, read_family
from reconciler.insight.preview import Previewer
from reconciler.insight.rendering import open_rendering, render_folder
from reconciler.insight.results import Events, Explanation, ObjectDiff, Preview, Tree
from reconciler.insight.revisions import spread_revision
from reconciler.insight.tree import node_of
from reconciler.insight.user_settings import KnownSettings, Machine, read_as_user
from reconciler.insight.why import Inquiry, suspects
from reconciler.kube.client import KubeClient
from reconciler.kube.clustersecret import connection_from_cluster_secret
from reconciler.kube.discovery import Discovery, discover
from reconciler.kube.errors import ConfigError
from reconciler.model.application import IN_CLUSTER_SERVER, Application, revisions_within
from reconciler.model.errors import LockstepError
from reconciler.model.objects import APPLICATION, ObjectKey, dig
from reconciler.sources.renderer import Renderer

_FIELDS_PATIENCE = 30  # how long an explanation waits for the render that names the changed fields


@dataclass
class _Look:
    """What could be learnt about an app's objects. Without a site, that is only what its status says."""

    members: list[Member]
    known: KnownSettings | None = None
    site: Site | None = None
    problems: list[str] = field(default_factory=list)

    @property
    def notes(self) -> list[str]:
        return [*self.problems, *(self.site.notes if self.site else ())]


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
        judge: HealthJudge | None = None,
        machine: Machine | None = None,
    ) -> None:
        self._client = client
        self._namespace = control_namespace
        self._settings = settings
        self._renderer = renderer
        self._judge = judge or HealthJudge()
        self._owns_judge = judge is None
        self._machine = machine or Machine()
        self._clients: dict[tuple[str, str], KubeClient] = {(IN_CLUSTER_SERVER, ""): client}
        self._discoveries: dict[str, Discovery] = {}
        self._opened = AsyncExitStack()

    async def __aenter__(self) -> Self:
        if self._owns_judge:
            await self._opened.enter_async_context(self._judge)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._opened.aclose()

    async def tree(self, app: Application) -> Tree:
        # Argo CD keeps the health of objects out of the status, so for an app that it wrote last, all are judged here.
        elsewhere = app.status.get("resourceHealthSource") == "appTree"
        look = await self._look(app, {member.key for member in listed_members(app)} if elsewhere else ())
        return Tree(tuple([await node_of(member, self._judge) for member in look.members]), tuple(look.notes))

    async def events(self, app: Application) -> Events:
        look = await self._look(app, ())
        found = [await read_events(self._client, {ObjectKey(*APPLICATION, *app.key): app.uid})]
        if look.site:
            found.append(await _events_of(look.site, look.members))
        notes = (*look.notes, *(note for each in found for note in each.notes))
        return newest_first((event for each in found for event in each.events), notes)

    async def why(self, app: Application) -> Explanation:
        keys = suspects(app)
        look = await self._look(app, keys)
        events, diffs, window = Events(()), {}, None
        if look.site:
            events = await _events_of(look.site, [member for member in look.members if member.key in keys])
            window = look.site.context.window_block(manual=False, now=time.time())
        notes = [*look.notes, *events.notes]
        is_idle = not app.operation_in_progress and app.deleted_at is None
        if look.site and look.known and is_idle and dig(app.status, "sync", "status") == OUT_OF_SYNC:
            diffs = await self._differences(app, look.known, look.site, notes)
        members = {member.key: member for member in look.members}
        inquiry = Inquiry(app, members, events.events, diffs, window.message if window else "")
        return inquiry.explain(list(dict.fromkeys(notes)))

    async def diff(self, app: Application, *, revision: str = "", local: Path | None = None) -> Preview:
        """Compares the cluster with the app's target, with another revision, or with a folder on this machine."""
        known = await self._known_settings(app)
        site = await self._site(self._context(app, known), known)
        return await self._preview(app, known, site, spread_revision(app.sources.items, revision), local)

    async def _preview(
        self, app: Application, known: KnownSettings, site: Site, revisions: tuple[str, ...], local: Path | None
    ) -> Preview:
        site.context.check_sources(app.sources)
        request = site.context.request_for(app.sources, site.discovery.capabilities)
        async with open_rendering(self._renderer, known) as rendering:
            if local is None:
                render = await rendering.resolved(request, revisions)
            else:
                render = await render_folder(request, local, known.settings.render)
            home = self._client, self._namespace

            async def locate(child: Application) -> Site:
                settings = await self._known_settings(child)
                return await self._site(self._context(child, settings), settings)

            return await Previewer(app, site, rendering, home, locate, notes=list(known.gaps)).preview(render)

    async def _differences(
        self, app: Application, known: KnownSettings, site: Site, notes: list[str]
    ) -> dict[ObjectKey, ObjectDiff]:
        """At the revision that the status speaks of."""
        problem = "rendering the app takes too long"
        with anyio.move_on_after(_FIELDS_PATIENCE):
            try:
                preview = await self._preview(app, known, site, revisions_within(app.status.get("sync")), None)
            except LockstepError as error:
                problem = str(error)
            else:
                notes += preview.errors
                return {diff.ref.key: diff for diff in preview.objects}
        notes.append(f"Cannot tell which fields differ: {problem}")
        return {}

    async def _look(self, app: Application, also: Collection[ObjectKey]) -> _Look:
        look = _Look(listed_members(app))
        try:
            look.known = await self._known_settings(app)
            context = self._context(app, look.known)
            look.members = [member for member in look.members if not context.hides(member.key)]
            if look.members:
                look.site = await self._site(context, look.known)
                look.members = await read_family(look.site, look.members, also)
        except LockstepError as error:
            look.problems.append(f"This shows the app's status alone: {error}")
        return look

    async def _known_settings(self, app: Application) -> KnownSettings:
        if self._settings:
            known = KnownSettings(self._settings())
        else:
            known = await read_as_user(self._client, self._namespace, app, self._machine)
        if self._owns_judge:
            self._judge.configure(known.settings.config)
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

    async def _site(self, context: AppContext, known: KnownSettings) -> Site:
        client, server = await self._client_for(context.cluster, known), context.cluster.server
        discovery = self._discoveries[server] = await discover(client, self._discoveries.get(server))
        return Site(context, client, discovery)

    async def _client_for(self, cluster: ClusterSpec, known: KnownSettings) -> KubeClient:
        key = cluster.server, cluster.config
        if key not in self._clients:
            try:
                config = msgspec.json.decode(cluster.config or "{}", type=dict)
            except msgspec.MsgspecError:
                raise ConfigError(f"the config in the Secret of cluster {cluster.name} is not a JSON object") from None
            if config.get("execProviderConfig") and not known.allow_exec:
                raise ConfigError(f"the Secret of cluster {cluster.name} names a program, which takes --allow-exec")
            connection = connection_from_cluster_secret(cluster.server, config, home=self._client.connection)
            self._clients[key] = await self._opened.enter_async_context(KubeClient(connection))
        return self._clients[key]


async def _events_of(site: Site, members: list[Member]) -> Events:
    reach = site.context.cluster.reach
    subjects = {key: uid for key, uid in subjects_of(members).items() if not reach.refusal(key.namespace)}
    return await read_events(site.client, subjects)
