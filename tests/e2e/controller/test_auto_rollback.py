"""`lockstep/auto-rollback` returns to the last Healthy revision once, and stays there."""

import pytest

from tests.support.controller import config_map
from tests.support.deleting import claim, existing, held, intact, vanished
from tests.support.syncing import hook, steer_pods
from tests.support.waiting import eventually
from tests.support.workloads import workload

ON = {"annotations": {"lockstep/auto-rollback": "5m"}}
GOOD = workload("Deployment", "web")
STUCK = workload("Deployment", "web", image="web:2", outcome="never-ready")
NO_RETRY = {"retry": {"limit": 0}}


async def healthy(world, *objects, **options):
    app = await world.app({"all.yaml": list(objects)}, metadata=ON, **options)
    return app, (await app.synced())["sync"]["revision"]


async def rolled_back(app, revision):
    def is_back(status):
        state = status["operationState"]
        return (state["operation"]["initiatedBy"], state["phase"]) == ({"username": "auto-rollback"}, "Succeeded")

    state = (await app.until(is_back))["operationState"]
    assert state["syncResult"]["revision"] == revision
    return state


async def image(world):
    return (await world.get("Deployment", "web"))["spec"]["template"]["spec"]["containers"][0]["image"]


async def test_a_revision_that_does_not_become_healthy_is_left_until_the_render_changes(world):
    app, good = await healthy(world, GOOD)
    await app.finished(await app.push({"all.yaml": [STUCK, config_map("new")]}))
    await world.pass_time(240, app)
    assert (await app.refresh())["health"]["status"] == "Progressing"
    assert await image(world) == "web:2"
    await world.pass_time(61, app)
    state = await rolled_back(app, good)
    assert "because it was Progressing 300 s after its sync" in await app.condition("RolledBackWarning", good[:12])
    await vanished(world, config_map("new"))

    await world.controller.restart()
    await world.pass_time(3600, app)
    await app.push({"README.md": "The render stays the same."})
    assert ((await app.status())["operationState"], await image(world)) == (state, "web:1")

    fixed = await app.push({"all.yaml": workload("Deployment", "web", image="web:3")})
    assert not (await app.synced(fixed)).get("conditions")


async def test_a_failed_sync_is_rolled_back_and_the_data_that_it_made_is_held(world):
    app, good = await healthy(world, config_map("a"), syncPolicy=NO_RETRY)
    await app.push({"all.yaml": [config_map("a", "2"), claim("data"), hook("check", "PostSync", outcome="fail")]})
    await rolled_back(app, good)
    await app.condition("RolledBackWarning", "its sync failed")
    assert (await world.get("ConfigMap", "a"))["data"] == {"value": "1"}
    await held(app, "data")
    await app.refresh()
    await held(app, "data")
    await intact(world, *await existing(world, claim("data")))


async def test_a_sync_that_waits_for_health_in_vain_gives_way_to_the_rollback(world):
    app, good = await healthy(world, GOOD)
    await app.push({"all.yaml": [STUCK, config_map("later", sync_wave=1)]})
    await app.waiting_for("Deployment")
    await world.pass_time(301, app)
    await rolled_back(app, good)
    assert (await image(world), await world.names("ConfigMap")) == ("web:1", set())


async def test_a_sync_that_a_person_ends_or_asks_for_is_not_rolled_back(world):
    app, _ = await healthy(world, GOOD)
    bad = await app.push({"all.yaml": [STUCK, config_map("later", sync_wave=1)]})
    await app.waiting_for("Deployment")
    await app.terminate()
    await app.finished(bad)
    await app.refresh()
    await app.request_sync()
    await app.waiting_for("Deployment")
    await world.pass_time(3600, app)
    assert (await app.refresh())["operationState"]["operation"]["initiatedBy"] == {"username": "test"}


@pytest.mark.slow
async def test_a_rollback_that_is_stuck_itself_starts_no_other_and_gives_way_to_a_fix(world):
    app, _ = await healthy(world, GOOD, config_map("later", sync_wave=1))
    await app.push({"all.yaml": [STUCK, config_map("later", "2", sync_wave=1)]})
    await app.waiting_for("Deployment")
    with world.proxy.fail(503, method="PATCH", path="/deployments/web$", dry_run=False):
        await world.pass_time(301, app)
        await app.condition("RolledBackWarning")
        state = await app.waiting_for("injected")
        await world.pass_time(3600, app)
        assert (await app.refresh())["operationState"]["startedAt"] == state["startedAt"]
        fixed = await app.push(
            {"all.yaml": [workload("Deployment", "web", image="web:3"), config_map("later", sync_wave=1)]}
        )
        await app.until(lambda status: status["operationState"]["syncResult"]["revision"] == fixed)
    await world.pass_time(60, app)
    assert not (await app.synced(fixed)).get("conditions")


async def test_a_revision_that_only_a_stale_cache_shows_as_not_healthy_stays(world):
    app, _ = await healthy(world, GOOD)
    slow = await app.push({"all.yaml": STUCK})
    await app.finished(slow)

    async def has_pods(count):
        return len(await world.names("Pod")) == count

    await eventually(lambda: has_pods(2))
    with world.proxy.hold_events(path="/(deployments|replicasets|pods)$"):
        await steer_pods(world, "web", outcome="run")
        await world.kube.kubectl("rollout", "status", "deployment/web", "-n", world.namespace)
        await eventually(lambda: has_pods(1))
        await world.pass_time(301, app)
        assert len((await app.synced(slow))["history"]) == 2


async def test_a_release_that_stayed_without_ever_being_healthy_is_not_undone(world):
    app, _ = await healthy(world, GOOD)
    paused = workload("Deployment", "web", image="web:2")
    paused["spec"]["paused"] = True
    await app.finished(await app.push({"all.yaml": [paused, config_map("kept")]}))
    await world.pass_time(3600, app)
    bad = await app.push({"all.yaml": [STUCK, config_map("kept")]})
    await app.finished(bad)
    await world.pass_time(301, app)
    for _ in range(3):  # a rollback first reads the objects again
        status = await app.refresh()
    assert status["health"]["status"] in ("Progressing", "Degraded")
    assert status["operationState"]["syncResult"]["revision"] == bad
    assert await world.names("ConfigMap") == {"kept"}
