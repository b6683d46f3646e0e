"""Each runs until it is cancelled, and keeps nothing afterwards."""

import json
import shutil
from pathlib import Path

import anyio

from reconciler.kube import crds
from reconciler.model.objects import Obj
from reconciler.sandbox import samples
from reconciler.sandbox.binaries import ensure_binaries
from reconciler.sandbox.cluster import CONTROL_NAMESPACE, Sandbox
from reconciler.sandbox.errors import SandboxError
from reconciler.sandbox.git import GitServer
from reconciler.sandbox.processes import LOOPBACK, Workspace, run_with_input
from reconciler.sandbox.stack.relay import published

_RBAC = "rbac.authorization.k8s.io"
# The account whose token opens the dashboard.
_VISITOR: list[Obj] = [
    {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "visitor"}},
    {
        "apiVersion": f"{_RBAC}/v1",
        "kind": "Role",
        "metadata": {"name": "visitor"},
        "rules": [{"apiGroups": ["argoproj.io"], "resources": ["applications"], "verbs": ["*"]}],
    },
    {
        "apiVersion": f"{_RBAC}/v1",
        "kind": "RoleBinding",
        "metadata": {"name": "visitor"},
        "roleRef": {"apiGroup": _RBAC, "kind": "Role", "name": "visitor"},
        "subjects": [{"kind": "ServiceAccount", "name": "visitor", "namespace": CONTROL_NAMESPACE}],
    },
]


async def control_plane(host: str, port: int, kubeconfig: Path, repo_url: str, bin_dir: Path | None) -> None:
    draft = _draft_of(kubeconfig)
    async with Sandbox(await ensure_binaries(bin_dir)) as sandbox, published(sandbox.api_server.url, host, port):
        for spare in (sandbox.redis, sandbox.git):  # the stack has services of its own for these
            await spare.stop()
        sandbox.api_server.write_kubeconfig(draft, url=f"https://{LOOPBACK}:{port}")
        await _add_samples(_Kubectl(sandbox.binaries.kubectl, draft), repo_url)
        draft.rename(kubeconfig)
        print(f"The cluster is at https://{LOOPBACK}:{port}. Its kubelet is simulated.", flush=True)
        await sandbox.supervise()


async def attach(content: str, kubeconfig: Path, repo_url: str) -> None:
    if not (program := shutil.which("kubectl")):
        raise SandboxError("kubectl is not installed")
    if "server" not in content:  # kubectl would try its default address
        raise SandboxError("KIND_KUBECONFIG must hold the text of a kubeconfig, not its path")
    (draft := _draft_of(kubeconfig)).write_text(content)
    kubectl = _Kubectl(Path(program), draft)
    definitions = crds.manifests()
    await kubectl.apply(
        [*definitions, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": CONTROL_NAMESPACE}}]
    )
    await kubectl.run("wait", "--for=condition=Established", "crd", *(crd["metadata"]["name"] for crd in definitions))
    await _add_samples(kubectl, repo_url)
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
        async with published(server.url, host, port):
            print(f"The sample apps are in http://{LOOPBACK}:{port}/apps.git", flush=True)
            while True:
                server.check()
                await anyio.sleep(1)


def _draft_of(kubeconfig: Path) -> Path:
    """The health check passes once the kubeconfig works, so that of an earlier run must go first."""
    draft = kubeconfig.with_suffix(".draft")
    try:
        kubeconfig.unlink(missing_ok=True)
        draft.touch(mode=0o600)
    except OSError as error:
        raise SandboxError(f"cannot write {kubeconfig}: {error.strerror}") from None
    return draft


class _Kubectl:
    def __init__(self, program: Path, kubeconfig: Path) -> None:
        self._command = [str(program), f"--kubeconfig={kubeconfig}", f"--namespace={CONTROL_NAMESPACE}"]

    async def apply(self, objects: list[Obj]) -> None:
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        await self.run("apply", "--server-side", "--force-conflicts", "--validate=false", "--filename=-", stdin=listed)

    async def run(self, *arguments: str, stdin: str = "") -> None:
        done = await run_with_input([*self._command, *arguments], stdin)
        if done.returncode:
            raise SandboxError(
                f"kubectl {arguments[0]} failed: {' '.join(done.stderr.decode(errors='replace').split())}"
            )


async def _add_samples(kubectl: _Kubectl, repo_url: str) -> None:
    await kubectl.apply([*_VISITOR, *samples.applications(repo_url)])
