"""What the other apps of a cluster render, so that no app deletes an object that another wants.

An app's status lists what it renders. But an object can move between two apps, and the first to notice may be the one
that loses it. So the sources of every app that could have gained it are resolved here, and an app whose status is
behind them is rendered. Apps of the same repository or namespace are waited for, as are those with no status yet, and
those that a parent is about to create. Any other counts if its repository answers in time. A partial render would hide
the object just as well, so an app whose folder has changed, or that uses a plugin, is rendered past every cache.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

import anyio
from cachetools import LRUCache

from cache.store import Unknown
from queues.rounds import Rounds
from queues.tasks import for_each
from reconciler.cluster.applications import Applications, AppRecord
from reconciler.cluster.context import AppContext, resolve_context
from reconciler.cluster.direct_reader import DirectReader
from reconciler.cluster.observe import Rendered
from reconciler.controllers.application.broken_apps import possibly_wanted, read_changes
from reconciler.deletion.baseline import IN_A_ROW, Baseline, differ_only_in_revision
from reconciler.deletion.cascade import holds_data
from reconciler.deletion.evidence import AppInfo, OtherApp, RenderFailure
from reconciler.diff.desired import Desired
from reconciler.model.application import (
    IN_CLUSTER_SERVER,
    AppKey,
    Application,
    Sources,
    listed_key,
    revisions_within,
    skips_reconcile,
)
from reconciler.model.conditions import ConditionType, messages_of
from reconciler.model.errors import InvalidSpecError, LockstepError, RenderError, RepositoryUnavailableError
from reconciler.model.objects import APP_PROJECT, APPLICATION, CRD, NAMESPACE, ObjectKey, dig
from reconciler.model.render import Render, RenderRequest
from reconciler.model.repo_urls import normalize, repository_of
from reconciler.model.sharing import shared
from reconciler.sources.renderer import Renderer

_RENDER_TIMEOUT = 30
_UNRELATED_TIMEOUT = 5  # for all the repositories of unrelated apps, so that a broken one holds up no prune
_PLUGIN_TIMEOUT = 300  # for all its renders, each of which may take 90 s
_MOST_NAMES = 20  # beyond this many, reading every app is cheaper than searching each for the names
_YIELD_EVERY = 200
_MOST_FOLDERS = 4096


class _Summary(NamedTuple):
    """What tells whether an app's status can stand for its render. Most apps of a repository have the same."""

    targets: tuple[tuple[str, str], ...]  # the repository and targetRevision of each source
    project: str
    revisions: tuple[str, ...]  # empty unless the status lists all that they render
    compared: bool  # with the present spec, whatever came of it
    failing: bool
    uses_plugin: bool

    @classmethod
    def of(cls, app: Application) -> "_Summary":
        sync, compared_to = app.status.get("sync"), dig(app.status, "sync", "comparedTo")
        same_namespace = _namespace(compared_to) == _namespace(app.raw.get("spec"))
        compared = same_namespace and Sources.within(compared_to).same_as(app.sources)
        children = (each for each in app.listed_resources if each.get("kind") == APPLICATION.kind)
        is_whole = all(each.get("status") == "Synced" for each in children)
        is_whole = is_whole and not messages_of(app.status, ConditionType.TRUNCATED)
        return cls(
            tuple((repository_of(each), each.get("targetRevision") or "") for each in app.sources.items),
            dig(app.raw, "spec", "project") or "default",
            revisions_within(sync) if compared and is_whole else (),
            compared,
            failing=(compared and dig(sync, "status") == "Unknown") or skips_reconcile(app.raw),
            uses_plugin="Plugin" in (app.status.get("sourceTypes") or [app.status.get("sourceType")]),
        )


class _Indexed(NamedTuple):
    version: int
    summary: _Summary
    namespaces: frozenset[str]  # that it deploys to; "" for the cluster's scope
    size: int

    @classmethod
    def of(cls, record: AppRecord) -> "_Indexed":
        app = record.open()
        size = sum(not entry.get("hook") for entry in app.listed_resources)
        return cls(record.version, shared(_Summary.of(app)), shared(_namespaces_of(app)), size)


class _Rendered(NamedTuple):
    inputs: object  # apart from the revisions
    revisions: tuple[str, ...]
    fingerprint: Sequence[str]  # empty for a plugin, which is told the commit
    is_fresh: bool
    app: OtherApp
    children: Sequence[Application]


@dataclass
class _Shared:
    """Among the searches of one round. With the same revisions, one render of an app serves them all."""

    resolved: dict[_Summary, tuple[str, ...]] = field(default_factory=dict)
    rendering: defaultdict[AppKey, anyio.Lock] = field(default_factory=lambda: defaultdict(anyio.Lock))


