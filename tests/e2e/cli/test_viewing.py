import os
import re
import subprocess
import sys
from importlib.metadata import version

import anyio
import pytest
import yaml

from reconciler.cli.main import COMMANDS, execute
from tests.support.controller import config_map
from tests.support.site import open_site
from tests.support.syncing import definition, present, widget, widget_kind
from tests.support.waiting import eventually
from tests.support.workloads import workload

LOCKSTEP = [sys.executable, "-m", "reconciler.cli"]


def test_help_lists_every_command_and_imports_nothing_heavy():
    done = subprocess.run([sys.executable, "-X", "importtime", *LOCKSTEP[1:], "--help"], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"aiohttp", "anyio", "asyncio", "kubernetes_asyncio", "msgspec", "rich", "structlog", "yaml"}
    assert re.findall(r"^  (\w+)", done.stdout.partition("Commands:")[2], re.MULTILINE) == list(COMMANDS)
    assert "importlib.metadata" not in done.stderr


def test_the_version_is_that_of_the_installed_package(capsys):
    assert execute(["--version"]) == 0
    assert capsys.readouterr() == (f"lockstep {version('lockstep-cd')}\n", "")


async def test_list_filters_and_prints_each_format(world, cli):
    revision = world.repo.commit({"a/a.yaml": config_map("a"), "b/b.yaml": config_map("b")})
    assert "No apps found" in (await cli("list")).err
    assert (await cli("list", "-o", "json")).json == []
    team = {"labels": {"team": world.home}}
    a = await world.app(name="a", source={"path": "a"}, metadata=team)
    with_password = world.repo.url.replace("//", "//me:swordfish@")
    b = await world.app(name="b", source={"path": "b", "repoURL": with_password}, automated=None)
    await a.synced()
    await b.refresh()
    assert [line.split() for line in (await cli("list")).out.splitlines()] == [
        ["NAME", "SYNC", "HEALTH", "OPERATION", "REVISION", "DESTINATION", "NOTES"],
        [a.name, "Synced", "Healthy", "Succeeded", revision[:7], world.namespace],
        [b.name, "OutOfSync", "Missing", "-", revision[:7], world.namespace],
    ]
    assert (await cli("list", "-A", "-l", f"team={world.home}", "-o", "name")).out == f"{world.home}/{a.name}\n"
    assert (await cli("list", "--project", "other", "-o", "name")).out == ""
    wide, as_json, as_yaml = [await cli("list", "-o", form) for form in ("wide", "json", "yaml")]
    assert f"{world.repo.url}//b@main" in wide.out
    assert yaml.safe_load(as_yaml.out) == as_json.json
    assert "swordfish" not in wide.out + as_json.out


async def test_get_shows_the_tree_down_to_pods_with_their_events(world, cli, monkeypatch):
    app = await world.app({"all.yaml": [config_map("settings"), workload("Deployment", "web", replicas=2)]})
    await app.synced()
    shown = (await cli("get", app)).out
    assert re.search(
        r"Deployment/web +Synced +Healthy +2/2 ready\n└─ ReplicaSet/web-\w+ +Healthy +2/2 ready\n"
        r"   ├─ Pod/web-\S+ +Healthy +Running, 1/1 ready\n   └─ Pod/web-",
        shown,
    )
    await eventually(lambda: world.kube.list("Event", world.namespace, fields="reason=ScalingReplicaSet"))
    report = (await cli("get", f"{world.home}/{app.name}", "--events", "-o", "json")).json
    assert report["operation"]["initiatedBy"] == "auto-sync"
    assert report["resources"][1]["children"][0]["children"][0]["images"] == ["web:1"]
    assert ("Deployment", "ScalingReplicaSet") in {(each["ref"]["kind"], each["reason"]) for each in report["events"]}

    assert "\x1b" not in shown
    assert "\x1b[32mHealthy" in (await cli("get", app, terminal=True)).out
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b" not in (await cli("get", app, terminal=True)).out

    reader = await cli.with_rights(home=(["get"], ["applications"]), namespace=(["get"], ["deployments"]))
    partial = await reader("get", app)
    assert re.search(r"Deployment/web +Synced +Healthy +2/2 ready\n$", partial.out)
    assert f"Cannot read Pod in {world.namespace}" in partial.err


