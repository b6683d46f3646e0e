"""The next move for one task: a write, a wait, or a result."""

from dataclasses import dataclass, replace
from typing import TypeAlias

from cache.store import Unknown
from reconciler.deletion import authorize as deletion
from reconciler.deletion.authorize import Hold, Keep, Permit
from reconciler.deletion.evidence import Request
from reconciler.deletion.hold import Cause
from reconciler.deletion.reasons import Code, Reason
from reconciler.model.conditions import some_of
from reconciler.model.health import HealthStatus
from reconciler.model.live import Live
from reconciler.model.objects import CRD, NAMESPACE, POD, GroupKind, ObjectKey
from reconciler.model.options import Options
from reconciler.model.pods import Selector
from reconciler.model.traits import DeletePolicy
from reconciler.sync.actions import Action, Apply, Delete, Disown
from reconciler.sync.plan import Plan, Task
from reconciler.sync.progress import Progress, Result, ResultCode, State
from reconciler.sync.snapshot import Snapshot

HOOK_DELETION_LIMIT = 300
REACTION_TIME = 2
KIND_ARRIVAL_LIMIT = 30
_KIND_RECHECK = 0.25

# Hooks that run once when created, with the label by which their Pods name them.
_ONE_SHOT = {
    GroupKind("batch", "Job"): "job-name",
    GroupKind("argoproj.io", "Workflow"): "workflows.argoproj.io/workflow",
    POD: "",
}


@dataclass(frozen=True)
class Wait:
    key: ObjectKey | None
    reason: str  # completes "waiting for ..."
    until: float | None = None  # when the answer may change with no event
    holds_back_applies: bool = False
    holds_back_prunes: bool = False
    request: Request | None = None  # a deletion that has no final verdict


Move: TypeAlias = Action | Wait | Result


def hook_pod_selector(key: ObjectKey) -> Selector | None:
    label = _ONE_SHOT.get(key.group_kind)
    return Selector(((label, key.name),)) if label else None


def unknown_wait(key: ObjectKey, unknown: Unknown) -> Wait:
    return Wait(key, f"a current view of {key}: {unknown.reason}")


def gone_wait(live: Live) -> Wait:
    finalizers = f" (finalizers: {', '.join(live.finalizers)})" if live.finalizers else ""
    return Wait(live.key, f"the deletion of {live.key}{finalizers}")


def verdict_on(request: Request, progress: Progress, snapshot: Snapshot) -> Permit | Keep | Hold | Wait:
    """A step cannot decide a deletion. It asks by way of a Wait, and is run again with the verdict in its snapshot."""
    key, trouble = request.live.key, progress.troubles.get(request.live.key)
    if trouble and snapshot.now < trouble.retry_at:
        reason = f"another try to delete {key}: {trouble.message}"
        return Wait(key, reason, trouble.retry_at, holds_back_applies=request.cause != Cause.PRUNE)
    verdict = snapshot.verdicts.get(request.id, deletion.UNCHECKED)
    if isinstance(verdict, Hold) and (verdict.held.blocks_sync or request.cause == Cause.APP_DELETION):
        reason = f"approval to delete {key}, which is {deletion.hold_message(verdict.held)}: run `lockstep approve`"
        return Wait(key, reason, holds_back_applies=True, holds_back_prunes=True, request=request)
    if isinstance(verdict, deletion.Wait):
        reason = f"a safe moment to delete {key}: {trouble.message if trouble else verdict.reason}"
        return Wait(key, reason, holds_back_applies=True, request=request)
    return verdict


def remove_hook(live: Live, progress: Progress, snapshot: Snapshot) -> list[Delete | Wait]:
    """For a hook of this attempt that is no longer needed."""
    verdict = verdict_on(Request(live, Cause.HOOK_CLEANUP), progress, snapshot)
    return [Delete(verdict)] if isinstance(verdict, Permit) else [verdict] if isinstance(verdict, Wait) else []