class OtherApps:
    """Without a renderer, it goes by statuses alone."""

    def __init__(self, applications: Applications, control_namespace: str, renderer: Renderer | None) -> None:
        self.applications = applications
        self.namespace = control_namespace
        self.rendered: dict[AppKey, _Rendered] = {}
        self.folder_ids: LRUCache[tuple[str, str, str], object] = LRUCache(_MOST_FOLDERS)
        self._renderer = renderer
        self._index: dict[AppKey, _Indexed] = {}
        self._rounds = Rounds(_Shared)

    def exists(self, instance: str) -> bool | Unknown:
        namespace, _, name = instance.rpartition("_")
        key = AppKey(namespace or self.namespace, name)
        return self.applications.doubt or self.applications.last_seen(key) is not None

    async def overview(self) -> Mapping[ObjectKey, AppInfo]:
        return {
            ObjectKey(*APPLICATION, *key): AppInfo(
                ObjectKey(*APP_PROJECT, self.namespace, indexed.summary.project), indexed.size, record.terminating
            )
            for key, record, indexed in await self._indexed()
        }

    async def wanting(
        self,
        keys: Collection[ObjectKey],
        reader: DirectReader,
        desired: Desired | None,
        since: Mapping[str, str],
        held: Mapping[str, Set[ObjectKey]],
        *,
        is_app_deletion: bool,
    ) -> Sequence[OtherApp] | Unknown:
        """At least the apps that want one of these objects of the reader's app, or something in it.

        `desired` is that app's render, which may have children. `since` gives, for each of its repositories, the
        revision at which it still had the objects, or "". `held` has the objects that wait for each broken app.

        An outage that keeps one of the apps from rendering makes the answer Unknown. For an app's deletion it is
        reported for that app instead, since no person could end a wait for a repository that is gone.
        """
        # Searches at different commits of one repository would each render its apps, and fall ever further behind.
        async with self._rounds.join(frozenset(since)) as ours:
            renderer = self._renderer
            search = _Search(self, renderer, reader, held, since, is_app_deletion, ours) if renderer else None
            return await self._wanting(keys, reader, desired, since, held, search)

    async def _wanting(
        self,
        keys: Collection[ObjectKey],
        reader: DirectReader,
        desired: Desired | None,
        since: Mapping[str, str],
        held: Mapping[str, Set[ObjectKey]],
        search: "_Search | None",
    ) -> Sequence[OtherApp] | Unknown:
        if doubt := self.applications.doubt:
            return Unknown(f"the other apps cannot be seen: {doubt.reason}")
        here = reader.context.cluster.server, reader.context.cluster.name
        namespaces = {key.namespace for key in keys} | {key.name for key in keys if key.group_kind == NAMESPACE}
        if "" in namespaces:  # a cluster-scoped object has the neighbours of its app
            namespaces.add(reader.context.placement.namespace)
        volumes = {key.namespace for key in keys if holds_data(key)}
        needles = {f'"{key.name.partition(".")[2] if key.group_kind == CRD else key.name}"'.encode() for key in keys}
        found = search.found if search else {}

        def is_related(record: AppRecord, indexed: _Indexed) -> bool:
            summary, is_here = indexed.summary, record.destination.rstrip("/") in here
            is_neighbour = is_here and not namespaces.isdisjoint(indexed.namespaces)
            return is_neighbour or not summary.compared or any(name in since for name, _ in summary.targets)

        def is_waited_for(key: AppKey) -> bool:
            return bool(held) and key.instance(self.namespace) in held

        async def look_at(item: tuple[AppKey, AppRecord, _Indexed]) -> None:
            key, record, indexed = item
            is_here, summary = record.destination.rstrip("/") in here, indexed.summary
            is_candidate = is_waited_for(key) or is_related(record, indexed) or (is_here and summary in behind)
            # An empty render is never trusted, and where data is at stake no earlier one is.
            afresh = not indexed.size or not volumes.isdisjoint(indexed.namespaces)
            if search and is_candidate and not record.terminating:
                if await search.supersedes(key, record, summary, afresh=afresh):
                    return
            if is_here and (len(needles) > _MOST_NAMES or any(map(record.body.__contains__, needles))):
                listed = self._from_status(record.open(), reader)
                found[key] = listed._replace(wants=listed.wants | found[key].wants) if key in found else listed

        # A parent in the controller's cluster may be about to create an app in this one.
        places = (*here, IN_CLUSTER_SERVER, "in-cluster")
        apps = [
            each
            for each in await self._indexed()
            if each[1].destination.rstrip("/") in places or is_waited_for(each[0])
        ]
        apps = [each for each in apps if each[0] != reader.app.key]
        unrelated = {
            indexed.summary: record
            for _, record, indexed in apps
            if record.destination.rstrip("/") in here
            and not indexed.summary.failing
            and not is_related(record, indexed)
        }
        behind = await search.behind_their_sources(unrelated) if search else set()
        await for_each(apps, look_at, at_once=8)
        if search is None:
            return [other for _, other in sorted(found.items())]
        await search.render_coming_children(desired)
        others = [other for _, other in sorted(found.items())] + search.broken
        for key, problem in sorted(search.outages.items()):
            if not search.is_app_deletion:
                return Unknown(f"the app {key.name} may want it, and cannot be rendered: {problem}")
            placement = replace(reader.context.placement, namespace="", instance=key.instance(self.namespace))
            others.append(OtherApp(placement, frozenset(), leaving=False, outage=problem))
        return others

    async def _indexed(self) -> list[tuple[AppKey, AppRecord, _Indexed]]:
        records, index = list(self.applications.records()), self._index
        for count, (key, record) in enumerate(records, 1):
            if key not in index or index[key].version != record.version:
                index[key] = _Indexed.of(record)
                if count % _YIELD_EVERY == 0:
                    await anyio.lowlevel.checkpoint()
        self._index = {key: index[key] for key, _ in records}
        self.rendered = {key: each for key, each in self.rendered.items() if key in self._index}
        return [(key, record, index[key]) for key, record in records]

    def _from_status(self, app: Application, reader: DirectReader) -> OtherApp:
        entries = (each for each in app.listed_resources if not each.get("requiresPruning") and not each.get("hook"))
        wants, context = set(map(listed_key, entries)), reader.context
        with suppress(LockstepError):  # once its spec is mended, it may well want them all again
            refuse = resolve_context(app, context.settings, self.namespace).refuse
            wants = {key for key in wants if not refuse(key)}
        instance = app.key.instance(self.namespace)
        placement = replace(context.placement, namespace=_namespace(app.raw.get("spec")), instance=instance)
        return OtherApp(placement, wants, leaving=app.deleted_at is not None)


