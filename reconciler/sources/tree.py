"""`Tree`, the files that a tool reads, and its implementation for a folder on disk. That for a commit is in `git/`.

No path or symlink may lead out of a tree. `export` copies the parts that a render needs, so that no tool ever works in
a user's own folder.
"""

import os
import posixpath
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

from anyio import to_thread

from reconciler.model.errors import RenderError


class OutsideRepositoryError(RenderError):
    def __init__(self, path: str) -> None:
        super().__init__(f"{path} leads outside the repository")


class Tree(Protocol):
    """One revision of a repository, or a local folder. Paths are normalised, POSIX, from its root ("" is the root)."""

    async def read(self, path: str) -> bytes | None:
        """A file's content, following symlinks within the tree. None if there is no such file."""

    async def is_dir(self, path: str) -> bool: ...

    async def files(self, path: str) -> Sequence[str]:
        """Every file at or below `path`, sorted."""


class FolderTree:
    """A `Tree` over a folder. As in Git, a symlink is listed as a file, and `.git` is no part of it."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()

    async def read(self, path: str) -> bytes | None:
        return await to_thread.run_sync(self.read_now, path)

    async def is_dir(self, path: str) -> bool:
        return _is(Path.is_dir, self._locate(path))

    async def files(self, path: str) -> Sequence[str]:
        return await to_thread.run_sync(lambda: sorted(self._files(path)))

    def resolve(self, path: str) -> str:
        """The path with its symlinks followed, whether or not it exists."""
        return "/".join(self._locate(path).relative_to(self.root).parts)

    def _locate(self, path: str) -> Path:
        target = Path(os.path.realpath(self.root / path))
        if not target.is_relative_to(self.root):
            raise OutsideRepositoryError(path)
        return target

    def read_now(self, path: str) -> bytes | None:
        target = self._locate(path)
        try:
            return target.read_bytes() if _is(Path.is_file, target) else None
        except OSError as error:
            raise RenderError(f"cannot read {path}: {error.strerror}") from None

    def _files(self, path: str) -> Iterator[str]:
        target = self._locate(path)
        if _is(Path.is_file, target):
            yield path
        elif _is(Path.is_dir, target):
            yield from _walk(target, f"{path}/" if path else "")


def _is(kind: Callable[[Path], bool], path: Path) -> bool:
    try:
        return kind(path)
    except PermissionError:
        raise RenderError(f"cannot read {path.name}: permission denied") from None
    except OSError:  # a name that is too long to exist
        return False


def _walk(folder: Path, prefix: str) -> Iterator[str]:
    try:
        entries = list(os.scandir(folder))
    except OSError as error:
        raise RenderError(f"cannot read {prefix or '.'}: {error.strerror}") from None
    for entry in entries:
        if entry.name == ".git":
            continue
        if entry.is_dir(follow_symlinks=False):
            yield from _walk(Path(entry.path), f"{prefix}{entry.name}/")
        elif entry.is_symlink() or entry.is_file():
            yield prefix + entry.name


def export(tree: FolderTree, paths: Iterable[str], destination: Path) -> bool:
    """Copies the paths and whatever their symlinks lead to. Returns whether there was a symlink."""
    destination.mkdir()
    todo, seen, linked = list(paths), set(), False
    while todo:
        if (path := todo.pop()) in seen:
            continue
        seen.add(path)
        try:
            if (link := _first_link(tree.root, path)) is not None:
                linked = True
                _copy_link(tree, link, destination)
                todo.append(posixpath.normpath(tree.resolve(link) + path[len(link) :]).strip("/"))
            else:
                todo += [posixpath.join(path, name) for name in _copy(tree.root / path, destination / path)]
        except OSError as error:
            raise RenderError(f"cannot read {path or '.'}: {error.strerror}") from None
    return linked


def _first_link(root: Path, path: str) -> str | None:
    names = path.split("/")
    prefixes = ("/".join(names[:count]) for count in range(1, len(names) + 1))
    return next((prefix for prefix in prefixes if os.path.islink(root / prefix)), None)  # noqa: PTH114 (never raises)


def _copy_link(tree: FolderTree, link: str, destination: Path) -> None:
    target = tree.resolve(link)
    if (tree.root / link).readlink().is_absolute():
        raise RenderError(f"{link} is an absolute symlink, which leads outside any other copy of the repository")
    if not (copy := destination / link).is_symlink():
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.symlink_to(os.path.relpath(destination / target, copy.parent))


def _copy(original: Path, copy: Path) -> list[str]:
    """Returns the names in a folder, which are yet to be copied."""
    if os.path.isdir(original):  # noqa: PTH112 (never raises)
        copy.mkdir(parents=True, exist_ok=True)
        return [entry.name for entry in original.iterdir() if entry.name != ".git"]
    if os.path.isfile(original):  # noqa: PTH113 (never raises)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(original, copy)
        copy.chmod(0o755 if original.stat().st_mode & 0o100 else 0o644)
    return []
