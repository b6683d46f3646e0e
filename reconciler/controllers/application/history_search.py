"""Goes back through an app's revisions to the last renders that had some objects.

Each change to the app's files is undone in turn, newest first, until a render has the object again.
"""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Set
from dataclasses import replace

from reconciler.cluster.direct_reader import DirectReader
from reconciler.cluster.observe import Rendered
from reconciler.controllers.application.app_text import names_in
from reconciler.controllers.application.past_renders import BrokenRevision, PastRenders, RenderSummary
from reconciler.controllers.application.verifier import Renders, Revisions
from reconciler.deletion.baseline import Baseline
from reconciler.deletion.evidence import History
from reconciler.deletion.reasons import Code, Reason, because
from reconciler.diff.desired import Desired
from reconciler.model.annotations import SyncAnnotations
from reconciler.model.application import Sources, revisions_within
from reconciler.model.errors import LockstepError, RepositoryUnavailableError, RevisionNotFoundError
from reconciler.model.objects import ObjectKey
from reconciler.model.render import Templating
from reconciler.sources.process import ProcessError
from reconciler.sources.specs import as_text

MOST_CHANGES = 50
_MARK = re.compile(r"(prune|delete)=(false|confirm)|resource-?policy", re.IGNORECASE)
# Or a chart's value that usually makes one.
_MAY_MARK = re.compile(_MARK.pattern + r"|\bkeep\W*true|:\W*keep\b", re.IGNORECASE)


