"""Finds the marks that objects had when they left Git.

One commit may mark an object to stay and the next remove it, with no sync or even no poll in between. So each change to
the app's files is undone in turn, newest first, until a render has the object again.
"""

import re
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import anyio

from reconciler.cluster.direct_reader import DirectReader
from reconciler.cluster.observe import Rendered
from reconciler.controllers.application.evidence import Query
from reconciler.controllers.application.verifier import Renders, Revisions, render_afresh
from reconciler.deletion.authorize import mark_against_pruning, outlives_its_app
from reconciler.deletion.baseline import IN_A_ROW, Baseline, Verification
from reconciler.deletion.evidence import NO_HISTORY, History, Newest
from reconciler.deletion.hold import Cause
from reconciler.deletion.reasons import IN_HISTORY, Code, Reason, because
from reconciler.diff.desired import Desired
from reconciler.kube.errors import KubeError
from reconciler.model.annotations import SyncAnnotations
from reconciler.model.application import Sources
from reconciler.model.errors import LockstepError, RepositoryUnavailableError, RevisionNotFoundError
from reconciler.model.objects import Obj, ObjectKey
from reconciler.model.options import Options
from reconciler.model.render import Render
from reconciler.model.repo_urls import normalize, repository_of
from reconciler.sources.process import ProcessError

MOST_CHANGES = 50
_MARK = re.compile(r"(prune|delete)=(false|confirm)|helm.sh/resource-policy", re.IGNORECASE)


class _Seen(NamedTuple):
    """All that is kept of a render, since there may be many."""

    annotations: Mapping[ObjectKey, Sequence[SyncAnnotations]]  # of the objects sought that it has
    took_whole_commit: bool
    is_plain: bool  # every source is a directory, so a mark has to be spelt out in its files


async def history_of_prunes(query: Query, reader: DirectReader, renders: Renders, found: Verification) -> History:
    """Of all that has left the render, since one prune may take another object along."""
    synced, second, before = query.pruning, found.second, found.baseline_render
    if synced is None or found.baseline_doubt or not isinstance(second, Desired) or not isinstance(before, Desired):
        return NO_HISTORY  # then nothing goes without an answer
    sought = _unmarked(query, [synced.desired, second], mark_against_pruning) - query.evidence.held.explained
    if not sought:
        return NO_HISTORY
    search = HistorySearch(reader, renders, found.baseline, sought)
    return await search.for_prunes(synced, before, is_chosen=query.is_chosen or query.is_given)


def history_as_held(query: Query) -> History:
    """For a check that reads no Git: what held a cascade still stands for the objects that have left the render."""
    held, desired = query.evidence.held, query.evidence.desired
    left = {live.key for live in query.observed.snapshot.extras(desired)} - held.explained if desired else set()
    taken = (each for entry in held.objects for each in entry.takes if each.key in left)
    return History({}, {each.key: [why for why in each.reasons if why.code in IN_HISTORY] for each in taken})


async def history_of_app(
    query: Query,
    reader: DirectReader,
    renders: Renders,
    load_baseline: Callable[[], Awaitable[Baseline | None]],
    newest: Newest,
) -> History:
    if newest.unavailable or not (sought := _unmarked(query, newest.renders, outlives_its_app)):
        return NO_HISTORY
    baseline = await load_baseline()
    try:
        return await HistorySearch(reader, renders, baseline, sought).for_app_deletion(newest.problem)
    except LockstepError as error:  # no person could end a wait
        code = Code.NO_RENDER if isinstance(error, RepositoryUnavailableError) else Code.BROKEN_COMMIT
        return History({}, {key: [because(code, error)] for key in sought})


def _unmarked(
    query: Query, renders: Sequence[Desired], is_marked: Callable[[SyncAnnotations, Options], object]
) -> set[ObjectKey]:
    """The app's objects that the renders lack, and that only a mark in Git's history could save."""
    asked = (each.live for each in query.requests if each.cause in (Cause.PRUNE, Cause.APP_DELETION))
    return {
        live.key
        for live in (*query.observed.snapshot.owned(), *asked)
        if live.annotations.ordinary and not live.terminating and not query.evidence.doubts_about_marks(live)
        if not any(render.mentions(live.key) for render in renders)
        if not is_marked(live.annotations, query.evidence.options)
    }


