"""A hook's result is its own: only the object that has its stamp can start or finish it."""

from cache.store import Unknown
from reconciler.model.health import HealthStatus
from reconciler.model.live import Live
from reconciler.model.objects import split_api_version
from reconciler.model.traits import Phase, stamp
from reconciler.sync.actions import Release
from reconciler.sync.moves import reaction_deadline
from reconciler.sync.plan import TaskId
from reconciler.sync.progress import Progress, Result, ResultCode, State
from reconciler.sync.snapshot import Snapshot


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


def _started(task: TaskId, live: Live, now: float) -> Result:
    version = split_api_version(live.api_version)[1]
    return Result(task, version, State.RUNNING, ResultCode.SYNCED, f"{live.key} created", hook=True, changed_at=now)


def _followed(result: Result, attempt: str, snapshot: Snapshot) -> Result:
    live = snapshot.lookup(result.id.key)
    if isinstance(live, Unknown):
        return result
    if live is None or task_of(live, attempt) != result.id:
        return result.ended(State.FAILED, "the hook is gone without a result, and is not run again")
    if live.health_failed or reaction_deadline(result, live, snapshot.now) is not None:
        return result
    if live.health is None or live.health.status == HealthStatus.HEALTHY:
        return result.ended(State.SUCCEEDED, live.health.message if live.health else "")
    if live.health.status in (HealthStatus.DEGRADED, HealthStatus.UNKNOWN):
        return result.ended(State.FAILED, live.health.message or f"the hook is {live.health.status}")
    if live.terminating:
        return result.ended(State.FAILED, "the hook was deleted before it finished")
    return result


def releases(progress: Progress | None, snapshot: Snapshot) -> list[Release]:
    """Every hook of the app whose finalizer protects no awaited result. The caller saves `progress` first."""
    awaited = {result.id.key for result in progress.running_hooks()} if progress else set()
    return [
        Release(live)
        for live in snapshot.present()
        # CRDs carry no tracking marks.
        if live.has_hook_finalizer and live.claimant in (snapshot.instance, "") and live.key not in awaited
    ]
