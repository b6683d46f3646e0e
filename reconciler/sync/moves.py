"""The next move for one task: a write, a wait, or a result."""

from dataclasses import dataclass, replace
from typing import TypeAlias

from cache.store import Unknown
from reconciler.model.conditions import some_of
from reconciler.model.health import HealthStatus
from reconciler.model.live import Live
from reconciler.model.objects import CRD, NAMESPACE, POD, GroupKind, ObjectKey
from reconciler.model.options import Options
from reconciler.model.pods import Selector
from reconciler.model.traits import DeletePolicy
from reconciler.sync.actions import Action, Apply, Delete, Prune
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


Move: TypeAlias = Action | Wait | Result


def hook_pod_selector(key: ObjectKey) -> Selector | None:
    label = _ONE_SHOT.get(key.group_kind)
    return Selector(((label, key.name),)) if label else None


def unknown_wait(key: ObjectKey, unknown: Unknown) -> Wait:
    return Wait(key, f"a current view of {key}: {unknown.reason}")


def gone_wait(live: Live) -> Wait:
    finalizers = f" (finalizers: {', '.join(live.finalizers)})" if live.finalizers else ""
    return Wait(live.key, f"the deletion of {live.key}{finalizers}")


def propagation_of(options: Options) -> str:
    return options.get("PrunePropagationPolicy", "foreground").capitalize()


def confirmation_wait(live: Live, option: str) -> Wait:
    reason = f"approval to delete {live.key}, which has {option}=confirm: run `lockstep approve`"
    return Wait(live.key, reason, holds_back_prunes=True)


def is_confirmed(snapshot: Snapshot, since: float) -> bool:
    return snapshot.approved_at is not None and snapshot.approved_at >= int(since)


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
        return _start_prune(task, live, plan, snapshot)
    if (task.api_version, task.key.kind) in snapshot.unserved:
        return _await_kind(task, progress, snapshot.now)
    if task.is_hook:
        return _start_hook(task, live, plan, progress, snapshot)
    return _start_apply(task, live, plan, progress, snapshot)


def _apply_options(task: Task, live: Live | None, plan: Plan) -> Options:
    values = dict(plan.options_of(task).values)
    for name in ("Replace", "Force"):
        if (live and live.traits.options.on(name)) or (name == "Force" and plan.force):
            values[name] = "true"
    if task.key.group_kind in (CRD, NAMESPACE):
        values.pop("Force", None)  # deleting one of these would take everything in it along
    return Options(values)


def _start_apply(task: Task, live: Live | None, plan: Plan, progress: Progress, snapshot: Snapshot) -> Move:
    options = _apply_options(task, live, plan)
    if live is None:
        return Apply(task, None, options)
    if live.terminating:
        return gone_wait(live)
    if progress.recreating.get(task.key) == live.uid:
        return Delete(live)
    always_written = (options.on("Replace") or options.on("Force")) and not options.on("ApplyOutOfSyncOnly")
    if task.key in snapshot.unchanged and not always_written:
        result = Result.of(task, State.RUNNING, ResultCode.SYNCED, f"{task.key} unchanged")
        # An earlier process may have changed it just before it crashed.
        return replace(result, changed_at=progress.resumed_at)
    return Apply(task, live, options)


def _await_kind(task: Task, progress: Progress, now: float) -> Move:
    kind = f"{task.key.kind} in {task.api_version}"
    if now < max(progress.stage_since, progress.resumed_at or 0, progress.applied_at) + KIND_ARRIVAL_LIMIT:
        # If the kind is misspelt, what is about to be pruned is the very object.
        return Wait(
            task.key, f"the cluster to serve {kind}, for {task.key}", now + _KIND_RECHECK, holds_back_prunes=True
        )
    return Result.of(task, State.FAILED, ResultCode.SYNC_FAILED, f"the cluster does not serve {kind}")


def _start_hook(task: Task, live: Live | None, plan: Plan, progress: Progress, snapshot: Snapshot) -> Move:
    """`live`, if there is one, is left over: an object with this task's stamp already has a result."""
    assert task.manifest
    options = Options({name: value for name, value in plan.options_of(task).values.items() if name != "Force"})
    stragglers = snapshot.stragglers.get(task.key)
    if live is None and not stragglers:
        return Apply(task, None, options)
    replaced = DeletePolicy.BEFORE_CREATION in task.manifest.traits.delete_policies or task.key.group_kind in _ONE_SHOT
    if live and not live.terminating and (not replaced or task.key in snapshot.spared):
        return Apply(task, live, options)
    wait = gone_wait(live) if live else Wait(task.key, f"the Pods of the old {task.key}: {some_of(stragglers or ())}")
    deadline = progress.stage_since + HOOK_DELETION_LIMIT
    if snapshot.now >= deadline:
        return Result.of(task, State.FAILED, ResultCode.SYNC_FAILED, overdue(wait, progress))
    if live and not live.terminating:
        return Delete(live)
    return replace(wait, until=deadline, holds_back_applies=True)


def overdue(wait: Wait, progress: Progress) -> str:
    trouble = progress.troubles.get(wait.key) if wait.key else None
    cause = f": {trouble.message}" if trouble else ""
    return f"gave up after {HOOK_DELETION_LIMIT // 60} minutes of waiting for {wait.reason}{cause}"


def prune_refusal(live: Live, options: Options, instance: str) -> str:
    """Why this object is to stay although the render does not have it, or ""."""
    if not live.belongs_to(instance) or not live.traits.ordinary:
        return f"it now belongs to {live.claimant}" if live.claimant not in ("", instance) else "it is no longer ours"
    return "Prune=false" if live.traits.options.over(options).off("Prune") else ""


def _start_prune(task: Task, live: Live | None, plan: Plan, snapshot: Snapshot) -> Move:
    if live is None or live.terminating:
        return Result.of(task, State.RUNNING, ResultCode.PRUNED, "pruned")
    if refusal := prune_refusal(live, plan.options, snapshot.instance):
        return Result.of(task, State.SUCCEEDED, ResultCode.PRUNE_SKIPPED, f"ignored ({refusal})")
    confirm = live.traits.options.over(plan.options).get("Prune") == "confirm"
    if confirm and not is_confirmed(snapshot, plan.run.started_at):
        return confirmation_wait(live, "Prune")
    return Prune(live, propagation_of(plan.options), task)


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
