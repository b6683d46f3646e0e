"""Applies a source's overrides to a kustomization, with the result that `kustomize edit` would give."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec

from reconciler.model.errors import InvalidSpecError, RenderError
from reconciler.model.objects import Obj
from reconciler.sources.tools.spec import KustomizeSpec, Replicas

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


def edited(kustomization: Obj, spec: KustomizeSpec, components: Sequence[str], expand: Callable[[str], str]) -> Obj:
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
