"""What the other apps of a cluster render, so that no app deletes an object that another wants.

An app's status lists what it renders. But one commit can move an object between two apps, and the first to notice may
be the one that loses it. So an app whose status is behind the same repository is rendered here, and so is an app that
has no status yet, or that a parent is about to create.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Set
from typing import NamedTuple

import anyio

from cache.store import Unknown
from queues.fanout import for_each
from reconciler.compare.desired import Desired, Placement
from reconciler.control.applications import Applications, AppRecord
from reconciler.control.context import resolve_context
from reconciler.control.site import Site
from reconciler.deletion.evidence import AppInfo, OtherApp
from reconciler.model.application import (
    IN_CLUSTER_SERVER,
    SKIP_RECONCILE,
    AppKey,
    Application,
    Sources,
    listed_key,
    revisions_within,
)
from reconciler.model.conditions import ConditionType, messages_of
from reconciler.model.errors import LockstepError, RepositoryUnavailableError
from reconciler.model.objects import APP_PROJECT, APPLICATION, ObjectKey, dig
from reconciler.model.repo_urls import normalize
from reconciler.model.sharing import shared
from reconciler.sources.renderer import Renderer

_RENDER_TIMEOUT = 30
_MOST_NAMES = 20  # beyond this many, reading every app is cheaper than searching each for the names
_YIELD_EVERY = 200


class _Summary(NamedTuple):
    """What tells whether an app's status can stand for its render. Most apps of a repository have the same."""

    targets: tuple[tuple[str, str], ...]  # the repository and targetRevision of each source
    project: str
    revisions: tuple[str, ...]  # empty unless the status lists all that they render
    compared: bool  # with the present spec, whatever came of it
    failing: bool
    size: int


def _summary_of(app: Application) -> _Summary:
    sync, entries = app.status.get("sync"), app.listed_resources
    compared_to = dig(sync, "comparedTo")
    compared = Sources.within(compared_to).same_as(app.sources) and _namespace(compared_to) == _namespace(
        app.raw["spec"]
    )
    has_coming_child = any(each.get("kind") == APPLICATION.kind and each.get("status") != "Synced" for each in entries)
    is_whole = compared and not has_coming_child and not messages_of(app.status, ConditionType.TRUNCATED)
    return _Summary(
        tuple((normalize(each.get("repoURL") or ""), each.get("targetRevision") or "") for each in app.sources.items),
        dig(app.raw, "spec", "project") or "default",
        revisions_within(sync) if is_whole else (),
        compared,
        failing=compared and dig(sync, "status") == "Unknown",
        size=sum(not entry.get("hook") for entry in entries),
    )


def _namespace(holder: object) -> str:
    return dig(holder, "destination", "namespace") or ""


class _Rendered(NamedTuple):
    inputs: object
    app: OtherApp
    children: Sequence[Application]


