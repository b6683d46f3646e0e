"""`lockstep run` as a process."""

import os
import sys
from pathlib import Path

import pytest

from reconciler.cli.main import main
from tests.support.controller import config_map
from tests.support.syncing import hook
from tests.support.waiting import eventually


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    stat = Path(f"/proc/{pid}/stat")
    return not (stat.exists() and ") Z " in stat.read_text())


async def test_logs_are_json_with_app_and_attempt_and_sigterm_leaves_nothing_behind(fleet, tmp_path):
    world, pid_file = fleet.world, tmp_path / "pid"
    (tmp_path / "slow").mkdir()
    (tmp_path / "slow" / "plugin.yaml").write_text(
        "{apiVersion: argoproj.io/v1alpha1, kind: ConfigManagementPlugin, metadata: {name: slow},"
        f" spec: {{generate: {{command: [sh, -c, 'sleep 600 & echo $! > {pid_file}; wait']}}}}}}"
    )
    replica = fleet.launch(f"--plugins={tmp_path}", "--log-level=debug")
    replica.proxy.fail(503, path="/batch/v1/jobs$", count=1)
    app = await world.app({"all.yaml": [hook("first"), config_map("app")]})
    attempt = (await app.synced())["operationState"]["operation"]["info"][0]["value"]
    await world.app(name="slow", source={"plugin": {"name": "slow"}})
    child = int(await eventually(lambda: pid_file.exists() and pid_file.read_text()))
    assert list(replica.temp.iterdir())

    assert await replica.end() == 0
    await eventually(lambda: not is_running(child))
    assert not list(replica.temp.iterdir())
    assert all({"event", "level", "timestamp"} <= line.keys() for line in replica.logs())
    assert replica.logs()[-1]["event"] == "stopped"
    of_the_sync = [*replica.logs("apply"), *replica.logs("attempt ended")]
    assert len(of_the_sync) >= 3
    assert all(line["app"] == f"{world.home}/{app.name}" and line["attempt"] in attempt for line in of_the_sync)
    assert {line.get("app") for line in replica.logs("watch failed")} == {None}


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--shards=0", "--shards"),
        ("--shards=2 --no-leader-election", "shards need leader election"),
        ("--lease-duration=1500ms", "whole seconds"),
        ("--lease-duration=soon", "not a duration"),
        ("--listen=8082", "HOST:PORT"),
        ("--once", "needs --shadow"),
    ],
)
def test_a_bad_flag_is_one_line(flags, complaint, monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(sys, "argv", ["lockstep", "run", f"--kubeconfig={tmp_path / 'none'}", *flags.split()])
    with pytest.raises(SystemExit) as exited:
        main()
    (line,) = capsys.readouterr().err.splitlines()
    assert exited.value.code == 2
    assert complaint in line


async def test_what_keeps_it_from_starting_is_one_line(fleet, tmp_path):
    sandbox = fleet.world.kube.sandbox
    (tmp_path / "broken").write_text("clusters: [")
    closed = f"https://127.0.0.1:{sandbox.workspace.reserve_port()}"
    dead = sandbox.api_server.write_kubeconfig(tmp_path / "dead", url=closed)
    fleet.world.proxy.fail(404, path="/applications$")
    powerless = await fleet.world.kube.kubeconfig_for("nobody", fleet.world.namespace)
    cases = {
        "cannot connect": fleet.launch(f"--kubeconfig={dead}"),
        str(tmp_path / "broken"): fleet.launch(f"--kubeconfig={tmp_path / 'broken'}"),
        "the Redis URL is not valid": fleet.launch("--redis-url=redis://:hunter2@/x"),
        "no Application CRD: run `lockstep crds": fleet.launch(proxy=fleet.world.proxy),
        "cannot list applications": fleet.launch(f"--kubeconfig={powerless}"),
    }
    for complaint, replica in cases.items():
        assert await replica.exit_code() == 1
        (line,) = replica.output.read_text().splitlines()
        assert line.startswith("lockstep: ")
        assert complaint in line
        assert "hunter2" not in line
        assert not list(replica.temp.iterdir())
