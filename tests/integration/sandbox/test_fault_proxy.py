import json
import subprocess
from contextlib import asynccontextmanager

import anyio
import pytest

from reconciler.kube.client import KubeClient
from reconciler.kube.config import load_connection
from reconciler.kube.errors import ApiError, TransportError
from tests.support.waiting import eventually


def config_map(name, text=""):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"text": text}}


@pytest.fixture
async def client(fault_proxy):
    async with KubeClient(load_connection(fault_proxy.kubeconfig)) as through_proxy:
        yield through_proxy


@pytest.fixture
def path(namespace):
    return f"/api/v1/namespaces/{namespace}/configmaps"


@pytest.fixture
def watch(client, path):
    @asynccontextmanager
    async def opened(**options):
        params = {"fieldSelector": "metadata.name!=kube-root-ca.crt"}
        version = (await client.json("GET", path, params=params))["metadata"]["resourceVersion"]
        async with client.stream(path, params | {"watch": "true", "resourceVersion": version}, **options) as lines:
            yield lines

    return opened


async def next_name(lines):
    return json.loads(await anext(lines))["object"]["metadata"]["name"]


async def test_requests_are_recorded_and_dry_runs_are_no_writes(fault_proxy, client, path):
    await client.json("POST", path, body=config_map("trial"), params={"dryRun": "All"})
    await client.json("POST", path, body=config_map("real"))
    await client.json("DELETE", f"{path}/real", body={"dryRun": ["All"]})
    with pytest.raises(ApiError):
        await client.json("GET", f"{path}/trial")

    seen = [(request.method, request.status) for request in fault_proxy.requests()]
    assert seen == [("POST", 201), ("POST", 201), ("DELETE", 200), ("GET", 404)]
    assert [request.json for request in fault_proxy.writes()] == [config_map("real")]
    assert len(fault_proxy.requests(query={"dryRun": "All"})) == 1


def test_a_test_may_block_on_a_subprocess_that_uses_it(fault_proxy, binaries, tmp_path):
    command = [binaries.kubectl, f"--kubeconfig={fault_proxy.kubeconfig}", f"--cache-dir={tmp_path}", "get", "nodes"]
    assert "Ready" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert fault_proxy.requests(path="/nodes$")


async def test_a_failure_hits_only_what_matches_and_only_so_often(fault_proxy, client, path):
    fault_proxy.fail(503, method="POST", body="unlucky", count=1)
    await client.json("POST", path, body=config_map("lucky"))
    with pytest.raises(ApiError) as refused:
        await client.json("POST", path, body=config_map("unlucky"))
    assert refused.value.status == 503
    await client.json("POST", path, body=config_map("unlucky"))


async def test_a_failure_carries_its_headers(fault_proxy, client, path):
    fault_proxy.fail(429, headers={"Retry-After": "3600"}, count=1)  # without the header, the client would retry
    with pytest.raises(ApiError) as refused:
        await client.json("GET", path)
    assert (refused.value.status, refused.value.reason) == (429, "TooManyRequests")


@pytest.mark.parametrize(("fault", "written"), [("drop", False), ("lose_reply", True)])
async def test_a_connection_is_cut_before_or_after_the_write(
    fault_proxy, client, kube, namespace, path, fault, written
):
    with getattr(fault_proxy, fault)(write=True), pytest.raises(TransportError):
        await client.json("POST", path, body=config_map("a"))
    assert bool(await kube.get("ConfigMap", "a", namespace)) == written
    await client.json("POST", path, body=config_map("b"))


@pytest.mark.parametrize(("fault", "written"), [("hold", False), ("hold_reply", True)])
async def test_a_request_is_held_before_or_after_the_write(fault_proxy, client, kube, namespace, path, fault, written):
    replies = []

    async def create():
        replies.append(await client.json("POST", path, body=config_map("a")))

    async with anyio.create_task_group() as tasks:
        with getattr(fault_proxy, fault)(method="POST") as held:
            tasks.start_soon(create)
            await held.wait()
            assert bool(await kube.get("ConfigMap", "a", namespace)) == written
            assert not replies
    assert replies[0]["metadata"]["name"] == "a"


async def test_a_delayed_write_lands_after_its_client_gave_up(fault_proxy, client, kube, namespace, path):
    delayed = fault_proxy.delay(3600, method="POST")
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: client.json("POST", path, body=config_map("late")))
        await delayed.wait()
        tasks.cancel_scope.cancel()
    assert await kube.get("ConfigMap", "late", namespace) is None

    fault_proxy.heal()
    await eventually(lambda: kube.get("ConfigMap", "late", namespace))


async def test_held_events_come_later_and_in_order(fault_proxy, kube, namespace, watch):
    names = []

    async def collect(lines):
        while len(names) < 3:
            names.append(await next_name(lines))

    async with watch() as lines, anyio.create_task_group() as tasks:
        tasks.start_soon(collect, lines)
        with fault_proxy.hold_events(event=lambda event: event["object"]["metadata"]["name"] == "b") as held:
            for name in "abc":
                await kube.create(config_map(name, "<" * 200_000), namespace)
            await held.wait()
            assert await eventually(lambda: names) == ["a"]
    assert names == ["a", "b", "c"]


async def test_dropped_events_never_come(fault_proxy, kube, namespace, watch):
    async with watch() as lines:
        fault_proxy.drop_events(path="/configmaps$", count=1)
        for name in "ab":
            await kube.create(config_map(name), namespace)
        assert await next_name(lines) == "b"


async def test_a_cut_spares_the_next_watch(fault_proxy, kube, namespace, watch):
    async with watch() as lines:
        fault_proxy.cut_watches(path="/configmaps$")
        with pytest.raises(TransportError):
            await anext(lines)
    async with watch() as lines:
        await kube.create(config_map("a"), namespace)
        assert await next_name(lines) == "a"


async def test_a_new_watch_can_expire(fault_proxy, watch):
    fault_proxy.expire_watches(new=True)
    async with watch() as lines:
        (event,) = [json.loads(line) async for line in lines]
    assert (event["type"], event["object"]["code"]) == ("ERROR", 410)


async def test_a_silenced_watch_stays_open_and_says_nothing(fault_proxy, kube, namespace, watch):
    async with watch() as silenced:
        await fault_proxy.silence_watches().wait()
        async with watch() as lines:
            await kube.create(config_map("a"), namespace)
            assert await next_name(lines) == "a"
            assert len(fault_proxy.watches()) == 2
        with anyio.move_on_after(0.1) as wait:
            await anext(silenced)
        assert wait.cancelled_caught
    await eventually(lambda: not fault_proxy.watches())
