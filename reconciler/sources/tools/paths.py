"""Paths and glob patterns within a repository."""

import posixpath
import re

from reconciler.model import globs
from reconciler.model.errors import InvalidSpecError, RenderError
from reconciler.sources.tree import OutsideRepositoryError, Tree


def join(folder: str, path: str) -> str:
    """`path` as seen from `folder`, or from the repository's root if it starts with a slash."""
    if "\0" in path:
        raise RenderError(f"{path!r} is not a path")
    joined = posixpath.normpath(path.lstrip("/") if path.startswith("/") else posixpath.join(folder, path))
    if joined == ".." or joined.startswith("../"):
        raise OutsideRepositoryError(path)
    return "" if joined == "." else joined


def relative(path: str, folder: str) -> str:
    return path.removeprefix(folder + "/") if folder else path


def is_glob(pattern: str) -> bool:
    return any(character in pattern for character in "*?[")


def checked_glob(pattern: str) -> str:
    """A pattern that matched nothing by mistake would look like an app without objects."""
    # An unclosed bracket takes the rest with it, or each later one would search to the end again.
    brackets = re.sub(r"\\.|\[[^\]]+\]|(\[).*", r"\1", pattern, flags=re.DOTALL)
    if "[" in brackets or brackets.count("{") > brackets.count("}"):
        raise InvalidSpecError(f"the pattern {pattern[:200]!r} has a bracket that is never closed")
    return pattern


async def find(tree: Tree, pattern: str, *, folders: bool = False) -> list[str]:
    """The files, and if asked the folders, that match. A folder's own matches come before those below it.

    `*` stays within one name, and `**/` stands for any number of folders.
    """
    base = posixpath.dirname(re.split(r"[*?\[{\\]", checked_glob(pattern))[0])
    found = set(await tree.files(base))
    if folders:
        found |= {path[:end] for path in found for end, character in enumerate(path) if character == "/"}
    *parents, last = [name if name == "**" else re.sub(r"\*+", "*", name) for name in pattern.split("/")]
    glob = ("".join("{,**/}" if name == "**" else f"{name}/" for name in parents) + last).replace("[^", "[!")
    matches = [path for path in found if globs.matches(glob, path, separator="/")]
    return sorted(matches, key=lambda path: (path.split("/")[:-1], path))
