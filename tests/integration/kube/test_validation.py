"""The server is the judge: what the validator refuses, a dry run must refuse too."""

import uuid

import pytest

from reconciler.kube.discovery import discover
from reconciler.kube.errors import ApiError
from reconciler.kube.schema import parse_schemas
from reconciler.kube.validation import NAME_RULES, Validator
from tests.support.transport import client_for, concurrently, custom_resource_definition

KEEP = {"x-kubernetes-preserve-unknown-fields": True}


def obj(kind="ConfigMap", api_version="v1", metadata=(), **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "a", **dict(metadata)}, **fields}


def deployment(container=(), **spec):
    containers = [{"name": "a", "image": "a", **dict(container)}]
    template = {"metadata": {"labels": {"a": "b"}, "creationTimestamp": None}, "spec": {"containers": containers}}
    return obj("Deployment", "apps/v1", spec={"selector": {"matchLabels": {"a": "b"}}, "template": template, **spec})


def having(**properties):
    return {"type": "object", "properties": properties}


async def refusal(kube, candidate):
    """What the server says against applying it, or nothing."""
    resource = await kube.resource(candidate["kind"], candidate["apiVersion"])
    try:
        await kube.client.request(
            "PATCH",
            resource.path("default", candidate["metadata"]["name"]),
            params={"dryRun": "All", "fieldManager": "test", "fieldValidation": "Strict"},
            body=candidate,
            content_type="application/apply-patch+yaml",
        )
    except ApiError as error:
        return error.message
    return ""


@pytest.fixture
async def define(kube, eventually):
    """Defines or changes a kind whose spec has this schema, and waits for it to be published."""
    group = f"g{uuid.uuid4().hex[:8]}.example.com"

    async def apply(spec):
        mark = uuid.uuid4().hex
        await kube.apply(custom_resource_definition(group, "Thing", schema=having(spec=spec) | {"description": mark}))

        async def published():
            return mark.encode() in await kube.sandbox.api_server.get(f"/openapi/v3/apis/{group}/v1")

        await eventually(published)

    apply.group = group
    apply.thing = lambda spec, **metadata: obj("Thing", f"{group}/v1", metadata, spec=spec)
    yield apply
    await kube.delete("CustomResourceDefinition", f"things.{group}")


@pytest.mark.parametrize(
    "candidate",
    [
        deployment({"resources": {"limits": {"cpu": 0.5, "memory": 1000000}, "requests": {"cpu": "100m"}}}),
        deployment(strategy={"rollingUpdate": {"maxSurge": 1, "maxUnavailable": "25%"}}, replicas=2.0),
        deployment({"env": None, "args": [], "securityContext": {}}, replicas=None) | {"status": {}},
        obj(metadata={"labels": {"a.io/B_c": "", "d": None}, "annotations": {"Example.COM/a": "any thing"}}),
        obj("Secret", data={"a": "YQ==", "wrapped": "YW\nJj\n", "empty": ""}, stringData={"b": "!"}),
        obj("ClusterRole", "rbac.authorization.k8s.io/v1", {"name": "system:Any_Name"}),
        obj("ControllerRevision", "apps/v1", revision=1, data={"any": ["thing"]}),
        custom_resource_definition(
            "example.com",
            "Rich",
            schema=having(
                list={"type": "array", "items": {"type": "integer", "enum": [1], "default": 1}, "default": [1]},
                map={"type": "object", "additionalProperties": True, "example": {"a": "b"}},
            ),
        ),
    ],
)
async def test_what_the_server_accepts_has_no_problems(kube, candidate):
    assert await refusal(kube, candidate) == ""
    assert await Validator(kube.client).problems(candidate) == []


@pytest.mark.parametrize(
    ("candidate", "problem"),
    [
        (deployment(replica=1), "spec.replica: unknown field"),
        (deployment(replicas="hunter2"), "spec.replicas: expected integer, got string"),
        (deployment(replicas=1.5), "spec.replicas: expected integer, got number"),
        (deployment(replicas=True), "spec.replicas: expected integer, got boolean"),
        (deployment({"args": "hunter2"}), "spec.template.spec.containers[0].args: expected array, got string"),
        (deployment({"resources": {"limits": {"cpu": []}}}), "limits.cpu: expected string or number, got array"),
        (obj(data={"app.port": 80}), "data['app.port']: expected string, got integer"),
        (obj("Secret", data={"password": "hunter2"}), "data.password: not valid base64"),
        (obj(metadata={"labels": ["hunter2"]}), "metadata.labels: expected object, got array"),
        (obj(metadata={"label": {}}), "metadata.label: unknown field"),
        (obj(metadata={"labels": {"a": "hunter2!"}}), "metadata.labels.a: the value must be at most 63"),
        (obj(metadata={"labels": {"a": "b" * 64}}), "metadata.labels.a: the value must be at most 63"),
        (obj(metadata={"labels": {"A.io/b": "c"}}), "metadata.labels['A.io/b']: the key's prefix"),
        (obj(metadata={"annotations": {"a b": "hunter2"}}), "metadata.annotations['a b']: the key must be"),
        (obj(metadata={"annotations": {"a": "b" * 262144}}), "metadata.annotations: larger than"),
        (obj("Service", metadata={"name": "a.b"}, spec={"clusterIP": "None"}), "metadata.name: must be at most 63"),
    ],
)
async def test_a_problem_names_the_field_and_not_the_value(kube, candidate, problem):
    assert await refusal(kube, candidate)
    [found] = await Validator(kube.client).problems(candidate)
    assert problem in found
    assert "hunter2" not in found


