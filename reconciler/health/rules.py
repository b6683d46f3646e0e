"""Picks the rule for an object: its kind's own, or for a custom resource the conditions that controllers agree on."""

from reconciler.health.fields import condition, degraded, explanation, healthy, progressing
from reconciler.health.generation import lag, observed_generation, stated_generation
from reconciler.health.kinds import RULES
from reconciler.model.health import Health
from reconciler.model.objects import APPLICATION, HOOK_FINALIZER, GroupKind, Obj, dig, kind_of, mappings, text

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


def assess(obj: Obj, *, crd_prints_ready: bool = False) -> Health | None:
    """The health of a live object, or None if there is no check for it."""
    if leaving := terminating(obj):
        return leaving
    kind = kind_of(obj)
    if rule := RULES.get(kind):
        return rule(obj)
    if is_custom(kind) and kind != APPLICATION:
        return _by_convention(obj, crd_prints_ready=crd_prints_ready)
    return None


def terminating(obj: Obj) -> Health | None:
    """Comes before every rule and script. A hook that its finalizer still holds keeps its result."""
    if not dig(obj, "metadata", "deletionTimestamp"):
        return None
    finalizers = dig(obj, "metadata", "finalizers")
    if isinstance(finalizers, list) and HOOK_FINALIZER in finalizers:
        return None
    return progressing("Pending deletion")


def is_custom(group_kind: GroupKind) -> bool:
    return "." in group_kind.group and group_kind.group not in _BUILT_IN_GROUPS


def prints_ready(crd: Obj) -> bool:
    """Whether `kubectl get` shows the status of a Ready condition, which promises that one will come."""
    served = [version for version in mappings(crd, "spec", "versions") if version.get("served") is not False]
    paths = (text(column, "jsonPath") for each in served for column in mappings(each, "additionalPrinterColumns"))
    # Judged by path, not by title: many a "Ready" column counts replicas, and no such condition ever comes.
    return any("conditions" in path and "type=='Ready'" in path.replace('"', "'").replace(" ", "") for path in paths)


def _by_convention(obj: Obj, *, crd_prints_ready: bool) -> Health | None:
    ready = condition(obj, "Ready")
    if waiting := lag(obj, observed_generation(obj)):
        return waiting
    if stalled := condition(obj, "Stalled", "True"):
        return degraded(explanation(stalled))
    if reconciling := condition(obj, "Reconciling", "True"):
        return progressing(explanation(reconciling))
    if ready is None:
        return progressing("Waiting for a Ready condition") if crd_prints_ready else None
    if not condition(obj, "Ready", "True"):
        return progressing(explanation(ready) or "Not ready")
    # Crossplane and its kin stay Ready with the old settings when they fail to apply new ones.
    if unsynced := condition(obj, "Synced", "False"):
        return progressing(explanation(unsynced) or "Not synced")
    return lag(obj, stated_generation(ready) or None) or healthy(explanation(ready))
