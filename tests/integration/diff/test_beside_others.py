"""After an apply, an object is what Git says plus what others own, and nothing else."""

import copy

import pytest

from reconciler.kube.apply import ApplyOptions, apply
from reconciler.kube.errors import ApiError
from tests.support.applying import container, pod_spec

ORIGINS = {"created": {}, "server-side": {"server_side": True}, "from Argo CD": {}}
each_origin = pytest.mark.parametrize("origin", ORIGINS)


async def begin(applier, origin, obj):
    """Gives the options for later applies."""
    await (applier.kubectl_apply(obj) if origin == "from Argo CD" else applier.apply(obj, **ORIGINS[origin]))
    return ORIGINS[origin]


async def synced(applier, obj, **options):
    assert await applier.differs(obj, **options)
    after = (await applier.apply(obj, **options)).object
    assert not await applier.differs(obj, **options)
    return after


@each_origin
@pytest.mark.parametrize("kind", ["Service", "Widget"])
async def test_a_key_that_another_adds_to_an_atomic_map_stays_and_one_that_git_drops_goes(applier, origin, kind):
    await applier.install_widgets()
    obj = applier.example(kind)
    obj["spec"].pop("free", None)
    obj["spec"]["selector"] = {"app": "web", "tier": "front"}
    options = await begin(applier, origin, obj)
    await applier.edit(obj, {"spec": {"selector": {"hash": "1"}}}, manager="rollouts")
    assert await applier.proven(obj)
    assert not await applier.differs(obj, **options)

    for selector in ({"app": "web"}, {"app": "shop", "zone": "a"}, {"app": "shop"}):
        obj["spec"]["selector"] = selector
        assert (await synced(applier, obj, **options))["spec"]["selector"] == selector | {"hash": "1"}
        assert await applier.proven(obj)

    await applier.edit(obj, {"spec": {"selector": {"app": "by-hand", "hash": "2"}}})
    assert (await synced(applier, obj, **options))["spec"]["selector"] == {"app": "shop", "hash": "2"}
    await applier.edit(obj, {"spec": {"selector": {"hash": None}}}, manager="rollouts")
    obj["spec"]["selector"] = {"role": "web"}
    assert (await synced(applier, obj, **options))["spec"]["selector"] == {"role": "web"}


@pytest.mark.parametrize("seen", [{}, {"hash": "1"}], ids=["none", "an older one"])
async def test_a_key_that_arrives_after_the_object_was_read_stays(applier, seen):
    service = applier.example("Service")
    await applier.apply(service)
    stale = await applier.edit(service, {"spec": {"selector": seen}}, manager="rollouts")
    await applier.edit(service, {"spec": {"selector": {"hash": "2"}}}, manager="rollouts")
    service["metadata"]["labels"] = {"new": "1"}
    after, _ = await apply(applier.kube.client, await applier.resource(service), service, stale, ApplyOptions())
    assert (after["spec"]["selector"]["hash"], after["metadata"]["labels"]) == ("2", {"new": "1"})


@pytest.mark.parametrize("options", [{}, {"server_side": True}, {"replace": True}], ids=str)
async def test_a_null_stays_in_a_free_form_field_and_is_left_out_of_a_typed_one(applier, options):
    await applier.install_widgets()
    widget = applier.example("Widget")
    widget["spec"] = {"cpu": None, "selector": None, "free": {"limits": {"cpu": None}}}
    assert (await applier.apply(widget, **options)).object["spec"] == {"size": 3, "free": {"limits": {"cpu": None}}}
    assert not await applier.differs(widget, **options)

    await applier.edit(widget, {"spec": {"cpu": "1", "free": {"limits": {"cpu": "2"}}}})
    after = await synced(applier, widget, **options)
    assert (after["spec"]["free"], "cpu" in after["spec"]) == ({"limits": {"cpu": None}}, "replace" not in options)

    for limits in ({"memory": None}, {"memory": None, "cpu": None}, {}):
        widget["spec"]["free"]["limits"] = limits
        assert (await synced(applier, widget, **options))["spec"]["free"] == {"limits": limits}


