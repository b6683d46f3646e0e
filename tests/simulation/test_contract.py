"""The same assertions on the model API server and on the real one: the simulation is only as true as its model."""

import asyncio
import random
import uuid

import pytest

from reconciler.kube.errors import ApiError
from tests.simulation import api, patches
from tests.simulation.cascades import ROOT_CA, Containers, GarbageCollector
from tests.simulation.cluster import Workloads
from tests.simulation.kinds import API_VERSIONS, PVC, WIDGET_CRD, WIDGET_CRD_SPEC, Key, namespace_key, plural_of
from tests.simulation.server import (
    Server,
    annotations_of,
    finalizers_of,
    is_terminating,
    owners_of,
    reference_to,
    uid_of,
    with_metadata,
)
from tests.support.waiting import eventually

pytestmark = pytest.mark.anyio

HOLD = "example.com/hold"
CLAIM_SPEC = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}, "storageClassName": "a"}


class Model:
    """The model cluster with no faults, and quick controllers, behind KubeClient's `json`."""

    def __init__(self):
        self.server, self.random = Server(), random.Random(0)
        for controller in (Workloads, GarbageCollector, Containers):
            controller(self)

    def later(self, longest, act, *arguments):
        asyncio.get_running_loop().call_later(longest / 100, act, *arguments)

    async def json(self, method, path, *, params=None, body=None, content_type=""):
        return api.answer(self.server, api.Request(method, api.key_at(path), params or {}, body, content_type))


class Rest:
    """Requests by key, to either server."""

    def __init__(self, client, namespace):
        self.client = client
        self.namespace = namespace

    def key(self, name, kind="ConfigMap"):
        return Key(kind, self.namespace, name)

    async def send(self, method, key, body=None, content_type="application/json", **params):
        version = API_VERSIONS[key.kind]
        parts = ["/apis" if "/" in version else "/api", version, key.namespace and f"namespaces/{key.namespace}"]
        path = "/".join(filter(None, [*parts, plural_of(key.kind), key.name]))
        return await self.client.json(method, path, params=params, body=body, content_type=content_type)

    async def create(self, obj, **params):
        return await self.send("POST", Key.of(obj)._replace(name=""), obj, **params)

    async def get(self, key):
        """None if it is absent."""
        try:
            return await self.send("GET", key)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def names(self, namespace, **params):
        found = await self.send("GET", Key("ConfigMap", namespace, ""), **params)
        return sorted(item["metadata"]["name"] for item in found["items"] if item["metadata"]["name"] != ROOT_CA)

    async def merge(self, key, patch, **params):
        return await self.send("PATCH", key, patch, patches.MERGE, **params)

    async def apply(self, obj, **params):
        return await self.send("PATCH", Key.of(obj), obj, patches.APPLY, fieldManager="git", force="true", **params)

    async def delete(self, key, propagation="Background", **preconditions):
        await self.send("DELETE", key, {"propagationPolicy": propagation, "preconditions": preconditions})

    async def release(self, key):
        return await self.merge(key, {"metadata": {"finalizers": None}})

    async def until(self, key, is_so):
        async def check():
            return is_so(await self.get(key))

        await eventually(check)

    async def until_gone(self, key):
        await self.until(key, lambda obj: obj is None)


@pytest.fixture
async def model():
    rest = Rest(Model(), "contract")
    await rest.create(namespace_key(rest.namespace).new())
    return rest


@pytest.fixture
def real(kube, namespace):
    return Rest(kube.client, namespace)


@pytest.fixture(params=["model", "real"])
def rest(request, anyio_backend):
    return request.getfixturevalue(request.param)


async def refusal(request):
    with pytest.raises(ApiError) as caught:
        await request
    return caught.value.status, caught.value.reason


def version_of(obj):
    return obj["metadata"]["resourceVersion"]


async def test_a_delete_needs_its_preconditions(rest):
    key = rest.key("a")
    first = await rest.create(key.new())
    second = await rest.merge(key, {"data": {"a": "1"}})
    assert await refusal(rest.delete(key, uid="another")) == (409, "Conflict")
    assert await refusal(rest.delete(key, uid=uid_of(first), resourceVersion=version_of(first))) == (409, "Conflict")
    await rest.delete(key, uid=uid_of(first), resourceVersion=version_of(second))
    assert await refusal(rest.delete(key, uid=uid_of(first))) == (404, "NotFound")
    assert uid_of(await rest.create(key.new())) != uid_of(first)


