import json
import socket
import subprocess
import sys
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path

import anyio
import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st
from structlog.testing import capture_logs

from reconciler.kube.auth import Stored
from reconciler.kube.client import MAX_THROTTLED_RETRIES, KubeClient, write_fence
from reconciler.kube.connection import Connection
from reconciler.kube.errors import ApiError, KubeError, ReadOnlyError, TransportError
from reconciler.kube.resource import ApiResource
from reconciler.kube.transport import LineSplitter
from tests.support.transport import client_for, concurrently, http_server, whoami

CONFIGMAPS = ApiResource("", "v1", "ConfigMap", "configmaps", True)
APPLY = {"params": {"fieldManager": "test"}, "content_type": "application/apply-patch+yaml"}
WATCH = {"watch": True, "resourceVersion": "0"}
AT_ONCE = {"Retry-After": "0"}


def configmap(name="a", **data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}


class LeaseLost(Exception):
    pass


def lease_lost():
    raise LeaseLost


@contextmanager
def fenced(check):
    token = write_fence.set(check)
    try:
        yield
    finally:
        write_fence.reset(token)


@pytest.fixture
async def client(fault_proxy):
    async with client_for(fault_proxy) as opened:
        yield opened


async def test_every_character_survives_an_apply(kube, namespace):
    text = "".join(chr(code) for code in range(0x10000) if not 0xD800 <= code < 0xE000) + "😀\U0010ffff"
    applied = await kube.client.json("PATCH", CONFIGMAPS.path(namespace, "a"), body=configmap(text=text), **APPLY)
    assert applied["data"]["text"] == text


async def test_text_that_is_not_unicode_is_a_clear_error(kube):
    with pytest.raises(KubeError, match="not valid Unicode"):
        await kube.client.request("POST", CONFIGMAPS.path("default"), body=configmap(text="\ud800"))


