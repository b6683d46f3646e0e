import re

import pytest

from tests.support.controller import annotated, config_map
from tests.support.syncing import (
    HOOK_FINALIZER,
    STAMP,
    completed,
    definition,
    gone,
    hook,
    present,
    results,
    steer_pods,
    widget,
    widget_kind,
    written_names,
)
from tests.support.waiting import eventually
from tests.support.workloads import job, workload


def creations(world, path="jobs"):
    return [each for each in world.writes(path, method="POST") if each.status == 201]


async def test_phases_waves_and_kinds_run_in_order(world):
    account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "z-account"}}
    objects = [
        config_map("post", hook="PostSync", sync_wave=-5),
        config_map("late", sync_wave=1),
        config_map("during", hook="Sync", sync_wave=2),
        config_map("a-map"),
        account,
        config_map("pre", hook="PreSync", sync_wave=9),
        config_map("on-failure", hook="SyncFail"),
        config_map("skipped", hook="Skip"),
        config_map("on-deletion", hook="PreDelete"),
    ]
    app = await world.app({"all.yaml": objects})
    status = await app.synced()
    assert list(dict.fromkeys(written_names(world))) == ["pre", "z-account", "a-map", "late", "during", "post"]
    entry = results(status["operationState"])["PreSync", "pre"]
    assert (entry["hookType"], entry["hookPhase"], entry["status"]) == ("PreSync", "Succeeded", "Synced")
    assert not any(obj["metadata"].get("finalizers") for obj in await world.kube.list("ConfigMap", world.namespace))
    assert "pre-delete-finalizer.argocd.argoproj.io" in (await app.get())["metadata"]["finalizers"]


async def test_a_failed_hook_stops_the_sync_runs_sync_fail_and_follows_delete_policies(world):
    objects = [
        config_map("kept", hook="PreSync", hook_delete_policy="HookSucceeded"),
        hook("migrate", outcome="fail", sync_wave=1, hook_delete_policy="HookFailed"),
        config_map("app"),
        config_map("alarm", hook="SyncFail"),
    ]
    app = await world.app({"all.yaml": objects}, syncPolicy={"retry": {"limit": 0}})
    state = await app.finished()
    assert (state["phase"], "Job" in state["message"]) == ("Failed", True)
    assert await world.names("ConfigMap") == {"kept", "alarm"}
    await gone(world, "Job", "migrate")
    await app.condition("SyncError", "Failed last sync attempt")
    assert "history" not in await app.refresh()
    assert len(creations(world)) == 1


async def test_a_degraded_wave_fails_and_a_last_wave_without_hooks_does_not_wait(world):
    broken = workload("Deployment", "web", outcome="never-ready")
    app = await world.app({"all.yaml": [broken]}, automated=None)
    assert (await app.sync())["phase"] == "Succeeded"

    world.repo.commit({"all.yaml": [job("once", outcome="fail"), config_map("later", sync_wave=1)]})
    state = await app.sync()
    assert results(state)["Sync", "once"]["hookPhase"] == state["phase"] == "Failed"
    assert not await world.get("ConfigMap", "later")


async def test_one_named_job_in_two_phases_runs_twice(world):
    app = await world.app({"all.yaml": [hook("both", "PreSync,PostSync"), config_map("app")]})
    await app.synced()
    stamps = [each.json["metadata"]["annotations"][STAMP] for each in creations(world)]
    assert [stamp.partition("/")[2] for stamp in stamps] == ["PreSync", "PostSync"]


async def test_a_generated_name_holds_the_revision_phase_and_time(world):
    generated = config_map("x", hook="PreSync")
    generated["metadata"] = {"generateName": "note-", "annotations": generated["metadata"]["annotations"]}
    revision = world.repo.commit({"all.yaml": [generated, config_map("app")]})
    await (await world.app()).synced()
    (name,) = await world.names("ConfigMap") - {"app"}
    assert re.fullmatch(rf"note-{revision[:7]}-presync-\d{{10}}", name)


async def test_without_before_hook_creation_a_job_is_replaced_and_other_kinds_are_stamped_anew(world):
    policy = {"hook_delete_policy": "HookFailed"}
    app = await world.app(
        {"all.yaml": [hook("task", **policy), config_map("note", hook="PreSync", **policy)]}, automated=None
    )
    await app.sync()
    before = [(await world.get(*each))["metadata"] for each in (("Job", "task"), ("ConfigMap", "note"))]
    assert (await app.sync())["phase"] == "Succeeded"
    after = [(await world.get(*each))["metadata"] for each in (("Job", "task"), ("ConfigMap", "note"))]
    assert [old["uid"] == new["uid"] for old, new in zip(before, after, strict=True)] == [False, True]
    assert before[1]["annotations"][STAMP] != after[1]["annotations"][STAMP]


