"""What Argo CD's API server finds in its Redis."""

import base64
import gzip
import json

import anyio
import pytest
from redis.asyncio import Redis

from reconciler.model.application import IN_CLUSTER_SERVER, AppKey
from tests.support.controller import config_map, open_world
from tests.support.deleting import claim
from tests.support.syncing import set_project, steer_pods
from tests.support.waiting import eventually
from tests.support.workloads import workload


@pytest.fixture
async def redis(redis_server):
    async with Redis.from_url(redis_server.url) as client:
        yield client


@pytest.fixture
async def world(kube, git_repo, fault_proxy, redis_server):
    async with open_world(kube, git_repo, fault_proxy, argocd_redis_url=redis_server.url) as opened:
        yield opened


async def entry(redis, name):
    return (found := await redis.get(f"{name}|1.8.3.gz")) and json.loads(gzip.decompress(found))


async def tree(redis, app):
    return {node["kind"]: node for node in (await entry(redis, f"app|resources-tree|{app.name}"))["nodes"]}


async def managed(redis, app):
    return {each["name"]: each for each in await entry(redis, f"app|managed-resources|{app.name}")}


def secret(**values):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "stringData": values}


async def test_the_tree_follows_pods_and_comes_back_after_a_flush(world, redis):
    app = await world.app({"all.yaml": workload("Deployment", "web")})
    await app.synced()

    async def pod_is(status, reason):
        nodes = await tree(redis, app)
        assert (nodes["Pod"]["health"]["status"], nodes["Pod"]["info"][0]["value"]) == (status, reason)
        return nodes

    nodes = await eventually(lambda: pod_is("Healthy", "Running"))
    deployment = {"group": "apps", "version": "v1", "kind": "Deployment", "namespace": world.namespace, "name": "web"}
    assert nodes["ReplicaSet"]["parentRefs"] == [deployment | {"uid": nodes["Deployment"]["uid"]}]
    assert (nodes["Pod"]["parentRefs"][0]["uid"], nodes["Pod"]["images"]) == (nodes["ReplicaSet"]["uid"], ["web:1"])

    async with redis.pubsub() as news:
        await news.subscribe(f"app|managed-resources|{app.name}|1.8.3")
        await news.get_message(timeout=None)
        await steer_pods(world, "web", outcome="crash-loop")
        await eventually(lambda: pod_is("Degraded", "CrashLoopBackOff"))
        assert await eventually(news.get_message)

    await redis.flushall()
    await eventually(lambda: pod_is("Degraded", "CrashLoopBackOff"))
    info = await eventually(lambda: entry(redis, f"cluster|info|{IN_CLUSTER_SERVER}"))
    assert (info["connectionState"]["status"], info["applicationsCount"]) == ("Successful", 1)

    await app.delete()

    async def is_forgotten():
        return not await redis.keys("app|*")

    await eventually(is_forgotten)


async def test_a_refresh_is_answered_with_the_diff_in_place_and_no_value_of_a_secret(world, redis):
    await set_project(world, namespaceResourceBlacklist=[{"group": "", "kind": "ServiceAccount"}])
    before = [secret(same="hunter2", changed="swordfish"), config_map("old"), config_map("edited")]
    app = await world.app({"all.yaml": before}, automated=None, project="team")
    await app.sync()
    forbidden = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}
    after = [secret(same="hunter2", changed="letmein"), config_map("new"), config_map("edited", "2"), forbidden]
    await app.push({"all.yaml": after})

    found = await managed(redis, app)
    states = {
        name: [
            state and state["data"]
            for state in map(json.loads, (each["normalizedLiveState"], each["predictedLiveState"]))
        ]
        for name, each in found.items()
    }
    assert states == {
        "old": [{"value": "1"}, None],
        "new": [None, {"value": "1"}],
        "edited": [{"value": "1"}, {"value": "2"}],
        "login": [{"same": "+" * 8, "changed": "+" * 12}, {"same": "+" * 8, "changed": "+" * 8}],
    }
    assert all(each["modified"] for each in found.values())
    assert "ServiceAccount" not in await tree(redis, app)
    for value in (b"hunter2", b"swordfish", b"letmein"):
        assert not any(spelling.decode() in str(found) for spelling in (value, base64.b64encode(value)))


async def test_a_hold_is_marked_for_confirmation_and_no_sync_needs_that_redis(world, redis_server):
    redis_server.pause()
    app = await world.app({"all.yaml": [config_map("a"), claim("data")]})
    await app.synced()
    await app.push({"all.yaml": config_map("a")})
    await app.condition("PruneHeldWarning")
    await app.until(
        lambda status: [each.get("requiresDeletionConfirmation") for each in status["resources"]] == [None, True]
    )
    redis_server.resume()


async def test_no_entry_passes_for_a_diff_that_was_not_made(world, redis):
    """Without an entry, Argo CD's server asks for a refresh, or reports the app's error."""

    async def published():
        return {key.decode().split("|")[1] for key in await redis.keys(f"app|*|{app.name}|*")}

    async def targets():
        return {name: json.loads(each["targetState"]) for name, each in (await managed(redis, app)).items()}

    await set_project(world)
    app = await world.app({"a.yaml": config_map("a")}, automated=None, project="team", source={"path": "nowhere"})
    await app.refresh()
    assert await published() == {"resources-tree"}
    await app.patch({"spec": {"source": {"path": "."}, "syncPolicy": {"automated": {}}}})
    await app.refresh()
    assert (await targets())["a"]  # also if that refresh starts a sync

    await app.synced()
    await app.push({"a.yaml": "kind: ["})
    assert await targets() == {"a": None}  # the UI opens no object without this entry
    await app.push({"a.yaml": config_map("a")})
    assert (await targets())["a"]

    await set_project(world, destinations=[])
    await app.condition("InvalidSpecError")
    await app.refresh()
    assert await published() == set()


async def test_the_answer_to_a_refresh_is_not_overwritten_from_the_status_before_it(world, redis):
    app = await world.app({"a.yaml": config_map("a")}, automated=None)
    await app.refresh()
    saving = world.proxy.hold(method="PUT", path="/applications/")
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(app.push, {"b.yaml": config_map("b")})
        await saving.wait()
        await world.controller.manager._publisher._publish(AppKey(world.home, app.name))
        assert set(await managed(redis, app)) == {"a", "b"}
        saving.remove()


async def test_nothing_is_published_before_the_first_comparison(world, redis, monkeypatch):
    async def hang(*_, **__):
        await anyio.sleep_forever()

    monkeypatch.setattr(world.controller.manager.renderer, "resolve", hang)
    name = f"app|managed-resources|app-{world.home[-8:]}|1.8.3.gz"
    await redis.set(name, "of an earlier app of this name")
    await world.app({"a.yaml": config_map("a")})

    async def is_absent():
        return not await redis.keys("app|*")

    await eventually(is_absent)