async def test_the_server_enforces_each_rule_for_names(kube):
    found, validator = await discover(kube.client), Validator(kube.client)
    for group_kind in NAME_RULES:
        candidate = obj(group_kind.kind, found.preferred(group_kind).api_version, {"name": "Not_Valid"})
        assert "metadata.name: Invalid value" in await refusal(kube, candidate)
        assert "metadata.name: must be" in (await validator.problems(candidate))[0]


async def test_a_name_may_be_left_to_generate_name_alone(kube):
    validator = Validator(kube.client)
    assert await validator.problems(obj(metadata={"name": None, "generateName": "a-"})) == []
    assert await validator.problems(obj(metadata={"name": None})) == ["metadata.name: missing"]


async def test_every_built_in_object_that_a_cluster_holds_is_valid(kube):
    validator, checked = Validator(kube.client), set()
    for resource in (await discover(kube.client)).resources():
        if "watch" in resource.verbs and "." not in resource.group.removesuffix(".k8s.io").removesuffix(
            ".authorization"
        ):
            for item in (await kube.client.json("GET", resource.path(), params={"limit": 20}))["items"]:
                assert (
                    await validator.problems({"apiVersion": resource.api_version, "kind": resource.kind} | item) == []
                )
                checked.add(resource.kind)
    assert {"APIService", "ClusterRole", "Namespace", "Service"} <= checked


async def test_without_strictness_only_unknown_fields_pass(kube):
    problems = await Validator(kube.client).problems(deployment(replica=1, paused="no"), strict=False)
    assert problems == ["spec.paused: expected boolean, got string"]


async def test_a_custom_resource_follows_its_schemas_extensions(kube, define):
    await define(
        having(
            open=having(known={"type": "integer"}, closed=having(a={"type": "string"})) | KEEP,
            anything=KEEP,
            port={"x-kubernetes-int-or-string": True},
            embedded=having(spec={"type": "object", **KEEP}) | {"x-kubernetes-embedded-resource": True},
            ratio={"type": "number", "nullable": True},
            counts={"type": "object", "additionalProperties": {"type": "integer"}},
        )
    )
    validator = Validator(kube.client)
    for spec, problems in [
        ({"open": {"known": 1, "other": [{}]}, "anything": [1, {"a": None}], "port": "http", "ratio": 1}, []),
        ({"embedded": obj(spec={"a": 1}), "port": 80, "ratio": None, "counts": {"a": 1}}, []),
        ({"open": {"known": "1"}}, ["spec.open.known: expected integer, got string"]),
        ({"open": {"closed": {"b": ""}}}, []),
        ({"embedded": obj(other=1)}, ["spec.embedded.other: unknown field"]),
        ({"port": True}, ["spec.port: expected integer or string, got boolean"]),
        ({"counts": {"a": {}}, "more": 1}, ["spec.counts.a: expected integer, got object", "spec.more: unknown field"]),
    ]:
        assert await validator.problems(define.thing(spec)) == problems
        assert bool(await refusal(kube, define.thing(spec))) == bool(problems)
    misnamed = define.thing({}, name="Not_Valid")
    assert await refusal(kube, misnamed)
    assert "metadata.name: must be" in (await validator.problems(misnamed))[0]


async def test_a_schema_is_checked_for_changes_before_it_refuses_anything(kube, define):
    validator, thing = Validator(kube.client), define.thing({"new": "a"})
    assert await validator.problems(thing) == []  # not published yet
    await define(having(old={"type": "string"}))
    validator.forget(define.group)
    assert await validator.problems(thing) == ["spec.new: unknown field"]
    await define(having(new={"type": "string"}))
    assert await validator.problems(thing) == []
    await define(having(new={"type": "integer"}))
    validator.forget(define.group)
    assert await validator.problems(thing) == ["spec.new: expected integer, got string"]


async def test_many_callers_share_one_download(fault_proxy):
    async with client_for(fault_proxy) as client:
        validator = Validator(client)
        assert await concurrently(lambda: validator.problems(obj()), 50) == [[]] * 50
        assert await concurrently(lambda: validator.problems(obj(x=1)), 50) == [["x: unknown field"]] * 50
    assert [request.status for request in fault_proxy.requests()] == [200, 304]


async def test_an_unavailable_schema_refuses_nothing_and_is_not_asked_for_again_and_again(fault_proxy):
    async with client_for(fault_proxy) as client:
        validator = Validator(client)
        assert await validator.problems(obj()) == []
        outage = fault_proxy.fail(503)
        for _ in range(5):
            assert await validator.problems(obj(x=1)) == []
    assert len(outage.hits) == 1


@pytest.mark.parametrize(
    "document", [b"<html>", b"{}", b'{"info": {}, "components": {"schemas": {"a": {"type": []}}}}']
)
def test_a_document_that_is_not_understood_is_no_schema(document):
    assert parse_schemas(document) is None
