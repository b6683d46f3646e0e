"""The rules, against what Kubernetes' own controllers write."""

import time

import msgspec
import pytest

from reconciler.health import assess
from reconciler.health.rollout import ROLLOUT_KINDS, Rollout, old_pods_health
from reconciler.model.objects import GroupKind
from reconciler.model.pods import PodFacts, RevisionFacts, Selector
from reconciler.model.summary import PodOwner, template_images
from tests.support.waiting import eventually
from tests.support.workloads import job, pod, workload


class Cluster:
    def __init__(self, kube, namespace):
        self.kube, self.namespace = kube, namespace

    async def settle(self, obj, status="Healthy", **spec):
        """Applies the object and waits until its own status gives that health."""
        await self.kube.apply(obj | {"spec": obj["spec"] | spec}, self.namespace)

        async def reached():
            live = await self.kube.get(obj["kind"], obj["metadata"]["name"], self.namespace)
            assert assess(live).health.status == status
            return live

        return await eventually(reached)

    async def facts(self, record, kind, labels=""):
        found = await self.kube.list(kind, self.namespace, labels=labels)
        return [record.decode(msgspec.json.encode(each)) for each in found]

    async def pods(self, image=None):
        return [each for each in await self.facts(PodFacts, "Pod") if not image or image in each.images]

    async def old_pods(self, kind, later=0):
        rollout = Rollout.of(await self.kube.get(kind, "web", self.namespace))
        revision_kind = ROLLOUT_KINDS[GroupKind("apps", kind)]
        revisions = await self.facts(RevisionFacts, revision_kind.kind) if revision_kind else []
        return old_pods_health(rollout, await self.pods(), revisions, time.time() + later).health

    async def terminating(self, count=1):
        async def found():
            pods = [each for each in await self.pods() if each.deletion_deadline]
            return len(pods) == count and pods

        return await eventually(found)


@pytest.fixture
def cluster(kube, namespace):
    return Cluster(kube, namespace)


def lingering(kind, **settings):
    return workload(kind, "web", shutdown_time="forever", **settings)


@pytest.mark.parametrize("history", [10, 0])
async def test_a_deployment_that_calls_itself_done_waits_for_its_old_pod(cluster, kube, namespace, history):
    await cluster.settle(lingering("Deployment"), revisionHistoryLimit=history)
    assert await cluster.old_pods("Deployment") is None
    await cluster.settle(workload("Deployment", "web", image="web:2"), revisionHistoryLimit=history)

    async def history_is_trimmed():
        assert len(await kube.list("ReplicaSet", namespace)) == (2 if history else 1)

    await eventually(history_is_trimmed)
    [old] = await cluster.terminating()
    assert await cluster.old_pods("Deployment") == ("Progressing", f"Waiting for old Pods to stop: {old.name}")
    await kube.delete("Pod", old.name, namespace, grace=0)
    assert await cluster.old_pods("Deployment") is None


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "DaemonSet"])
async def test_an_old_pod_that_never_stops_degrades_its_workload(cluster, kube, namespace, kind):
    await cluster.settle(lingering(kind))
    assert await cluster.old_pods(kind) is None
    await kube.apply(workload(kind, "web", image="web:2"), namespace)
    [old] = await cluster.terminating()

    async def degraded():
        health = await cluster.old_pods(kind, later=331)
        assert health and health.status == "Degraded" and old.name in health.message

    await eventually(degraded)
    await kube.delete("Pod", old.name, namespace, grace=0)
    await cluster.settle(workload(kind, "web", image="web:2"))
    assert await cluster.old_pods(kind) is None


async def test_a_rollback_makes_the_pods_in_between_the_old_ones(cluster):
    await cluster.settle(workload("Deployment", "web"))
    await cluster.settle(lingering("Deployment", image="web:2"))
    await cluster.settle(workload("Deployment", "web"))
    [between] = await cluster.pods("web:2")

    async def only_that_one_is_left():
        assert (await cluster.old_pods("Deployment")).message.endswith(f"stop: {between.name}")

    await eventually(only_that_one_is_left)


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
async def test_a_scale_down_is_not_waited_for(cluster, kind):
    await cluster.settle(lingering(kind, replicas=2))
    await cluster.settle(lingering(kind, replicas=1))
    await cluster.terminating()
    assert await cluster.old_pods(kind) is None


