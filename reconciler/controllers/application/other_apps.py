"""What the other apps of a cluster render, so that no app deletes an object that another wants.

An app's status lists what it renders. But one commit can move an object between two apps, and the first to notice may
be the one that loses it. So an app whose status is behind the same repository is rendered here, and so is an app that
has no status yet, or that a parent is about to create. A partial render would hide the object just as well, so an app
whose folder has changed, or that uses a plugin, is rendered past every cache.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import anyio
from cachetools import LRUCache

from cache.store import Unknown
from queues.tasks import for_each
from reconciler.cluster.applications import Applications, AppRecord
from reconciler.cluster.context import resolve_context
from reconciler.cluster.direct_reader import DirectReader
from reconciler.cluster.observe import Rendered
from reconciler.deletion.evidence import AppInfo, OtherApp
from reconciler.diff.desired import Desired, Placement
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
from reconciler.model.errors import InvalidSpecError, LockstepError, RepositoryUnavailableError
from reconciler.model.objects import APP_PROJECT, APPLICATION, Obj, ObjectKey, dig
from reconciler.model.repo_urls import normalize
from reconciler.model.sharing import shared
from reconciler.sources.renderer import Renderer

_RENDER_TIMEOUT = 30
_PLUGIN_TIMEOUT = 300  # for all its renders, each of which may take 90 s
_MOST_NAMES = 20  # beyond this many, reading every app is cheaper than searching each for the names
_YIELD_EVERY = 200
_MOST_FOLDERS = 4096
_PLUGIN_RENDERS = 3


class _Summary(NamedTuple):
    """What tells whether an app's status can stand for its render. Most apps of a repository have the same."""

    targets: tuple[tuple[str, str], ...]  # the repository and targetRevision of each source
    project: str
    revisions: tuple[str, ...]  # empty unless the status lists all that they render
    compared: bool  # with the present spec, whatever came of it
    failing: bool
    uses_plugin: bool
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
        tuple((_repository(each), each.get("targetRevision") or "") for each in app.sources.items),
        dig(app.raw, "spec", "project") or "default",
        revisions_within(sync) if is_whole else (),
        compared,
        failing=(compared and dig(sync, "status") == "Unknown") or app.annotations.get(SKIP_RECONCILE) == "true",
        uses_plugin="Plugin" in (app.status.get("sourceTypes") or [app.status.get("sourceType")]),
        size=sum(not entry.get("hook") for entry in entries),
    )


