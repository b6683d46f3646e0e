"""Renders the other apps that a deletion has to ask, and notes those that fail."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import NamedTuple

import anyio
from cachetools import LRUCache

from cache.store import Unknown
from queues.tasks import for_each
from reconciler.cluster.applications import Applications, AppRecord
from reconciler.cluster.context import AppContext, resolve_context
from reconciler.cluster.direct_reader import DirectReader
from reconciler.cluster.observe import Rendered
from reconciler.controllers.application.app_summary import Summary, last_synced, namespaces_of
from reconciler.controllers.application.broken_apps import AppText, mentions, possibly_wanted, read_changes
from reconciler.deletion.baseline import IN_A_ROW
from reconciler.deletion.evidence import OtherApp, RenderFailure
from reconciler.diff.desired import Desired, Placement
from reconciler.model.application import (
    AppKey,
    Application,
    Sources,
    cascades,
    listed_key,
    revisions_within,
)
from reconciler.model.errors import InvalidSpecError, LockstepError, RenderError, RepositoryUnavailableError
from reconciler.model.objects import APPLICATION, Obj, ObjectKey, dig
from reconciler.model.render import Render, RenderRequest
from reconciler.model.repo_urls import normalize, repository_of
from reconciler.sources.renderer import Renderer

_RENDER_TIMEOUT = 30
_UNRELATED_TIMEOUT = 5  # for all the repositories of unrelated apps, so that a silent one stops no prune
_PLUGIN_TIMEOUT = 300  # for all its renders, each of which may take 90 s
_MOST_FOLDERS = 4096


class _Rendered(NamedTuple):
    inputs: object  # apart from the revisions
    revisions: tuple[str, ...]
    fingerprint: Sequence[str]  # empty for a plugin, which is told the commit
    is_fresh: bool
    app: OtherApp
    children: Sequence[Application]


class _Mentions(NamedTuple):
    inputs: object
    words: Set[str]


@dataclass
class SearchCache:
    """What earlier searches found out."""

    rendered: dict[AppKey, _Rendered] = field(default_factory=dict)
    mentions: dict[AppKey, _Mentions] = field(default_factory=dict)
    folder_ids: LRUCache[tuple[str, str, str], object] = field(default_factory=lambda: LRUCache(_MOST_FOLDERS))

    def keep_only(self, apps: Collection[AppKey]) -> None:
        self.rendered = {key: each for key, each in self.rendered.items() if key in apps}
        self.mentions = {key: each for key, each in self.mentions.items() if key in apps}


@dataclass
class Round:
    """What the searches of one round share. With the same revisions, one render of an app serves them all."""

    resolved: dict[Summary, tuple[str, ...]] = field(default_factory=dict)
    failures: dict[tuple[AppKey, tuple[str, ...]], LockstepError] = field(default_factory=dict)
    rendering: defaultdict[AppKey, anyio.Lock] = field(default_factory=lambda: defaultdict(anyio.Lock))


@dataclass
class Search:
    """The renders that one call of `OtherApps.wanting` takes."""

    applications: Applications
    control_namespace: str
    renderer: Renderer
    cache: SearchCache
    round: Round
    reader: DirectReader
    held: Mapping[str, Set[ObjectKey]]
    since: Mapping[str, str]
    is_app_deletion: bool
    began: float = field(default_factory=anyio.current_time)
    found: dict[AppKey, OtherApp] = field(default_factory=dict)
    _broken: list[OtherApp] = field(default_factory=list)
    _outages: dict[AppKey, str] = field(default_factory=dict)
    _children: list[tuple[Application, bool]] = field(default_factory=list)  # and whether these commits brought each

    async def supersedes(
        self, key: AppKey, record: AppRecord | Application, summary: Summary, *, afresh: bool, is_new: bool = False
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
                rendered = await self._render_for_round(read(), revisions, afresh=afresh)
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
            if not broke_now and not self.is_app_deletion:
                broke_now = await self._rendered_before(read(), summary, revisions)
        if is_outage:
            self._outages[key] = problem
        if not is_outage and self._deploys_here(read()):
            may_want = await self._possibly_wanted_by(read(), revisions, is_new=is_new)
            self._note_broken(key, problem, may_want, is_new=broke_now)
        elif key.instance(self.control_namespace) in self.held:
            self._note_broken(key, problem, lambda _: False)
        return False

    async def worth_rendering(self, apps: Sequence[tuple[AppKey, AppRecord, Summary]], words: Set[str]) -> set[AppKey]:
        """Of apps that share no repository or namespace with the objects: those whose status may hide a move."""
        behind = await self._behind({summary: record for _, record, summary in apps if not summary.failing})
        failing = {key: record for key, record, summary in apps if summary.failing}
        return {key for key, _, summary in apps if summary in behind} | await self._mentioning(failing, words)

    async def render_coming_children(self, desired: Desired | None) -> None:
        context, done = self.reader.context, {self.reader.app.key}
        if desired and context.itself:
            self._children += [(child, True) for child in _children(desired, context.refuse)]
        while self._children:
            child, is_new = self._children.pop()
            record = self.applications.last_seen(child.key)
            if child.key not in done and not (record and record.sources().same_as(child.sources)):
                done.add(child.key)
                # It has no status in which to report an outage, so that would be waited for without end.
                await self.supersedes(
                    child.key, child, Summary.of(child)._replace(failing=True), afresh=False, is_new=is_new
                )

    def result(self) -> Sequence[OtherApp] | Unknown:
        others = [other for _, other in sorted(self.found.items())] + self._broken
        for key, problem in sorted(self._outages.items()):
            if not self.is_app_deletion:
                return Unknown(f"the app {key.name} may want it, and cannot be rendered: {problem}")
            others.append(OtherApp(self._placement_of(key), frozenset(), leaving=False, outage=problem))
        return others

    async def _behind(self, examples: Mapping[Summary, AppRecord]) -> set[Summary]:
        """Takes one app for each summary."""

        async def resolve(summary: Summary) -> None:
            with suppress(LockstepError):
                self.round.resolved[summary] = await self._resolve(examples[summary].open(), summary)

        with anyio.move_on_after(_UNRELATED_TIMEOUT):
            await for_each(list(examples), resolve, at_once=8)
        return {each for each in examples if self.round.resolved.get(each, each.revisions) != each.revisions}

    async def _mentioning(self, failing: Mapping[AppKey, AppRecord], words: Set[str]) -> set[AppKey]:
        """Goes by their files, since a render of every broken app of the cluster would slow every prune."""

        by_repository = defaultdict(list)  # so that the apps of a silent one do not take every turn
        for key, record in failing.items():
            by_repository[frozenset(map(repository_of, record.sources().items))].append(key)

        async def read(keys: Sequence[AppKey]) -> None:
            for key in keys:
                with suppress(LockstepError):
                    await self._note_mentions(failing[key].open())

        with anyio.move_on_after(_UNRELATED_TIMEOUT):
            await for_each(list(by_repository.values()), read, at_once=32)
        return {key for key in failing if (known := self.cache.mentions.get(key)) and not words.isdisjoint(known.words)}

    async def _note_mentions(self, app: Application) -> None:
        request, revisions = self._context_of(app)[1], await self._resolve(app, Summary.of(app))
        inputs, known = (request, revisions, last_synced(app)), self.cache.mentions.get(app.key)
        if known is None or known.inputs != inputs:
            if (text := await self._changes_of(app, request, revisions)) is not None:
                self.cache.mentions[app.key] = _Mentions(inputs, mentions(text))

    def _context_of(self, app: Application) -> tuple[AppContext, RenderRequest]:
        context = resolve_context(app, self.reader.context.settings, self.control_namespace)
        context.check_sources(app.sources)
        return context, context.request_for(app.sources, self.reader.discovery.capabilities)

    async def _resolve(self, app: Application, summary: Summary) -> tuple[str, ...]:
        """A chart of another repository stays at the version that the status has."""
        known = zip(app.sources.items, summary.revisions, strict=False)
        pinned = [at if each.get("chart") and repository_of(each) not in self.since else "" for each, at in known]
        return await self.renderer.resolve(self._context_of(app)[1], not_before=self.began, revisions=pinned)

    async def _has_changed(self, sources: Sources, revisions: Sequence[str]) -> bool:
        """Whether one of its folders is not as it was when the asking app last had the objects."""
        request, known = self.reader.request_for(self.reader.app.sources), self.cache.folder_ids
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

    async def _render_for_round(self, app: Application, revisions: tuple[str, ...], *, afresh: bool) -> _Rendered:
        """A failure is shared too, or the last in line would time out and not learn of it."""
        async with self.round.rendering[app.key]:
            if failure := self.round.failures.get((app.key, revisions)):
                raise failure
            try:
                rendered = self.cache.rendered[app.key] = await self._render(app, revisions, afresh=afresh)
            except LockstepError as error:
                self.round.failures[app.key, revisions] = error
                raise
            return rendered

    async def _render(self, app: Application, revisions: tuple[str, ...], *, afresh: bool) -> _Rendered:
        context, request = self._context_of(app)
        inputs, known = (request, context.placement, context.project), self.cache.rendered.get(app.key)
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

    async def _rendered_before(self, app: Application, summary: Summary, resolved: tuple[str, ...]) -> bool:
        """Whether the app follows the same commits as the asking one, and rendered before those."""
        asker = self.reader.app
        is_level = not set(revisions_within(asker.status.get("sync"))).isdisjoint(resolved)
        if not is_level and set(summary.targets).isdisjoint(Summary.of(asker).targets):
            return False
        before = tuple(
            now if source.get("chart") else self.since.get(repository_of(source)) or now
            for source, now in zip(app.sources.items, resolved, strict=False)
        )
        with suppress(LockstepError), anyio.move_on_after(_RENDER_TIMEOUT):
            return before != resolved and bool(await self._render(app, before, afresh=False))
        return False

    async def _possibly_wanted_by(
        self, app: Application, revisions: tuple[str, ...], *, is_new: bool
    ) -> Callable[[ObjectKey], bool]:
        namespaces, home = namespaces_of(app), self.reader.context.placement.namespace
        if (text := await self._text_of(app, revisions)) is not None:
            return possibly_wanted(text, namespaces, home)
        if revisions or is_new:
            return lambda key: key.namespace in ("", *namespaces)  # unreadable files may have any
        if app.key in self._going_with_a_parent:
            return lambda _: False  # it would hold the very deletion that removes it
        # It may have been dead for years, so it holds nothing outside the namespaces that it deploys to.
        return lambda key: (key.namespace or home) in namespaces

    @cached_property
    def _going_with_a_parent(self) -> Set[AppKey]:
        going: set[AppKey] = set()
        parents = [record.open() for _, record in self.applications.records() if record.terminating]
        while parents:
            if cascades((parent := parents.pop()).finalizers):
                listed = map(listed_key, parent.listed_resources)
                children = {AppKey(key.namespace, key.name) for key in listed if key.group_kind == APPLICATION} - going
                parents += [record.open() for key in children if (record := self.applications.last_seen(key))]
                going |= children
        return going

    async def _text_of(self, app: Application, revisions: tuple[str, ...]) -> AppText | None:
        try:
            request = self._context_of(app)[1]
        except LockstepError:
            if not app.sources.items or not all(repository_of(each) in self.since for each in app.sources.items):
                return None
            # Its own project cannot read for it, but the asking app has the same repositories.
            request = replace(self.reader.request_for(app.sources), app_name=app.key.name)
            with suppress(LockstepError), anyio.move_on_after(_RENDER_TIMEOUT):
                revisions = await self.renderer.resolve(request, not_before=self.began)
        return await self._changes_of(app, request, revisions) if revisions else None

    async def _changes_of(self, app: Application, request: RenderRequest, revisions: tuple[str, ...]) -> AppText | None:
        for since in dict.fromkeys([last_synced(app), ("",) * len(revisions)]):  # a forced push may take the first
            with suppress(LockstepError), anyio.move_on_after(_RENDER_TIMEOUT):
                return await read_changes(self.renderer, request, revisions, since)
        return None

    def _deploys_here(self, app: Application) -> bool:
        cluster, destination = self.reader.context.cluster, dig(app.raw, "spec", "destination") or {}
        place = (destination.get("server") or destination.get("name") or "").rstrip("/")
        return place in (cluster.server, cluster.name)

    def _placement_of(self, key: AppKey) -> Placement:
        return replace(self.reader.context.placement, namespace="", instance=key.instance(self.control_namespace))

    def _note_broken(
        self, key: AppKey, problem: str, may_want: Callable[[ObjectKey], bool], *, is_new: bool = False
    ) -> None:
        placement = self._placement_of(key)
        held = self.held.get(placement.instance, ())  # only a render shows that it no longer wants them
        failure = RenderFailure(
            ObjectKey(*APPLICATION, *key), problem, is_new, lambda each: each in held or may_want(each)
        )
        self._broken.append(OtherApp(placement, frozenset(), leaving=False, failure=failure))


def _fingerprint(render: Render) -> list[str]:
    """Of its objects, and of all that the tools read to make them."""
    return [render.digest, *(source.cache_key for source in render.sources)]


def _allows_empty(app: Application) -> bool:
    return bool(dig(app.raw, "spec", "syncPolicy", "automated", "allowEmpty"))


def _children(desired: Desired, refuse: Callable[[ObjectKey], object]) -> Iterator[Application]:
    keys = (key for key in desired.resources if key.group_kind == APPLICATION and not refuse(key))
    manifests = (desired.resources[key].decode() for key in keys)
    return (_well_formed(each) for each in manifests if isinstance(dig(each, "spec", "destination"), dict))


def _well_formed(manifest: Obj) -> Application:
    """No schema has checked a child that is only in Git. Without its malformed sources, it counts as invalid."""
    spec = manifest["spec"] | {"destination": {k: str(v) for k, v in manifest["spec"]["destination"].items() if v}}
    if not (isinstance(sources := spec.get("sources"), list) and all(isinstance(each, dict) for each in sources)):
        spec.pop("sources", None)
    return Application(manifest | {"spec": spec})
