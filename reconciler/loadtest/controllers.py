"""The processes of one side: starting, stopping and metering them."""

import os
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import aiohttp
import anyio

from reconciler.loadtest import usage
from reconciler.loadtest.errors import LoadTestError
from reconciler.sandbox.processes import LOOPBACK, Component, Probe, Workspace, answers, python_module

_SAMPLING = 0.1
_SHUTDOWN_PATIENCE = 15
_SETTINGS = ("LOCKSTEP_", "ARGOCD_", "ARGO_CD_", "REDIS", "WORKQUEUE_", "OTEL_")
_MALLOC = {"MALLOC_ARENA_MAX": "1", "MALLOC_MMAP_THRESHOLD_": "131072"}  # as in the image


@dataclass(frozen=True)
class Surroundings:
    """What every controller is given."""

    workspace: Workspace
    kubeconfig: Path
    namespace: str
    redis_url: str
    path: str

    def environment(self, extra: Mapping[str, str]) -> dict[str, str]:
        """The user's own settings for either controller stay out."""
        kept = {name: value for name, value in os.environ.items() if not name.startswith(_SETTINGS)}
        scratch = self.workspace.folder / "tmp"
        scratch.mkdir(exist_ok=True)
        return {**kept, "PATH": self.path, "TMPDIR": str(scratch), "KUBECONFIG": str(self.kubeconfig), **extra}


class Controller:
    """The last of `components` is the one that talks to the cluster, and answers /healthz on `port`."""

    def __init__(self, components: Sequence[Component], port: int) -> None:
        self.components = components
        self.port = port
        self.peak_mib = 0.0  # since it was last set to zero
        self.all_time_peak_mib = 0.0
        self._pids: list[int] = []
        self._cpu_seconds = 0.0
        self._cpu_of_earlier_runs = 0.0

    async def start(self) -> float:
        """Returns when it is ready, with the time at which the last component was launched."""
        for component in self.components:
            launched = time.monotonic()
            component.launch()
            self._pids.append(component.pid)
            await component.start()
        return launched

    async def stop(self) -> None:
        self._cpu_of_earlier_runs = self.cpu_seconds()
        self._pids = []
        for component in reversed(self.components):
            await component.shut_down(_SHUTDOWN_PATIENCE)

    def check(self) -> None:
        for component in self.components:
            component.check()

    def cpu_seconds(self) -> float:
        """Takes a sample, and returns the total so far."""
        now = usage.measure(self._pids)
        self.peak_mib = max(self.peak_mib, now.mib)
        self.all_time_peak_mib = max(self.all_time_peak_mib, now.mib)
        # A child that ends during a sample is missing from it, though not from the next.
        self._cpu_seconds = max(self._cpu_seconds, self._cpu_of_earlier_runs + now.cpu_seconds)
        return self._cpu_seconds

    async def counter(self, name: str) -> float | None:
        """A metric without labels, if the side has it."""
        try:
            async with aiohttp.request("GET", f"http://{LOOPBACK}:{self.port}/metrics") as reply:
                found = re.search(rf"^{name} (\S+)$", await reply.text(), re.MULTILINE)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise LoadTestError(f"cannot read the side's metrics: {error}") from None
        return float(found[1]) if found else None

    async def keep_sampling(self) -> NoReturn:
        while True:
            self.cpu_seconds()
            await anyio.sleep(_SAMPLING)


def serves(port: int, path: str) -> Probe:
    request = f"GET {path} HTTP/1.1\r\nHost: {LOOPBACK}\r\nConnection: close\r\n\r\n".encode()
    return lambda: answers(port, request, b"HTTP/1.1 200")


def lockstep(around: Surroundings) -> Controller:
    port = around.workspace.reserve_port()
    command = python_module(
        "reconciler.cli",
        "run",
        f"--kubeconfig={around.kubeconfig}",
        f"--namespace={around.namespace}",
        f"--redis-url={around.redis_url}",
        f"--listen={LOOPBACK}:{port}",
    )
    process = Component(around.workspace, "lockstep", command, serves(port, "/readyz"), around.environment(_MALLOC))
    return Controller([process], port)