async def test_a_write_at_an_old_version_is_refused_and_one_that_changes_nothing_keeps_the_version(rest):
    key = rest.key("a")
    first = await rest.create(key.new())
    second = await rest.send("PUT", key, first | {"data": {"a": "1"}})
    assert int(version_of(second)) > int(version_of(first))
    assert await refusal(rest.send("PUT", key, first)) == (409, "Conflict")
    assert await refusal(rest.merge(key, {"metadata": {"resourceVersion": version_of(first)}})) == (409, "Conflict")
    assert await refusal(rest.apply(key.new(resourceVersion=version_of(first)))) == (409, "Conflict")
    assert await refusal(rest.create(key.new())) == (409, "AlreadyExists")
    assert version_of(await rest.send("PUT", key, second)) == version_of(second)


async def test_a_finalizer_keeps_a_deleted_object(rest):
    key = rest.key("a")
    await rest.create(key.new(finalizers=[HOLD]))
    await rest.delete(key)
    dying = await rest.get(key)
    assert is_terminating(dying)
    await rest.delete(key)
    assert await rest.get(key) == dying
    assert await refusal(rest.merge(key, {"metadata": {"finalizers": [HOLD, f"{HOLD}2"]}})) == (422, "Invalid")
    assert await refusal(rest.create(key.new())) == (409, "AlreadyExists")
    assert version_of(await rest.release(key)) == version_of(dying)
    assert await rest.get(key) is None


async def family(rest):
    """An owner, its child, and a grandchild with a finalizer."""
    keys = [rest.key(name) for name in ("owner", "child", "grandchild")]
    owner = await rest.create(keys[0].new())
    child = await rest.create(keys[1].new(ownerReferences=[reference_to(owner)]))
    await rest.create(keys[2].new(ownerReferences=[reference_to(child)], finalizers=[HOLD]))
    await asyncio.sleep(0.2)  # the real collector goes by its watches, so it would not wait for what it has not seen
    return keys


async def test_in_the_background_the_owner_goes_first(rest):
    owner, child, grandchild = await family(rest)
    await rest.delete(owner, "Background")
    assert await rest.get(owner) is None
    await rest.until(grandchild, is_terminating)
    assert await rest.get(child) is None


async def test_in_the_foreground_the_owner_goes_last(rest):
    owner, child, grandchild = await family(rest)
    await rest.delete(owner, "Foreground")
    await rest.until(grandchild, is_terminating)
    assert [finalizers_of(await rest.get(key)) for key in (owner, child)] == [["foregroundDeletion"]] * 2
    await rest.release(grandchild)
    await rest.until_gone(owner)
    assert await rest.get(child) is None


async def test_an_orphan_stays_and_loses_its_owner(rest):
    owner, child, grandchild = await family(rest)
    await rest.delete(owner, "Orphan")
    await rest.until_gone(owner)
    assert owners_of(await rest.get(child)) == []
    assert not is_terminating(await rest.get(grandchild))


async def test_a_dependent_stays_until_its_last_owner_goes(rest):
    owners = [await rest.create(rest.key(name).new()) for name in ("a", "b")]
    shared = rest.key("shared")
    await rest.create(shared.new(ownerReferences=[reference_to(owner) for owner in owners]))
    await rest.delete(rest.key("a"))
    await rest.until(shared, lambda obj: owners_of(obj) == [reference_to(owners[1])])
    await rest.delete(rest.key("b"))
    await rest.until_gone(shared)


async def test_a_namespace_takes_its_contents_along_and_accepts_no_more(rest):
    namespace, plain, held = namespace_key(rest.namespace), rest.key("plain"), rest.key("held")
    await rest.until(rest.key(ROOT_CA), bool)
    await rest.create(plain.new())
    await rest.create(held.new(finalizers=[HOLD]))
    await rest.delete(namespace, "Foreground")
    assert (await rest.get(namespace))["status"]["phase"] == "Terminating"
    await rest.until(held, is_terminating)
    await rest.until_gone(plain)
    late = rest.key("late").new()
    for request in (rest.create(late), rest.create(late, dryRun="All"), rest.apply(late)):
        assert await refusal(request) == (403, "Forbidden")
    assert is_terminating(await rest.get(namespace))
    await rest.release(held)
    await rest.until_gone(namespace)


async def test_nothing_is_created_in_a_missing_namespace(rest):
    obj = Key("ConfigMap", "misspelt", "a").new()
    for request in (rest.create(obj), rest.create(obj, dryRun="All"), rest.apply(obj), rest.apply(obj, dryRun="All")):
        with pytest.raises(ApiError) as caught:
            await request
        assert (caught.value.status, caught.value.details["name"]) == (404, "misspelt")
    assert await rest.names("misspelt") == []


