import json
import os
import subprocess
import sys

import pytest

from reconciler.cli.main import execute

STAND_IN_KIND = """#!/bin/sh
echo "$1 $2 $3" >> {calls}
if [ "$1" = create ]; then cp {kubeconfig} "${{4#--kubeconfig=}}"; fi
"""


def loadtest(*arguments, typed="", **environment):
    command = [sys.executable, "-m", "reconciler.cli", "loadtest", *map(str, arguments)]
    return subprocess.run(command, input=typed, capture_output=True, text=True, env=os.environ | environment)


def figures(folder):
    outcomes = json.loads((folder / "results.json").read_text())["outcomes"]
    return {outcome["scenario"]: outcome["figures"] for outcome in outcomes}


@pytest.mark.slow
def test_a_tiny_fleet_goes_through_its_phases(binaries, tmp_path):
    phases = ["drift", "push", "monorepo", "restart"]
    done = loadtest(*phases, "--apps=3", "--samples=1", "--side=lockstep", "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    found = figures(tmp_path)
    assert {name: each["managed_writes"] for name, each in found.items()} == {
        "first-sync": 15,
        "drift": 1,
        "push": 1,
        "monorepo": 1,
        "restart": 0,
    }
    assert found["first-sync"]["tool_runs"] == 2
    assert found["first-sync"]["peak_mib"] > 20
    assert found["monorepo"]["renders"] == 1
    assert done.stdout == (tmp_path / "results.md").read_text()


@pytest.mark.slow
def test_stalls_are_looked_for_while_a_large_app_syncs(binaries, tmp_path):
    done = loadtest("big-app-tenth", "--objects=20", "--side=lockstep", "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    found = figures(tmp_path)["big-app-tenth"]
    assert found["longest_stall_ms"] > 0
    assert {"longest_busy_ms", "stolen_seconds"} <= found.keys()


@pytest.mark.slow
async def test_a_kind_cluster_is_created_used_and_deleted(sandbox, kube, tmp_path):
    kind, calls = tmp_path / "kind", tmp_path / "calls"
    kind.write_text(STAND_IN_KIND.format(calls=calls, kubeconfig=sandbox.kubeconfig))
    kind.chmod(0o755)
    installed = [f"--crds={path}" for path in os.environ.get("LOCKSTEP_TEST_CRDS", "").split(os.pathsep) if path]
    arguments = ["directory", "--kind", "--apps=1", "--side=floor", *installed, "--out", tmp_path]
    done = loadtest(*arguments, PATH=f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    assert done.returncode == 0, done.stderr
    created, deleted = calls.read_text().splitlines()
    assert created.startswith("create cluster --name=lockstep-loadtest-")
    assert deleted == created.replace("create", "delete")
    assert "seconds" in figures(tmp_path)["directory"]
    assert not [each for each in await kube.list("Namespace") if each["metadata"]["name"].startswith("loadtest-")]


def test_a_named_cluster_gets_no_request_without_a_confirmation(fault_proxy):
    done = loadtest("--kubeconfig", fault_proxy.kubeconfig, typed="\n")
    assert done.returncode == 1
    assert fault_proxy.url in done.stderr
    assert "not confirmed" in done.stderr
    assert not fault_proxy.requests()


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (["nonsense"], "no scenario 'nonsense'"),
        (["--side=other"], "no side 'other'"),
        (["--side=peer"], "need --peer"),
        (["--peer", sys.executable], "--crds"),
        (["--crds", __file__], "holds no CRD"),
        (["faults", "--kind"], "sandbox only"),
        (["--kind", "--kubeconfig", __file__], "one of --kind and --kubeconfig"),
        (["--out", f"{__file__}/results"], "cannot write"),
    ],
)
def test_a_wrong_choice_is_named_before_anything_starts(arguments, problem, capsys):
    assert execute(["loadtest", *arguments]) == 1
    assert problem in capsys.readouterr().err
