"""One step of a sync: a pure function of its plan, its progress and a snapshot.

A step goes to the first wave that is not finished, and gives each of its tasks a move: a write, a wait or a result.
The caller saves, writes, refreshes, and steps again. Since a step keeps nothing, a crash between any two writes loses
nothing either. A step cannot delete on its own: it asks for a verdict, and acts on a Permit.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TypeAlias

from cache.store import Unknown
from reconciler.deletion import authorize as deletion
from reconciler.deletion.authorize import Hold, Keep, Permit
from reconciler.deletion.evidence import Request
from reconciler.deletion.hold import Cause
from reconciler.deletion.reasons import Code, Reason
from reconciler.model.annotations import DeletePolicy, Phase
from reconciler.model.conditions import some_of
from reconciler.model.live import Live
from reconciler.model.objects import CRD, NAMESPACE
from reconciler.model.options import Options
from reconciler.model.pods import ONE_SHOT_KINDS
from reconciler.sync.actions import (
    Action,
    Apply,
    Decision,
    Delete,
    Disown,
    Ending,
    RemoveFinalizer,
    Wait,
    proceed,
    unknown_wait,
)
from reconciler.sync.hooks import has_finished, reaction_deadline, releases, settle_hooks, task_of
from reconciler.sync.plan import Plan, Task, TaskId, Wave
from reconciler.sync.progress import UNCHANGED, Progress, ResultCode, TaskResult, TaskState
from reconciler.sync.snapshot import Snapshot
from reconciler.sync.waves import Verdict, await_object, is_to_stay, still_awaited, undone

HOOK_DELETION_LIMIT = 300
KIND_ARRIVAL_LIMIT = 30
_KIND_RECHECK = 0.25

Move: TypeAlias = Action | Wait | TaskResult
Moves = list[Action | Wait]
_Removals = list[RemoveFinalizer | Delete | Wait]

SUCCESS = "successfully synced (all tasks run)"
TERMINATED = "Operation terminated"


def step(plan: Plan, progress: Progress, snapshot: Snapshot) -> Decision:
    assert progress.admitted
    progress = settle_hooks(progress, snapshot)
    if not progress.failure:
        progress, moves = run_waves(plan.waves, plan, progress, snapshot)
        if failure := describe_failures(progress.results.values()):
            progress = replace(progress, failure=failure)
        elif moves:
            return _go_on(progress, moves, snapshot)
        else:
            return _clean_up(progress, snapshot, DeletePolicy.SUCCEEDED)
    return _wind_down(plan, progress, snapshot)


def run_waves(waves: Sequence[Wave], plan: Plan, progress: Progress, snapshot: Snapshot) -> tuple[Progress, Moves]:
    """Goes on to the first wave that has something left to do or has failed, and gives its moves."""
    for index, wave in enumerate(waves):
        if not all(_is_final(progress, task.id) for task in wave.tasks):
            finished = waves[:index]
            if finished and progress.stage != wave.name and finished[-1].is_sync_phase and finished[-1].awaits_health:
                owed = *undone(finished, progress, snapshot), *still_awaited(finished, wave, plan, progress, snapshot)
                if owed:
                    return _follow_up(owed, plan, progress, snapshot)
            progress, moves = _run_wave(wave, plan, progress.at_stage(wave.name, snapshot.now), snapshot)
            if moves:
                again = undone(finished if wave.is_sync_phase else (), progress, snapshot)
                progress, more = _follow_up(list(again), plan, progress, snapshot)
                return progress, [*moves, *more]
        if any(progress.results[task.id].state == TaskState.FAILED for task in wave.tasks):
            break
    return progress, []


def _follow_up(
    verdicts: Sequence[Verdict], plan: Plan, progress: Progress, snapshot: Snapshot
) -> tuple[Progress, Moves]:
    """For objects of finished waves. Their results change only if they fail."""
    moves = [_start(each, plan, progress, snapshot) if isinstance(each, Task) else each for each in verdicts]
    results = {each.id: each for each in moves if isinstance(each, TaskResult) and each.final}
    return progress.with_results(results), [each for each in moves if not isinstance(each, TaskResult)]


def _is_final(progress: Progress, task: TaskId) -> bool:
    return task in progress.results and progress.results[task].final


def _run_wave(wave: Wave, plan: Plan, progress: Progress, snapshot: Snapshot) -> tuple[Progress, Moves]:
    moves: Moves = []
    if wave.awaits_health:  # all of its objects have to be well in one snapshot
        again = (progress.results[task.id] for task in wave.tasks if is_to_stay(task, progress))
        progress = progress.with_results({result.id: replace(result, state=TaskState.RUNNING) for result in again})
    undecided = [task for task in wave.tasks if not _is_final(progress, task.id)]
    while undecided:
        results = {}
        for task in undecided:
            move = _next_move(task, wave, plan, progress, snapshot)
            if isinstance(move, TaskResult):
                results[task.id] = move
            elif not (isinstance(move, Apply) and move.task is not task and move in moves):  # two may need one object
                moves.append(move)
        progress = progress.with_results(results)
        undecided = [task for task in undecided if task.id in results and not results[task.id].final]
    if any(awaits_running_hook(move, snapshot) for move in moves):
        progress = replace(progress, waited_until=math.inf)
    elif progress.waited_until == math.inf and not any(isinstance(move, Wait) and move.request for move in moves):
        progress = replace(progress, waited_until=snapshot.now)
    return progress, moves


def describe_failures(results: Iterable[TaskResult]) -> str:
    failed = [f"{result.id.key}: {result.message}" for result in results if result.state == TaskState.FAILED]
    return f"one or more tasks failed: {some_of(failed, 3)}" if failed else ""


def _go_on(progress: Progress, moves: Moves, snapshot: Snapshot) -> Decision:
    return proceed(progress, [*releases(progress, snapshot), *moves], snapshot.now)


def _wind_down(plan: Plan, progress: Progress, snapshot: Snapshot) -> Decision:
    if running := [result for result in progress.running_hooks() if result.id.phase != Phase.SYNC_FAIL]:
        return _go_on(progress, [hook_wait(result, snapshot) for result in running], snapshot)
    progress, moves = run_waves([plan.on_failure], plan, progress, snapshot)
    return _go_on(progress, moves, snapshot) if moves else _clean_up(progress, snapshot, DeletePolicy.FAILED)


def _clean_up(progress: Progress, snapshot: Snapshot, policy: DeletePolicy) -> Decision:
    """Ends the attempt once its hooks have lost their finalizers, and those with this policy are being deleted."""
    progress = progress.at_stage("clean-up of hooks", snapshot.now)
    moves: _Removals = [*releases(progress, snapshot)]
    for key in {result.id.key for result in progress.results.values() if result.hook}:
        live = snapshot.lookup(key)
        if isinstance(live, Unknown):
            moves.append(unknown_wait(key, live))
        elif live and policy in live.annotations.delete_policies and _is_removable(live, progress):
            moves += remove_hook(live, progress, snapshot)
    if not moves:
        ending = Ending.FAILED if progress.failure else Ending.SUCCEEDED
        return Decision(progress, ending=ending, summary=progress.failure or SUCCESS)
    return _within_limit(progress, moves, snapshot.now, progress.failure)


def _is_removable(live: Live, progress: Progress) -> bool:
    return bool(task_of(live, progress.attempt)) and not live.terminating


def _within_limit(progress: Progress, moves: _Removals, now: float, summary: str) -> Decision:
    deadline = progress.stage_since + HOOK_DELETION_LIMIT
    if now < deadline:
        decision = proceed(progress, moves, now)
        waits = tuple(replace(wait, until=wait.until or deadline) for wait in decision.waits)
        return replace(decision, waits=waits)
    wait = moves[0] if isinstance(moves[0], Wait) else gone_wait(moves[0].live)
    return Decision(progress, ending=Ending.FAILED, summary="; ".join(filter(None, (summary, overdue(wait, progress)))))


def stop(progress: Progress, snapshot: Snapshot, reason: str) -> Decision:
    """Deletes the hooks that still run, and ends the attempt. It needs no render, so it works with Git down."""
    progress = replace(settle_hooks(progress, snapshot), stopping=progress.stopping or reason)
    progress = progress.at_stage("termination", snapshot.now)
    running = progress.running_hooks()
    cut_short = (result.ended(TaskState.FAILED, "terminated before it finished") for result in running)
    progress = progress.with_results({result.id: result for result in cut_short})
    moves: _Removals = [*releases(progress, snapshot)]
    unreachable = []
    for result in progress.results.values():
        live = snapshot.lookup(result.id.key) if result.hook and result.state == TaskState.FAILED else None
        if isinstance(live, Unknown) and live.lasting:
            unreachable.append(result.id.key)
        elif isinstance(live, Unknown):
            moves.append(unknown_wait(result.id.key, live))
        elif live and _is_removable(live, progress) and not has_finished(live):
            moves += remove_hook(live, progress, snapshot)
    # A hook that was created just before a crash shows only once its kind has been listed.
    moves += [
        Wait(None, f"a current view of {scope.kind}") for scope, why in snapshot.unseen_kinds.items() if not why.lasting
    ]
    if moves:
        return _within_limit(progress, moves, snapshot.now, progress.stopping)
    note = f"; these hooks could not be reached and may still run: {some_of(unreachable)}" if unreachable else ""
    return Decision(progress, ending=Ending.FAILED, summary=progress.stopping + note)


def end_after_hooks(progress: Progress, snapshot: Snapshot, summary: str, ending: Ending = Ending.FAILED) -> Decision:
    """Ends an attempt that cannot go on, once the hooks that it started have finished."""
    progress = settle_hooks(progress, snapshot)
    waits: Moves = [hook_wait(result, snapshot) for result in progress.running_hooks()]
    return _go_on(progress, waits, snapshot) if waits else Decision(progress, ending=ending, summary=summary)


def gone_wait(live: Live) -> Wait:
    finalizers = f" (finalizers: {', '.join(live.finalizers)})" if live.finalizers else ""
    return Wait(live.key, f"the deletion of {live.key}{finalizers}")


def verdict_on(request: Request, progress: Progress, snapshot: Snapshot) -> Permit | Keep | Hold | Wait:
    """A step cannot decide a deletion. It asks by way of a Wait, and is run again with the verdict in its snapshot."""
    key, failure = request.live.key, progress.failures.get(request.live.key)
    if failure and snapshot.now < failure.retry_at:
        reason = f"another try to delete {key}: {failure.message}"
        return Wait(key, reason, failure.retry_at, holds_back_applies=request.cause != Cause.PRUNE)
    verdict = snapshot.verdicts.get(request.id, deletion.UNCHECKED)
    if isinstance(verdict, Hold) and (verdict.held.blocks_sync or request.cause == Cause.APP_DELETION):
        reason = f"approval to delete {key}, which is {deletion.hold_message(verdict.held)}: run `lockstep approve`"
        return Wait(key, reason, holds_back_applies=True, holds_back_prunes=True, request=request)
    if isinstance(verdict, deletion.Wait):
        reason = f"a safe moment to delete {key}: {failure.message if failure else verdict.reason}"
        return Wait(key, reason, holds_back_applies=True, request=request)
    return verdict


def remove_hook(live: Live, progress: Progress, snapshot: Snapshot) -> list[Delete | Wait]:
    """For a hook of this attempt that is no longer needed."""
    verdict = verdict_on(
        Request(live, Cause.HOOK_CLEANUP, predates_sync=live.created_at < int(progress.began)),
        progress,
        snapshot,
    )
    return [Delete(verdict)] if isinstance(verdict, Permit) else [verdict] if isinstance(verdict, Wait) else []


def _next_move(task: Task, wave: Wave, plan: Plan, progress: Progress, snapshot: Snapshot) -> Move:
    """For a task that has no final result."""
    result = progress.results.get(task.id)
    if result is not None and result.state == TaskState.RUNNING:
        if task.untracked or not (wave.awaits_health or task.is_hook):
            return result.ended(TaskState.SUCCEEDED)
        if task.manifest is None or task.is_hook:
            return _follow(task, result, snapshot)
        if not isinstance(verdict := await_object(task, wave, plan, progress, snapshot), Task):
            return verdict
        task = verdict
    return _start(task, plan, progress, snapshot)


def _start(task: Task, plan: Plan, progress: Progress, snapshot: Snapshot) -> Move:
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
        if (live and live.annotations.options.on(name)) or (name == "Force" and plan.force):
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
        result = TaskResult.of(task, TaskState.RUNNING, ResultCode.SYNCED, f"{task.key} {UNCHANGED}")
        # An earlier process may have changed it just before it crashed.
        return replace(result, changed_at=progress.resumed_at)
    return Apply(task, live, options)


def _make_room(task: Task, live: Live, progress: Progress, snapshot: Snapshot) -> Move:
    """For an object that can only be changed by deleting it and creating it anew."""
    match verdict_on(Request(live, Cause.RECREATE), progress, snapshot):
        case Permit() as permit:
            return Delete(permit)
        case Hold(held):
            return TaskResult.skipped(task, deletion.hold_message(held))
        case Keep(reason):
            return TaskResult.of(task, TaskState.FAILED, ResultCode.SYNC_FAILED, not_replaced(reason))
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
    return TaskResult.of(task, TaskState.FAILED, ResultCode.SYNC_FAILED, f"the cluster does not serve {kind}")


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
        return TaskResult.of(task, TaskState.FAILED, ResultCode.SYNC_FAILED, overdue(wait, progress))
    return replace(move, until=move.until or deadline) if isinstance(move, Wait) else move


def _replace_hook(task: Task, live: Live, options: Options, progress: Progress, snapshot: Snapshot) -> Move:
    assert task.manifest
    runs_once = task.key.group_kind in ONE_SHOT_KINDS
    policies = task.manifest.annotations.delete_policies
    is_replaced = runs_once or DeletePolicy.BEFORE_CREATION in policies
    # Once applied over, it would pass for our hook, and be cleaned up.
    is_at_risk = not live.annotations.hook and (DeletePolicy.SUCCEEDED in policies or DeletePolicy.FAILED in policies)
    if not (is_replaced or is_at_risk) and live.tracked_by in ("", snapshot.instance):
        return Apply(task, live, options)
    match verdict_on(Request(live, Cause.HOOK_REPLACEMENT), progress, snapshot):
        case Wait() as wait:
            return wait
        case Permit() as permit if is_replaced:
            return Delete(permit)
        case Keep(reason) if runs_once or is_at_risk or reason.code == Code.OTHER_APP:
            return TaskResult.of(task, TaskState.FAILED, ResultCode.SYNC_FAILED, not_replaced(reason))
    return Apply(task, live, options)


def awaits_running_hook(move: Move, snapshot: Snapshot) -> bool:
    verdict = snapshot.verdicts.get(move.request.id) if isinstance(move, Wait) and move.request else None
    return isinstance(verdict, deletion.Wait) and verdict.reason.code == Code.HOOK_RUNNING


def overdue(wait: Wait, progress: Progress) -> str:
    failure = progress.failures.get(wait.key) if wait.key else None
    cause = f": {failure.message}" if failure else ""
    return f"gave up after {HOOK_DELETION_LIMIT // 60} minutes of waiting for {wait.reason}{cause}"


def prune_request(live: Live, options: Options) -> Request:
    return Request(live, Cause.PRUNE, options.get("PrunePropagationPolicy", "foreground").capitalize())


def _start_prune(task: Task, live: Live | None, plan: Plan, progress: Progress, snapshot: Snapshot) -> Move:
    if live is None or live.terminating:
        return TaskResult.of(task, TaskState.RUNNING, ResultCode.PRUNED, "pruned")
    match verdict_on(prune_request(live, plan.options), progress, snapshot):
        case Permit() as permit:
            return Delete(permit, task)
        case Keep() as keep:
            return Disown(live, keep, task) if keep.disown else TaskResult.skipped(task, f"ignored ({keep.reason})")
        case Hold(held):
            return TaskResult.skipped(task, deletion.hold_message(held))
        case wait:
            return wait


def _follow(task: Task, result: TaskResult, snapshot: Snapshot) -> Move:
    """A prune or a hook that is under way."""
    live = snapshot.lookup(task.key)
    if isinstance(live, Unknown):
        return unknown_wait(task.key, live)
    if task.manifest is None:
        return gone_wait(live) if live and live.terminating else result.ended(TaskState.SUCCEEDED)
    return hook_wait(result, snapshot)


def hook_wait(result: TaskResult, snapshot: Snapshot) -> Wait:
    key = result.id.key
    live = snapshot.lookup(key)
    if isinstance(live, Unknown):
        return unknown_wait(key, live)
    until = reaction_deadline(result, live, snapshot.now) if live else None
    return Wait(key, f"the {result.id.phase} hook {key} to finish", until)
