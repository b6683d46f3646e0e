"""What the controller's speed rests on, as counts, which no load on the machine can change."""

import gc
import weakref
from collections import Counter

from queues.tasks import for_each
from reconciler.cluster import clusters
from reconciler.controllers.application.target import next_poll
from reconciler.loadtest.workloads import TOOLS, App, config_waves, web_service
from reconciler.settings import Polling
from tests.support.waiting import eventually


async def deploy(world, *apps, **settings):
    revision = world.repo.commit({path: content for app in apps for path, content in app.files().items()})
    made = [await world.app(name=app.name, source={"path": app.name}, **settings) for app in apps]
    for app in made:
        await app.until(lambda status: status["sync"]["revision"] == revision)
    return made


async def deploy_fleet(world):
    apps = [App(tool, world.namespace, web_service(tool, 0), tool) for tool in TOOLS]
    made = await deploy(world, *apps)
    for app in made:
        await app.finished()
        await app.synced()
    return apps, made


def calls_to_destination(world):
    requests = world.proxy.requests(path=f"/namespaces/{world.namespace}/", watch=False)
    return Counter("dry run" if request.dry_run else request.method for request in requests)


async def test_a_first_sync_writes_each_object_once(world):
    await deploy_fleet(world)
    calls = calls_to_destination(world)
    assert calls.pop("PATCH") == 15
    assert calls.total() <= 6, calls  # at most two reads for each rollout


async def test_a_sync_without_a_wait_writes_the_application_twice(world):
    (app,) = await deploy(world, App("plain", world.namespace, config_waves("wave", 3)))
    await app.finished()
    assert len(world.proxy.requests(method="PUT", path=f"/applications/{app.name}$")) == 2


async def test_waves_cost_one_call_each(world):
    (app,) = await deploy(world, App("waves", world.namespace, config_waves("wave", 20)), automated=None)
    world.proxy.clear()
    assert (await app.sync())["phase"] == "Succeeded"
    assert calls_to_destination(world) == {"PATCH": 20}


async def test_a_commit_renders_and_writes_only_what_it_touches(world):
    apps, made = await deploy_fleet(world)
    stats = world.controller.manager.renderer.stats
    renders = stats.renders
    world.proxy.clear()
    revision = world.repo.commit(apps[-1].with_value("2").files())
    for app in made:
        await app.refresh()
        await app.synced(revision)
    assert stats.renders - renders == 1
    assert [write.path.rpartition(world.namespace)[2] for write in world.writes()] == ["/configmaps/helm"]


async def freed_without_the_collector(parts, act):
    """The service freezes old objects, so it relies on their reference counts."""
    assert parts
    gc.disable()
    try:
        await act()
        await eventually(lambda: not any(part() for part in parts))
    finally:
        gc.enable()


async def test_a_deleted_app_is_freed(world):
    _, made = await deploy_fleet(world)
    apps = world.controller.manager.reconciler.apps.values()
    parts = [
        weakref.ref(part)
        for each in apps
        for part in (each, each.target, each.reader, each.reader.diffs, each.deletions)
    ]
    await freed_without_the_collector(parts, lambda: for_each(made, lambda app: app.delete()))


async def test_the_records_of_a_retired_cluster_are_freed(world, monkeypatch):
    monkeypatch.setattr(clusters, "TIMEOUT", 0.5)
    await deploy_fleet(world)
    stores = [weakref.ref(store) for each in world.controller.manager.clusters for _, store in each.live.stores()]
    await freed_without_the_collector(stores, lambda: world.configure({"application.resourceTrackingMethod": "label"}))


def test_polls_come_in_groups_within_the_jitter():
    times = {next_poll(Polling(interval=120, jitter=60), 1000.5) for _ in range(1000)}
    assert len(times) == 15
    assert 1120.5 <= min(times) < max(times) <= 1180.5


async def test_polls_at_rest_write_nothing_and_a_restart_touches_no_object(world):
    _, made = await deploy_fleet(world)
    await world.controller.restart()
    world.proxy.clear()
    for app in made:
        await app.refresh()
    assert not world.writes()

    await world.configure({"timeout.reconciliation": "1s", "timeout.reconciliation.jitter": "0s"})
    stats = world.controller.manager.renderer.stats
    polls, renders = stats.ls_remotes, stats.renders
    world.proxy.clear()
    await eventually(lambda: stats.ls_remotes >= polls + 2)
    assert not [write for write in world.proxy.writes() if not {"leases", "events"} & set(write.path.split("/"))]
    assert stats.renders == renders
