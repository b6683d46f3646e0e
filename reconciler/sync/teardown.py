"""One step in the deletion of an app: PreDelete hooks, its objects, PostDelete hooks, and what those needed.

The Application's finalizers are the saved state. Each hook finalizer goes when its hooks have run. The resources
finalizer goes last, since without it no hook runs and nothing is deleted.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from cache.store import Unknown
from queues.rate_limit import Backoff
from reconciler.deletion.authorize import Keep, Permit
from reconciler.deletion.cascade import survives_its_app
from reconciler.deletion.evidence import Request
from reconciler.deletion.hold import Cause
from reconciler.diff.desired import Desired
from reconciler.model.annotations import DeletePolicy, Phase
from reconciler.model.application import RESOURCES_FINALIZERS, Application, cascades
from reconciler.model.live import Live
from reconciler.model.objects import APP_PROJECT, NAMESPACE, ObjectKey
from reconciler.model.options import Options
from reconciler.sync.actions import Action, Decision, Delete, Disown, RemoveFinalizer, Wait, proceed, unknown_wait
from reconciler.sync.hooks import releases, settle_hooks, task_of
from reconciler.sync.plan import Run, plan_hooks
from reconciler.sync.preflight import pending_waits
from reconciler.sync.progress import Progress, TaskState
from reconciler.sync.snapshot import Snapshot
from reconciler.sync.step import Moves, describe_failures, gone_wait, remove_hook, run_waves, verdict_on

FINALIZER_BY_PHASE = {
    Phase.PRE_DELETE: "pre-delete-finalizer.argocd.argoproj.io",
    Phase.POST_DELETE: "post-delete-finalizer.argocd.argoproj.io",
}
_CLEAN_UP = tuple(f"{name}/cleanup" for name in FINALIZER_BY_PHASE.values())
HOOK_FINALIZERS = frozenset({*FINALIZER_BY_PHASE.values(), *_CLEAN_UP})
FINALIZERS = HOOK_FINALIZERS.union(RESOURCES_FINALIZERS)

_RERUN = Backoff(first=5, limit=300)


def is_being_deleted(app: Application) -> bool:
    return app.deleted_at is not None and not FINALIZERS.isdisjoint(app.finalizers)


def deletion_run(app: Application) -> Run:
    """The same in every process, so that the hooks of a deletion are known by their stamps alone."""
    return Run(f"delete-{app.uid[:8]}", "delete", app.deleted_at or 0)


def finalizers_for(present: Sequence[str], desired: Desired) -> list[str]:
    """The app's finalizers, in step with the deletion hooks that it renders."""
    finalizers = list(present)
    for phase, name in FINALIZER_BY_PHASE.items():
        pair = (name, f"{name}/cleanup")
        if desired.has_hooks(phase):
            finalizers += [each for each in pair if each not in finalizers]
        else:
            finalizers = [each for each in finalizers if each not in pair]
    return finalizers


def hook_phases(finalizers: Sequence[str]) -> list[Phase]:
    """Those whose hooks have yet to run. Only they need a render."""
    return [phase for phase, name in FINALIZER_BY_PHASE.items() if name in finalizers]


@dataclass(frozen=True)
class Teardown:
    app: ObjectKey | None  # the Application itself, if it is in the destination cluster
    project: ObjectKey | None  # its AppProject, likewise
    finalizers: Sequence[str]
    options: Options
    run: Run
    failures: int = 0  # of its hooks, so far
    generated: bool = False  # by an ApplicationSet, so that its data may be held


@dataclass(frozen=True)
class TeardownStep:
    decision: Decision
    finished: frozenset[str] = frozenset()  # finalizers to take off
    error: str = ""
    rerun: bool = False  # failed hooks are about to run again
    needs: Phase | None = None  # these hooks are next, and there is no render that they may be run from


