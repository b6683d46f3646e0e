"""Where a run takes place: a fresh sandbox for each turn, one kind cluster, or the user's cluster."""

import json
import os
import re
import secrets
import shutil
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeAlias

import anyio

from reconciler.kube import crds
from reconciler.loadtest.errors import LoadTestError
from reconciler.loadtest.requests import AuditLog
from reconciler.sandbox.binaries import Binaries
from reconciler.sandbox.cluster import Sandbox
from reconciler.sandbox.processes import Workspace

_COMMAND_TIMEOUT = 900


@dataclass(frozen=True)
class Cluster:
    description: str
    kubeconfig: Path
    disposable: bool  # whether objects outside the run's own namespaces may be made
    sandbox: Sandbox | None = None
    audit: AuditLog | None = None


# Called once for each turn.
Clusters: TypeAlias = Callable[[], AbstractAsyncContextManager[Cluster]]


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


def sandboxes(binaries: Binaries, own_crds: Sequence[Path]) -> AbstractAsyncContextManager[Clusters]:
    return nullcontext(partial(_sandbox, binaries, own_crds))


@asynccontextmanager
async def _sandbox(binaries: Binaries, own_crds: Sequence[Path]) -> AsyncIterator[Cluster]:
    with Workspace() as workspace:
        audit = AuditLog(workspace.folder)
        async with Sandbox(binaries, crd_files=own_crds, api_server_flags=audit.api_server_flags()) as sandbox:
            yield Cluster("the sandbox", sandbox.kubeconfig, True, sandbox, audit)


def named_cluster(kubeconfig: Path) -> AbstractAsyncContextManager[Clusters]:
    return nullcontext(lambda: nullcontext(Cluster("a cluster named by --kubeconfig", kubeconfig, False)))


@asynccontextmanager
async def kind_cluster(binaries: Binaries, own_crds: Sequence[Path]) -> AsyncIterator[Clusters]:
    if not shutil.which("kind"):
        raise LoadTestError("--kind needs the program kind on the PATH, and Docker or Podman")
    with Workspace() as workspace:
        kubeconfig = workspace.folder / "kubeconfig"  # or kind would change the user's own
        which = [f"--name=lockstep-loadtest-{secrets.token_hex(3)}", f"--kubeconfig={kubeconfig}"]
        try:
            await command("kind", "create", "cluster", *which, "--wait=5m")
            if not own_crds:
                own_crds = [workspace.folder / "crds.json"]
                own_crds[0].write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": crds.manifests()}))
            options = [f"--kubeconfig={kubeconfig}", f"--cache-dir={workspace.folder / 'kubectl'}"]
            options += [f"--filename={path}" for path in own_crds]
            await command(binaries.kubectl, "apply", "--server-side", *options)
            await command(binaries.kubectl, "wait", "--for=condition=Established", "--timeout=2m", *options)
            yield lambda: nullcontext(Cluster("kind", kubeconfig, True))
        finally:
            with anyio.CancelScope(shield=True):
                await command("kind", "delete", "cluster", *which)


async def command(program: str | Path, *arguments: str | Path) -> bytes:
    """Its output. It has a session of its own, so that Ctrl-C does not cut a cleanup short."""
    what = f"{Path(program).name} {arguments[0]}"
    environment = os.environ | {"KUBECONFIG": os.devnull}
    with anyio.move_on_after(_COMMAND_TIMEOUT):
        done = await anyio.run_process([program, *arguments], check=False, env=environment, start_new_session=True)
        if done.returncode:
            raise LoadTestError(f"{what} failed: {' '.join(done.stderr.decode(errors='replace').split())[-600:]}")
        return done.stdout
    raise LoadTestError(f"{what} did not end within {_COMMAND_TIMEOUT} s")
