"""Objects that Argo CD, kubectl or Helm wrote first, and the way back."""

import json

import pytest

from reconciler.diff import changes, normalize
from reconciler.diff.manifest import LAST_APPLIED
from reconciler.kube.apply import ApplyOptions, apply
from tests.support.applying import NO_RULES, container, pod_spec

RESTARTED = {"spec": {"template": {"metadata": {"annotations": {"kubectl.kubernetes.io/restartedAt": "today"}}}}}


def managers(obj):
    return {(e["manager"], e["operation"]) for e in obj["metadata"]["managedFields"] if not e.get("subresource")}


async def create_as(applier, obj, manager):
    path = (await applier.resource(obj)).path(applier.namespace)
    await applier.kube.client.json("POST", path, params={"fieldManager": manager}, body=normalize(obj))


async def test_a_takeover_and_the_way_back_change_no_pod_template(applier):
    web = applier.example("Deployment")
    await applier.kubectl_apply(web)
    pod_spec(web)["initContainers"][0]["image"] = "init:2"  # its defaulted policy stays Always
    await applier.kubectl_apply(web)
    template = (await applier.edit(web, RESTARTED, manager="kubectl-rollout"))["spec"]["template"]
    assert template["spec"]["initContainers"][0]["imagePullPolicy"] == "Always"

    web["metadata"]["labels"]["new"] = "label"
    taken = (await applier.apply(web)).object
    assert taken["spec"]["template"] == template
    assert managers(taken) == {("argocd-controller", "Apply"), ("kubectl-rollout", "Update")}
    assert json.loads(taken["metadata"]["annotations"][LAST_APPLIED]) == normalize(web)

    del web["metadata"]["labels"]["new"]
    await applier.kubectl_apply(web)
    back = await applier.live(web)
    assert back["spec"]["template"] == template
    assert back["metadata"]["labels"] == {"app": "web"}
    assert await applier.proven(web)


@pytest.mark.parametrize("first_writer", ["argocd-controller", "kubectl-client-side-apply", "helm"])
async def test_fields_dropped_from_git_differ_and_go_while_those_of_others_stay(applier, first_writer):
    web = applier.example("Deployment")
    if first_writer == "helm":
        await create_as(applier, web, "helm")
    await applier.kubectl_apply(web, manager="argocd-controller" if first_writer == "helm" else first_writer)
    await applier.edit(web, RESTARTED)
    await applier.edit(
        web,
        {"spec": {"template": {"spec": {"containers": [{"name": "web", "env": [{"name": "X", "value": "y"}]}]}}}},
        style="strategic-merge",
    )

    del web["spec"]["template"]["metadata"]["annotations"], pod_spec(web)["containers"][1], container(web)["env"][0]
    container(web)["livenessProbe"] = {"exec": {"command": ["true"]}}  # invalid unless httpGet goes
    live = await applier.settled(web)
    assert await applier.differs(web)
    gone = {change.path for change in changes(live, await applier.predict(web, live), NO_RULES) if change.after is None}
    assert {"spec.template.metadata.annotations.checksum", "spec.template.spec.containers[name=side]"} < gone
    assert await applier.live(web) == live

    after = (await applier.apply(web)).object
    assert after["spec"]["template"]["metadata"]["annotations"] == {"kubectl.kubernetes.io/restartedAt": "today"}
    assert [each["name"] for each in pod_spec(after)["containers"]] == ["web"]
    assert {each["name"] for each in container(after)["env"]} == {"EMPTY", "ODD<&>", "POD", "CPU", "X"}
    assert "httpGet" not in container(after)["livenessProbe"]
    assert await applier.proven(web)


@pytest.mark.parametrize("flags", [None, [], ["--server-side"]], ids=["ours", "client-side", "server-side"])
async def test_a_key_dropped_from_string_data_goes(applier, flags):
    secret = applier.example("Secret")
    await (applier.apply(secret) if flags is None else applier.kubectl_apply(secret, flags=flags))
    del secret["stringData"]["password"]
    assert await applier.differs(secret)
    assert (await applier.apply(secret)).object["data"].keys() == {"user", "empty"}