async def test_a_crd_takes_its_instances_along(rest):
    widgets, plain, held = (rest.key(name, "Widget") for name in ("", "plain", "held"))
    assert (await refusal(rest.create(plain.new())))[0] == 404
    await rest.create(WIDGET_CRD.new() | {"spec": WIDGET_CRD_SPEC})
    await rest.until(widgets, bool)
    await rest.create(plain.new())
    await rest.create(held.new(finalizers=[HOLD]))
    await rest.delete(WIDGET_CRD, "Foreground")
    await rest.until(held, is_terminating)
    await rest.until_gone(plain)
    assert await refusal(rest.create(plain.new())) == (403, "Forbidden")
    assert finalizers_of(await rest.get(WIDGET_CRD)) == ["customresourcecleanup.apiextensions.k8s.io"]
    await rest.release(held)
    await rest.until_gone(WIDGET_CRD)
    await rest.until_gone(widgets)


async def test_a_claim_is_protected_and_its_spec_is_immutable(rest):
    key = rest.key("data", PVC)
    claim = await rest.apply(key.new() | {"spec": CLAIM_SPEC})
    assert (finalizers_of(claim), claim["status"]["phase"]) == (["kubernetes.io/pvc-protection"], "Pending")
    other = key.new() | {"spec": CLAIM_SPEC | {"storageClassName": "b"}}
    assert await refusal(rest.apply(other, dryRun="All")) == await refusal(rest.apply(other)) == (422, "Invalid")
    await rest.delete(key)
    await rest.until_gone(key)


async def test_a_dry_run_is_checked_but_changes_nothing(rest):
    key = rest.key("a")
    assert uid_of(await rest.create(key.new(), dryRun="All"))
    assert uid_of(await rest.apply(key.new(), dryRun="All"))
    assert await rest.get(key) is None
    stored = await rest.create(key.new())
    assert await refusal(rest.create(key.new(), dryRun="All")) == (409, "AlreadyExists")
    patched = await rest.merge(key, {"data": {"a": "1"}}, dryRun="All")
    assert (patched["data"], version_of(patched)) == ({"a": "1"}, version_of(stored))
    await rest.send("DELETE", key, {"dryRun": ["All"]})
    assert await rest.get(key) == stored


async def test_lists_go_by_namespace_name_and_labels(rest):
    mark, other = uuid.uuid4().hex, f"{rest.namespace}-2"
    await rest.create(namespace_key(other).new())
    await rest.create(rest.key("a").new(labels={"mark": mark, "tier": "web"}))
    await rest.create(rest.key("b").new())
    last = await rest.create(Key("ConfigMap", other, "c").new(labels={"mark": mark}))
    assert await rest.names(rest.namespace, limit="250") == ["a", "b"]
    assert await rest.names(rest.namespace, fieldSelector="metadata.name=b") == ["b"]
    assert await rest.names("", labelSelector=f"mark={mark}") == ["a", "c"]
    assert await rest.names("", labelSelector=f"mark={mark},tier=web") == ["a"]
    assert await rest.names("", labelSelector=f"mark={mark}", fieldSelector=f"metadata.namespace!={other}") == ["a"]
    empty = await rest.send("GET", rest.key(""), fieldSelector="metadata.name=absent")
    assert (empty["items"], int(version_of(empty)) >= int(version_of(last))) == ([], True)


async def test_a_merge_patch_merges_maps_and_replaces_lists(rest):
    key = rest.key("a")
    await rest.create(key.new(annotations={"a": "1", "b": "1"}, finalizers=[HOLD]))
    patched = await rest.merge(key, {"metadata": {"annotations": {"a": None, "c": "1"}, "finalizers": [f"{HOLD}2"]}})
    assert (annotations_of(patched), finalizers_of(patched)) == ({"b": "1", "c": "1"}, [f"{HOLD}2"])
    assert await refusal(rest.merge(rest.key("absent"), {"data": {}})) == (404, "NotFound")


async def test_a_json_patch_fails_with_its_test(rest):
    key = rest.key("a")
    await rest.create(key.new() | {"data": {"holder": "a"}})
    steps = [{"op": "test", "path": "/data/holder", "value": "a"}, {"op": "add", "path": "/data/holder", "value": "b"}]
    assert (await rest.send("PATCH", key, steps, patches.JSON_PATCH))["data"] == {"holder": "b"}
    assert await refusal(rest.send("PATCH", key, steps, patches.JSON_PATCH)) == (422, "Invalid")


async def test_an_apply_drops_only_its_own_fields(rest):
    key = rest.key("a")
    first = await rest.apply(key.new(annotations={"git": "1"}) | {"data": {"a": "1", "b": "1"}})
    edited = with_metadata(first, annotations={"git": "1", "hand": "1"}, finalizers=[HOLD], managedFields=None)
    await rest.send("PUT", key, edited)
    second = await rest.apply(key.new() | {"data": {"a": "2"}})
    assert (annotations_of(second), finalizers_of(second), second["data"]) == ({"hand": "1"}, [HOLD], {"a": "2"})
