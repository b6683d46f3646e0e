"""The whole sandbox: a control plane, a simulated kubelet, Redis and a Git server."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NoReturn, Self

import anyio

from reconciler.kube import crds
from reconciler.model.objects import Obj
from reconciler.sandbox.binaries import Binaries
from reconciler.sandbox.controlplane import ApiServer, ControllerManager, Etcd
from reconciler.sandbox.errors import SandboxError
from reconciler.sandbox.git import GitServer
from reconciler.sandbox.kubelet import NODE_NAME
from reconciler.sandbox.processes import Component, Workspace, python_module, run_with_input
from reconciler.sandbox.redis import RedisServer

CONTROL_NAMESPACE = "argocd"
_AGGREGATED_DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"


class Sandbox:
    """`async with Sandbox(await ensure_binaries()) as sandbox` starts it, and leaves nothing behind.

    Every part is a process of its own, so it keeps going whatever the caller's event loop does, and may be
    steered from any loop. `crd_files` (files or folders) are installed in place of Lockstep's CRDs.
    """

    def __init__(self, binaries: Binaries, *, crd_files: Sequence[Path] = (), api_server_flags: Sequence[str] = ()):
        if missing := [str(path) for path in crd_files if not path.exists()]:
            raise SandboxError(f"no such CRD file: {', '.join(missing)}")
        self.binaries = binaries
        self._crd_files = crd_files
        self._api_server_flags = api_server_flags

    async def __aenter__(self) -> Self:
        with ExitStack() as stack:
            self._lay_out(stack.enter_context(Workspace()))
            await self._start()
            self._cleanup = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def redis_url(self) -> str:
        return self.redis.url

    @property
    def components(self) -> tuple[Component, ...]:
        return self.etcd, self.api_server, self.controller_manager, self.kubelet, self.redis, self.git

    async def kubectl(self, *arguments: str | Path, stdin: str = "", kubeconfig: Path | None = None) -> str:
        """Runs kubectl against the sandbox, and returns its output."""
        options = [f"--kubeconfig={kubeconfig or self.kubeconfig}", f"--cache-dir={self.folder / 'kubectl'}"]
        command = [self.binaries.kubectl, *options, *arguments]
        result = await run_with_input(command, stdin)
        if result.returncode:
            raise SandboxError(f"kubectl failed: {' '.join(result.stderr.decode(errors='replace').split())}")
        return result.stdout.decode()

    async def supervise(self, *others: Component) -> NoReturn:
        """Waits for as long as no part dies by itself, and then says which did."""
        while True:
            for component in (*self.components, *others):
                component.check()
            await anyio.sleep(1)

    def _lay_out(self, workspace: Workspace) -> None:
        programs = self.binaries
        self.workspace = workspace
        self.folder = workspace.folder
        self.etcd = Etcd(workspace, programs.etcd)
        self.api_server = api = ApiServer(workspace, programs.kube_apiserver, self.etcd, self._api_server_flags)
        self.kubeconfig = api.write_kubeconfig(self.folder / "kubeconfig")
        self.controller_manager = ControllerManager(workspace, programs.kube_controller_manager, api, self.kubeconfig)
        kubelet = python_module("reconciler.sandbox.kubelet", self.kubeconfig)
        self.kubelet = Component(workspace, "kubelet", kubelet, partial(api.has, f"/api/v1/nodes/{NODE_NAME}"))
        self.redis = RedisServer(workspace, programs.redis_server)
        self.git = GitServer(workspace)

    async def _start(self) -> None:
        await self.etcd.start()
        for component in (self.api_server, self.kubelet, self.redis, self.git):
            component.launch()
        await self.api_server.start()
        # The garbage collector looks for new kinds only every 30 s, so the CRDs come before it starts.
        await self._install_crds()
        await self.kubectl("create", "namespace", CONTROL_NAMESPACE)
        for component in (self.controller_manager, self.kubelet, self.redis, self.git):
            await component.start()
        account = f"/api/v1/namespaces/{CONTROL_NAMESPACE}/serviceaccounts/default"
        await self.controller_manager.wait_until(partial(self.api_server.has, account), "start its controllers")

    async def _install_crds(self) -> None:
        files = [f"--filename={path}" for path in self._crd_files]
        own = "" if files else json.dumps({"apiVersion": "v1", "kind": "List", "items": crds.manifests()})
        options = ["--server-side", "--validate=false", "--output=name"]
        names = (await self.kubectl("apply", *options, *(files or ["--filename=-"]), stdin=own)).split()
        wanted = {name.partition("/")[2] for name in names if name.startswith("customresourcedefinition")}

        async def served() -> bool:
            return wanted <= _resources(json.loads(await self.api_server.get("/apis", _AGGREGATED_DISCOVERY) or "{}"))

        await self.api_server.wait_until(served, "serve the CRDs")


def _resources(discovery: Obj) -> set[str]:
    return {
        f"{resource['resource']}.{group['metadata']['name']}"
        for group in discovery.get("items", ())
        for version in group.get("versions", ())
        for resource in version.get("resources", ())
    }
