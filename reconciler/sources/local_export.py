"""Copies parts of a user's folder, so that no tool ever works in the original."""

import os
import posixpath
import shutil
from collections.abc import Iterable
from pathlib import Path

from reconciler.model.errors import RenderError
from reconciler.sources.folder import FolderTree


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
