"""The API against a running controller: what it answers, what its actions do, and what it refuses."""

import base64
import json
from contextlib import AsyncExitStack

import anyio
import jsonschema
import pytest

from reconciler import installed_version
from reconciler.web.rest.dispatch import MAX_BODY
from tests.support.controller import config_map
from tests.support.deleting import claim, existing, held, intact, owner_of, vanished
from tests.support.sets import create_set, elements
from tests.support.site import CHANGE, READ, Visitor, open_site
from tests.support.syncing import gone, hook
from tests.support.waiting import eventually
from tests.support.workloads import workload

FILES = {"a.yaml": config_map("a")}


class Described:
    """Calls the API, and checks requests and replies against its OpenAPI description."""

    def __init__(self, user, description, app, *, sets=False):
        self.uncalled = {path for path in description["paths"] if path.startswith("/applicationsets") == sets}
        self._user = user
        self._description = description
        self._app = app

    async def __call__(self, path, body=None, expect=200):
        ((method, operation),) = self._description["paths"][path].items()
        if body is not None:
            self._check(body, operation["requestBody"])
        sent = {} if body is None else {"json": body}
        async with self._user.open(method, path.format(name=self._app.name)[1:], **sent) as reply:
            value = json.loads(await reply.content.readline())
            assert reply.status == expect, value
            self._check(value, operation["responses"]["200" if expect == 200 else "default"], reply.content_type)
        if expect == 200:
            self.uncalled.discard(path)
        return value

    def _check(self, value, described, media_type="application/json"):
        schema = described["content"][media_type]["schema"]
        jsonschema.validate(value, schema | {"components": self._description["components"]})


async def test_an_app_is_driven_through_every_endpoint_as_described(world, site, operator):
    first = world.repo.commit({"all.yaml": [config_map("a"), workload("Deployment", "web")]})
    app = await world.app(automated=None)
    await app.refresh()
    api = Described(operator, await Visitor(site).get("openapi.json"), app)
    one = "/applications/{name}"

    session = {"user": operator.name, "namespace": world.home, "shadow": False, "version": installed_version()}
    assert await api("/session") == session
    await eventually(lambda: _has(api, one, "sync", "OutOfSync"))
    assert [each["name"] for each in (await api("/applications"))["applications"]] == [app.name]
    assert (await api("/stream/applications"))["changed"][0]["outOfSync"] == 2
    assert (await api(f"{one}/object"))["metadata"]["name"] == app.name
    for path in ("/stream/objects", f"/stream{one}/object"):
        assert [each["metadata"]["name"] for each in (await api(path))["changed"]] == [app.name]
    assert [each["action"] for each in (await api(f"{one}/diff"))["objects"]] == ["create", "create"]
    assert "OutOfSync" in (await api(f"{one}/why"))["headline"]
    await api(f"{one}/terminate", {}, expect=409)

    assert (await api(f"{one}/sync", {}))["timeline"]["initiatedBy"] == operator.name
    await app.synced()
    await eventually(lambda: _has(api, one, "operation", "Succeeded"))
    assert (await api(f"/stream{one}"))["timeline"]["waves"][0]["state"] == "Succeeded"
    deployment = next(node for node in (await api(f"{one}/tree"))["nodes"] if node["ref"]["name"] == "web")
    assert deployment["children"][0]["children"][0]["ref"]["kind"] == "Pod"
    assert [each["name"] for each in (await api(f"/stream{one}/logs"))["containers"]] == ["main"]

    async def has_events():
        assert (await api(f"{one}/events"))["events"]

    await eventually(has_events)

    second = world.repo.commit({"all.yaml": [config_map("a", "2"), hook("slow", outcome="run")]})
    await api(f"{one}/refresh", {"hard": True})
    await app.until(lambda status: status["sync"]["revision"] == second)
    await api(f"{one}/sync", {})
    await app.waiting_for("slow")
    await api(f"{one}/terminate", {})
    assert (await app.finished())["phase"] == "Failed"

    await api(f"{one}/rollback", {"id": 0})
    assert (await app.finished(first))["phase"] == "Succeeded"
    assert (await api(f"{one}/history"))["entries"][0]["subjects"] == ["Update"]
    paused = await api(f"{one}/pause", {"reason": "outage"})
    await api(f"{one}/resume", {"shown": {"by": "another"}}, expect=409)
    await api(f"{one}/resume", {"shown": paused["summary"]["pause"]})

    await app.push({"all.yaml": None, "README.md": "empty"})
    await api(f"{one}/sync", {"prune": True})
    await eventually(lambda: _hold(api, one))
    detail = await api(one)
    assert f"ConfigMap {world.namespace}/a" in detail["hold"]["objects"]
    await api(f"{one}/approve", {"shown": "something else"}, expect=409)
    await api(f"{one}/approve", {"shown": detail["summary"]["awaitingApproval"]})
    await gone(world, "ConfigMap", "a")
    assert not api.uncalled


