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
from reconciler.sandbox.controller import MALLOC
from reconciler.sandbox.processes import LOOPBACK, Component, Workspace, python_module, serves

_SAMPLING = 0.1
_GRACE_PERIOD = 15
_SETTINGS = ("LOCKSTEP_", "ARGOCD_", "ARGO_CD_", "REDIS", "WORKQUEUE_", "OTEL_")


@dataclass(frozen=True)
class Launch:
    """What the processes of either controller are started with."""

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
        self.url = f"http://{LOOPBACK}:{port}"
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
            await component.shut_down(_GRACE_PERIOD)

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

    async def keep_sampling(self) -> NoReturn:
        while True:
            self.cpu_seconds()
            await anyio.sleep(_SAMPLING)


async def read_metrics(url: str) -> dict[str, float]:
    """The metrics without labels of the controller at `url`."""
    try:
        async with aiohttp.request("GET", f"{url}/metrics") as reply:
            samples = re.findall(r"^(\w+) (\S+)$", await reply.text(), re.MULTILINE)
    except (aiohttp.ClientError, TimeoutError) as error:
        raise LoadTestError(f"cannot read the side's metrics: {error}") from None
    return {name: float(value) for name, value in samples}


def lockstep(launch: Launch, *flags: str) -> Controller:
    port = launch.workspace.reserve_port()
    command = python_module(
        "reconciler.cli",
        "run",
        f"--kubeconfig={launch.kubeconfig}",
        f"--namespace={launch.namespace}",
        f"--redis-url={launch.redis_url}",
        f"--listen={LOOPBACK}:{port}",
        *flags,
    )
    process = Component(launch.workspace, "lockstep", command, serves(port, "/readyz"), launch.environment(MALLOC))
    return Controller([process], port)
