import base64
import traceback

import pytest

from reconciler.diff import fingerprint
from reconciler.kube.apply import ApplyOptions, RecreateNeeded, apply, create
from reconciler.kube.client import KubeClient
from reconciler.kube.config import load_connection
from reconciler.kube.errors import ApiError, KubeError
from tests.support.applying import container, pod_spec


async def test_each_apply_is_one_request_and_says_what_it_did(applier):
    config, requests, live, verbs = applier.example("ConfigMap"), [], None, []
    resource = await applier.resource(config)
    async with KubeClient(applier.kube.client.connection, observer=lambda *seen: requests.append(seen)) as client:
        for value in ("1", "1", "x" * 300_000):
            config["data"]["one"] = value
            live, verb = await apply(client, resource, config, live, ApplyOptions())
            verbs.append(verb)
    assert verbs == ["created", "unchanged", "configured"]
    assert len(requests) == 3


@pytest.mark.parametrize("options", [{}, {"replace": True}, {"server_side": True}])
async def test_a_dry_run_writes_nothing(applier, options):
    config = applier.example("ConfigMap")
    assert (await applier.apply(config, dry_run=True, **options)).verb == "created"
    assert await applier.live(config) is None
    await applier.kubectl_apply(config)
    before = await applier.live(config)
    del config["data"]["one"]
    assert "one" not in (await applier.apply(config, dry_run=True, **options)).object["data"]
    assert await applier.live(config) == before


@pytest.mark.parametrize("was_server_side", [False, True])
async def test_an_object_that_opts_out_is_applied_client_side(applier, was_server_side):
    config = applier.example("ConfigMap")
    config["data"] = {"a": "1", "b": "1", "c": "1"}
    if was_server_side:
        await applier.apply(config, server_side=True)
    for dropped in ("a", "b"):
        del config["data"][dropped]
        live = (await applier.apply(config, client_side=True)).object
        assert live["data"] == config["data"]
        assert "kubectl.kubernetes.io/last-applied-configuration" in live["metadata"]["annotations"]
        assert not await applier.differs(config, client_side=True)
    assert ("Apply" in [each["operation"] for each in live["metadata"]["managedFields"]]) == was_server_side


def duplicate_env(web):
    container(web)["env"].append({"name": "A", "value": "2"})


def duplicate_port(web):
    container(web)["ports"].append({"containerPort": 80, "name": "metrics"})


def unknown_field(web):
    container(web)["colour"] = "red"


@pytest.mark.parametrize("first", ["nothing", "ours", "argo"])
@pytest.mark.parametrize("flaw", [duplicate_env, duplicate_port, unknown_field])
async def test_what_only_applies_client_side_syncs_drops_fields_and_is_then_stable(applier, flaw, first):
    web = applier.example("Deployment")
    clean = container(web)
    if first == "ours":
        await applier.apply(web)
    pod_spec(web)["containers"][0] = clean | {"env": list(clean["env"]), "ports": list(clean["ports"])}
    flaw(web)
    if first == "argo":
        await applier.kubectl_apply(web, flags=["--validate=false"])
        assert not await applier.differs(web, validate=False)
    await applier.apply(web, validate=False)
    await applier.edit(web, {"metadata": {"labels": {"theirs": "1"}}})

    del web["metadata"]["labels"], container(web)["args"], container(web)["env"][1]
    assert await applier.differs(web, validate=False)
    after = (await applier.apply(web, validate=False)).object
    assert after["metadata"]["labels"] == {"theirs": "1"}
    assert "args" not in container(after)
    for field in ("env", "ports"):
        assert [each.get("name") for each in container(after)[field]] == [e.get("name") for e in container(web)[field]]

    settled = await applier.settled(web)
    assert not await applier.differs(web, validate=False)
    again = await applier.apply(web, validate=False)
    assert again.verb == "unchanged"
    assert fingerprint(again.object) == fingerprint(settled)

    pod_spec(web)["containers"][0] = clean
    mended = (await applier.apply(web)).object
    assert (len(container(mended)["env"]), len(container(mended)["ports"])) == (len(clean["env"]), 2)
    assert await applier.proven(web)


async def test_server_side_apply_does_not_fall_back(applier):
    web = applier.example("Deployment")
    duplicate_env(web)
    with pytest.raises(ApiError, match="duplicate entries"):
        await applier.apply(web, server_side=True)


@pytest.mark.parametrize("exists", [False, True])
async def test_an_unknown_field_is_a_short_permanent_error_that_names_it(applier, exists):
    web = applier.example("Deployment")
    if exists:
        await applier.apply(web)
    unknown_field(web)
    with pytest.raises(ApiError, match=r"unknown field .*colour") as caught:
        await applier.apply(web, force=True)
    assert not caught.value.transient
    assert len(str(caught.value)) < 300


async def test_a_deployment_can_switch_from_its_defaulted_strategy(applier):
    web = applier.example("Deployment")
    del web["spec"]["strategy"]
    await applier.apply(web)
    web["spec"]["strategy"] = {"type": "Recreate"}
    assert await applier.differs(web)
    assert (await applier.apply(web)).object["spec"]["strategy"] == {"type": "Recreate"}
    assert await applier.proven(web)


async def test_a_map_that_git_empties_is_stored_as_empty(applier):
    budget = applier.example("PodDisruptionBudget")
    await applier.apply(budget)
    budget["spec"]["selector"] = {}  # all Pods, where null would mean none
    assert (await applier.apply(budget)).object["spec"]["selector"] == {}
    assert not await applier.differs(budget)


