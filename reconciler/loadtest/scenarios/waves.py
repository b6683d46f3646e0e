"""Syncs of many steps. Each sample is the first sync of a new app that has been compared already."""

import time
from collections.abc import Callable, Sequence
from itertools import pairwise

from reconciler.loadtest.errors import LoadTestError
from reconciler.loadtest.results import Outcome
from reconciler.loadtest.trial import Trial
from reconciler.loadtest.watches import Seen, Wait, compared, completed, exists
from reconciler.loadtest.workloads import App, as_hook, config_waves, job
from reconciler.model.objects import Obj

_SAMPLES = 5


async def twenty_waves(trial: Trial, outcome: Outcome) -> None:
    await _time_syncs(trial, outcome, lambda name: config_waves(name, 20))


async def hook_waves(trial: Trial, outcome: Outcome) -> None:
    def contents(name: str) -> list[Obj]:
        return [
            as_hook(job(f"{name}-pre"), "PreSync"),
            *config_waves(name, 10),
            as_hook(job(f"{name}-post"), "PostSync"),
        ]

    await _time_syncs(trial, outcome, contents)


async def hook_release(trial: Trial, outcome: Outcome) -> None:
    """The Job runs for a moment, so that the side is already waiting when it ends."""

    def contents(name: str) -> list[Obj]:
        return [as_hook(job(f"{name}-pre", run_time="200ms"), "PreSync"), *config_waves(name, 1)]

    apps = await _prepare(trial, outcome, contents)
    async with trial.meter.measuring(outcome):
        for app in apps:
            _, (hook, wave) = await sync_in_order(trial, app)
            outcome.add_sample(max(0, wave - hook))


async def _time_syncs(trial: Trial, outcome: Outcome, contents: Callable[[str], Sequence[Obj]]) -> None:
    apps = await _prepare(trial, outcome, contents)
    async with trial.meter.measuring(outcome):
        for app in apps:
            seconds, _ = await sync_in_order(trial, app)
            outcome.add_sample(seconds)


async def _prepare(trial: Trial, outcome: Outcome, contents: Callable[[str], Sequence[Obj]]) -> list[App]:
    namespace = await trial.namespaces.make(outcome.scenario)
    count = outcome.size("samples", min(trial.sizes.samples or _SAMPLES, _SAMPLES), _SAMPLES)
    apps = [App(name := f"{namespace}-{index}", namespace, contents(name), automated=False) for index in range(count)]
    await create_apps(trial, *apps)
    return apps


async def create_apps(trial: Trial, *apps: App) -> None:
    """Commits and creates them, and waits for their first comparison with that commit."""
    revision = await trial.commit(*apps)
    if trial.controller:
        for app in apps:
            await trial.create(app)
            await trial.refresh(app)  # a side may remember where the branch was
        await trial.until_apps(apps, lambda seen: compared(seen) and seen.status.sync.revision == revision, "compared")


async def sync_in_order(trial: Trial, app: App) -> tuple[float, list[float]]:
    """How long the sync took, and when each step was seen done. The app's contents are one object for each step."""
    firsts: dict[str, Seen] = {}
    steps = [_expect_step(trial, obj, firsts) for obj in app.contents]
    began = time.monotonic()
    if trial.controller:
        ended = await until_succeeded(trial, app, await trial.request_sync(app))
    else:
        for obj, step in zip(app.objects(), steps, strict=True):
            await trial.floor_api.apply(obj, app.namespace)
            if obj["kind"] == "Job":
                await trial.finish(step, "done")
        ended = time.monotonic()
    times = [await trial.finish(step, "done") for step in steps]
    # All kinds here are stored in one etcd, so their versions tell the order of the writes.
    for before, after in pairwise(obj["metadata"]["name"] for obj in app.contents):
        if firsts[after].version < firsts[f"{before} done"].version:
            raise LoadTestError(f"wrong result: {after} was created before {before} was done")
    await trial.verify([app])
    return ended - began, times


def _expect_step(trial: Trial, obj: Obj, firsts: dict[str, Seen]) -> Wait:
    name = obj["metadata"]["name"]
    watch, test = (trial.jobs, completed) if obj["kind"] == "Job" else (trial.config_maps, exists)

    def is_done(seen: Seen) -> bool:
        firsts.setdefault(name, seen)
        firsts[f"{name} done"] = seen
        return test(seen)

    return watch.expect([name], is_done)


async def until_succeeded(trial: Trial, app: App, operation: Wait) -> float:
    ended = await trial.finish(operation, "synced")
    seen = trial.apps.get(app.name)
    if not seen or seen.status.operation_state.phase != "Succeeded":
        raise LoadTestError(f"the sync failed: {seen.describe() if seen else 'its Application is gone'}")
    return ended
