"""One commit with its submodules as a `Tree` of files, read without a checkout.

Symlinks are followed in memory as the operating system would follow them. A commit with one that leads outside the
repository is refused, so no tool can be made to read a file of the machine.
"""

import os
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from anyio import to_thread
from anyio.lowlevel import checkpoint

from reconciler.model.errors import RenderError
from reconciler.sources.git.clone import EXECUTABLE, FOLDER, MAX_FILES, SUBMODULE, SYMLINK, Commit, Entry, Memo
from reconciler.sources.git.remote import Remote
from reconciler.sources.git.repository import Repository

_LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\n"
MAX_PATH_DEPTH = 100
_MAX_HOPS = 40  # as in Linux
_BATCH_BYTES = 4 << 20


@dataclass(frozen=True, eq=False)
class Mount:
    """The commit of the repository itself, or of one submodule."""

    repository: Repository
    remote: Remote
    revision: str
    commit: Commit

    async def expand(self, content: bytes) -> bytes:
        if self.remote.access.enable_lfs and len(content) < 1024 and content.startswith(_LFS_POINTER):
            return await self.repository.large_file(self.remote, content)
        return content


class _Node(NamedTuple):
    mode: str  # SUBMODULE only for one that is not mounted, which is an empty folder
    oid: str
    mount: Mount

    @property
    def is_folder(self) -> bool:
        return self.mode in (FOLDER, SUBMODULE)


class GitTree:
    def __init__(self, mounts: Mapping[str, Mount], memo: Memo, export_bytes: int) -> None:
        """`mounts` are by path, with the repository itself at "". Raises RenderError for a bad symlink."""
        self._mounts = mounts
        self._memo = memo
        self._export_bytes = export_bytes
        self._folders: dict[str, Mapping[str, Entry]] = {}  # the memo may drop one between two of its files
        key = ("symlinks", *((path, mount.commit.tree) for path, mount in mounts.items()))
        if (symlinks := memo.get(key)) is None:
            targets = {
                _join(top, path): target
                for top, mount in mounts.items()
                for path, target in mount.commit.symlinks.items()
            }
            memo.put(key, symlinks := Symlinks(targets), 200 * (len(targets) + 2))
        self._symlinks: Symlinks = symlinks

    async def read(self, path: str) -> bytes | None:
        node = await self._at(self._symlinks.follow(path).end)
        if node is None or node.is_folder:
            return None
        return await node.mount.expand(await node.mount.repository.clone.blob(node.oid, self._memo))

    async def is_dir(self, path: str) -> bool:
        node = await self._at(self._symlinks.follow(path).end)
        return node is not None and node.is_folder

    async def files(self, path: str) -> Sequence[str]:
        end = self._symlinks.follow(path).end
        if end is None or (node := await self._at(end)) is None:
            return []
        found = await self._walk({end: node})
        return sorted(_join(path, each[len(end) :].lstrip("/")) for each in found if not found[each].is_folder)

    async def identify(self, paths: frozenset[str] | None) -> object:
        """Equal wherever an export of these paths is."""
        nodes, folders = await self._select(paths)
        above = {folder for path in nodes for folder in _lineage(path)} if len(self._mounts) > 1 else {""}
        mounts = [
            (path, mount.remote.identity if mount.remote.access.enable_lfs else "")
            for path, mount in self._mounts.items()
            if nodes and (path in above or any(folder in nodes for folder in _lineage(path)))
        ]
        return sorted((path, node.mode, node.oid) for path, node in nodes.items()), sorted(folders), mounts

    async def tracked_as(self, paths: frozenset[str]) -> set[str]:
        """The paths by which the repository's history knows these, past symlinks."""
        nodes, _ = await self._select(paths)
        ends = (self._symlinks.follow(path).end for path in paths)
        return {*paths, *nodes, *(end for end in ends if end is not None)}

    async def export(self, paths: frozenset[str] | None, destination: Path) -> None:
        """Writes the files byte for byte as they were committed: no attribute of the repository applies."""
        nodes, folders = await self._select(paths)
        nodes = await self._walk(nodes)
        export = Export(destination, self._export_bytes)
        files: dict[Mount, list[tuple[str, _Node]]] = {mount: [] for mount in self._mounts.values()}
        for path, node in nodes.items():
            if not node.is_folder:
                files[node.mount].append((path, node))
        for mount, waiting in files.items():
            while waiting:
                del waiting[: await _export_some(mount, waiting[:256], export)]
        await export.finish(folders | {path for path, node in nodes.items() if node.is_folder})

    async def _select(self, paths: Iterable[str] | None) -> tuple[dict[str, _Node], set[str]]:
        """The paths, and whatever the symlinks on the way to them or inside them lead to."""
        nodes: dict[str, _Node] = {}
        folders: set[str] = set()
        waiting = [""] if paths is None else list(paths)
        while waiting:
            route = self._symlinks.follow(waiting.pop())
            for path in (*route.links, route.end):
                if path is not None and path not in nodes and (node := await self._at(path)):
                    nodes[path] = node
                    waiting += self._symlinks.below(path) if paths is not None else ()
            folders.update([folder for folder in route.left if await self.is_dir(folder)])
        return nodes, folders

    async def _at(self, path: str | None) -> _Node | None:
        if path is None:
            return None
        node, here = _Node(FOLDER, self._mounts[""].commit.tree, self._mounts[""]), ""
        for name in path.split("/") if path else ():
            if node.mode != FOLDER:
                return None
            entry = (await self._entries(node)).get(name)
            if entry is None:
                return None
            here = _join(here, name)
            node = self._node(here, *entry, node.mount)
        return node

    async def _walk(self, tops: Mapping[str, _Node]) -> dict[str, _Node]:
        found: dict[str, _Node] = {}
        waiting = list(tops.items())
        while waiting:
            path, node = waiting.pop()
            if path not in found and node.mode == FOLDER:
                await checkpoint()
                if path.count("/") >= MAX_PATH_DEPTH - 1:
                    raise _too_deep(path)
                for name, entry in (await self._entries(node)).items():
                    waiting.append((child := _join(path, name), self._node(child, *entry, node.mount)))
                if len(found) + len(waiting) > MAX_FILES:  # a few trees that list each other can stand for billions
                    raise RenderError(f"this source has more than the limit of {MAX_FILES:,} files and folders")
            found[path] = node
        return found

    async def _entries(self, folder: _Node) -> Mapping[str, Entry]:
        if folder.oid not in self._folders:
            self._folders[folder.oid] = await folder.mount.repository.clone.tree(folder.oid, self._memo)
        return self._folders[folder.oid]

    def _node(self, path: str, mode: str, oid: str, parent: Mount) -> _Node:
        if mode == SUBMODULE and (mount := self._mounts.get(path)):
            return _Node(FOLDER, mount.commit.tree, mount)
        return _Node(mode, oid, parent)


