import re

import pytest
from reconciler.sync.guard import Case, Held

from reconciler.explain import actions
from reconciler.model.application import AppKey
from reconciler.model.conditions import ConditionType
from reconciler.model.objects import ObjectKey
from reconciler.sync.preflight import describe_hold
from tests.support.controller import annotated, config_map
from tests.support.syncing import gone, hook, steer_pods
from tests.support.workloads import workload

INVALID = config_map("a") | {"data": {"not a key": "1"}}


async def value_of(world, name):
    return (await world.get("ConfigMap", name))["data"]["value"]


async def test_sync_shows_each_phase_and_wave_and_the_present_wait(world, cli):
    objects = [hook("migrate", outcome="run"), config_map("a"), annotated(workload("Deployment", "web"), sync_wave=1)]
    app = await world.app({"all.yaml": objects}, automated=None)
    async with cli.running("sync", app) as run:
        await run.prints(f"waiting for the PreSync hook Job {world.namespace}/migrate to finish")
        waves = (await cli("get", app, "-o", "json")).json["operation"]["waves"]
        assert [(wave["phase"], wave["wave"], wave["state"]) for wave in waves] == [
            ("PreSync", 0, "Running"),
            ("Sync", 0, "Pending"),
            ("Sync", 1, "Pending"),
        ]
        assert "another operation" in (await cli("sync", app, code=1)).err
        await steer_pods(world, "migrate", outcome="succeed")
    assert re.findall(r"(\w+ wave \d) +✓ (\w+ \w+)", run.out) == [
        ("PreSync wave 0", "Job migrate"),
        ("Sync wave 0", "ConfigMap a"),
        ("Sync wave 1", "Deployment web"),
    ]


async def test_a_hold_that_no_approval_can_end_is_not_approved(world, cli):
    await world.controller.stop()
    app = await world.app()
    case = Case(None, None, [ObjectKey("", "ConfigMap", "shop", "a")], 1, 0, allow_empty=False, guarded=True)
    message = describe_hold(case, Held(("Git is down",), approvable=False), AppKey(world.home, app.name))
    await app.patch({"status": {"conditions": [{"type": ConditionType.PRUNE_HELD, "message": message}]}})
    assert "no approval can end this hold" in (await cli("approve", app, code=1)).err
    assert "lockstep approve" not in (await cli("why", app)).out


async def test_sync_takes_dry_run_resource_prune_and_revision_and_rollback_goes_back(world, cli):
    first = world.repo.commit({"a.yaml": config_map("a"), "b.yaml": config_map("b")})
    retry = {"limit": 0, "backoff": {"duration": "1s"}}
    app = await world.app(automated=None, options=["PruneLast=true"], syncPolicy={"retry": retry})
    assert "created (dry run)" in (await cli("sync", app, "--dry-run")).out
    assert await world.names("ConfigMap") == set()
    assert "has no configmap/c" in (await cli("sync", app, "--resource", "configmap/c", code=1)).err
    await cli("sync", app, "--resource", "configmap/a")
    assert await world.names("ConfigMap") == {"a"}
    operation = (await app.status())["operationState"]["operation"]
    assert (operation["sync"]["syncOptions"], operation["retry"]) == (["PruneLast=true"], retry)
    await cli("sync", app)
    assert "no other revision" in (await cli("rollback", app, code=1)).err

    second = world.repo.commit({"a.yaml": config_map("a", "2"), "b.yaml": None})
    assert "--prune deletes them" in (await cli("sync", app)).out
    await cli("sync", app, "--prune")
    assert (await world.names("ConfigMap"), await value_of(world, "a")) == ({"a"}, "2")
    history = (await cli("history", app, "-o", "json")).json
    assert [(each["id"], each["sources"][0]["revision"]) for each in history] == [(2, second), (1, second), (0, first)]
    assert re.search(rf"^0 .* {first[:7]} +admin$", (await cli("history", app)).out, re.MULTILINE)

    await cli("rollback", app)
    assert await value_of(world, "a") == "1"
    await cli("sync", app, "--revision", second, "--async")
    await cli("wait", app, "--operation", "--revision", second[:7])
    assert await value_of(world, "a") == "2"
    assert "has no entry 9" in (await cli("rollback", app, "9", code=1)).err
    await app.patch({"spec": {"syncPolicy": {"automated": {}}}})
    assert "auto-sync would undo" in (await cli("rollback", app, "0", code=1)).err
    assert "auto-sync would take" in (await cli("sync", app, "--revision", first, code=1)).err


