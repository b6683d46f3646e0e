"""Real processes that share the apps."""

from reconciler.manager.shards import shard_of
from reconciler.model.application import AppKey
from tests.support.controller import config_map
from tests.support.waiting import eventually


async def test_replicas_share_shards_evenly_render_once_and_pass_webhooks_on(fleet, redis_server):
    world, flags = fleet.world, ("--shards=4", f"--redis-url={redis_server.url}", "--lease-duration=1h")
    first = fleet.launch(*flags)
    by_shard = {shard_of(AppKey(world.home, f"a{n}-{world.home[-8:]}"), 4): f"a{n}" for n in range(200)}
    world.repo.commit({f"{name}/map.yaml": config_map(name) for name in by_shard.values()})
    apps = {shard: await world.app(name=name, source={"path": name}) for shard, name in by_shard.items()}
    for app in apps.values():
        await app.synced()

    second = await fleet.launch(*flags).holds(2)
    await first.holds(2)
    assert await first.shards() | await second.shards() == {1, 2, 3, 4}
    for app in apps.values():
        await app.refresh()
    assert (await first.metrics()).total("lockstep_renders_total") == 4
    assert (await second.metrics()).total("lockstep_renders_total") == 0

    for replica in (first, second):
        replica.proxy.clear()
    revision = world.repo.commit({f"{name}/map.yaml": config_map(name, "2") for name in by_shard.values()})
    assert await second.push(world.repo) == 4
    for app in apps.values():
        await app.synced(revision)
    for replica in (first, second):
        own = {apps[shard].name for shard in await replica.shards()}
        assert {each.labels["name"] for each in (await replica.metrics()).find("argocd_app_info")} == own
        assert {each.path.rpartition("/")[2] for each in replica.proxy.writes(method="PUT")} == own
        assert len(replica.proxy.writes(path="/configmaps/")) == 2
    relayed = second.proxy.writes(method="PATCH", path="/applications/", body="refresh-timestamp")
    assert len([each for each in relayed if each.status != 409]) == 2

    # A rollout that changes the number of shards.
    newer = await fleet.launch("--shards=2", *flags[1:]).ready()
    assert await first.end() == 0
    await second.holds(4)
    await eventually(lambda: newer.logs("waiting for the replicas that run with --shards 4"))
    assert not newer.logs("took a Lease")
    assert await second.end() == 0
    await newer.holds(2)
    await apps[1].refresh()
