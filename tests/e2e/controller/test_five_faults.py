"""The five faults that Lockstep exists to rule out, each against the real control plane."""

from tests.support.controller import annotated, config_map, open_world
from tests.support.syncing import (
    FlakyPlugin,
    completed,
    hook,
    present,
    results,
    steer_pods,
    written_names,
)
from tests.support.waiting import eventually
from tests.support.workloads import job, workload

SERVICE_ACCOUNT = annotated(
    {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "migrator"}}, hook="PreSync"
)


def helm_hook(obj, weight, policy):
    annotations = {
        "helm.sh/hook": "pre-install,pre-upgrade",
        "helm.sh/hook-weight": str(weight),
        "helm.sh/hook-delete-policy": policy,
    }
    return obj | {"metadata": obj["metadata"] | {"annotations": annotations}}


def release(version, outcome):
    migration = job("migrate", outcome=outcome)
    migration["spec"]["template"]["spec"]["containers"][0]["resources"] = {"requests": {"cpu": 0.5}}
    credentials = helm_hook(config_map("credentials"), -2, "before-hook-creation,hook-succeeded")
    return {"all.yaml": [credentials, helm_hook(migration, 20, "before-hook-creation"), config_map("app", version)]}


async def test_stale_hook_the_last_runs_job_never_finishes_this_one(world):
    app = await world.app(release("1", "succeed"))
    await app.synced()
    first_run = (await world.get("Job", "migrate"))["metadata"]["uid"]

    with world.proxy.hold_events(path="/jobs$") as held:
        revision = await app.push(release("2", "run"))
        await app.waiting_for("PreSync hook Job")
        await held.wait()
        await app.refresh()
        assert (await world.get("Job", "migrate"))["metadata"]["uid"] != first_run
        assert (await world.get("ConfigMap", "app"))["data"] == {"value": "1"}
        assert await world.get("ConfigMap", "credentials")

    await steer_pods(world, "migrate", outcome="succeed")
    await app.synced(revision)
    assert await world.names("ConfigMap") == {"app"}


async def test_stuck_hook_deletion_one_delete_is_enough_with_no_garbage_collector(own_world):
    world = own_world
    app = await world.app({"all.yaml": [SERVICE_ACCOUNT, config_map("app")]})
    await app.synced()
    world.kube.sandbox.controller_manager.pause()
    await app.synced(await app.push({"all.yaml": [SERVICE_ACCOUNT, config_map("app", "2")]}))
    (deletion,) = world.writes(method="DELETE")
    assert deletion.json["preconditions"]["uid"]
    world.kube.sandbox.controller_manager.resume()


async def test_stuck_hook_deletion_a_foreign_finalizer_is_named_and_then_fails_the_sync(world):
    app = await world.app({"all.yaml": [SERVICE_ACCOUNT, config_map("app")]}, automated=None)
    await app.sync()
    await world.kube.patch(
        "ServiceAccount", "migrator", world.namespace, {"metadata": {"finalizers": ["example.com/keep"]}}
    )

    await app.request_sync()
    await app.waiting_for("finalizers: example.com/keep")
    await app.refresh()
    await world.pass_time(301, app)
    state = await app.finished()
    assert state["phase"] == "Failed"
    assert "ServiceAccount" in state["message"]
    assert "example.com/keep" in state["message"]
    assert len(world.writes(method="DELETE")) == 1
    assert (await world.get("ServiceAccount", "migrator"))["metadata"]["finalizers"] == ["example.com/keep"]


async def test_waiting_for_a_config_map_each_wave_follows_with_no_event_and_no_timer(world):
    await world.configure({"timeout.reconciliation": "0"})
    world.repo.commit({f"busy/{number}.yaml": config_map(f"busy-{number}") for number in range(3)})
    busy = [await world.app(name=f"busy-{n}", source={"path": "busy"}, automated=None) for n in range(20)]
    waves = [config_map(f"wave-{number:02}", sync_wave=number) for number in range(20)]
    await busy[-1].refresh()
    world.proxy.delay(0.05, method="PUT", path="/applications/busy")
    world.proxy.clear()

    with world.proxy.hold_events(path="^/api/v1/configmaps$"):
        for app in busy:
            await app.patch({"metadata": {"annotations": {"argocd.argoproj.io/refresh": "normal"}}})
        app = await world.app({"waves/all.yaml": waves}, source={"path": "waves"})
        await app.synced()

    assert written_names(world) == [wave["metadata"]["name"] for wave in waves]
    # A wave that had to wait for anything would have read its object, or said what it waits for.
    assert not world.proxy.requests(method="GET", path=f"/namespaces/{world.namespace}/configmaps")
    assert not world.proxy.writes(path=f"/applications/{app.name}", body="waiting for")


