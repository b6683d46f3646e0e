"""Renders an app for a preview: from its repositories, or from a folder on this machine."""

import os
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import anyio

from cache.manifests import open_manifest_cache
from reconciler.explain.user_settings import KnownSettings
from reconciler.manager.startup import private_cache_key
from reconciler.model.errors import LockstepError, RepositoryUnavailableError
from reconciler.model.objects import Obj
from reconciler.model.render import Render, RenderRequest, SourceRender, Templating, encode_manifests
from reconciler.model.repo_urls import normalize
from reconciler.sources import local, process
from reconciler.sources.credentials import Credentials
from reconciler.sources.git.command import MAX_OUTPUT, complaint
from reconciler.sources.git.remote import parse_address
from reconciler.sources.options import RenderOptions
from reconciler.sources.renderer import Renderer
from reconciler.sources.specs import is_only_ref, is_packaged

_CLONE_TIMEOUT = 300


@dataclass
class Rendering:
    renderer: Renderer
    clone_into: Path | None = None  # set where the repository Secrets are out of reach, so the user's Git may try
    clones: dict[str, str] = field(default_factory=dict)

    async def resolved(self, request: RenderRequest, revisions: Sequence[str]) -> Render:
        """`revisions` take the place of the sources' targets."""
        try:
            return await self._resolved(request, revisions)
        except RepositoryUnavailableError:
            if self.clone_into is None:
                raise
            for url in dict.fromkeys(git_urls(request.sources)):
                if url not in self.clones:
                    self.clones[url] = await _clone_as_user(url, self.clone_into / f"clone-{len(self.clones)}")
            return await self._resolved(request, revisions)

    async def _resolved(self, request: RenderRequest, revisions: Sequence[str]) -> Render:
        request = self._redirected(request)
        pinned = await self.renderer.resolve(request, not_before=anyio.current_time(), revisions=revisions)
        return await self.renderer.render(request, pinned)

    async def render(
        self, request: RenderRequest, revisions: Sequence[str], *, fresh: bool = False, store: bool = True
    ) -> Render:
        if self.clone_into and not self.clones:
            return await self.resolved(request, revisions)
        return await self.renderer.render(self._redirected(request), revisions, fresh=fresh, store=store)

    async def resolve(
        self, request: RenderRequest, *, not_before: float, revisions: Sequence[str] = ()
    ) -> tuple[str, ...]:
        return await self.renderer.resolve(self._redirected(request), not_before=not_before, revisions=revisions)

    async def earlier(
        self, request: RenderRequest, revisions: tuple[str, ...], since: tuple[str, ...], *, any_file: bool
    ) -> dict[tuple[str, ...], bool]:
        return await self.renderer.earlier(self._redirected(request), revisions, since, any_file=any_file)

    async def added_lines(
        self, request: RenderRequest, revisions: tuple[str, ...], since: tuple[str, ...], *, or_removed: bool = False
    ) -> str:
        return await self.renderer.added_lines(self._redirected(request), revisions, since, or_removed=or_removed)

    async def templating(self, request: RenderRequest, revisions: tuple[str, ...]) -> Templating:
        return await self.renderer.templating(self._redirected(request), revisions)

    async def input_texts(
        self, request: RenderRequest, revisions: tuple[str, ...], since: tuple[str, ...]
    ) -> list[tuple[str, bool]]:
        return await self.renderer.input_texts(self._redirected(request), revisions, since)

    async def folder_id(self, request: RenderRequest, source: Obj, revision: str) -> object:
        url = self.clones.get(source["repoURL"], source["repoURL"])
        return await self.renderer.folder_id(request, source | {"repoURL": url}, revision)

    def _redirected(self, request: RenderRequest) -> RenderRequest:
        urls = (self.clones.get(source["repoURL"], source["repoURL"]) for source in request.sources)
        sources = tuple(source | {"repoURL": url} for source, url in zip(request.sources, urls, strict=True))
        return replace(request, sources=sources)


