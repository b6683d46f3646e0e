"""What an attempt must pass before its first write: permissions, validation and the prune guard."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace

from cache.store import Unknown
from reconciler.compare.desired import Desired
from reconciler.deletion.authorize import hold_message, mark_against_pruning
from reconciler.deletion.evidence import Request, SyncScope
from reconciler.deletion.hold import Cause, HeldObject
from reconciler.model.application import Application
from reconciler.model.conditions import some_of
from reconciler.model.live import Live
from reconciler.model.objects import ObjectKey, split_api_version
from reconciler.model.operation import SyncRequest
from reconciler.model.options import Options
from reconciler.model.traits import Phase
from reconciler.sync.decision import Decision, Ending
from reconciler.sync.moves import Wait, apply_options_of, unknown_wait
from reconciler.sync.plan import Plan, Task, TaskId
from reconciler.sync.progress import UNSEEN_PRUNE, Progress, Result, ResultCode, State
from reconciler.sync.snapshot import Snapshot


@dataclass(frozen=True)
class Extras:
    """The selected objects that the app owns and its render lacks."""

    doomed: Sequence[Live]
    kept: Sequence[tuple[Live, str]]
    unseen: Mapping[ObjectKey, str] = field(default_factory=dict)  # with their versions

    @classmethod
    def find(cls, desired: Desired, request: SyncRequest, snapshot: Snapshot) -> "Extras":
        options = Options.parse(request.sync_options, of_app=True)
        doomed, kept = [], []
        for live in sorted(snapshot.extras(desired), key=lambda live: live.key):
            if request.selects(live.key):
                refusal = mark_against_pruning(live.traits, options) if request.prune else "requires pruning"
                if refusal:
                    kept.append((live, refusal))
                else:
                    doomed.append(live)
        unseen = {
            key: version
            for key, version in snapshot.unseen.items()
            if request.prune and request.selects(key) and not desired.mentions(key)
        }
        return cls(doomed, kept, unseen)


def pending_views(snapshot: Snapshot) -> tuple[Wait, ...]:
    """What is about to become known. Admission waits for it, so that it sees every prune."""
    kinds = [Wait(None, f"a current view of {kind}") for kind, why in snapshot.blind_spots.items() if not why.lasting]
    unknown = ((key, why) for key, why in snapshot.objects.items() if isinstance(why, Unknown) and not why.lasting)
    return (*(unknown_wait(key, why) for key, why in unknown), *kinds)


def tasks_to_validate(plan: Plan, desired: Desired, snapshot: Snapshot) -> Iterator[Task]:
    """Everything that will change, except objects whose schema this very sync brings or changes."""
    for task in plan.tasks():
        crd = desired.defined.get(task.key.group_kind)
        schema_is_current = crd is None or crd in snapshot.unchanged
        served = (task.api_version, task.key.kind) not in snapshot.unserved
        if task.manifest and served and schema_is_current and (task.is_hook or task.key not in snapshot.unchanged):
            yield task


def objections(plan: Plan, desired: Desired, snapshot: Snapshot) -> dict[TaskId, str]:
    """What is wrong with the tasks, as far as the snapshot shows."""
    found = {}
    for task in plan.tasks():
        live = snapshot.lookup(task.key)
        expected = task.key.group_kind in desired.defined or plan.options_of(task).on("SkipDryRunOnMissingResource")
        if task.manifest and (task.api_version, task.key.kind) in snapshot.unserved and not expected:
            found[task.id] = unknown_kind(task.api_version, task.key)
        elif plan.options.on("FailOnSharedResource") and isinstance(live, Live) and task.manifest:
            if live.claimant not in ("", snapshot.instance):
                found[task.id] = f"it is part of the app {live.claimant}, and FailOnSharedResource is set"
    return found


def unknown_kind(api_version: str, key: ObjectKey) -> str:
    return f"the cluster does not serve {key.kind} in {api_version}: check the spelling, or install its CRD"


def reject(plan: Plan, progress: Progress, problems: Mapping[TaskId, str]) -> Decision:
    tasks = [task for task in plan.tasks() if task.id in problems]
    results = {task.id: Result.of(task, State.FAILED, ResultCode.SYNC_FAILED, problems[task.id]) for task in tasks}
    listed = some_of(dict.fromkeys(f"{task.key}: {problems[task.id]}" for task in tasks), 3)
    verdict = f"one or more objects are not valid, so nothing was changed: {listed}"
    return Decision(replace(progress.with_results(results), held_since=None), ending=Ending.FAILED, verdict=verdict)


def replacements(plan: Plan, snapshot: Snapshot) -> Iterator[tuple[Task, Request]]:
    """The live objects that are known to be in the way of a task."""
    for task in plan.tasks():
        if task.manifest and isinstance(live := snapshot.lookup(task.key), Live) and not live.terminating:
            options = apply_options_of(task, live, plan)
            if task.is_hook or (options.on("Replace") and options.on("Force")):
                yield task, Request(live, Cause.HOOK_REPLACEMENT if task.is_hook else Cause.RECREATE)


def creations(plan: Plan, progress: Progress, snapshot: Snapshot) -> list[Task]:
    """The objects that the attempt has yet to create, or may have to."""
    applies = (task for task in plan.tasks() if task.manifest and not task.is_hook and not task.untracked)
    return [
        task for task in applies if task.id not in progress.results and not isinstance(snapshot.lookup(task.key), Live)
    ]


def size_of(desired: Desired, snapshot: Snapshot) -> int:
    """What has left the render and cannot be seen counts, or it would go later, and two small steps would each pass."""
    unseen = {key for key in snapshot.out_of_sight() if not desired.mentions(key)}
    return sum(not live.terminating for live in snapshot.owned()) + len(unseen)


def forecast_scope(app: Application, desired: Desired, prunes: Sequence[Live], snapshot: Snapshot) -> SyncScope:
    """Of a full sync with pruning."""
    policy, owned = app.spec.sync_policy.automated, [live for live in snapshot.owned() if not live.terminating]
    missing = sum(snapshot.lookup(key) is None for key in desired.resources)
    return SyncScope(prunes, owned, missing, size_of(desired, snapshot), bool(policy and policy.allow_empty), True)


def admit(progress: Progress, extras: Extras, now: float) -> Progress:
    """Lists the prunes, so that no later snapshot can add one that did not pass preflight."""
    results = [_prune_result(live, State.PENDING, ResultCode.NONE, "to be pruned") for live in extras.doomed]
    results += [
        _prune_result(live, State.SUCCEEDED, ResultCode.PRUNE_SKIPPED, f"ignored ({why})") for live, why in extras.kept
    ]
    results += [
        Result(TaskId(Phase.SYNC, key), version, State.SUCCEEDED, ResultCode.PRUNE_SKIPPED, UNSEEN_PRUNE)
        for key, version in extras.unseen.items()
    ]
    return replace(
        progress.with_results({each.id: each for each in results}),
        admitted=True,
        prune_waves=tuple(sorted({live.traits.wave for live in extras.doomed})),
        held_since=None,
        began=now if progress.held_since else progress.began,  # time spent on hold does not count
    )


def skip(progress: Progress, held: Mapping[ObjectKey, HeldObject]) -> Progress:
    """The sync goes on without these prunes."""
    pending = (progress.results[TaskId(Phase.SYNC, key)] for key in held)
    code = ResultCode.PRUNE_SKIPPED
    skipped = (
        replace(each, state=State.SUCCEEDED, code=code, message=hold_message(held[each.id.key])) for each in pending
    )
    return progress.with_results({each.id: each for each in skipped})


def defer(progress: Progress, keys: Set[ObjectKey]) -> Progress:
    """Moves these prunes behind the sync's creations."""
    pending = (progress.results[TaskId(Phase.SYNC, key)] for key in keys)
    results = {each.id: replace(each, message="to be pruned after its replacement") for each in pending}
    return replace(progress.with_results(results), deferred=progress.deferred | keys)


