"""The real `lockstep run`, as a process of the sandbox."""

import os
from pathlib import Path

from reconciler.sandbox.cluster import Sandbox
from reconciler.sandbox.processes import LOOPBACK, Component, python_module, serves

MALLOC = {
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": "524288",
    "MALLOC_TRIM_THRESHOLD_": "1048576",
}  # as in the image


class Controller(Component):
    def __init__(
        self, sandbox: Sandbox, *more_flags: str, name: str = "lockstep", kubeconfig: Path | None = None, path: str = ""
    ) -> None:
        port = sandbox.workspace.reserve_port()
        self.url = f"http://{LOOPBACK}:{port}"
        flags = [
            f"--kubeconfig={kubeconfig or sandbox.kubeconfig}",
            f"--redis-url={sandbox.redis_url}",
            f"--listen={LOOPBACK}:{port}",
        ]
        command = python_module("reconciler.cli", "run", *flags, *more_flags, "--log-format=text")
        # The user's LOCKSTEP_ variables are meant for another cluster.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("LOCKSTEP_")}
        environment |= MALLOC | {
            "PATH": path or os.pathsep.join([str(sandbox.binaries.folder), *os.get_exec_path()]),
            "TMPDIR": str(sandbox.folder),
            "no_proxy": LOOPBACK,
        }
        super().__init__(sandbox.workspace, name, command, serves(port, "/readyz"), environment)
