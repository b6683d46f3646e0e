"""A kustomization, rendered by `kustomize build`."""

import posixpath
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from reconciler.model.errors import InvalidSpecError, RenderError
from reconciler.model.objects import Obj
from reconciler.sources.folder import FolderTree
from reconciler.sources.tool import Inputs, OutsideRepositoryError
from reconciler.sources.tools import paths
from reconciler.sources.tools.context import Context
from reconciler.sources.tools.execute import GO_TUNING
from reconciler.sources.tools.git_access import git_access
from reconciler.sources.tools.kustomize_edit import edited
from reconciler.sources.tools.kustomize_inputs import KUSTOMIZATIONS, Survey
from reconciler.sources.tools.manifests import objects_from_output
from reconciler.sources.tools.spec import KustomizeSpec
from reconciler.sources.tools.toolbox import Program
from reconciler.sources.yamlread import read_mapping
from reconciler.sources.yamlwrite import write_yaml

_NETWORK_ONLY = {"GIT_ALLOW_PROTOCOL": "http:https:ssh", "GIT_TERMINAL_PROMPT": "0", "GIT_CONFIG_NOSYSTEM": "1"}


@dataclass(frozen=True)
class KustomizeRecipe:
    inputs: Inputs
    context: Context
    kustomize: Program
    flags: list[str]
    env: dict[str, str]
    file: str
    overridden: Obj | None  # the kustomization, if the source changes it
    source_type = "Kustomize"

    async def generate(self, root: Path, refs: object, scratch: Path) -> list[Obj]:
        path, folder = self.context.path, FolderTree(root)
        if self.overridden is not None:
            (root / folder.resolve(self.file)).write_text(write_yaml([self.overridden]), encoding="utf-8")
        # Only here, on disk, do paths and symlinks mean exactly what they will mean to Kustomize.
        survey = Survey(folder, folder.resolve)
        await survey.walk(path)
        if survey.unknown and (_has(self.flags, "--enable-helm") or "LoadRestrictionsNone" in " ".join(self.flags)):
            raise RenderError(
                f"{survey.unknown}: plugin settings that are patched, merged or downloaded could name files "
                "outside the repository under these kustomize.buildOptions; list them as plain resources"
            )
        env = GO_TUNING | self.env | (await git_access(self.context, scratch) if survey.remote else {}) | _NETWORK_ONLY
        async with self.context.workspace(root, scratch).session() as tools:
            argv = [self.kustomize.path, "build", str(root / path), *self.flags]
            output = await tools.run(f"kustomize build {path or '.'}", argv, env=env)
        return await objects_from_output(output, "kustomize")


async def prepare_kustomize(context: Context) -> KustomizeRecipe:
    spec = context.source.kustomize or KustomizeSpec()
    kustomize, flags = await _program(spec.version, context), _flags(spec, context)
    file, original = await _kustomization(context)
    fields = edited(original, spec, await _components(spec, context), context.expand)
    overridden = None if fields == original else fields
    fingerprint: dict[str, object] = {"kustomize": kustomize, "path": context.path, "flags": flags, "edit": overridden}

    read: frozenset[str] | None = None
    env: dict[str, str] = {}
    if _has(flags, "--enable-alpha-plugins"):  # these are programs, which may read any file and variable
        fingerprint["env"] = env = await context.toolbox.plugin_variables() | context.build_env
    else:
        survey = Survey(context.tree)
        with suppress(OutsideRepositoryError):  # a symlink may bring it back inside; `generate` decides
            await survey.walk(context.path, fields)
            read = None if survey.unknown else frozenset(survey.paths)
        if survey.remote or read is None:
            fingerprint["revision"] = context.revision
    return KustomizeRecipe(Inputs(read, fingerprint=fingerprint), context, kustomize, flags, env, file, overridden)


async def _program(version: str, context: Context) -> Program:
    if version and version not in context.options.kustomize_paths:
        raise InvalidSpecError(
            f"kustomize.version {version} is not registered: set kustomize.path.{version} in argocd-cm"
        )
    return await context.toolbox.program(context.options.kustomize_paths[version] if version else "kustomize")


def _flags(spec: KustomizeSpec, context: Context) -> list[str]:
    flags = list(context.options.kustomize_build_options.get(spec.version, ()))
    if _has(flags, "--enable-helm"):
        capabilities = context.capabilities(spec.kube_version, spec.api_versions)
        if capabilities.kube_version:
            flags.append(f"--helm-kube-version={capabilities.kube_version}")
        flags += [f"--helm-api-versions={version}" for version in capabilities.api_versions]
    return flags


def _has(flags: list[str], switch: str) -> bool:
    return any(flag.replace("_", "-").partition("=")[0] == switch for flag in flags)


async def _kustomization(context: Context) -> tuple[str, Obj]:
    for name in KUSTOMIZATIONS:
        file = paths.join(context.path, name)
        if (data := await context.tree.read(file)) is not None:
            return file, read_mapping(data, file)
    raise RenderError(f"{context.path or '.'} has no kustomization.yaml")


async def _components(spec: KustomizeSpec, context: Context) -> list[str]:
    components = []
    for component in spec.components:
        path = paths.join(context.path, component)
        if spec.ignore_missing_components and not await context.tree.is_dir(path):
            continue
        if "://" in component or not paths.is_glob(component):
            components.append(component)
        elif matches := await paths.find(context.tree, path, folders=True):
            components += [posixpath.relpath(f"/{match}", f"/{context.path}") for match in matches]
        else:
            raise RenderError(f"no component matches {component}")
    return components