async def test_a_hook_that_deletes_itself_while_the_watch_is_behind_keeps_its_result(world):
    fleeting = hook("migrate", outcome="run")
    fleeting["spec"]["ttlSecondsAfterFinished"] = 0
    app = await world.app({"all.yaml": [fleeting, config_map("app")]})
    await app.waiting_for("PreSync hook")

    async def is_terminating():
        return "deletionTimestamp" in (await world.get("Job", "migrate"))["metadata"]

    with world.proxy.hold_events(path="/jobs$"):
        await steer_pods(world, "migrate", outcome="succeed")
        await eventually(is_terminating)
    status = await app.synced()
    assert results(status["operationState"])["PreSync", "migrate"]["hookPhase"] == "Succeeded"
    await gone(world, "Job", "migrate")


async def test_a_started_hook_that_is_gone_fails_and_is_not_run_again(world):
    app = await world.app({"all.yaml": [hook("migrate", outcome="run"), config_map("app")]}, automated=None)
    await app.request_sync()
    await app.waiting_for("PreSync hook")
    await world.controller.stop()
    await world.kube.patch("Job", "migrate", world.namespace, {"metadata": {"finalizers": None}})
    await world.kube.delete("Job", "migrate", world.namespace)
    await world.controller.start()
    state = await app.finished()
    assert (state["phase"], "gone without a result" in state["message"]) == ("Failed", True)
    assert len(creations(world)) == 1


@pytest.mark.parametrize("fault", ["crash", "lost reply", "lost request"])
async def test_a_hook_runs_once_whatever_happens_to_its_creation(world, fault):
    inject = {"crash": world.proxy.hold_reply, "lost reply": world.proxy.lose_reply, "lost request": world.proxy.drop}
    with inject[fault](method="POST", path="/jobs$", write=True, count=1) as rule:
        app = await world.app({"all.yaml": [hook("migrate"), config_map("app")]})
        await rule.wait()
        if fault == "crash":
            await completed(world, "migrate")
            await world.controller.restart()
    await app.synced()
    assert len([each for each in world.writes("jobs", method="POST") if each.forwarded]) == 1
    assert not world.writes("jobs", method="DELETE")


async def test_a_hook_ends_its_wait_even_if_its_watch_has_died_silently(world):
    app = await world.app({"all.yaml": [hook("migrate", outcome="run"), config_map("app")]})
    await app.waiting_for("PreSync hook")
    with world.proxy.hold_events(path="/jobs$"):
        await steer_pods(world, "migrate", outcome="succeed")
        await completed(world, "migrate")
        await world.pass_time(11, app)
        await app.synced()


async def test_terminate_deletes_the_running_hook_and_the_next_run_waits_for_its_pod(world):
    slow = annotated(job("migrate", outcome="run", shutdown_time="forever"), hook="PreSync")
    objects = [slow, config_map("app"), config_map("alarm", hook="SyncFail")]
    app = await world.app({"all.yaml": objects}, automated=None)
    await app.request_sync(retry={"limit": 3})
    await app.waiting_for("PreSync hook")

    async def pod_runs():
        return (await world.kube.list("Pod", world.namespace))[0]["status"]["phase"] == "Running"

    await eventually(pod_runs)
    await app.terminate()
    state = await app.finished()
    assert (state["phase"], state["message"]) == ("Failed", "Operation terminated")
    await gone(world, "Job", "migrate")
    assert await world.names("ConfigMap") == set()

    world.repo.commit({"all.yaml": [hook("migrate"), config_map("app")]})
    await app.request_sync()
    await app.waiting_for("the Pods of the old Job")
    assert len(creations(world)) == 1
    await steer_pods(world, "migrate", shutdown_time="0s")
    assert (await app.finished())["phase"] == "Succeeded"


async def test_an_orphaned_hook_finalizer_is_released_and_no_other(world):
    app = await world.app({"all.yaml": [config_map("note", hook="PreSync"), config_map("app")]})
    await app.synced()
    finalizers = {"metadata": {"finalizers": [HOOK_FINALIZER, "example.com/keep"]}}
    await world.kube.patch("ConfigMap", "note", world.namespace, finalizers)

    async def released():
        assert (await world.get("ConfigMap", "note"))["metadata"]["finalizers"] == ["example.com/keep"]

    await eventually(released)


