import pytest

from reconciler.health import HealthItem, app_health, assess, reports_generation
from reconciler.health.rollout import Rollout
from reconciler.model.health import Health, HealthStatus
from reconciler.model.objects import ARGO, HOOK_FINALIZER, GroupKind, ObjectKey, is_custom
from reconciler.model.summary import PodOwner, external_urls, template_images
from tests.support.shapes import damaged

H, S, P, M, D, U = HealthStatus
API_VERSIONS = {
    **dict.fromkeys(("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"), "apps/v1"),
    **dict.fromkeys(("Job", "CronJob"), "batch/v1"),
    **dict.fromkeys(("Workflow", "Application", "Rollout"), "argoproj.io/v1alpha1"),
    "Ingress": "networking.k8s.io/v1",
    "HorizontalPodAutoscaler": "autoscaling/v2",
    "APIService": "apiregistration.k8s.io/v1",
    "PodDisruptionBudget": "policy/v1",
    "CustomResourceDefinition": "apiextensions.k8s.io/v1",
    "Widget": "example.com/v1",
}


def make(kind, spec=None, *conditions, meta=None, **status):
    """A condition is "Type=Status" or "Type=Status:Reason"."""
    parts = (text.replace(":", "=").split("=") for text in conditions)
    listed = [dict(zip(("type", "status", "reason"), each, strict=False)) for each in parts]
    return {
        "apiVersion": API_VERSIONS.get(kind, "v1"),
        "kind": kind,
        "metadata": {"name": "x", "generation": 2, **(meta or {})},
        "spec": {"selector": {"matchLabels": {"app": "x"}}, **(spec or {})},
        "status": {"conditions": listed, **status},
    }


def seen(kind, spec=None, *conditions, **status):
    return make(kind, spec, *conditions, observedGeneration=2, **status)


def waiting(reason):
    return [{"name": "main", "state": {"waiting": {"reason": reason}}}]


