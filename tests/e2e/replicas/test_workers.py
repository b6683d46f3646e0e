"""One replica with several worker processes."""

import os
import signal

from reconciler.loadtest.usage import children_of
from reconciler.manager.shards import shard_of
from reconciler.model.application import AppKey
from tests.support.controller import config_map
from tests.support.replicas import SHORT_LEASE
from tests.support.waiting import eventually


async def test_workers_share_the_apps_behind_one_port_and_one_that_dies_is_replaced(fleet):
    world = fleet.world
    replica = await fleet.launch("--workers=2", SHORT_LEASE).ready()
    names = {shard_of(AppKey(world.home, f"a{n}-{world.home[-8:]}"), 2): f"a{n}" for n in range(50)}.values()
    world.repo.commit({f"{name}/map.yaml": config_map(name) for name in names})
    apps = [await world.app(name=name, source={"path": name}) for name in names]

    async def has_an_app_for_each_worker():
        samples = await replica.metrics()
        assert sorted(each.labels["worker"] for each in samples.find("argocd_app_info")) == ["1", "2"]
        assert samples.text.count("# TYPE argocd_app_info ") == 1

    await eventually(has_an_app_for_each_worker)
    killed = children_of(replica.process.pid)[0]
    os.kill(killed, signal.SIGKILL)
    await eventually(lambda: replica.logs("a worker has ended"))
    assert await replica.ask("/healthz") == (200, "ok\n")
    await eventually(has_an_app_for_each_worker)
    await replica.ready()

    revision = world.repo.commit({f"{name}/map.yaml": config_map(name, "2") for name in names})
    assert await replica.push(world.repo) == 2
    for app in apps:
        await app.synced(revision)
    assert await replica.end() == 0
    assert not list(replica.temp.glob("lockstep-workers-*"))


async def test_workers_end_with_their_supervisor_and_it_ends_if_one_cannot_start(fleet):
    replica = await fleet.launch("--workers=2").holds(2)
    await replica.end(signal.SIGKILL)
    await eventually(lambda: len(replica.logs("stopped")) == 2)
    assert not [
        each for each in await fleet.world.kube.list("Lease", fleet.world.home) if each["spec"].get("holderIdentity")
    ]

    broken = fleet.launch("--workers=2", "--redis-url=nonsense")
    assert await broken.exit_code() == 1
    assert "cannot start" in broken.output.read_text().splitlines()[-1]