async def test_a_commit_during_a_sync_never_ships_without_its_hooks(world):
    app = await world.app({"all.yaml": [hook("migrate", outcome="run"), config_map("app")]})
    await app.waiting_for("PreSync hook")
    await app.push({"all.yaml": [hook("migrate", image="task:2"), config_map("app", "2")]})
    unrelated = await app.push({"README.md": "unrelated"})
    await steer_pods(world, "migrate", outcome="succeed")
    await app.synced(unrelated)
    writes = world.writes()
    second_hook = next(index for index, each in enumerate(writes) if b"task:2" in each.body)
    assert second_hook < next(index for index, each in enumerate(writes) if b'"value":"2"' in each.body)


async def test_crds_and_namespaces_come_ahead_of_their_users(world):
    crd, space = definition(), f"{world.namespace}-new"
    thing = annotated(widget(crd, "thing"), sync_wave=-1)
    thing["metadata"]["namespace"] = space
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": space}}
    app = await world.app({"all.yaml": [thing, annotated(crd, sync_wave=3), annotated(namespace, sync_wave=3)]})
    status = await app.synced()
    assert "retryCount" not in status["operationState"]
    assert await world.kube.get(widget_kind(crd), "thing", space)


async def test_post_sync_waits_for_a_custom_resources_observed_generation(world):
    crd = await world.kube.create(definition(ready_column=True))
    await world.kube.resource(widget_kind(crd))

    async def report(generation):
        status = {"observedGeneration": generation, "conditions": [{"type": "Ready", "status": "True"}]}
        await world.kube.patch(widget_kind(crd), "thing", world.namespace, {"status": status}, subresource="status")

    app = await world.app({"thing.yaml": widget(crd, "thing")})
    await present(world, widget_kind(crd), "thing")
    await report(1)
    await app.synced()

    revision = await app.push(
        {"thing.yaml": widget(crd, "thing", 2), "after.yaml": config_map("after", hook="PostSync")}
    )
    await app.waiting_for("observe generation 2")
    await world.pass_time(10, app)
    await app.refresh()
    assert not await world.get("ConfigMap", "after")
    await report(2)
    await app.synced(revision)


async def test_a_stuck_old_pod_makes_the_workload_degraded_by_name_unless_opted_out(world):
    app = await world.app({"web.yaml": workload("Deployment", "web", shutdown_time="forever")})
    await app.synced()
    (old,) = await world.names("Pod")
    await app.push({"web.yaml": workload("Deployment", "web", image="web:2")})
    await app.until(lambda status: "old Pods" in status["resources"][0]["health"]["message"])
    await world.pass_time(30 + 301, app)
    status = await app.until(lambda status: status["health"]["status"] == "Degraded")
    assert old in status["resources"][0]["health"]["message"]

    await app.patch({"spec": {"syncPolicy": {"syncOptions": ["WaitForOldPods=false"]}}})
    await app.synced()


async def test_hooks_that_share_a_generate_name_all_run(world):
    twins = [config_map("x", hook=phase) for phase in ("PreSync", "PreSync", "PostSync")]
    for twin in twins:
        twin["metadata"] = {"generateName": "note-", "annotations": twin["metadata"]["annotations"]}
    status = await (await world.app({"all.yaml": [*twins, config_map("app")]})).synced()
    assert (len(await world.names("ConfigMap")), "conditions" in status) == (4, False)


async def test_a_passing_fault_in_the_settings_leaves_a_running_hook_alone(world):
    app = await world.app({"all.yaml": [hook("migrate", outcome="run"), config_map("app")]})
    await app.waiting_for("PreSync hook")
    await world.configure({"application.resourceTrackingMethod": "typo"})
    await app.waiting_for("'typo'")
    await world.configure({"application.resourceTrackingMethod": "annotation"})
    await steer_pods(world, "migrate", outcome="succeed")
    assert "retryCount" not in (await app.synced())["operationState"]
    assert len(creations(world)) == 1


async def test_a_retried_self_heal_never_ships_a_newer_commit_without_its_hooks(world):
    retry = {"limit": 3, "refresh": True, "backoff": {"duration": "1m"}}
    app = await world.app({"all.yaml": [config_map("app")]}, syncPolicy={"retry": retry})
    await app.synced()
    world.proxy.fail(422, method="PATCH", path="/configmaps/app", write=True, count=1)
    await world.kube.delete("ConfigMap", "app", world.namespace)
    await app.waiting_for("Retrying attempt #1")
    newer = world.repo.commit({"all.yaml": [config_map("app", "2"), config_map("note", hook="PreSync")]})
    await world.pass_time(121, app)
    await app.finished()
    await app.refresh()
    await app.synced(newer)
    assert await world.names("ConfigMap") == {"app", "note"}
