"""Turns a render into the objects that one app wants in one cluster."""

import hashlib
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from sys import intern

import msgspec

from reconciler.diff import normalize
from reconciler.diff.paths import null_paths, without
from reconciler.model.annotations import Phase, SyncAnnotations, parse_annotations
from reconciler.model.conditions import Condition, ConditionType
from reconciler.model.errors import InvalidSpecError, RenderError
from reconciler.model.objects import CRD, GroupKind, Obj, ObjectKey, annotations_of, dig, group_kind_of, key_of, text
from reconciler.model.render import Render
from reconciler.model.sharing import shared
from reconciler.model.summary import template_images
from reconciler.model.tracking import Tracking


@dataclass(frozen=True)
class Placement:
    """Where an app's objects go, and how they are marked."""

    server: str
    namespace: str
    instance: str
    tracking: Tracking = Tracking()

    def mark(self, obj: Obj) -> Obj:
        return self.tracking.mark(obj, self.instance, self.namespace)


@dataclass(frozen=True, slots=True)
class Manifest:
    key: ObjectKey
    api_version: str
    body: bytes  # JSON, ready to apply
    annotations: SyncAnnotations
    images: tuple[str, ...] = ()
    generated: bool = False  # the name in the key is only a prefix
    source: int = 0  # the index of the source that rendered it
    autoscaled: bool = False  # another object of the render names it as its scaleTargetRef
    has_nulls: bool = False

    def decode(self) -> Obj:
        return msgspec.json.decode(self.body, type=dict)

    def without_replicas(self) -> "Manifest | None":
        """None if it names none."""
        obj = self.decode()
        if dig(obj, "spec", "replicas") is None:
            return None
        return replace(self, body=msgspec.json.encode(without(obj, [("spec", "replicas")])), autoscaled=True)


@dataclass(frozen=True, eq=False)
class Desired:
    placement: Placement
    digest: str
    manifests: Mapping[ObjectKey, Manifest]
    source_sizes: tuple[int | None, ...] = ()  # objects per source, hooks aside; None for one that is only a `ref`
    defined: Mapping[GroupKind, ObjectKey] = field(default_factory=dict)  # kinds that its own CRDs bring
    excluded: frozenset[ObjectKey] = frozenset()
    warnings: tuple[Condition, ...] = ()

    @cached_property
    def resources(self) -> Mapping[ObjectKey, Manifest]:
        ordinary = {key: manifest for key, manifest in self.manifests.items() if manifest.annotations.ordinary}
        return self.manifests if len(ordinary) == len(self.manifests) else ordinary

    @cached_property
    def hooks(self) -> tuple[Manifest, ...]:
        return tuple(manifest for manifest in self.manifests.values() if manifest.annotations.phases)

    @cached_property
    def kinds(self) -> frozenset[tuple[str, str]]:
        """The API version and kind of everything that may be applied."""
        return shared(frozenset((each.api_version, each.key.kind) for each in (*self.resources.values(), *self.hooks)))

    @cached_property
    def counts(self) -> Mapping[GroupKind, int]:
        return Counter(key.group_kind for key in self.resources)

    def has_hooks(self, phase: Phase) -> bool:
        return any(phase in hook.annotations.phases for hook in self.hooks)

    def mentions(self, key: ObjectKey) -> bool:
        """An object that the render mentions in any way, even as a hook or to be skipped, is never pruned."""
        return key in self.manifests or key in self.excluded


def prepare(
    render: Render,
    placement: Placement,
    is_namespaced: Callable[[GroupKind], bool | None],
    is_excluded: Callable[[GroupKind], bool] = lambda _: False,
) -> Desired:
    """`is_namespaced` gives None for a kind that the cluster does not serve. Raises LockstepError."""
    by_source = [map(normalize, map(msgspec.json.decode, source.manifests)) for source in render.sources]  # one by one
    crds = [_without_schemas(obj) for obj in render.objects(mentioning=CRD.kind) if group_kind_of(obj) == CRD]
    promised = {_kind_defined_by(crd): dig(crd, "spec", "scope") != "Cluster" for crd in crds}
    scaled = {_scale_target(obj, placement) for obj in render.objects(mentioning="scaleTargetRef")}
    manifests: dict[ObjectKey, Manifest] = {}
    seen: Counter[ObjectKey] = Counter()
    repeats: Counter[ObjectKey] = Counter()
    sizes: list[int | None] = []
    for index, (source, objects) in enumerate(zip(render.sources, by_source, strict=True)):
        size = 0
        for obj in objects:
            kind = group_kind_of(obj)
            namespaced = is_namespaced(kind)
            manifest = _manifest(obj, placement, promised.get(kind) if namespaced is None else namespaced, index)
            unnumbered = manifest
            while manifest.generated and manifest.key in manifests:
                manifest = _numbered(unnumbered, repeats)
            if (manifest.key.kind, manifest.key.namespace, manifest.key.name) in scaled:
                manifest = replace(manifest, autoscaled=True)
            manifests[manifest.key] = manifest
            seen[manifest.key] += 1
            size += manifest.annotations.ordinary
        sizes.append(size if source.source_type else None)
    excluded = frozenset(key for key in manifests if is_excluded(key.group_kind))
    return Desired(
        placement,
        hashlib.sha256(f"{render.digest} {placement.server} {placement.namespace}".encode()).hexdigest()[:32],
        {key: manifest for key, manifest in manifests.items() if key not in excluded},
        tuple(sizes),
        {_kind_defined_by(crd): ObjectKey(*CRD, "", key_of(crd).name) for crd in crds},
        excluded,
        tuple(_warnings(manifests, seen, excluded)),
    )