def next_move(task: Task, plan: Plan, progress: Progress, snapshot: Snapshot, *, awaits_health: bool) -> Move:
    """For a task that has no final result."""
    result = progress.results.get(task.id)
    if result is not None and result.state == State.RUNNING:
        if task.untracked or not (awaits_health or task.is_hook):
            return result.ended(State.SUCCEEDED)
        return _follow(task, result, snapshot)
    if task.untracked:
        return Apply(task, None, plan.options)
    live = snapshot.lookup(task.key)
    if isinstance(live, Unknown):
        return unknown_wait(task.key, live)
    if task.manifest is None:
        return _start_prune(task, live, plan, progress, snapshot)
    if (task.api_version, task.key.kind) in snapshot.unserved:
        return _await_kind(task, progress, snapshot.now)
    if task.is_hook:
        return _start_hook(task, live, plan, progress, snapshot)
    return _start_apply(task, live, plan, progress, snapshot)


def apply_options_of(task: Task, live: Live | None, plan: Plan) -> Options:
    values = dict(plan.options_of(task).values)
    for name in ("Replace", "Force"):
        if (live and live.traits.options.on(name)) or (name == "Force" and plan.force):
            values[name] = "true"
    if task.key.group_kind in (CRD, NAMESPACE):
        values.pop("Force", None)  # deleting one of these would take everything in it along
    return Options(values)


def _start_apply(task: Task, live: Live | None, plan: Plan, progress: Progress, snapshot: Snapshot) -> Move:
    options = apply_options_of(task, live, plan)
    if live is None:
        return Apply(task, None, options)
    if live.terminating:
        return gone_wait(live)
    if progress.recreating.get(task.key) == live.uid:
        return _make_room(task, live, progress, snapshot)
    always_written = (options.on("Replace") or options.on("Force")) and not options.on("ApplyOutOfSyncOnly")
    if task.key in snapshot.unchanged and not always_written:
        result = Result.of(task, State.RUNNING, ResultCode.SYNCED, f"{task.key} unchanged")
        # An earlier process may have changed it just before it crashed.
        return replace(result, changed_at=progress.resumed_at)
    return Apply(task, live, options)


def _make_room(task: Task, live: Live, progress: Progress, snapshot: Snapshot) -> Move:
    """For an object that can only be changed by deleting it and creating it anew."""
    match verdict_on(Request(live, Cause.RECREATE), progress, snapshot):
        case Permit() as permit:
            return Delete(permit)
        case Hold(held):
            return Result.skipped(task, deletion.hold_message(held))
        case Keep(reason):
            return Result.of(task, State.FAILED, ResultCode.SYNC_FAILED, not_replaced(reason))
        case wait:
            return wait


def not_replaced(reason: Reason) -> str:
    if reason.code == Code.OTHER_APP:
        return f"it is part of the app {reason.args[0]}, so it is not replaced"
    return f"it is not replaced, because {reason}"


def _await_kind(task: Task, progress: Progress, now: float) -> Move:
    kind = f"{task.key.kind} in {task.api_version}"
    if now < max(progress.stage_since, progress.resumed_at or 0, progress.applied_at) + KIND_ARRIVAL_LIMIT:
        return Wait(task.key, f"the cluster to serve {kind}, for {task.key}", now + _KIND_RECHECK)
    return Result.of(task, State.FAILED, ResultCode.SYNC_FAILED, f"the cluster does not serve {kind}")


def _start_hook(task: Task, live: Live | None, plan: Plan, progress: Progress, snapshot: Snapshot) -> Move:
    """`live`, if there is one, is left over: an object with this task's stamp already has a result."""
    assert task.manifest
    options = Options({name: value for name, value in plan.options_of(task).values.items() if name != "Force"})
    stragglers = snapshot.stragglers.get(task.key)
    if live is None and not stragglers:
        return Apply(task, None, options)
    wait = gone_wait(live) if live else Wait(task.key, f"the Pods of the old {task.key}: {some_of(stragglers or ())}")
    move: Move = replace(wait, holds_back_applies=True)
    if live and not live.terminating:
        move = _replace_hook(task, live, options, progress, snapshot)
    if not isinstance(move, Wait | Delete) or awaits_running_hook(move, snapshot):
        return move
    deadline = max(progress.stage_since, progress.waited_until) + HOOK_DELETION_LIMIT
    if isinstance(move, Wait) and move.request and move.request.id not in snapshot.verdicts:
        return move  # it may turn out to be running
    if snapshot.now >= deadline:
        return Result.of(task, State.FAILED, ResultCode.SYNC_FAILED, overdue(wait, progress))
    return replace(move, until=move.until or deadline) if isinstance(move, Wait) else move


