"""One step of an admitted attempt: a pure function of its plan, its progress and a snapshot."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from cache.store import Unknown
from reconciler.model.conditions import some_of
from reconciler.model.live import Live
from reconciler.model.traits import DeletePolicy, Phase
from reconciler.sync.actions import Action, Delete, Release
from reconciler.sync.decision import Decision, Ending, proceed
from reconciler.sync.hooks import releases, settle_hooks, task_of
from reconciler.sync.moves import (
    HOOK_DELETION_LIMIT,
    Wait,
    awaits_running_hook,
    gone_wait,
    hook_wait,
    next_move,
    overdue,
    remove_hook,
    unknown_wait,
)
from reconciler.sync.plan import Plan, TaskId, Wave
from reconciler.sync.progress import Progress, Result, State
from reconciler.sync.snapshot import Snapshot

Moves = list[Action | Wait]
_Removals = list[Release | Delete | Wait]

SUCCESS = "successfully synced (all tasks run)"
TERMINATED = "Operation terminated"
_CUT_SHORT = "terminated before it finished"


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
    for wave in waves:
        if not all(_is_final(progress, task.id) for task in wave.tasks):
            progress, moves = _run_wave(wave, plan, progress.at_stage(wave.name, snapshot.now), snapshot)
            if moves:
                return progress, moves
        if any(progress.results[task.id].state == State.FAILED for task in wave.tasks):
            break
    return progress, []


def _is_final(progress: Progress, task: TaskId) -> bool:
    return task in progress.results and progress.results[task].final


def _run_wave(wave: Wave, plan: Plan, progress: Progress, snapshot: Snapshot) -> tuple[Progress, Moves]:
    moves: Moves = []
    undecided = [task for task in wave.tasks if not _is_final(progress, task.id)]
    while undecided:
        results = {}
        for task in undecided:
            move = next_move(task, plan, progress, snapshot, awaits_health=wave.awaits_health)
            if isinstance(move, Result):
                results[task.id] = move
            else:
                moves.append(move)
        progress = progress.with_results(results)
        undecided = [task for task in undecided if task.id in results and not results[task.id].final]
    if any(awaits_running_hook(move, snapshot) for move in moves):
        progress = replace(progress, waited_until=math.inf)
    elif progress.waited_until == math.inf and not any(isinstance(move, Wait) and move.request for move in moves):
        progress = replace(progress, waited_until=snapshot.now)
    return progress, moves


def describe_failures(results: Iterable[Result]) -> str:
    failed = [f"{result.id.key}: {result.message}" for result in results if result.state == State.FAILED]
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
        elif live and policy in live.traits.delete_policies and _is_removable(live, progress):
            moves += remove_hook(live, progress, snapshot)
    if not moves:
        ending = Ending.FAILED if progress.failure else Ending.SUCCEEDED
        return Decision(progress, ending=ending, verdict=progress.failure or SUCCESS)
    return _within_limit(progress, moves, snapshot.now, progress.failure)


def _is_removable(live: Live, progress: Progress) -> bool:
    return bool(task_of(live, progress.attempt)) and not live.terminating


def _within_limit(progress: Progress, moves: _Removals, now: float, verdict: str) -> Decision:
    deadline = progress.stage_since + HOOK_DELETION_LIMIT
    if now < deadline:
        decision = proceed(progress, moves, now)
        waits = tuple(replace(wait, until=wait.until or deadline) for wait in decision.waits)
        return replace(decision, waits=waits)
    wait = moves[0] if isinstance(moves[0], Wait) else gone_wait(moves[0].live)
    return Decision(progress, ending=Ending.FAILED, verdict="; ".join(filter(None, (verdict, overdue(wait, progress)))))


def stop(progress: Progress, snapshot: Snapshot, reason: str) -> Decision:
    """Deletes the hooks that still run, and ends the attempt. It needs no render, so it works with Git down."""
    progress = replace(settle_hooks(progress, snapshot), stopping=progress.stopping or reason)
    progress = progress.at_stage("termination", snapshot.now)
    running = progress.running_hooks()
    progress = progress.with_results({result.id: result.ended(State.FAILED, _CUT_SHORT) for result in running})
    moves: _Removals = [*releases(progress, snapshot)]
    unreachable = []
    for result in progress.results.values():
        live = snapshot.lookup(result.id.key) if result.hook and result.message == _CUT_SHORT else None
        if isinstance(live, Unknown) and live.lasting:
            unreachable.append(result.id.key)
        elif isinstance(live, Unknown):
            moves.append(unknown_wait(result.id.key, live))
        elif live and _is_removable(live, progress):
            moves += remove_hook(live, progress, snapshot)
    # A hook that was created just before a crash shows only once its kind has been listed.
    moves += [Wait(None, f"a current view of {kind}") for kind, why in snapshot.blind_spots.items() if not why.lasting]
    if moves:
        return _within_limit(progress, moves, snapshot.now, progress.stopping)
    note = f"; these hooks could not be reached and may still run: {some_of(unreachable)}" if unreachable else ""
    return Decision(progress, ending=Ending.FAILED, verdict=progress.stopping + note)


def drain(progress: Progress, snapshot: Snapshot, verdict: str, ending: Ending = Ending.FAILED) -> Decision:
    """Ends an attempt that cannot go on, once the hooks that it started have finished."""
    progress = settle_hooks(progress, snapshot)
    waits: Moves = [hook_wait(result, snapshot) for result in progress.running_hooks()]
    return _go_on(progress, waits, snapshot) if waits else Decision(progress, ending=ending, verdict=verdict)
