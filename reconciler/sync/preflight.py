"""The forecast of a sync: what it would create, change, run and prune, and what would make it fail.

A sync goes by its forecast before its first write. Dry runs, `lockstep diff`, `why` and shadow mode show the same one.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple, TypeAlias

from cache.store import Unknown
from reconciler.deletion import authorize as deletion
from reconciler.deletion.evidence import Request
from reconciler.deletion.hold import Cause, HeldObject, HeldSet
from reconciler.diff.desired import Desired
from reconciler.model.annotations import Phase
from reconciler.model.conditions import some_of
from reconciler.model.live import Live
from reconciler.model.objects import Obj, ObjectKey
from reconciler.model.operation import SyncRequest
from reconciler.model.options import Options
from reconciler.sync.actions import Decision, Ending, Wait, unknown_wait
from reconciler.sync.plan import Plan, Run, Task, TaskId, plan_sync
from reconciler.sync.progress import UNCHANGED, Progress, ResultCode, TaskResult, TaskState
from reconciler.sync.snapshot import Snapshot
from reconciler.sync.step import apply_options_of, prune_request

Verdicts: TypeAlias = Mapping[tuple[Cause, str], deletion.Verdict]


class Effect(StrEnum):
    CREATE = "created"
    UPDATE = "configured"
    NONE = UNCHANGED
    PRUNE = "pruned"
    KEEP = "ignored"
    HOLD = "held"


class Change(NamedTuple):
    task: Task
    effect: Effect
    why: str = ""  # an object that is gone from the render stays


@dataclass(frozen=True)
class Forecast:
    snapshot: Snapshot
    plan: Plan
    prunes: Sequence[Live]
    kept: Sequence[Change]  # gone from the render, but no prune is asked for
    problems: Mapping[TaskId, str]

    @cached_property
    def requests(self) -> list[Request]:
        return [prune_request(live, self.plan.options) for live in self.prunes if not live.terminating]

    def changes(self, verdicts: Verdicts) -> Iterator[Change]:
        """In the order of the sync."""
        judged = {request.live.key: verdicts.get(request.id) for request in self.requests}
        for task in (task for task in self.plan.tasks() if task.phase != Phase.SYNC_FAIL):
            match judged.get(task.key):
                case deletion.Keep(reason):
                    yield Change(task, Effect.KEEP, str(reason))
                case deletion.Hold(held):
                    yield Change(task, Effect.HOLD, next(held.sentences()))
                case _ if task.manifest is None:
                    yield Change(task, Effect.PRUNE)
                case _ if task.is_hook or self.snapshot.lookup(task.key) is None:
                    yield Change(task, Effect.CREATE)
                case _:
                    yield Change(task, Effect.NONE if task.key in self.snapshot.unchanged else Effect.UPDATE)
        yield from self.kept

    def to_validate(self) -> Iterator[Task]:
        """Everything that will change, except objects whose schema this very sync brings or changes."""
        unchanged = self.snapshot.unchanged
        for task in self.plan.tasks():
            crd = self.plan.desired.defined.get(task.key.group_kind)
            is_served = (task.api_version, task.key.kind) not in self.snapshot.unserved
            if task.manifest and is_served and (crd is None or crd in unchanged):
                if task.is_hook or task.key not in unchanged:
                    yield task

    def replacements(self) -> Iterator[tuple[Task, Request]]:
        """The objects of others that are in the way of a hook or of a recreate."""
        for task in self.plan.tasks():
            live = self.snapshot.lookup(task.key)
            if task.manifest and isinstance(live, Live) and live.tracked_by != self.snapshot.instance:
                options = apply_options_of(task, live, self.plan)
                if not live.terminating and (task.is_hook or (options.on("Replace") and options.on("Force"))):
                    yield task, Request(live, Cause.HOOK_REPLACEMENT if task.is_hook else Cause.RECREATE)


def forecast(
    desired: Desired,
    request: SyncRequest,
    run: Run,
    snapshot: Snapshot,
    namespace_metadata: Obj | None,
    refuse: Callable[[ObjectKey], str | None],
) -> Forecast:
    """`refuse` says why the app's project forbids an object."""
    options, prunes, kept = Options.parse(request.sync_options, of_app=True), [], []
    for live in sorted(snapshot.extras(desired), key=lambda live: live.key):
        why = deletion.mark_against_pruning(live.annotations, options) if request.prune else "requires pruning"
        if request.selects(live.key) and why:
            kept.append(
                Change(Task(live.key, live.api_version, Phase.SYNC, live.annotations.wave, None), Effect.KEEP, why)
            )
        elif request.selects(live.key):
            prunes.append(live)
    for key, version in snapshot.unseen.items():
        if request.prune and request.selects(key) and not desired.mentions(key):
            kept.append(
                Change(Task(key, version, Phase.SYNC, 0, None), Effect.KEEP, "it could not be seen when the sync began")
            )
    plan = plan_sync(desired, request, prunes, run, namespace_metadata)
    problems = {task.id: why for task in plan.tasks() if (why := refuse(task.key) or _objection(task, plan, snapshot))}
    return Forecast(snapshot, plan, prunes, kept, problems)


