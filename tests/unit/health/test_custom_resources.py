import pytest

from reconciler.health import assess
from reconciler.health.crd import Promise, Siblings, StatusSchema, without_status
from reconciler.model.health import Health, HealthStatus
from tests.support.shapes import damaged

H, S, P, M, D, U = HealthStatus
GATEWAY = "gateway.networking.k8s.io"


def conditions(*texts):
    """Each is `Type=Status`, then optionally `:Reason` and `@generation`."""
    found = []
    for text in texts:
        text, _, generation = text.partition("@")
        parts = dict(zip(("type", "status", "reason"), text.replace(":", "=").split("="), strict=False))
        found.append(parts | ({"observedGeneration": int(generation)} if generation else {}))
    return found


def make(name, *texts, spec=None, **status):
    group, _, kind = name.rpartition("/")
    head = {"apiVersion": f"{group or 'example.com'}/v1", "kind": kind, "metadata": {"name": "x", "generation": 2}}
    return head | {"spec": spec or {}, "status": status | ({"conditions": conditions(*texts)} if texts else {})}


def parent(name, *texts):
    return {"parentRef": {"name": name}, "conditions": conditions(*texts)}


def route(*parents):
    return make(f"{GATEWAY}/HTTPRoute", spec={"parentRefs": [{"name": "new"}]}, parents=list(parents))


