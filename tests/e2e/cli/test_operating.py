import json
import re

from reconciler.web.rest.rights import Right
from tests.support.controller import annotated, config_map
from tests.support.deleting import claim, existing, held, intact, owner_of, secret, vanished
from tests.support.site import open_site
from tests.support.syncing import gone, hook, namespace, steer_pods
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
    assert "successfully synced (dry run) (1 unchanged)." in (await cli("sync", app, "--dry-run")).out
    said = (await cli("sync", app)).out
    assert "(1 unchanged)" in said
    assert "ConfigMap a" not in said
    assert "--prune" not in said
    assert "no other revision" in (await cli("rollback", app, code=1)).err

    second = world.repo.commit({"a.yaml": config_map("a", "2"), "b.yaml": None})
    assert "--prune deletes them" in (await cli("sync", app)).out
    await cli("sync", app, "--prune")
    await gone(world, "ConfigMap", "b")  # a sync does not wait for its last prunes to finish
    assert await value_of(world, "a") == "2"
    history = (await cli("history", app, "-o", "json")).json
    assert [(each["id"], each["sources"][0]["revision"]) for each in history] == [(2, second), (1, second), (0, first)]
    assert re.search(rf"^0 .* {first[:7]} +admin +yes ", (await cli("history", app)).out, re.MULTILINE)

    await cli("rollback", app)
    assert await value_of(world, "a") == "1"
    await cli("sync", app, "--revision", second, "--async")
    await cli("wait", app, "--operation", "--revision", second[:7])
    assert await value_of(world, "a") == "2"
    assert "has no entry 9" in (await cli("rollback", app, "9", code=1)).err
    await app.patch({"spec": {"syncPolicy": {"automated": {}}}})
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

    assert "nothing was approved" in (await cli("approve", app, terminal=True, typed="n\n", code=1)).err
    await held(app, "a", idle=False)
    assert f"It would delete:\n  ConfigMap {world.namespace}/a" in (await cli("approve", app)).out
    await gone(world, "ConfigMap", "a")


async def test_approve_lists_a_whole_hold_as_diff_foresaw_it_and_answers_for_a_part(world, cli):
    own = f"{world.namespace}-own"
    names = [f"c{number:02}" for number in range(32)]
    going = [*map(config_map, names), workload("Deployment", "web", replicas=0), namespace(own), claim("data")]
    app = await world.app({"a.yaml": config_map("a"), "going.yaml": going})
    await app.synced()
    *others, web, space, data = await existing(world, *going)
    by_hand = await world.kube.create(secret("by-hand"), own)
    world.repo.commit({"going.yaml": None}, branch="next")
    preview = (await cli("diff", app, "--revision", "next", "-o", "json", code=1)).json
    await app.push({"going.yaml": None})
    entries = await held(app, *names, "web", own, "data")
    assert {each["ref"]["name"] for each in preview["objects"] if each["held"]} == set(entries)
    why = (await cli("why", app)).out
    assert all(text in why for text in ("lockstep approve", f"{world.namespace}/data", own)), why
    waited = await cli("wait", app, "--timeout", "60", code=1)  # a timeout would be 3
    assert "held" in waited.out + waited.err

    listing = (await cli("approve", app, "--dry-run")).out.partition("It would delete:")[2]
    listed = re.findall(r"^ +(with )?[A-Z]\w+ (?:\S+/)?(\S+)", listing, re.MULTILINE)
    assert listed[:3] == [("", "data"), ("", own), ("with ", "by-hand")]
    assert sorted(name for _, name in listed[3:]) == [*names, "web"]
    assert await held(app, *entries) == entries

    assert "holds no deletion" in (await cli("approve", app, "--resource", "ConfigMap/a", code=1)).err
    assert "33 more" in (await cli("approve", app, "--resource", "ConfigMap/c00", "--resource", "Deployment/web")).out
    await vanished(world, others[0], web)
    await held(app, *names[1:], own, "data")
    user = (await app.status())["operationState"]["operation"]["initiatedBy"]["username"]
    assert (
        user == json.loads(await world.kube.kubectl("auth", "whoami", "-o", "json"))["status"]["userInfo"]["username"]
    )

    async with open_site(world) as site:
        approver = await site.user("approver", ("get",), rights=[Right.APPROVE])
        await cli.through(site, approver)("approve", app, "--keep")
    await app.synced()
    await intact(world, *others[1:], space, data, by_hand)
    assert [await owner_of(world, each) for each in (space, data)] == ["", ""]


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


async def test_a_command_acts_on_what_it_read_or_is_refused(world, cli):
    app = await world.app({"a.yaml": config_map("a")}, automated=None)
    await app.sync()
    await world.controller.stop()
    await cli("pause", app, "--reason", "outage")
    direct = type(cli)(world, cli.kubeconfig)
    cli.kubeconfig = world.proxy.kubeconfig

    async def refused(*line, meanwhile):
        held = world.proxy.hold(method="PUT", path="/applications/")
        async with cli.running(*line, code=1) as run:
            await held.wait()
            await meanwhile()
            held.remove()
        assert "look at it again" in run.err

    def moving_to(path):
        return lambda: app.patch({"spec": {"source": {"path": path}}})

    await refused("sync", app, "--async", "--revision", "main", meanwhile=moving_to("one"))
    await refused("rollback", app, "0", "--async", meanwhile=moving_to("two"))
    await refused("resume", app, meanwhile=lambda: direct("pause", app, "--reason", "another outage"))
    await app.request_sync()
    await refused("terminate", app, meanwhile=lambda: app.request_sync(prune=True))
    assert (await app.get())["operation"]["sync"] == {"prune": True}
    assert "another outage" in (await cli("resume", app)).out
