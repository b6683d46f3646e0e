"""A replica keeps whole only the objects of its own apps."""

from reconciler.manager.shards import shard_of
from reconciler.model.application import AppKey
from reconciler.model.objects import ObjectKey
from tests.support.controller import config_map
from tests.support.waiting import eventually


async def test_objects_are_kept_by_their_apps_replica_and_come_with_a_shard(fleet):
    world = fleet.world
    by_shard = {shard_of(AppKey(world.home, f"a{n}-{world.home[-8:]}"), 2): f"a{n}" for n in range(100)}
    world.repo.commit({f"{name}/all.yaml": [config_map(name), config_map(f"{name}-old")] for name in by_shard.values()})
    await world.controller.start(leader_election=True, shards=2, lease_duration=3600)
    apps = {shard: await world.app(name=name, source={"path": name}) for shard, name in by_shard.items()}
    for app in apps.values():
        await app.synced()
    [cluster] = world.controller.manager.clusters

    async def keeps(*shards):
        records = {
            shard: cluster.live.last_seen(ObjectKey("", "ConfigMap", world.namespace, name))
            for shard, name in by_shard.items()
        }
        assert {shard for shard, record in records.items() if record.packed} == set(shards)

    await eventually(lambda: keeps(1, 2))
    other = await fleet.launch("--shards=2", "--lease-duration=1h").holds(1)
    [theirs] = await other.shards()
    await eventually(lambda: keeps(3 - theirs))

    assert await other.end() == 0
    name = by_shard[theirs]
    await apps[theirs].synced(await apps[theirs].push({f"{name}/all.yaml": config_map(name)}))
    assert f"{name}-old" not in await world.names("ConfigMap")
    await eventually(lambda: keeps(1, 2))
