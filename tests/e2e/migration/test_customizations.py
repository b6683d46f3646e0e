"""The settings of argocd-cm, and other writers of an app's objects."""

import pytest

from tests.integration.diff.test_no_fights import mutating_webhook
from tests.support.applying import Applier, container
from tests.support.argocd import tracked
from tests.support.controller import annotated, config_map
from tests.support.waiting import eventually
from tests.support.workloads import workload

__all__ = ["mutating_webhook"]


@pytest.fixture
def namespace(world):
    return world.namespace


async def shows(app, sync_status):
    return await app.until(lambda status: status["sync"]["status"] == sync_status)


async def test_ignore_rules_and_exclusions_take_effect_as_they_change(world):
    app = await world.app({"a.yaml": config_map("a")}, automated={})
    await app.synced()
    await world.kube.patch("ConfigMap", "a", world.namespace, {"data": {"value": "2"}}, manager="tuner")
    await shows(app, "OutOfSync")
    for setting in (
        {"resource.customizations.ignoreDifferences.ConfigMap": "jsonPointers: [/data/value]"},
        {"resource.customizations.ignoreDifferences.all": "managedFieldsManagers: [tuner]"},
        {"resource.customizations": "ConfigMap: {ignoreDifferences: 'jqPathExpressions: [.data.value]'}"},
    ):
        await world.configure(setting)
        await shows(app, "Synced")
        await world.configure({"unrelated": ""})
        await shows(app, "OutOfSync")

    await world.configure({"resource.exclusions": "[{apiGroups: [''], kinds: [ConfigMap]}]"})
    await app.condition("ExcludedResourceWarning")
    assert "resources" not in await shows(app, "Synced")
    await world.configure({"unrelated": ""})
    await shows(app, "OutOfSync")

    await world.kube.create(tracked(config_map("extra", compare_options="IgnoreExtraneous"), app.name, world.namespace))
    await app.patch({"spec": {"ignoreDifferences": [{"kind": "ConfigMap", "jsonPointers": ["/data"]}]}})
    await app.until(lambda status: status["sync"]["status"] == "Synced" and status["resources"][1]["requiresPruning"])
    assert len(world.writes()) == 1


async def test_an_autoscaler_a_mutating_webhook_and_role_aggregation_cause_no_fight(world, mutating_webhook):
    applier = Applier(world.kube, world.namespace)
    database, free, pinned = (
        workload("StatefulSet", "db"),
        workload("Deployment", "free"),
        workload("Deployment", "pinned"),
    )
    del free["spec"]["replicas"]
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole"}
    label, rule = {world.home: "part"}, {"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}
    whole = {"aggregationRule": {"clusterRoleSelectors": [{"matchLabels": label}]}, "rules": []}
    roles = [
        role | {"metadata": {"name": f"{world.home}-part", "labels": label}, "rules": [rule]},
        role | {"metadata": {"name": world.home}} | whole,
    ]

    async def mutates():
        placed = database | {"metadata": {"name": "db", "namespace": world.namespace}}
        assert container(await applier.predict(placed, None))["image"] == "mirror/web:1"

    async def others_have_written():
        assert [each["spec"]["replicas"] for each in await world.kube.list("Deployment", world.namespace)] == [2, 2]
        assert (await world.kube.get("ClusterRole", world.home))["rules"] == [rule]

    await eventually(mutates)
    ignored = [{"group": "apps", "kind": "Deployment", "name": "pinned", "jsonPointers": ["/spec/replicas"]}]
    files = {"all.yaml": [database, free, pinned, *roles]}
    app = await world.app(files, ignoreDifferences=ignored, options=["RespectIgnoreDifferences=true"])
    await app.synced()
    for name in ("free", "pinned"):  # an autoscaler's write; the real one would take 15 s to make its first
        scale = {"subresource": "scale", "manager": "kube-controller-manager"}
        await world.kube.patch("Deployment", name, world.namespace, {"spec": {"replicas": 2}}, **scale)
    await eventually(others_have_written)
    status = await app.refresh()
    assert status["sync"]["status"] == "Synced"
    assert "autoHealAttemptsCount" not in status["operationState"]["operation"]["sync"]

    world.proxy.clear()
    pinned["metadata"]["labels"] = {"new": "label"}
    await app.synced(await app.push(files))
    accepted = [write for write in world.proxy.writes(path="/(apps|rbac.*)/v1/") if write.status != 409]
    assert [write.path.rpartition("/")[2] for write in accepted] == ["pinned"]
    assert (await world.get("Deployment", "pinned"))["spec"]["replicas"] == 2


async def test_a_script_from_argocd_cm_holds_a_wave_and_is_reloaded(before):
    world, key = before, "resource.customizations.health.diff.example.com_Widget"
    await Applier(world.kube, world.namespace).install_widgets()
    script = """
        if obj.status and obj.status.phase == "%s" then return {status = "Healthy"} end
        return {status = "Progressing", message = "it is " .. (obj.status and obj.status.phase or "new")}
    """
    await world.configure({key: script % "Online"})
    widget = {"apiVersion": "diff.example.com/v1", "kind": "Widget", "metadata": {"name": "db"}}
    app = await world.app({"all.yaml": [widget, annotated(config_map("next"), sync_wave=1)]})
    await world.controller.start()
    await app.waiting_for("it is new")
    await world.kube.patch("Widget.diff.example.com", "db", world.namespace, {"status": {"phase": "Up"}})
    await app.waiting_for("it is Up")
    assert not await world.names("ConfigMap")
    await world.configure({key: script % "Up"})
    await world.pass_time(2, app)
    await app.synced()
    assert await world.names("ConfigMap") == {"next"}
