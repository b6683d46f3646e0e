"""Resolves an Application's revisions, and renders its sources through the manifest cache.

A render is complete or it is an error: if one source fails, no objects are returned, so nothing is pruned because of
it. Apps that need the same render at the same time share one run of the tool.

Memory is bounded by the number of renders times the output that each may hold. A tool that writes more is stopped and
runs again with the full limit, and only one such render runs at a time.
"""

import posixpath
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Self, TypeVar

import anyio
import structlog

from cache.manifests import CachedRender, ManifestCache
from queues.tasks import background_tasks
from reconciler.model.errors import InvalidSpecError, LockstepError, RenderError, RepositoryUnavailableError
from reconciler.model.objects import Obj
from reconciler.model.render import Render, RenderRequest, SourceRender, Templating
from reconciler.model.repo_urls import repository_of
from reconciler.sources.charts.store import ChartStore
from reconciler.sources.credentials import Credentials
from reconciler.sources.git.clone import DamagedCloneError
from reconciler.sources.git.github_app import AppTokens
from reconciler.sources.git.history import CommitRange
from reconciler.sources.git.network import Network, Observer
from reconciler.sources.git.store import Clones, GitStore
from reconciler.sources.job import Content, Job, PackageTree
from reconciler.sources.options import MIB, Limits, RenderOptions
from reconciler.sources.process import OutputLimitError, ProcessError
from reconciler.sources.remote.client import RemoteToolbox
from reconciler.sources.singleflight import SingleFlight
from reconciler.sources.slots import Ceiling, Slots, SlotsPerGroup
from reconciler.sources.specs import check_sources, is_only_ref, is_packaged
from reconciler.sources.tools.context import Context, Inputs, Recipe
from reconciler.sources.tools.detect import prepare
from reconciler.sources.tools.directory import DirectoryRecipe
from reconciler.sources.tools.own_chart import OwnChart
from reconciler.sources.tools.plugin import PluginRecipe
from reconciler.sources.tools.toolbox import LocalToolbox
from reconciler.sources.tree import Tree
from reconciler.sources.workspace import claim_workspace
from reconciler.sources.yamlread import decode

log = structlog.get_logger()

T = TypeVar("T")

MAX_RENDERS = 48
MAX_RENDERS_PER_REPOSITORY = 12
RESERVED_RENDERS = 24  # of MAX_RENDERS, for repositories that have none running
USUAL_OUTPUT = 8 * MIB
_BEGUN_PER_REPOSITORY = 64  # a render that has begun takes 20 KB while it waits for a slot, and thousands may wait


@dataclass
class RendererStats:
    ls_remotes: int = 0
    fetches: int = 0
    renders: int = 0  # runs of a tool on one source
    cache_hits: int = 0


