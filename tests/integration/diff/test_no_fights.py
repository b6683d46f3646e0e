"""Other writers of an object, which self-heal must leave in peace."""

import itertools

import pytest

from reconciler.diff import DiffSettings, IgnoreRules, differs, fingerprint, proven_in_sync, respect_ignored
from reconciler.model.objects import key_of
from tests.support.admission import mutating
from tests.support.applying import NO_RULES, container, pod_spec


async def scale(applier, web, replicas):
    await applier.edit(web, {"spec": {"replicas": replicas}}, subresource="scale", manager="autoscaler")


@pytest.mark.parametrize("client_side", [False, True])
async def test_replicas_that_git_leaves_out_are_the_autoscalers(applier, client_side):
    web = applier.example("Deployment")
    del web["spec"]["replicas"]
    await (applier.kubectl_apply(web) if client_side else applier.apply(web))
    await scale(applier, web, 4)
    assert await applier.proven(web)
    container(web)["image"] = "web:2"
    assert (await applier.apply(web)).object["spec"]["replicas"] == 4


@pytest.mark.parametrize(
    "rules",
    [
        IgnoreRules(pointers=("/spec/replicas",)),
        IgnoreRules(expressions=(".spec.replicas",)),
        IgnoreRules(managers=("autoscaler",)),
    ],
    ids=["pointer", "jq", "manager"],
)
async def test_ignored_replicas_are_no_difference_and_can_be_respected(applier, rules):
    web = applier.example("Deployment")
    await applier.apply(web)
    await scale(applier, web, 4)
    assert await applier.differs(web)
    assert not await applier.differs(web, rules)
    assert await applier.proven(web, rules)

    container(web)["image"] = "web:2"
    assert await applier.differs(web, rules)
    after = (await applier.apply(respect_ignored(web, await applier.live(web), rules))).object
    assert (after["spec"]["replicas"], container(after)["image"]) == (4, "web:2")


async def test_a_change_made_after_the_live_object_was_seen_is_not_taken_for_a_difference(applier):
    web = applier.example("Deployment")
    del web["spec"]["replicas"]
    seen = (await applier.apply(web)).object
    await scale(applier, web, 4)
    assert not differs(web, seen, await applier.predict(web, seen), NO_RULES)
    container(web)["image"] = "web:2"
    assert differs(web, seen, await applier.predict(web, seen), NO_RULES)


async def test_a_live_object_read_in_another_version_is_compared_in_that_of_git(applier):
    await applier.install_widgets()
    widget = applier.example("Widget")
    await applier.apply(widget)
    live = await applier.live(widget | {"apiVersion": "diff.example.com/v2"})
    assert not proven_in_sync(widget, live, NO_RULES)
    assert not differs(widget, live, await applier.predict(widget, live), NO_RULES)
    widget["spec"]["size"] = 2
    assert differs(widget, live, await applier.predict(widget, live), NO_RULES)


async def test_a_fingerprint_outlasts_status_but_no_change_of_content_or_owner(applier):
    await applier.install_widgets()
    widget = applier.example("Widget")
    first = fingerprint((await applier.apply(widget)).object)
    assert fingerprint(await applier.edit(widget, {"status": {"ready": True}})) == first
    shared = fingerprint(await applier.kube.apply(widget | {"spec": {"size": 1}}))
    assert len({first, shared, fingerprint(await applier.edit(widget, {"spec": {"size": 2}}))}) == 3


async def test_an_aggregated_role_keeps_the_rules_that_it_is_given(applier, kube, eventually):
    base = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole"}
    label, rule = {applier.namespace: "part"}, {"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}
    await kube.apply(base | {"metadata": {"name": f"{applier.namespace}-part", "labels": label}, "rules": [rule]})
    aggregation = {"clusterRoleSelectors": [{"matchLabels": label}]}
    role = base | {"metadata": {"name": applier.namespace}, "aggregationRule": aggregation, "rules": []}
    await applier.kubectl_apply(role)

    async def filled():
        assert (await applier.live(role))["rules"] == [rule]

    await eventually(filled)
    assert await applier.proven(role)
    assert (await applier.apply(role)).object["rules"] == [rule]

    role["rules"] = [rule | {"verbs": ["list"]}]
    settings = DiffSettings.from_settings({"resource.compareoptions": "ignoreAggregatedRoles: true"})
    assert await applier.differs(role)
    assert not await applier.differs(role, settings.rules_for(key_of(role), []))


@pytest.fixture
async def mutating_webhook(kube, namespace, tmp_path):
    """Moves images to a mirror, injects a sidecar, and stamps each write with a new number."""
    numbers = itertools.count()

    def mutate(obj):
        obj["metadata"].setdefault("annotations", {})["stamp"] = str(next(numbers))
        container(obj)["image"] = "mirror/" + container(obj)["image"].removeprefix("mirror/")
        if not any(each["name"] == "proxy" for each in pod_spec(obj)["containers"]):
            pod_spec(obj)["containers"].append({"name": "proxy", "image": "proxy:1"})

    rule = {"apiGroups": ["apps"], "apiVersions": ["v1"], "resources": ["statefulsets"]}
    async with mutating(kube, namespace, tmp_path, rule, mutate) as configuration:
        yield configuration


@pytest.mark.parametrize("client_side", [False, True])
async def test_what_a_mutating_webhook_does_is_no_difference(applier, mutating_webhook, eventually, client_side):
    db = applier.example("StatefulSet")

    async def in_force():
        assert container(await applier.predict(db, None))["image"] == "mirror/db:1"

    await eventually(in_force)
    assert await applier.proven(mutating_webhook)
    await (applier.kubectl_apply(db) if client_side else applier.apply(db))
    assert not await applier.differs(db)

    container(db)["image"] = "db:2"
    assert await applier.differs(db)
    after = (await applier.apply(db)).object
    assert [each["image"] for each in pod_spec(after)["containers"]] == ["mirror/db:2", "proxy:1"]
    assert not await applier.differs(db)
