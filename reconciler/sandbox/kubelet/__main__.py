"""`python -m reconciler.sandbox.kubelet KUBECONFIG`"""

import sys
from pathlib import Path

import anyio

from reconciler.kube.client import KubeClient
from reconciler.kube.config import load_connection
from reconciler.sandbox.kubelet.driver import Kubelet


async def main(kubeconfig: Path) -> None:
    async with KubeClient(load_connection(kubeconfig)) as client:
        await Kubelet(client).run()


if __name__ == "__main__":
    anyio.run(main, Path(sys.argv[1]), backend_options={"use_uvloop": True})