class OtherApps:
    """Without a renderer, it goes by statuses alone."""

    def __init__(self, applications: Applications, control_namespace: str, renderer: Renderer | None) -> None:
        self._applications = applications
        self._namespace = control_namespace
        self._renderer = renderer
        self._summaries: dict[AppKey, tuple[int, _Summary]] = {}
        self._rendered: dict[AppKey, _Rendered] = {}

    def exists(self, instance: str) -> bool | Unknown:
        namespace, _, name = instance.rpartition("_")
        key = AppKey(namespace or self._namespace, name)
        return self._applications.doubt or self._applications.last_seen(key) is not None

    async def overview(self) -> Mapping[ObjectKey, AppInfo]:
        return {
            ObjectKey(*APPLICATION, *key): AppInfo(
                ObjectKey(*APP_PROJECT, self._namespace, summary.project), summary.size, record.terminating
            )
            for key, record, summary in await self._summarize()
        }

    async def beside(
        self, app: Application, site: Site, desired: Desired | None, names: Collection[str]
    ) -> Sequence[OtherApp] | Unknown:
        """At least those that mention one of the names. `desired` is the app's own render, which may have children."""
        if doubt := self._applications.doubt:
            return Unknown(f"the other apps cannot be seen: {doubt.reason}")
        search = _Search(site, {normalize(each.get("repoURL") or "") for each in app.sources.items})
        cluster, needles = site.context.cluster, [f'"{name}"'.encode() for name in names]

        async def look_at(item: tuple[AppKey, AppRecord, _Summary]) -> None:
            key, record, summary = item
            if not record.terminating and await self._is_behind(record.open, summary, search):
                await self._render(record.open(), summary, search)
            else:
                self._rendered.pop(key, None)
            if record.destination.rstrip("/") in (cluster.server, cluster.name) and key not in search.found:
                if len(needles) > _MOST_NAMES or any(needle in record.body for needle in needles):
                    search.found[key] = self._from_status(record.open(), site)

        # A parent in another cluster may be about to create an app in this one.
        places = (cluster.server, cluster.name, IN_CLUSTER_SERVER, "in-cluster")
        others = [
            each for each in await self._summarize() if each[0] != app.key and each[1].destination.rstrip("/") in places
        ]
        await for_each(others, look_at, at_once=8)
        search.children += _children(desired, site.context.refuse) if desired and site.context.itself else ()
        await self._render_coming_children(app.key, search)
        return search.outage or [other for _, other in sorted(search.found.items())]

    async def _summarize(self) -> list[tuple[AppKey, AppRecord, _Summary]]:
        records, known = list(self._applications.records()), self._summaries
        for count, (key, record) in enumerate(records, 1):
            if key not in known or known[key][0] != record.version:
                known[key] = record.version, shared(_summary_of(record.open()))
                if count % _YIELD_EVERY == 0:
                    await anyio.lowlevel.checkpoint()
        self._summaries = {key: known[key] for key, _ in records}
        self._rendered = {key: each for key, each in self._rendered.items() if key in self._summaries}
        return [(key, record, known[key][1]) for key, record in records]

    def _from_status(self, app: Application, site: Site) -> OtherApp:
        wants = {
            listed_key(each)
            for each in app.listed_resources
            if not each.get("requiresPruning") and not each.get("hook")
        }
        settings = site.context.settings
        try:
            refuse = resolve_context(app, settings, self._namespace).refuse
            wants = {key for key in wants if not refuse(key)}
        except LockstepError:
            pass  # once its spec is mended, it may well want them again
        instance = app.key.instance(self._namespace)
        placement = Placement(site.context.cluster.server, _namespace(app.raw["spec"]), instance, settings.tracking)
        return OtherApp(placement, wants, leaving=app.deleted_at is not None)

    async def _is_behind(self, read: Callable[[], Application], summary: _Summary, search: "_Search") -> bool:
        if self._renderer is None:
            return False
        if not summary.compared:
            return True
        if not any(repository in search.repositories for repository, _ in summary.targets):
            return False
        alike = summary._replace(size=0)
        if summary.revisions and alike not in search.behind:
            try:
                search.behind[alike] = await self._resolve(read(), summary, search) != summary.revisions
            except LockstepError:
                return True
        return not summary.revisions or search.behind[alike]

    async def _resolve(self, app: Application, summary: _Summary, search: "_Search") -> tuple[str, ...]:
        """Sources in other repositories stay where the status has them."""
        assert self._renderer
        context = resolve_context(app, search.site.context.settings, self._namespace)
        context.check_sources(app.sources)
        request = context.request_for(app.sources, search.site.discovery.capabilities)
        known = zip(summary.targets, summary.revisions, strict=False)
        pinned = ["" if repository in search.repositories else revision for (repository, _), revision in known]
        return await self._renderer.resolve(request, not_before=search.began, revisions=pinned)

    async def _render(self, app: Application, summary: _Summary, search: "_Search") -> None:
        """An app that cannot be rendered is left to its status. An outage counts until the app itself reports it."""
        if app.annotations.get(SKIP_RECONCILE) == "true":
            return
        problem = "its render takes too long"
        try:
            with anyio.move_on_after(_RENDER_TIMEOUT):
                rendered = await self._rendered_now(app, summary, search)
                if rendered.app.placement.server == search.site.context.cluster.server:
                    search.found[app.key] = rendered.app
                search.children += rendered.children
                return
        except RepositoryUnavailableError as error:
            problem = str(error)
        except LockstepError:
            return
        if not summary.failing:
            search.outage = Unknown(f"the app {app.key.name} may want it, and cannot be rendered: {problem}")

    async def _rendered_now(self, app: Application, summary: _Summary, search: "_Search") -> _Rendered:
        assert self._renderer
        revisions = await self._resolve(app, summary, search)
        context = resolve_context(app, search.site.context.settings, self._namespace)
        request = context.request_for(app.sources, search.site.discovery.capabilities)
        inputs = request, revisions, context.placement, context.project
        if (known := self._rendered.get(app.key)) and known.inputs == inputs:
            return known
        site = Site(context, search.site.client, search.site.discovery)
        desired = await site.prepare(await self._renderer.render(request, revisions))
        wants = {key for key in desired.resources if not context.refuse(key)}
        children = list(_children(desired, context.refuse)) if context.itself else []
        rendered = self._rendered[app.key] = _Rendered(inputs, OtherApp(context.placement, wants, False), children)
        return rendered

    async def _render_coming_children(self, asker: AppKey, search: "_Search") -> None:
        done = {asker}
        while self._renderer and search.children:
            child = search.children.pop()
            record = self._applications.last_seen(child.key)
            if child.key in done or (record and record.sources().same_as(child.sources)):
                continue
            done.add(child.key)
            # It has no status in which to report an outage, so that would be waited for without end.
            await self._render(child, _summary_of(child)._replace(failing=True), search)


class _Search:
    def __init__(self, site: Site, repositories: Set[str]) -> None:
        self.site = site
        self.repositories = repositories
        self.began = anyio.current_time()
        self.behind: dict[_Summary, bool] = {}
        self.found: dict[AppKey, OtherApp] = {}
        self.children: list[Application] = []
        self.outage: Unknown | None = None


def _children(desired: Desired, refuse: Callable[[ObjectKey], object]) -> Iterator[Application]:
    manifests: Iterable[ObjectKey] = (key for key in desired.resources if key.group_kind == APPLICATION)
    apps = (Application(desired.resources[key].decode()) for key in manifests if not refuse(key))
    return (app for app in apps if isinstance(dig(app.raw, "spec", "destination"), dict))
