import uuid
from contextlib import suppress

import pytest
from aiohttp import web

from reconciler.kube.client import KubeClient
from reconciler.kube.connection import Connection
from reconciler.kube.discovery import discover
from reconciler.kube.errors import ApiError, KubeError
from reconciler.model.objects import APPLICATION, CRD, NAMESPACE, GroupKind
from tests.support.transport import client_for, custom_resource_definition, http_server

DEPLOYMENT = GroupKind("apps", "Deployment")


@pytest.fixture
def group():
    return f"g{uuid.uuid4().hex[:8]}.example.com"


@pytest.fixture
async def old_server(kube):
    """The real server without aggregated discovery. Yields a client, and the replies that stand in for real ones."""
    replies = {}

    async def handler(request):
        if request.path in replies:
            status, body = replies[request.path]
            return web.Response(status=status, body=body)
        return web.Response(body=await kube.client.request("GET", request.path))

    async with http_server(handler) as url, KubeClient(Connection(url)) as client:
        yield client, replies


async def test_it_finds_what_kubectl_finds(kube, eventually):
    async def agree():
        found = await discover(kube.client)
        rows = [row.split() for row in (await kube.kubectl("api-resources", "--no-headers")).splitlines()]
        ours = {(r.plural, r.api_version, str(r.namespaced).lower(), r.kind) for r in found.resources()}
        assert ours == {(row[0], *row[-3:]) for row in rows}
        return found

    found = await eventually(agree)
    assert found.preferred(NAMESPACE).path("ignored", "a") == "/api/v1/namespaces/a"
    assert found.preferred(DEPLOYMENT).path("n", "a", "scale") == "/apis/apps/v1/namespaces/n/deployments/a/scale"
    assert "watch" in found.resource("autoscaling/v1", "HorizontalPodAutoscaler").verbs
    assert found.resource("apps/v1beta1", "Deployment") is None
    assert {"v1", "v1/Pod", "apps/v1", "autoscaling/v1/HorizontalPodAutoscaler"} < set(found.capabilities.api_versions)
    assert "v1/Binding" not in found.capabilities.api_versions
    assert f"v{found.capabilities.kube_version}" in await kube.kubectl("version")


async def test_nothing_is_downloaded_while_nothing_changes(fault_proxy, eventually):
    async def unchanged():
        first = await discover(client)
        fault_proxy.clear()
        assert await discover(client, first) is first
        assert [request.status for request in fault_proxy.requests(path="^/apis?$")] == [304, 304]

    async with client_for(fault_proxy) as client:
        await eventually(unchanged)


async def test_a_kind_that_the_preferred_version_lacks_is_found_until_it_goes(kube, group, eventually):
    await kube.create(custom_resource_definition(group, "New", ["v1beta1", "v1"]))
    await kube.create(custom_resource_definition(group, "Old", ["v1alpha1", "v1beta1"]))
    found = None

    async def versions():
        nonlocal found
        found = await discover(kube.client, found)
        return {r.kind: r.version for r in found.resources() if r.group == group}

    async def served(expected):
        assert await versions() == expected
        assert group not in found.failed_groups

    await eventually(lambda: served({"New": "v1", "Old": "v1beta1"}))
    for plural in ("news", "olds"):
        await kube.delete(CRD.kind, f"{plural}.{group}")
    await eventually(lambda: served({}))


async def test_a_broken_group_is_failed_and_never_absent(own_kube, group, eventually):
    service = {"group": group, "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 100}
    service |= {"service": {"namespace": "default", "name": "absent"}, "insecureSkipTLSVerify": True}
    api_service = {"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "spec": service}
    await own_kube.create(api_service | {"metadata": {"name": f"v1.{group}"}})

    async def failed():
        found = await discover(own_kube.client)
        assert found.failed_groups == {group}
        assert f"{group}/v1" in found.capabilities.api_versions

    await eventually(failed)


@pytest.mark.slow
async def test_a_restarting_server_never_seems_to_lack_its_crds(own_sandbox, eventually):
    async def first_answer():
        with suppress(KubeError):
            return await discover(client)
        return False

    await own_sandbox.api_server.stop()
    own_sandbox.api_server.launch()
    async with client_for(own_sandbox) as client:
        assert (await eventually(first_answer)).preferred(APPLICATION)


async def test_a_server_that_is_unready_for_another_reason_is_still_asked(old_server):
    client, replies = old_server
    replies["/readyz"] = 500, b"[+]poststarthook/crd-informer-synced ok\n[-]kms-providers failed"
    assert (await discover(client)).preferred(APPLICATION)
    replies["/readyz"] = 500, b"[-]poststarthook/crd-informer-synced failed"
    with pytest.raises(ApiError, match="still starting"):
        await discover(client)


async def test_an_old_server_gives_the_same_answer(kube, old_server, eventually):
    async def agree():
        old, new = await discover(old_server[0]), await discover(kube.client)
        assert (set(old.resources()), old.capabilities) == (set(new.resources()), new.capabilities)
        assert await discover(old_server[0], old) is old

    await eventually(agree)


async def test_a_failed_group_keeps_what_was_known_until_it_is_back(old_server):
    client, replies = old_server
    found = before = await discover(client)
    replies["/apis/apps/v1"] = 503, b""
    for _ in range(2):
        found = await discover(client, found)
        assert "apps" in found.failed_groups
        assert found.preferred(DEPLOYMENT) == before.preferred(DEPLOYMENT)
        assert "apps/v1/Deployment" in found.capabilities.api_versions
    replies.clear()
    assert "apps" not in (await discover(client, found)).failed_groups


@pytest.mark.parametrize("reply", [(503, b""), (200, b"<html>"), (200, b'{"kind": "APIGroupList", "groups": []}')])
async def test_without_a_list_of_groups_there_is_no_answer(old_server, reply):
    client, replies = old_server
    replies["/apis"] = reply
    with pytest.raises(KubeError):
        await discover(client)


async def test_a_vendors_suffix_is_no_part_of_the_version(old_server):
    client, replies = old_server
    replies["/version"] = 200, b'{"gitVersion": "v1.29.4-eks-036c24b"}'
    assert (await discover(client)).capabilities.kube_version == "1.29.4"