@dataclass
class HistorySearch:
    """For one use. Raises LockstepError for trouble that says nothing about a commit, such as an outage."""

    reader: DirectReader
    renders: Renders
    baseline: Baseline | None
    sought: Set[ObjectKey]
    _found: dict[ObjectKey, list[SyncAnnotations]] = field(default_factory=dict)
    _doubts: dict[ObjectKey, list[Reason]] = field(default_factory=dict)
    _outcomes: dict[tuple[bool, Revisions], _Seen | LockstepError] = field(default_factory=dict)

    async def for_prunes(self, synced: Rendered, at_baseline: Desired, *, is_chosen: bool) -> History:
        """The app's own branch is searched too if the sync has left it, or is of a checkout."""
        assert self.baseline
        sources, revisions = synced.sources, synced.render.revisions
        self._outcomes[self._is_baselines(sources), revisions] = self._seen_in([synced.desired], synced.render)
        self._outcomes[True, self.baseline.revisions] = self._seen_in([at_baseline], synced.render)
        if is_chosen or not all(revisions) or not self._is_baselines(sources):
            await self._search_from_tip(self.baseline.sources)
        await self._search(sources, revisions, self._since(sources, revisions), self.sought)
        await self._search_behind(self.baseline.sources, self.baseline.revisions)
        return History(self._found, self._doubts)

    async def for_app_deletion(self, problem: str) -> History:
        """`problem` says why the newest revision does not render, if so."""
        sources, baseline = self.reader.app.sources, self.baseline
        if baseline and not self._is_baselines(sources):
            await self._search_from_tip(baseline.sources)
        tip = await self._search_from_tip(sources)
        if start := baseline.revisions if baseline else tip:
            await self._search_behind(baseline.sources if baseline else sources, start)
        if problem and await self._may_hide_marks(sources, tip):
            self._doubts = {key: [because(Code.BROKEN_COMMIT, problem)] for key in self.sought}
        return History(self._found, self._doubts)

    async def _may_hide_marks(self, sources: Sources, tip: Revisions | None) -> bool:
        """For a newest revision that does not render. Commits that only take things away mark nothing."""
        outcomes, since = self._outcomes.values(), tip and self._since(sources, tip)
        if not any(isinstance(each, _Seen) for each in outcomes):
            return tip != since or not all(isinstance(each, RevisionNotFoundError) for each in outcomes)
        if not tip or not since:
            return self._is_baselines(sources)
        spec = self._is_baselines(sources)
        good = (at for (of, at), outcome in self._outcomes.items() if of == spec and isinstance(outcome, _Seen))
        return bool(await self.renders.added_lines(self.reader.request_for(sources), tip, next(good, since)))

    async def _search_from_tip(self, sources: Sources) -> Revisions | None:
        """None if the sources lead nowhere."""
        try:
            self.reader.context.check_sources(sources)
            tip = await self._resolve(sources)
        except LockstepError as error:
            self._outcomes[self._is_baselines(sources), ()] = self._lasting(error)
            return None
        await self._search(sources, tip, self._since(sources, tip), self.sought)
        return tip

    async def _search_behind(self, sources: Sources, start: Revisions) -> None:
        """For what the baseline never had, such as an object whose prune is held or that a rollback brought back.

        What it once had and no longer renders, such as a random name, is in no older render either.
        """
        keys = [key for key in self.sought - self._found.keys() if not (self.baseline and self.baseline.had(key))]
        await self._search(sources, start, ("",) * len(start), keys)

    async def _resolve(self, sources: Sources) -> Revisions:
        """A source whose branch is gone stays at the baseline, since the others may have moved on."""
        resolve = partial(self.renders.resolve, self.reader.request_for(sources), not_before=anyio.current_time())
        try:
            return await resolve()
        except RevisionNotFoundError:
            if not (self.baseline and self._is_baselines(sources)):
                raise
        tip = self.baseline.revisions
        for index in range(len(tip)):
            with suppress(RevisionNotFoundError):
                tip = await resolve(revisions=(*tip[:index], "", *tip[index + 1 :]))
        return tip

    async def _search(self, sources: Sources, start: Revisions, since: Revisions, among: Iterable[ObjectKey]) -> None:
        """Each side of a merge is searched for what that side lacks.

        So is each repository. Several go back together only as a last resort, since there are so many combinations.
        """
        asked: dict[Revisions, set[ObjectKey]] = defaultdict(set)
        queue, last_resort = deque([(start, set(among))]), deque[tuple[Revisions, set[ObjectKey]]]()
        while queue or last_resort:
            keys_to_skip = () if queue else self._found.keys()
            revisions, keys = (queue or last_resort).popleft()
            keys = keys.difference(keys_to_skip)
            if not (keys := keys - asked[revisions]):
                continue
            asked[revisions] |= keys
            if revisions != start and len(self._outcomes) > MOST_CHANGES:
                self._doubt(keys - self._found.keys(), because(Code.LONG_HISTORY, MOST_CHANGES))
                continue
            if isinstance(outcome := await self._render(sources, revisions), _Seen):
                for key in keys & outcome.annotations.keys():
                    self._found.setdefault(key, []).extend(outcome.annotations[key])
                keys = keys - outcome.annotations.keys()
            for earlier in await self._step_back(sources, revisions, since, outcome, keys) if keys else ():
                moved = set(earlier) - set(start)
                (queue if len(moved) <= 1 else last_resort).append((earlier, keys))

    async def _step_back(
        self,
        sources: Sources,
        revisions: Revisions,
        since: Revisions,
        outcome: _Seen | LockstepError,
        keys: Set[ObjectKey],
    ) -> list[Revisions]:
        """A commit that does not render is passed over, unless it may render at another time or may hide a mark."""
        unread = partial(because, Code.UNREADABLE_HISTORY, ", ".join(revision[:12] for revision in revisions))
        if isinstance(outcome, RepositoryUnavailableError | ProcessError):
            self._doubt(keys, unread(outcome))
            return []
        is_broken = isinstance(outcome, LockstepError)
        if is_broken and self.baseline and self._is_baselines(sources) and revisions == self.baseline.revisions:
            return []  # it did render once, so nothing older would now
        request = self.reader.request_for(sources)
        any_file = any(isinstance(each, _Seen) and each.took_whole_commit for each in self._outcomes.values())
        try:
            earlier = await self.renders.earlier(request, revisions, since, any_file=any_file)
            # Under a spec that the app has left, a commit may fail just because it is meant for the next.
            is_suspect = is_broken and sources.same_as(self.reader.app.sources)
            for before in (earlier or [since]) if is_suspect else ():
                self._doubt(await self._may_have_marked(sources, revisions, before, keys), unread(outcome))
        except LockstepError as error:
            self._doubt(keys, unread(self._lasting(error)))
            return []
        return earlier

    async def _may_have_marked(
        self, sources: Sources, broken: Revisions, before: Revisions, keys: Set[ObjectKey]
    ) -> Set[ObjectKey]:
        """In a chart or a plugin, any line may switch on a mark of an object that was still there."""
        added_lines = partial(self.renders.added_lines, self.reader.request_for(sources), broken)
        if not (lines := await added_lines(before)):
            return set()
        if _MARK.search(lines) or not all(before):
            return keys
        if not isinstance(outcome := await self._render(sources, before), _Seen):
            is_plain = all(each.is_plain for each in self._outcomes.values() if isinstance(each, _Seen))
        else:
            is_plain, keys = outcome.is_plain, keys & outcome.annotations.keys()
        return set() if is_plain and not _MARK.search(await added_lines(("",) * len(broken))) else keys

    async def _render(self, sources: Sources, revisions: Revisions) -> _Seen | LockstepError:
        place = self._is_baselines(sources), revisions
        if place not in self._outcomes:
            try:
                renders = [each async for each in self._afresh(sources, revisions)]
                self._outcomes[place] = self._seen_in([each.desired for each in renders], renders[0].render)
            except LockstepError as error:
                self._outcomes[place] = self._lasting(error)
        return self._outcomes[place]

    async def _afresh(self, sources: Sources, revisions: Revisions) -> AsyncIterator[Rendered]:
        """A partial render would hide a mark, so no cache is read, and a plugin gets several tries."""
        self.reader.context.check_sources(sources)
        for _ in range(IN_A_ROW):
            yield (rendered := await render_afresh(self.reader, self.renders, sources, revisions))
            if not rendered.uses_plugin or all(map(rendered.desired.mentions, self.sought)):
                return

    def _seen_in(self, renders: Sequence[Desired], example: Render) -> _Seen:
        annotations: dict[ObjectKey, list[SyncAnnotations]] = {}
        for manifests in (each.manifests for each in renders):
            for key in self.sought & manifests.keys():
                annotations.setdefault(key, []).append(manifests[key].annotations)
        is_plain = all(source.source_type in ("Directory", "") for source in example.sources)
        return _Seen(annotations, any(source.took_whole_commit for source in example.sources), is_plain)

    def _doubt(self, keys: Iterable[ObjectKey], reason: Reason) -> None:
        self._doubts = {key: [reason] for key in keys} | self._doubts

    def _since(self, sources: Sources, revisions: Revisions) -> Revisions:
        """Where the baseline had each source's repository. One that it did not have has no past in this app."""
        if self.baseline is None or not all(revisions):  # such as a checkout
            return revisions
        if self._is_baselines(sources):
            return self.baseline.revisions
        before = dict(zip(map(_origin, self.baseline.sources.items), self.baseline.revisions, strict=True))
        return tuple(before.get(_origin(source), own) for source, own in zip(sources.items, revisions, strict=True))

    def _is_baselines(self, sources: Sources) -> bool:
        return self.baseline is not None and self.baseline.sources.same_as(sources)

    def _lasting(self, error: LockstepError) -> LockstepError:
        """Raises what will pass. A repository that the app has left, or that an old commit names, may be gone."""
        in_use = set(map(repository_of, self.reader.app.sources.items))
        is_outage = isinstance(error, RepositoryUnavailableError) and normalize(error.git_url) in in_use
        if is_outage or (isinstance(error, KubeError) and error.transient):
            raise error
        return error


def _origin(source: Obj) -> tuple[str, str]:
    return repository_of(source), source.get("chart") or ""