BY_CONVENTION = [
    (make("Db", "Ready=True"), H),
    (make("Db", "Ready=False"), P),
    (make("Db", "Ready=Unknown:ProbeFailed"), P),
    (make("Db", "Ready=False:LoginFailed"), D),
    (make("Db", "Ready=False:LoginFailed", "Ready=True"), H),
    (make("Db", "Ready=True@1", observedGeneration=2), P),
    (make("Db", "Ready=True", observedGeneration=1), P),
    (make("Db", "Stalled=True", observedGeneration="1"), P),
    (make("Db", "Ready=True", observedGeneration="7d4f"), H),
    (make("Db", "Ready=True", "Reconciling=True"), P),
    (make("Db", "Ready=True", "Synced=False"), P),
    (make("Db", "Ready=True", "Degraded=True"), D),
    (make("Db", "Ready=True@2", "Failed=True@1"), H),
    (make("Db", "Ready=True", "BackupFailed=True", "MetricsAvailable=False", "Active=False"), H),
    (make("Db", "Ready=False", "Stalled=True"), D),
    (make("Db", "Available=True", "Degraded=False", "Progressing=False"), H),
    (make("Db", "Available=True", "Progressing=True:Resizing"), P),
    (make("Db", "Available=True", "Progressing=True:NewReplicaSetAvailable"), H),
    (make("Db", "Available=True", "Progressing=False:ProgressDeadlineExceeded"), D),
    (make("Db", "StorageReady=True", "NetworkReady=False"), P),
    (make("Db", "Advertised=False:AdvertiseError"), D),
    (make("Db", "Colour=True"), None),
    (make("Db", conditions=[{"type": "Ready", "status": "False", "reason": "Failed", "severity": "Info"}]), P),
    (make("TestRun", "Succeeded=Unknown:Running"), P),
    (make("TestRun", "Succeeded=False:StepExited"), D),
    (make("TestRun", phase="Running"), P),
    (make("TestRun", phase="Completed"), H),
    (make("Db", phase="Running"), H),
    (make("Db", state="NOT_READY"), P),
    (make("Db", state="CreateFailed"), D),
    (make("Db", phase="Resharding"), P),
    (make("Db", phase="Purple"), None),
    (make("Db", "Ready=True", phase="Streaming"), H),
    (make("Db", "Ready=True", phase="Failed"), D),
    (make("Db", health={"status": "red"}), D),
    (make("Db", jobStatus={"state": "RUNNING"}), H),
    (make("Db", readyToUse=False), P),
    (make("Db", ready=False, error={"message": "no room"}), D),
    (make("Db", spec={"replicas": 3}, readyReplicas=2), P),
    (make("Db", "Ready=True", spec={"replicas": 3}, readyReplicas=3, updatedReplicas=1), P),
    (make("Db", spec={"replicas": 3, "updateStrategy": {"partition": 2}}, readyReplicas=3, updatedReplicas=1), H),
    (make("Db", spec={"replicas": 3, "autoscaling": {}}, replicas=2, readyReplicas=2), H),
    (make("Db", "Ready=False", spec={"suspend": True}), S),
    (make("Db", phase="Paused"), S),
    (make("Db", spec={"job": {"state": "suspended"}}, phase="Suspended"), H),
    (make("ScheduledBackup", spec={"suspend": True}), H),
    (make("ScheduledBackup"), None),
    (make("Db", observedGeneration=2), None),
    (make("Db"), P),
    (make("Db", "Ready=True", observedGeneration=0), H),
    (make("Db", "Ready=False", "HasErrors=True"), D),
    (make("Pool", "IPsAvailable=Unknown", "PoolConflict=False"), None),
    (make("Db", "ProxyAvailable=True", instances=[{"name": "a", "replicas": 2}]), P),
    (make("FlinkSessionJob", jobStatus={"state": "RUNNING"}), H),
]
BY_PROJECT = [
    (make("argoproj.io/ApplicationSet"), P),
    (make("argoproj.io/ApplicationSet", "ErrorOccurred=True", "ResourcesUpToDate=False"), D),
    (make("argoproj.io/ApplicationSet", "ResourcesUpToDate=True", "RolloutProgressing=True"), P),
    (make("argoproj.io/ApplicationSet", "ErrorOccurred=False", "ResourcesUpToDate=True"), H),
    (make("argoproj.io/AnalysisRun", phase="Inconclusive"), D),
    (make("argoproj.io/AnalysisTemplate"), None),
    (make("cert-manager.io/Certificate", "Ready=False:Expired", "Issuing=True"), P),
    (make("cert-manager.io/Certificate", "Ready=False:DoesNotExist", "Issuing=False:Failed"), D),
    (make("cert-manager.io/Issuer", "Ready=False:NoAccount"), D),
    (make("external-secrets.io/ExternalSecret", "Ready=False"), D),
    (make("external-secrets.io/ExternalSecret", "Ready=True:SecretDeleted"), H),
    (make("bitnami.com/SealedSecret", "Synced=False"), D),
    (make("bitnami.com/SealedSecret", "Synced=True"), H),
    (route(), P),
    (route(parent("new", "Accepted=True@2", "ResolvedRefs=True@2")), H),
    (route(parent("new", "Accepted=True@1")), P),
    (route(parent("new", "Accepted=False:NoMatchingParent@2")), D),
    (route(parent("old", "Accepted=False@1"), parent("new", "Accepted=True@2")), H),
    (make(f"{GATEWAY}/Gateway", "Accepted=True", "Programmed=False:AddressNotAssigned"), P),
    (make(f"{GATEWAY}/Gateway", "Programmed=True", listeners=[{"conditions": conditions("Conflicted=True")}]), D),
    (make(f"{GATEWAY}/ReferenceGrant"), None),
    (make("monitoring.coreos.com/Prometheus", "Available=Degraded:SomePodsNotReady", "Reconciled=True"), P),
    (make("monitoring.coreos.com/Prometheus", "Available=True", "Reconciled=False"), D),
    (make("monitoring.coreos.com/ServiceMonitor"), None),
    (make("s3.aws.upbound.io/Bucket", "Ready=True", "Synced=False"), D),
    (make("s3.aws.upbound.io/Bucket", "Ready=True", "Synced=False:ReconcilePaused"), S),
    (make("apiextensions.crossplane.io/Composition"), None),
    (make("cluster.x-k8s.io/Cluster", "Ready=False", phase="Provisioned"), P),
    (make("cluster.x-k8s.io/Machine", failureMessage="no quota"), D),
    (make("cluster.x-k8s.io/MachineDeployment", "Available=True", "ScalingUp=True"), P),
    (make("infrastructure.cluster.x-k8s.io/AWSMachineTemplate"), None),
    (make("serving.knative.dev/Service", "Ready=False:RevisionMissing"), D),
    (make("serving.knative.dev/Service", "Ready=Unknown"), P),
    (make("operator.knative.dev/KnativeServing", "Ready=False"), P),
    (make("keda.sh/ScaledObject", "Ready=True", "Active=False", "Fallback=False"), H),
    (make("keda.sh/ScaledObject", "Ready=True", "Fallback=True"), D),
    (make("keda.sh/ScaledObject", "Ready=True", "Paused=True"), S),
    (make("kafka.strimzi.io/Kafka", "NotReady=True:Creating"), P),
    (make("kafka.strimzi.io/Kafka", "NotReady=True:KafkaConfigurationException"), D),
    (make("kafka.strimzi.io/Kafka", "Warning=True", "Ready=True"), H),
    (make("postgresql.cnpg.io/Cluster", phase="Cluster in healthy state"), H),
    (make("postgresql.cnpg.io/Cluster", phase="Failing over"), P),
    (make("postgresql.cnpg.io/Cluster", phase="Unable to create required cluster objects"), D),
    (make("postgresql.cnpg.io/Database", applied=False), D),
    (make("gloo.solo.io/Upstream", statuses={"gloo": {"state": "Rejected"}}), D),
    (make("longhorn.io/Volume", state="attached", robustness="faulted"), D),
    (make("cdi.kubevirt.io/DataVolume", "Ready=False", phase="WaitForFirstConsumer"), H),
    (make("velero.io/BackupStorageLocation", phase="Unavailable"), D),
    (make("networking.istio.io/VirtualService"), None),
]


