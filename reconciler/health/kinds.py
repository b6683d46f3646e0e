"""The kinds that have a rule of their own. Each rule reads one object; `RULES`, at the end, lists them."""

from collections.abc import Callable, Mapping

import msgspec

from reconciler.health.fields import condition, degraded, explanation, healthy, progressing, suspended, unknown
from reconciler.health.generation import lag, observed_generation, stated_generation, unobserved
from reconciler.model.health import Health
from reconciler.model.objects import (
    ARGO,
    CRD,
    CRON_JOB,
    DAEMON_SET,
    DEPLOYMENT,
    POD,
    REPLICA_SET,
    ROLLOUT,
    STATEFUL_SET,
    GroupKind,
    Obj,
    annotation,
    dig,
    mappings,
    number,
    text,
)

AUTOSCALER = GroupKind("autoscaling", "HorizontalPodAutoscaler")

_AUTOSCALER_FAULTS = frozenset(
    {"FailedGetScale", "FailedUpdateScale", "FailedComputeMetricsReplicas", "InvalidSelector"}
    | {f"FailedGet{source}Metric" for source in ("Resource", "ContainerResource", "Object", "Pods", "External")}
)


def _desired(obj: Obj) -> int:
    return number(obj, "spec", "replicas", default=1)


def _too_few(obj: Obj, counter: str, wanted: int, state: str) -> Health | None:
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
    return (
        _too_few(obj, "updatedReplicas", _desired(obj), "updated")
        or _old_replicas(obj)
        or _too_few(obj, "availableReplicas", updated, "available")
        or healthy()
    )


def argo_rollout(obj: Obj) -> Health:
    status = obj.get("status")
    if waiting := lag(obj, stated_generation(status)) or _workload_unobserved(obj):
        return waiting
    by_phase = {"Healthy": healthy, "Paused": suspended, "Degraded": degraded, "Progressing": progressing}
    if health := by_phase.get(text(status, "phase")):
        return health(text(status, "message"))
    # It is new, or its controller is older than version 1.0.
    if fault := condition(obj, "InvalidSpec", "True") or condition(obj, "Progressing", "False"):
        return degraded(explanation(fault))
    if dig(obj, "spec", "paused") is True or dig(status, "pauseConditions"):
        return suspended("The rollout is paused")
    stable = (
        text(status, "blueGreen", "activeSelector") or text(status, "stableRS") or text(status, "canary", "stableRS")
    )
    is_promoted = stable == text(status, "currentPodHash")
    return (
        _too_few(obj, "updatedReplicas", _desired(obj), "updated")
        or _too_few(obj, "availableReplicas", _desired(obj), "available")
        or _old_replicas(obj)
        or (healthy() if is_promoted and status else progressing("The new version is not promoted yet"))
    )


def _workload_unobserved(obj: Obj) -> Health | None:
    """For a Rollout that takes its Pod template from a Deployment."""
    wanted = annotation(obj, "rollout.argoproj.io/workload-generation")
    is_behind = wanted and wanted != text(obj, "status", "workloadObservedGeneration")
    return (
        progressing(f"Waiting for its controller to observe its workload's generation {wanted}") if is_behind else None
    )


def _old_replicas(obj: Obj) -> Health | None:
    old = number(obj, "status", "replicas") - number(obj, "status", "updatedReplicas")
    return progressing(f"Old Pods still to be stopped: {old}") if old > 0 else None


def stateful_set(obj: Obj) -> Health:
    if waiting := unobserved(obj) or _too_few(obj, "readyReplicas", _desired(obj), "ready"):
        return waiting
    if updates_on_delete(obj):
        return healthy()
    rolling = dig(obj, "spec", "updateStrategy", "rollingUpdate")
    if rolling is not None:
        return _too_few(obj, "updatedReplicas", _desired(obj) - number(rolling, "partition"), "updated") or healthy()
    target = text(obj, "status", "updateRevision")
    return healthy() if target == text(obj, "status", "currentRevision") else progressing(f"Rolling out {target}")


def daemon_set(obj: Obj) -> Health:
    if waiting := unobserved(obj):
        return waiting
    if updates_on_delete(obj):
        return healthy()
    nodes = number(obj, "status", "desiredNumberScheduled")
    return (
        _too_few(obj, "updatedNumberScheduled", nodes, "updated")
        or _too_few(obj, "numberAvailable", nodes, "available")
        or healthy()
    )


def replica_set(obj: Obj) -> Health:
    if waiting := unobserved(obj):
        return waiting
    if failure := condition(obj, "ReplicaFailure", "True"):
        return degraded(explanation(failure))
    return _too_few(obj, "availableReplicas", _desired(obj), "available") or healthy()


def job(obj: Obj) -> Health:
    for type_, health in (("Failed", degraded), ("Complete", healthy), ("Suspended", suspended)):
        if found := condition(obj, type_, "True"):
            return health(explanation(found))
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
    by_phase = {
        "": progressing,
        "Pending": progressing,
        "Running": progressing,
        "Succeeded": healthy,
        "Failed": degraded,
        "Error": degraded,
    }
    return by_phase.get(text(obj, "status", "phase"), unknown)(text(obj, "status", "message"))