class HistorySearch:
    """For one use. Raises LockstepError for trouble that says nothing about a commit, such as an outage."""

    def __init__(
        self, reader: DirectReader, renders: Renders, baseline: Baseline | None, sought: Set[ObjectKey]
    ) -> None:
        self._reader, self._renders, self._baseline, self._sought = reader, renders, baseline, sought
        self._found: dict[ObjectKey, list[SyncAnnotations]] = {}
        self._doubts: dict[ObjectKey, list[Reason]] = {}
        self._uncommitted: set[str] = set()  # revisions that were made for the search
        self._specs: list[PastRenders] = []
        self._present = self._spec(reader.app.sources)
        self._baseline_spec = self._spec(baseline.sources, baseline.namespace) if baseline else self._present

    async def for_prunes(self, synced: Rendered, at_baseline: Desired, *, from_tip: bool) -> History:
        """The app's own branch is searched too, with `from_tip` or if the sync has other sources."""
        assert self._baseline
        spec, revisions = self._spec(synced.sources), synced.render.revisions
        spec.record(revisions, [synced.desired], synced.render)
        if spec is self._baseline_spec:
            spec.record(self._baseline.revisions, [at_baseline], synced.render)
        if from_tip or spec is not self._baseline_spec:
            await self._search_from_tip(self._baseline_spec)
        await self._search(spec, revisions, self._since(spec, revisions), self._sought)
        await self._search_behind(self._baseline.revisions, explained=frozenset())
        await self._doubt_broken_templates()
        return History(self._found, self._doubts)

    async def for_app_deletion(self, problem: str, explained: Set[ObjectKey]) -> History:
        """`problem` says why the newest revision does not render, if so."""
        if self._baseline_spec is not self._present:
            await self._search_from_tip(self._baseline_spec)
        tip = await self._search_from_tip(self._present)
        if start := self._baseline.revisions if self._baseline else tip:
            await self._search_behind(start, explained)
        self._drop_doubts(  # the way back to the baseline may be too long as well
            [key for key, [why] in self._doubts.items() if key in explained and why.code == Code.LONG_HISTORY]
        )
        await self._doubt_broken_templates()
        if problem and await self._tip_may_mark(tip):
            self._doubts = {key: [because(Code.BROKEN_COMMIT, problem)] for key in self._sought}
        return History(self._found, self._doubts)

    async def _tip_may_mark(self, tip: Revisions | None) -> bool:
        """For a newest revision that does not render. An app whose files have merely been removed has to go."""
        spec, since = self._present, tip and self._since(self._present, tip)
        if not any(each.rendered for each in self._specs):  # nothing renders, which is harmless if the revision is gone
            errors = (error for each in self._specs for error in each.outcomes.values())
            return tip != since or not all(isinstance(error, RevisionNotFoundError) for error in errors)
        if not tip or not since:  # it cannot be resolved, and yet these sources once were
            return self._baseline is not None and self._baseline.sources.same_as(spec.sources)
        return bool(await self._renders.added_lines(spec.request, tip, next(iter(spec.rendered), since)))

    async def _doubt_broken_templates(self) -> None:
        """An edit that spells no mark may still switch one on, for an object that was still there.

        A revision that renders with other values, or that nobody committed, is not the one that is broken.
        """
        spec = self._present
        sound = self._uncommitted.union(*(at for each in self._specs for at in each.rendered))
        for at, broken in spec.broken.items():
            for before in spec.back_to_a_render(at):
                summary = spec.outcomes.get(before)
                if isinstance(summary, RenderSummary) and sound.isdisjoint(set(at) - set(before)):
                    still_there = broken.sought & summary.annotations.keys()
                    if still_there and await self._may_switch_a_mark_on(at, before, still_there):
                        self._doubt(still_there, _unreadable(at, spec.outcomes[at]))

    async def _may_switch_a_mark_on(self, at: Revisions, before: Revisions, keys: Set[ObjectKey]) -> bool:
        """Any value of a template may. Kustomize can only apply a mark that is spelled somewhere."""
        renders, request = self._renders, self._present.request
        try:
            if not await renders.added_lines(request, at, before, or_removed=True):
                return False
            templating = max([await renders.templating(request, each) for each in (at, before)])
            if templating == Templating.PATCHES:
                texts = [*await renders.input_texts(request, at, before), (as_text(request.sources), False)]
                return any(_may_apply_mark(text, keys, is_manifest=is_manifest) for text, is_manifest in texts)
        except LockstepError as error:
            self._present.raise_if_transient(error)
            return True
        return templating == Templating.TEMPLATES

    async def _search_behind(self, start: Revisions, explained: Set[ObjectKey]) -> None:
        """For objects that the baseline never had, such as one whose prune is held or that a rollback brought back.

        Some are in no revision, so the search may end in a doubt. That is dropped for a random name, and for what is
        `explained`: its marks were found when its prune was held.
        """
        spec, doubted = self._baseline_spec, set(self._doubts)
        keys = {key for key in self._sought - self._found.keys() if not (self._baseline and self._baseline.had(key))}
        await self._search(spec, start, ("",) * len(start), keys)
        lost = keys - self._found.keys() - doubted
        kinds = await spec.kinds_with_random_names(start) if lost & self._doubts.keys() else set()
        self._drop_doubts(key for key in lost if key in explained or key.group_kind in kinds)
        await self._search_earlier_specs(lost)

    async def _search_earlier_specs(self, lost: Set[ObjectKey]) -> None:
        """For objects that an edit of the spec has dropped, and no commit."""
        for entry in reversed(self._reader.app.status.get("history") or ()):
            spec, synced = self._spec(Sources.within(entry)), revisions_within(entry)
            summary = await spec.render(synced) if lost and spec is not self._baseline_spec else None
            if isinstance(summary, RenderSummary) and (keys := lost & summary.keys):
                self._drop_doubts(keys)
                await self._search(spec, await spec.tip(self._baseline) or synced, synced, keys)
                lost = lost - keys

    async def _search_from_tip(self, spec: PastRenders) -> Revisions | None:
        if tip := await spec.tip(self._baseline):
            await self._search(spec, tip, self._since(spec, tip), self._sought)
        return tip

    async def _search(self, spec: PastRenders, start: Revisions, since: Revisions, keys: Set[ObjectKey]) -> None:
        """With a chart and its values in two repositories, there is no telling which of them changed first.

        So once one has gone back to where it had an object, the marks that each commit of the other makes count too.
        """
        for found, its_keys in (await self._walk(spec, start, since, keys)).items():
            places = zip(found, start, since, strict=True)
            others = tuple(bound if bound and at == first else at for at, first, bound in places)
            if found not in (start, others):
                await self._walk(spec, found, others, its_keys, stops_when_found=False)

    async def _walk(
        self,
        spec: PastRenders,
        start: Revisions,
        since: Revisions,
        among: Set[ObjectKey],
        *,
        stops_when_found: bool = True,
    ) -> dict[Revisions, set[ObjectKey]]:
        """Goes back on each side of a merge, and in each repository. Returns where the objects were found.

        Several repositories go back together only as a last resort, since there are so many combinations.
        """
        asked: dict[Revisions, set[ObjectKey]] = defaultdict(set)
        found: dict[Revisions, set[ObjectKey]] = defaultdict(set)
        queue, last_resort = deque([(start, set(among))]), deque[tuple[Revisions, set[ObjectKey]]]()
        while queue or last_resort:
            is_last_resort = not queue
            revisions, keys = (last_resort if is_last_resort else queue).popleft()
            if not (keys := keys.difference(asked[revisions], self._found if is_last_resort else ())):
                continue
            asked[revisions] |= keys
            if revisions != start and revisions not in spec.outcomes and len(spec.outcomes) > MOST_CHANGES:
                self._doubt(keys - self._found.keys(), because(Code.LONG_HISTORY, MOST_CHANGES))
                continue
            if isinstance(outcome := await spec.render(revisions), RenderSummary):
                for key in keys & outcome.annotations.keys():
                    self._found.setdefault(key, []).extend(outcome.annotations[key])
                    found[revisions].add(key)
                keys = keys - outcome.annotations.keys() if stops_when_found else keys
            for earlier in await self._step_back(spec, revisions, since, keys) if keys else ():
                moved = set(earlier) - set(start)
                (queue if len(moved) <= 1 else last_resort).append((earlier, keys))
        return found

    async def _step_back(
        self, spec: PastRenders, revisions: Revisions, since: Revisions, keys: Set[ObjectKey]
    ) -> list[Revisions]:
        """A commit that does not render is passed over, unless it may render at another time or spells a mark."""
        outcome = spec.outcomes[revisions]
        if isinstance(outcome, RepositoryUnavailableError | ProcessError):
            self._doubt(keys, _unreadable(revisions, outcome))
            return []
        is_broken = isinstance(outcome, LockstepError)
        if is_broken and self._baseline and spec is self._baseline_spec and revisions == self._baseline.revisions:
            return []  # it did render once, so nothing older would now
        any_file = any(summary.took_whole_commit for each in self._specs for summary in each.rendered.values())
        try:
            earlier = await self._renders.earlier(spec.request, revisions, since, any_file=any_file)
            for before in (earlier or [since]) if is_broken else ():
                if _MAY_MARK.search(await self._renders.added_lines(spec.request, revisions, before)):
                    self._doubt(keys, _unreadable(revisions, outcome))
        except LockstepError as error:
            self._doubt(keys, _unreadable(revisions, spec.raise_if_transient(error)))
            return []
        for each, is_committed in earlier.items():
            self._uncommitted |= set() if is_committed else set(each) - set(revisions)
        if is_broken:
            broken = spec.broken.setdefault(revisions, BrokenRevision())
            broken.earlier.update(earlier)
            broken.sought.update(keys)
        return list(earlier)

    def _spec(self, sources: Sources, namespace: str = "") -> PastRenders:
        context = self._reader.context
        placement = replace(context.placement, namespace=namespace or context.placement.namespace)
        for spec in self._specs:
            if spec.sources.same_as(sources) and spec.reader.context.placement == placement:
                return spec
        reader = replace(self._reader, context=replace(context, placement=placement))
        self._specs.append(PastRenders(reader, self._renders, sources, self._sought))
        return self._specs[-1]

    def _doubt(self, keys: Iterable[ObjectKey], reason: Reason) -> None:
        self._doubts = {key: [reason] for key in keys} | self._doubts

    def _drop_doubts(self, keys: Iterable[ObjectKey]) -> None:
        for key in keys:
            self._doubts.pop(key, None)

    def _since(self, spec: PastRenders, revisions: Revisions) -> Revisions:
        """Where the baseline had each source's repository. One that it did not have has no past in this app."""
        if (baseline := self._baseline) is None or not all(revisions):  # such as a checkout
            return revisions
        if baseline.sources.same_as(spec.sources):
            return baseline.revisions
        pairs = enumerate(zip(spec.sources.items, revisions, strict=True))
        return tuple(baseline.revision_of(source, index) or own for index, (source, own) in pairs)


def _may_apply_mark(text: str, keys: Set[ObjectKey], *, is_manifest: bool) -> bool:
    """A manifest marks only its own objects, whose names an overlay may extend."""
    if not _MARK.search(text):
        return False
    return not is_manifest or any(name in key.name for name in names_in(text) for key in keys)


def _unreadable(revisions: Revisions, error: object) -> Reason:
    return because(Code.UNREADABLE_HISTORY, ", ".join(revision[:12] for revision in revisions), error)
