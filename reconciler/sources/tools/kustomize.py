"""Renders a kustomization with `kustomize build`.

The source's overrides are first applied to a copy of it, with the result that `kustomize edit` would give.
"""

import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from reconciler.model.errors import InvalidSpecError, RenderError
from reconciler.model.objects import Obj
from reconciler.model.render import Templating
from reconciler.sources.tools import paths
from reconciler.sources.tools.context import Context, Inputs, git_access
from reconciler.sources.tools.known_inputs import Reads
from reconciler.sources.tools.kustomize_inputs import KUSTOMIZATIONS, InputScanner
from reconciler.sources.tools.manifests import objects_from_output
from reconciler.sources.tools.spec import KustomizeSpec, Replicas
from reconciler.sources.tools.toolbox import GO_TUNING, Program
from reconciler.sources.tree import FolderTree, OutsideRepositoryError
from reconciler.sources.yamlread import read_mapping
from reconciler.sources.yamlwrite import write_yaml

_NETWORK_ONLY = {"GIT_ALLOW_PROTOCOL": "http:https:ssh", "GIT_TERMINAL_PROMPT": "0", "GIT_CONFIG_NOSYSTEM": "1"}
# [old=]name[:tag][@digest]. A colon that a slash follows belongs to a registry's port.
_IMAGE = re.compile(
    r"(?:(?P<old>[^=]*)=)?(?P<name>(?:[^/]+/)?[^:@]*)(?::(?P<tag>[^@]*))?(?:@(?P<digest>.*))?", re.DOTALL
)
_KEEP = "*"
_EDITED_FIELDS = {
    name.casefold(): name
    for name in (
        *("namePrefix", "nameSuffix", "namespace", "images", "imageTags", "replicas"),
        *("commonLabels", "labels", "commonAnnotations", "patches", "components"),
    )
}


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

    async def generate(self, root: Path, refs: object, scratch: Path) -> list[bytes]:
        path, folder = self.context.path, FolderTree(root)
        if self.overridden is not None:
            (root / folder.resolve(self.file)).write_text(write_yaml([self.overridden]), encoding="utf-8")
        # Only here, on disk, do paths and symlinks mean exactly what they will mean to Kustomize.
        scanner = InputScanner(folder, folder.resolve)
        await scanner.walk(path)
        if scanner.unknown and (_has(self.flags, "--enable-helm") or "LoadRestrictionsNone" in " ".join(self.flags)):
            raise RenderError(
                f"{scanner.unknown}: plugin settings that are patched, merged or downloaded could name files "
                "outside the repository under these kustomize.buildOptions; list them as plain resources"
            )
        env = GO_TUNING | self.env | (await git_access(self.context, scratch) if scanner.remote else {}) | _NETWORK_ONLY
        argv = [self.kustomize.path, "build", str(root / path), *self.flags]
        runs_programs = _has(self.flags, "--enable-alpha-plugins")
        reads = Reads(scanner.paths, complete=not (scanner.remote or scanner.unknown or runs_programs))
        command = {f"kustomize build {path or '.'}": argv}
        runner = self.context.runner(root, scratch)
        output = await runner.run(command, reads=reads, env=env)
        return await runner.parsed(objects_from_output(output, "kustomize"), reads)


async def prepare_kustomize(context: Context) -> KustomizeRecipe:
    spec = context.source.kustomize or KustomizeSpec()
    kustomize, flags = await _program(spec.version, context), _flags(spec, context)
    file, original = await _kustomization(context)
    fields = _edited(original, spec, await _components(spec, context), context.expand)
    overridden = None if fields == original else fields
    fingerprint: dict[str, object] = {"kustomize": kustomize, "path": context.path, "flags": flags, "edit": overridden}

    read: frozenset[str] | None = None
    env: dict[str, str] = {}
    templating, manifests = Templating.TEMPLATES, frozenset[str]()
    if _has(flags, "--enable-alpha-plugins"):  # these are programs, which may read any file and variable
        fingerprint["env"] = env = (await context.toolbox.plugins(None)).variables | context.build_env
    else:
        scanner = InputScanner(context.tree)
        with suppress(OutsideRepositoryError):  # a symlink may bring it back inside; `generate` decides
            await scanner.walk(context.path, fields)
            read = None if scanner.unknown else frozenset(scanner.paths)
        if scanner.remote or read is None:
            fingerprint["revision"] = context.revision
        elif not scanner.has_chart:
            templating, manifests = Templating.PATCHES, scanner.manifests
    inputs = Inputs(read, fingerprint=fingerprint, templating=templating, manifests=manifests)
    return KustomizeRecipe(inputs, context, kustomize, flags, env, file, overridden)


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


