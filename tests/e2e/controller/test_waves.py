"""A wave is released when its objects are as the manifests say and Healthy, and waits for nothing in vain."""

import pytest

from tests.support.controller import annotated, config_map
from tests.support.deleting import owned_by
from tests.support.syncing import definition, hook, present, steer_pods, widget, widget_kind
from tests.support.waiting import eventually
from tests.support.workloads import job, workload

NO_HEALING = {"prune": True}
LATER = config_map("later", sync_wave=1)


def pod_spec(obj):
    return obj["spec"]["template"]["spec"]


async def report(world, crd, name, **status):
    await present(world, widget_kind(crd), name)
    await world.kube.patch(widget_kind(crd), name, world.namespace, {"status": status}, subresource="status")


def ready(value, reason="", generation=1):
    return {"observedGeneration": generation, "conditions": [{"type": "Ready", "status": value, "reason": reason}]}


@pytest.fixture(scope="module")
def crd():
    return definition(ready_column=True)


async def test_a_rollout_that_is_undone_by_hand_does_not_release_its_wave(world):
    old, new = workload("Deployment", "web"), workload("Deployment", "web", image="web:2", outcome="never-ready")
    app = await world.app({"all.yaml": old}, automated=NO_HEALING)
    await app.synced()
    await app.push({"all.yaml": [new, LATER]})

    async def runs_the_new_image():
        return pod_spec(await world.get("Deployment", "web"))["containers"][0]["image"] == "web:2"

    for _ in range(4):
        await eventually(runs_the_new_image)
        await app.waiting_for("Deployment")
        undo = {"op": "replace", "path": "/spec/template", "value": old["spec"]["template"]}
        await world.kube.patch("Deployment", "web", world.namespace, [undo])
    await app.until(lambda status: "others keep changing it" in status["operationState"]["message"])
    assert not world.writes("configmaps/later")
    assert len((await app.status())["history"]) == 1


async def test_what_vanishes_while_a_wave_waits_is_restored_but_a_finished_job_is_not_run_again(world):
    web = workload("Deployment", "web", outcome="never-ready")
    objects = [
        config_map("earlier", sync_wave=-1),
        annotated(job("once"), sync_wave=-1),
        config_map("same"),
        web,
        LATER,
    ]
    app = await world.app({"all.yaml": objects}, automated=NO_HEALING)
    await app.waiting_for("Deployment")
    await world.kube.delete("Job", "once", world.namespace)
    for name in ("earlier", "same"):
        await world.kube.delete("ConfigMap", name, world.namespace)
        await present(world, "ConfigMap", name)
    await steer_pods(world, "web", outcome="run")
    assert (await app.finished())["phase"] == "Succeeded"
    assert len(world.writes("jobs/once")) == 1


async def test_a_failed_cron_job_and_an_object_left_out_of_health_hold_up_no_wave(world):
    spec = {"schedule": "0 0 29 2 *", "jobTemplate": {"spec": job("task")["spec"]}}
    cron = {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "task"}, "spec": spec}
    app = await world.app({"all.yaml": cron})
    await app.synced()
    failed = {"lastSuccessfulTime": "2024-02-28T00:00:00Z", "lastScheduleTime": "2024-02-29T00:00:00Z"}
    await world.kube.patch("CronJob", "task", world.namespace, {"status": failed}, subresource="status")
    await app.until(lambda status: status["health"]["status"] == "Degraded")
    spec["jobTemplate"] = {"spec": job("task", image="task:2")["spec"]}
    ignored = annotated(workload("Deployment", "web", outcome="never-ready"), ignore_healthcheck="true")
    state = await app.finished(await app.push({"all.yaml": [cron, ignored, LATER]}))
    assert state["phase"] == "Succeeded"


