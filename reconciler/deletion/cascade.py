"""What goes when an object goes: a Namespace's contents, a CRD's instances, an app's objects, an owner's dependents."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from reconciler.model.application import RESOURCES_FINALIZER, cascades
from reconciler.model.live import Live
from reconciler.model.objects import (
    APPLICATION,
    APPLICATION_SET,
    CRD,
    PV,
    PVC,
    SECRET,
    GroupKind,
    Obj,
    ObjectKey,
    annotations_of,
    dig,
)
from reconciler.model.options import Options

# Kubernetes and its controllers keep these for themselves, and none is ever deployed for its own sake.
BOOKKEEPING_KINDS = frozenset(
    {
        GroupKind("", "Event"),
        GroupKind("", "Endpoints"),
        GroupKind("events.k8s.io", "Event"),
        GroupKind("coordination.k8s.io", "Lease"),
    }
)
_IN_EVERY_NAMESPACE = {("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt")}


class Descendant(NamedTuple):
    live: Live
    # It has an owner that goes too. Otherwise it is only in the Namespace, of the CRD's kind, or a child app's.
    has_owner: bool
    # The sync options of the child app whose deletion would take it, if that is how it goes.
    child_options: Options | None


class ListFailure(NamedTuple):
    problem: str
    forbidden: bool


@dataclass(frozen=True)
class Cascade:
    descendants: Sequence[Descendant]
    failures: Sequence[ListFailure]


def holds_data(key: ObjectKey) -> bool:
    return key.group_kind in (PVC, PV)


def is_cascading_app(live: Live) -> bool:
    return live.key.group_kind == APPLICATION and cascades(live.finalizers)


def sees_to_its_apps(live: Live) -> bool:
    """Such a set keeps its apps, or deletes them in order. A foreground deletion would take them all at once."""
    return live.key.group_kind == APPLICATION_SET and RESOURCES_FINALIZER in live.finalizers


def is_automatic(key: ObjectKey, obj: Obj) -> bool:
    """Whether Kubernetes puts it into every Namespace."""
    is_token = key.group_kind == SECRET and "kubernetes.io/service-account.uid" in annotations_of(obj)
    return is_token or (not key.group and (key.kind, key.name) in _IN_EVERY_NAMESPACE)


def is_made_by_stateful_set(key: ObjectKey, obj: Obj) -> bool:
    """Such a claim has no owner reference. Only its creator sets its access modes."""
    entries = obj["metadata"].get("managedFields") or () if key.group_kind == PVC else ()
    creators = (
        entry.get("manager") for entry in entries if dig(entry, "fieldsV1", "f:spec", "f:accessModes") is not None
    )
    return "kube-controller-manager" in creators


def survives_its_app(live: Live, app_options: Options) -> bool:
    return (
        live.key.group_kind == CRD
        or live.annotations.helm_keep
        or live.annotations.options.over(app_options).off("Delete")
    )
