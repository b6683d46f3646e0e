"""Kubernetes Events, and the context of log lines."""

import structlog

from reconciler.controllers.logs import log_for, settle_app_context
from reconciler.manager import events
from reconciler.model.application import AppKey
from tests.support.controller import config_map
from tests.support.syncing import hook
from tests.support.waiting import eventually


async def recorded(world, app, reason):
    found = await world.kube.list("Event", world.home, fields=f"involvedObject.name={app.name},reason={reason}")
    return [(each["type"], each["message"]) for each in found]


async def test_each_operation_has_one_event_for_its_start_and_one_for_its_end(world):
    app = await world.app({"all.yaml": [config_map("app")]})
    revision = (await app.synced())["sync"]["revision"]
    await app.sync()  # with nothing to do
    await app.patch({"spec": {"syncPolicy": {"automated": None}}})
    await app.push({"hook.yaml": hook("check", outcome="fail")})
    failed = await app.sync()

    async def all_are_in():
        assert await recorded(world, app, "OperationCompleted") == [
            ("Normal", f"Sync operation to {revision} succeeded"),
            ("Normal", f"Sync operation to {revision} succeeded"),
            ("Warning", f"Sync operation to {failed['syncResult']['revision']} failed: {failed['message']}"),
        ]

    await eventually(all_are_in)
    started = [message.partition(" to ")[0] for _, message in await recorded(world, app, "OperationStarted")]
    assert started == ["Initiated automated sync", "test initiated sync", "test initiated sync"]


async def test_a_status_that_lasts_makes_an_event(world, monkeypatch):
    monkeypatch.setattr(events, "_SETTLING", 0)
    app = await world.app({"all.yaml": [config_map("app")]}, automated=None)

    async def shows(*endings):
        messages = [message for _, message in await recorded(world, app, "ResourceUpdated")]
        assert all(any(message.endswith(ending) for message in messages) for ending in endings)

    await eventually(lambda: shows("Updated sync status:  -> OutOfSync", "Updated health status:  -> Missing"))
    await app.sync()
    await eventually(lambda: shows("Updated sync status: OutOfSync -> Synced", "-> Healthy"))


async def test_events_that_hang_or_are_refused_hold_up_no_sync(world, monkeypatch):
    monkeypatch.setattr(events, "_QUEUE_SIZE", 1)
    await world.controller.restart()
    outcomes = world.controller.manager.events.outcomes
    with world.proxy.hold(method="POST", path="/events$"):
        app = await world.app({"all.yaml": [config_map("app")]})
        await app.synced()
        await app.synced(await app.push({"all.yaml": [config_map("app", "2")]}))
        assert outcomes["dropped"]
    world.proxy.fail(403, method="POST", path="/events$")
    await app.sync()
    await eventually(lambda: outcomes["failed"])


def test_a_log_line_carries_the_attempt_that_is_current_when_it_is_written():
    attempts = [""]

    def line():
        return settle_app_context(None, "info", structlog.contextvars.merge_contextvars(None, "info", {}))

    with structlog.contextvars.bound_contextvars(app=None, attempt=None):
        log_for(AppKey("argocd", "shop"), lambda: attempts[-1])
        assert line() == {"app": "argocd/shop"}
        attempts.append("4f2a")
        assert line() == {"app": "argocd/shop", "attempt": "4f2a"}