async def test_a_sync_outlasts_the_timeout_until_it_is_terminated(world, cli):
    app = await world.app({"all.yaml": [hook("migrate", outcome="run"), config_map("a")]}, automated=None)
    assert "no operation in progress" in (await cli("terminate", app, code=1)).err
    assert "timed out" in (await cli("sync", app, "--timeout", "1ms", code=3)).err
    await app.waiting_for("migrate")
    assert "Terminated" in (await cli("terminate", app)).out
    assert (await app.status())["operationState"]["phase"] == "Failed"
    await gone(world, "Job", "migrate")

    await world.controller.stop()
    async with cli.running("sync", app, code=1) as run:
        await run.prints("waiting for a controller to start it")
        assert "Withdrew" in (await cli("terminate", app)).out
    assert "was withdrawn" in run.err


async def test_one_apps_failure_stops_no_other(world, cli):
    world.repo.commit({"good/b.yaml": config_map("b"), "bad/a.yaml": INVALID})
    labelled = {"automated": None, "metadata": {"labels": {"team": "x"}}}
    good, bad = [await world.app(name=name, source={"path": name}, **labelled) for name in ("good", "bad")]
    run = await cli("sync", "-l", "team=x", code=1)
    assert f"the sync of {bad.name} failed" in run.err
    assert re.search(rf"^{good.name} .*✓ ConfigMap b", run.out, re.MULTILINE)
    revision = world.repo.commit({"good/b.yaml": config_map("b", "2")})
    assert f"{good.name} is OutOfSync with {revision[:7]}" in (await cli("refresh", good, "--hard")).out


async def test_wait_is_not_fooled_by_an_older_revision_or_operation(world, cli):
    app = await world.app({"a.yaml": config_map("a")}, syncPolicy={"retry": {"limit": 0}})
    await app.synced()
    broken = world.repo.commit({"a.yaml": INVALID})  # the status still says Synced and Healthy
    assert "its sync ended with Failed" in (await cli("wait", app, code=1)).err

    mended = world.repo.commit({"a.yaml": config_map("a", "2")})  # and now it still has that failure
    async with cli.running("wait", app, "--revision", mended, "--no-refresh") as run:
        await run.prints(f"OutOfSync at {broken}, and not synced to {mended}")
        await app.refresh()
    assert await value_of(world, "a") == "2"

    await app.synced(mended)
    await world.controller.stop()
    await cli("wait", app, "--no-refresh")
    await app.patch({"spec": {"source": {"path": "elsewhere"}}})
    assert "present spec" in (await cli("wait", app, "--no-refresh", "--timeout", "1ms", code=3)).err


async def test_wait_waits_for_health_also_for_a_user_who_may_only_read(world, cli):
    app = await world.app({"web.yaml": workload("Deployment", "web", outcome="never-ready")})
    await app.finished()
    reader = await cli.with_rights(home=(["get", "list", "watch"], ["applications"]))
    assert "You may not refresh" in (await reader("wait", app, "--sync")).err
    async with reader.running("wait", app) as run:
        await run.prints("it is Progressing")
        await steer_pods(world, "web", outcome="run")
    assert run.out.endswith("and Healthy.\n")
    assert "cannot update" in (await reader("sync", app, code=1)).err


async def test_approve_shows_what_would_go_and_asks_only_on_a_terminal(world, cli):
    app = await world.app({"a.yaml": config_map("a"), "README.md": "Docs"})
    await app.synced()
    assert "no deletion that waits" in (await cli("approve", app, code=1)).err
    await app.push({"a.yaml": None})
    await app.condition("PruneHeldWarning")
    assert " Held " in (await cli("list")).out
    why = (await cli("why", app)).out
    assert f"It would delete ConfigMap {world.namespace}/a" in why
    assert f"`lockstep approve {app.name} -n {world.home}`" in why

    with pytest.raises(actions.RefusedError, match="has just changed"):
        await actions.approve(world.kube.client, AppKey(world.home, app.name), "It would delete: something else")
    assert "nothing was approved" in (await cli("approve", app, terminal=True, typed="n\n", code=1)).err
    assert "annotations" not in (await app.get())["metadata"]
    assert f"It would delete:\n  ConfigMap {world.namespace}/a\n" in (await cli("approve", app)).out
    await gone(world, "ConfigMap", "a")


async def test_a_request_that_meets_another_write_is_decided_again(world, cli):
    await world.controller.stop()
    app = await world.app({"a.yaml": config_map("a")}, automated=None)
    cli.kubeconfig = world.proxy.kubeconfig
    held = world.proxy.hold(method="PUT", path="/applications/")
    async with cli.running("sync", app, "--async", code=1) as run:
        await held.wait()
        await app.request_sync(prune=True)
        held.remove()
    assert "another operation" in run.err
    assert (await app.get())["operation"]["sync"] == {"prune": True}