async def test_a_set_is_driven_through_every_endpoint_as_described(set_world):
    fleet, one = await create_set(set_world, elements("a"), automated=None), "/applicationsets/{name}"
    await fleet.has("a")
    await fleet.generate_from(elements())
    await fleet.held("a")
    async with open_site(set_world) as site:
        user = await site.user("operator", CHANGE, kinds=("applicationsets", "applications"))
        api = Described(user, await Visitor(site).get("openapi.json"), fleet, sets=True)
        assert [each["state"] for each in (await api("/applicationsets"))["applicationSets"]] == ["Held"]
        assert (await api(f"{one}/object"))["kind"] == "ApplicationSet"
        assert [each["ref"]["name"] for each in (await api(f"{one}/tree"))["nodes"]] == [fleet.app("a").name]
        assert (await api(f"{one}/why"))["findings"][0]["action"] == "approve"
        assert [each["held"] for each in (await api(f"{one}/diff"))["objects"]] == [True]
        await api(f"{one}/refresh", {})
        await api(f"{one}/approve", {"shown": (await api(one))["summary"]["awaitingApproval"]})
    await fleet.has()
    assert not api.uncalled


async def test_an_answer_may_be_for_some_objects_or_keep_them(world, operator):
    claims = [claim("approved"), claim("kept")]
    app = await world.app({"a.yaml": config_map("a"), "claims.yaml": claims})
    await app.synced()
    approved, kept = await existing(world, *claims)
    await app.push({"claims.yaml": None})
    await held(app, "approved", "kept")
    path = f"applications/{app.name}"
    detail = await operator.get(path)
    first, shown = detail["hold"]["deletions"][0], detail["summary"]["awaitingApproval"]
    assert (first["ref"]["name"], first["cause"], first["data"]) == ("approved", "Prune", True)

    await operator.post(f"{path}/approve", {"shown": shown, "resources": [first["ref"] | {"name": "a"}]}, expect=409)
    await operator.post(f"{path}/approve", {"shown": shown, "resources": [first["ref"]]})
    await vanished(world, approved)
    await held(app, "kept")
    assert (await app.status())["operationState"]["operation"]["initiatedBy"] == {"username": operator.name}

    await operator.post(f"{path}/approve", {"shown": shown}, expect=409)
    shown = (await operator.get(path))["summary"]["awaitingApproval"]
    await operator.post(f"{path}/approve", {"shown": shown, "keep": True})
    await app.synced()
    await intact(world, kept)
    assert await owner_of(world, kept) == ""


async def _has(api, path, field, value):
    return (await api(path))["summary"][field] == value


async def _hold(api, path):
    return (await api(path))["hold"]


async def test_the_stream_tells_of_apps_that_come_change_and_go(world, operator):
    async with operator.stream("applications") as until:
        assert await until(lambda _: True) == {"type": "changes", "changed": [], "removed": [], "complete": True}
        app = await world.app(FILES)
        assert await until(lambda message: any(each["sync"] == "Synced" for each in message.get("changed", ())))

        async with operator.stream(f"applications/{app.name}") as of_one:
            await app.delete()
            assert (await of_one(lambda message: message["type"] == "problem"))["status"] == 404
        assert (await until(lambda message: message.get("removed")))["removed"] == [f"{world.home}/{app.name}"]


async def test_no_reply_shows_a_secrets_value(world, operator):
    values = ["live-hunter2", "wanted-hunter3", "refused-hunter4"]

    def secret(name, value, **more):
        return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"key": value}, **more}

    app = await world.app({"s.yaml": secret("login", values[0])}, automated=None)
    await app.sync()
    broken = f"apiVersion: v1\nkind: Secret\nmetadata: {{name: s}}\nstringData: {{key: *{values[2]}, [}}"
    world.repo.commit({"s.yaml": broken}, branch="broken")
    await app.push({"s.yaml": [secret("login", values[1]), secret("bad", "x", data={"key2": f"{values[2]}!"})]})
    assert (await app.sync())["phase"] == "Failed"

    path = f"applications/{app.name}"
    replies = [await operator.get(path + part) for part in ("/diff", "", "/tree", "/why", "/events")]
    replies += [await operator.get("applications"), await operator.get(f"{path}/diff?revision=broken", expect=422)]
    assert "********" in next(each for each in replies[0]["objects"] if each["ref"]["name"] == "login")["after"]
    for value in values:
        assert value not in str(replies)
        assert base64.b64encode(value.encode()).decode() not in str(replies)


