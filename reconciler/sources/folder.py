"""A folder on disk, read as a tree of sources."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from anyio import to_thread

from reconciler.model.errors import RenderError
from reconciler.sources.tool import OutsideRepositoryError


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