def pod(obj: Obj) -> Health:
    phase, message = text(obj, "status", "phase"), text(obj, "status", "message")
    if phase == "Succeeded":
        return healthy(message)
    if phase == "Failed":
        return degraded(message or _cause_of_failure(obj))
    if _runs_forever(obj) and (health := _long_running_health(obj, phase)):
        return health
    if phase in ("Pending", "Running"):
        return progressing(message or f"The Pod is {phase.lower()}")
    return unknown(message or "The Pod's phase is not known")


def _runs_forever(obj: Obj) -> bool:
    """Whether the Pod is meant to keep running, as opposed to finish."""
    if text(obj, "spec", "restartPolicy") in ("Always", ""):
        return True
    is_hook = annotation(obj, ARGO + "hook") or annotation(obj, "helm.sh/hook")
    return annotation(obj, ARGO + "ignore-restart-policy") == "true" and not is_hook


def _long_running_health(obj: Obj, phase: str) -> Health | None:
    if waiting := lag(obj, stated_generation(obj.get("status"))):
        return waiting
    containers = mappings(obj, "status", "containerStatuses")
    waits = [dig(container, "state", "waiting") for container in containers]
    if stuck := [explanation(wait) for wait in waits if _is_fault(text(wait, "reason"))]:
        return degraded(", ".join(stuck))
    if phase != "Running":
        return None
    if condition(obj, "Ready", "True"):
        return healthy()
    if restarted := [text(each, "name") for each in containers if dig(each, "lastState", "terminated") is not None]:
        return degraded(f"Not ready after a restart of {', '.join(restarted)}")
    return progressing("The Pod is not ready")


def _is_fault(reason: str) -> bool:
    return reason.startswith("Err") or reason.endswith(("Error", "BackOff"))


def _cause_of_failure(obj: Obj) -> str:
    for container in mappings(obj, "status", "initContainerStatuses") + mappings(obj, "status", "containerStatuses"):
        end = dig(container, "state", "terminated")
        if code := number(end, "exitCode"):
            return f"Container {text(container, 'name')} exited with code {code}: {explanation(end)}".rstrip(": ")
    return "The Pod failed"


def volume_claim(obj: Obj) -> Health:
    match text(obj, "status", "phase"):
        case "Bound":
            return healthy()
        case "Pending":
            return progressing("Waiting for a volume")
        case "Lost":
            return degraded("Its volume is gone")
    return unknown("The claim's phase is not known")


def load_balanced(obj: Obj) -> Health:
    return healthy() if mappings(obj, "status", "loadBalancer", "ingress") else progressing("Waiting for an address")


def service(obj: Obj) -> Health:
    return load_balanced(obj) if text(obj, "spec", "type") == "LoadBalancer" else healthy()


def autoscaler(obj: Obj) -> Health:
    if waiting := lag(obj, observed_generation(obj)):
        return waiting
    conditions = mappings(obj, "status", "conditions") or _annotated_conditions(obj)
    for found in conditions:
        if text(found, "reason") in _AUTOSCALER_FAULTS:
            return degraded(explanation(found))
    for found in conditions:
        if found.get("type") in ("AbleToScale", "ScalingLimited") and found.get("status") == "True":
            return healthy(explanation(found))
    return progressing("Waiting for the autoscaler")


def _annotated_conditions(obj: Obj) -> list[Obj]:
    """autoscaling/v1 has no field for conditions."""
    try:
        return mappings(msgspec.json.decode(annotation(obj, "autoscaling.alpha.kubernetes.io/conditions")))
    except (ValueError, RecursionError):
        return []


def api_service(obj: Obj) -> Health:
    if available := condition(obj, "Available", "True"):
        return healthy(explanation(available))
    return progressing(explanation(condition(obj, "Available")) or "Waiting to become available")


def disruption_budget(obj: Obj) -> Health:
    if waiting := unobserved(obj):
        return waiting
    conditions = mappings(obj, "status", "conditions")
    for found in conditions:
        # A budget that allows no disruption just now is doing its job.
        if found.get("status") == "False" and found.get("reason") != "InsufficientPods":
            return degraded(explanation(found))
    return healthy() if conditions else progressing("Waiting for a status")


def resource_definition(obj: Obj) -> Health:
    if ending := condition(obj, "Terminating", "True"):
        return progressing(explanation(ending))
    if fault := condition(obj, "NamesAccepted", "False") or condition(obj, "NonStructuralSchema", "True"):
        return degraded(explanation(fault))
    if condition(obj, "Established", "True"):
        return healthy()
    refused = condition(obj, "Established", "False")
    if refused and refused.get("reason") != "Installing":
        return degraded(f"Not established: {explanation(refused)}")
    return progressing("Waiting to be established")


RULES: Mapping[GroupKind, Callable[[Obj], Health]] = {
    POD: pod,
    CRD: resource_definition,
    GroupKind("", "PersistentVolumeClaim"): volume_claim,
    GroupKind("", "Service"): service,
    GroupKind("apiregistration.k8s.io", "APIService"): api_service,
    DAEMON_SET: daemon_set,
    DEPLOYMENT: deployment,
    REPLICA_SET: replica_set,
    STATEFUL_SET: stateful_set,
    GroupKind("argoproj.io", "Workflow"): workflow,
    AUTOSCALER: autoscaler,
    ROLLOUT: argo_rollout,
    CRON_JOB: cron_job,
    GroupKind("batch", "Job"): job,
    GroupKind("extensions", "Ingress"): load_balanced,
    GroupKind("networking.k8s.io", "Ingress"): load_balanced,
    GroupKind("policy", "PodDisruptionBudget"): disruption_budget,
}
