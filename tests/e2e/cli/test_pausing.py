"""Pausing an app, and rolling back one that has auto-sync."""

import re

import pytest

from tests.support.controller import config_map
from tests.support.syncing import hook

HEALING = {"prune": True, "selfHeal": True}


async def value_of(world):
    return (await world.get("ConfigMap", "a"))["data"]["value"]


async def test_a_rollback_pauses_the_app_until_it_is_resumed(world, cli):
    app = await world.app({"a.yaml": config_map("a")}, automated=HEALING)
    await app.synced()
    bad = world.repo.commit({"a.yaml": config_map("a", "bad"), "b.yaml": config_map("b")}, message="Break \x1b[2J it")
    await app.refresh()
    await app.synced(bad)
    assert "is not paused" in (await cli("resume", app, code=1)).err
    await cli("pause", app, "--reason", " ", code=2)
    await cli("rollback", app, "9", code=1)
    assert "conditions" not in await app.status()

    assert "lockstep resume" in (await cli("rollback", app, "--prune", "--reason", "bad release")).err
    assert "already been rolled back" in (await cli("rollback", app, code=1)).err
    assert (await cli("diff", app, code=1)).out.endswith(f" At {bad}.\n")
    await app.refresh("hard")
    assert await value_of(world) == "1"
    assert "Paused" in (await cli("list")).out
    assert re.search(r"paused by admin at \S+: bad release", await app.condition("PausedWarning"))
    assert "bad release" in (await cli("wait", app, "--timeout", "0.5s", code=3)).err
    why = (await cli("why", app)).out
    assert "a sync would undo the rollback" in why
    assert "lockstep sync" not in why
    history = (await cli("history", app)).out
    assert re.search(r"^2 .* admin +yes +rollback.*\n1 .* auto-sync +yes +Break .* it", history, re.MULTILINE)
    assert "\x1b" not in history

    mended = await app.push({"a.yaml": config_map("a", "mended")})
    assert "The source has changed since" in (await cli("why", app)).out
    assert await value_of(world) == "1"
    assert not (await cli("resume", app)).err
    assert "conditions" not in await app.synced(mended)


async def test_a_pause_ends_a_sync_that_waits_to_retry(world, cli):
    files = {"all.yaml": [hook("migrate", outcome="fail"), config_map("a")]}
    app = await world.app(files, syncPolicy={"retry": {"limit": 5, "backoff": {"duration": "1m"}}})
    await app.waiting_for("Retrying")
    await cli("pause", app, "--reason", "outage")
    state = await app.finished()
    assert (state["phase"], "because the app is paused" in state["message"]) == ("Failed", True)
    await cli("sync", app, "--resource", "configmap/a")
    await app.condition("PausedWarning", "outage")


@pytest.mark.parametrize(
    "option",
    [
        "Validate=true",
        *(pytest.param(f"{each}=true", marks=pytest.mark.slow) for each in ("ServerSideApply", "Replace")),
    ],
)
async def test_a_parent_neither_sees_nor_undoes_a_pause(world, cli, option):
    name = f"child-{world.home[-8:]}"

    def child(limit):
        source = {"repoURL": world.repo.url, "path": "child", "targetRevision": "main"}
        destination = {"name": "in-cluster", "namespace": world.namespace}
        spec = {"project": "default", "source": source, "destination": destination, "revisionHistoryLimit": limit}
        return {
            "apiVersion": "argoproj.io/v1alpha1",
            "kind": "Application",
            "metadata": {"name": name, "namespace": world.home},
            "spec": spec | {"syncPolicy": {"automated": HEALING}},
        }

    files = {"apps/child.yaml": child(5), "child/a.yaml": config_map("a")}
    parent = await world.app(files, automated=HEALING, source={"path": "apps"}, options=[option])
    await cli("wait", parent, "--timeout", "8s")
    await cli("pause", name, "--reason", "outage")
    assert (await parent.refresh())["sync"]["status"] == "Synced"
    revision = await parent.push({"apps/child.yaml": child(6), "child/a.yaml": config_map("a", "2")})
    assert (await parent.finished(revision))["phase"] == "Succeeded"
    assert "outage" in (await cli("wait", parent, "--timeout", "8s", code=1)).err
    assert await value_of(world) == "1"


async def test_an_automatic_rollback_fails_a_wait_and_why_advises_no_sync(world, cli):
    metadata = {"annotations": {"lockstep/auto-rollback": "true"}}
    app = await world.app({"a.yaml": config_map("a")}, metadata=metadata, syncPolicy={"retry": {"limit": 0}})
    await app.synced()
    good = (await app.status())["sync"]["revision"]
    await app.push({"a.yaml": [config_map("a", "bad"), hook("check", "PostSync", outcome="fail")]})
    await app.condition("RolledBackWarning")
    await cli("wait", app, "--health", "--revision", good)
    why = (await cli("why", app)).out
    for goals in (("--health", "--operation"), ()):
        assert "Rolled back from" in (await cli("wait", app, *goals, "--timeout", "8s", code=1)).err
    assert "a sync would undo the rollback" in why
    assert "lockstep sync" not in why
    world.repo.commit({"a.yaml": config_map("a", "mended")})
    await cli("wait", app)
