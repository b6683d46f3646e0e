"""A webhook that is passed on to another replica."""

from queues.tasks import background_tasks
from reconciler.cluster.refreshes import RefreshRelay
from reconciler.model.application import REFRESH, REFRESH_TIMESTAMP, AppKey
from tests.support.controller import ARGO
from tests.support.waiting import eventually


async def test_a_hard_refresh_that_is_requested_meanwhile_stays_hard_though_the_watch_is_behind(world):
    app = await world.app(metadata={"annotations": {ARGO + "skip-reconcile": "true"}})
    service, key = world.controller.manager, AppKey(world.home, app.name)
    await eventually(lambda: service.applications.last_seen(key))
    relay = RefreshRelay(service.client, service.applications)

    async def stamped():
        annotations = (await app.get())["metadata"]["annotations"]
        return REFRESH_TIMESTAMP in annotations and annotations

    await world.proxy.watching(path="/applications$")
    world.proxy.hold_events(path="/applications$")
    async with background_tasks() as tasks:
        tasks.start_soon(relay.run)
        with world.proxy.hold(method="PATCH", path="/applications/") as relaying:
            relay.ask(key)
            await relaying.wait()
            await app.patch({"metadata": {"annotations": {REFRESH: "hard"}}})
        assert (await eventually(stamped))[REFRESH] == "hard"


async def test_a_refresh_that_meets_an_outage_is_tried_again(world):
    app = await world.app(metadata={"annotations": {ARGO + "skip-reconcile": "true"}})
    service, key = world.controller.manager, AppKey(world.home, app.name)
    await eventually(lambda: service.applications.last_seen(key))
    relay = RefreshRelay(service.client, service.applications)

    async def requested():
        return (await app.get())["metadata"]["annotations"].get(REFRESH)

    outage = world.proxy.fail(503, method="PATCH", path="/applications/", count=2)
    async with background_tasks() as tasks:
        tasks.start_soon(relay.run)
        relay.ask(key)
        assert await eventually(requested) == "normal"
    assert len(outage.hits) == 2