def _join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder and name else folder or name


def _lineage(path: str) -> list[str]:
    """The path and every folder above it."""
    return list(accumulate(path.split("/"), _join, initial=""))


def _too_deep(path: str) -> RenderError:
    return RenderError(f"{path[:200]} leads deeper than the limit of {MAX_PATH_DEPTH} folders")


class Route(NamedTuple):
    end: str | None  # a path with no symlink in it; None for a loop
    links: Sequence[str]  # those followed on the way
    left: Sequence[str]  # folders left by "..", which must exist for the way to work


class Symlinks:
    """All symlinks of a commit and its submodules, by path."""

    def __init__(self, targets: Mapping[str, str]) -> None:
        """Raises RenderError if any of them is absolute or leads outside."""
        self._targets = targets
        self._sorted = sorted(targets)
        for path in self._sorted:
            self.follow(path)

    def follow(self, path: str) -> Route:
        here: list[str] = []
        ahead = path.split("/")[::-1]
        links: list[str] = []
        left = []
        while ahead and len(links) <= _MAX_HOPS:
            step = ahead.pop()
            if step == "..":
                if not here:
                    raise self._escape(links[0] if links else path)
                left.append("/".join(here))
                here.pop()
            elif step not in ("", "."):
                here.append(step)
                if len(here) > MAX_PATH_DEPTH:
                    raise _too_deep(links[0] if links else path)
                if (target := self._targets.get(link := "/".join(here))) is not None:
                    if target.startswith("/"):
                        raise self._escape(link)
                    links.append(link)
                    here.pop()
                    ahead += target.split("/")[::-1]
        return Route("/".join(here) if len(links) <= _MAX_HOPS else None, links, left)

    def below(self, folder: str) -> Sequence[str]:
        if not folder:
            return self._sorted
        # "0" is the character after "/".
        return self._sorted[bisect_left(self._sorted, folder + "/") : bisect_left(self._sorted, folder + "0")]

    def _escape(self, path: str) -> RenderError:
        if path not in self._targets:
            return RenderError(f"{path} leads outside the repository")
        return RenderError(
            f"the symlink {path} -> {self._targets[path]} is absolute or leads outside the repository, "
            "so nothing in this commit is rendered"
        )


class Export:
    """Writes files to disk, a batch for each thread call, up to `budget` bytes in all."""

    def __init__(self, root: Path, budget: int) -> None:
        self._root = root
        self._budget = budget
        self._total = self._written = 0
        self._files: list[tuple[str, str, bytes]] = []
        self._symlinks: list[tuple[str, str, bytes]] = []

    async def add(self, path: str, mode: str, content: bytes) -> None:
        self._total += len(content)
        if self._total > self._budget:
            raise RenderError(f"the files that this source reads are over the limit of {self._budget:,} bytes")
        (self._symlinks if mode == SYMLINK else self._files).append((path, mode, content))
        if self._total - self._written > _BATCH_BYTES:
            await to_thread.run_sync(self._write, (), self._files)
            self._files, self._written = [], self._total

    async def finish(self, folders: Iterable[str]) -> None:
        """Symlinks come last, so that nothing is ever written through one."""
        await to_thread.run_sync(self._write, {"", *folders}, self._files + self._symlinks)

    def _write(self, folders: Iterable[str], files: list[tuple[str, str, bytes]]) -> None:
        path = ""
        try:
            for path in {*folders, *(file[0].rpartition("/")[0] for file in files)}:
                (self._root / path).mkdir(parents=True, exist_ok=True)
            for path, mode, content in files:
                _write_file(self._root / path, mode, content)
        except (OSError, ValueError) as error:
            raise RenderError(f"cannot export {path or '.'}: {getattr(error, 'strerror', error)}") from None


async def _export_some(mount: Mount, files: Sequence[tuple[str, _Node]], export: Export) -> int:
    """Exports the first files, and returns how many. A large one is on disk before any render reads another."""
    async with AsyncExitStack() as in_use:
        contents = await mount.repository.clone.contents([node.oid for _, node in files], in_use=in_use)
        for (path, node), content in zip(files, contents, strict=False):
            await export.add(path, node.mode, content if node.mode == SYMLINK else await mount.expand(content))
        return len(contents)


def _write_file(path: Path, mode: str, content: bytes) -> None:
    if mode == SYMLINK:
        path.symlink_to(os.fsdecode(content))
        return
    permissions = 0o755 if mode == EXECUTABLE else 0o644
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, permissions)) as file:
        file.write(content)
