from tests.support.controller import ARGO, config_map
from tests.support.workloads import workload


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
