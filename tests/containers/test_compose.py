"""`docker compose up`, as the docs show it."""

import json
import os
import socket
import uuid
from contextlib import ExitStack, contextmanager

import pytest

from reconciler.sandbox.git import GitRepository
from reconciler.sandbox.processes import LOOPBACK
from tests.support.containers import ROOT, run
from tests.support.waiting import eventually


@contextmanager
def stack(*files, **variables):
    with ExitStack() as listeners:
        free = [listeners.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(3)]
    ports = {f"STACK_{name}_PORT": str(port) for name, port in zip(("HTTP", "API", "GIT"), free, strict=True)}
    options = f"--project-name=lockstep-test-{uuid.uuid4().hex[:6]}", *(f"--file={file}" for file in files)

    def compose(*arguments):
        return run("docker", "compose", *options, *arguments, cwd=ROOT, env=os.environ | ports | variables)

    try:
        compose("up", "--wait", "--no-build")
        yield compose, f"http://{LOOPBACK}:{ports['STACK_GIT_PORT']}/apps.git"
    finally:
        print(compose("logs", "--tail=40"))
        compose("down", "--volumes")


@pytest.fixture(params=["its own", "kind"])
def cluster(request):
    """The compose files and the variables that choose it."""
    if request.param == "its own":
        return ["docker-compose.yml"], {}
    kubeconfig = run("kind", "get", "kubeconfig", f"--name={request.getfixturevalue('kind').name}", "--internal")
    return ["docker-compose.yml", "docker-compose.kind.yml"], {"KIND_KUBECONFIG": kubeconfig}


async def test_the_stack_deploys_the_sample_apps_and_follows_a_push(stack_image, cluster, tmp_path):
    files, variables = cluster
    with stack(*files, **variables) as (compose, url):

        def all_synced(revision):
            listed = compose("exec", "-T", "control-plane", "kubectl", "get", "applications", "-nargocd", "-ojson")
            statuses = [app["status"] for app in json.loads(listed)["items"]]
            seen = [(each["sync"]["revision"], each["sync"]["status"], each["health"]["status"]) for each in statuses]
            assert seen == [(revision, "Synced", "Healthy")] * 3
            return True

        clone = GitRepository(tmp_path, url).clone(tmp_path / "apps")
        await eventually(lambda: all_synced(clone.git("rev-parse", "HEAD")), timeout=300)
        (clone.folder / "note.txt").write_text("The next poll is minutes away, so only the webhook can bring this.")
        pushed = clone.push("Add a note")
        await eventually(lambda: all_synced(pushed))
        assert "status-page" in compose("exec", "-T", "lockstep", "lockstep", "list")