async def test_bad_requests_are_refused_with_their_cause_and_change_nothing(world, operator):
    app = await world.app(FILES, automated=None)
    await app.refresh()
    sync, as_json = f"applications/{app.name}/sync", {"Content-Type": "application/json"}
    cases = [
        (400, "dryrun", "POST", sync, {"json": {"dryrun": True}}),
        (400, "prune", "POST", sync, {"json": {"prune": "no"}}),
        (400, "a kind and a name", "POST", sync, {"json": {"resources": [{"kind": "ConfigMap"}]}}),
        (400, "malformed", "POST", sync, {"data": "{", "headers": as_json}),
        (400, "query parameter", "POST", f"{sync}?dryRun=true", {"json": {}}),
        (400, "lower-case", "GET", f"applications/{app.name}?namespace=../x", {}),
        (403, "other sites", "POST", sync, {"json": {}, "headers": {"Sec-Fetch-Site": "same-site"}}),
        (403, "other sites", "POST", sync, {"json": {}, "headers": {"Origin": "https://example.com"}}),
        (404, "no app absent", "GET", "applications/absent/tree", {}),
        (404, "no such endpoint", "GET", "apps", {}),
        (405, "takes POST", "GET", sync, {}),
        (409, "no entry 7", "POST", f"applications/{app.name}/rollback", {"json": {"id": 7}}),
        (413, "bytes", "POST", sync, {"json": {"revisions": ["a" * MAX_BODY]}}),
        (415, "application/json", "POST", sync, {"data": {"prune": "true"}}),
        (422, "nowhere", "GET", f"applications/{app.name}/diff?revision=nowhere", {}),
    ]
    for expected, cause, method, path, options in cases:
        status, problem = await operator.call(method, path, **options)
        assert (status, cause in problem["error"]) == (expected, True), problem

    assert "operationState" not in await app.refresh()


async def test_one_users_costly_requests_leave_room_for_others(world, site, operator):
    app = await world.app(FILES, automated=None)
    await app.refresh()
    other, diff, statuses = await site.user("other", READ), f"applications/{app.name}/diff", []

    async def ask():
        statuses.append((await operator.call("GET", diff))[0])

    async with anyio.create_task_group() as tasks:
        with world.proxy.hold(path="^/apis?$"):
            for _ in range(6):
                tasks.start_soon(ask)
            await eventually(lambda: statuses == [429, 429])
            tasks.start_soon(other.get, diff)
            await operator.get(f"applications/{app.name}")
    assert statuses[2:] == [200] * 4


@pytest.mark.usefixtures("quick_rechecks")
async def test_streams_are_limited_and_free_their_place(operator):
    async def status():
        async with operator.open("GET", "stream/applications") as reply:
            return reply.status

    async with AsyncExitStack() as streams:
        for _ in range(32):
            await streams.enter_async_context(operator.stream("applications"))
        assert await status() == 429

    async def admitted():
        assert await status() == 200

    await eventually(admitted)


@pytest.mark.usefixtures("quick_rechecks")
async def test_an_outdated_view_is_not_served(world, operator):
    await world.proxy.watching(path="/applications$")
    async with operator.stream("applications") as until:
        with world.proxy.fail(403, path="/applications$"):
            world.proxy.cut_watches(path="/applications$")
            problem = await until(lambda message: message["type"] == "problem")
            assert (problem["status"], "cannot be seen" in problem["error"]) == (503, True)
            await operator.get("applications", expect=503)


async def test_a_token_in_a_malformed_header_is_not_logged(operator, caplog):
    overlong = {"Authorization": f"Bearer {operator.token * 20}"}
    async with operator.open("GET", "session", headers=overlong) as reply:
        assert reply.status == 400

    assert "a malformed request was refused" in caplog.text
    assert operator.token[:40] not in caplog.text


async def test_pages_and_replies_carry_a_strict_policy(site):
    for path in ("/", "/static/js/main.js", "/api/v1/session"):
        async with site.http.get(path) as reply:
            policy = reply.headers["Content-Security-Policy"]
            assert "default-src 'none'" in policy
            assert "frame-ancestors 'none'" in policy
            assert "unsafe" not in policy
            assert "Access-Control-Allow-Origin" not in reply.headers