def _repository(source: Obj) -> str:
    return normalize(source.get("repoURL") or "")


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
        self._folders: LRUCache[tuple[str, str, str], object] = LRUCache(_MOST_FOLDERS)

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
        self,
        reader: DirectReader,
        desired: Desired | None,
        names: Collection[str],
        since: tuple[Sources, Sequence[str]],
    ) -> Sequence[OtherApp] | Unknown:
        """At least the apps that mention one of the names.

        `desired` is the asking app's render, which may have children. `since` is where it last had the objects.
        """
        if doubt := self._applications.doubt:
            return Unknown(f"the other apps cannot be seen: {doubt.reason}")
        app, cluster, needles = reader.app, reader.context.cluster, [f'"{name}"'.encode() for name in names]
        earlier = dict(zip(map(_repository, since[0].items), since[1], strict=False))
        search = _Search(reader, {name: earlier.get(name, "") for name in map(_repository, app.sources.items)})

        async def look_at(item: tuple[AppKey, AppRecord, _Summary]) -> None:
            key, record, summary = item
            is_near = not summary.compared or any(name in search.since for name, _ in summary.targets)
            is_current = record.terminating or not is_near or await self._render(key, record, summary, search)
            if is_current and record.destination.rstrip("/") in (cluster.server, cluster.name):
                if len(needles) > _MOST_NAMES or any(needle in record.body for needle in needles):
                    listed = self._from_status(record.open(), reader)
                    rendered = search.found.get(key)
                    search.found[key] = listed._replace(wants=listed.wants | rendered.wants) if rendered else listed

        # A parent in another cluster may be about to create an app in this one.
        places = (cluster.server, cluster.name, IN_CLUSTER_SERVER, "in-cluster")
        others = [
            each for each in await self._summarize() if each[0] != app.key and each[1].destination.rstrip("/") in places
        ]
        await for_each(others, look_at, at_once=8)
        if desired and reader.context.itself:
            search.children += [(child, True) for child in _children(desired, reader.context.refuse)]
        await self._render_coming_children(app.key, search)
        return search.outage or [other for _, other in sorted(search.found.items())] + search.broken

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

    def _from_status(self, app: Application, reader: DirectReader) -> OtherApp:
        wants = {
            listed_key(each)
            for each in app.listed_resources
            if not each.get("requiresPruning") and not each.get("hook")
        }
        settings = reader.context.settings
        try:
            refuse = resolve_context(app, settings, self._namespace).refuse
            wants = {key for key in wants if not refuse(key)}
        except LockstepError:
            pass  # once its spec is mended, it may well want them again
        instance = app.key.instance(self._namespace)
        placement = Placement(reader.context.cluster.server, _namespace(app.raw["spec"]), instance, settings.tracking)
        return OtherApp(placement, wants, leaving=app.deleted_at is not None)

    async def _render(
        self,
        key: AppKey,
        record: AppRecord | Application,
        summary: _Summary,
        search: "_Search",
        *,
        is_new: bool = False,
    ) -> bool:
        """Renders the app if its status may lack something. Says whether that status counts.

        It does for an app that cannot be rendered. An outage is waited for until the app itself reports it.
        """
        if self._renderer is None:
            return True
        problem = "its render takes too long"
        read: Callable[[], Application] = cache(record.open) if isinstance(record, AppRecord) else lambda: record
        try:
            with anyio.move_on_after(_PLUGIN_TIMEOUT if summary.uses_plugin else _RENDER_TIMEOUT):
                alike = summary._replace(size=0)
                if not summary.revisions or alike not in search.resolved:
                    search.resolved[alike] = await self._resolve(read(), summary, search)
                revisions = search.resolved[alike]
                sources = record.sources() if isinstance(record, AppRecord) else record.sources
                has_changed = await self._has_changed(sources, revisions, search)
                afresh = summary.uses_plugin or not summary.compared or has_changed
                if afresh or revisions != summary.revisions:
                    self._note(key, await self._rendered_now(read(), revisions, afresh, search), has_changed, search)
                else:
                    self._rendered.pop(key, None)
                return revisions == summary.revisions
        except RepositoryUnavailableError as error:
            problem = str(error)
        except LockstepError as error:
            if not isinstance(error, InvalidSpecError) and (
                is_new or await self._rendered_before(read(), summary, search)
            ):
                search.note_broken(read(), self._namespace, str(error))
            return True
        if not summary.failing:
            search.outage = Unknown(f"the app {key.name} may want it, and cannot be rendered: {problem}")
        return True

    async def _rendered_before(self, app: Application, summary: _Summary, search: "_Search") -> bool:
        """Whether the app follows the same commits as the asking one, and rendered before those."""
        asker, own = search.reader.app, search.reader.app.sources.items
        resolved = search.resolved.get(summary._replace(size=0), ())
        is_level = not set(revisions_within(asker.status.get("sync"))).isdisjoint(resolved)
        if not is_level and set(summary.targets).isdisjoint(
            (_repository(each), each.get("targetRevision") or "") for each in own
        ):
            return False
        before = tuple(
            now if source.get("chart") else search.since.get(_repository(source)) or now
            for source, now in zip(app.sources.items, resolved, strict=False)
        )
        with suppress(LockstepError), anyio.move_on_after(_RENDER_TIMEOUT):
            return before != resolved and bool(await self._rendered_now(app, before, False, search))
        return False

    def _note(self, key: AppKey, rendered: _Rendered, has_changed: bool, search: "_Search") -> None:
        self._rendered[key] = rendered
        search.children += [(child, has_changed) for child in rendered.children]
        if rendered.app.placement.server == search.reader.context.cluster.server:
            search.found[key] = rendered.app

    async def _resolve(self, app: Application, summary: _Summary, search: "_Search") -> tuple[str, ...]:
        """Sources in other repositories stay where the status has them."""
        assert self._renderer
        context = resolve_context(app, search.reader.context.settings, self._namespace)
        context.check_sources(app.sources)
        request = context.request_for(app.sources, search.reader.discovery.capabilities)
        known = zip(summary.targets, summary.revisions, strict=False)
        pinned = ["" if repository in search.since else revision for (repository, _), revision in known]
        return await self._renderer.resolve(request, not_before=search.began, revisions=pinned)

    async def _has_changed(self, sources: Sources, revisions: Sequence[str], search: "_Search") -> bool:
        """Whether one of its folders is not as it was when the asking app last had the objects."""
        assert self._renderer
        request = search.reader.request_for(search.reader.app.sources)
        for source, revision in zip(sources.items, revisions, strict=False):
            earlier = search.since.get(_repository(source))
            if earlier == "" and not source.get("chart"):
                return True  # there is no telling
            if earlier and earlier != revision and not source.get("chart"):
                places = [(_repository(source), source.get("path") or "", each) for each in (earlier, revision)]
                ids = [
                    self._folders.get(place) or await self._renderer.folder_id(request, source, place[2])
                    for place in places
                ]
                self._folders.update(zip(places, ids, strict=True))
                if ids[0] != ids[1]:
                    return True
        return False

    async def _rendered_now(
        self, app: Application, revisions: tuple[str, ...], afresh: bool, search: "_Search"
    ) -> _Rendered:
        assert self._renderer
        context, discovery = (
            resolve_context(app, search.reader.context.settings, self._namespace),
            search.reader.discovery,
        )
        request = context.request_for(app.sources, discovery.capabilities)
        inputs = request, revisions, context.placement, context.project, afresh
        if (known := self._rendered.get(app.key)) and known.inputs == inputs:
            return known
        wants: set[ObjectKey] = set()
        children: list[Application] = []
        for _ in range(_PLUGIN_RENDERS):
            render = await self._renderer.render(request, revisions, fresh=afresh, store=not afresh)
            rendered = await Rendered.of(app.sources, render, context, discovery)
            wants |= rendered.desired.resources.keys() - rendered.refused.keys()
            children += _children(rendered.desired, context.refuse) if context.itself else ()
            if not (afresh and rendered.uses_plugin):
                break
        return _Rendered(inputs, OtherApp(context.placement, wants, False), children)

    async def _render_coming_children(self, asker: AppKey, search: "_Search") -> None:
        done = {asker}
        while self._renderer and search.children:
            child, is_new = search.children.pop()
            record = self._applications.last_seen(child.key)
            if child.key in done or (record and record.sources().same_as(child.sources)):
                continue
            done.add(child.key)
            # It has no status in which to report an outage, so that would be waited for without end.
            await self._render(child.key, child, _summary_of(child)._replace(failing=True), search, is_new=is_new)


