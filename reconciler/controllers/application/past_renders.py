"""What an app's revisions render to, under its spec as it is or as it once was."""

from collections.abc import AsyncIterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import anyio

from reconciler.cluster.direct_reader import DirectReader
from reconciler.cluster.observe import Rendered
from reconciler.controllers.application.verifier import Renders, Revisions, render_afresh
from reconciler.deletion.baseline import IN_A_ROW, Baseline
from reconciler.diff.desired import Desired
from reconciler.kube.errors import KubeError
from reconciler.model.annotations import SyncAnnotations
from reconciler.model.application import Sources
from reconciler.model.errors import LockstepError, RepositoryUnavailableError, RevisionNotFoundError
from reconciler.model.objects import GroupKind, ObjectKey
from reconciler.model.render import Render, RenderRequest
from reconciler.model.repo_urls import normalize, repository_of


class RenderSummary(NamedTuple):
    """All that is kept of a render, since there may be many."""

    keys: frozenset[ObjectKey]
    annotations: Mapping[ObjectKey, Sequence[SyncAnnotations]]  # of the objects sought that it has
    took_whole_commit: bool


@dataclass
class BrokenRevision:
    earlier: set[Revisions] = field(default_factory=set)
    sought: set[ObjectKey] = field(default_factory=set)  # no later render has these


@dataclass
class PastRenders:
    """Of one spec: sources and a destination. Raises LockstepError for trouble that says nothing about a commit."""

    reader: DirectReader
    renders: Renders
    sources: Sources
    sought: Set[ObjectKey]
    outcomes: dict[Revisions, RenderSummary | LockstepError] = field(
        default_factory=dict
    )  # under (), why there is no tip
    broken: dict[Revisions, BrokenRevision] = field(default_factory=dict)

    @property
    def request(self) -> RenderRequest:
        return self.reader.request_for(self.sources)

    @property
    def rendered(self) -> dict[Revisions, RenderSummary]:
        return {at: outcome for at, outcome in self.outcomes.items() if isinstance(outcome, RenderSummary)}

    async def render(self, revisions: Revisions) -> RenderSummary | LockstepError:
        if revisions not in self.outcomes:
            try:
                renders = [each async for each in self._afresh(revisions)]
                self.record(revisions, [each.desired for each in renders], renders[0].render)
            except LockstepError as error:
                self.outcomes[revisions] = self.raise_if_transient(error)
        return self.outcomes[revisions]

    def record(self, revisions: Revisions, renders: Sequence[Desired], example: Render) -> None:
        annotations: dict[ObjectKey, list[SyncAnnotations]] = {}
        for manifests in (each.manifests for each in renders):
            for key in self.sought & manifests.keys():
                annotations.setdefault(key, []).append(manifests[key].annotations)
        self.outcomes[revisions] = RenderSummary(
            frozenset().union(*(each.resources for each in renders)),
            annotations,
            any(source.took_whole_commit for source in example.sources),
        )

    async def kinds_with_random_names(self, revisions: Revisions) -> set[GroupKind]:
        """Compares the render in hand with a new one."""
        first, second = self.outcomes.pop(revisions), await self.render(revisions)
        if isinstance(first, RenderSummary) and isinstance(second, RenderSummary):
            return {key.group_kind for key in first.keys ^ second.keys}
        return set()

    async def tip(self, baseline: Baseline | None) -> Revisions | None:
        """None if the sources lead nowhere."""
        try:
            self.reader.context.check_sources(self.sources)
            return await self._resolve(baseline)
        except LockstepError as error:
            self.outcomes[()] = self.raise_if_transient(error)
            return None

    def back_to_a_render(self, start: Revisions) -> list[Revisions]:
        """`start`, and those before it up to the first on each side that is not broken."""
        passed = [start]
        for revisions in passed:
            if revisions in self.broken:
                passed += sorted(self.broken[revisions].earlier.difference(passed))
        return passed

    def raise_if_transient(self, error: LockstepError) -> LockstepError:
        """Returns any other. A repository that the app has left, or that an old commit names, may be gone."""
        in_use = set(map(repository_of, self.reader.app.sources.items))
        is_outage = isinstance(error, RepositoryUnavailableError) and normalize(error.git_url) in in_use
        if is_outage or (isinstance(error, KubeError) and error.transient):
            raise error
        return error

    async def _resolve(self, baseline: Baseline | None) -> Revisions:
        """A source whose branch is gone stays at the baseline, since the others may have moved on."""
        resolve = partial(self.renders.resolve, self.request, not_before=anyio.current_time())
        try:
            return await resolve()
        except RevisionNotFoundError:
            if not (baseline and baseline.sources.same_as(self.sources)):
                raise
        tip = baseline.revisions
        for index in range(len(tip)):
            with suppress(RevisionNotFoundError):
                tip = await resolve(revisions=(*tip[:index], "", *tip[index + 1 :]))
        return tip

    async def _afresh(self, revisions: Revisions) -> AsyncIterator[Rendered]:
        """A partial render would hide a mark, so no cache is read, and a plugin gets several tries."""
        self.reader.context.check_sources(self.sources)
        for _ in range(IN_A_ROW):
            yield (rendered := await render_afresh(self.reader, self.renders, self.sources, revisions))
            if not rendered.uses_plugin or all(map(rendered.desired.mentions, self.sought)):
                return