def _replace_hook(task: Task, live: Live, options: Options, progress: Progress, snapshot: Snapshot) -> Move:
    assert task.manifest
    runs_once = task.key.group_kind in _ONE_SHOT
    is_replaced = runs_once or DeletePolicy.BEFORE_CREATION in task.manifest.traits.delete_policies
    if not is_replaced and live.claimant in ("", snapshot.instance):
        return Apply(task, live, options)
    match verdict_on(Request(live, Cause.HOOK_REPLACEMENT), progress, snapshot):
        case Wait() as wait:
            return wait
        case Permit() as permit if is_replaced:
            return Delete(permit)
        case Keep(reason) if runs_once or reason.code == Code.OTHER_APP:
            return Result.of(task, State.FAILED, ResultCode.SYNC_FAILED, not_replaced(reason))
    return Apply(task, live, options)


def awaits_running_hook(move: Move, snapshot: Snapshot) -> bool:
    verdict = snapshot.verdicts.get(move.request.id) if isinstance(move, Wait) and move.request else None
    return isinstance(verdict, deletion.Wait) and verdict.reason.code == Code.HOOK_RUNNING


def overdue(wait: Wait, progress: Progress) -> str:
    trouble = progress.troubles.get(wait.key) if wait.key else None
    cause = f": {trouble.message}" if trouble else ""
    return f"gave up after {HOOK_DELETION_LIMIT // 60} minutes of waiting for {wait.reason}{cause}"


def prune_request(live: Live, options: Options) -> Request:
    return Request(live, Cause.PRUNE, options.get("PrunePropagationPolicy", "foreground").capitalize())


def _start_prune(task: Task, live: Live | None, plan: Plan, progress: Progress, snapshot: Snapshot) -> Move:
    if live is None or live.terminating:
        return Result.of(task, State.RUNNING, ResultCode.PRUNED, "pruned")
    match verdict_on(prune_request(live, plan.options), progress, snapshot):
        case Permit() as permit:
            return Delete(permit, task)
        case Keep() as keep:
            return Disown(live, keep, task) if keep.disown else Result.skipped(task, f"ignored ({keep.reason})")
        case Hold(held):
            return Result.skipped(task, deletion.hold_message(held))
        case wait:
            return wait


def _follow(task: Task, result: Result, snapshot: Snapshot) -> Move:
    live = snapshot.lookup(task.key)
    if isinstance(live, Unknown):
        return unknown_wait(task.key, live)
    if task.manifest is None:
        return gone_wait(live) if live and live.terminating else result.ended(State.SUCCEEDED)
    if task.is_hook:
        return hook_wait(result, snapshot)
    if live is None:
        return result.ended(State.FAILED, "it was deleted before it became healthy")
    if (until := reaction_deadline(result, live, snapshot.now)) is not None:
        return Wait(task.key, f"the controller of {task.key} to react", until)
    if live.health is None or live.health.status == HealthStatus.HEALTHY:
        return result.ended(State.SUCCEEDED)
    if live.health.status == HealthStatus.DEGRADED:
        return result.ended(State.FAILED, live.health.message or "it is Degraded")
    return Wait(task.key, f"{task.key} to become healthy: {live.health.message or live.health.status}")


def hook_wait(result: Result, snapshot: Snapshot) -> Wait:
    key = result.id.key
    live = snapshot.lookup(key)
    if isinstance(live, Unknown):
        return unknown_wait(key, live)
    until = reaction_deadline(result, live, snapshot.now) if live else None
    return Wait(key, f"the {result.id.phase} hook {key} to finish", until)


def reaction_deadline(result: Result, live: Live, now: float) -> float | None:
    """Until when the object's health may still be that of its earlier spec."""
    if live.reacts_unseen and result.changed_at is not None and now < result.changed_at + REACTION_TIME:
        return result.changed_at + REACTION_TIME
    return None
