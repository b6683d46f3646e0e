"""Where a run takes place: a fresh sandbox for each trial, one kind cluster, or the user's cluster."""

import re
import secrets
import shutil
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import anyio

from reconciler.loadtest.errors import LoadTestError
from reconciler.loadtest.metering import AuditLog
from reconciler.sandbox.binaries import Binaries
from reconciler.sandbox.cluster import Sandbox
from reconciler.sandbox.git import GitServer
from reconciler.sandbox.kubectl import Kubectl
from reconciler.sandbox.processes import Workspace, run_program
from reconciler.sandbox.redis import RedisServer


@dataclass(frozen=True)
class Cluster:
    description: str
    kubeconfig: Path
    disposable: bool  # whether objects outside the run's own namespaces may be made
    sandbox: Sandbox | None = None
    audit: AuditLog | None = None


def crd_files(paths: Sequence[Path]) -> list[Path]:
    """A folder stands for those of its files that hold a CRD."""
    found = []
    for path in paths:
        files = sorted(file for file in path.iterdir() if file.is_file()) if path.is_dir() else [path]
        holders = [file for file in files if re.search(rb'kind"?: *"?CustomResourceDefinition', file.read_bytes())]
        if not holders:
            raise LoadTestError(f"{path} holds no CRD")
        found += holders
    return found


@asynccontextmanager
async def fresh_sandbox(binaries: Binaries, own_crds: Sequence[Path]) -> AsyncIterator[Cluster]:
    with Workspace() as workspace:
        audit = AuditLog(workspace.folder)
        async with Sandbox(binaries, crd_files=own_crds, api_server_flags=audit.api_server_flags()) as sandbox:
            yield Cluster("the sandbox", sandbox.kubeconfig, True, sandbox, audit)


@asynccontextmanager
async def kind_cluster(binaries: Binaries, own_crds: Sequence[Path]) -> AsyncIterator[Cluster]:
    if not shutil.which("kind"):
        raise LoadTestError("--kind needs the program kind on the PATH, and Docker or Podman")
    with Workspace() as workspace:
        kubeconfig = workspace.folder / "kubeconfig"  # or kind would change the user's own
        which = [f"--name=lockstep-loadtest-{secrets.token_hex(3)}", f"--kubeconfig={kubeconfig}"]
        try:
            await run_program("kind", "create", "cluster", *which, "--wait=5m")
            kubectl = Kubectl(binaries.kubectl, kubeconfig, f"--cache-dir={workspace.folder / 'kubectl'}")
            await kubectl.wait_until_established(await kubectl.install_crds(own_crds))
            yield Cluster("kind", kubeconfig, True)
        finally:
            with anyio.CancelScope(shield=True):
                await run_program("kind", "delete", "cluster", *which)


async def start_git_and_redis(workspace: Workspace, binaries: Binaries) -> tuple[GitServer, RedisServer]:
    """For where there is no sandbox to provide them."""
    git, redis = GitServer(workspace), RedisServer(workspace, binaries.redis_server)
    await git.start()
    await redis.start()
    return git, redis