@pytest.mark.parametrize(("obj", "expected"), BY_CONVENTION + BY_PROJECT, ids=lambda each: str(each)[-90:])
def test_each_state_has_its_health(obj, expected):
    health = assess(obj).health
    assert (health and health.status) == expected


def test_an_object_of_any_shape_gets_an_answer():
    for whole, _ in BY_CONVENTION + BY_PROJECT:
        for changed in damaged({part: whole[part] for part in ("spec", "status")}):
            assert isinstance(assess(whole | changed).health, Health | None)


def test_a_pause_holds_up_no_wave_unless_a_job_is_still_to_run():
    assert [assess(make(kind, spec={"suspend": True})).holds_wave for kind in ("Db", "RayJob")] == [False, True]


def test_the_message_names_the_rule():
    named = [assess(obj).naming_its_rule().message for obj in (make("Db", "Ready=True"), make("keda.sh/ScaledJob"))]
    assert named == [
        "(by conventions: the Ready condition)",
        "No controller has reported its state yet (by the rule for KEDA)",
    ]


def crd(*columns, status=None, subresource=True):
    version = {
        "name": "v1",
        "schema": {"openAPIV3Schema": {"properties": {"status": status} if status else {}}},
        "additionalPrinterColumns": [{"name": name, "type": "string", "jsonPath": path} for name, path in columns],
        "subresources": {"status": {}} if subresource else {},
    }
    return {"spec": {"versions": [{"name": "v0"}, version]}}


READY = ("Ready", ".status.conditions[?(@.type == 'Ready')].status")
COUNTS = {"properties": {"replicas": {}, "readyReplicas": {}}}


@pytest.mark.parametrize(
    ("definition", "obj", "expected"),
    [
        (crd(), make("Db"), None),
        (crd(status={"type": "object"}), make("Db"), None),
        (crd(status={"properties": {"address": {}}}), make("Db"), None),
        (crd(status={"properties": {"conditions": {}}}), make("Db"), P),
        (crd(status={"x-kubernetes-preserve-unknown-fields": True}), make("Db"), P),
        (crd(READY), make("Db", "Synced=True"), P),
        (crd(("Found", '.status.conditions[?(@.type=="Found")].status')), make("Db", "Found=False"), None),
        (crd(("Status", '.status.conditions[?(@.type=="Launched")].status')), make("Db", "Launched=False"), P),
        (crd(("Status", ".status.server.mode")), make("Db", server={"mode": "Crashed"}), D),
        (crd(("Status", ".status.server.mode")), make("Db", server={"mode": "Purple"}), None),
        (crd(status=COUNTS), make("Db", replicas=2), P),
        (crd(subresource=False), make("Db", "Ready=True", observedGeneration=1), H),
    ],
)
def test_the_crd_says_what_to_expect(definition, obj, expected):
    health = assess(obj, StatusSchema.of(definition, "v1")).health
    assert (health and health.status) == expected
    for changed in damaged(definition):
        assert isinstance(StatusSchema.of(changed, "v1"), StatusSchema)


def test_an_empty_column_beside_other_status_is_a_weaker_promise_and_a_default_is_no_status():
    schema = StatusSchema.of(crd(READY), "v1")
    objects = make("Db", version="1.2"), make("Db", observedGeneration=-1)
    assert [assess(obj, schema).promise for obj in objects] == [Promise.SCHEMA, Promise.COLUMN]


@pytest.mark.parametrize(
    ("promise", "siblings", "by_age"),
    [
        (Promise.SCHEMA, Siblings(False, 0), [P, None, None]),
        (Promise.SCHEMA, Siblings(True, -900), [P, P, None]),
        (Promise.COLUMN, Siblings(False, 0), [P, P, None]),
        (Promise.COLUMN, Siblings(False, -900), [None, None, None]),
        (Promise.COLUMN, Siblings(True, -900), [P, P, D]),
        (Promise.RULE, None, [P, P, D]),
    ],
)
def test_a_missing_status_is_waited_for_by_how_likely_it_is(promise, siblings, by_age):
    found = [without_status(promise, 0, siblings, age).health for age in (59, 299, 300)]
    assert [health and health.status for health in found] == by_age