def _numbered(manifest: Manifest, repeats: Counter[ObjectKey]) -> Manifest:
    """Hooks that share a generateName are not repeats of each other."""
    repeats[key := manifest.key] += 1
    return replace(manifest, key=key._replace(name=f"{key.name}{repeats[key] + 1}-"))


def _scale_target(obj: Obj, placement: Placement) -> tuple[str, str, str]:
    """Of a HorizontalPodAutoscaler, or of what makes one, such as KEDA's ScaledObject, which may leave out the kind."""
    target, namespace = dig(obj, "spec", "scaleTargetRef"), text(obj, "metadata", "namespace") or placement.namespace
    return text(target, "kind") or "Deployment", namespace, text(target, "name")


def _without_schemas(crd: Obj) -> Obj:
    return crd | {"spec": {part: dig(crd, "spec", part) for part in ("group", "names", "scope")}}


def _kind_defined_by(crd: Obj) -> GroupKind:
    return GroupKind(str(dig(crd, "spec", "group")), str(dig(crd, "spec", "names", "kind")))


def _manifest(obj: Obj, placement: Placement, namespaced: bool | None, source: int) -> Manifest:
    metadata = obj["metadata"]
    annotations = parse_annotations(annotations_of(obj))
    generated = not metadata.get("name")
    name = metadata.get("generateName") if generated else metadata["name"]
    _check_metadata(obj["kind"], name, metadata)
    if generated and annotations.ordinary:
        raise RenderError(f"{obj['kind']} {name} has a generateName and no name, which only a hook may do")
    placed = {field: value for field, value in metadata.items() if field != "namespace"}
    if namespaced is not False and (namespace := metadata.get("namespace") or placement.namespace):
        placed["namespace"] = namespace
    elif namespaced:
        raise InvalidSpecError(f"{obj['kind']} {name} has no namespace: give it one, or set spec.destination.namespace")
    obj = obj | {"metadata": placed}
    key = ObjectKey(*group_kind_of(obj), intern(placed.get("namespace", "")), intern(name))
    body = msgspec.json.encode(obj if generated else placement.mark(obj))
    has_nulls = b":null" in body and any(null_paths(obj))
    images = tuple(template_images(obj))
    return Manifest(key, intern(obj["apiVersion"]), body, annotations, images, generated, source, has_nulls=has_nulls)


def _check_metadata(kind: str, name: object, metadata: Obj) -> None:
    if not name or not isinstance(name, str):
        raise RenderError(f"a {kind} has the name {name!r}, which is not a string: put it in quotes")
    for part, wanted, described in (
        ("namespace", str, "string"),
        ("labels", dict, "map"),
        ("annotations", dict, "map"),
    ):
        if metadata.get(part) is not None and not isinstance(metadata[part], wanted):
            raise RenderError(f"{kind} {name}: metadata.{part} is not a {described}")


def _warnings(
    manifests: Mapping[ObjectKey, Manifest], seen: Counter[ObjectKey], excluded: frozenset[ObjectKey]
) -> list[Condition]:
    found = []
    for key, manifest in manifests.items():
        if seen[key] > 1:
            found.append(Condition(ConditionType.REPEATED, f"{key} appears {seen[key]} times; the last one counts"))
        if key in excluded:
            found.append(Condition(ConditionType.EXCLUDED, f"{key} is not managed, because its kind is excluded"))
        found += [
            Condition(ConditionType.BAD_SETTING, f"{key}: {warning}") for warning in manifest.annotations.warnings
        ]
    return found
