"""Five ways in which a controller acts on a stale or partial view. Each records what the side does.

The figure `wrong` counts the checks that it failed, and the notes say what was seen.
"""

import json
from dataclasses import replace
from itertools import pairwise

import anyio

from queues.tasks import background_tasks
from reconciler.loadtest.proxy.control import Proxy
from reconciler.loadtest.results import Outcome
from reconciler.loadtest.scenarios.waves import create_apps, sync_in_order, until_succeeded
from reconciler.loadtest.trial import Trial
from reconciler.loadtest.watches import Seen, Wait, exists, has_value, settled
from reconciler.loadtest.workloads import App, as_hook, config_map, config_waves, deployment, job
from reconciler.model.objects import Obj
from reconciler.sandbox.manifests import manifest, with_metadata

_WINDOW = 12  # how long a fault lasts: several times the pause that the peer makes between waves
_RECOVERY = 60
_BEFORE_ANY_POLL = 100
_FOREIGN_FINALIZER = "example.com/never"


async def stale_hook(trial: Trial, outcome: Outcome) -> None:
    name = await trial.namespaces.make("stale-hook")

    def contents(**steering: str) -> list[Obj]:
        secret = _helm_hook(manifest("Secret", name), -2, "before-hook-creation,hook-succeeded")
        return [secret, _helm_hook(job(name, **steering), 20, "before-hook-creation"), config_map(name)]

    app = await _synced_once(trial, App(name, name, contents(), automated=False))
    revision = await trial.commit(replace(app, contents=contents(outcome="run"), value="2"))
    advanced = trial.config_maps.expect([name], has_value("2"))
    replaced = _expect_new_job(trial, name)
    with _proxy(trial).hold_events(path="/jobs$"):
        operation = await trial.request_sync(app, revision)
        early = await trial.ends_within(advanced, _WINDOW)
        when = "after" if replaced.pending else "while"
    await trial.ends_within(replaced, _RECOVERY)
    early = early or await trial.ends_within(advanced, _WINDOW / 2)
    _check(outcome, not early, f"the Sync phase {'ran before' if early else 'waited until'} the new Job ended")
    outcome.notes.append(f"the new Job was {'never made' if replaced.pending else f'made {when} its watch was held'}")
    kept = bool(await trial.api.list("Secret", name))
    _check(outcome, kept, f"the earlier hook, a Secret, was {'kept' if kept else 'deleted'} while the Job ran")
    for pod in await trial.api.list("Pod", name):
        finish = {"metadata": {"annotations": {"sandbox.lockstep/outcome": "succeed"}}}
        await trial.api.patch("Pod", name, pod["metadata"]["name"], finish)
    await _check_success(trial, outcome, app, operation, _RECOVERY, "once the Job had ended")


async def stuck_deletion(trial: Trial, outcome: Outcome) -> None:
    assert trial.cluster.sandbox
    name = await trial.namespaces.make("stuck-deletion")
    hook = _helm_hook(manifest("ServiceAccount", name), 0, "before-hook-creation")
    app = await _synced_once(trial, App(name, name, [hook, config_map(name)], automated=False))

    def deletes() -> int:
        return len(_proxy(trial).requests(method="DELETE", path=f"/serviceaccounts/{name}$", dry_run=False))

    before, collector = deletes(), trial.cluster.sandbox.controller_manager
    collector.pause()
    try:
        operation = await trial.request_sync(app)
        await _check_success(trial, outcome, app, operation, _WINDOW, "with the garbage collector frozen")
        _check(outcome, deletes() - before == 1, f"DELETEs of the old hook meanwhile: {deletes() - before}")
    finally:
        collector.resume()
    await trial.finish(operation, "synced")

    await trial.api.patch("ServiceAccount", name, name, {"metadata": {"finalizers": [_FOREIGN_FINALIZER]}})
    before, operation = deletes(), await trial.request_sync(app)
    await trial.ends_within(operation, _WINDOW)
    message = _app(trial, app).status.operation_state.message
    _check(outcome, _FOREIGN_FINALIZER in message, f'with a foreign finalizer on the old hook, it says "{message}"')
    _check(outcome, deletes() - before == 1, f"DELETEs of that hook: {deletes() - before}")
    await trial.api.patch("ServiceAccount", name, name, {"metadata": {"finalizers": None}})
    await _check_success(trial, outcome, app, operation, _RECOVERY, "once that finalizer was removed")


