"""Rules for the kinds that run Pods, judged by their own status."""

from reconciler.health.fields import condition, degraded, explanation, healthy, progressing, suspended, unknown
from reconciler.health.generation import unobserved
from reconciler.model.health import Health
from reconciler.model.objects import Obj, dig, mappings, number, text


def _desired(obj: Obj) -> int:
    return number(obj, "spec", "replicas", default=1)


def _short(obj: Obj, counter: str, wanted: int, state: str) -> Health | None:
    have = number(obj, "status", counter)
    return progressing(f"{have} of {wanted} Pods are {state}") if have < wanted else None


def updates_on_delete(obj: Obj) -> bool:
    return text(obj, "spec", "updateStrategy", "type") == "OnDelete"


def deployment(obj: Obj) -> Health:
    if dig(obj, "spec", "paused") is True:
        return suspended("The rollout is paused")
    if waiting := unobserved(obj):
        return waiting
    progress = condition(obj, "Progressing")
    if text(progress, "reason") == "ProgressDeadlineExceeded":
        return degraded(f"The rollout passed its deadline: {explanation(progress)}")
    updated = number(obj, "status", "updatedReplicas")
    old = number(obj, "status", "replicas") - updated
    return (
        _short(obj, "updatedReplicas", _desired(obj), "updated")
        or (progressing(f"Old Pods still to be stopped: {old}") if old > 0 else None)
        or _short(obj, "availableReplicas", updated, "available")
        or healthy()
    )


def stateful_set(obj: Obj) -> Health:
    if waiting := unobserved(obj) or _short(obj, "readyReplicas", _desired(obj), "ready"):
        return waiting
    if updates_on_delete(obj):
        return healthy()
    rolling = dig(obj, "spec", "updateStrategy", "rollingUpdate")
    if rolling is not None:
        return _short(obj, "updatedReplicas", _desired(obj) - number(rolling, "partition"), "updated") or healthy()
    target = text(obj, "status", "updateRevision")
    return healthy() if target == text(obj, "status", "currentRevision") else progressing(f"Rolling out {target}")


def daemon_set(obj: Obj) -> Health:
    if waiting := unobserved(obj):
        return waiting
    if updates_on_delete(obj):
        return healthy()
    nodes = number(obj, "status", "desiredNumberScheduled")
    return (
        _short(obj, "updatedNumberScheduled", nodes, "updated")
        or _short(obj, "numberAvailable", nodes, "available")
        or healthy()
    )


def replica_set(obj: Obj) -> Health:
    if waiting := unobserved(obj):
        return waiting
    if failure := condition(obj, "ReplicaFailure", "True"):
        return degraded(explanation(failure))
    return _short(obj, "availableReplicas", _desired(obj), "available") or healthy()


def job(obj: Obj) -> Health:
    for type_, verdict in (("Failed", degraded), ("Complete", healthy), ("Suspended", suspended)):
        if found := condition(obj, type_, "True"):
            return verdict(explanation(found))
    return progressing("The Job has not finished")


def cron_job(obj: Obj) -> Health:
    # Not Suspended, which would hold up the app's later waves for as long as the schedule is switched off.
    if dig(obj, "spec", "suspend") is True:
        return healthy("The schedule is suspended")
    if obj.get("status") is None:
        return progressing("Waiting for a status")
    scheduled, succeeded = text(obj, "status", "lastScheduleTime"), text(obj, "status", "lastSuccessfulTime")
    if succeeded and succeeded < scheduled and not mappings(obj, "status", "active"):
        return degraded(f"The run scheduled for {scheduled} did not succeed")
    return healthy()


def workflow(obj: Obj) -> Health:
    verdicts = {
        "": progressing,
        "Pending": progressing,
        "Running": progressing,
        "Succeeded": healthy,
        "Failed": degraded,
        "Error": degraded,
    }
    return verdicts.get(text(obj, "status", "phase"), unknown)(text(obj, "status", "message"))
