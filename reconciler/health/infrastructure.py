"""Rules for the built-in kinds that run no Pods."""

import msgspec

from reconciler.health.fields import condition, degraded, explanation, healthy, progressing, unknown
from reconciler.health.generation import lag, observed_generation, unobserved
from reconciler.model.health import Health
from reconciler.model.objects import Obj, annotation, mappings, text

_AUTOSCALER_FAULTS = frozenset(
    {"FailedGetScale", "FailedUpdateScale", "FailedComputeMetricsReplicas", "InvalidSelector"}
    | {f"FailedGet{source}Metric" for source in ("Resource", "ContainerResource", "Object", "Pods", "External")}
)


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