@dataclass
class _Search:
    """The renders that one call of `wanting` takes."""

    apps: OtherApps
    renderer: Renderer
    reader: DirectReader
    held: Mapping[str, Set[ObjectKey]]
    since: Mapping[str, str]
    is_app_deletion: bool
    round: _Shared
    began: float = field(default_factory=anyio.current_time)
    found: dict[AppKey, OtherApp] = field(default_factory=dict)
    broken: list[OtherApp] = field(default_factory=list)
    outages: dict[AppKey, str] = field(default_factory=dict)
    _children: list[tuple[Application, bool]] = field(default_factory=list)  # and whether these commits brought each

    async def supersedes(
        self, key: AppKey, record: AppRecord | Application, summary: _Summary, *, afresh: bool, is_new: bool = False
    ) -> bool:
        """Renders the app if its status may lack something. True if that render is newer than the status.

        An outage is waited for until the app itself reports it, or for as long as it stops the asking app too.
        """
        problem, is_outage, broke_now = "its render takes too long", not summary.failing, False
        revisions: tuple[str, ...] = ()
        read: Callable[[], Application] = cache(record.open) if isinstance(record, AppRecord) else lambda: record
        try:
            with anyio.move_on_after(_PLUGIN_TIMEOUT if summary.uses_plugin else _RENDER_TIMEOUT):
                if not summary.revisions or summary not in self.round.resolved:
                    self.round.resolved[summary] = await self._resolve(read(), summary)
                revisions = self.round.resolved[summary]
                sources = record.sources() if isinstance(record, AppRecord) else record.sources
                has_changed = await self._has_changed(sources, revisions)
                afresh = afresh or summary.uses_plugin or not summary.compared or has_changed
                if not afresh and revisions == summary.revisions:
                    return False
                async with self.round.rendering[key]:
                    rendered = self.apps.rendered[key] = await self._render(read(), revisions, afresh=afresh)
                self._children += [(child, has_changed) for child in rendered.children]
                if rendered.app.placement.server == self.reader.context.cluster.server:
                    self.found[key] = rendered.app
                return revisions != summary.revisions
        except RepositoryUnavailableError as error:
            is_shared = normalize(error.git_url) in self.since and self.reader.app.project == summary.project
            problem, is_outage = str(error), is_outage or is_shared
            if normalize(error.git_url) in dict(summary.targets):
                revisions = ()  # a pinned commit resolves without its repository
        except LockstepError as error:
            problem, is_outage = str(error), False
            # The very sync that a new child would stop may bring its project.
            broke_now = is_new and not isinstance(error, InvalidSpecError)
            # Apps often break and go together, so for a deletion a failure alone says too little.
            broke_now = broke_now or (not self.is_app_deletion and await self._rendered_before(read(), summary))
        if is_outage:
            self.outages[key] = problem
        if not is_outage and (revisions or is_new) and self._deploys_here(read()):
            self._note_broken(key, problem, await self._possibly_wanted_by(read(), revisions), is_new=broke_now)
        elif key.instance(self.apps.namespace) in self.held:
            self._note_broken(key, problem, lambda _: False)
        return False

    async def behind_their_sources(self, examples: Mapping[_Summary, AppRecord]) -> set[_Summary]:
        """Takes one app for each summary."""

        async def resolve(summary: _Summary) -> None:
            with suppress(LockstepError):
                self.round.resolved[summary] = await self._resolve(examples[summary].open(), summary)

        with anyio.move_on_after(_UNRELATED_TIMEOUT):
            await for_each(list(examples), resolve, at_once=8)
        return {each for each in examples if self.round.resolved.get(each, each.revisions) != each.revisions}

    async def render_coming_children(self, desired: Desired | None) -> None:
        context, done = self.reader.context, {self.reader.app.key}
        if desired and context.itself:
            self._children += [(child, True) for child in _children(desired, context.refuse)]
        while self._children:
            child, is_new = self._children.pop()
            record = self.apps.applications.last_seen(child.key)
            if child.key not in done and not (record and record.sources().same_as(child.sources)):
                done.add(child.key)
                # It has no status in which to report an outage, so that would be waited for without end.
                await self.supersedes(
                    child.key, child, _Summary.of(child)._replace(failing=True), afresh=False, is_new=is_new
                )

    def _context_of(self, app: Application) -> tuple[AppContext, RenderRequest]:
        context = resolve_context(app, self.reader.context.settings, self.apps.namespace)
        context.check_sources(app.sources)
        return context, context.request_for(app.sources, self.reader.discovery.capabilities)

    async def _resolve(self, app: Application, summary: _Summary) -> tuple[str, ...]:
        """A chart of another repository stays at the version that the status has."""
        known = zip(app.sources.items, summary.revisions, strict=False)
        pinned = [at if each.get("chart") and repository_of(each) not in self.since else "" for each, at in known]
        return await self.renderer.resolve(self._context_of(app)[1], not_before=self.began, revisions=pinned)

    async def _has_changed(self, sources: Sources, revisions: Sequence[str]) -> bool:
        """Whether one of its folders is not as it was when the asking app last had the objects."""
        request, known = self.reader.request_for(self.reader.app.sources), self.apps.folder_ids
        for source, revision in zip(sources.items, revisions, strict=False):
            earlier = None if source.get("chart") else self.since.get(repository_of(source))
            if earlier == "":
                return True  # there is no telling
            if earlier and earlier != revision:
                places = [(repository_of(source), source.get("path") or "", each) for each in (earlier, revision)]
                ids = [known.get(place) or await self.renderer.folder_id(request, source, place[2]) for place in places]
                known.update(zip(places, ids, strict=True))
                if ids[0] != ids[1]:
                    return True
        return False

    async def _render(self, app: Application, revisions: tuple[str, ...], *, afresh: bool) -> _Rendered:
        context, request = self._context_of(app)
        inputs, known = (request, context.placement, context.project), self.apps.rendered.get(app.key)
        if known and known.inputs == inputs and known.is_fresh and known.revisions != revisions and known.fingerprint:
            # In a monorepo, most commits are to other apps, and none of those calls for a tool to run again.
            if _fingerprint(await self.renderer.render(request, revisions)) == known.fingerprint:
                return known._replace(revisions=revisions)
        if known and (known.inputs, known.revisions) == (inputs, revisions) and (known.is_fresh or not afresh):
            return known
        wants: set[ObjectKey] = set()
        children: list[Application] = []
        for _ in range(IN_A_ROW):
            render = await self.renderer.render(request, revisions, fresh=afresh, store=not afresh)
            rendered = await Rendered.of(app.sources, render, context, self.reader.discovery)
            wants |= rendered.desired.resources.keys() - rendered.refused.keys()
            children += _children(rendered.desired, context.refuse) if context.itself else ()
            if not (afresh and rendered.uses_plugin):
                break
        if not (wants or rendered.refused) and app.listed_resources and not _allows_empty(app):
            raise RenderError("it renders no objects")
        fingerprint = [] if rendered.uses_plugin else _fingerprint(render)
        found = OtherApp(context.placement, wants, leaving=False)
        return _Rendered(inputs, revisions, fingerprint, afresh, found, children)

    async def _rendered_before(self, app: Application, summary: _Summary) -> bool:
        """Whether the app follows the same commits as the asking one, and rendered before those."""
        asker, resolved = self.reader.app, self.round.resolved.get(summary, ())
        is_level = not set(revisions_within(asker.status.get("sync"))).isdisjoint(resolved)
        if not is_level and set(summary.targets).isdisjoint(_Summary.of(asker).targets):
            return False
        before = tuple(
            now if source.get("chart") else self.since.get(repository_of(source)) or now
            for source, now in zip(app.sources.items, resolved, strict=False)
        )
        with suppress(LockstepError), anyio.move_on_after(_RENDER_TIMEOUT):
            return before != resolved and bool(await self._render(app, before, afresh=False))
        return False

    async def _possibly_wanted_by(self, app: Application, revisions: tuple[str, ...]) -> Callable[[ObjectKey], bool]:
        namespaces, home = _namespaces_of(app), self.reader.context.placement.namespace
        bounds = [_last_synced(app), ("",) * len(revisions)] if revisions else []  # a forced push may take the first
        for since in dict.fromkeys(bounds):
            with suppress(LockstepError), anyio.move_on_after(_RENDER_TIMEOUT):
                changes = await read_changes(self.renderer, self._context_of(app)[1], revisions, since)
                return possibly_wanted(changes, namespaces, home)
        return lambda key: key.namespace in ("", *namespaces)  # unreadable files may have any

    def _deploys_here(self, app: Application) -> bool:
        cluster, destination = self.reader.context.cluster, app.raw["spec"]["destination"]
        place = (destination.get("server") or destination.get("name") or "").rstrip("/")
        return place in (cluster.server, cluster.name)

    def _note_broken(
        self, key: AppKey, problem: str, may_want: Callable[[ObjectKey], bool], *, is_new: bool = False
    ) -> None:
        placement = replace(self.reader.context.placement, namespace="", instance=key.instance(self.apps.namespace))
        held = self.held.get(placement.instance, ())  # only a render shows that it no longer wants them
        failure = RenderFailure(
            ObjectKey(*APPLICATION, *key), problem, is_new, lambda each: each in held or may_want(each)
        )
        self.broken.append(OtherApp(placement, frozenset(), leaving=False, failure=failure))


