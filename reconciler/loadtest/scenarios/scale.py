"""Very many apps, and one very large app, each beside a tenth of its size."""

import http.client
import threading
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

from anyio import to_thread

from queues.fanout import background_tasks
from reconciler.loadtest.results import Outcome
from reconciler.loadtest.scenarios.fleet import deploy, deploy_fleet
from reconciler.loadtest.trial import Trial
from reconciler.loadtest.workloads import App, config_map
from reconciler.sandbox.processes import LOOPBACK

_PROBE_EVERY = 0.025
_PROBE_TIMEOUT = 30


async def many_apps(trial: Trial, outcome: Outcome, *, divisor: int = 1) -> None:
    count = _share(outcome, "apps", trial.sizes.apps, 10_000, divisor)
    async with _watching_for_stalls(trial, outcome):
        await deploy_fleet(trial, outcome, count)


async def big_app(trial: Trial, outcome: Outcome, *, divisor: int = 1) -> None:
    count = _share(outcome, "objects", trial.sizes.objects, 5000, divisor)
    name = trial.name("big")
    app = App(name, await trial.namespaces.make("big"), [config_map(f"{name}-{index:05}") for index in range(count)])
    async with _watching_for_stalls(trial, outcome):
        await deploy(trial, outcome, [app])


def _share(outcome: Outcome, name: str, asked: int | None, full: int, divisor: int) -> int:
    return outcome.size(name, max(1, (asked or full) // divisor), full // divisor)


@asynccontextmanager
async def _watching_for_stalls(trial: Trial, outcome: Outcome) -> AsyncIterator[None]:
    """The probe has a thread of its own, so that it does not queue behind the work of our own event loop."""
    over = threading.Event()

    def probe(port: int) -> None:
        longest = 0.0
        with closing(http.client.HTTPConnection(LOOPBACK, port, timeout=_PROBE_TIMEOUT)) as connection:
            while not over.wait(_PROBE_EVERY):
                began = time.monotonic()
                try:
                    connection.request("GET", "/healthz")
                    connection.getresponse().read()
                except (OSError, http.client.HTTPException):
                    connection.close()
                longest = max(longest, time.monotonic() - began)
        outcome.figures["longest_stall_ms"] = longest * 1000

    async with background_tasks() as tasks:
        if trial.controller:
            tasks.start_soon(to_thread.run_sync, probe, trial.controller.port)
        try:
            yield
        finally:
            over.set()