@asynccontextmanager
async def open_rendering(renderer: Renderer | None, known: KnownSettings) -> AsyncIterator[Rendering]:
    """Without a renderer, one runs on this machine for as long as the block."""
    if renderer:
        yield Rendering(renderer)
        return
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lockstep-diff-")))
        cache = await stack.enter_async_context(open_manifest_cache(None, private_cache_key()))
        own = await stack.enter_async_context(Renderer(cache, folder / "work", known.settings.render))
        own.configure(credentials=known.settings.credentials)
        yield Rendering(own, None if known.has_secrets else folder)


async def _clone_as_user(url: str, folder: Path) -> str:
    """With the user's own configuration, credential helpers and SSH agent."""
    address = parse_address(url)
    env = {**os.environ, "GIT_TERMINAL_PROMPT": "0", "GIT_ALLOW_PROTOCOL": address.protocol}
    argv = ["git", "clone", "--quiet", "--mirror", "--", address.url, str(folder)]
    done = await process.run(argv, cwd=folder.parent, env=env, timeout=_CLONE_TIMEOUT, max_output=MAX_OUTPUT)
    if done.returncode:
        raise RepositoryUnavailableError(
            f"you may not read the repository Secrets, and your own Git cannot reach {address.url} either "
            f"({Credentials().redact(complaint(done))}): preview a checkout with --local"
        )
    return folder.as_uri()


async def render_folder(request: RenderRequest, folder: Path, options: RenderOptions) -> Render:
    """`folder` is a checkout of the app's repository or, for an app with one source, that source's folder."""
    if not folder.is_dir():
        raise LockstepError(f"{folder} is not a folder" if folder.exists() else f"the folder {folder} does not exist")
    if (count := len(set(map(normalize, git_urls(request.sources))))) != 1:
        raise LockstepError(f"a folder can stand for one Git repository, and the app reads {count}")
    root, sources = _located(folder.resolve(), request.sources)
    return await render_checkout(replace(request, sources=sources), root, options)


def checkout_around(folder: Path, sources: tuple[Obj, ...]) -> Path | None:
    """The root of the repository that `render_folder` reads. None for a source's folder that is in none."""
    root, located = _located(folder.resolve(), sources)
    return root if located == sources or (root / ".git").exists() else None


async def render_checkout(request: RenderRequest, root: Path, options: RenderOptions) -> Render:
    rendered, sources = [], request.sources
    # One by one, since the checks of a prune ask which source a loss comes from.
    for source in sources:
        if is_only_ref(source):
            rendered.append(SourceRender("", "", ()))
            continue
        refs = [_as_ref(other) for other in sources if other is not source and other.get("ref")]
        objects = await local.render_local(replace(request, sources=(source, *refs)), local.Checkouts(root), options)
        rendered.append(SourceRender("", "Local", encode_manifests(objects)))
    return Render(tuple(rendered))


def _located(folder: Path, sources: tuple[Obj, ...]) -> tuple[Path, tuple[Obj, ...]]:
    root, path = local.repository_root(folder), sources[0].get("path") or "."
    if len(sources) > 1:
        return root, sources
    if (folder / ".git").exists() or (Path(path).parts and (folder / path).is_dir()):
        return folder, sources
    return root, (sources[0] | {"path": folder.relative_to(root).as_posix()},)


def _as_ref(source: Obj) -> Obj:
    return {name: source[name] for name in ("repoURL", "targetRevision", "ref") if name in source}


def git_urls(sources: Sequence[Obj]) -> list[str]:
    return [source.get("repoURL") or "" for source in sources if not is_packaged(source)]


def spread_revision(sources: Sequence[Obj], revision: str) -> tuple[str, ...]:
    """One revision for each source, from what a user typed. An empty one keeps that source's target."""
    if not revision or len(sources) == 1:
        return (revision,) if revision else ()
    if len(listed := revision.split(",")) == len(sources):
        return tuple(each.strip() for each in listed)
    if len(listed) == 1 and len(set(map(normalize, git_urls(sources)))) == 1:
        return tuple("" if is_packaged(source) else revision for source in sources)
    raise LockstepError(
        f"the app has {len(sources)} sources: give a revision for each, with commas between (an empty one stays)"
    )
