"""Very many apps, very large apps, and several workers."""

import json
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from anyio.streams.buffered import BufferedByteReceiveStream

from reconciler.loadtest import usage
from reconciler.loadtest.catalogue import WORKERS
from reconciler.loadtest.errors import LoadTestError
from reconciler.loadtest.results import Outcome
from reconciler.loadtest.scenarios.fleet import deploy, deploy_fleet
from reconciler.loadtest.trial import Trial
from reconciler.loadtest.workloads import App, config_map, dashboard, large_definition
from reconciler.sandbox.processes import LOOPBACK, python_module

_APPS_PER_NAMESPACE = 100
_LAST_REPLY = 10  # seconds


async def many_apps(trial: Trial, outcome: Outcome, *, divisor: int = 1) -> None:
    count = _share(outcome, "apps", trial.sizes.apps, 50_000, divisor)
    spaces = [await trial.namespaces.make(str(number)) for number in range(math.ceil(count / _APPS_PER_NAMESPACE))]
    names = (trial.name(f"app-{index:05}") for index in range(count))
    apps = [App(name, spaces[index // _APPS_PER_NAMESPACE], [config_map(name)]) for index, name in enumerate(names)]
    async with _watching_for_stalls(trial, outcome):
        await deploy(trial, outcome, apps)


async def workers(trial: Trial, outcome: Outcome) -> None:
    """What the busiest and the largest worker need for a fleet. Each has one shard.

    A smaller fleet goes first, so that connections and other costs of a worker itself do not count as the apps'.
    """
    count = WORKERS[outcome.scenario]

    async def has_spread() -> bool:
        return (
            len(
                {
                    lease["spec"].get("holderIdentity")
                    for lease in await trial.api.list("Lease", trial.home)
                    if "-shard-" in lease["metadata"]["name"]
                }
                - {"", None}
            )
            == count
        )

    await trial.poll(has_spread, "the workers have not shared the shards")
    pid = trial.running.components[-1].pid
    pids = usage.children_of(pid) if count > 1 else [pid]
    apps, warm_up = (
        outcome.size("apps", trial.sizes.apps, 1000),
        Outcome(outcome.scenario, outcome.side, outcome.repeat),
    )
    await deploy_fleet(trial, warm_up, math.ceil(apps / 5), ("directory",), "warm-")
    before = [usage.measure([each]) for each in pids]
    await deploy_fleet(trial, outcome, apps, ("directory",))
    pairs = list(zip(before, (usage.measure([each]) for each in pids), strict=True))
    outcome.figures["worker_cpu_seconds"] = max(new.cpu_seconds - old.cpu_seconds for old, new in pairs)
    outcome.figures["worker_mib"] = max(new.mib for _, new in pairs)
    outcome.figures["worker_growth_mib"] = max(new.mib - old.mib for old, new in pairs)


async def heavy_app(trial: Trial, outcome: Outcome) -> None:
    if not trial.cluster.disposable:
        raise LoadTestError("it installs CRDs, so it does not run on a cluster of yours")
    name = trial.name("heavy")
    definitions = [large_definition(f"{name}.example.com", number) for number in range(10)]
    dashboards = [dashboard(f"{name}-{number}") for number in range(outcome.size("objects", trial.sizes.objects, 40))]
    async with _watching_for_stalls(trial, outcome):
        await deploy(trial, outcome, [App(name, await trial.namespaces.make("heavy"), [*definitions, *dashboards])])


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
