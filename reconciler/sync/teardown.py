"""One step in the deletion of an app: PreDelete hooks, its objects, PostDelete hooks, clean-up.

The Application's finalizers are the saved state: each goes when its stage is over.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from cache.store import Unknown
from queues.backoff import Backoff
from reconciler.compare.desired import Desired
from reconciler.model.application import RESOURCES_FINALIZER, Application
from reconciler.model.live import Live
from reconciler.model.objects import CRD, NAMESPACE, ObjectKey
from reconciler.model.options import Options
from reconciler.model.traits import DeletePolicy, Phase
from reconciler.sync.actions import Delete, Prune, Release
from reconciler.sync.admission import pending_views
from reconciler.sync.decision import Decision, proceed
from reconciler.sync.hooks import releases, settle_hooks, task_of
from reconciler.sync.moves import Wait, confirmation_wait, gone_wait, is_confirmed, unknown_wait
from reconciler.sync.plan import Run, plan_hooks
from reconciler.sync.progress import Progress, State
from reconciler.sync.snapshot import Snapshot
from reconciler.sync.step import Moves, describe_failures, run_waves

_PROPAGATION = {
    RESOURCES_FINALIZER: "Foreground",
    f"{RESOURCES_FINALIZER}/foreground": "Foreground",
    f"{RESOURCES_FINALIZER}/background": "Background",
}
_HOOK_FINALIZERS = {
    Phase.PRE_DELETE: "pre-delete-finalizer.argocd.argoproj.io",
    Phase.POST_DELETE: "post-delete-finalizer.argocd.argoproj.io",
}
_CLEAN_UP = tuple(f"{name}/cleanup" for name in _HOOK_FINALIZERS.values())
FINALIZERS = frozenset({*_PROPAGATION, *_HOOK_FINALIZERS.values(), *_CLEAN_UP})

_RERUN = Backoff(first=5, limit=300)
_NAMESPACE_PATIENCE = 300  # two apps may wait for each other
_LOOK_AGAIN = 2  # another app's deletion does not wake this one


def is_being_deleted(app: Application) -> bool:
    return app.deleted_at is not None and not FINALIZERS.isdisjoint(app.finalizers)


def finalizers_for(present: Sequence[str], desired: Desired) -> list[str]:
    """The app's finalizers, in step with the deletion hooks that it renders."""
    finalizers = list(present)
    for phase, name in _HOOK_FINALIZERS.items():
        pair = (name, f"{name}/cleanup")
        if desired.has_hooks(phase):
            finalizers += [each for each in pair if each not in finalizers]
        else:
            finalizers = [each for each in finalizers if each not in pair]
    return finalizers


def hook_phase_due(finalizers: Sequence[str]) -> Phase | None:
    """The hooks that are next, if any are. Only they need a render."""
    if _HOOK_FINALIZERS[Phase.PRE_DELETE] in finalizers:
        return Phase.PRE_DELETE
    if _HOOK_FINALIZERS[Phase.POST_DELETE] in finalizers and not _PROPAGATION.keys() & finalizers:
        return Phase.POST_DELETE
    return None


@dataclass(frozen=True)
class Teardown:
    app: ObjectKey | None  # the Application itself, if it is in the destination cluster
    finalizers: Sequence[str]
    options: Options
    run: Run
    failures: int = 0  # of its hooks, so far


@dataclass(frozen=True)
class TeardownStep:
    decision: Decision
    finished: frozenset[str] = frozenset()  # finalizers to take off
    error: str = ""
    rerun: bool = False  # failed hooks are about to run again


def tear_down(teardown: Teardown, desired: Desired | None, progress: Progress, snapshot: Snapshot) -> TeardownStep:
    """`desired` may be None unless `hook_phase_due`."""
    if waits := pending_views(snapshot):
        return TeardownStep(Decision(progress, waits=waits))
    if phase := hook_phase_due(teardown.finalizers):
        assert desired
        return _run_hooks(teardown, phase, desired, progress, snapshot)
    moves: Moves = [*releases(None, snapshot)]
    cascades = [name for name in teardown.finalizers if name in _PROPAGATION]
    if cascades:
        moves += _delete_objects(teardown, _PROPAGATION[cascades[0]], snapshot) or _last_waits(teardown, snapshot)
    else:
        moves += map(Delete, _spent_hooks(progress.attempt, snapshot))
    progress = progress.at_stage("deletion of objects" if cascades else "clean-up of hooks", snapshot.now)
    finished = frozenset() if moves else frozenset(cascades or _CLEAN_UP)
    return TeardownStep(proceed(progress, moves, snapshot.now), finished, _blindness(snapshot) if cascades else "")


def _blindness(snapshot: Snapshot) -> str:
    if not snapshot.blind_spots:
        return ""
    kind, why = next(iter(snapshot.blind_spots.items()))
    return (
        f"Nothing is deleted while the app's objects of kind {kind} cannot be seen: {why.reason}. "
        "Mend that, or take the app's finalizers off to leave its objects."
    )


