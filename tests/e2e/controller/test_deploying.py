import json

import pytest

from tests.support.controller import ARGO, config_map
from tests.support.syncing import present, results
from tests.support.waiting import eventually
from tests.support.workloads import workload


def secret(**values):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "stringData": values}


async def test_a_commit_is_deployed_a_drift_healed_and_a_removal_pruned(world):
    app = await world.app({"all.yaml": [config_map("a"), config_map("b"), workload("Deployment", "web")]})
    status = await app.synced()
    assert [entry["id"] for entry in status["history"]] == [0]
    assert status["operationState"]["phase"] == "Succeeded"
    assert "operation" not in await app.get()
    tracking_id = (await world.get("ConfigMap", "a"))["metadata"]["annotations"][ARGO + "tracking-id"]
    assert tracking_id == f"{app.name}:/ConfigMap:{world.namespace}/a"

    await world.kube.patch("ConfigMap", "a", world.namespace, {"data": {"value": "drifted"}})
    status = await app.until(lambda status: status["operationState"]["operation"]["sync"]["autoHealAttemptsCount"])
    status = await app.synced()
    assert (await world.get("ConfigMap", "a"))["data"] == {"value": "1"}
    assert len(status["history"]) == 1

    revision = await app.push({"all.yaml": [config_map("a", "2"), workload("Deployment", "web")]})
    status = await app.synced(revision)
    assert await world.names("ConfigMap") == {"a"}
    assert (await world.get("ConfigMap", "a"))["data"] == {"value": "2"}
    assert [entry["revision"] for entry in status["history"]][1:] == [revision]
    assert "conditions" not in status


async def test_an_idle_app_causes_no_writes_even_after_a_restart(world):
    web = workload("Deployment", "web")
    web["spec"]["template"]["spec"]["containers"][0] |= {
        "ports": [{"containerPort": 80}],
        "resources": {"requests": {"cpu": 0.5}, "limits": {"cpu": "1000m"}},
    }
    database = workload("StatefulSet", "database", replicas=0)
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1024Mi"}}}
    database["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": claim}]
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": {"ports": [{"port": 80}]}}
    await world.configure({"timeout.reconciliation": "100ms", "timeout.reconciliation.jitter": "0"})
    app = await world.app({"all.yaml": [web, database, service, secret(token="s3cret")]})
    await app.synced()
    await app.until(lambda status: status["summary"]["images"] == ["web:1"])

    await world.controller.restart()
    world.proxy.clear()
    stats = world.controller.manager.renderer.stats
    await eventually(lambda: stats.ls_remotes > 5)
    await world.proxy.watching(path="/replicasets")
    await world.proxy.watching(path="/pods")
    polls = stats.ls_remotes
    await eventually(lambda: stats.ls_remotes > polls + 2)
    assert [each for each in world.proxy.requests() if each.method != "GET" and "/leases" not in each.path] == []
    assert stats.renders == 1


async def test_a_key_dropped_from_string_data_goes(world):
    app = await world.app({"secret.yaml": secret(kept="1", dropped="2")})
    await app.synced()
    await app.synced(await app.push({"secret.yaml": secret(kept="1")}))
    assert list((await world.get("Secret", "login"))["data"]) == ["kept"]


async def test_bare_annotations_null_labels_and_a_large_config_map_apply(world):
    odd = (
        "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: odd\n  annotations:\n  labels:\n    a: null\n    b: kept\n"
    )
    app = await world.app({"odd.yaml": odd, "large.yaml": config_map("large", "<" * 300_000)})
    await app.synced()
    assert (await world.get("ConfigMap", "odd"))["metadata"]["labels"] == {"b": "kept"}
    assert len((await world.get("ConfigMap", "large"))["data"]["value"]) == 300_000


async def test_a_manual_app_waits_to_be_asked_and_reports_as_argo_cd_does(world):
    revision = world.repo.commit({"a.yaml": config_map("a", sync_wave=2)})
    app = await world.app(automated=None)
    status = await app.until(lambda status: status["sync"]["status"] == "OutOfSync")
    entry = {"version": "v1", "kind": "ConfigMap", "namespace": world.namespace, "name": "a", "syncWave": 2}
    assert status["resources"] == [entry | {"status": "OutOfSync", "health": {"status": "Missing"}}]
    assert (status["health"]["status"], status["sourceType"]) == ("Missing", "Directory")
    spec = (await app.get())["spec"]
    assert status["sync"]["comparedTo"] == {"source": spec["source"], "destination": spec["destination"]}
    assert not world.writes()

    state = await app.sync()
    assert state["syncResult"]["revision"] == revision
    assert state["syncResult"]["source"] == spec["source"]
    status = await app.until(lambda status: status["reconciledAt"] >= state["finishedAt"])
    assert status["resources"] == [entry | {"status": "Synced"}]
    assert status["history"] == [
        {
            "id": 0,
            "revision": revision,
            "source": spec["source"],
            "deployStartedAt": state["startedAt"],
            "deployedAt": state["finishedAt"],
            "initiatedBy": {"username": "test [lockstep:healthy]"},
        }
    ]


