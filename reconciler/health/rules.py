"""Picks the rule for an object."""

from collections.abc import Callable, Mapping

from reconciler.health import infrastructure, workloads
from reconciler.health.conventions import by_convention, is_custom
from reconciler.health.fields import progressing
from reconciler.health.pod import pod
from reconciler.model.health import Health
from reconciler.model.objects import APPLICATION, CRD, HOOK_FINALIZER, POD, GroupKind, Obj, dig, kind_of

_RULES: Mapping[GroupKind, Callable[[Obj], Health]] = {
    POD: pod,
    CRD: infrastructure.resource_definition,
    GroupKind("", "PersistentVolumeClaim"): infrastructure.volume_claim,
    GroupKind("", "Service"): infrastructure.service,
    GroupKind("apiregistration.k8s.io", "APIService"): infrastructure.api_service,
    GroupKind("apps", "DaemonSet"): workloads.daemon_set,
    GroupKind("apps", "Deployment"): workloads.deployment,
    GroupKind("apps", "ReplicaSet"): workloads.replica_set,
    GroupKind("apps", "StatefulSet"): workloads.stateful_set,
    GroupKind("argoproj.io", "Workflow"): workloads.workflow,
    GroupKind("autoscaling", "HorizontalPodAutoscaler"): infrastructure.autoscaler,
    GroupKind("batch", "CronJob"): workloads.cron_job,
    GroupKind("batch", "Job"): workloads.job,
    GroupKind("extensions", "Ingress"): infrastructure.load_balanced,
    GroupKind("networking.k8s.io", "Ingress"): infrastructure.load_balanced,
    GroupKind("policy", "PodDisruptionBudget"): infrastructure.disruption_budget,
}


def assess(obj: Obj, *, crd_prints_ready: bool = False) -> Health | None:
    """The health of a live object, or None if there is no check for it."""
    if leaving := terminating(obj):
        return leaving
    kind = kind_of(obj)
    if rule := _RULES.get(kind):
        return rule(obj)
    if is_custom(kind) and kind != APPLICATION:
        return by_convention(obj, crd_prints_ready=crd_prints_ready)
    return None


def terminating(obj: Obj) -> Health | None:
    """Comes before every rule and script. A hook that its finalizer still holds keeps its result."""
    if not dig(obj, "metadata", "deletionTimestamp"):
        return None
    finalizers = dig(obj, "metadata", "finalizers")
    if isinstance(finalizers, list) and HOOK_FINALIZER in finalizers:
        return None
    return progressing("Pending deletion")