def _run_hooks(
    teardown: Teardown, phase: Phase, desired: Desired, progress: Progress, snapshot: Snapshot
) -> TeardownStep:
    plan = plan_hooks(desired, phase, teardown.run, teardown.options)
    progress, moves = run_waves(plan.waves, plan, settle_hooks(progress, snapshot), snapshot)
    # This phase's hooks keep their finalizers until its own goes: until then they are the only record of the results.
    ours = {result.id.key for result in progress.results.values() if result.id.phase == phase}
    others: Moves = [release for release in releases(None, snapshot) if release.key not in ours]
    failed = [
        result for result in progress.results.values() if result.state == State.FAILED and result.id.phase == phase
    ]
    if not failed:
        finished = frozenset() if moves else frozenset({_HOOK_FINALIZERS[phase]})
        return TeardownStep(proceed(progress, [*others, *moves], snapshot.now), finished)
    error = f"{phase} hooks: {describe_failures(failed)}"
    progress = replace(progress, failure=error, failed_at=progress.failed_at or snapshot.now)
    due = (progress.failed_at or 0) + _RERUN.delay(teardown.failures + 1)
    if snapshot.now < due:
        return TeardownStep(
            Decision(progress, waits=(Wait(None, f"the next try of the {phase} hooks", due),)), error=error
        )
    if removals := [move for result in failed for move in _remove_failed(result.id.key, progress.attempt, snapshot)]:
        return TeardownStep(proceed(progress, removals, snapshot.now), error=error)
    results = {id: result for id, result in progress.results.items() if result not in failed}
    fresh = replace(progress, results=results, failed_at=None, stage="")
    return TeardownStep(Decision(fresh), error=error, rerun=True)


def _remove_failed(key: ObjectKey, attempt: str, snapshot: Snapshot) -> Moves:
    live = snapshot.lookup(key)
    if isinstance(live, Unknown):
        return [unknown_wait(key, live)]
    if live is None or not task_of(live, attempt) or key in snapshot.spared:
        return []
    released: Moves = [Release(live)] if live.has_hook_finalizer else []
    return [*released, gone_wait(live) if live.terminating else Delete(live)]


def _spent_hooks(attempt: str, snapshot: Snapshot) -> list[Live]:
    return [
        live
        for live in snapshot.present()
        if task_of(live, attempt) and DeletePolicy.SUCCEEDED in live.traits.delete_policies
        if not live.terminating and live.key not in snapshot.spared
    ]


def _delete_objects(teardown: Teardown, propagation: str, snapshot: Snapshot) -> Moves:
    unseen: Moves = [
        Wait(None, f"a current view of {kind}: {why.reason}") for kind, why in snapshot.blind_spots.items()
    ]
    unseen += [unknown_wait(key, why) for key, why in snapshot.objects.items() if isinstance(why, Unknown)]
    owned = [live for live in snapshot.present() if live.belongs_to(snapshot.instance)]
    kept = [live for live in owned if _is_kept(live, teardown, snapshot)]
    # A Namespace would take along what is to be kept in it.
    staying = {live.key for live in kept} | {ObjectKey(*NAMESPACE, "", live.key.namespace) for live in kept}
    doomed = [live for live in owned if live.key not in staying and not _is_deletion_hook(live)]
    unconfirmed = [live for live in doomed if live.traits.options.over(teardown.options).get("Delete") == "confirm"]
    if unconfirmed and not is_confirmed(snapshot, teardown.run.started_at):
        return [confirmation_wait(live, "Delete") for live in unconfirmed]
    if unseen:  # which may be in a later wave, or meant to be kept
        return unseen
    wave = max((live.traits.wave for live in doomed), default=0)
    return [
        gone_wait(live) if live.terminating else Prune(live, propagation) for live in doomed if live.traits.wave == wave
    ]


def _last_waits(teardown: Teardown, snapshot: Snapshot) -> Moves:
    if snapshot.now >= teardown.run.started_at + _NAMESPACE_PATIENCE:
        return []
    return [
        Wait(live.key, f"a safe moment to delete {live.key}: {snapshot.spared[live.key]}", snapshot.now + _LOOK_AGAIN)
        for live in snapshot.present()
        if live.key in snapshot.spared_for_now and not live.traits.outlives_app(teardown.options)
    ]


def _is_kept(live: Live, teardown: Teardown, snapshot: Snapshot) -> bool:
    asked = live.traits.outlives_app(teardown.options)
    return live.key == teardown.app or asked or live.key.group_kind == CRD or live.key in snapshot.spared


def _is_deletion_hook(live: Live) -> bool:
    return bool(live.traits.phases & _HOOK_FINALIZERS.keys())