async def test_pods_below_a_partition_are_not_waited_for(cluster):
    await cluster.settle(workload("StatefulSet", "web", replicas=2))
    changed = workload("StatefulSet", "web", replicas=2, image="web:2")
    await cluster.settle(changed, updateStrategy={"rollingUpdate": {"partition": 1}})
    assert [each.name for each in await cluster.pods("web:1")] == ["web-0"]
    assert await cluster.old_pods("StatefulSet") is None


async def test_a_daemon_set_with_no_pods_finds_its_revision_after_a_rollback(cluster):
    for image in ("web:1", "web:2", "web:1"):
        daemons = workload("DaemonSet", "web", image=image)
        daemons["spec"]["template"]["spec"]["nodeSelector"] = {"no": "node"}
        await cluster.settle(daemons)
        assert await cluster.old_pods("DaemonSet") is None


async def test_workloads_under_one_selector_each_own_only_their_pods(cluster):
    live = []
    for kind, name in (("Deployment", "web"), ("Deployment", "web-2"), ("StatefulSet", "web"), ("DaemonSet", "web")):
        obj = workload(kind, "web", image=f"{kind.lower()}:{name}")
        live.append(await cluster.settle(obj | {"metadata": {"name": name}}))
    live.append(await cluster.settle(job("web")))
    pods = await cluster.pods()
    for obj in live:
        assert [list(each.images) for each in filter(PodOwner.of(obj).owns, pods)] == [template_images(obj)]
    assert [await cluster.old_pods(kind) for kind in ("Deployment", "StatefulSet", "DaemonSet")] == [None] * 3


async def test_a_cron_job_owns_the_pods_of_its_runs(cluster, kube, namespace):
    spec = {"schedule": "* * * * *", "suspend": True, "jobTemplate": {"spec": job("report")["spec"]}}
    live = await cluster.settle(job("report") | {"kind": "CronJob", "spec": spec})
    await cluster.settle(job("report-by-hand", image="other:1"))
    # As if it had missed a run, which it then makes up for at once.
    missed = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - 120))
    await kube.patch("CronJob", "report", namespace, {"status": {"lastScheduleTime": missed}}, subresource="status")
    await kube.patch("CronJob", "report", namespace, {"spec": {"suspend": False}})
    await eventually(lambda: cluster.pods("task:1"))
    await kube.patch("CronJob", "report", namespace, {"spec": {"suspend": True}})
    assert {each.images for each in filter(PodOwner.of(live).owns, await cluster.pods())} == {("task:1",)}
    assert template_images(live) == ["task:1"]


BUDGET = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "x"}, "spec": {}}


@pytest.mark.parametrize(
    ("obj", "spec", "status", "says"),
    [
        (job("x", outcome="fail"), {}, "Degraded", "backoff limit"),
        (job("x"), {"suspend": True}, "Suspended", "suspended"),
        (pod("x"), {}, "Healthy", ""),
        (pod("x", outcome="image-pull-error"), {}, "Degraded", "pulling image"),
        (workload("Deployment", "x", outcome="never-ready"), {"progressDeadlineSeconds": 1}, "Degraded", "deadline"),
        (workload("ReplicaSet", "x"), {}, "Healthy", ""),
        (BUDGET, {"minAvailable": 1, "selector": {}}, "Healthy", ""),
    ],
)
async def test_objects_reach_the_health_that_their_fate_deserves(cluster, obj, spec, status, says):
    assert says in assess(await cluster.settle(obj, status, **spec)).health.message


async def test_a_selector_matches_what_the_api_server_finds_by_its_query(cluster, kube, namespace):
    for name, labels in {"a": {"tier": "web"}, "b": {"tier": "db", "old": ""}, "c": {}}.items():
        await kube.create(pod(name) | {"metadata": {"name": name, "labels": labels}}, namespace)
    pods = await cluster.pods()
    for spec, expected in (
        ({}, "abc"),
        ({"matchLabels": {"tier": "db", "old": ""}}, "b"),
        ({"matchExpressions": [{"key": "tier", "operator": "In", "values": ["web", "db"]}]}, "ab"),
        ({"matchExpressions": [{"key": "tier", "operator": "NotIn", "values": ["web"]}]}, "bc"),
        ({"matchExpressions": [{"key": "old", "operator": "Exists"}]}, "b"),
        ({"matchLabels": {"tier": "web"}, "matchExpressions": [{"key": "old", "operator": "DoesNotExist"}]}, "a"),
    ):
        selector = Selector.from_spec(spec)
        assert [each.name for each in pods if selector.matches(each.labels)] == list(expected)
        assert [each.name for each in await cluster.facts(PodFacts, "Pod", selector.query)] == list(expected)