async def test_mass_prune_a_plugin_that_prints_nothing_or_half_deletes_nothing(kube, git_repo, fault_proxy, tmp_path):
    plugin = FlakyPlugin(tmp_path)
    async with open_world(kube, git_repo, fault_proxy, plugins=tmp_path) as world:
        files = {f"{name}.yaml": config_map(name) for name in "abcd"}
        app = await world.app(files, source=plugin.source)
        await app.synced()

        for step, (printed, reason) in enumerate(
            [("none", "has no objects"), ("a.yaml b.yaml", "only 2 of 4 ConfigMap")]
        ):
            plugin.limit_to(printed)
            revision = await app.push({"a.yaml": config_map("a", str(step + 2))})
            message = await app.condition("PruneHeldWarning", reason)
            assert f"ConfigMap {world.namespace}/d" in message
            assert f"lockstep approve {app.name}" in message
            assert (await world.get("ConfigMap", "a"))["data"] == {"value": str(step + 1)}

            plugin.limit_to("*.yaml")
            status = await app.synced(revision)
            assert "conditions" not in status
            assert "retryCount" not in status["operationState"]
        assert not world.writes(method="DELETE")


def web(image, shutdown="0s"):
    return {"web.yaml": workload("Deployment", "web", image=image, replicas=2, shutdown_time=shutdown)}


async def test_post_sync_healthy_and_the_image_list_wait_for_old_pods(world):
    app = await world.app(web("web:1", "forever") | {"check.yaml": hook("check", "PostSync", image="check:1")})
    await app.synced()
    await completed(world, "check")
    world.proxy.clear()

    revision = await app.push(web("web:2"))
    await eventually(lambda: is_rolled_out(world))
    await app.waiting_for("Waiting for old Pods to stop")
    status = await app.refresh()
    assert status["health"]["status"] == "Progressing"
    assert not world.writes("jobs")

    await steer_pods(world, "web", shutdown_time="0s")
    status = await app.synced(revision)
    assert results(status["operationState"])["PostSync", "check"]["hookPhase"] == "Succeeded"
    assert status["summary"]["images"] == ["check:1", "web:2"]
    reported = [each.json["status"] for each in world.proxy.writes(path="/applications/")]
    healthy = [each for each in reported if (each["health"]["status"], each["sync"]["status"]) == ("Healthy", "Synced")]
    assert not [each for each in healthy if "web:1" in each["summary"]["images"]]


async def is_rolled_out(world):
    """By the Deployment's own status, which forgets Pods that are terminating."""
    deployment = await world.get("Deployment", "web")
    counts = [deployment["status"].get(name) for name in ("replicas", "updatedReplicas", "availableReplicas")]
    return deployment["status"]["observedGeneration"] == deployment["metadata"]["generation"] > 1 and counts == [
        2,
        2,
        2,
    ]


async def test_post_sync_waits_with_no_old_replica_set_and_a_failover_right_after_the_apply(world):
    def without_history(files):
        files["web.yaml"]["spec"]["revisionHistoryLimit"] = 0
        return files

    app = await world.app(without_history(web("web:1", "forever")))
    await app.synced()
    with world.proxy.hold_reply(method="PATCH", path="/deployments/web", write=True) as applied:
        revision = await app.push(without_history(web("web:2")) | {"after.yaml": config_map("after", hook="PostSync")})
        await applied.wait()
        await world.controller.stop()
    await eventually(lambda: is_rolled_out(world))
    await world.controller.start()

    await app.waiting_for("Waiting for old Pods to stop")
    assert not await world.get("ConfigMap", "after")
    await steer_pods(world, "web", shutdown_time="0s")
    await app.synced(revision)
    await present(world, "ConfigMap", "after")


async def test_post_sync_waits_for_old_pods_that_the_pod_watch_has_not_shown(world):
    idle = web("web:1", "forever")
    idle["web.yaml"]["spec"]["replicas"] = 0
    app = await world.app(idle, automated={})
    await app.synced()
    unseen_pods = world.proxy.hold_events(path="/pods$")
    with world.proxy.hold_events(path="/deployments$"):
        await world.kube.patch("Deployment", "web", world.namespace, {"spec": {"replicas": 2}})

        async def has_two_pods():
            return (await world.get("Deployment", "web"))["status"]["availableReplicas"] == 2

        await eventually(has_two_pods)
        await app.push(web("web:2") | {"after.yaml": config_map("after", hook="PostSync")})
        await eventually(lambda: world.writes("deployments", body="web:2"))
        await eventually(lambda: is_rolled_out(world))

    await app.waiting_for("Waiting for old Pods to stop")
    assert not await world.get("ConfigMap", "after")
    unseen_pods.release()
    await steer_pods(world, "web", shutdown_time="0s")
    await present(world, "ConfigMap", "after")