def _objection(task: Task, plan: Plan, snapshot: Snapshot) -> str:
    live = snapshot.lookup(task.key)
    is_expected = task.key.group_kind in plan.desired.defined or plan.options_of(task).on("SkipDryRunOnMissingResource")
    if task.manifest and (task.api_version, task.key.kind) in snapshot.unserved and not is_expected:
        return unknown_kind(task.api_version, task.key)
    if task.manifest and plan.options.on("FailOnSharedResource") and isinstance(live, Live):
        if live.tracked_by not in ("", snapshot.instance):
            return f"it is part of the app {live.tracked_by}, and FailOnSharedResource is set"
    return ""


def unknown_kind(api_version: str, key: ObjectKey) -> str:
    return f"the cluster does not serve {key.kind} in {api_version}: check the spelling, or install its CRD"


def pending_waits(snapshot: Snapshot) -> tuple[Wait, ...]:
    """What is about to become known. Preflight waits for it, so that it sees every prune."""
    kinds = [
        Wait(None, f"a current view of {scope.kind}") for scope, why in snapshot.unseen_kinds.items() if not why.lasting
    ]
    unknown = ((key, why) for key, why in snapshot.objects.items() if isinstance(why, Unknown) and not why.lasting)
    return (*(unknown_wait(key, why) for key, why in unknown), *kinds)


def size_of(desired: Desired, snapshot: Snapshot, held: HeldSet) -> int:
    """What has left the render and cannot be seen counts, or it would go later, and two small steps would each pass.

    What an earlier sync left held has been counted then, and is no reason to hold later prunes.
    """
    unseen = {key for key in snapshot.out_of_sight() if not desired.mentions(key)}
    return len(unseen.union(live.key for live in snapshot.owned() if not live.terminating) - held.explained)


def reject(plan: Plan, progress: Progress, problems: Mapping[TaskId, str]) -> Decision:
    tasks = [task for task in plan.tasks() if task.id in problems]
    results = {
        task.id: TaskResult.of(task, TaskState.FAILED, ResultCode.SYNC_FAILED, problems[task.id]) for task in tasks
    }
    listed = some_of(dict.fromkeys(f"{task.key}: {problems[task.id]}" for task in tasks), 3)
    summary = f"one or more objects are not valid, so nothing was changed: {listed}"
    return Decision(replace(progress.with_results(results), held_since=None), ending=Ending.FAILED, summary=summary)


def admit(progress: Progress, found: Forecast, held: Iterable[HeldObject]) -> Progress:
    """Lists the prunes, so that no later snapshot can add one. The sync goes on without those that are `held`."""
    skipped = {each.key: deletion.hold_message(each) for each in held}
    results = [TaskResult.skipped(change.task, f"ignored ({change.why})") for change in found.kept]
    for task in (task for task in found.plan.tasks() if task.manifest is None):
        pending = TaskResult.of(task, TaskState.PENDING, ResultCode.NONE, "to be pruned")
        results.append(TaskResult.skipped(task, skipped[task.key]) if task.key in skipped else pending)
    return replace(
        progress.with_results({each.id: each for each in results}),
        admitted=True,
        prune_waves=tuple(sorted({live.annotations.wave for live in found.prunes})),
        held_since=None,
        began=found.snapshot.now if progress.held_since else progress.began,  # time spent on hold does not count
    )


def dry_run(progress: Progress, found: Forecast, verdicts: Verdicts, hold: str) -> Decision:
    results = {}
    for task, effect, why in found.changes(verdicts):
        code = ResultCode.PRUNE_SKIPPED if why else ResultCode.SYNCED if task.manifest else ResultCode.PRUNED
        message = f"{task.key} {effect}" if task.manifest else f"{effect} ({why})" if why else effect
        results[task.id] = TaskResult.of(task, TaskState.SUCCEEDED, code, f"{message} (dry run)")
    summary = "successfully synced (dry run)" + (f". In a real run: {hold}" if hold else "")
    return Decision(progress.with_results(results), ending=Ending.SUCCEEDED, summary=summary)


def defer(progress: Progress, keys: Set[ObjectKey]) -> Progress:
    """Moves these prunes behind the sync's creations."""
    pending = (progress.results[TaskId(Phase.SYNC, key)] for key in keys)
    results = {each.id: replace(each, message="to be pruned after its replacement") for each in pending}
    return replace(progress.with_results(results), deferred=progress.deferred | keys)


def resume_prunes(progress: Progress, desired: Desired, snapshot: Snapshot) -> tuple[Progress, list[Live], list[Wait]]:
    """For planning an admitted attempt again: its prunes that are left, and those that cannot be seen yet."""
    left, waits, results = [], list(pending_waits(snapshot)), {}
    for key in sorted(progress.planned_prunes()):
        live, result = snapshot.lookup(key), progress.results[TaskId(Phase.SYNC, key)]
        if isinstance(live, Unknown):
            waits.append(unknown_wait(key, live))
        elif live is None:
            results[result.id] = replace(result, state=TaskState.SUCCEEDED, code=ResultCode.PRUNED, message="pruned")
        elif not desired.mentions(key):
            left.append(live)
    return progress.with_results(results), left, waits
