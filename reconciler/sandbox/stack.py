"""The sandbox, split into the services of docker-compose.yml. Each runs until it is cancelled, and keeps nothing."""

import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import anyio
from anyio.abc import SocketStream

from queues.tasks import background_tasks
from reconciler.sandbox import samples
from reconciler.sandbox.binaries import ensure_binaries
from reconciler.sandbox.cluster import CONTROL_NAMESPACE, Sandbox
from reconciler.sandbox.errors import SandboxError
from reconciler.sandbox.git import GitServer
from reconciler.sandbox.kubectl import Kubectl
from reconciler.sandbox.manifests import account_with_role
from reconciler.sandbox.processes import LOOPBACK, Workspace, supervise

_RULES = [{"apiGroups": ["argoproj.io"], "resources": ["applications"], "verbs": ["*"]}]
_VISITOR = account_with_role("visitor", CONTROL_NAMESPACE, "Role", _RULES)  # its token opens the dashboard
_IN_CONTROL_NAMESPACE = f"--namespace={CONTROL_NAMESPACE}"
_HUNG_UP = (OSError, anyio.BrokenResourceError)


async def control_plane(host: str, port: int, kubeconfig: Path, repo_url: str, bin_dir: Path | None) -> None:
    draft = _draft_of(kubeconfig)
    async with Sandbox(await ensure_binaries(bin_dir)) as sandbox, _published(sandbox.api_server.url, host, port):
        for spare in (sandbox.redis, sandbox.git):  # the stack has services of its own for these
            await spare.stop()
        sandbox.api_server.write_kubeconfig(draft, url=f"https://{LOOPBACK}:{port}")
        await sandbox.kubectl_for(draft, _IN_CONTROL_NAMESPACE).apply([*_VISITOR, *samples.applications(repo_url)])
        draft.rename(kubeconfig)
        print(f"The cluster is at https://{LOOPBACK}:{port}. Its kubelet is simulated.", flush=True)
        await supervise(sandbox.components)


async def attach(content: str, kubeconfig: Path, repo_url: str) -> None:
    if not (program := shutil.which("kubectl")):
        raise SandboxError("kubectl is not installed")
    if "server" not in content:  # kubectl would try its default address
        raise SandboxError("KIND_KUBECONFIG must hold the text of a kubeconfig, not its path")
    (draft := _draft_of(kubeconfig)).write_text(content)
    kubectl = Kubectl(Path(program), draft, _IN_CONTROL_NAMESPACE)
    await kubectl.wait_until_established(await kubectl.install_crds(namespace=CONTROL_NAMESPACE))
    await kubectl.apply([*_VISITOR, *samples.applications(repo_url)])
    draft.rename(kubeconfig)
    print("The cluster has the CRDs and the sample Applications.", flush=True)
    await anyio.sleep_forever()


async def git(host: str, port: int, webhook: str) -> None:
    with Workspace() as workspace:
        server = GitServer(workspace)
        repository = server.create("apps")
        repository.commit(samples.files(), message="Add the sample apps")
        repository.set_webhook(webhook)
        await server.start()
        async with _published(server.url, host, port):
            print(f"The sample apps are in http://{LOOPBACK}:{port}/apps.git", flush=True)
            await supervise([server])


def _draft_of(kubeconfig: Path) -> Path:
    """The health check passes once the kubeconfig works, so that of an earlier run must go first."""
    draft = kubeconfig.with_suffix(".draft")
    try:
        kubeconfig.unlink(missing_ok=True)
        draft.touch(mode=0o600)
    except OSError as error:
        raise SandboxError(f"cannot write {kubeconfig}: {error.strerror}") from None
    return draft


@asynccontextmanager
async def _published(url: str, host: str, port: int) -> AsyncIterator[None]:
    """Forwards to the server at `url`. That has a random port on loopback, which Docker cannot publish."""
    try:
        listener = await anyio.create_tcp_listener(local_host=host, local_port=port)
    except OSError as error:
        raise SandboxError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    async with listener, background_tasks() as tasks:
        tasks.start_soon(listener.serve, partial(_relay, urlsplit(url).port or 0))
        yield


async def _relay(port: int, client: SocketStream) -> None:
    with suppress(*_HUNG_UP):
        async with client, await anyio.connect_tcp(LOOPBACK, port) as server, background_tasks() as tasks:
            tasks.start_soon(_copy, client, server)
            await _copy(server, client)


async def _copy(source: SocketStream, sink: SocketStream) -> None:
    with suppress(*_HUNG_UP):
        async for chunk in source:
            await sink.send(chunk)
    with suppress(*_HUNG_UP):
        await sink.send_eof()
