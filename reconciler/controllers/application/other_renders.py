"""Renders the other apps that a deletion has to ask, and notes those that fail."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import NamedTuple

import anyio
import msgspec
from cachetools import LRUCache

from cache.store import Unknown
from queues.tasks import for_each
from reconciler.cluster.applications import Applications, AppRecord, destination_of
from reconciler.cluster.context import AppContext, resolve_context
from reconciler.cluster.direct_reader import DirectReader
from reconciler.cluster.observe import Rendered
from reconciler.controllers.application.app_summary import Summary
from reconciler.controllers.application.broken_apps import BrokenApps, KnownMentions
from reconciler.deletion.baseline import IN_A_ROW
from reconciler.deletion.evidence import OtherApp, RenderFailure
from reconciler.diff.desired import Desired, Placement
from reconciler.model.application import AppKey, Application, Sources, revisions_within
from reconciler.model.errors import InvalidSpecError, LockstepError, RenderError, RepositoryUnavailableError
from reconciler.model.objects import APPLICATION, Obj, ObjectKey, dig
from reconciler.model.render import Render, RenderRequest
from reconciler.model.repo_urls import normalize, repository_of
from reconciler.sources.renderer import Renderer
from reconciler.sources.slots import SlotsPerGroup

_RENDER_TIMEOUT = 30
_LONGEST_SILENCE = 5  # of all repositories of unrelated apps that have yet to answer, so that they stop no prune
_PLUGIN_TIMEOUT = 300  # for all its renders, each of which may take 90 s
_MOST_FOLDERS = 4096


class _Rendered(NamedTuple):
    inputs: object  # apart from the revisions
    revisions: tuple[str, ...]
    fingerprint: Sequence[str]  # empty for a plugin, which is told the commit
    is_fresh: bool
    app: OtherApp
    children: Sequence[Application]


@dataclass
class SearchCache:
    """What earlier searches found out."""

    rendered: dict[AppKey, _Rendered] = field(default_factory=dict)
    mentions: dict[AppKey, KnownMentions] = field(default_factory=dict)
    folder_ids: LRUCache[tuple[str, str, str], object] = field(default_factory=lambda: LRUCache(_MOST_FOLDERS))

    def keep_only(self, apps: Collection[AppKey]) -> None:
        self.rendered = {key: each for key, each in self.rendered.items() if key in apps}
        self.mentions = {key: each for key, each in self.mentions.items() if key in apps}


@dataclass
class Round:
    """What the searches of one round share. With the same revisions, one render of an app serves them all."""

    resolved: dict[Summary, tuple[str, ...]] = field(default_factory=dict)
    failures: dict[tuple[AppKey, bytes, tuple[str, ...]], LockstepError] = field(default_factory=dict)  # by spec too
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
        """Renders the app if its status may lack something. True if that render is newer than the status."""
        failure: LockstepError | None = None
        revisions: tuple[str, ...] = ()
        read: Callable[[], Application] = cache(record.open) if isinstance(record, AppRecord) else lambda: record
        try:
            with anyio.move_on_after(_PLUGIN_TIMEOUT if summary.uses_plugin else _RENDER_TIMEOUT):
                revisions = await self._resolve_for_round(read, summary)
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
        except LockstepError as error:
            failure = error
        await self._note_failure(read(), summary, revisions, failure, is_new=is_new)
        return False

    async def worth_rendering(
        self, apps: Sequence[tuple[AppKey, AppRecord, Summary]], keys: Collection[ObjectKey]
    ) -> set[AppKey]:
        """Of apps that share no repository or namespace with the objects: those whose status may hide a move."""
        # One app stands for all with its summary, unless it is broken.
        examples = {key if summary.failing else summary: (record, summary) for key, record, summary in apps}
        found: set[AppKey | Summary] = set()
        slots = SlotsPerGroup(32, grace_period=0.5)  # so that those that wait for a silent host take no other's turn

        async def look_at(example: AppKey | Summary) -> None:
            async with slots.take(""):
                with suppress(LockstepError):
                    if await self._may_hide_a_move(*examples[example], keys):
                        found.add(example)
            silence.deadline = anyio.current_time() + _LONGEST_SILENCE

        with anyio.move_on_after(_LONGEST_SILENCE) as silence:
            await for_each(examples, look_at, at_once=len(examples))
        return {key for key, _, summary in apps if key in found or summary in found}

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

    async def _may_hide_a_move(self, record: AppRecord, summary: Summary, keys: Collection[ObjectKey]) -> bool:
        read = cache(record.open)
        revisions = await self._resolve_for_round(read, summary)
        if not summary.failing:
            return revisions != summary.revisions
        # By its files, since a render of every broken app of the cluster would slow every prune.
        mentions = await self._broken_apps.mentions_of(read(), revisions)
        may_want = self._broken_apps.possibly_wanted_by(read(), mentions, has_commit=True)
        return any(may_want(key) or (mentions and mentions.may_use(key)) for key in keys)

    def _context_of(self, app: Application) -> AppContext:
        return resolve_context(app, self.reader.context.settings, self.control_namespace)

    def _request_of(self, app: Application) -> tuple[AppContext, RenderRequest]:
        (context := self._context_of(app)).check_sources(app.sources)
        return context, context.request_for(app.sources, self.reader.discovery.capabilities)

    async def _resolve_for_round(self, read: Callable[[], Application], summary: Summary) -> tuple[str, ...]:
        if not summary.revisions or summary not in self.round.resolved:
            self.round.resolved[summary] = await self._resolve(read(), summary)
        return self.round.resolved[summary]

    async def _resolve(self, app: Application, summary: Summary) -> tuple[str, ...]:
        """A chart of another repository stays at the version that the status has."""
        known = zip(app.sources.items, summary.revisions, strict=False)
        pinned = [at if each.get("chart") and repository_of(each) not in self.since else "" for each, at in known]
        return await self.renderer.resolve(self._request_of(app)[1], not_before=self.began, revisions=pinned)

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
        attempt = app.key, msgspec.json.encode(app.raw.get("spec")), revisions
        async with self.round.rendering[app.key]:
            if failure := self.round.failures.get(attempt):
                raise failure
            try:
                rendered = self.cache.rendered[app.key] = await self._render(app, revisions, afresh=afresh)
            except LockstepError as error:
                self.round.failures[attempt] = error
                raise
            return rendered

    async def _render(self, app: Application, revisions: tuple[str, ...], *, afresh: bool) -> _Rendered:
        context, request = self._request_of(app)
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

    async def _note_failure(
        self,
        app: Application,
        summary: Summary,
        revisions: tuple[str, ...],
        error: LockstepError | None,
        *,
        is_new: bool,
    ) -> None:
        """An outage is waited for until the app itself reports it, or for as long as it stops the asking app too."""
        problem, is_outage, broke_now = str(error or "its render takes too long"), not summary.failing, False
        if isinstance(error, RepositoryUnavailableError):
            is_outage |= normalize(error.git_url) in self.since and self.reader.app.project == summary.project
            if normalize(error.git_url) in dict(summary.targets):
                revisions = ()  # a pinned commit resolves without its repository
        elif error:
            # The very sync that a new child would stop may bring its project.
            is_outage, broke_now = False, is_new and not isinstance(error, InvalidSpecError)
            # Apps often break and go together, so for a deletion a failure alone says too little.
            if not broke_now and not self.is_app_deletion:
                broke_now = await self._rendered_before(app, summary, revisions)
        if is_outage:
            self._outages[app.key] = problem
        if not is_outage and self.reader.context.cluster.is_at(destination_of(app.raw)):
            mentions = await self._broken_apps.mentions_of(app, revisions)
            may_want = self._broken_apps.possibly_wanted_by(app, mentions, has_commit=bool(revisions) or is_new)
            self._note_broken(app.key, problem, may_want, is_new=broke_now)
        elif app.key.instance(self.control_namespace) in self.held:
            self._note_broken(app.key, problem, lambda _: False)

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

    @cached_property
    def _broken_apps(self) -> BrokenApps:
        return BrokenApps(
            self.applications, self.renderer, self.reader, self._context_of, self.cache.mentions, self.since, self.began
        )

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
