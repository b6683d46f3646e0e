"""Very many apps, and one very large app, each beside a tenth of its size."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from anyio.streams.buffered import BufferedByteReceiveStream

from reconciler.loadtest.errors import LoadTestError
from reconciler.loadtest.results import Outcome
from reconciler.loadtest.scenarios.fleet import deploy, deploy_fleet
from reconciler.loadtest.trial import Trial
from reconciler.loadtest.workloads import App, config_map
from reconciler.sandbox.processes import LOOPBACK, python_module

_LAST_REPLY = 10  # seconds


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
    if trial.controller is None:
        yield
        return
    port, pid = trial.controller.port, trial.controller.components[-1].pid
    command = python_module("reconciler.loadtest.probe", LOOPBACK, str(port), str(pid))
    # Ctrl-C does not reach a session of its own. The probe also ends with us, since its input does.
    async with await anyio.open_process(command, stderr=None, start_new_session=True) as probe:
        assert probe.stdin and probe.stdout
        lines = BufferedByteReceiveStream(probe.stdout)
        await _next_line(lines)
        try:
            yield
        finally:
            with anyio.move_on_after(_LAST_REPLY, shield=True):
                await probe.stdin.aclose()
                outcome.figures |= json.loads(await _next_line(lines))
                await probe.wait()
            if probe.returncode is None:
                probe.kill()
    if "longest_stall_ms" not in outcome.figures:
        raise LoadTestError(f"the side has not answered /healthz for {_LAST_REPLY} s")


async def _next_line(lines: BufferedByteReceiveStream) -> bytes:
    try:
        return await lines.receive_until(b"\n", 1000)
    except anyio.IncompleteRead:
        raise LoadTestError("the process that looks for stalls ended early") from None