@each_origin
@pytest.mark.parametrize("name", ["serviceAccountName", "serviceAccount"])
async def test_a_field_changes_and_goes_with_its_alias(applier, origin, name):
    web = applier.example("Deployment")
    pod_spec(web).pop("serviceAccountName", None)
    pod_spec(web)[name] = "first"
    options = await begin(applier, origin, web)
    pod_spec(web)[name] = "second"
    assert pod_spec(await synced(applier, web, **options))["serviceAccountName"] == "second"
    await applier.edit(web, {"spec": {"template": {"spec": {"serviceAccountName": "by-hand"}}}})
    assert pod_spec(await synced(applier, web, **options))["serviceAccountName"] == "second"
    del pod_spec(web)[name]
    assert not {"serviceAccount", "serviceAccountName"} & pod_spec(await synced(applier, web, **options)).keys()


@each_origin
@pytest.mark.parametrize(
    ("kind", "field", "strategy"),
    [("Deployment", "strategy", "Recreate"), ("StatefulSet", "updateStrategy", "OnDelete")],
)
async def test_defaults_go_with_their_cause(applier, origin, kind, field, strategy):
    obj = applier.example(kind)
    obj["spec"].pop(field, None)
    options = await begin(applier, origin, obj)
    obj["spec"][field] = {"type": strategy}
    assert (await synced(applier, obj, **options))["spec"][field] == {"type": strategy}


def web_with_choices(applier):
    web = applier.example("Deployment")
    container(web).update(
        env=[{"name": "MODE", "value": "a"}],
        ports=[{"name": "http", "containerPort": 80}],
        livenessProbe={"httpGet": {"port": 80}},
        volumeMounts=[{"name": "conf", "mountPath": "/conf"}],
    )
    pod_spec(web)["volumes"] = [{"name": "conf", "configMap": {"name": "conf"}}]
    return web


@each_origin
async def test_hand_edits_that_exclude_gits_values_are_healed_and_others_stay(applier, origin):
    web = web_with_choices(applier)
    options = await begin(applier, origin, web)
    edited = copy.deepcopy(pod_spec(before := await applier.live(web)))
    edited["volumes"] = [{"name": "conf", "secret": {"secretName": "conf"}}]
    edited["containers"][0].update(
        env=[
            {"name": "MODE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
            {"name": "MINE", "value": "1"},
        ],
        ports=[{"name": "http", "containerPort": 83}, {"name": "debug", "containerPort": 84}],
        livenessProbe={"exec": {"command": ["true"]}},
    )
    await applier.edit(web, [{"op": "replace", "path": "/spec/template/spec", "value": edited}], style="json")

    after = await synced(applier, web, **options)
    assert container(after)["env"].pop() == {"name": "MINE", "value": "1"}
    assert container(after)["ports"].pop(0)["name"] == "debug"
    assert pod_spec(after) == pod_spec(before)


@each_origin
async def test_a_named_port_that_was_changed_by_hand_is_healed(applier, origin):
    service = applier.example("Service")
    service["spec"]["ports"] = [{"name": "http", "port": 80}]
    options = await begin(applier, origin, service)
    ports = [{"name": "http", "port": 83}, {"name": "theirs", "port": 90}]
    before = await applier.edit(service, {"spec": {"ports": ports}})
    after = await synced(applier, service, **options)
    assert {port["name"]: port["port"] for port in after["spec"]["ports"]} == {"http": 80, "theirs": 90}
    assert after["spec"]["clusterIP"] == before["spec"]["clusterIP"]


async def test_a_lock_that_another_has_set_is_not_removed_to_get_a_change_through(applier):
    await applier.install_widgets()
    widget = applier.example("Widget")
    await applier.apply(widget)
    await applier.edit(widget, {"spec": {"locked": True}})
    widget["spec"]["size"] += 1
    with pytest.raises(ApiError, match="is locked"):
        await applier.apply(widget)
    assert (await applier.live(widget))["spec"]["locked"]


@each_origin
@pytest.mark.parametrize(("autoscaler", "replicas"), [("in the render", 4), ("in the cluster", 4), ("none", 1)])
async def test_replicas_that_git_hands_to_an_autoscaler_do_not_dip(applier, origin, autoscaler, replicas):
    web = applier.example("Deployment")
    web["spec"] |= {"replicas": 4, "paused": True}
    options = await begin(applier, origin, web) | {"autoscaled": autoscaler == "in the render"}
    if autoscaler == "in the cluster":
        target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": web["metadata"]["name"]}
        scaler = {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "scaler"}}
        await applier.kube.create(scaler | {"spec": {"scaleTargetRef": target, "maxReplicas": 9}}, applier.namespace)
    del web["spec"]["replicas"]
    container(web)["image"] = "web:2"
    assert (await synced(applier, web, **options))["spec"]["replicas"] == replicas
    container(web)["image"] = "web:3"
    assert (await synced(applier, web))["spec"]["replicas"] == replicas


