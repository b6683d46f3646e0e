"""/healthz and /readyz."""

import time

import anyio

from reconciler.control.replicas import tenure
from tests.support.controller import config_map
from tests.support.waiting import eventually


async def test_readiness_follows_the_cache_of_applications_and_liveness_does_not(world, endpoints):
    await endpoints.answers("/readyz", 200)
    with world.proxy.cut_watches(path="/applications$", new=True), world.proxy.drop(path="/applications$"):
        assert "the Applications cannot be seen" in await endpoints.answers("/readyz", 503)
        assert await endpoints.ask("/healthz") == (200, "ok\n")
    await endpoints.answers("/readyz", 200)


async def test_liveness_fails_while_a_pass_makes_no_progress(world, endpoints):
    with world.proxy.hold(method="PUT", path="/applications/") as saving:
        app = await world.app({"all.yaml": [config_map("app")]})
        await saving.wait()
        assert await endpoints.ask("/healthz") == (200, "ok\n")
        for writer in world.controller.service.ownership.tenure_for((world.home, app.name)).writers:
            writer.began = writer.last_write = tenure.uptime() - 700
        assert "a pass has made no progress" in await endpoints.answers("/healthz", 503)
    await endpoints.answers("/healthz", 200)


async def test_liveness_fails_when_apps_are_due_and_nothing_is_dispatched(world, endpoints, monkeypatch):
    service = world.controller.service
    await eventually(lambda: service.ownership.tenures)
    service.pipeline.close()
    service._last_pass = tenure.uptime()
    await world.app()
    await eventually(lambda: len(service.pipeline.queues.refreshes))
    monkeypatch.setattr(service.pipeline.queues.refreshes, "_clock", lambda: time.monotonic() + 100)
    assert await endpoints.ask("/healthz") == (200, "ok\n")  # a mere backlog
    service._last_pass -= 100
    assert "waited" in await endpoints.answers("/healthz", 503)


async def test_liveness_fails_when_the_lease_loop_hangs(world, endpoints, monkeypatch):
    elector = world.controller.service.elector

    async def hang(_):
        elector.last_round -= 100
        await anyio.sleep_forever()

    await eventually(lambda: elector.tenures)
    monkeypatch.setattr(elector, "_pause", hang)
    await world.kube.patch("Lease", "lockstep-shard-1-of-1", world.home, {"metadata": {"labels": {"stir": "it"}}})
    assert "the Lease loop has not run" in await endpoints.answers("/healthz", 503)
