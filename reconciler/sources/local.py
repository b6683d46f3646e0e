"""Renders sources from folders on this machine, as the service would from their commits."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import anyio
import msgspec
from anyio import to_thread

from reconciler.model.errors import InvalidSpecError, LockstepError
from reconciler.model.objects import Obj, dig
from reconciler.model.render import RenderRequest
from reconciler.model.repo_urls import normalize, redacted
from reconciler.sources import process
from reconciler.sources.charts.store import ChartStore
from reconciler.sources.credentials import Credentials
from reconciler.sources.options import MIB, RenderOptions
from reconciler.sources.specs import check_sources, is_only_ref, is_packaged
from reconciler.sources.tools import paths
from reconciler.sources.tools.context import Context, Recipe
from reconciler.sources.tools.detect import prepare
from reconciler.sources.tools.toolbox import ToolError
from reconciler.sources.tree import FolderTree, export
from reconciler.sources.yamlread import read_documents

_SERVICE_NAMESPACE = "argocd"


@dataclass(frozen=True)
class Checkouts:
    """Where the Git repositories of an app are on this machine."""

    main: Path  # stands for the one repository that `by_url` does not name
    by_url: Mapping[str, Path] = field(default_factory=dict)
    revision: str | None = None  # for the build environment; by default each work tree's HEAD
    extra_refs: Mapping[str, Path] = field(default_factory=dict)  # folders for `$ref` that no source declares

    def folders(self, sources: tuple[Obj, ...]) -> dict[str, Path]:
        """By `repoURL`."""
        known = {normalize(url): folder for url, folder in self.by_url.items()}
        urls = [source["repoURL"] for source in sources if not is_packaged(source)]
        if len(others := {normalize(url): url for url in urls if normalize(url) not in known}) > 1:
            listed = " and ".join(map(redacted, others.values()))
            raise InvalidSpecError(f"the app reads {listed}; say where all but one are with --repo URL=DIR")
        return {url: known.get(normalize(url), self.main) for url in urls}


class WorkTree(FolderTree):
    """A listing of the whole has only what a commit of the folder would hold."""

    async def files(self, path: str) -> Sequence[str]:
        if path:
            return await super().files(path)
        found: set[str] = set()
        for each in await _unignored(self.root):
            place = self.root / each
            found.update([each] if place.is_symlink() or place.is_file() else await super().files(each))
        return sorted(found)


def repository_root(folder: Path) -> Path:
    """The enclosing Git work tree, or else the folder itself."""
    folder = folder.resolve()
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder)


def request_for_folder(folder: Path, root: Path) -> RenderRequest:
    """An app of one source, named after the folder."""
    folder, root = folder.resolve(), root.resolve()
    if not folder.is_relative_to(root):
        raise LockstepError(f"{folder} is not inside the repository root {root}")
    name = re.sub(r"[^a-z0-9]+", "-", folder.name.lower())[:53].strip("-") or "app"
    source = {"repoURL": root.as_uri(), "path": folder.relative_to(root).as_posix(), "targetRevision": "HEAD"}
    return RenderRequest(name, name, "default", "default", (source,))


def request_for_application(application: Obj) -> RenderRequest:
    def text(*path: str) -> str:
        return str(dig(application, *path) or "")

    sources = dig(application, "spec", "sources") or [dig(application, "spec", "source")]
    if not isinstance(sources, list) or sources == [None]:
        raise InvalidSpecError("the Application has neither spec.source nor a list in spec.sources")
    check_sources(sources)
    name, namespace = text("metadata", "name") or "app", text("metadata", "namespace")
    instance = name if namespace in ("", _SERVICE_NAMESPACE) else f"{namespace}_{name}"
    project = text("spec", "project") or "default"
    return RenderRequest(name, instance, project, text("spec", "destination", "namespace"), tuple(sources))


def read_file(file: Path) -> list[Any]:
    """Its YAML or JSON documents."""
    try:
        return [value for value, _ in read_documents(file.read_bytes(), str(file))]
    except OSError as error:
        raise LockstepError(f"cannot read {file}: {error.strerror}") from None


def read_object(file: Path, kind: str) -> Obj:
    """The one object of that kind in a file."""
    found: list[Obj] = [value for value in read_file(file) if dig(value, "kind") == kind]
    if len(found) != 1:
        raise LockstepError(f"{file} must hold one {kind}, but has {len(found)}")
    return found[0]


async def render_local(
    request: RenderRequest, checkouts: Checkouts, options: RenderOptions, warn: Callable[[str], object] = lambda _: None
) -> list[Obj]:
    """Git sources are read from the folders, which are never changed. Charts are downloaded, without credentials."""
    check_sources(request.sources)
    folders = checkouts.folders(request.sources)
    async with AsyncExitStack() as stack:
        work = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lockstep-render-")))
        charts = await stack.enter_async_context(ChartStore(work / "charts", Credentials))
        opened = []
        for source in request.sources:
            if is_packaged(source):
                revision = await charts.resolve(source, request.project, anyio.current_time())
                folder, _ = await stack.enter_async_context(charts.open(source, request.project, revision))
            else:
                folder = folders[source["repoURL"]]
                revision = checkouts.revision or (await _git(folder, "rev-parse", "HEAD") or "").strip()
            opened.append((source, FolderTree(folder), revision))
        refs = {name: FolderTree(folder) for name, folder in checkouts.extra_refs.items()}
        refs |= {source["ref"]: tree for source, tree, _ in opened if source.get("ref") and not source.get("chart")}
        objects: list[Obj] = []
        for source, tree, revision in opened:
            if not is_only_ref(source):
                recipe = await prepare(source, Context(request, revision, tree, refs, options, charts), warn)
                objects += map(msgspec.json.decode, await _generate(recipe, source, tree, refs, work))
    return objects


async def _generate(
    recipe: Recipe, source: Obj, tree: FolderTree, refs: dict[str, FolderTree], work: Path
) -> list[bytes]:
    inputs, top = recipe.inputs, Path(tempfile.mkdtemp(dir=work))
    exported = {name: top / f"ref-{index}" for index, name in enumerate(inputs.ref_paths)}
    for name, destination in exported.items():
        await to_thread.run_sync(export, refs[name], inputs.ref_paths[name], destination)
    if inputs.paths is not None:
        linked = await to_thread.run_sync(export, tree, inputs.paths, top / "part")
        try:
            return await recipe.generate(top / "part", exported, Path(tempfile.mkdtemp(dir=top)))
        except ToolError:
            # Behind a symlink to a folder, `..` leads elsewhere than the recipe thought.
            if not linked:
                raise
    everything = [*await _unignored(tree.root), *(inputs.paths or ())]
    if not source.get("chart") and (own := paths.join("", source.get("path") or "")):
        everything.append(own)
    await to_thread.run_sync(export, tree, everything, top / "whole")
    return await recipe.generate(top / "whole", exported, Path(tempfile.mkdtemp(dir=top)))


async def _unignored(root: Path) -> list[str]:
    """What a commit could hold, which spares copying build output and virtual environments."""
    listing = await _git(root, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    return [""] if listing is None else [path.rstrip("/") for path in listing.split("\0") if path]


async def _git(root: Path, *arguments: str) -> str | None:
    """None where the folder is no work tree, or git has no answer."""
    if not (root / ".git").exists() or not shutil.which("git"):
        return None
    argv = ["git", "-c", "core.fsmonitor=false", *arguments]
    env = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
    done = await process.run(argv, cwd=root, env=env, timeout=60, max_output=100 * MIB)
    return os.fsdecode(done.stdout) if done.returncode == 0 else None