@pytest.mark.parametrize("options", [{}, {"replace": True}], ids=str)
async def test_argo_cd_can_drop_fields_from_what_lockstep_created(applier, options):
    web, secret = applier.example("Deployment"), applier.example("Secret")
    secret["data"] = {"old": "c2VjcmV0", "kept": "c2VjcmV0"}
    for obj in (web, secret):
        assert "c2VjcmV0" not in str((await applier.apply(obj, **options)).object["metadata"])
    del container(web)["args"], secret["data"]["old"]
    await applier.kubectl_apply(web, secret)
    assert "args" not in container(await applier.live(web))
    assert (await applier.live(secret))["data"].keys() & {"old", "kept"} == {"kept"}


@each_origin
async def test_a_default_follows_the_fields_that_it_depends_on(applier, origin):
    policy, agent = applier.example("NetworkPolicy"), applier.example("Deployment") | {"kind": "DaemonSet"}
    policy["spec"] = {"podSelector": {}, "egress": [{}]}
    agent["spec"] = {name: agent["spec"][name] for name in ("selector", "template")}
    pod_spec(agent)["nodeSelector"] = {"node": "none"}
    await begin(applier, origin, policy)
    options = await begin(applier, origin, agent)
    for rules, types in (({}, ["Ingress"]), ({"egress": [{}]}, ["Ingress", "Egress"])):
        policy["spec"] = {"podSelector": {}} | rules
        assert (await synced(applier, policy, **options))["spec"]["policyTypes"] == types
    agent["spec"]["updateStrategy"] = {"type": "OnDelete"}
    assert (await synced(applier, agent, **options))["spec"]["updateStrategy"] == {"type": "OnDelete"}


@each_origin
async def test_what_others_put_in_a_map_stays_when_git_drops_that_map(applier, origin):
    web = applier.example("Deployment")
    pod_spec(web).update(nodeSelector={"git": "1"}, securityContext={"runAsUser": 1})
    options = await begin(applier, origin, web)
    theirs = {"nodeSelector": {"theirs": "1"}, "securityContext": {"fsGroup": 5}}
    await applier.edit(web, {"spec": {"template": {"spec": theirs}}})
    del pod_spec(web)["nodeSelector"], pod_spec(web)["securityContext"]
    after = pod_spec(await synced(applier, web, **options))
    assert {name: after[name] for name in theirs} == theirs


async def test_healing_removes_only_the_member_that_is_in_the_way(applier):
    await applier.install_widgets()
    web, widget = applier.example("Deployment"), applier.example("Widget")
    container(web)["resources"], widget["spec"]["either"] = {"requests": {"cpu": "2"}}, {"a": "1"}
    for obj in (web, widget):
        await applier.apply(obj)
    resources = {"requests": {"cpu": "1"}, "limits": {"cpu": "1", "memory": "1Gi"}}
    await applier.edit(
        web, [{"op": "add", "path": "/spec/template/spec/containers/0/resources", "value": resources}], style="json"
    )
    await applier.edit(widget, {"spec": {"either": {"a": None, "b": "1", "c": "1"}}})
    assert container(await synced(applier, web))["resources"] == {"requests": {"cpu": "2"}, "limits": {"memory": "1Gi"}}
    assert (await synced(applier, widget))["spec"]["either"] == {"a": "1", "c": "1"}


@pytest.mark.parametrize("kind", ["Secret", "ConfigMap"])
async def test_a_key_that_helm_wrote_first_goes_when_git_drops_it(applier, kind):
    obj = applier.example(kind)
    obj = {name: obj[name] for name in ("apiVersion", "kind")} | {
        "metadata": {"name": "a", "namespace": applier.namespace}
    }
    obj["data"] = {"kept": "eHh4" * 80_000, "old": "eXl5"}
    path = (await applier.resource(obj)).path(applier.namespace)
    await applier.kube.client.json("POST", path, params={"fieldManager": "helm"}, body=obj)
    await applier.apply(obj)
    del obj["data"]["old"]
    assert list((await synced(applier, obj))["data"]) == ["kept"]


async def test_a_replace_leaves_replicas_to_an_autoscaler(applier):
    web = applier.example("Deployment")
    web["spec"] |= {"replicas": 4, "paused": True}
    await applier.apply(web, replace=True)
    del web["spec"]["replicas"]
    assert (await applier.apply(web, replace=True, autoscaled=True)).object["spec"]["replicas"] == 4