async def test_a_claim_holds_up_its_wave_unless_it_waits_for_a_pod(world):
    def storage(mode):
        name = f"{world.namespace}-{mode.lower()}"
        head = {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": name}}
        spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
        claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": mode.lower()}}
        provider = {"provisioner": "none.example.com", "volumeBindingMode": mode}
        return [head | provider, claim | {"spec": spec | {"storageClassName": name}}]

    at_once = [annotated(obj, sync_wave=1) for obj in storage("Immediate")]
    app = await world.app({"all.yaml": [*storage("WaitForFirstConsumer"), *at_once, config_map("last", sync_wave=2)]})
    await app.waiting_for("/immediate to become healthy")
    assert await world.names("ConfigMap") == set()


async def test_what_an_object_needs_from_a_later_wave_does_not_deadlock_and_is_still_awaited(world, crd):
    await world.kube.apply(crd)
    web = workload("Deployment", "web", outcome="never-ready")
    pod_spec(web)["containers"][0]["envFrom"] = [{"configMapRef": {"name": "later"}}]
    scaler = widget(crd, "scaler") | {"spec": {"scaleTargetRef": {"name": "worker"}}}
    worker = annotated(workload("Deployment", "worker"), sync_wave=1)
    app = await world.app({"all.yaml": [web, scaler, LATER, worker, hook("post", "PostSync")]})
    await present(world, "ConfigMap", "later")
    assert await world.names("Deployment") == {"web"}
    await steer_pods(world, "web", outcome="run")
    await present(world, "Deployment", "worker")
    await app.waiting_for("/scaler to become healthy")
    assert await world.names("Job") == set()
    await report(world, crd, "scaler", **ready("True"))
    assert (await app.finished())["phase"] == "Succeeded"


async def test_a_failure_of_a_custom_resource_fails_the_sync_unless_it_passes(world, crd):
    await world.kube.apply(crd)
    world.clock.freeze()
    app = await world.app({"all.yaml": [widget(crd, "db"), LATER]}, automated=None)
    await app.request_sync()
    await app.waiting_for("No controller has reported its state yet")
    await report(world, crd, "db", **ready("False", "LoginFailed"))
    await app.waiting_for("LoginFailed (by conventions: the Ready condition)")
    await world.pass_time(31, app)
    state = await app.finished()
    assert (state["phase"], await world.names("ConfigMap")) == ("Failed", set())


async def test_a_kind_that_never_reports_is_waited_for_once(world):
    silent = definition(status=True)
    await world.kube.create(silent)
    app = await world.app({"all.yaml": [widget(silent, "first"), LATER]})
    await app.waiting_for("No controller has reported its state yet")
    await world.pass_time(61, app)
    status = await app.synced()
    assert [each.get("health") for each in status["resources"]] == [None, None]


async def test_post_sync_waits_for_the_old_pods_of_what_an_operator_has_made(world, crd):
    """The test plays an operator whose cluster owns a pool, which owns a Deployment."""
    await world.kube.apply(crd)
    link = {"annotations": {"link.argocd.argoproj.io/runbook": "https://wiki.example/db"}}
    app = await world.app({"all.yaml": widget(crd, "cluster")}, metadata=link)
    cluster = await present(world, widget_kind(crd), "cluster")
    pool = await world.kube.create(owned_by(widget(crd, "pool"), cluster), world.namespace)
    await world.kube.apply(owned_by(workload("Deployment", "db", shutdown_time="forever"), pool), world.namespace)
    await report(world, crd, "cluster", **ready("True"))
    summary = {"images": ["web:1"], "externalURLs": ["https://wiki.example/db"]}
    await app.until(lambda status: status["summary"] == summary)

    await app.push({"all.yaml": [widget(crd, "cluster", 2), hook("post", "PostSync")]})
    await app.waiting_for("observe generation 2")
    with world.proxy.hold_events(path="/deployments$"):
        await world.kube.apply(owned_by(workload("Deployment", "db", image="web:2"), pool), world.namespace)
        await report(world, crd, "cluster", **ready("True", generation=2))
        await app.waiting_for("/cluster to become healthy: Waiting")
    await app.waiting_for("Waiting for old Pods to stop")
    assert await world.names("Job") == set()
    await steer_pods(world, "db", shutdown_time="0")
    assert (await app.finished())["phase"] == "Succeeded"
