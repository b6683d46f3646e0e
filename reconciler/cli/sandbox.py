import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from reconciler.sandbox.cluster import Sandbox

BinDir = Annotated[
    Path | None,
    typer.Option(
        help="A folder with your own etcd, kube-apiserver, kube-controller-manager, kubectl, helm, kustomize "
        "and redis-server, to use in place of the pinned ones."
    ),
]


def sandbox(
    bin_dir: BinDir = None,
    crds: Annotated[
        list[Path] | None, typer.Option(help="A file or folder of CRDs to install in place of Lockstep's. Repeatable.")
    ] = None,
) -> None:
    """Start a real local control plane with a simulated kubelet, Redis and a Git server."""
    import anyio

    from reconciler.cli.interrupts import until_interrupted
    from reconciler.sandbox.binaries import ensure_binaries
    from reconciler.sandbox.cluster import Sandbox
    from reconciler.sandbox.processes import supervise

    async def serve() -> None:
        async with Sandbox(await ensure_binaries(bin_dir), crd_files=crds or ()) as running:
            print(_welcome(running, running.git.create("apps").url), flush=True)
            await supervise(running.components)

    anyio.run(until_interrupted, serve)


def _welcome(running: "Sandbox", repository_url: str) -> str:
    return f"""The sandbox is up: real etcd, kube-apiserver and kube-controller-manager.
Its kubelet is simulated: Pods become Ready and Jobs finish, but it runs no containers.

  Kubeconfig  {running.kubeconfig}
  Redis       {running.redis_url}
  Git         {repository_url}  (empty; push to its branch main)
  Logs        {running.folder}/*.log

In another terminal:

  export KUBECONFIG={shlex.quote(str(running.kubeconfig))}
  export PATH={shlex.quote(str(running.binaries.folder))}:"$PATH"
  kubectl get nodes
  lockstep run --kubeconfig "$KUBECONFIG" --redis-url {running.redis_url}

Ctrl-C stops it and deletes all of its data."""