def tear_down(teardown: Teardown, desired: Desired | None, progress: Progress, snapshot: Snapshot) -> TeardownStep:
    if waits := pending_waits(snapshot):
        return TeardownStep(Decision(progress, waits=waits))
    progress, phases = settle_hooks(progress, snapshot), hook_phases(teardown.finalizers)
    is_past_objects = any(task.phase == Phase.POST_DELETE for task in progress.results)
    if phases and not cascades(teardown.finalizers) and not is_past_objects:
        return TeardownStep(Decision(progress), frozenset(FINALIZER_BY_PHASE.values()))
    if Phase.PRE_DELETE in phases:
        # Such a hook may uninstall the very data that is about to be held.
        ahead = (
            _delete_objects(teardown, desired, progress, snapshot)
            if teardown.generated and not progress.results
            else []
        )
        if undecided := tuple(move for move in ahead if isinstance(move, Wait) and move.request):
            return TeardownStep(Decision(progress, waits=undecided))
        return _run_hooks(teardown, Phase.PRE_DELETE, desired, progress, snapshot)
    moves: Moves = []
    if not phases or not is_past_objects:
        moves = _delete_objects(teardown, desired, progress, snapshot) if cascades(teardown.finalizers) else []
    if phases and not moves:
        return _run_hooks(teardown, Phase.POST_DELETE, desired, progress, snapshot)
    error = _blindness(snapshot) if cascades(teardown.finalizers) else ""
    progress = progress.at_stage("deletion of objects" if moves else "clean-up of hooks", snapshot.now)
    if all(
        move.key and move.key == teardown.project for move in moves
    ):  # without its project, the app can do nothing more
        spent = _spent_hooks(progress, snapshot)
        moves = [move for live in spent for move in remove_hook(live, progress, snapshot)] or moves
    moves += releases(None, snapshot)
    return TeardownStep(proceed(progress, moves, snapshot.now), frozenset() if moves or phases else FINALIZERS, error)


def _blindness(snapshot: Snapshot) -> str:
    if not snapshot.unseen_kinds:
        return ""
    scope, why = next(iter(snapshot.unseen_kinds.items()))
    return (
        f"Nothing is deleted while the app's objects of kind {scope.kind} cannot be seen: {why.reason}. "
        "Mend that, or take the app's finalizers off to leave its objects."
    )


def _run_hooks(
    teardown: Teardown, phase: Phase, desired: Desired | None, progress: Progress, snapshot: Snapshot
) -> TeardownStep:
    if desired is None:
        return TeardownStep(Decision(progress), needs=phase)
    plan = plan_hooks(desired, phase, teardown.run, teardown.options)
    progress, moves = run_waves(plan.waves, plan, progress, snapshot)
    # This phase's hooks keep their finalizers until its own goes: until then they are the only record of the results.
    ours = {result.id.key for result in progress.results.values() if result.id.phase == phase}
    others: Moves = [release for release in releases(None, snapshot) if release.key not in ours]
    failed = [
        result for result in progress.results.values() if result.state == TaskState.FAILED and result.id.phase == phase
    ]
    if not failed:
        finished = frozenset() if moves else frozenset({FINALIZER_BY_PHASE[phase]})
        return TeardownStep(proceed(progress, [*others, *moves], snapshot.now), finished)
    error = f"{phase} hooks: {describe_failures(failed)}"
    progress = replace(progress, failure=error, failed_at=progress.failed_at or snapshot.now)
    due = (progress.failed_at or 0) + _RERUN.delay(teardown.failures + 1)
    if snapshot.now < due:
        return TeardownStep(
            Decision(progress, waits=(Wait(None, f"the next try of the {phase} hooks", due),)), error=error
        )
    if removals := [move for result in failed for move in _remove_failed(result.id.key, progress, snapshot)]:
        return TeardownStep(proceed(progress, removals, snapshot.now), error=error)
    results = {id: result for id, result in progress.results.items() if result not in failed}
    fresh = replace(progress, results=results, failed_at=None, stage="")
    return TeardownStep(Decision(fresh), error=error, rerun=True)


