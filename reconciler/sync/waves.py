"""Decides when an applied object lets its wave go on: once it is as its manifest says, and Healthy.

What drifts or vanishes meanwhile is applied again, so that PostSync cannot follow a rollout that was undone. And no
wave waits for something that only a later one can bring about.
"""

from collections.abc import Iterator, Sequence

from cache.store import Unknown
from reconciler.model.health import Health, HealthStatus
from reconciler.model.live import Live
from reconciler.model.pods import runs_to_completion
from reconciler.sync.actions import Wait, unknown_wait
from reconciler.sync.hooks import reaction_deadline
from reconciler.sync.plan import Plan, Task, Wave
from reconciler.sync.progress import Progress, ResultCode, TaskResult, TaskState
from reconciler.sync.snapshot import Difference, Snapshot

MOST_REAPPLIES = 3
RECOVERY_TIME = 30
_NEEDED_TO_START = {"ConfigMap", "PersistentVolumeClaim", "PriorityClass", "Secret", "ServiceAccount"}

# A Task stands for applying that task.
Verdict = TaskResult | Wait | Task


def has_succeeded(task: Task, progress: Progress) -> bool:
    """Whether it is an ordinary object that was applied, and that is meant to stay as it is."""
    result = progress.results.get(task.id)
    if result is None or (result.state, result.code) != (TaskState.SUCCEEDED, ResultCode.SYNCED):
        return False
    return not (task.is_hook or task.untracked or runs_to_completion(task.key.group_kind))


def await_object(task: Task, wave: Wave, plan: Plan, progress: Progress, snapshot: Snapshot) -> Verdict:
    """For an ordinary object of the present wave that has been applied."""
    result, live = progress.results[task.id], snapshot.lookup(task.key)
    if isinstance(live, Unknown):
        return unknown_wait(task.key, live)
    runs_once = runs_to_completion(task.key.group_kind)
    may_reapply = not runs_once and progress.reapplied.get(task.key, 0) < MOST_REAPPLIES
    if live is None:
        return task if may_reapply else result.ended(TaskState.FAILED, "it was deleted before it became healthy")
    difference = None if runs_once else _difference(task, wave, snapshot)
    if isinstance(difference, Unknown):
        return unknown_wait(task.key, difference)
    if difference and may_reapply:
        return task
    # A controller that insists on another value is left to it, unless that makes other Pods than Git's.
    if difference == Difference.OTHER and _has_pods(task):
        return result.ended(TaskState.FAILED, "others keep changing it; list their fields under ignoreDifferences")
    verdict = _by_health(task, result, live, progress, snapshot.now)
    if isinstance(verdict, Wait) or verdict.state == TaskState.FAILED:
        if needed := next(_yet_to_come(task, live, plan, progress, snapshot), None):
            # Pods keep their place in the order, and what they need comes early. Any other wait is put off.
            return needed if _has_pods(task) else result.ended(TaskState.SUCCEEDED)
    return verdict


def vanished(waves: Sequence[Wave], progress: Progress, snapshot: Snapshot) -> Iterator[Task]:
    """Of finished waves. Their objects are not compared, since a hook may have filled in a placeholder since."""
    for wave in waves:
        for task in wave.tasks:
            if snapshot.lookup(task.key) is None and has_succeeded(task, progress):
                if progress.reapplied.get(task.key, 0) < MOST_REAPPLIES:
                    yield task


def put_off_waits(
    waves: Sequence[Wave], plan: Plan, progress: Progress, snapshot: Snapshot
) -> Iterator[TaskResult | Wait]:
    """For the objects of finished waves that needed a later one, and now have what they need."""
    for wave in waves[:-1]:
        for task in wave.tasks:
            live = snapshot.lookup(task.key)
            if not (isinstance(live, Live) and has_succeeded(task, progress)):
                continue
            verdict = _by_health(task, progress.results[task.id], live, progress, snapshot.now)
            if isinstance(verdict, Wait) or verdict.state == TaskState.FAILED:
                was_put_off = task.key.group_kind in plan.desired.defined or plan.named_later(task)
                if was_put_off and not any(_yet_to_come(task, live, plan, progress, snapshot)):
                    yield verdict


def _has_pods(task: Task) -> bool:
    return bool(task.manifest and task.manifest.images)


def _difference(task: Task, wave: Wave, snapshot: Snapshot) -> Difference | Unknown | None:
    assert task.manifest
    found = snapshot.drifted.get(task.key)
    if isinstance(found, Unknown) and found.lasting:
        return None  # the app's status says why it cannot be compared
    is_autoscaled = found == Difference.REPLICAS and task.manifest.autoscaled
    may_be_placeholder = wave.has_hooks and not _has_pods(task)  # for a hook to fill in
    return None if is_autoscaled or may_be_placeholder else found


def _by_health(task: Task, result: TaskResult, live: Live, progress: Progress, now: float) -> TaskResult | Wait:
    if not live.holds_wave:
        return result.ended(TaskState.SUCCEEDED)
    health = live.health or Health(HealthStatus.HEALTHY)
    reason = f"{task.key} to become healthy: {health.message or health.status}"
    if health.status not in (HealthStatus.HEALTHY, HealthStatus.DEGRADED):
        return Wait(task.key, reason)
    if (until := reaction_deadline(result, live, now)) is not None:
        return Wait(task.key, f"the controller of {task.key} to react", until)
    if health.status == HealthStatus.HEALTHY:
        return result.ended(TaskState.SUCCEEDED)
    if live.may_recover and now < (until := max(result.changed_at or 0, progress.stage_since) + RECOVERY_TIME):
        return Wait(task.key, reason, until)
    return result.ended(TaskState.FAILED, health.message or "it is Degraded")


def _yet_to_come(task: Task, live: Live, plan: Plan, progress: Progress, snapshot: Snapshot) -> Iterator[Task]:
    """The objects of later waves that it needs, and that do not exist."""
    needed: Sequence[Task] = plan.named_later(task)
    if _has_pods(task):
        needed = [each for each in needed if each.key.kind in _NEEDED_TO_START]
    elif live.unreported and task.key.group_kind in plan.desired.defined:  # its operator may be among these
        needed = [*needed, *(each for each in plan.after(task) if _has_pods(each))]
    for each in needed:
        if each.id not in progress.results and snapshot.lookup(each.key) is None:
            yield each