async def test_a_poll_finds_a_commit_and_history_keeps_to_its_limit(world):
    await world.configure({"timeout.reconciliation": "100ms", "timeout.reconciliation.jitter": "0"})
    app = await world.app({"a.yaml": config_map("a")}, revisionHistoryLimit=2)
    await app.synced()
    for value in "23":
        status = await app.synced(world.repo.commit({"a.yaml": config_map("a", value)}))
    assert [entry["id"] for entry in status["history"]] == [1, 2]


async def test_a_manual_sync_of_a_newer_commit_is_not_undone_by_the_older_target(world):
    app = await world.app({"a.yaml": config_map("a")})
    await app.synced()
    newer = world.repo.commit({"a.yaml": config_map("a", "2")})
    world.proxy.clear()
    await app.request_sync()
    status = await app.synced(newer)
    assert len(world.writes()) == 1
    assert status["operationState"]["operation"]["initiatedBy"] == {"username": "test"}


async def test_drift_stays_without_self_heal_and_extras_stay_without_prune(world):
    app = await world.app({"all.yaml": [config_map("a"), config_map("b")]}, automated={})
    await app.synced()
    await world.kube.patch("ConfigMap", "a", world.namespace, {"data": {"value": "drifted"}})
    await app.until(lambda status: status["sync"]["status"] == "OutOfSync")
    assert "operation" not in await app.get()

    state = await app.finished(await app.push({"all.yaml": config_map("a")}))
    assert results(state)["Sync", "b"]["status"] == "PruneSkipped"
    status = await app.refresh()
    assert status["sync"]["status"] == "OutOfSync"
    assert [entry["name"] for entry in status["resources"] if entry.get("requiresPruning")] == ["b"]
    assert (await world.get("ConfigMap", "a"))["data"] == {"value": "1"}


async def test_repeated_drift_is_healed_with_a_growing_delay(world):
    app = await world.app({"a.yaml": config_map("a")})
    await app.synced()

    def heals(status):
        return status["operationState"]["operation"]["sync"].get("autoHealAttemptsCount")

    for count in range(1, 7):
        await world.kube.patch("ConfigMap", "a", world.namespace, {"data": {"value": "drifted"}})
        if count == 6:  # 162 s are due
            await app.until(lambda status: status["sync"]["status"] == "OutOfSync")
            assert heals(await app.refresh()) == 5
        await world.pass_time(163, app)
        await app.until(lambda status, count=count: heals(status) == count)
        await app.synced()


async def test_a_kind_that_left_the_render_while_the_controller_was_down_is_pruned(world):
    app = await world.app({"a.yaml": config_map("a"), "secret.yaml": secret(token="1")})
    await app.synced()
    await world.controller.stop()
    revision = world.repo.commit({"secret.yaml": None})
    await world.controller.start()
    await app.synced(revision)
    assert await world.names("Secret") == set()


async def test_skip_reconcile_stops_everything_until_it_is_taken_off(world):
    skipped = await world.app({"a.yaml": config_map("a")}, metadata={"annotations": {ARGO + "skip-reconcile": "true"}})
    other = await world.app(name="other", automated=None)
    await other.refresh()
    assert await skipped.status() == {}
    await skipped.patch({"metadata": {"annotations": {ARGO + "skip-reconcile": None}}})
    await skipped.synced()


@pytest.mark.timeout(600)
@pytest.mark.slow
async def test_an_app_of_very_many_long_names_syncs_and_its_status_fits(own_world):
    world = own_world  # or every later controller would list these objects
    names = [f"{'long-' * 48}{number}" for number in range(2000)]
    app = await world.app(
        {"all.json": json.dumps({"apiVersion": "v1", "kind": "List", "items": list(map(config_map, names))})}
    )

    async def all_applied():  # cheaper to ask than the status, which is large
        return len(world.writes("configmaps")) >= len(names)

    await eventually(all_applied, timeout=450)
    status = await app.synced()
    assert len(json.dumps(await app.get())) < 1_100_000
    assert len(status["resources"]) < len(names)
    assert "leaves out" in await app.condition("StatusTruncatedWarning")

    await world.kube.delete("ConfigMap", names[-1], world.namespace)
    await present(world, "ConfigMap", names[-1])