def _remove_failed(key: ObjectKey, progress: Progress, snapshot: Snapshot) -> Moves:
    live = snapshot.lookup(key)
    if isinstance(live, Unknown):
        return [unknown_wait(key, live)]
    if live is None or not task_of(live, progress.attempt):
        return []
    removal: Moves = [gone_wait(live)] if live.terminating else [*remove_hook(live, progress, snapshot)]
    return [*removal, RemoveFinalizer(live)] if removal and live.has_hook_finalizer else removal


def _spent_hooks(progress: Progress, snapshot: Snapshot) -> list[Live]:
    ours = (live for live in snapshot.present() if task_of(live, progress.attempt) and not live.terminating)
    return [live for live in ours if DeletePolicy.SUCCEEDED in live.annotations.delete_policies]


def _delete_objects(teardown: Teardown, desired: Desired | None, progress: Progress, snapshot: Snapshot) -> Moves:
    """Every object is asked for at once, so that nothing goes while anything waits for approval."""
    unseen: Moves = [
        Wait(None, f"a current view of {scope.kind}: {why.reason}") for scope, why in snapshot.unseen_kinds.items()
    ]
    unseen += [unknown_wait(key, why) for key, why in snapshot.objects.items() if isinstance(why, Unknown)]
    if unseen:  # which may be in a later wave, or meant to be kept
        return unseen
    propagation = next(RESOURCES_FINALIZERS[name] for name in teardown.finalizers if name in RESOURCES_FINALIZERS)
    moves: list[tuple[tuple[int, int], Action | Wait]] = []
    for live in snapshot.present():
        is_ours = live.belongs_to(snapshot.instance) and live.key != teardown.app and not _is_deletion_hook(live)
        if is_ours and (move := _removal(live, propagation, teardown, progress, snapshot)):
            moves.append((_position(live, teardown), move))
    asked = [(move, move.request) for _, move in moves if isinstance(move, Wait) and move.request]
    if any(wait.holds_back_prunes or request.id not in snapshot.verdicts for wait, request in asked):
        return [wait for wait, _ in sorted(asked, key=lambda each: not each[0].holds_back_prunes)]
    if Phase.POST_DELETE in hook_phases(teardown.finalizers):
        moves = [each for each in moves if not _is_needed_by_hooks(each[1].key, desired, teardown)]
    first = min((position for position, _ in moves), default=None)
    return [move for position, move in moves if position == first]


def _removal(
    live: Live, propagation: str, teardown: Teardown, progress: Progress, snapshot: Snapshot
) -> Action | Wait | None:
    if live.terminating:  # a project may be waiting for this very app to go
        return None if live.key == teardown.project or survives_its_app(live, teardown.options) else gone_wait(live)
    match verdict_on(Request(live, Cause.APP_DELETION, propagation), progress, snapshot):
        case Permit() as permit:
            return Delete(permit)
        case Keep(disown=True) as keep:
            return Disown(live, keep)
        case Wait() as wait:
            return wait
    return None


def _position(live: Live, teardown: Teardown) -> tuple[int, int]:
    """The highest wave goes first. Projects and Namespaces outlast the apps and objects that need them."""
    rank = 3 if live.key == teardown.project else {APP_PROJECT: 1, NAMESPACE: 2}.get(live.key.group_kind, 0)
    return rank, -live.annotations.wave


def _is_needed_by_hooks(key: ObjectKey | None, desired: Desired | None, teardown: Teardown) -> bool:
    if key is None or key.group_kind != NAMESPACE:
        return key == teardown.project
    return desired is None or any(
        hook.key.namespace == key.name for hook in desired.hooks if Phase.POST_DELETE in hook.annotations.phases
    )


def _is_deletion_hook(live: Live) -> bool:
    return bool(live.annotations.phases & FINALIZER_BY_PHASE.keys())