class _Search:
    def __init__(self, reader: DirectReader, since: Mapping[str, str]) -> None:
        self.reader = reader
        self.since = since  # by each repository of the asking app, the revision that still had the objects
        self.began = anyio.current_time()
        self.resolved: dict[_Summary, tuple[str, ...]] = {}
        self.found: dict[AppKey, OtherApp] = {}
        self.broken: list[OtherApp] = []
        self.children: list[tuple[Application, bool]] = []  # and whether the commits in question may have brought each
        self.outage: Unknown | None = None

    def note_broken(self, app: Application, control_namespace: str, problem: str) -> None:
        context, destination = self.reader.context, app.raw["spec"]["destination"]
        if (destination.get("server") or destination.get("name") or "").rstrip("/") in (
            context.cluster.server,
            context.cluster.name,
        ):
            placement = replace(context.placement, namespace="", instance=app.key.instance(control_namespace))
            self.broken.append(OtherApp(placement, frozenset(), False, problem, ObjectKey(*APPLICATION, *app.key)))


def _children(desired: Desired, refuse: Callable[[ObjectKey], object]) -> Iterator[Application]:
    manifests: Iterable[ObjectKey] = (key for key in desired.resources if key.group_kind == APPLICATION)
    apps = (Application(desired.resources[key].decode()) for key in manifests if not refuse(key))
    return (app for app in apps if isinstance(dig(app.raw, "spec", "destination"), dict))
