"""One source of one app, ready to render: computes its cache key and runs its tool.

The tool is given only those files of the repository that the key covers. So a commit to another folder is a cache hit,
and a cached render cannot be out of date because of a file that the key missed.
"""

import hashlib
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import msgspec
from anyio import to_thread

from reconciler.model.errors import RenderError
from reconciler.model.objects import Obj
from reconciler.model.render import RenderRequest
from reconciler.sources.tools.context import Recipe
from reconciler.sources.tree import FolderTree, Tree

# Raise this when the same inputs may give other objects, so that an upgrade does not use older entries.
_KEY_FORMAT = 2


class Content(Tree, Protocol):
    """A tree that can be keyed and copied. No paths, None, means all of it."""

    async def identify(self, paths: frozenset[str] | None) -> object: ...

    async def export(self, paths: frozenset[str] | None, destination: Path) -> None: ...


class PackageTree(FolderTree):
    """An unpacked chart or OCI artifact, which is always taken whole."""

    def __init__(self, folder: Path, digest: str) -> None:
        super().__init__(folder)
        self._digest = digest

    async def identify(self, paths: frozenset[str] | None) -> object:
        return self._digest

    async def export(self, paths: frozenset[str] | None, destination: Path) -> None:
        try:
            await to_thread.run_sync(lambda: shutil.copytree(self.root, destination, symlinks=True))
        except OSError as error:
            raise RenderError(f"cannot copy the chart: {error}") from None


@dataclass(frozen=True)
class Job:
    """With `whole`, a method takes all of each tree, and not only the paths that the recipe expects to read."""

    request: RenderRequest
    source: Obj
    revision: str
    recipe: Recipe
    content: Content
    refs: Mapping[str, Content]

    async def key(self, *, whole: bool) -> str:
        inputs = self.recipe.inputs
        trees = [(name, await content.identify(paths)) for name, content, paths in self._parts(whole)]
        # A plugin is told the commit. For a package, `trees` says it all.
        commit = self.revision if inputs.paths is None and not isinstance(self.content, PackageTree) else ""
        # Dependencies are fetched with the project's credentials, so projects share no entries.
        scope = (self.request.project, self.request.permitted_repos)
        spec = {name: value for name, value in self.source.items() if name != "targetRevision"}
        rest = msgspec.json.encode((scope, spec, inputs.fingerprint), order="sorted")
        return hashlib.sha256(ascii((_KEY_FORMAT, commit, trees)).encode() + rest).hexdigest()

    async def run(self, folder: Path, *, whole: bool) -> tuple[bytes, ...]:
        exports = {}
        for name, content, paths in self._parts(whole):
            exports[name] = folder / (f"ref-{name}" if name else "source")
            await content.export(paths, exports[name])
        (scratch := folder / "scratch").mkdir()
        return tuple(await self.recipe.generate(exports.pop(""), exports, scratch))

    def _parts(self, whole: bool) -> list[tuple[str, Content, frozenset[str] | None]]:
        inputs = self.recipe.inputs
        parts = [("", self.content, inputs.paths)]
        parts += [(name, self.refs[name], inputs.ref_paths[name]) for name in sorted(inputs.ref_paths)]
        return [(name, content, None if whole else paths) for name, content, paths in parts]
