"""Status updates of Pods that belong to no app, beside a fleet."""

from itertools import count

import anyio

from queues.tasks import background_tasks, for_each
from reconciler.loadtest.results import Outcome
from reconciler.loadtest.scenarios.fleet import drift_once, fleet_of
from reconciler.loadtest.trial import Trial
from reconciler.loadtest.workloads import unmanaged_pod

_PODS = 100
_SLOW_UPDATES, _SLOW_PAUSE = 500, 0.02
_WRITERS = 8  # enough to keep the API server busy
_DRIFTS = 20


async def pod_churn(trial: Trial, outcome: Outcome) -> None:
    """At a slow rate, where each event wakes the side, and then as fast as the API server takes them."""
    apps, namespace = fleet_of(trial, outcome), await trial.namespaces.make("churn")
    await for_each(range(_PODS), lambda index: trial.api.create(unmanaged_pod(f"pod-{index}"), namespace))
    numbers, sent = count(), 0

    async def update() -> None:
        nonlocal sent
        number = next(numbers)
        await trial.api.patch("Pod", namespace, f"pod-{number % _PODS}", {"status": {"message": str(number)}}, "status")
        sent += 1

    async def keep_updating() -> None:
        while True:
            await update()

    slow, fast = (Outcome(outcome.scenario, outcome.side, outcome.repeat) for _ in range(2))
    async with trial.meter.measuring(slow):
        for _ in range(_SLOW_UPDATES):
            await update()
            await anyio.sleep(_SLOW_PAUSE)
    outcome.figures["slow_us_per_update"] = slow.figures["cpu_seconds"] / sent * 1e6
    async with background_tasks() as writers:
        async with trial.meter.measuring(fast):
            began, sent = anyio.current_time(), 0
            for _ in range(_WRITERS):
                writers.start_soon(keep_updating)
            await anyio.sleep(_SLOW_UPDATES * _SLOW_PAUSE)
        outcome.figures["updates_per_second"] = sent / (anyio.current_time() - began)
        outcome.figures["fast_us_per_update"] = fast.figures["cpu_seconds"] / sent * 1e6
        # The last ones, since an app's second self-heal backs off.
        for app in apps[::-1][: outcome.size("samples", min(trial.sizes.samples or _DRIFTS, len(apps)), _DRIFTS)]:
            outcome.add_sample(await drift_once(trial, app))
