"""Many small apps in one repository. `first_sync` deploys them, and the other phases work on what it left."""

import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

import anyio

from queues.tasks import for_each
from reconciler.loadtest.catalogue import Sizes
from reconciler.loadtest.controllers import read_metrics
from reconciler.loadtest.errors import LoadTestError
from reconciler.loadtest.results import Outcome
from reconciler.loadtest.trial import Trial
from reconciler.loadtest.watches import has_value, rolled_out, settled, settled_at
from reconciler.loadtest.workloads import TOOLS, App, Tool, unmanaged_pod, web_service

_APPS = 1000
_RENDERS = "lockstep_renders_total"  # directory renders start no tool, so only this shows them
_APPS_PER_NAMESPACE = 10
_FLOOR_WRITES = 32  # at once, as for Lockstep
_PAUSE = 0.1  # between samples, so that one does not queue behind the status writes of the last
_LINGER = 10  # for what a side loads only after it has compared its apps


async def first_sync(trial: Trial, outcome: Outcome) -> None:
    await deploy_fleet(trial, outcome, outcome.size("apps", trial.sizes.apps, _APPS))


async def directory(trial: Trial, outcome: Outcome) -> None:
    await deploy_fleet(trial, outcome, outcome.size("apps", trial.sizes.apps, _APPS), ("directory",))


async def kustomize(trial: Trial, outcome: Outcome) -> None:
    await deploy_fleet(trial, outcome, outcome.size("apps", trial.sizes.apps, 200), ("kustomize",))


async def small_fleet(trial: Trial, outcome: Outcome) -> None:
    await deploy_fleet(trial, outcome, outcome.size("apps", trial.sizes.apps, 100))
    outcome.figures = {f"first_sync_{name}": outcome.figures[name] for name in ("seconds", "peak_mib")}
    await _drift(trial, outcome, 20)


async def deploy_fleet(
    trial: Trial, outcome: Outcome, count: int, tools: tuple[Tool, ...] = TOOLS, prefix: str = ""
) -> None:
    outcome.size("pods_per_app", trial.sizes.pods_per_app, Sizes.pods_per_app)
    spaces = math.ceil(count / _APPS_PER_NAMESPACE)
    await for_each((f"{prefix}{number}" for number in range(spaces)), trial.namespaces.make)
    apps = []
    for index in range(count):
        name, namespace = trial.name(f"{prefix}app-{index:05}"), trial.name(f"{prefix}{index // _APPS_PER_NAMESPACE}")
        apps.append(App(name, namespace, web_service(name, trial.sizes.pods_per_app), tools[index % len(tools)]))
    await deploy(trial, outcome, apps)
    trial.fleet = apps


async def deploy(trial: Trial, outcome: Outcome, apps: list[App]) -> None:
    """From the creation of the first Application until all are Synced and Healthy."""
    await _time_commit(trial, outcome, apps, trial.create, _deploy_as_floor)


async def _time_commit(
    trial: Trial,
    outcome: Outcome,
    apps: list[App],
    trigger: Callable[[App], Awaitable[object]],
    as_floor: Callable[[Trial, list[App]], Awaitable[float]],
) -> None:
    revision = await trial.commit(*apps)
    async with trial.meter.measuring(outcome):
        began = time.monotonic()
        if trial.controller:
            await for_each(apps, trigger)
            ended = await trial.until_apps(apps, settled_at(revision), "synced", lengthy=True)
        else:
            ended = await as_floor(trial, apps)
        outcome.figures["seconds"] = ended - began
    await trial.verify(apps)


async def _deploy_as_floor(trial: Trial, apps: list[App]) -> float:
    """As for a controller, the applies overlap the creation of the Applications."""
    writes = [(obj, app.namespace) for app in apps for obj in app.objects()]
    create = partial(for_each, apps, trial.create)
    apply = partial(for_each, writes, lambda write: trial.floor_api.apply(*write), at_once=_FLOOR_WRITES)
    await for_each((create, apply), lambda work: work())
    deployments = [obj["metadata"]["name"] for obj, _ in writes if obj["kind"] == "Deployment"]
    await trial.finish(trial.deployments.expect(deployments, rolled_out), "rolled out", lengthy=True)
    return time.monotonic()


async def drift(trial: Trial, outcome: Outcome) -> None:
    await _drift(trial, outcome, 100)


async def _drift(trial: Trial, outcome: Outcome, usual_samples: int) -> None:
    """Each app drifts once at most, since self-heal backs off for each app."""
    apps = fleet_of(trial, outcome)
    apps = apps[: outcome.size("samples", min(trial.sizes.samples or usual_samples, len(apps)), usual_samples)]
    async with trial.meter.measuring(outcome):
        for app in apps:
            outcome.add_sample(await drift_once(trial, app))
            await anyio.sleep(_PAUSE)
    await trial.verify(apps)


async def drift_once(trial: Trial, app: App) -> float:
    began = time.monotonic()
    drifted = await trial.api.patch("ConfigMap", app.namespace, app.name, {"data": {"value": "drifted"}})
    healed = trial.config_maps.expect([app.name], lambda seen: seen.version > drifted and has_value(app.value)(seen))
    if not trial.controller:
        await _apply_config(trial, app)
    ended = await trial.finish(healed, "healed")
    if trial.controller:
        await trial.until_apps([app], settled, "synced")
    return ended - began