async def test_replace_creates_then_replaces_and_fields_of_others_are_no_difference(applier):
    service = applier.example("Service")
    created = await applier.apply(service, replace=True)
    await applier.edit(service, {"metadata": {"annotations": {"theirs": "1"}}})
    assert not await applier.differs(service, replace=True)

    del service["spec"]["ports"][1]
    assert await applier.differs(service, replace=True)
    options = ApplyOptions(replace=True)
    replaced = await apply(applier.kube.client, await applier.resource(service), service, created.object, options)
    assert (created.verb, replaced.verb) == ("created", "replaced")
    assert replaced.object["spec"]["clusterIP"] == created.object["spec"]["clusterIP"]
    assert "theirs" not in replaced.object["metadata"]["annotations"]
    assert not await applier.differs(service, replace=True)


@pytest.mark.parametrize(("version", "kind"), [("batch/v1", "Job"), ("v1", "ReplicationController")])
async def test_labels_that_a_created_object_inherits_from_its_template_are_no_difference(applier, version, kind):
    workload = applier.example("Job") | {"apiVersion": version, "kind": kind}
    workload["metadata"].pop("labels", None)
    workload["spec"] = {"template": workload["spec"]["template"] | {"metadata": {"labels": {"app": "web"}}}}
    if kind != "Job":
        workload["spec"]["template"]["spec"]["restartPolicy"] = "Always"
        workload["spec"]["replicas"] = 0
    assert (await applier.apply(workload, replace=True)).object["metadata"]["labels"]["app"] == "web"
    assert not await applier.differs(workload, replace=True)


async def test_an_immutable_change_differs_and_needs_force_which_deletes_nothing_itself(applier):
    job = applier.example("Job")
    uid = (await applier.apply(job, replace=True)).object["metadata"]["uid"]
    assert not await applier.differs(job, replace=True, force=True)
    with pytest.raises(RecreateNeeded):
        await applier.apply(job, replace=True, force=True)

    container(job)["image"] = "job:2"
    assert await applier.differs(job)
    with pytest.raises(ApiError, match="immutable"):
        await applier.apply(job)
    with pytest.raises(RecreateNeeded, match="immutable"):
        await applier.apply(job, force=True)
    assert (await applier.live(job))["metadata"]["uid"] == uid


async def test_force_knows_the_immutable_fields_of_custom_resources(applier):
    await applier.install_widgets()
    widget = applier.example("Widget")
    widget["spec"]["serial"] = "1"
    await applier.apply(widget)
    widget["spec"]["serial"] = "2"
    with pytest.raises(RecreateNeeded, match="is set once"):
        await applier.apply(widget, force=True)


@pytest.mark.parametrize("replace", [False, True])
async def test_force_never_asks_to_delete_for_the_sake_of_an_invalid_object(applier, replace):
    job = applier.example("Job")
    await applier.apply(job)
    del container(job)["image"]
    with pytest.raises(ApiError, match="image: Required value"):
        await applier.apply(job, force=True, replace=replace)


async def test_a_binding_with_another_role_must_be_recreated(applier):
    binding = applier.example("RoleBinding")
    await applier.apply(binding)
    binding["roleRef"]["name"] = "writer"
    assert await applier.differs(binding)
    with pytest.raises(RecreateNeeded, match="roleRef"):
        await applier.apply(binding)


async def test_create_refuses_an_object_that_exists(applier):
    job = applier.example("Job")
    arguments = applier.kube.client, await applier.resource(job), job, ApplyOptions()
    assert (await create(*arguments))["metadata"]["uid"]
    with pytest.raises(ApiError) as caught:
        await create(*arguments)
    assert caught.value.status == 409


@pytest.mark.parametrize("metadata", [None, "text", {}, {"name": "a", "labels": ["x"], "annotations": "x"}])
async def test_odd_metadata_is_a_clear_error(applier, metadata):
    config = applier.example("ConfigMap")
    live = (await applier.apply(config)).object
    config["metadata"] = metadata and (metadata if metadata == "text" else metadata | {"namespace": applier.namespace})
    for options in (ApplyOptions(), ApplyOptions(replace=True)):
        with pytest.raises(KubeError):
            await apply(applier.kube.client, await applier.resource(config), config, live, options)


@pytest.mark.parametrize("options", [{}, {"server_side": True}, {"replace": True}, {"force": True}], ids=str)
async def test_no_error_shows_a_value_of_a_secret(applier, options):
    flaws = [
        {"stringData": {"pin": 73915528, "word": "hunter2-new"}},
        {"stringData": {"nested": {"word": "hunter2-new"}}},
        {"stringData": ["hunter2-new"]},
        {"data": {"word": "hunter2-new"}},
        {"strngData": {"word": "hunter2-new"}},
        {"type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": "hunter2-new"}},
    ]
    existing, new = applier.example("Secret"), applier.example("Secret")
    await applier.kubectl_apply(existing)
    values = ["73915528", "hunter2-new", "correct horse"]
    for flaw in flaws:
        for secret in (existing, new):
            with pytest.raises(KubeError) as caught:
                await applier.apply(secret | flaw, **options)
            shown = "".join(traceback.format_exception(caught.value)) + repr(caught.value)
            assert not [v for v in values if v in shown or base64.b64encode(v.encode()).decode() in shown], shown


async def test_an_error_hides_the_values_of_a_secret_that_was_read_again(applier, fault_proxy):
    secret = applier.example("Secret")
    stale = (await applier.apply(secret)).object
    await applier.edit(secret, {"stringData": {"added": "a-newer-value"}})

    async def rework(live):
        fault_proxy.fail(403, message="a-newer-value is too weak", write=True)
        return secret | {"data": live["data"]}

    async with KubeClient(load_connection(fault_proxy.kubeconfig)) as client:
        with pytest.raises(ApiError, match="is too weak") as raised:
            await apply(client, await applier.resource(secret), secret, stale, ApplyOptions(), rework)
    assert "a-newer-value" not in str(raised.value)
