"""The compose files, without a container engine: their syntax, and each service's own command as a local process."""

import json
import os
import re
import shutil
import subprocess

import pytest
import yaml

from reconciler.sandbox.git import GitRepository
from reconciler.sandbox.processes import LOOPBACK, Workspace
from tests.support.containers import ROOT, Host
from tests.support.waiting import eventually

MAIN, KIND = "docker-compose.yml", "docker-compose.kind.yml"
HTTP, API, GIT, REDIS = 8082, 16443, 8418, 6379


def services_of(file):
    return yaml.safe_load(re.sub(r"\$\{\w+:-(\d+)\}", r"\1", (ROOT / file).read_text()))["services"]


def as_process(host, name, service):
    mounts = {volume.split(":")[1]: volume.split(":")[0] for volume in service.get("volumes", ())}
    process = host.container(name, service["command"], service.get("environment", {}), mounts)
    process.probe = service["healthcheck"]["test"][1:]
    return process


@pytest.mark.parametrize("files", [[MAIN], [MAIN, KIND]])
def test_compose_accepts_the_files_and_publishes_on_loopback_only(files, tmp_path):
    if not (program := shutil.which("docker-compose")):
        pytest.skip("docker-compose is not installed; `.venv/bin/python .ci/install_compose.py` installs it")
    command = [program, *(f"--file={file}" for file in files), "config", "--format=json"]
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "KIND_KUBECONFIG": "text"}
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    services = json.loads(done.stdout)["services"]
    ports = {(port["host_ip"], port["target"]) for service in services.values() for port in service.get("ports", ())}
    assert ports == {(LOOPBACK, HTTP), (LOOPBACK, API), (LOOPBACK, GIT)}
    written = {
        name: service["command"]
        for file in files
        for name, service in services_of(file).items()
        if "command" in service
    }
    assert {name: service["command"] for name, service in services.items()} == written
    build = services["network"]["build"]
    assert f" AS {build['target']}\n" in (ROOT / build["dockerfile"]).read_text()


@pytest.mark.slow
async def test_the_services_sync_the_sample_apps_and_follow_a_push(binaries, tmp_path):
    services = services_of(MAIN)
    del services["network"]  # it only sleeps
    with Workspace() as workspace:
        host = Host(workspace, binaries, [HTTP, API, GIT, REDIS])
        processes = {name: as_process(host, name, service) for name, service in services.items()}
        first = [processes[name] for name in services["lockstep"]["depends_on"]]
        assert len(first) == len(processes) - 1
        for process in first:
            process.launch()
        for process in (*first, processes["lockstep"]):
            await process.start()

        async def kubectl(*arguments):
            return (await processes["control-plane"].exec("kubectl", "--namespace=argocd", *arguments)).stdout.decode()

        async def all_synced(revision):
            apps = json.loads(await kubectl("get", "applications", "--output=json"))["items"]
            seen = [
                (a["status"]["sync"]["revision"], a["status"]["sync"]["status"], a["status"]["health"]["status"])
                for a in apps
            ]
            assert seen == [(revision, "Synced", "Healthy")] * 3
            return True

        clone = GitRepository(tmp_path, f"http://{LOOPBACK}:{host.ports[GIT]}/apps.git").clone(tmp_path / "apps")
        await eventually(lambda: all_synced(clone.git("rev-parse", "HEAD")))
        (clone.folder / "note.txt").write_text("The next poll is minutes away, so only the webhook can bring this.")
        pushed = clone.push("Add a note")
        await eventually(lambda: all_synced(pushed))
        code, body = await host.get(HTTP, "/api/v1/applications", (await kubectl("create", "token", "visitor")).strip())
        assert code == 200 and "status-page" in body

        # The override for kind, with this control plane in the place of kind's.
        await kubectl("delete", "serviceaccount", "visitor")
        override = services["control-plane"] | services_of(KIND)["control-plane"] | {"volumes": ["kind:/run/cluster"]}
        kubeconfig = (host.volume("cluster") / "kubeconfig").read_text()
        override["environment"] = {"KIND_KUBECONFIG": kubeconfig}
        await as_process(host, "attach", override).start()
        assert await kubectl("get", "serviceaccount", "visitor")

        for process in reversed(processes.values()):
            await process.shut_down(grace_period=60)
        assert not list(workspace.folder.glob("lockstep-*"))
