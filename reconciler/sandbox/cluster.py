"""The whole sandbox: a control plane, a simulated kubelet, Redis and a Git server."""

import json
import shutil
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Self

import anyio
from anyio import to_thread

from reconciler.sandbox.binaries import Binaries
from reconciler.sandbox.controlplane import ApiServer, ControllerManager, Etcd
from reconciler.sandbox.errors import SandboxError
from reconciler.sandbox.git import GitServer
from reconciler.sandbox.kubectl import Kubectl
from reconciler.sandbox.kubelet import NODE_NAME
from reconciler.sandbox.processes import Component, Workspace, python_module
from reconciler.sandbox.redis import RedisServer

CONTROL_NAMESPACE = "argocd"
_AGGREGATED_DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"


class Sandbox(anyio.AsyncContextManagerMixin):
    """`async with Sandbox(await ensure_binaries()) as sandbox` starts it, and leaves nothing behind.

    Every part is a process of its own, so it keeps going whatever the caller's event loop does, and may be
    controlled from any loop. `crd_files` (files or folders) are installed in place of Lockstep's CRDs.
    """

    def __init__(self, binaries: Binaries, *, crd_files: Sequence[Path] = (), api_server_flags: Sequence[str] = ()):
        if missing := [str(path) for path in crd_files if not path.exists()]:
            raise SandboxError(f"no such CRD file: {', '.join(missing)}")
        self.binaries = binaries
        self._crd_files = crd_files
        self._api_server_flags = api_server_flags

    @asynccontextmanager
    async def __asynccontextmanager__(self) -> AsyncIterator[Self]:
        with Workspace() as workspace:
            self._create_components(workspace)
            await self._start()
            yield self

    @property
    def redis_url(self) -> str:
        return self.redis.url

    @property
    def components(self) -> tuple[Component, ...]:
        return self.etcd, self.api_server, self.controller_manager, self.kubelet, self.redis, self.git

    async def kubectl(self, *arguments: str | Path, stdin: str = "", kubeconfig: Path | None = None) -> str:
        """Runs kubectl against the sandbox, and returns its output."""
        return await self.kubectl_for(kubeconfig or self.kubeconfig).run(*arguments, stdin=stdin)

    def kubectl_for(self, kubeconfig: Path, *options: str) -> Kubectl:
        return Kubectl(self.binaries.kubectl, kubeconfig, f"--cache-dir={self.folder / 'kubectl'}", *options)

    async def back_up(self) -> Path:
        """A copy of etcd's data, for `restore`."""
        backup = Path(tempfile.mkdtemp(dir=self.folder)) / "etcd"
        self.etcd.pause()
        try:
            return await to_thread.run_sync(shutil.copytree, self.etcd.data, backup)
        finally:
            self.etcd.resume()

    async def restore(self, backup: Path) -> None:
        """With no bump of the revision, so versions go back. The control plane restarts, as Kubernetes advises."""
        parts = self.etcd, self.api_server, self.controller_manager, self.kubelet
        for component in reversed(parts):
            await component.stop()
        await to_thread.run_sync(shutil.rmtree, self.etcd.data)
        await anyio.Path(backup).rename(self.etcd.data)
        for component in parts:
            await component.start()

    def _create_components(self, workspace: Workspace) -> None:
        programs = self.binaries
        self.workspace = workspace
        self.folder = workspace.folder
        self.etcd = Etcd(workspace, programs.etcd)
        self.api_server = api = ApiServer(workspace, programs.kube_apiserver, self.etcd, self._api_server_flags)
        self.kubeconfig = api.write_kubeconfig(self.folder / "kubeconfig")
        self.controller_manager = ControllerManager(workspace, programs.kube_controller_manager, api, self.kubeconfig)
        kubelet = python_module("reconciler.sandbox.kubelet.driver", self.kubeconfig)
        self.kubelet = Component(workspace, "kubelet", kubelet, partial(api.has, f"/api/v1/nodes/{NODE_NAME}"))
        self.redis = RedisServer(workspace, programs.redis_server)
        self.git = GitServer(workspace)

    async def _start(self) -> None:
        await self.etcd.start()
        for component in (self.api_server, self.kubelet, self.redis, self.git):
            component.launch()
        await self.api_server.start()
        # The garbage collector looks for new kinds only every 30 s, so the CRDs come before it starts.
        names = await self.kubectl_for(self.kubeconfig).install_crds(self._crd_files, namespace=CONTROL_NAMESPACE)
        await self.api_server.wait_until(partial(self._serves, names), "serve the CRDs")
        for component in (self.controller_manager, self.kubelet, self.redis, self.git):
            await component.start()
        account = f"/api/v1/namespaces/{CONTROL_NAMESPACE}/serviceaccounts/default"
        await self.controller_manager.wait_until(partial(self.api_server.has, account), "start its controllers")

    async def _serves(self, crd_names: Sequence[str]) -> bool:
        discovery = json.loads(await self.api_server.get("/apis", _AGGREGATED_DISCOVERY) or "{}")
        return set(crd_names) <= {
            f"{resource['resource']}.{group['metadata']['name']}"
            for group in discovery.get("items", ())
            for version in group.get("versions", ())
            for resource in version.get("resources", ())
        }