TWO, NEVER = {"replicas": 2}, {"restartPolicy": "Never"}
ROLLED = {"replicas": 2, "updatedReplicas": 2, "availableReplicas": 2}
ON_DELETE = {"updateStrategy": {"type": "OnDelete"}}
PARTITIONED = {"replicas": 3, "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"partition": 2}}}
ADDRESS = {"ingress": [{"ip": "192.0.2.1"}]}
AS_SERVICE = {ARGO + "ignore-restart-policy": "true"}
DELETED = {"deletionTimestamp": "2026-01-01T00:00:00Z"}
MONDAY, TUESDAY = "2026-01-05T00:00:00Z", "2026-01-06T00:00:00Z"
HPA, PDB, CRD = "HorizontalPodAutoscaler", "PodDisruptionBudget", "CustomResourceDefinition"
V1_CONDITIONS = "autoscaling.alpha.kubernetes.io/conditions"

WORKLOAD = "rollout.argoproj.io/workload-generation"
ONE_UP = {"replicas": 1, "updatedReplicas": 1, "availableReplicas": 1}
CASES = {
    "rolled out": (seen("Deployment", TWO, **ROLLED), H),
    "scaled to zero": (seen("Deployment", {"replicas": 0}), H),
    "paused": (make("Deployment", {"paused": True}), S),
    "unobserved": (make("Deployment", TWO, observedGeneration=1, **ROLLED), P),
    "never observed": (make("Deployment", {"replicas": 0}), P),
    "past its deadline": (seen("Deployment", TWO, "Progressing=False:ProgressDeadlineExceeded"), D),
    "deadline of an earlier spec": (make("Deployment", TWO, "Progressing=False:ProgressDeadlineExceeded"), P),
    "not all updated": (seen("Deployment", TWO, replicas=1, updatedReplicas=1, availableReplicas=1), P),
    "old replicas left": (seen("Deployment", TWO, **ROLLED | {"replicas": 3}), P),
    "not all available": (seen("Deployment", TWO, **ROLLED | {"availableReplicas": 1}), P),
    "set unobserved": (make("StatefulSet", TWO, readyReplicas=2), P),
    "set not ready": (seen("StatefulSet", TWO | ON_DELETE, readyReplicas=1), P),
    "set on delete": (seen("StatefulSet", TWO | ON_DELETE, readyReplicas=2, updateRevision="b"), H),
    "partition done": (seen("StatefulSet", PARTITIONED, readyReplicas=3, updatedReplicas=1, updateRevision="b"), H),
    "partition not done": (seen("StatefulSet", PARTITIONED, readyReplicas=3), P),
    "revisions differ": (seen("StatefulSet", TWO, readyReplicas=2, updateRevision="b", currentRevision="a"), P),
    "revisions agree": (seen("StatefulSet", TWO, readyReplicas=2, updateRevision="b", currentRevision="b"), H),
    "daemons unobserved": (make("DaemonSet", ON_DELETE), P),
    "daemons on delete": (seen("DaemonSet", ON_DELETE, desiredNumberScheduled=2), H),
    "daemons old": (seen("DaemonSet", desiredNumberScheduled=2, updatedNumberScheduled=1, numberAvailable=2), P),
    "daemons down": (seen("DaemonSet", desiredNumberScheduled=2, updatedNumberScheduled=2, numberAvailable=1), P),
    "daemons up": (seen("DaemonSet", desiredNumberScheduled=2, updatedNumberScheduled=2, numberAvailable=2), H),
    "replicas unobserved": (make("ReplicaSet", TWO, availableReplicas=2), P),
    "replica failure": (seen("ReplicaSet", TWO, "ReplicaFailure=True"), D),
    "replicas short": (seen("ReplicaSet", TWO, availableReplicas=1), P),
    "replicas up": (seen("ReplicaSet", TWO, availableReplicas=2), H),
    "pod pending": (make("Pod", phase="Pending"), P),
    "pod failed": (make("Pod", NEVER, phase="Failed"), D),
    "pod succeeded": (make("Pod", NEVER, phase="Succeeded", observedGeneration=1), H),
    "pod lost": (make("Pod", phase="Unknown"), U),
    "pod ready": (make("Pod", {}, "Ready=True", phase="Running"), H),
    "pod ready with its earlier image": (make("Pod", {}, "Ready=True", phase="Running", observedGeneration=1), P),
    "pod starting": (make("Pod", {}, "Ready=False", phase="Running"), P),
    "pod restarted": (make("Pod", phase="Running", containerStatuses=[{"lastState": {"terminated": {}}}]), D),
    "no image": (make("Pod", phase="Pending", containerStatuses=waiting("ErrImagePull")), D),
    "bad config": (make("Pod", phase="Pending", containerStatuses=waiting("CreateContainerConfigError")), D),
    "crash loop": (make("Pod", phase="Running", containerStatuses=waiting("CrashLoopBackOff")), D),
    "creating": (make("Pod", phase="Pending", containerStatuses=waiting("ContainerCreating")), P),
    "task without image": (make("Pod", NEVER, phase="Pending", containerStatuses=waiting("ErrImagePull")), P),
    "task running": (make("Pod", NEVER, "Ready=True", phase="Running"), P),
    "task as service": (make("Pod", NEVER, "Ready=True", phase="Running", meta={"annotations": AS_SERVICE}), H),
    "hook is never a service": (
        make("Pod", NEVER, "Ready=True", phase="Running", meta={"annotations": AS_SERVICE | {ARGO + "hook": "Sync"}}),
        P,
    ),
    "job running": (make("Job"), P),
    "job winding down": (make("Job", {}, "SuccessCriteriaMet=True"), P),
    "job complete": (make("Job", {}, "Complete=True"), H),
    "job failed": (make("Job", {}, "Suspended=False", "Failed=True"), D),
    "job suspended": (make("Job", {}, "Suspended=True"), S),
    "job resumed": (make("Job", {}, "Suspended=False"), P),
    "cron new": (make("CronJob"), H),
    "cron first run": (make("CronJob", lastScheduleTime=MONDAY), H),
    "cron succeeded": (make("CronJob", lastScheduleTime=MONDAY, lastSuccessfulTime=TUESDAY), H),
    "cron failed": (make("CronJob", lastScheduleTime=TUESDAY, lastSuccessfulTime=MONDAY), D),
    "cron running": (make("CronJob", lastScheduleTime=TUESDAY, lastSuccessfulTime=MONDAY, active=[{}]), H),
    "cron suspended": (make("CronJob", {"suspend": True}, lastScheduleTime=TUESDAY, lastSuccessfulTime=MONDAY), H),
    "claim pending": (make("PersistentVolumeClaim", phase="Pending"), P),
    "claim bound": (make("PersistentVolumeClaim", phase="Bound"), H),
    "claim lost": (make("PersistentVolumeClaim", phase="Lost"), D),
    "claim without phase": (make("PersistentVolumeClaim"), U),
    "ingress waiting": (make("Ingress"), P),
    "ingress served": (make("Ingress", loadBalancer=ADDRESS), H),
    "plain service": (make("Service"), H),
    "balancer waiting": (make("Service", {"type": "LoadBalancer"}), P),
    "balancer served": (make("Service", {"type": "LoadBalancer"}, loadBalancer=ADDRESS), H),
    "autoscaler new": (make(HPA), P),
    "autoscaler able": (make(HPA, {}, "AbleToScale=True"), H),
    "autoscaler blind": (make(HPA, {}, "AbleToScale=True", "ScalingActive=False:FailedGetPodsMetric"), D),
    "autoscaler v1": (make(HPA, meta={"annotations": {V1_CONDITIONS: '[{"reason":"FailedGetScale"}]'}}), D),
    "api down": (make("APIService", {}, "Available=False"), P),
    "api up": (make("APIService", {}, "Available=True"), H),
    "budget unobserved": (make(PDB, {}, "DisruptionAllowed=True"), P),
    "budget used up": (seen(PDB, {}, "DisruptionAllowed=False:InsufficientPods"), H),
    "budget broken": (seen(PDB, {}, "DisruptionAllowed=False:SyncFailed"), D),
    "crd new": (make(CRD), P),
    "crd installing": (make(CRD, {}, "NamesAccepted=True", "Established=False:Installing"), P),
    "crd established": (make(CRD, {}, "Established=True"), H),
    "crd name taken": (make(CRD, {}, "NamesAccepted=False", "Established=True"), D),
    "crd not structural": (make(CRD, {}, "NonStructuralSchema=True", "Established=True"), D),
    "workflow new": (make("Workflow"), P),
    "workflow done": (make("Workflow", phase="Succeeded"), H),
    "workflow error": (make("Workflow", phase="Error"), D),
    "no check": (make("ConfigMap", {}, "Ready=False"), None),
    "child app": (make("Application", {}, "Ready=False"), None),
    "terminating": (make("ConfigMap", meta=DELETED), P),
    "held hook": (make("Job", {}, "Failed=True", meta=DELETED | {"finalizers": [HOOK_FINALIZER]}), D),
    "rollout new": (make("Rollout"), P),
    "rollout healthy": (make("Rollout", phase="Healthy", observedGeneration="2"), H),
    "rollout unobserved": (make("Rollout", phase="Healthy", observedGeneration="1"), P),
    "rollout at a pause step": (make("Rollout", phase="Paused"), S),
    "rollout aborted": (make("Rollout", phase="Degraded"), D),
    "rollout of a changed workload": (
        make("Rollout", phase="Healthy", workloadObservedGeneration="1", meta={"annotations": {WORKLOAD: "2"}}),
        P,
    ),
    "old rollout done": (make("Rollout", **ONE_UP, currentPodHash="b", stableRS="b"), H),
    "old rollout not promoted": (make("Rollout", **ONE_UP, currentPodHash="b", blueGreen={"activeSelector": "a"}), P),
    "old rollout aborted": (make("Rollout", {}, "Progressing=False:RolloutAborted", **ONE_UP), D),
}


@pytest.mark.parametrize("case", CASES)
def test_each_state_has_its_health(case):
    obj, expected = CASES[case]
    health = assess(obj).health
    assert (health and health.status) == expected


def test_an_object_of_any_shape_gets_an_answer():
    for obj in (each for whole, _ in CASES.values() for each in damaged(whole)):
        assert isinstance(assess(obj).health, Health | None)
        assert isinstance(Rollout.of(obj), Rollout | None)
        assert isinstance(PodOwner.of(obj), PodOwner | None)
        assert external_urls(obj) == template_images(obj) == []


def test_a_failed_pod_names_its_container():
    ended = [{"name": "main", "state": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}}]
    message = assess(make("Pod", NEVER, phase="Failed", containerStatuses=ended)).health.message
    assert message == "Container main exited with code 137: OOMKilled"