def _edited(kustomization: Obj, spec: KustomizeSpec, components: Sequence[str], expand: Callable[[str], str]) -> Obj:
    """`components` are those of the spec that are to be added, with their globs resolved."""
    fields = {_EDITED_FIELDS.get(key.casefold(), key): value for key, value in kustomization.items()}
    names = {"namePrefix": spec.name_prefix, "nameSuffix": spec.name_suffix, "namespace": spec.namespace}
    fields |= {field: value for field, value in names.items() if value}
    if spec.images:
        present = [*_entries(fields, "images"), *_entries(fields, "imageTags")]
        fields.pop("imageTags", None)
        fields["images"] = _with_images(present, [expand(image) for image in spec.images])
    if spec.replicas:
        wanted = [{"name": replicas.name, "count": _count(replicas)} for replicas in spec.replicas]
        fields["replicas"] = _by_name(_entries(fields, "replicas"), wanted)
    if spec.common_labels:
        fields |= _with_labels(fields, spec, {key: expand(value) for key, value in spec.common_labels.items()})
    if annotations := spec.common_annotations:
        if spec.common_annotations_envsubst:
            annotations = {key: expand(value) for key, value in annotations.items()}
        present_pairs = fields.get("commonAnnotations")
        fields["commonAnnotations"] = _added(present_pairs, annotations, "Annotation", spec.force_common_annotations)
    if spec.patches:
        fields["patches"] = [*_list(fields, "patches"), *msgspec.to_builtins(spec.patches)]
    if components:
        listed = _list(fields, "components")
        fields["components"] = [*listed, *(each for each in dict.fromkeys(components) if each not in listed)]
    return fields


def _with_images(present: list[Obj], arguments: list[str]) -> list[Obj]:
    wanted = []
    for image in map(_parse_image, arguments):
        before = next((each for each in present if each.get("name") == image["name"]), {})
        values = {field: before.get(field) if value == _KEEP else value for field, value in image.items()}
        wanted.append({field: value for field, value in values.items() if value})
    return _by_name(present, wanted)


def _parse_image(argument: str) -> dict[str, str | None]:
    match = _IMAGE.fullmatch(argument)
    if not match or match["name"] == argument:
        raise InvalidSpecError(f"kustomize.images: {argument!r} needs a new name after '=', a tag or a digest")
    renamed = match["old"] is not None
    return {
        "name": match["old"] if renamed else match["name"],
        "newName": match["name"] if renamed else None,
        "newTag": match["tag"],
        "digest": match["digest"],
    }


def _by_name(present: list[Obj], wanted: list[Obj]) -> list[Obj]:
    """Sorted, as `kustomize edit` leaves them: the order counts where one image's new name is another's old one."""
    entries = {str(entry.get("name")): entry for entry in (*reversed(present), *wanted)}
    return [entries[name] for name in sorted(entries)]


def _count(replicas: Replicas) -> int:
    try:
        return int(replicas.count)
    except ValueError:
        raise InvalidSpecError(f"kustomize.replicas: the count of {replicas.name} is not an integer") from None


def _with_labels(fields: Obj, spec: KustomizeSpec, labels: Mapping[str, str]) -> Obj:
    force, in_templates = spec.force_common_labels, spec.label_include_templates
    if not spec.label_without_selector:
        if in_templates:
            raise InvalidSpecError("kustomize.labelIncludeTemplates needs labelWithoutSelector")
        return {"commonLabels": _added(fields.get("commonLabels"), labels, "Label", force)}
    groups = [dict(group) for group in _entries(fields, "labels")]
    alike = (g for g in groups if not g.get("includeSelectors") and bool(g.get("includeTemplates")) == in_templates)
    if (group := next(alike, None)) is None:
        groups.append(group := {"includeTemplates": in_templates})
    group["pairs"] = _added(group.get("pairs"), labels, "Label", force)
    return {"labels": groups}


def _added(present: Any, pairs: Mapping[str, str], noun: str, force: bool) -> Obj:
    if not isinstance(present, dict | None):
        raise RenderError(f"the kustomization's {noun.lower()}s are not a mapping")
    result = dict(present or {})
    for key, value in pairs.items():
        if key in result and not force:
            raise RenderError(
                f"the kustomization already sets the {noun.lower()} {key}; to override it, set forceCommon{noun}s"
            )
        result[key] = value[1:-1] if len(value) > 1 and value[0] == value[-1] == '"' else value
    return result


def _list(fields: Obj, name: str) -> list[Any]:
    value = fields.get(name) or []
    if not isinstance(value, list):
        raise RenderError(f"the kustomization's {name} are not a list")
    return value


def _entries(fields: Obj, name: str) -> list[Obj]:
    entries = _list(fields, name)
    if not all(isinstance(entry, dict) for entry in entries):
        raise RenderError(f"the kustomization's {name} are not a list of mappings")
    return entries