async def stalled_wave(trial: Trial, outcome: Outcome) -> None:
    """No timer is needed if every wave follows well within the time between two polls."""
    name = await trial.namespaces.make("stalled-wave")
    app = App(name, name, config_waves(name, 20), automated=False)
    others = [App(other := f"{name}-busy-{n}", name, [config_map(other)], automated=False) for n in range(30)]
    await create_apps(trial, app, *others)

    async def keep_busy() -> None:
        while True:
            for other in others:
                await trial.refresh(other)
            await anyio.sleep(0.5)

    with _proxy(trial).delay(0.1, method=("PATCH", "PUT"), path="/applications/"):
        async with background_tasks() as tasks:
            tasks.start_soon(keep_busy)
            with anyio.move_on_after(_BEFORE_ANY_POLL) as scope:
                seconds, times = await sync_in_order(trial, app)
    if scope.cancelled_caught:
        message = _app(trial, app).status.operation_state.message
        _check(outcome, False, f'after {_BEFORE_ANY_POLL} s the sync is still "{message}"')
        return
    gap = max(after - before for before, after in pairwise(times))
    outcome.figures |= {"seconds": seconds, "longest_gap_seconds": gap}
    _check(outcome, gap < _WINDOW, f"20 waves took {seconds:.1f} s, with at most {gap:.1f} s between two")


async def mass_prune(trial: Trial, outcome: Outcome) -> None:
    for case, kept in (("no", 0), ("partial", 3)):
        name = await trial.namespaces.make(f"{case}-output")
        app = App(name, name, [config_map(f"{name}-{index}") for index in range(12)], "kustomize")
        await create_apps(trial, app)
        await trial.until_apps([app], settled, "synced")
        before = await trial.verify([app])
        with trial.tools.kustomize_printing("\n---\n".join(map(json.dumps, app.objects()[:kept]))):
            await trial.refresh(app, "hard")
            await anyio.sleep(_WINDOW)
            left = [each for _, each in before if trial.config_maps.get(each)]
            conditions = "; ".join(f"{each.type}: {each.message}" for each in _app(trial, app).status.conditions)
        lost = len(before) - len(left)
        _check(outcome, not lost, f"with {case} output, {lost} of {len(before)} objects were deleted")
        _check(outcome, bool(conditions), f'its conditions: "{conditions[:300]}"' if conditions else "no condition")
        whole = trial.config_maps.expect([each for _, each in before], exists)
        calm = trial.apps.expect([name], lambda seen: settled(seen) and not seen.status.conditions)
        recovered = await trial.ends_within(whole, _RECOVERY) and await trial.ends_within(calm, _RECOVERY)
        _check(
            outcome, recovered, f"it {'recovered' if recovered else 'did not recover'} within {_RECOVERY} s, unaided"
        )


async def old_pods(trial: Trial, outcome: Outcome) -> None:
    name = await trial.namespaces.make("old-pods")

    def contents(release: str) -> list[Obj]:
        return [deployment(name, 3, release, shutdown_time=f"{_WINDOW}s"), as_hook(job(name), "PostSync")]

    app = await _synced_once(trial, App(name, name, contents("1"), automated=False))
    started = _expect_new_job(trial, name)
    operation = await trial.request_sync(app, await trial.commit(replace(app, contents=contents("2"))))
    await trial.finish(started, "hooks started")
    count = sum(pod["status"]["phase"] == "Running" for pod in await trial.api.list("Pod", name, labels="release=1"))
    _check(outcome, not count, f"{count} of 3 old Pods still ran when the PostSync Job was created")
    await _check_success(trial, outcome, app, operation, _RECOVERY, "in the end")


def _helm_hook(obj: Obj, weight: int, deletion: str) -> Obj:
    annotations = {"hook": "pre-install,pre-upgrade", "hook-weight": str(weight), "hook-delete-policy": deletion}
    return with_metadata(obj, "annotations", {f"helm.sh/{key}": value for key, value in annotations.items()})


def _expect_new_job(trial: Trial, name: str) -> Wait:
    old = trial.jobs.get(name)
    return trial.jobs.expect([name], lambda seen: old is None or seen.uid != old.uid)


async def _synced_once(trial: Trial, app: App) -> App:
    await create_apps(trial, app)
    await until_succeeded(trial, app, await trial.request_sync(app))
    await trial.meter.wait_until_idle()
    return app


async def _check_success(trial: Trial, outcome: Outcome, app: App, operation: Wait, within: float, when: str) -> None:
    ended = await trial.ends_within(operation, within)
    state = _app(trial, app).status.operation_state
    succeeded = ended and state.phase == "Succeeded"
    result = "succeeded" if succeeded else f'is {state.phase}: "{state.message}"'
    _check(outcome, succeeded, f"{when}, the sync {result}")


def _check(outcome: Outcome, right: bool, seen: str) -> None:
    outcome.figures["wrong"] = outcome.figures.get("wrong", 0) + (not right)
    outcome.notes.append(seen if right else f"WRONG: {seen}")


def _app(trial: Trial, app: App) -> Seen:
    seen = trial.apps.get(app.name)
    assert seen
    return seen


def _proxy(trial: Trial) -> Proxy:
    assert trial.proxy
    return trial.proxy