class Renderer(anyio.AsyncContextManagerMixin):
    """Raises InvalidSpecError for a malformed source, RepositoryUnavailableError, and RenderError for all else."""

    def __init__(
        self,
        cache: ManifestCache,
        work_dir: Path,
        options: RenderOptions,
        *,
        observer: Observer | None = None,
        limits: Limits | None = None,
        remote: Path | None = None,
    ) -> None:
        """`remote` is the socket of a `lockstep renderer`, which then runs the tools."""
        self.stats = RendererStats()
        self._cache = cache
        self._work_dir = work_dir
        self._options = options
        self._credentials = Credentials()
        self._observer = observer
        self._limits = limits or Limits()
        self._slots = Slots(self._limits.renders, self._limits.slot_grace_period)
        self._ceiling = Ceiling(MAX_RENDERS, MAX_RENDERS_PER_REPOSITORY, RESERVED_RENDERS)
        self._large_renders = Ceiling(1, 1)
        self._begun = SlotsPerGroup(_BEGUN_PER_REPOSITORY, self._limits.slot_grace_period)
        self._toolbox = RemoteToolbox(remote, self._limits.renderer_timeout) if remote else LocalToolbox()

    @asynccontextmanager
    async def __asynccontextmanager__(self) -> AsyncIterator[Self]:
        async with AsyncExitStack() as stack:
            self._workspace = await stack.enter_async_context(claim_workspace(self._work_dir))
            self._charts = await stack.enter_async_context(
                ChartStore(self._workspace.charts, lambda: self._credentials)
            )
            after_tasks = await stack.enter_async_context(AsyncExitStack())
            tasks = await stack.enter_async_context(background_tasks())
            self._singleflight = SingleFlight(tasks)
            self._app_tokens = AppTokens(self._singleflight)
            network = Network(self._workspace, self._app_tokens, self._limits, self._observe)
            clones = Clones(self._workspace, network, self._singleflight, self._limits.clone_bytes)
            after_tasks.push_async_callback(clones.close)
            tasks.start_soon(clones.evict_forever)
            self._git = GitStore(clones, lambda: self._credentials, self._limits.export_bytes)
            yield self

    def configure(self, *, options: RenderOptions | None = None, credentials: Credentials | None = None) -> None:
        self._options = options or self._options
        self._credentials = credentials or self._credentials

    async def resolve(
        self, request: RenderRequest, *, not_before: float, revisions: Sequence[str] = (), prefetch: bool = False
    ) -> tuple[str, ...]:
        """One commit, chart version or digest for each source.

        An entry of `revisions`, unless empty, takes the place of that source's targetRevision. A remote listing
        that started at or after `not_before`, on anyio's clock, is reused. So is the failure of a Git listing,
        whereas that of a chart repository or a registry goes only to the callers that were waiting for it.
        `prefetch` says that a push is likely, so that a fetch is worth starting at once.
        """
        with self._redacted_errors():
            check_sources(request.sources)
            resolved, failures = [], []
            for source, override in zip_longest(request.sources, revisions[: len(request.sources)]):
                find = self._charts.resolve if is_packaged(source) else partial(self._git.resolve, prefetch=prefetch)
                wanted = source | {"targetRevision": override} if override else source
                try:
                    resolved.append(await _retry_if_damaged(partial(find, wanted, request.project, not_before)))
                except RepositoryUnavailableError:
                    raise
                except RenderError as error:  # it must not hide the outage of a later source, which holds deletions
                    failures.append(error)
            if failures:
                raise failures[0]
            return tuple(resolved)

    async def render(
        self, request: RenderRequest, revisions: Sequence[str], *, fresh: bool = False, store: bool = True
    ) -> Render:
        """`revisions` come from `resolve`. A `fresh` render reads no cache and shares no render in flight."""
        with self._redacted_errors():
            check_sources(request.sources)
            if len(revisions) != len(request.sources):
                raise InvalidSpecError(f"{len(revisions)} revisions were given for {len(request.sources)} sources")
            async with self._begun.take(request.sources[0]["repoURL"]):
                return await _retry_if_damaged(partial(self._render, request, revisions, fresh, store))

    async def locate(
        self, request: RenderRequest, revisions: Sequence[str], api_version: str, kind: str, name: str
    ) -> str:
        """`path/file.yaml:LINE` for an object of a directory source, or else "". Never raises, and runs no tool."""
        # Where several sources have the object, the last one counts.
        for source, revision in reversed(list(zip(request.sources, revisions, strict=False))):
            try:
                if place := await self._locate(request, source, revision, (api_version, kind, name)):
                    return place
            except Exception as error:  # this only adorns the message of another failure
                log.debug("an object's file was not found", app=request.app_name, error=type(error).__name__)
        return ""

    async def _locate(self, request: RenderRequest, source: Obj, revision: str, wanted: tuple[str, str, str]) -> str:
        if is_only_ref(source) or source.get("chart"):
            return ""
        async with self._open(source, request, revision) as content:
            recipe: object = await self._prepare(request, source, revision, content, {})
            if isinstance(recipe, PluginRecipe) and recipe.may_decline:
                recipe = recipe.otherwise
            place = await recipe.locate(*wanted) if isinstance(recipe, DirectoryRecipe) else ""
        return place.encode(errors="replace").decode()

    async def folder_id(self, request: RenderRequest, source: Obj, revision: str) -> object:
        """Equal for two revisions if the files under the source's path are."""
        with self._redacted_errors():
            async with self._open(source, request, revision) as content:
                return await content.identify(frozenset({path}) if (path := _folder_of(source)) else None)

    async def earlier(
        self, request: RenderRequest, revisions: tuple[str, ...], since: tuple[str, ...], *, any_file: bool
    ) -> dict[tuple[str, ...], bool]:
        """The revisions from before the last change to what the render reads, for each repository and side of a merge.

        A chart goes back to the previous version in its range. None is older than `since`, where "" sets no bound.
        Each maps to False if it is a commit that was made here, to show a submodule at a commit that was skipped.
        """
        changes = await self._ask_history(request, revisions, since, any_file, CommitRange.before_last_change)
        for index, (source, before, revision) in enumerate(zip(request.sources, since, revisions, strict=True)):
            if before != revision and is_packaged(source):
                with self._redacted_errors():
                    version = await self._charts.previous(source, request.project, revision, before)
                changes.append(([index], {version: True} if version else {}))
        return {
            tuple(parent if index in moved else revision for index, revision in enumerate(revisions)): is_committed
            for moved, parents in changes
            for parent, is_committed in parents.items()
        }

    async def added_lines(
        self, request: RenderRequest, revisions: tuple[str, ...], since: tuple[str, ...], *, or_removed: bool = False
    ) -> str:
        """In the files that either render reads. Where `since` is "", every line counts.

        A chart or an image that has changed counts as one line, with its version.
        """
        ask = partial(CommitRange.added_lines, or_removed=or_removed)
        changes = await self._ask_history(request, revisions, since, False, ask)
        moves = zip(request.sources, since, revisions, strict=True)
        versions = [f">{revision}" for source, before, revision in moves if before != revision and is_packaged(source)]
        return "\n".join([*(lines for _, lines in changes if lines), *versions])

    async def templating(self, request: RenderRequest, revisions: tuple[str, ...]) -> Templating:
        """The most that any source does. One whose files cannot be told or compared may do anything."""
        with self._redacted_errors():
            check_sources(request.sources)
            recipes = await self._recipes(request, revisions)
        sources = [source for source in request.sources if not is_only_ref(source)]
        if len(recipes) < len(sources) or any(map(is_packaged, sources)):
            return Templating.TEMPLATES
        return max((recipe.inputs.templating for recipe in recipes.values()), default=Templating.NONE)

    async def input_texts(
        self, request: RenderRequest, revisions: tuple[str, ...], since: tuple[str, ...]
    ) -> list[tuple[str, bool]]:
        """Of each file that Kustomize reads, with whether it is a mere manifest, and was one at `since` too."""
        texts = []
        with self._redacted_errors():
            before = await self._recipes(request, since)
            for index, recipe in (await self._recipes(request, revisions)).items():
                known = recipe.inputs.manifests & before[index].inputs.manifests if index in before else frozenset()
                async with self._open(request.sources[index], request, revisions[index]) as tree:
                    for path in recipe.inputs.paths or ():
                        texts.append((decode(await tree.read(path) or b"").content, path in known))
        return texts

    async def _ask_history(
        self,
        request: RenderRequest,
        revisions: tuple[str, ...],
        since: tuple[str, ...],
        any_file: bool,
        ask: Callable[[CommitRange], Awaitable[T]],
    ) -> list[tuple[list[int], T]]:
        """Sources at the same commit of one repository share an answer, which comes with their indices."""

        async def attempt() -> list[tuple[list[int], T]]:
            found = []
            read = [{""}] * len(revisions) if any_file else await self._paths_read(request, revisions, since)
            for (_, before, revision), indices in groups.items():
                if paths := frozenset().union(*(read[index] for index in indices)):
                    source = request.sources[indices[0]]
                    async with self._git.commit_range(source, request, before, revision, paths) as commits:
                        found.append((indices, await ask(commits)))
            return found

        with self._redacted_errors():
            check_sources(request.sources)
            groups: dict[tuple[str, str, str], list[int]] = {}
            for index, (source, before, revision) in enumerate(zip(request.sources, since, revisions, strict=True)):
                if before != revision and not is_packaged(source):
                    groups.setdefault((repository_of(source), before, revision), []).append(index)
            return await _retry_if_damaged(attempt) if groups else []

    async def _paths_read(self, request: RenderRequest, *candidates: tuple[str, ...]) -> list[set[str]]:
        """For each source, its folder and what else it reads at any of these revisions. "" is the whole repository."""
        read = [set() if is_only_ref(source) else {_folder_of(source)} for source in request.sources]
        by_ref = {source.get("ref"): paths for source, paths in zip(request.sources, read, strict=True)}
        for revisions in filter(all, candidates):
            for index, recipe in (await self._recipes(request, revisions)).items():
                inputs = _usual_inputs(recipe)
                read[index] |= {""} if inputs.paths is None else inputs.paths
                for name, files in inputs.ref_paths.items():
                    by_ref[name] |= files
        return read

    async def _recipes(self, request: RenderRequest, revisions: tuple[str, ...]) -> dict[int, Recipe]:
        """By the index of the source, up to the first that is too broken to have one."""
        recipes = {}
        with suppress(RenderError, InvalidSpecError):
            async with self._open_all(request, revisions, fresh=False) as (contents, refs):
                for index, (source, revision) in enumerate(zip(request.sources, revisions, strict=True)):
                    if not is_only_ref(source):
                        recipes[index] = await self._prepare(request, source, revision, contents[index], refs)
        return recipes

    async def read_tree(
        self, request: RenderRequest, revision: str, read: Callable[[Tree], Awaitable[T]], *, fresh: bool
    ) -> T:
        """Lets `read` look at the files of the request's only source."""

        async def attempt() -> T:
            async with self._open(request.sources[0], request, revision, fresh) as tree:
                return await read(tree)

        with self._redacted_errors():
            return await _retry_if_damaged(attempt)

    async def subject(self, source: Obj, project: str, revision: str) -> str:
        """Of a commit, which is fetched if need be. Empty for a chart or an image."""
        with self._redacted_errors():
            check_sources((source,))
            if is_packaged(source):
                return ""
            return await _retry_if_damaged(partial(self._git.subject, source, project, revision))

    async def template_chart(self, chart: OwnChart) -> bytes:
        """The output of `helm template` for a chart that we made. Nothing is cached, and no message is masked."""

        async def run(max_output: int) -> bytes:
            options = replace(self._options, max_output=min(self._options.max_output, max_output))
            async with self._ceiling.take(""), self._slots.take(""), self._workspace.scratch() as folder:
                return await chart.template(folder, options, self._toolbox)

        with self._redacted_errors():
            with suppress(OutputLimitError):
                return await run(USUAL_OUTPUT)
            async with self._large_renders.take(""):
                return await run(self._options.max_output)

    async def distrust(self, render: Render) -> None:
        for source in render.sources:
            if source.cache_key:
                await self._cache.distrust(source.cache_key)

    async def _render(self, request: RenderRequest, revisions: Sequence[str], fresh: bool, store: bool) -> Render:
        async with self._open_all(request, revisions, fresh) as (contents, refs):
            rendered = []
            for index, (source, revision) in enumerate(zip(request.sources, revisions, strict=True)):
                if is_only_ref(source):
                    rendered.append(SourceRender(revision, "", ()))
                    continue
                make_recipe = partial(self._prepare, request, source, revision, contents[index], refs, fresh)
                recipe = await make_recipe()
                job = Job(request, source, revision, recipe, contents[index], refs)
                rendered.append(await self._cached_or_run(job, partial(make_recipe, large=True), fresh, store))
        return Render(tuple(rendered))

    @asynccontextmanager
    async def _open_all(
        self, request: RenderRequest, revisions: Sequence[str], fresh: bool
    ) -> AsyncIterator[tuple[list[Content], dict[str, Content]]]:
        """Each source's files, and those behind each `$ref`."""
        async with AsyncExitStack() as opened:
            contents = [
                await opened.enter_async_context(self._open(source, request, revision, fresh))
                for source, revision in zip(request.sources, revisions, strict=True)
            ]
            refs = {
                source["ref"]: content
                for source, content in zip(request.sources, contents, strict=True)
                if source.get("ref") and not source.get("chart")
            }
            yield contents, refs

    @asynccontextmanager
    async def _open(
        self, source: Obj, request: RenderRequest, revision: str, fresh: bool = False
    ) -> AsyncIterator[Content]:
        if is_packaged(source):
            async with self._charts.open(source, request.project, revision, fresh) as (folder, digest):
                yield PackageTree(folder, digest)
        else:
            async with self._git.open(source, request, revision, fresh) as tree:
                yield tree

    async def _prepare(
        self,
        request: RenderRequest,
        source: Obj,
        revision: str,
        tree: Content,
        refs: dict[str, Content],
        fresh: bool = False,
        *,
        large: bool = False,
    ) -> Recipe:
        def warn(problem: str) -> None:
            log.warning("A source is not read in full", app=request.app_name, problem=problem)

        options = self._options
        context = Context(
            request,
            revision,
            tree,
            refs,
            options if large else replace(options, max_output=min(options.max_output, USUAL_OUTPUT)),
            self._charts,
            toolbox=self._toolbox,
            credentials=self._credentials,
            app_tokens=self._app_tokens,
            fresh=fresh,
        )
        return await prepare(source, context, warn)

    async def _cached_or_run(
        self, job: Job, large_recipe: Callable[[], Awaitable[Recipe]], fresh: bool, store: bool
    ) -> SourceRender:
        narrow, whole = await job.key(whole=False), await job.key(whole=True)
        keys = (narrow,) if narrow == whole else (narrow, whole)

        async def produce() -> SourceRender:
            for key in () if fresh else keys:
                if cached := await self._cache.get(key):
                    self.stats.cache_hits += 1
                    return SourceRender(job.revision, cached.source_type, cached.manifests, key, key != narrow)
            with suppress(OutputLimitError):
                return await run(job)
            async with self._large_renders.take(job.source["repoURL"]):
                large = replace(job, recipe=await large_recipe())
                if await large.key(whole=False) != narrow:
                    raise RenderError("the source's settings or tool changed during the render")
                return await run(large)

        async def run(job: Job) -> SourceRender:
            key, manifests = await self._run(job, narrow, whole)
            for outdated in keys if fresh and store else ():
                await self._cache.delete(outdated)
            if store:
                await self._cache.put(key, CachedRender(job.recipe.source_type, manifests))
            return SourceRender(job.revision, job.recipe.source_type, manifests, key, key != narrow)

        if fresh:
            return await produce()
        # The outcome may come from the whole commit, so only apps that agree on all of it can share one.
        return replace(await self._singleflight.share((keys, store), produce), revision=job.revision)

    async def _run(self, job: Job, narrow: str, whole: str) -> tuple[str, tuple[bytes, ...]]:
        """An input that the recipe missed makes the tool fail. The second run has everything, and a key to match."""
        try:
            return narrow, await self._run_tool(job, whole=False)
        except RenderError as error:
            if narrow == whole or isinstance(error, ProcessError | RepositoryUnavailableError):
                raise
        manifests = await self._run_tool(job, whole=True)
        log.info("Rendered from the whole commit, so any commit renders it again", app=job.request.app_name)
        return whole, manifests

    async def _run_tool(self, job: Job, *, whole: bool) -> tuple[bytes, ...]:
        repository = job.source["repoURL"]
        async with self._ceiling.take(repository), self._slots.take(repository), self._workspace.scratch() as folder:
            self.stats.renders += 1
            return await job.run(folder, whole=whole)

    def _observe(self, repository: str, request_type: str, seconds: float) -> None:
        self.stats.ls_remotes += request_type == "ls-remote"
        self.stats.fetches += request_type == "fetch"
        if self._observer:
            self._observer(repository, request_type, seconds)

    @contextmanager
    def _redacted_errors(self) -> Iterator[None]:
        try:
            yield
        except LockstepError as error:
            # A file name that is not UTF-8 would make the message unfit for JSON.
            error.args = (self._credentials.redact(str(error)).encode(errors="replace").decode(),)
            raise
        except OSError as error:
            raise RenderError(f"cannot use the work folder {self._work_dir}: {error.strerror}") from error


def _folder_of(source: Obj) -> str:
    path = posixpath.normpath(source.get("path") or ".").strip("/")
    return "" if path == "." else path


def _usual_inputs(recipe: Recipe) -> Inputs:
    """A plugin is given the whole commit, but only a change in its folder explains what it drops."""
    if not isinstance(recipe, PluginRecipe):
        return recipe.inputs
    if recipe.may_decline and not isinstance(recipe.otherwise, LockstepError):
        return recipe.otherwise.inputs
    return replace(recipe.inputs, paths=frozenset())


async def _retry_if_damaged(work: Callable[[], Awaitable[T]]) -> T:
    for _ in range(3):  # a repository and its submodules may each have to be fetched anew
        with suppress(DamagedCloneError):
            return await work()
    raise RenderError("the repository's objects cannot be read, even from a new clone")
