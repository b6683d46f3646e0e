"""Decides which tool renders a source."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from reconciler.model.errors import InvalidSpecError, RenderError
from reconciler.model.objects import Obj
from reconciler.sources.tools import paths
from reconciler.sources.tools.context import Context, Recipe
from reconciler.sources.tools.directory import prepare_directory
from reconciler.sources.tools.helm import prepare_helm
from reconciler.sources.tools.kustomize import prepare_kustomize
from reconciler.sources.tools.kustomize_inputs import KUSTOMIZATIONS
from reconciler.sources.tools.plugin import discover_plugin, prepare_plugin
from reconciler.sources.tools.spec import (
    Source,
    application_fields,
    convert,
    file_fields,
    merge_patch,
    without_empty_blocks,
)
from reconciler.sources.tree import Tree
from reconciler.sources.yamlread import read_mapping

_FIXED_FIELDS = ("repoURL", "path", "chart", "targetRevision")
_TOOLS: dict[str, Callable[[Context], Awaitable[Recipe]]] = {
    "helm": prepare_helm,
    "kustomize": prepare_kustomize,
    "directory": prepare_directory,
    "plugin": prepare_plugin,
}


async def prepare(source: Obj, context: Context, warn: Callable[[str], object] = lambda _: None) -> Recipe:
    """Reads the trees and starts no process."""
    source = source | {"path": ""} if source.get("chart") else source
    fields = without_empty_blocks(_with_warnings(*application_fields(source), "source", warn))
    if (written := fields.get("path", "")).startswith("/"):
        raise InvalidSpecError(f"{written}: app path is absolute; give it from the repository's root")
    if not await context.tree.is_dir(path := paths.join("", written)):
        raise RenderError(f"{path}: app path does not exist, or is not a folder")
    spec = await _with_overrides(fields, path, context.tree, context.request.instance, warn)
    context, options = replace(context, source=spec, path=path, warn=warn), context.options
    chosen = [name for name in _TOOLS if getattr(spec, name) is not None]
    if len(chosen) > 1:
        raise InvalidSpecError(f"a source can use one tool, but this one sets {' and '.join(chosen)}")
    if not chosen:
        return await discover_plugin(context, otherwise=partial(_by_files, context))
    if (spec.helm and not options.helm_enabled) or (spec.kustomize and not options.kustomize_enabled):
        raise InvalidSpecError(f"this source uses {chosen[0]}, but {chosen[0]}.enable is false in argocd-cm")
    return await _TOOLS[chosen[0]](context)


def _with_warnings(fields: Obj, problems: list[str], origin: str, warn: Callable[[str], object]) -> Obj:
    for problem in problems:
        warn(f"{origin}: {problem}, so it is ignored")
    return fields


async def _with_overrides(fields: Obj, path: str, tree: Tree, instance: str, warn: Callable[[str], object]) -> Source:
    """The override files need no place among the inputs: what they change shows in the fingerprint."""
    source = convert(fields, Source, "source")
    for name in (".argocd-source.yaml", f".argocd-source-{instance}.yaml"):
        file = paths.join(path, name)
        if (data := await tree.read(file)) is not None:
            patch = _with_warnings(*file_fields(read_mapping(data, file), Source), file, warn)
            fields = merge_patch(fields, {key: value for key, value in patch.items() if key not in _FIXED_FIELDS})
            source = convert(fields, Source, file)
    return source


async def _by_files(context: Context) -> Recipe:
    async def has(name: str) -> bool:
        return await context.tree.read(paths.join(context.path, name)) is not None

    if context.options.kustomize_enabled and any([await has(name) for name in KUSTOMIZATIONS]):
        return await prepare_kustomize(context)
    if context.options.helm_enabled and await has("Chart.yaml"):
        return await prepare_helm(context)
    return await prepare_directory(context)
