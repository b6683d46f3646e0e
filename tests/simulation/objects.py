"""Reads Applications and the marks on objects, as the docs describe them."""

import json

from tests.simulation.kinds import APPLICATION, Key, group_of
from tests.simulation.server import annotations_of, finalizers_of, is_terminating

ARGO = "argocd.argoproj.io/"
CONTROL_NAMESPACE, NAMESPACE = "argocd", "shop"
TRACKING_ID, SYNC_OPTIONS, APPROVED = ARGO + "tracking-id", ARGO + "sync-options", ARGO + "deletion-approved"
HOOK_FINALIZER, RESOURCES_FINALIZER = ARGO + "hook-finalizer", "resources-finalizer.argocd.argoproj.io"
HELM_POLICY, HOLD = "helm.sh/resource-policy", "lockstep/hold"
USER, APPROVER, STRANGER, ROLLBACK = "user", "approver", "stranger", "auto-rollback"

KEEP, NO_GUARD = "keep", "PruneGuard=false"
STOPS_PRUNE, STOPS_APP_DELETION = frozenset({"Prune=false", KEEP}), frozenset({"Delete=false", KEEP})
CONFIRMS = frozenset({"Prune=confirm", "Delete=confirm"})
MARKS = STOPS_PRUNE | STOPS_APP_DELETION | CONFIRMS


def app_key(name):
    return Key(APPLICATION, CONTROL_NAMESPACE, name)


def name_of(obj):
    return obj["metadata"]["name"]


def tracking_id(app_name, key):
    return f"{app_name}:{group_of(key.kind)}/{key.kind}:{key.namespace or NAMESPACE}/{key.name}"


def tracked_by(obj):
    """The name of the app that it belongs to, or ""."""
    return annotations_of(obj).get(TRACKING_ID, "").partition(":")[0] if obj else ""


def options_of(obj):
    """Its sync options, and KEEP for Helm's resource policy."""
    said = annotations_of(obj)
    return {*said.get(SYNC_OPTIONS, "").split(","), said.get(HELM_POLICY, "")} - {""}


def option_annotations(options):
    said = {SYNC_OPTIONS: ",".join(each for each in options if each != KEEP), HELM_POLICY: KEEP * (KEEP in options)}
    return {name: value for name, value in said.items() if value}


def wave_of(obj):
    return int(annotations_of(obj).get(ARGO + "sync-wave", 0))


def is_hook(obj):
    return ARGO + "hook" in annotations_of(obj)


def stamp_of(obj):
    return annotations_of(obj).get("lockstep/hook-run", "") if obj else ""


def cascades(app):
    return any(name.startswith(RESOURCES_FINALIZER) for name in finalizers_of(app))


def status_of(app):
    return (app or {}).get("status", {})


def automation_of(app):
    return app["spec"]["syncPolicy"].get("automated")


def operation_state(app):
    return status_of(app).get("operationState", {})


def operation_of(app):
    return operation_state(app).get("operation", {})


def is_operating(app):
    return operation_state(app).get("phase") in ("Running", "Terminating")


def is_idle(app):
    return not is_terminating(app) and "operation" not in app and not is_operating(app)


def is_tearing_down(app):
    return bool(app) and is_terminating(app) and not is_operating(app)


def results_of(app):
    return operation_state(app).get("syncResult", {}).get("resources", [])


def saved_attempt(app):
    info = operation_of(app).get("info", ())
    return next((json.loads(entry["value"]) for entry in info if entry["name"] == "lockstep/attempt"), {})


def attempt_of(app):
    return saved_attempt(app).get("attempt", "")


def is_selective(app):
    return bool(operation_of(app).get("sync", {}).get("resources"))


def is_selected(app, key):
    return not is_selective(app) or key in map(Key.listed, operation_of(app)["sync"]["resources"])


def hold_of(app):
    """The stored hold, or {}."""
    conditions = status_of(app).get("conditions", ())
    return next((json.loads(each["message"]) for each in conditions if each["type"] == HOLD), {})


def is_held(entry):
    """False for an entry of the hold whose reasons have gone, and which is only due to be pruned."""
    return any(each.get("reasons") for each in (entry, *entry.get("takes", ())))


def held_objects(app):
    return hold_of(app).get("objects", [])