async def push(trial: Trial, outcome: Outcome) -> None:
    apps = fleet_of(trial, outcome)
    async with trial.meter.measuring(outcome):
        for sample in range(outcome.size("samples", trial.sizes.samples, 100)):
            index = sample % len(apps)
            app = apps[index] = apps[index].with_value(f"push-{sample}")
            revision = await trial.commit(app)
            began = time.monotonic()
            applied = trial.config_maps.expect([app.name], has_value(app.value))
            await (trial.refresh(app) if trial.controller else _apply_config(trial, app))
            # A poll may have come first, and then there is nothing to time.
            outcome.add_sample(max(0, await trial.finish(applied, "applied") - began))
            if trial.controller:
                await trial.until_apps([app], settled_at(revision), "synced")
            await anyio.sleep(_PAUSE)
    await trial.verify(apps)


async def _apply_config(trial: Trial, app: App) -> None:
    await trial.floor_api.apply(next(obj for obj in app.objects() if obj["kind"] == "ConfigMap"), app.namespace)


async def monorepo(trial: Trial, outcome: Outcome) -> None:
    """The commit touches a Helm app, whose render shows as a run of the tool."""
    apps = fleet_of(trial, outcome)
    index = min(TOOLS.index("helm"), len(apps) - 1)
    apps[index] = apps[index].with_value("monorepo")
    before = await read_metrics(trial.running.url)
    async with trial.meter.measuring(outcome):
        revision = await trial.commit(apps[index])
        began = time.monotonic()
        await for_each(apps, trial.refresh)
        ended = await trial.until_apps(apps, settled_at(revision), "at the commit", lengthy=True)
        outcome.figures["seconds"] = ended - began
    if _RENDERS in before:
        outcome.figures["renders"] = (await read_metrics(trial.running.url))[_RENDERS] - before[_RENDERS]
    await trial.verify(apps)


async def rollout(trial: Trial, outcome: Outcome) -> None:
    """Until every app is Healthy, which for Lockstep alone means that its old Pods have gone."""
    apps = fleet_of(trial, outcome)
    apps[:] = [replace(app, contents=web_service(app.name, trial.sizes.pods_per_app, release="2")) for app in apps]
    await _time_commit(trial, outcome, apps, trial.refresh, _roll_out_as_floor)


async def _roll_out_as_floor(trial: Trial, apps: list[App]) -> float:
    names = [app.name for app in apps]
    done = trial.deployments.expect(names, lambda seen: seen.metadata.generation > 1 and rolled_out(seen))
    await for_each(apps, lambda app: trial.floor_api.apply(app.objects()[-1], app.namespace), at_once=_FLOOR_WRITES)
    return await trial.finish(done, "rolled out", lengthy=True)


async def idle(trial: Trial, outcome: Outcome) -> None:
    apps = fleet_of(trial, outcome)
    seconds = outcome.size("seconds", trial.sizes.idle, 600)
    async with trial.meter.measuring(outcome):
        began = time.monotonic()
        await anyio.sleep(seconds)
        elapsed = time.monotonic() - began
    trial.running.check()
    outcome.figures["cpu_percent"] = 100 * outcome.figures["cpu_seconds"] / elapsed
    await trial.until_apps(apps, settled, "synced")


async def restart(trial: Trial, outcome: Outcome) -> None:
    apps = fleet_of(trial, outcome)
    before = await trial.verify(apps)
    await trial.running.stop()
    await _time_start(trial, outcome, apps, linger=0)
    after = await trial.verify(apps)
    outcome.figures["changed_objects"] = sum(after[key] != version for key, version in before.items())


async def memory(trial: Trial, outcome: Outcome) -> None:
    apps = fleet_of(trial, outcome)
    count = outcome.size("pods", trial.sizes.pods, 10_000)
    await trial.running.stop()
    namespace = await trial.namespaces.make("unmanaged")
    trial.say(f"creating {count:,} Pods")
    await for_each(range(count), lambda index: trial.api.create(unmanaged_pod(f"pod-{index:05}"), namespace))
    await _time_start(trial, outcome, apps, linger=_LINGER)
    outcome.figures["all_phases_peak_mib"] = trial.running.all_time_peak_mib
    await trial.verify(apps)


async def _time_start(trial: Trial, outcome: Outcome, apps: list[App], *, linger: float) -> None:
    """The old statuses are wiped first: a side that finds nothing changed would have nothing to show."""
    wipe = {"status": {"sync": {"status": "Unknown"}, "reconciledAt": None}}
    await for_each(apps, lambda app: trial.api.patch("Application", trial.home, app.name, wipe))
    await trial.until_apps(apps, lambda app: app.status.sync.status == "Unknown", "wiped")
    judged = trial.apps.expect([app.name for app in apps], settled)
    async with trial.meter.measuring(outcome):
        began = await trial.running.start()
        outcome.figures["seconds"] = await trial.finish(judged, "judged", lengthy=True) - began
        await anyio.sleep(linger)


def fleet_of(trial: Trial, outcome: Outcome) -> list[App]:
    if not trial.fleet:
        raise LoadTestError("the first sync did not finish")
    if "apps" not in outcome.sizes:
        outcome.size("apps", len(trial.fleet), _APPS)
    return trial.fleet