async def test_mistakes_get_one_line_and_their_exit_code(world, cli):
    for command in ("get", "why", "history", "sync", "refresh", "terminate", "approve", "rollback"):
        assert (
            await cli(command, "nope", code=1)
        ).err == f"lockstep: there is no app nope in the namespace {world.home}\n"
    assert "there is no app nope" in (await cli("diff", "nope", code=2)).err
    assert "is not NAME or NAMESPACE/NAME" in (await cli("get", "a/b/c", code=2)).err
    assert "either the names of apps or --selector" in (await cli("sync", code=2)).err
    assert "does not exist yet" in (await cli("wait", "absent", "--timeout", "1ms", code=3)).err
    assert "has the labels a=b" in (await cli("wait", "-l", "a=b", code=1)).err
    nobody = await cli.with_rights()
    assert "cannot list" in (await nobody("list", "-w", code=1)).err


async def test_a_real_process_completes_names_watches_and_ends_quietly_when_its_pipe_closes(world, sandbox):
    app = await world.app({"a.yaml": config_map("a")}, automated=None)
    await app.refresh()
    env = os.environ | {"KUBECONFIG": str(sandbox.kubeconfig)}
    asking = {
        "_LOCKSTEP_COMPLETE": "complete_bash",
        "COMP_WORDS": f"lockstep why -n {world.home} ap",
        "COMP_CWORD": "4",
    }
    assert (await anyio.run_process(LOCKSTEP, env=env | asking)).stdout.decode().split() == [app.name]

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*LOCKSTEP, "list", "-w"], env=env | {"LOCKSTEP_NAMESPACE": world.home}, **pipes) as run:

        async def prints(text):
            assert await anyio.to_thread.run_sync(any, (text in line for line in run.stdout), abandon_on_cancel=True)

        try:
            await prints("OutOfSync")
            await app.sync()
            await prints("Succeeded")
            run.stdout.close()
            await app.push({"a.yaml": config_map("a", "2")})
            await eventually(lambda: run.poll() is not None)
            assert (run.returncode, run.stderr.read()) == (141, "")
        finally:
            run.kill()


@pytest.mark.parametrize("through_server", [False, True])
async def test_get_follows_an_app_until_it_is_deleted(world, cli, through_server):
    app = await world.app({"a.yaml": config_map("a")})
    await app.synced()
    async with open_site(world) as site:
        cli = cli.through(site, await site.user("reader", ["get"])) if through_server else cli
        async with cli.running("get", app, "-w", "--events", code=1) as run:
            await run.prints("ConfigMap/a")
            await run.prints("OperationCompleted")
            await app.push({"b.yaml": config_map("b")})
            await run.prints("ConfigMap/b")
            await app.delete()
    assert "has been deleted" in run.err


async def test_get_shows_what_an_operator_made_of_a_custom_resource(world, cli):
    crd = definition()
    app = await world.app({"all.yaml": [crd, widget(crd, "db")]})
    await app.synced()
    owner = await world.get(widget_kind(crd), "db")
    made = workload("StatefulSet", "db")
    reference = {"apiVersion": owner["apiVersion"], "kind": "Widget", "name": "db", "uid": owner["metadata"]["uid"]}
    made["metadata"]["ownerReferences"] = [reference]
    for each in (made, workload("StatefulSet", "unrelated")):
        await world.kube.create(each, world.namespace)
    await present(world, "Pod", "db-0")
    shown = (await cli("get", app)).out
    assert re.search(r"Widget/db .*\n└─ StatefulSet/db .*\n   └─ Pod/db-0 ", shown)
    assert "unrelated" not in shown