def last_deployed(app: Application, baseline: Baseline | None) -> Mapping[str, str]:
    """For each repository of the app, the revision at which it still had the objects, or "" if that is not known."""
    entry = _last_sync(app)
    sources = baseline.sources if baseline else Sources.within(entry)
    revisions = baseline.revisions if baseline else revisions_within(entry)
    pairs = {*zip(map(repository_of, sources.items), revisions, strict=False)}
    earlier = {name: at for name, at in pairs if all(at == other for each, other in pairs if each == name)}
    return {name: earlier.get(name, "") for name in map(repository_of, app.sources.items)}


def _last_sync(app: Application) -> object:
    result = None if app.operation_in_progress else app.operation_state.get("syncResult")
    return (app.status.get("history") or [result])[-1]


def _last_synced(app: Application) -> tuple[str, ...]:
    """The revisions, or "" for each if the spec has changed in more than those. Any file may then be new to the app."""
    entry = _last_sync(app)
    revisions, before, now = revisions_within(entry), Sources.within(entry).items, app.sources.items
    is_same = len(revisions) == len(before) == len(now) and all(map(differ_only_in_revision, before, now))
    return revisions if is_same else ("",) * len(now)


def _fingerprint(render: Render) -> list[str]:
    """Of its objects, and of all that the tools read to make them."""
    return [render.digest, *(source.cache_key for source in render.sources)]


def _allows_empty(app: Application) -> bool:
    return bool(dig(app.raw, "spec", "syncPolicy", "automated", "allowEmpty"))


def _namespaces_of(app: Application) -> frozenset[str]:
    listed = (listed_key(entry).namespace for entry in app.listed_resources if not entry.get("hook"))
    return frozenset({_namespace(app.raw.get("spec")), *listed})


def _namespace(holder: object) -> str:
    return dig(holder, "destination", "namespace") or ""


def _children(desired: Desired, refuse: Callable[[ObjectKey], object]) -> Iterator[Application]:
    keys = (key for key in desired.resources if key.group_kind == APPLICATION and not refuse(key))
    apps = (Application(desired.resources[key].decode()) for key in keys)
    return (app for app in apps if isinstance(dig(app.raw, "spec", "destination"), dict))
