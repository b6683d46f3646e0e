"""Follows the hooks of an attempt.

A hook is stamped with its attempt and phase, and only an object with that stamp can start or finish it. A finalizer
keeps the object until its result is saved. So a cache that still shows the last run's Job cannot finish this run's.
"""

from cache.store import Unknown
from reconciler.model.annotations import Phase, stamp
from reconciler.model.health import HealthStatus
from reconciler.model.live import Live
from reconciler.model.objects import split_api_version
from reconciler.sync.actions import RemoveFinalizer
from reconciler.sync.plan import TaskId
from reconciler.sync.progress import Progress, ResultCode, TaskResult, TaskState
from reconciler.sync.snapshot import Snapshot

REACTION_TIME = 2


def reaction_deadline(result: TaskResult, live: Live, now: float) -> float | None:
    """Until when the object's health may still be that of its earlier spec."""
    if live.reacts_unseen and result.changed_at is not None and now < result.changed_at + REACTION_TIME:
        return result.changed_at + REACTION_TIME
    return None


def task_of(live: Live, attempt: str) -> TaskId | None:
    """The task of this attempt that created the object, if one did."""
    if not live.stamp:
        return None
    return next((TaskId(phase, live.key) for phase in Phase if live.stamp == stamp(attempt, phase)), None)


def settle_hooks(progress: Progress, snapshot: Snapshot) -> Progress:
    """Notes the hooks that have started, also those whose start was never saved, and the ones that have ended."""
    started = {
        task: _started(task, live, snapshot.now)
        for live in snapshot.present()
        if (task := task_of(live, progress.attempt)) and task not in progress.results
    }
    progress = progress.with_results(started)
    followed = (_followed(result, progress.attempt, snapshot) for result in progress.running_hooks())
    return progress.with_results({result.id: result for result in followed if result.final})


def _started(task: TaskId, live: Live, now: float) -> TaskResult:
    version = split_api_version(live.api_version)[1]
    return TaskResult(
        task, version, TaskState.RUNNING, ResultCode.SYNCED, f"{live.key} created", hook=True, changed_at=now
    )


def _followed(result: TaskResult, attempt: str, snapshot: Snapshot) -> TaskResult:
    live = snapshot.lookup(result.id.key)
    if isinstance(live, Unknown):
        return result
    if live is None or task_of(live, attempt) != result.id:
        return result.ended(TaskState.FAILED, "the hook is gone without a result, and is not run again")
    if live.health_failed or reaction_deadline(result, live, snapshot.now) is not None:
        return result
    if live.health is None or live.health.status == HealthStatus.HEALTHY or not live.holds_wave:
        return result.ended(TaskState.SUCCEEDED, live.health.message if live.health else "")
    if live.health.status in (HealthStatus.DEGRADED, HealthStatus.UNKNOWN):
        return result.ended(TaskState.FAILED, live.health.message or f"the hook is {live.health.status}")
    if live.terminating:
        return result.ended(TaskState.FAILED, "the hook was deleted before it finished")
    return result


def releases(progress: Progress | None, snapshot: Snapshot) -> list[RemoveFinalizer]:
    """Every hook of the app whose finalizer protects no awaited result. The caller saves `progress` first."""
    awaited = {result.id.key for result in progress.running_hooks()} if progress else set()
    return [
        RemoveFinalizer(live)
        for live in snapshot.present()
        # CRDs carry no tracking marks.
        if live.has_hook_finalizer and live.tracked_by in (snapshot.instance, "") and live.key not in awaited
    ]


def has_finished(hook: Live) -> bool:
    running = (HealthStatus.PROGRESSING, HealthStatus.SUSPENDED)
    return not hook.health_failed and not (hook.health and hook.health.status in running)
