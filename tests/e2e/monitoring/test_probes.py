"""/healthz and /readyz."""

import time

import anyio
import pytest

from reconciler.controllers.ownership import uptime
from reconciler.kube.errors import TransportError
from reconciler.manager import probes
from tests.support.controller import config_map
from tests.support.waiting import eventually


def skip_ahead(monkeypatch):
    monkeypatch.setattr(probes, "uptime", lambda: uptime() + 700)


async def begin_a_pass(world, monkeypatch, work):
    began = anyio.Event()

    async def current(_):
        began.set()
        await work()
        await anyio.sleep_forever()

    monkeypatch.setattr(world.controller.manager.applications, "current", current)
    await world.app()
    await began.wait()


async def test_readiness_follows_the_cache_of_applications_and_liveness_does_not(world, endpoints):
    await endpoints.answers("/readyz", 200)
    with world.proxy.cut_watches(path="/applications$", new=True), world.proxy.drop(path="/applications$"):
        assert "the Applications cannot be seen" in await endpoints.answers("/readyz", 503)
        assert await endpoints.ask("/healthz") == (200, "ok\n")
    await endpoints.answers("/readyz", 200)


async def test_liveness_fails_while_a_pass_makes_no_progress(world, endpoints, monkeypatch):
    with world.proxy.hold(method="PUT", path="/applications/") as saving:
        await world.app({"all.yaml": [config_map("app")]})
        await saving.wait()
        assert await endpoints.ask("/healthz") == (200, "ok\n")
        skip_ahead(monkeypatch)
        assert "a pass has made no progress" in await endpoints.answers("/healthz", 503)
    await endpoints.answers("/healthz", 200)


async def test_a_pass_that_only_makes_dry_runs_is_alive_even_if_they_fail(world, endpoints, monkeypatch):
    go_on = anyio.Event()

    async def dry_run():
        await go_on.wait()
        path = f"/api/v1/namespaces/{world.namespace}/configmaps"
        with world.proxy.drop(path=path), pytest.raises(TransportError):
            await world.controller.manager.client.request("POST", path, params={"dryRun": "All"}, body=config_map("a"))

    await begin_a_pass(world, monkeypatch, dry_run)
    skip_ahead(monkeypatch)
    await endpoints.answers("/healthz", 503)
    go_on.set()
    await endpoints.answers("/healthz", 200)


async def test_a_pass_that_outlasts_its_lease_is_still_watched(world, endpoints, monkeypatch):
    service = world.controller.manager
    await begin_a_pass(world, monkeypatch, anyio.lowlevel.checkpoint)
    ended = service.ownership.terms[1]
    await world.kube.delete("Lease", "lockstep-shard-1-of-1", world.home)
    await eventually(lambda: service.ownership.terms.get(1) is not ended)
    assert service.liveness().idle_dispatcher == 0  # its app waits for it, and not for the dispatcher
    skip_ahead(monkeypatch)
    assert "a pass has made no progress" in await endpoints.answers("/healthz", 503)


async def test_liveness_fails_when_apps_are_due_and_nothing_is_dispatched(world, endpoints, monkeypatch):
    service = world.controller.manager
    await eventually(lambda: service.ownership.terms)
    service.controller.close()
    service._active.last_began = uptime()
    await world.app()
    await eventually(lambda: len(service.controller.queue.refreshes))
    monkeypatch.setattr(service.controller.queue.refreshes, "_clock", lambda: time.monotonic() + 100)
    assert await endpoints.ask("/healthz") == (200, "ok\n")  # a mere backlog
    service._active.last_began -= 100
    assert "waited" in await endpoints.answers("/healthz", 503)


async def test_liveness_fails_when_the_lease_loop_hangs(world, endpoints, monkeypatch):
    elector = world.controller.manager.elector

    async def hang(_):
        elector.last_round -= 100
        await anyio.sleep_forever()

    await eventually(lambda: elector.terms)
    monkeypatch.setattr(elector, "_pause", hang)
    await world.kube.patch("Lease", "lockstep-shard-1-of-1", world.home, {"metadata": {"labels": {"stir": "it"}}})
    assert "the Lease loop has not run" in await endpoints.answers("/healthz", 503)
