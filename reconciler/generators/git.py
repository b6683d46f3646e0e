"""The Git generator: parameters for each folder or file of a commit that a pattern selects."""

import posixpath
import re
from collections.abc import Callable, Iterable, Sequence

from queues.tasks import for_each
from reconciler.generators.parameters import flattened, path_params
from reconciler.model.application import Part
from reconciler.model.errors import InvalidSpecError, RenderError
from reconciler.model.globs import is_malformed, matches
from reconciler.model.objects import Obj
from reconciler.sources.git.clone import MAX_FILES
from reconciler.sources.options import MIB
from reconciler.sources.tree import Tree
from reconciler.sources.yamlread import read_documents

_MOST_BYTES = 16 * MIB  # of all files together
_ANY_FOLDERS = re.compile(r"(?<![^/])\*\*/")
_STARS = re.compile(r"\*\*+")


class _Pattern(Part, frozen=True):
    path: str
    exclude: bool = False


class GitSpec(Part, frozen=True, rename={"repo_url": "repoURL", "path_param_prefix": "pathParamPrefix"}):
    repo_url: str
    revision: str = ""
    directories: tuple[_Pattern, ...] = ()
    files: tuple[_Pattern, ...] = ()
    path_param_prefix: str = ""


async def list_paths(tree: Tree, *, follow_links: bool) -> Sequence[str]:
    """Its files; with `follow_links`, also those behind each symlink to a folder."""
    paths = await tree.files("")
    if not follow_links:
        return paths
    found: list[str] = []
    for path in paths:
        found += await tree.files(path) if await tree.is_dir(path) else [path]
        if len(found) > MAX_FILES:
            raise RenderError(f"with its symlinks followed, the repository is over the limit of {MAX_FILES:,} files")
    return found


async def git_parameters(spec: GitSpec, tree: Tree, paths: Sequence[str], *, go: bool, new_globs: bool) -> list[Obj]:
    """`paths` come from `list_paths`."""
    if spec.directories:
        folders = _selected(_folders(paths), spec.directories, _folder_matcher)
        return [path_params(folder, "", spec.path_param_prefix, go=go) for folder in folders]
    if not spec.files:
        raise InvalidSpecError("a git generator needs directories or files")
    found: dict[str, list[Obj]] = {}
    room = _MOST_BYTES

    async def read(path: str) -> None:
        nonlocal room
        if (content := await tree.read(path)) is None:
            raise RenderError(f"{path} is a symlink that leads to no file")
        if (room := room - len(content)) < 0:
            raise RenderError(f"the files of a git generator are over the limit of {_MOST_BYTES // MIB} MiB")
        folder, name = posixpath.split(path)
        place = path_params(folder or ".", name, spec.path_param_prefix, go=go)
        found[path] = [(each if go else flattened(each)) | place for each in _entries(content, path)]

    await for_each(_selected(paths, spec.files, _glob_matcher if new_globs else _pathspec_matcher), read, at_once=64)
    return [params for path in sorted(found) for params in found[path]]


def _entries(content: bytes, path: str) -> list[Obj]:
    documents = read_documents(content, path)
    value = documents[0].value if documents else None
    entries: list[Obj] = [{} if each is None else each for each in (value if isinstance(value, list) else [value])]
    if not all(isinstance(each, dict) for each in entries):
        raise RenderError(f"{path} holds neither a mapping nor a list of mappings")
    return entries


def _folders(paths: Iterable[str]) -> list[str]:
    """Less hidden ones, and those within them."""
    found: set[str] = set()
    for path in paths:
        while (path := posixpath.dirname(path)) and path not in found:
            found.add(path)
    return sorted((each for each in found if "/." not in f"/{each}"), key=lambda each: each.split("/"))


def _selected(
    paths: Iterable[str], patterns: Sequence[_Pattern], matcher: Callable[[str], Callable[[str], bool]]
) -> list[str]:
    included, excluded = ([matcher(each.path) for each in patterns if each.exclude == out] for out in (False, True))
    return [path for path in paths if any(fits(path) for fits in included) and not any(fits(path) for fits in excluded)]


def _folder_matcher(pattern: str) -> Callable[[str], bool]:
    """As Go's path.Match: no wildcard crosses a slash, and only `^` negates a class."""
    glob = _checked(pattern, _STARS.sub("*", pattern.replace("{", r"\{").replace("[!", r"[\!")))
    return lambda path: matches(glob, path, separator="/")


def _pathspec_matcher(pattern: str) -> Callable[[str], bool]:
    """As `git ls-files`: a `*` crosses slashes, and a folder stands for all that is in it."""
    if pattern.startswith(":") or "[:" in pattern:
        raise InvalidSpecError(f"the path {pattern!r} has pathspec magic or a named class, which is not supported")
    plain = posixpath.normpath(pattern)
    if f"{plain}/".startswith(("/", "../")):
        raise InvalidSpecError(f"the path {pattern!r} is outside the repository")
    whole = plain + "/" * pattern.endswith("/")
    glob = _bytewise(_checked(pattern, whole.replace("{", r"\{")))
    return lambda path: plain == "." or path == whole or path.startswith(f"{plain}/") or matches(glob, _bytewise(path))


def _bytewise(text: str) -> str:
    """Git's `?` is one byte."""
    return text.encode(errors="surrogateescape").decode("latin-1")


def _glob_matcher(pattern: str) -> Callable[[str], bool]:
    """`**/` stands for any number of folders, or none."""
    parts = _ANY_FOLDERS.split(posixpath.normpath(pattern).lstrip("/"))
    glob = "{,**/}".join(_STARS.sub("*", part) for part in parts)
    glob = _checked(pattern, glob + "*" if f"/{pattern}".endswith("/**") else glob)
    return lambda path: matches(glob, path, separator="/")


def _checked(pattern: str, glob: str) -> str:
    """One that matched nothing for a typo's sake would read as the removal of its apps."""
    if is_malformed(glob := glob.replace("[^", "[!")):
        raise InvalidSpecError(f"the path {pattern!r} is not a valid pattern")
    return glob
