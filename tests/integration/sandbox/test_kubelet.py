import pytest

from reconciler.model.objects import dig
from tests.support.waiting import eventually
from tests.support.workloads import job, pod, steer, workload


def is_ready(live):
    return any(c["type"] == "Ready" and c["status"] == "True" for c in live["status"].get("conditions", ()))


async def status_becomes(kube, kind, name, namespace, **expected):
    async def reached():
        status = (await kube.get(kind, name, namespace))["status"]
        assert {field: status.get(field) for field in expected} == expected

    await eventually(reached)


async def gone(kube, kind, name, namespace):
    async def absent():
        assert await kube.get(kind, name, namespace) is None

    await eventually(absent)


async def job_ends(kube, name, namespace, verdict):
    async def ended():
        conditions = (await kube.get("Job", name, namespace))["status"]["conditions"]
        assert verdict in [condition["type"] for condition in conditions if condition["status"] == "True"], name

    await eventually(ended)


async def annotate(kube, name, namespace, **settings):
    await kube.patch("Pod", name, namespace, {"metadata": {"annotations": steer(**settings)}})


async def catch_up(kube, namespace):
    """Returns once the kubelet has acted on a later event than any so far."""
    name = (await kube.create(pod("") | {"metadata": {"generateName": "marker-"}}, namespace))["metadata"]["name"]
    await status_becomes(kube, "Pod", name, namespace, phase="Running")


@pytest.mark.parametrize(
    ("kind", "ready"), [("Deployment", "readyReplicas"), ("StatefulSet", "readyReplicas"), ("DaemonSet", "numberReady")]
)
async def test_a_workload_comes_up_rolls_over_and_goes(kube, namespace, kind, ready):
    await kube.apply(workload(kind, "web", image="web:1"), namespace)
    await status_becomes(kube, kind, "web", namespace, **{ready: 1})
    await kube.apply(workload(kind, "web", image="web:2"), namespace)

    async def rolled_over():
        pods = await kube.list("Pod", namespace)
        assert [(live["status"]["containerStatuses"][0]["image"], is_ready(live)) for live in pods] == [("web:2", True)]

    await eventually(rolled_over)
    await kube.delete(kind, "web", namespace, propagation="Foreground")
    await gone(kube, kind, "web", namespace)
    assert await kube.list("Pod", namespace) == []


async def test_jobs_end_as_they_are_steered(kube, namespace):
    """All at once, since the Job controller takes a second over each step."""
    verdicts = {"annotated": "Complete"}
    await kube.create(job("annotated", outcome="run"), namespace)
    for policy, retries in (("Never", 0), ("OnFailure", 3)):
        for settings, verdict in (({}, "Complete"), ({"outcome": "fail"}, "Failed")):
            name = f"{policy}-{verdict}".lower()
            manifest = job(name, **settings)
            manifest["spec"]["template"]["spec"]["restartPolicy"] = policy
            manifest["spec"]["backoffLimit"] = retries
            await kube.create(manifest, namespace)
            verdicts[name] = verdict

    (running,) = await eventually(
        lambda: kube.list("Pod", namespace, labels="app=annotated", fields="status.phase=Running")
    )
    await annotate(kube, running["metadata"]["name"], namespace, outcome="succeed")
    for name, verdict in verdicts.items():
        await job_ends(kube, name, namespace, verdict)


@pytest.mark.parametrize(
    ("settings", "phase", "reason"),
    [
        ({"outcome": "pending"}, "Pending", "ContainerCreating"),
        ({"start_delay": "1h"}, "Pending", "ContainerCreating"),
        ({"outcome": "image-pull-error"}, "Pending", "ImagePullBackOff"),
        ({"outcome": "crash-loop"}, "Running", "CrashLoopBackOff"),
        ({"outcome": "never-ready"}, "Running", None),
        ({"outcome": "explode"}, "Pending", "CreateContainerConfigError"),
    ],
)
async def test_a_troubled_pod_says_why_and_recovers_when_steered(kube, namespace, settings, phase, reason):
    await kube.create(pod("web", **settings), namespace)

    async def troubled():
        live = await kube.get("Pod", "web", namespace)
        waiting = dig(live["status"]["containerStatuses"][0], "state", "waiting", "reason")
        assert (live["status"]["phase"], waiting, is_ready(live)) == (phase, reason, False)

    async def recovered():
        return is_ready(await kube.get("Pod", "web", namespace))

    await eventually(troubled)
    await annotate(kube, "web", namespace, **dict.fromkeys(settings))
    await eventually(recovered)


async def test_timers_carry_a_pod_with_init_containers_through_its_stages(kube, namespace):
    manifest = pod("task", start_delay="50ms", run_time="50ms")
    manifest["spec"] |= {
        "restartPolicy": "Never",
        "initContainers": [{"name": "init", "image": "i"}, {"name": "side", "image": "s", "restartPolicy": "Always"}],
    }
    await kube.create(manifest, namespace)
    await status_becomes(kube, "Pod", "task", namespace, phase="Succeeded")


async def test_a_stuck_pod_outlives_its_grace_period_until_it_is_released(kube, namespace):
    await kube.create(pod("stuck", shutdown_time="forever"), namespace)
    await kube.create(pod("slow", shutdown_time="1h"), namespace)
    for name in ("stuck", "slow"):
        await status_becomes(kube, "Pod", name, namespace, phase="Running")
        await kube.delete("Pod", name, namespace, grace=1)

    await gone(kube, "Pod", "slow", namespace)
    await catch_up(kube, namespace)
    assert (await kube.get("Pod", "stuck", namespace))["status"]["phase"] == "Running"

    await annotate(kube, "stuck", namespace, shutdown_time="0")
    await gone(kube, "Pod", "stuck", namespace)


async def test_a_restarted_kubelet_leaves_settled_pods_alone(sandbox, kube, namespace):
    await kube.create(pod("web"), namespace)
    await status_becomes(kube, "Pod", "web", namespace, phase="Running")
    before = await kube.get("Pod", "web", namespace)

    await sandbox.kubelet.restart()
    await catch_up(kube, namespace)
    assert await kube.get("Pod", "web", namespace) == before
