"""Renders the baseline and then the synced revision again, past every cache, for `deletion.baseline` to judge."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from reconciler.cluster.direct_reader import DirectReader
from reconciler.cluster.observe import Rendered
from reconciler.deletion.baseline import Baseline, Verification, differ_only_in_revision
from reconciler.kube.errors import KubeError
from reconciler.model.application import Sources
from reconciler.model.errors import LockstepError, RepositoryUnavailableError
from reconciler.model.objects import Obj, ObjectKey
from reconciler.model.render import Render, RenderRequest, Templating

Revisions = tuple[str, ...]


class Renders(Protocol):
    """The methods of a Renderer that the evidence for a deletion takes."""

    async def resolve(
        self, request: RenderRequest, *, not_before: float, revisions: Sequence[str] = ()
    ) -> Revisions: ...

    async def render(
        self, request: RenderRequest, revisions: Sequence[str], *, fresh: bool = False, store: bool = True
    ) -> Render: ...

    async def folder_id(self, request: RenderRequest, source: Obj, revision: str) -> object: ...

    async def earlier(
        self, request: RenderRequest, revisions: Revisions, since: Revisions, *, any_file: bool
    ) -> Mapping[Revisions, bool]: ...

    async def added_lines(
        self, request: RenderRequest, revisions: Revisions, since: Revisions, *, or_removed: bool = False
    ) -> str: ...

    async def templating(self, request: RenderRequest, revisions: Revisions) -> Templating: ...

    async def input_texts(
        self, request: RenderRequest, revisions: Revisions, since: Revisions
    ) -> list[tuple[str, bool]]: ...


@dataclass(frozen=True)
class Verifier:
    reader: DirectReader
    renders: Renders
    synced: Rendered
    load_baseline: Callable[[], Awaitable[Baseline | None]]

    async def verify(self, keys: Sequence[ObjectKey], times: int, *, again: bool) -> tuple[Verification, Render]:
        """Also gives the second render. Without `again`, a second render is taken to agree with the first."""
        sources, render, desired = self.synced.sources, self.synced.render, self.synced.desired
        found = await self._with_baseline(Verification.assumed(desired, sources), times)
        differing = None
        # After the baseline, which then shows that a fault was over before these began.
        for _ in range(times if again else 0):
            try:
                second = await render_afresh(self.reader, self.renders, sources, render.revisions)
                render, found = second.render, replace(found, second=second.desired)
            except LockstepError as error:
                return replace(found, second=str(error)), render
            if found.disproof(keys):
                return found, render
            if not found.renders_agree:  # a person can overrule that, so the search for the objects goes on
                differing = differing or (found, render)
        return differing or (found, render)

    async def _with_baseline(self, found: Verification, times: int) -> Verification:
        baseline = None
        try:
            if (baseline := await self.load_baseline()) is None:
                return found
            self.reader.context.check_sources(baseline.sources)
            for _ in range(times):
                again = await render_afresh(self.reader, self.renders, baseline.sources, baseline.revisions)
                if baseline.doubt(again.desired):
                    break
            render = again.render
            unchanged = {
                index for index in range(len(render.sources)) if await self._is_unchanged(baseline, render, index)
            }
        except LockstepError as error:
            # An outage may pass, but a repository that the app has left may be gone for good.
            is_still_used = baseline is not None and _urls(baseline.sources) <= _urls(self.synced.sources)
            if isinstance(error, RepositoryUnavailableError) and is_still_used:
                raise
            if isinstance(error, KubeError) and error.transient:
                raise
            return replace(found, baseline=baseline, baseline_render=str(error))
        return replace(found, baseline=baseline, baseline_render=again.desired, unchanged_plugins=unchanged)

    async def _is_unchanged(self, baseline: Baseline, render: Render, index: int) -> bool:
        """Whether this source of the baseline is a plugin that gets the same folder and parameters now."""
        if render.sources[index].source_type != "Plugin":
            return False
        before, sources, now = baseline.sources.items[index], self.synced.sources, self.synced.render
        request = self.reader.request_for(sources)
        for source, revision in zip(sources.items, now.revisions, strict=False):
            if revision and differ_only_in_revision(source, before):
                earlier = await self.renders.folder_id(request, source, baseline.revisions[index])
                return earlier == await self.renders.folder_id(request, source, revision)
        return False


async def render_afresh(reader: DirectReader, renders: Renders, sources: Sources, revisions: Sequence[str]) -> Rendered:
    render = await renders.render(reader.request_for(sources), revisions, fresh=True, store=False)
    return await reader.prepare(sources, render)


def _urls(sources: Sources) -> set[str]:
    return {source.get("repoURL", "") for source in sources.items}
