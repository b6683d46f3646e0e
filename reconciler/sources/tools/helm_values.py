"""Finds the files that a Helm source names: in its own repository, behind a `$ref`, or at a URL."""

import re
from typing import NamedTuple

from reconciler.model.errors import InvalidSpecError, RenderError
from reconciler.sources.tool import Tree
from reconciler.sources.tools import paths
from reconciler.sources.tools.context import Context
from reconciler.sources.tools.spec import HelmSpec

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*):")


class RepoFile(NamedTuple):
    ref: str  # empty for the source's own repository
    path: str

    def __str__(self) -> str:
        return f"${self.ref}/{self.path}" if self.ref else self.path


class RemoteFile(NamedTuple):
    url: str

    def __str__(self) -> str:
        return re.sub(r"(?<=://)[^/]*@|\?.*", "", self.url)  # either part may hold a token


Location = RepoFile | RemoteFile


def locate(entry: str, context: Context) -> Location:
    first, _, rest = entry.partition("/")
    if first.startswith("$") and first[1:] in context.ref_trees:
        return RepoFile(first[1:], paths.join("", "/" + context.expand(rest)))
    expanded = context.expand(entry)
    if scheme := _SCHEME.match(expanded):
        if scheme[1].lower() not in map(str.lower, context.options.values_file_schemes):
            raise InvalidSpecError(f"the URL scheme {scheme[1]!r} is not among helm.valuesFileSchemes in argocd-cm")
        return RemoteFile(expanded)
    return RepoFile("", paths.join(context.path, expanded))


async def value_files(spec: HelmSpec, context: Context) -> list[Location]:
    """In rising precedence. A file that is named outright keeps its place, even if a glob matches it too."""
    entries = [locate(entry, context) for entry in spec.value_files]
    files: list[Location] = []
    for written, entry in zip(spec.value_files, entries, strict=True):
        if isinstance(entry, RemoteFile):
            files.append(entry)
        elif paths.is_glob(entry.path):
            matches = [RepoFile(entry.ref, path) for path in await paths.find(_tree_of(entry, context), entry.path)]
            if not matches and not spec.ignore_missing_value_files:
                raise RenderError(f"no value file matches {entry}{_hint(written, context)}")
            files += [match for match in matches if match not in entries]
        elif await exists(entry, context):
            files.append(entry)
        elif not spec.ignore_missing_value_files:
            raise RenderError(f"the value file {entry} does not exist{_hint(written, context)}")
    return list(dict.fromkeys(files))


def _hint(written: str, context: Context) -> str:
    """A `$name` that is no ref is taken for a variable, and so for nothing."""
    name = re.match(r"\$(?!ARGOCD_)([\w-]+)/", written)
    return f"; no source of this app has `ref: {name[1]}`" if name and name[1] not in context.ref_trees else ""


async def exists(file: RepoFile, context: Context) -> bool:
    tree = _tree_of(file, context)
    if await tree.is_dir(file.path):
        raise RenderError(f"{file} is a folder, where Helm needs a file" if file.path else "a Helm file has no name")
    return await tree.read(file.path) is not None


def _tree_of(file: RepoFile, context: Context) -> Tree:
    return context.ref_trees[file.ref] if file.ref else context.tree