async def test_a_name_with_url_syntax_reaches_its_own_object(kube, namespace):
    name = "system:a b?c#d&é"
    await kube.create(
        {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": name}}, namespace
    )
    assert (await kube.get("Role", name, namespace))["metadata"]["name"] == name


@pytest.mark.parametrize("name", ["..", ".", "a/status", "a%2Fb"])
def test_a_name_that_would_lead_to_another_object_has_no_path(name):
    with pytest.raises(KubeError, match="not a valid name"):
        CONFIGMAPS.path("default", name)


async def test_a_refusal_carries_the_servers_status(kube):
    with pytest.raises(ApiError) as raised:
        await kube.client.request("GET", CONFIGMAPS.path("default", "absent"))
    error = raised.value
    assert (error.status, error.reason, error.details["name"], error.transient) == (404, "NotFound", "absent", False)
    assert str(error) == 'configmaps "absent" not found'


async def test_the_500_of_an_unknown_field_is_permanent(kube):
    with pytest.raises(ApiError, match="not declared in schema") as raised:
        await kube.client.request("PATCH", CONFIGMAPS.path("default", "a"), body=configmap() | {"timeout": 1}, **APPLY)
    assert (raised.value.status, raised.value.transient) == (500, False)


@pytest.mark.parametrize(
    ("error", "transient"),
    [
        (ApiError(500, "", "etcdserver: request timed out"), True),
        (ApiError(500, "ServerTimeout", "try again"), True),
        (ApiError(500, "", "etcdserver: request is too large"), False),
        (ApiError(409, "Conflict"), False),
        *((ApiError(status), True) for status in (429, 502, 503, 504)),
    ],
)
def test_only_faults_that_pass_are_transient(error, transient):
    assert error.transient is transient


async def test_a_throttled_write_is_sent_again_and_each_attempt_is_fenced_and_observed(fault_proxy, namespace):
    fault_proxy.fail(429, headers=AT_ONCE, count=2)
    seen, path = [], CONFIGMAPS.path(namespace)
    async with client_for(fault_proxy, observer=lambda *event: seen.append(event)) as client:
        with fenced(lambda: seen.append("fence")):
            await client.request("POST", path, body=configmap())
    assert seen == [step for status in (429, 429, 201) for step in ("fence", ("POST", path, status, False))]


async def test_retry_after_is_waited_out(client, fault_proxy, monkeypatch):
    pauses = []

    async def sleep(seconds):
        pauses.append(seconds)

    fault_proxy.fail(429, headers={"Retry-After": "7"}, count=1)
    with monkeypatch.context() as patch:
        patch.setattr(anyio, "sleep", sleep)
        await client.request("GET", "/version")
    assert [7 <= pause < 9 for pause in pauses] == [True]


@pytest.mark.parametrize(("retry_after", "attempts"), [("0", MAX_THROTTLED_RETRIES + 1), ("3600", 1)])
async def test_throttling_is_given_up_on(client, fault_proxy, retry_after, attempts):
    fault_proxy.fail(429, headers={"Retry-After": retry_after})
    with pytest.raises(ApiError) as raised:
        await client.request("GET", "/version")
    assert (raised.value.status, len(fault_proxy.requests())) == (429, attempts)


@pytest.mark.parametrize("method", ["PUT", "DELETE", "PATCH"])
async def test_a_write_whose_reply_was_lost_is_not_sent_again(client, fault_proxy, namespace, method):
    await client.request("POST", CONFIGMAPS.path(namespace), body=configmap())
    fault_proxy.lose_reply(method=method, count=1)
    options = {"PUT": {"body": configmap()}, "DELETE": {}, "PATCH": {"body": configmap(), **APPLY}}[method]
    with pytest.raises(TransportError):
        await client.request(method, CONFIGMAPS.path(namespace, "a"), **options)
    assert len(fault_proxy.requests(method=method)) == 1


async def test_a_server_that_never_answers_times_out(fault_proxy):
    fault_proxy.hold()
    seen = []
    async with client_for(fault_proxy, observer=lambda *event: seen.append(event)) as client:
        with pytest.raises(TransportError, match=r"no reply to GET /version within 0\.1 s"):
            await client.request("GET", "/version", timeout=0.1)
    assert seen == [("GET", "/version", 0, False)]


async def test_a_closed_port_is_named():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        server = f"https://127.0.0.1:{unused.getsockname()[1]}"
        async with KubeClient(Connection(server)) as client:
            with pytest.raises(TransportError, match=f"{server}: cannot connect: Connection refused"):
                await client.request("GET", "/version")


async def test_a_write_that_queued_while_the_lease_ran_out_is_not_sent(fault_proxy, namespace):
    checks = [lambda: None]

    async def write():
        with fenced(lambda: checks[-1]()), pytest.raises(LeaseLost):
            await client.request("POST", CONFIGMAPS.path(namespace), body=configmap())

    async with client_for(fault_proxy, concurrency=1) as client:
        async with anyio.create_task_group() as tasks:
            with fault_proxy.hold(path="/version") as held:
                tasks.start_soon(client.request, "GET", "/version")
                await held.wait()
                tasks.start_soon(write)
                await anyio.wait_all_tasks_blocked()
                checks.append(lease_lost)
        await client.request("GET", "/version")
    assert fault_proxy.writes() == []


async def test_the_fence_stops_a_write_before_its_first_byte(client, fault_proxy, namespace):
    with fenced(lease_lost):
        await client.request("POST", CONFIGMAPS.path(namespace), params={"dryRun": "All"}, body=configmap())
        with pytest.raises(LeaseLost):
            await client.request("DELETE", CONFIGMAPS.path(namespace, "a"))
        await client.request("GET", "/version")
    assert [request.method for request in fault_proxy.requests()] == ["POST", "GET"]


async def test_a_read_only_client_sends_only_reads_reviews_and_dry_runs(kube, fault_proxy, namespace):
    await kube.create(configmap(), namespace)
    path = CONFIGMAPS.path(namespace, "a")
    async with client_for(fault_proxy, read_only=True) as client:
        assert await whoami(client) == "admin"
        await client.request("DELETE", path, params={"dryRun": "All"})
        await client.request("DELETE", path, body={"dryRun": ["All"]})
        for view in (client, client.impersonating("admin")):
            with pytest.raises(ReadOnlyError):
                await view.request("PUT", path, body=configmap(changed="yes"))
        # The server would ignore this query, and delete.
        with pytest.raises(ReadOnlyError):
            await client.request("DELETE", path, params={"dryRun": "All"}, body={"propagationPolicy": "Background"})
    assert fault_proxy.writes() == []
    assert await kube.get("ConfigMap", "a", namespace)


async def test_impersonation_belongs_to_the_view_alone(kube):
    assert await whoami(kube.client.impersonating("jane")) == "jane"
    assert await whoami(kube.client) == "admin"
    with pytest.raises(KubeError, match="cannot impersonate"):
        kube.client.impersonating("")


async def test_each_warning_is_logged_once(kube, namespace):
    with capture_logs() as logs:
        for name in ("a", "b"):
            await kube.create(configmap(name) | {"extra": 1}, namespace)
    assert [entry["warning"] for entry in logs] == ['unknown field "extra"']


async def test_requests_share_the_limit(fault_proxy):
    async with client_for(fault_proxy, concurrency=3) as client, anyio.create_task_group() as tasks:
        with fault_proxy.hold() as held:
            tasks.start_soon(concurrently, lambda: client.request("GET", "/version"), 10)
            await held.wait(3)
            with pytest.raises(TimeoutError), anyio.fail_after(0.1):
                await held.wait(4)
    assert [request.status for request in fault_proxy.requests()] == [200] * 10


async def test_open_watches_hold_up_no_request(sandbox):
    async with client_for(sandbox, concurrency=1) as client, AsyncExitStack() as watches:
        for _ in range(110):
            await watches.enter_async_context(client.stream(CONFIGMAPS.path("default"), WATCH))
        assert await whoami(client) == "admin"


async def test_a_watch_carries_the_largest_legal_event(kube, namespace):
    text = "<" * 1_000_000
    async with kube.client.stream(CONFIGMAPS.path(namespace), WATCH | {"fieldSelector": "metadata.name=a"}) as lines:
        await kube.create(configmap(text=text), namespace)
        line = await anext(lines)
    assert len(line) > 6_000_000
    assert json.loads(line)["object"]["data"]["text"] == text


async def test_a_watch_that_the_server_ends_just_ends(kube):
    params = WATCH | {"timeoutSeconds": 1, "fieldSelector": "metadata.name=absent"}
    async with kube.client.stream(CONFIGMAPS.path("default"), params) as lines:
        assert [line async for line in lines] == []


async def test_a_refused_watch_raises_and_a_throttled_one_is_retried(client, fault_proxy):
    fault_proxy.fail(429, headers=AT_ONCE, count=1)
    with pytest.raises(ApiError) as raised:
        async with client.impersonating("nobody").stream(CONFIGMAPS.path(), WATCH):
            pass
    assert raised.value.reason == "Forbidden"


async def test_a_cut_watch_is_a_transport_error(client, fault_proxy):
    async with client.stream("/api/v1/namespaces", WATCH) as lines:
        await anext(lines)
        fault_proxy.cut_watches()
        with pytest.raises(TransportError, match="connection was"):
            _ = [line async for line in lines]


async def test_a_silent_watch_is_a_transport_error(client, fault_proxy):
    fault_proxy.silence_watches(new=True)
    with pytest.raises(TransportError, match=r"0\.3 s"):
        async with client.stream("/api/v1/namespaces", WATCH, idle_timeout=0.3) as lines:
            await anext(lines)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
async def test_the_kernel_probes_a_watchs_connection(eventually):
    ports = []

    async def handler(request):
        ports.append(request.transport.get_extra_info("peername")[1])
        await web.StreamResponse().prepare(request)
        await anyio.sleep_forever()

    def has_keepalive_timer():
        rows = [row.split() for row in Path("/proc/net/tcp").read_text().splitlines()]
        return any(row[1].endswith(f":{ports[0]:04X}") and row[5].startswith("02:") for row in rows)

    async with http_server(handler) as url, KubeClient(Connection(url)) as client, client.stream("/"):
        assert await eventually(has_keepalive_timer)


async def test_half_a_line_is_never_yielded():
    async def handler(_):
        return web.Response(body=b"whole\n\nhal")

    async with http_server(handler) as url, KubeClient(Connection(url)) as client, client.stream("/") as lines:
        assert await anext(lines) == b"whole"
        with pytest.raises(TransportError, match="middle of a line"):
            await anext(lines)


@given(st.lists(st.text("ab\n").map(str.encode)))
def test_lines_do_not_depend_on_where_chunks_end(chunks):
    splitter = LineSplitter()
    assert [line for chunk in [*chunks, b"\n"] for line in splitter.feed(chunk)] == b"".join(chunks).split()


@pytest.mark.parametrize("status", [200, 302, 502])
async def test_a_gateways_page_is_neither_followed_nor_shown(status):
    paths = []

    async def echo(request):
        paths.append(request.path)
        return web.Response(status=status, text=str(dict(request.headers)), headers={"Location": "/login"})

    async with http_server(echo) as url, KubeClient(Connection(url, credentials=Stored("Bearer hunter2"))) as client:
        with pytest.raises(KubeError) as raised:
            await client.json("GET", "/api")
    assert paths == ["/api"]
    assert "hunter2" not in f"{raised.value} {raised.value!r}"


def test_the_librarys_models_are_loaded_only_for_those_who_ask():
    script = """
import sys
import reconciler.kube.client, reconciler.kube.config
assert not [name for name in sys.modules if ".client.models." in name or ".client.api." in name]
import kubernetes_asyncio
from kubernetes_asyncio.client import CoreV1Api, models
assert CoreV1Api and models.V1Pod and kubernetes_asyncio.watch.Watch
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr == ""
