"""Decides when an applied object lets its wave go on: once it is as its manifest says, and Healthy.

What drifts or vanishes meanwhile is applied again, so that PostSync cannot follow a rollout that was undone. And no
wave waits for something that only a later one can bring about.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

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
_OPERATOR_TIMEOUT = 60  # a running operator has reported by then
_INERT_KINDS = {"ConfigMap", "PersistentVolumeClaim", "PriorityClass", "Secret", "ServiceAccount", "StorageClass"}
_CONTESTED = "others keep changing it; list their fields under ignoreDifferences"

# A Task stands for applying that task.
Verdict = TaskResult | Wait | Task


def is_to_stay(task: Task, progress: Progress) -> bool:
    """Whether it is an ordinary object that has been applied and awaited, and that has no end of its own."""
    return _has_succeeded(task, progress) and not _runs_once(task) and not progress.results[task.id].once


def await_object(task: Task, wave: Wave, plan: Plan, progress: Progress, snapshot: Snapshot) -> Verdict:
    """For an ordinary object of the present wave that has been applied."""
    result, live = progress.results[task.id], snapshot.lookup(task.key)
    if isinstance(live, Unknown):
        return unknown_wait(task.key, live)
    may_reapply = not _runs_once(task) and _has_tries_left(task, progress)
    if live is None:
        return task if may_reapply else result.ended(TaskState.FAILED, "it was deleted before it became healthy")
    may_be_placeholder = wave.has_jobs and not _has_pods(task)  # for a Job or a hook to fill in
    difference = None if _runs_once(task) or may_be_placeholder else _difference(task, live, snapshot)
    if isinstance(difference, Unknown):
        return unknown_wait(task.key, difference)
    if difference and may_reapply:
        return task
    # A controller that insists on another value is left to it, unless that makes other Pods than Git's.
    if difference == Difference.OTHER and _has_pods(task):
        return result.ended(TaskState.FAILED, _CONTESTED)
    verdict = _by_health(task, result, live, progress, snapshot.now)
    return verdict if _is_success(verdict) else _unless_in_vain(verdict, task, live, plan, progress, snapshot)


def undone(waves: Sequence[Wave], progress: Progress, snapshot: Snapshot) -> Iterator[Task | TaskResult]:
    """Objects of finished waves that have vanished, and their workloads that have drifted.

    The rest is not compared, since a hook may have filled in a placeholder or scaled something since.
    """
    for wave in waves:
        for task in wave.tasks:
            has_drifted = snapshot.drifted.get(task.key) == Difference.OTHER and _has_pods(task)
            if (has_drifted or snapshot.lookup(task.key) is None) and is_to_stay(task, progress):
                if _has_tries_left(task, progress):
                    yield task
                elif has_drifted:
                    yield progress.results[task.id].ended(TaskState.FAILED, _CONTESTED)


def still_awaited(
    waves: Sequence[Wave], following: Wave, plan: Plan, progress: Progress, snapshot: Snapshot
) -> Iterator[TaskResult | Wait]:
    """Objects of finished waves that were applied again, or whose wait was put off. Before PostSync, all workloads."""
    for wave in waves:
        for task in wave.tasks:
            live = snapshot.lookup(task.key)
            if not (isinstance(live, Live) and _has_succeeded(task, progress)):
                continue
            if _is_success(verdict := _by_health(task, progress.results[task.id], live, progress, snapshot.now)):
                continue
            may_be_put_off = task.key.group_kind in plan.desired.defined or plan.named_later(task)
            if may_be_put_off or task.key in progress.reapplied or (_has_pods(task) and not following.is_sync_phase):
                if not any(_missing(_needs(task, live, plan), progress, snapshot)):
                    yield verdict


def _has_succeeded(task: Task, progress: Progress) -> bool:
    result = progress.results.get(task.id)
    is_ordinary = not (task.is_hook or task.untracked)
    return (
        is_ordinary and result is not None and (result.state, result.code) == (TaskState.SUCCEEDED, ResultCode.SYNCED)
    )


def _is_success(verdict: TaskResult | Wait) -> bool:
    return isinstance(verdict, TaskResult) and verdict.state == TaskState.SUCCEEDED


def _has_tries_left(task: Task, progress: Progress) -> bool:
    return progress.reapplied.get(task.key, 0) < MOST_REAPPLIES


def _runs_once(task: Task) -> bool:
    return runs_to_completion(task.key.group_kind)


def _has_pods(task: Task) -> bool:
    return bool(task.manifest and task.manifest.images)


def _difference(task: Task, live: Live, snapshot: Snapshot) -> Difference | Unknown | None:
    assert task.manifest
    found = snapshot.drifted.get(task.key)
    if isinstance(found, Unknown) and found.lasting:
        return None  # the app's status says why it cannot be compared
    return None if found == Difference.REPLICAS and (task.manifest.autoscaled or live.autoscaled) else found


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
        return replace(result, state=TaskState.SUCCEEDED, once=result.once or live.completed)
    if live.may_recover and now < (until := _awaited_since(result, progress) + RECOVERY_TIME):
        return Wait(task.key, reason, until)
    return result.ended(TaskState.FAILED, health.message or "it is Degraded")


def _awaited_since(result: TaskResult, progress: Progress) -> float:
    return max(result.changed_at or 0, progress.stage_since)


def _unless_in_vain(
    verdict: TaskResult | Wait, task: Task, live: Live, plan: Plan, progress: Progress, snapshot: Snapshot
) -> Verdict:
    """What it needs from a later wave comes early if that starts nothing. Otherwise its wait is put off."""
    result, named = progress.results[task.id], list(_missing(plan.named_later(task), progress, snapshot))
    if inert := next((each for each in named if each.key.kind in _INERT_KINDS), None):
        return inert
    if not any(_missing(_needs(task, live, plan), progress, snapshot)):
        return verdict
    if not named and isinstance(verdict, Wait):
        if snapshot.now < (until := _awaited_since(result, progress) + _OPERATOR_TIMEOUT):
            return replace(verdict, until=until)
    return result.ended(TaskState.SUCCEEDED)


def _needs(task: Task, live: Live, plan: Plan) -> Sequence[Task]:
    """Of later waves: what it names, and what may be its operator. A workload keeps its place in the order."""
    if _has_pods(task):
        return ()
    if not live.unreported or task.key.group_kind not in plan.desired.defined:
        return plan.named_later(task)
    workloads = [each for each in plan.tasks() if _has_pods(each) and not each.is_hook and not _runs_once(each)]
    are_all_later = all(each.position > task.position for each in workloads)
    return [*plan.named_later(task), *(workloads if are_all_later else ())]


def _missing(tasks: Sequence[Task], progress: Progress, snapshot: Snapshot) -> Iterator[Task]:
    return (each for each in tasks if each.id not in progress.results and snapshot.lookup(each.key) is None)
