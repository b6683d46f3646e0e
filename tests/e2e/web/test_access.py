"""Who may see and do what, as a real cluster's RBAC decides."""

import anyio
import pytest
import structlog

from reconciler.explain.shadow.reconciler import Shadow
from reconciler.web.rest import endpoints as table
from reconciler.web.rest.rights import Right
from tests.support.controller import config_map
from tests.support.site import CHANGE, READ, Visitor, open_site
from tests.support.waiting import eventually

FILES = {"a.yaml": config_map("a")}
ENDPOINTS = [each for each in table.ENDPOINTS if not each.is_for_sets]
ACTIONS = [each for each in ENDPOINTS if each.method == "POST"]


def path_of(endpoint, app):
    return endpoint.path.format(name=app.name).removeprefix("/")


async def statuses(user, app, endpoints):
    found = set()
    for endpoint in endpoints:
        body = {"json": {}} if endpoint.method == "POST" else {}
        async with user.open(endpoint.method, path_of(endpoint, app), **body) as reply:
            found.add(reply.status)
    return found


async def listed(user):
    return {(each["namespace"], each["name"]) for each in (await user.get("applications"))["applications"]}


async def test_every_endpoint_needs_a_token_and_a_right(world, site):
    app = await world.app(FILES, automated=None)
    stranger = await site.user("stranger")
    guarded = [each for each in table.ENDPOINTS if each.path not in ("/session", "/applicationsets")]

    assert await statuses(Visitor(site), app, table.ENDPOINTS) == {401}
    assert await statuses(Visitor(site, token="not-a-token"), app, ENDPOINTS) == {401}
    assert await statuses(stranger, app, guarded) == {403}
    await stranger.get("applications/absent", expect=403)  # which tells nothing of what exists
    assert (await stranger.get("session"))["user"] == stranger.name


async def test_a_reader_sees_all_and_changes_nothing(world, site):
    app = await world.app(FILES, automated=None)
    await app.refresh()
    reader = await site.user("reader", READ)

    assert await statuses(reader, app, [each for each in ENDPOINTS if not each.right]) == {200}
    assert await statuses(reader, app, [each for each in ENDPOINTS if each.right]) == {403}
    refusal = await reader.get(f"applications/{app.name}/diff?revision=main", expect=403)
    assert "another revision" in refusal["error"]
    assert "may not create applications/sync" in (await reader.get(f"applications/{app.name}"))["readOnly"]
    assert "operationState" not in await app.status()


async def test_each_right_opens_its_own_endpoints_for_its_own_apps(world, site):
    mine, theirs = [await world.app(FILES, name=name, automated=None) for name in ("mine", "theirs")]
    await mine.refresh()
    for right in Right:
        user = await site.user(right.name.lower(), ("get",), names=[mine.name], rights=[right])
        guarded = [each for each in ENDPOINTS if each.right]

        assert await statuses(user, mine, [each for each in guarded if each.right != right]) == {403}
        assert 403 not in await statuses(user, mine, [each for each in guarded if each.right == right])
        assert await statuses(user, theirs, guarded) == {403}
        detail = await user.get(f"applications/{mine.name}")
        assert [name for name, refusal in detail["refusals"].items() if not refusal] == [right.name.lower()]
        assert bool(detail["readOnly"]) == (right == Right.LOG)

    getter = await site.user("getter", ("get",))
    assert "may get Applications but not list" in (await getter.get("applications", expect=403))["error"]


async def test_a_right_to_some_names_shows_those_alone(world, site):
    mine, theirs = [await world.app(FILES, name=name, automated=None) for name in ("mine", "theirs")]
    await theirs.refresh()
    owner = await site.user("owner", ("get", "patch"), names=[mine.name])

    assert await listed(owner) == {(world.home, mine.name)}
    async with owner.stream("applications") as until:
        assert [each["name"] for each in (await until(lambda _: True))["changed"]] == [mine.name]
    await owner.post(f"applications/{mine.name}/refresh")
    assert await statuses(owner, theirs, [each for each in ENDPOINTS if "{name}" in each.path]) == {403}


async def test_a_right_in_one_namespace_shows_that_alone(world, site, operator):
    app = await world.app(FILES, automated=None)
    twin = await app.get() | {"metadata": {"name": app.name}}
    await world.kube.create(twin, world.namespace)
    tenant = await site.user("tenant", CHANGE, namespace=world.namespace)
    there = f"?namespace={world.namespace}"
    await tenant.post(f"applications/{app.name}/refresh{there}", expect=404)  # not this controller's app, so far

    await world.configure({"application.namespaces": world.namespace}, name="argocd-cmd-params-cm")

    service = world.controller.manager
    await eventually(lambda: len(list(service.applications.keys())) == 2 and not service.not_ready)
    assert await listed(tenant) == {(world.namespace, app.name)}
    assert await listed(operator) == {(world.home, app.name)}
    await tenant.post(f"applications/{app.name}/refresh{there}")
    await tenant.get(f"applications/{app.name}", expect=403)
    await operator.get(f"applications/{app.name}{there}", expect=403)


@pytest.mark.usefixtures("quick_rechecks")
async def test_streams_end_when_the_right_is_gone_or_the_token_is_in_doubt(world, site, operator):
    app = await world.app(FILES, automated=None)
    await app.refresh()
    leaver = await site.user("leaver", READ)

    def is_problem(message):
        return message["type"] == "problem"

    async with operator.stream("applications") as of_all, operator.stream(f"applications/{app.name}") as of_one:
        await site.revoke(operator)
        for until in (of_all, of_one):
            assert (await until(is_problem))["status"] == 403
            assert await until(lambda _: True) is None

    async with leaver.stream("applications") as until:
        with world.proxy.fail(500, path="/tokenreviews$"):  # the API server honours a revoked token for 10 s more
            assert "tokenreviews" in (await until(is_problem))["error"]


async def test_answers_are_remembered_for_a_while(world, operator, monkeypatch):
    monkeypatch.setattr("reconciler.web.rest.access.REMEMBER", 3600)
    async with anyio.create_task_group() as tasks:
        for _ in range(8):
            tasks.start_soon(operator.get, "applications")

    assert len(world.proxy.requests(path="/tokenreviews$")) == 1
    assert len(world.proxy.requests(path="/subjectaccessreviews$")) == 2  # for the cluster, and for the namespace


async def test_nobody_gets_in_while_the_cluster_cannot_be_asked(world, operator):
    with structlog.testing.capture_logs() as logs:
        for review in ("tokenreviews", "subjectaccessreviews"):
            with world.proxy.fail(500, path=f"/{review}$", message=f"cannot read {operator.token}"):
                problem = await operator.get("applications", expect=503)
            assert review in problem["error"]
            assert operator.token not in f"{problem} {logs}"

    await operator.get("applications")


async def test_shadow_mode_refuses_every_action(world):
    app = await world.app(FILES, automated=None)
    await app.refresh()
    await world.controller.restart(shadow=Shadow())
    async with open_site(world) as site:
        operator = await site.user("operator", CHANGE)

        assert await statuses(operator, app, ACTIONS) == {403}
        assert "--shadow" in (await operator.get(f"applications/{app.name}"))["readOnly"]
        assert (await operator.get(f"applications/{app.name}/diff"))["objects"][0]["action"] == "create"