async def test_a_record_that_no_longer_fits_is_removed_and_fields_still_go(applier):
    config = applier.example("ConfigMap")
    await applier.kubectl_apply(config)
    config["data"] = {"big": "x" * 300_000}
    after = (await applier.apply(config)).object
    assert after["data"].keys() == {"big"}
    assert LAST_APPLIED not in after["metadata"]["annotations"]
    assert await applier.proven(config)


async def test_a_takeover_from_a_stale_view_loses_nobody_their_fields(applier):
    config = applier.example("ConfigMap")
    await applier.kubectl_apply(config)
    stale = await applier.live(config)
    await applier.edit(config, {"data": {"theirs": "1"}})
    del config["data"]["one"]
    after = (await apply(applier.kube.client, await applier.resource(config), config, stale, ApplyOptions())).object
    assert after["data"].keys() == {"theirs", "empty", "limits"}
    assert ("editor", "Update") in managers(after)


async def test_a_takeover_from_a_stale_view_copies_live_values_anew(applier):
    config = applier.example("ConfigMap")
    await applier.kubectl_apply(config)
    stale = await applier.live(config)
    await applier.edit(config, {"data": {"one": "theirs"}})
    reworked = []

    async def rework(live):
        reworked.append(live["data"]["one"])
        return config | {"data": {"one": live["data"]["one"]}}

    resource = await applier.resource(config)
    after = (await apply(applier.kube.client, resource, config, stale, ApplyOptions(), rework)).object
    assert after["data"] == {"one": "theirs"}
    assert reworked == ["theirs"], "the takeover's own write is no conflict"


async def test_fields_go_from_an_object_without_managed_fields(applier):
    web = applier.example("Deployment")
    await applier.kubectl_apply(web)
    await applier.edit(web, RESTARTED)
    before = await applier.edit(web, {"metadata": {"managedFields": [{}]}})
    assert "managedFields" not in before["metadata"]
    assert not await applier.differs(web)

    del web["metadata"]["labels"]
    assert await applier.differs(web)
    after = (await applier.apply(web)).object
    assert "labels" not in after["metadata"]
    assert after["spec"] == before["spec"]


async def test_migration_can_be_turned_off_for_server_side_apply(applier):
    config = applier.example("ConfigMap")
    await applier.kubectl_apply(config)
    del config["data"]["one"]
    assert not await applier.differs(config, server_side=True, migrate=False)
    assert "one" in (await applier.apply(config, server_side=True, migrate=False)).object["data"]


async def test_a_named_manager_is_migrated_without_resetting_its_defaults(applier):
    web = applier.example("Deployment")
    await create_as(applier, web, "installer")
    pod_spec(web)["initContainers"][0]["image"] = "init:2"
    image = {"spec": {"template": {"spec": {"initContainers": [{"name": "init", "image": "init:2"}]}}}}
    before = await applier.edit(web, image, manager="installer", style="strategic-merge")
    del web["metadata"]["labels"]
    after = (await applier.apply(web, server_side=True, migration_manager="installer")).object
    assert "labels" not in after["metadata"]
    assert after["spec"] == before["spec"]
    assert managers(after) == {("argocd-controller", "Apply")}


async def test_ignored_tracking_fields_need_no_dry_run_to_come_or_go(applier):
    role = applier.example("Role")
    await applier.kubectl_apply(role | {"metadata": role["metadata"] | {"labels": {"instance": "app"}}})
    role["metadata"]["annotations"] = {"tracking-id": "app"}
    rules = NO_RULES.plus_pointers("/metadata/labels/instance", "/metadata/annotations/tracking-id")
    assert await applier.differs(role)
    assert await applier.proven(role, rules)
    assert not await applier.differs(role, rules)


async def test_an_empty_selector_that_somebody_filled_in_differs(applier):
    budget = applier.example("PodDisruptionBudget")
    budget["spec"]["selector"] = {}
    await applier.kubectl_apply(budget)
    await applier.edit(budget, {"spec": {"selector": {"matchLabels": {"a": "b"}}}})
    assert await applier.differs(budget)