def test_custom_kinds_include_those_under_the_kubernetes_domain():
    groups = ["", "apps", "networking.k8s.io", "gateway.networking.k8s.io", "example.com"]
    assert [group for group in groups if is_custom(GroupKind(group, "X"))] == groups[3:]


def test_a_generation_may_be_reported_in_the_status_or_in_a_condition():
    assert reports_generation(seen("Widget"))
    assert reports_generation(make("Widget", conditions=[{"observedGeneration": 1}]))
    assert not reports_generation(make("Widget", {}, "Ready=True"))


def item(status, name="x", kind=("apps", "Deployment"), **flags):
    return HealthItem(ObjectKey(*kind, "ns", name), status and Health(status), **flags)


@pytest.mark.parametrize(
    ("items", "expected"),
    [
        ([], H),
        ([item(None)], H),
        ([item(H), item(S)], S),
        ([item(S), item(P)], P),
        ([item(D), item(P), item(M)], D),
        ([item(D), item(U)], U),
        ([item(H), item(D, hook=True), item(D, ignored=True)], H),
        ([item(H), item(M, exists=False)], H),
        ([item(None, exists=False), item(H, hook=True)], M),
        ([item(None, exists=False), item(D, ignored=True)], H),
        ([item(None, exists=False, hook=True)], H),
        ([item(status, kind=("argoproj.io", "Application")) for status in (M, U, P)], P),
    ],
)
def test_an_app_is_as_well_as_its_worst_resource(items, expected):
    assert app_health(items).status == expected


def test_an_app_names_the_first_few_causes():
    health = app_health([item(P, "other"), *(item(D, name) for name in "edcba")])
    assert health.message == "Caused by Deployment ns/a, Deployment ns/b, Deployment ns/c and 2 more"
