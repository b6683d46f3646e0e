"""Renders a chart with `helm template`.

Value files may be in the source's own repository, behind a `$ref`, or at a URL. Helm is given copies of them, so no
path that a user wrote reaches its command line.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from anyio import to_thread

from reconciler.model.errors import InvalidSpecError, RenderError
from reconciler.model.objects import Obj
from reconciler.sources.tools import paths
from reconciler.sources.tools.context import Context, Inputs
from reconciler.sources.tools.helm_schemas import check_schemas
from reconciler.sources.tools.known_inputs import Reads
from reconciler.sources.tools.manifests import objects_from_output
from reconciler.sources.tools.spec import HelmSpec
from reconciler.sources.tools.toolbox import GO_TUNING, ExpectedError, Program, ToolRunner
from reconciler.sources.tree import FolderTree, Tree
from reconciler.sources.yamlread import read_mapping
from reconciler.sources.yamlwrite import write_yaml

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*):")
_EXACT_VERSION = re.compile(r"=?\s*v?\d+\.\d+\.\d+(?:-[\w.-]+)?(?:\+[\w.-]+)?")
_SINGLE_KEY = re.compile(r"(?:[^\\=,]|\\.)+")
_MISSING_DEPENDENCY = "but missing in charts"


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


def _locate(entry: str, context: Context) -> Location:
    first, _, rest = entry.partition("/")
    if first.startswith("$") and first[1:] in context.ref_trees:
        return RepoFile(first[1:], paths.join("", "/" + context.expand(rest)))
    expanded = context.expand(entry)
    if scheme := _SCHEME.match(expanded):
        if scheme[1].lower() not in map(str.lower, context.options.values_file_schemes):
            raise InvalidSpecError(f"the URL scheme {scheme[1]!r} is not among helm.valuesFileSchemes in argocd-cm")
        return RemoteFile(expanded)
    return RepoFile("", paths.join(context.path, expanded))


async def _value_files(spec: HelmSpec, context: Context) -> list[Location]:
    """In rising precedence. A file that is named outright keeps its place, even if a glob matches it too."""
    entries = [_locate(entry, context) for entry in spec.value_files]
    files: list[Location] = []
    for written, entry in zip(spec.value_files, entries, strict=True):
        if isinstance(entry, RemoteFile):
            files.append(entry)
        elif paths.is_glob(entry.path):
            matches = [RepoFile(entry.ref, path) for path in await paths.find(_tree_of(entry, context), entry.path)]
            if not matches and not spec.ignore_missing_value_files:
                raise RenderError(f"no value file matches {entry}{_hint(written, context)}")
            files += [match for match in matches if match not in entries]
        elif await _exists(entry, context):
            files.append(entry)
        elif not spec.ignore_missing_value_files:
            raise RenderError(f"the value file {entry} does not exist{_hint(written, context)}")
    return list(dict.fromkeys(files))


def _hint(written: str, context: Context) -> str:
    """A `$name` that is no ref is taken for a variable, and so for nothing."""
    name = re.match(r"\$(?!ARGOCD_)([\w-]+)/", written)
    return f"; no source of this app has `ref: {name[1]}`" if name and name[1] not in context.ref_trees else ""


async def _exists(file: RepoFile, context: Context) -> bool:
    tree = _tree_of(file, context)
    if await tree.is_dir(file.path):
        raise RenderError(f"{file} is a folder, where Helm needs a file" if file.path else "a Helm file has no name")
    return await tree.read(file.path) is not None


def _tree_of(file: RepoFile, context: Context) -> Tree:
    return context.ref_trees[file.ref] if file.ref else context.tree


class _Dependencies(NamedTuple):
    folders: set[str]  # the chart's own, and those that it names by file://
    declared: bool
    floating: bool  # a range that no lock file pins


@dataclass(frozen=True)
class HelmRecipe:
    inputs: Inputs
    context: Context
    helm: Program
    flags: list[str]
    value_files: list[Location]
    inline_values: str
    file_parameters: dict[str, Location]
    has_dependencies: bool
    source_type = "Helm"

    async def generate(self, root: Path, refs: Mapping[str, Path], scratch: Path) -> list[bytes]:
        context = self.context
        runner, chart = context.runner(root, scratch), root / context.path
        argv = [self.helm.path, "template", ".", *self.flags, *await self._file_flags(runner, refs)]
        settings = (flag.split("=", 2) for flag in self.flags if flag.startswith("--set"))
        reads = Reads([context.path], [(name, value) for _, name, value in settings])

        async def template(expected: str | None = None) -> list[bytes]:
            if "--skip-schema-validation" not in self.flags:
                await to_thread.run_sync(check_schemas, chart, root)
            command = {f"helm template {context.path or '.'}": argv}
            output = await runner.run(command, reads=reads, folder=context.path, env=GO_TUNING, expected=expected)
            return await runner.parsed(objects_from_output(output, "helm"), reads)

        if not self.has_dependencies or (chart / "charts").exists():  # otherwise this try is sure to fail
            with suppress(ExpectedError):
                return await template(_MISSING_DEPENDENCY)
        await context.charts.build_dependencies(chart, root, context.request, context.fresh)
        return await template()

    async def _file_flags(self, runner: ToolRunner, refs: Mapping[str, Path]) -> list[str]:
        async def stage(file: Location, is_yaml: bool = True) -> Path:
            if isinstance(file, RemoteFile):
                content: bytes | None = await self.context.charts.download(file.url, self.context.request)
            else:
                content = await FolderTree(refs[file.ref] if file.ref else runner.root).read(file.path)
            if content is None:
                raise RenderError(f"{file} does not exist")
            return runner.stage(content, str(file), is_yaml=is_yaml)

        flags = [f"--values={await stage(file)}" for file in self.value_files]
        if self.inline_values:
            flags.append(f"--values={runner.stage(self.inline_values.encode(), 'helm.values')}")
        for name, file in self.file_parameters.items():
            flags.append(f"--set-file={name}={await stage(file, is_yaml=False)}")
        return flags


async def prepare_helm(context: Context) -> HelmRecipe:
    spec = context.source.helm or HelmSpec()
    if spec.version not in ("", "v3", "v4"):
        raise InvalidSpecError(f"helm.version {spec.version!r} is not supported; use v3, v4 or none")
    helm, flags = await context.toolbox.program("helm"), _flags(spec, context)
    values = await _value_files(spec, context)
    inline = spec.values if spec.values_object is None else write_yaml([spec.values_object])
    parameters = await _file_parameters(spec, context)
    dependencies = await _dependencies(context.tree, context.path)

    files = [*values, *parameters.values()]
    by_ref: dict[str, set[str]] = {"": dependencies.folders}
    for file in files:
        if isinstance(file, RepoFile):
            by_ref.setdefault(file.ref, set()).add(file.path)
    downloads = any(isinstance(file, RemoteFile) for file in files)
    fingerprint: dict[str, object] = {
        "helm": helm,
        "chart": context.path,
        "flags": flags,
        "values": [values, inline, parameters],
    }
    if downloads or dependencies.floating:
        fingerprint["revision"] = context.revision
    own = frozenset(by_ref.pop(""))
    inputs = Inputs(own, {ref: frozenset(found) for ref, found in by_ref.items()}, fingerprint)
    return HelmRecipe(inputs, context, helm, flags, values, inline, parameters, dependencies.declared)


def _flags(spec: HelmSpec, context: Context) -> list[str]:
    capabilities = context.capabilities(spec.kube_version, spec.api_versions)
    settings = {
        "name-template": spec.release_name or context.request.app_name,
        "namespace": spec.namespace or context.request.destination_namespace or "default",
        "kube-version": capabilities.kube_version,
    }
    switches = {
        "include-crds": not spec.skip_crds,
        "skip-tests": spec.skip_tests,
        "skip-schema-validation": spec.skip_schema_validation,
    }
    parameters = {(each.force_string, each.name): context.expand(each.value) for each in spec.parameters}
    return [
        *(f"--{name}={value}" for name, value in settings.items() if value),
        *(f"--{name}" for name, wanted in switches.items() if wanted),
        *_api_flags(capabilities.api_versions),
        *(f"--set{'-string' * string}={name}={_escaped(value)}" for (string, name), value in parameters.items()),
    ]


@lru_cache(maxsize=16)  # there are hundreds, and every app that waits for its render holds them
def _api_flags(versions: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(f"--api-versions={version}" for version in versions)


def _escaped(value: str) -> str:
    """Helm would end the value at a comma. In `{a,b}` commas make a list."""
    return value if value.startswith("{") and value.endswith("}") else re.sub(r"(?<!\\),", r"\\,", value)


async def _file_parameters(spec: HelmSpec, context: Context) -> dict[str, Location]:
    parameters = {}
    for parameter in spec.file_parameters:
        if not _SINGLE_KEY.fullmatch(parameter.name):  # Helm would take the rest of `a=/some/file,b` as a path
            raise InvalidSpecError(f"the name of the file parameter {parameter.name!r} has a bare '=' or ','")
        file = parameters[parameter.name] = _locate(parameter.path, context)
        if isinstance(file, RepoFile) and not await _exists(file, context):
            raise RenderError(f"{file}, the file of the parameter {parameter.name}, does not exist")
    return parameters


async def _dependencies(tree: Tree, chart: str) -> _Dependencies:
    folders, todo = {chart}, [chart]
    declared = floating = False
    while todo:
        folder = todo.pop()
        entries, locked = await _declared(tree, folder)
        declared |= bool(entries)
        for entry in entries:
            repository = str(entry.get("repository") or "")
            if repository.startswith("file://"):
                local = await _local_chart(tree, folder, repository.removeprefix("file://"))
                if local is not None and local not in folders:
                    folders.add(local)
                    todo.append(local)
            elif repository and not await _is_vendored(tree, folder, str(entry.get("name"))):
                floating |= not (locked or _EXACT_VERSION.fullmatch(str(entry.get("version"))))
    return _Dependencies(folders, declared, floating)


async def _declared(tree: Tree, folder: str) -> tuple[list[Obj], bool]:
    """A chart's dependencies, and whether a lock file pins them. Helm itself reports what is malformed."""
    for name, lock in (("requirements.yaml", "requirements.lock"), ("Chart.yaml", "Chart.lock")):
        file = paths.join(folder, name)
        entries: Any = read_mapping(await tree.read(file) or b"", file).get("dependencies")
        if entries and isinstance(entries, list):
            locked = await tree.read(paths.join(folder, lock)) is not None
            return [entry for entry in entries if isinstance(entry, dict)], locked
    return [], False


async def _local_chart(tree: Tree, folder: str, path: str) -> str | None:
    try:
        local = paths.join(folder, path)
    except RenderError:
        return None  # harmless while the chart is vendored, and refused when it is not
    return local if await tree.is_dir(local) else None


async def _is_vendored(tree: Tree, folder: str, name: str) -> bool:
    charts = paths.join(folder, "charts")
    entry = re.compile(re.escape(name) + r"(?:/Chart\.yaml|-v?\d[^/]*\.tgz)")
    return any(entry.fullmatch(paths.relative(file, charts)) for file in await tree.files(charts))
