"""Kubernetes objects as plain JSON values, and the keys that name them."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import msgspec

Obj: TypeAlias = dict[str, Any]

ARGO = "argocd.argoproj.io/"
FIELD_MANAGER = "argocd-controller"
# Not the manager that applies objects: a parent app would take a child's status for fields that it had dropped.
STATUS_MANAGER = "lockstep"
HOOK_FINALIZER = ARGO + "hook-finalizer"
MAX_DEPTH = 200
UNREADABLE = "lockstep/unreadable"  # a top-level key of what stands in for an object, with the reason


class GroupKind(NamedTuple):
    group: str
    kind: str

    def __str__(self) -> str:
        return f"{self.kind}.{self.group}" if self.group else self.kind


# Every pass asks for these again and again, and thousands of records hold the same few.
_shared_kind = lru_cache(maxsize=4096)(GroupKind)


class ObjectKey(NamedTuple):
    """An object's identity within one cluster. The API version is no part of it."""

    group: str
    kind: str
    namespace: str
    name: str

    @property
    def group_kind(self) -> GroupKind:
        return _shared_kind(self.group, self.kind)

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}" if self.namespace else f"{self.kind} {self.name}"


APPLICATION = GroupKind("argoproj.io", "Application")
APPLICATION_SET = GroupKind("argoproj.io", "ApplicationSet")
APP_PROJECT = GroupKind("argoproj.io", "AppProject")
CRD = GroupKind("apiextensions.k8s.io", "CustomResourceDefinition")
CRON_JOB = GroupKind("batch", "CronJob")
DAEMON_SET = GroupKind("apps", "DaemonSet")
DEPLOYMENT = GroupKind("apps", "Deployment")
JOB = GroupKind("batch", "Job")
NAMESPACE = GroupKind("", "Namespace")
POD = GroupKind("", "Pod")
REPLICA_SET = GroupKind("apps", "ReplicaSet")
ROLLOUT = GroupKind("argoproj.io", "Rollout")
STATEFUL_SET = GroupKind("apps", "StatefulSet")
PV = GroupKind("", "PersistentVolume")
PVC = GroupKind("", "PersistentVolumeClaim")
SECRET = GroupKind("", "Secret")


# Listed one by one because CRDs use the suffix too: gateway.networking.k8s.io, snapshot.storage.k8s.io.
_BUILT_IN_GROUPS = frozenset(
    f"{name}.k8s.io"
    for name in (
        "admissionregistration",
        "apiextensions",
        "apiregistration",
        "authentication",
        "authorization",
        "certificates",
        "coordination",
        "discovery",
        "events",
        "flowcontrol.apiserver",
        "internal.apiserver",
        "networking",
        "node",
        "rbac.authorization",
        "resource",
        "scheduling",
        "storage",
        "storagemigration",
    )
)


def is_custom(kind: GroupKind) -> bool:
    return "." in kind.group and kind.group not in _BUILT_IN_GROUPS


def has_operator(kind: GroupKind) -> bool:
    """Whether it is a custom resource that is not Lockstep's own."""
    return is_custom(kind) and kind not in (APPLICATION, APP_PROJECT)


def split_api_version(api_version: str) -> tuple[str, str]:
    group, _, version = api_version.rpartition("/")
    return group, version


def dig(value: Any, *path: str) -> Any:
    """The value at `path`, or None where a step is missing or is no mapping."""
    for name in path:
        if not isinstance(value, dict):
            return None
        value = value.get(name)
    return value


def annotations_of(obj: Obj) -> Mapping[str, str]:
    return dig(obj, "metadata", "annotations") or {}


def labels_of(obj: Obj) -> Mapping[str, str]:
    return dig(obj, "metadata", "labels") or {}


@lru_cache(maxsize=4096)
def group_kind(api_version: str, kind: str) -> GroupKind:
    return _shared_kind(split_api_version(api_version)[0], kind)


def group_kind_of(obj: Obj) -> GroupKind:
    return group_kind(obj["apiVersion"], obj["kind"])


def key_of(obj: Obj) -> ObjectKey:
    metadata = obj.get("metadata") or {}
    return ObjectKey(*group_kind_of(obj), metadata.get("namespace") or "", metadata.get("name") or "")


def without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


def comma_list(value: str | None) -> list[str]:
    return [item for part in (value or "").split(",") if (item := part.strip())]


class Scope(msgspec.Struct, frozen=True, gc=False, cache_hash=True):
    """A kind in a namespace, which has to be watched."""

    kind: GroupKind
    namespace: str

    @staticmethod
    def of(key: ObjectKey) -> "Scope":
        return _shared_scope(key.group, key.kind, key.namespace)


@lru_cache(maxsize=8192)
def _shared_scope(group: str, kind: str, namespace: str) -> Scope:
    return Scope(GroupKind(group, kind), namespace)


# Forgiving readers: a field of the wrong type reads as absent, so nothing raises on an odd object.


def text(value: Any, *path: str) -> str:
    found = dig(value, *path)
    return found if isinstance(found, str) else ""


def number(value: Any, *path: str, default: int = 0) -> int:
    found = dig(value, *path)
    return found if type(found) is int else default


def mappings(value: Any, *path: str) -> list[Obj]:
    found = dig(value, *path)
    return [item for item in found if isinstance(item, dict)] if isinstance(found, list) else []


def kind_of(obj: Obj) -> GroupKind:
    return group_kind(text(obj, "apiVersion"), text(obj, "kind"))


def annotation(obj: Obj, name: str) -> str:
    return text(obj, "metadata", "annotations", name)