def resume_prunes(progress: Progress, desired: Desired, snapshot: Snapshot) -> tuple[Progress, list[Live], list[Wait]]:
    """For planning an admitted attempt again: its prunes that are left, and those that cannot be seen yet."""
    left, waits, results = [], list(pending_views(snapshot)), {}
    for key in sorted(progress.planned_prunes()):
        live, result = snapshot.lookup(key), progress.results[TaskId(Phase.SYNC, key)]
        if isinstance(live, Unknown):
            waits.append(unknown_wait(key, live))
        elif live is None:
            results[result.id] = replace(result, state=State.SUCCEEDED, code=ResultCode.PRUNED, message="pruned")
        elif not desired.mentions(key):
            left.append(live)
    return progress.with_results(results), left, waits


def _prune_result(live: Live, state: State, code: ResultCode, message: str) -> Result:
    return Result(TaskId(Phase.SYNC, live.key), split_api_version(live.api_version)[1], state, code, message)


def rehearse(
    plan: Plan, progress: Progress, snapshot: Snapshot, staying: Mapping[ObjectKey, str], hold_message: str
) -> Decision:
    """Ends a dry run with what each task would do."""
    results = {}
    for task in plan.tasks():
        if task.key in staying:
            results[task.id] = Result.skipped(task, f"{staying[task.key]} (dry run)")
        elif task.manifest is None:
            results[task.id] = Result.of(task, State.SUCCEEDED, ResultCode.PRUNED, "pruned (dry run)")
        elif task.phase != Phase.SYNC_FAIL:
            verb = "unchanged" if task.key in snapshot.unchanged else "configured"
            verb = "created" if task.is_hook or snapshot.lookup(task.key) is None else verb
            results[task.id] = Result.of(task, State.SUCCEEDED, ResultCode.SYNCED, f"{task.key} {verb} (dry run)")
    verdict = "successfully synced (dry run)" + (f". In a real run: {hold_message}" if hold_message else "")
    return Decision(progress.with_results(results), ending=Ending.SUCCEEDED, verdict=verdict)
