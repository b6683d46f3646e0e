"""The life of a hold after the sync that made it: when it ends by itself, and the sync that carries out an answer."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence, Set

from msgspec.structs import replace

from cache.store import Unknown
from reconciler.deletion.authorize import Verdict, digest_of, is_unconfirmed, mark_against_pruning
from reconciler.deletion.evidence import Request
from reconciler.deletion.hold import Cause, HeldObject, HeldSet, LastMarks
from reconciler.diff.desired import Desired
from reconciler.model.application import Application, Sources, revisions_within
from reconciler.model.live import Live
from reconciler.model.objects import Obj, ObjectKey
from reconciler.model.operation import Operation
from reconciler.model.options import Options
from reconciler.sync import record
from reconciler.sync.actions import Ending
from reconciler.sync.autosync import Drift
from reconciler.sync.snapshot import Snapshot

_ANSWERS = "lockstep/answers"
_MOST_AT_ONCE = 300  # the selection is stored twice in the Application, whose size is limited


def is_pinned(held: HeldSet) -> bool:
    """Whether it is about a revision that the user chose, so that the target has no say in it."""
    return bool(revisions_within(held.sync))


def still_there(
    held: HeldSet, snapshot: Snapshot, is_visible: Callable[[ObjectKey], bool], options: Options, *, deleting: bool
) -> HeldSet:
    def stands(each: HeldObject) -> bool:
        live = snapshot.lookup(each.key)
        if (
            (deleting != (each.cause == Cause.APP_DELETION) and not each.is_kept)
            or not is_visible(each.key)
            or live is None
        ):
            return False
        if isinstance(live, Unknown):
            return True
        if each.cause == Cause.PRUNE and not deleting and mark_against_pruning(live.annotations, options):
            return False  # no sync will ask for this prune again
        is_ours = each.cause == Cause.RECREATE or live.belongs_to(snapshot.instance)
        return live.uid == each.uid and not live.terminating and is_ours

    def is_there(each: LastMarks) -> bool:
        live = snapshot.lookup(each.key)
        is_same = isinstance(live, Live) and live.uid == each.uid and live.belongs_to(snapshot.instance)
        return is_same or isinstance(live, Unknown) or not is_visible(each.key)

    # An app's deletion ends the holds of prunes, and need not doubt what those found in Git, even if that is no mark.
    unmarked = [LastMarks(each.key, each.uid, ()) for each in held.objects if deleting and each.is_explained]
    if deleting:
        held = held.changing(HeldObject.when_app_goes)
    return held.where(stands).with_last_marks(filter(is_there, [*unmarked, *held.last_marks]))


def still_due(held: HeldSet, target: Desired, changed: Set[ObjectKey], options: Options) -> HeldSet:
    """Less the objects that are wanted again as they are."""

    def stands(each: HeldObject) -> bool:
        if each.cause == Cause.RECREATE and each.answer and not target.mentions(each.key):
            return True  # the target may be a partial render, which the answer's sync will find out
        if each.cause == Cause.RECREATE:
            return each.key in changed and each.digest.startswith(digest_of(target.resources[each.key], options))
        return each.cause == Cause.APP_DELETION or not target.mentions(each.key)

    if is_pinned(held):
        return held
    return held.where(stands).with_last_marks(each for each in held.last_marks if not target.mentions(each.key))


def at_preflight(held: HeldSet, desired: Desired, operation: Operation, prunes: Sequence[Request]) -> HeldSet:
    """Less what this sync's render has, and what stopped an earlier sync that this one does not prune."""
    pruned = {request.live.uid for request in prunes}

    def stands(each: HeldObject) -> bool:
        is_left_out = each.blocks_sync and each.uid not in pruned and operation.sync.selects(each.key)
        return each.cause != Cause.PRUNE or not (is_left_out or desired.mentions(each.key))

    return held.where(stands)


def after_recheck(held: HeldSet, verdicts: Mapping[tuple[Cause, str], Verdict], *, prunes_by_itself: bool) -> HeldSet:
    """An object that nothing holds any more is pruned by auto-sync, or else by the next sync that someone asks for."""
    free = {uid for (_, uid), verdict in verdicts.items() if is_unconfirmed(verdict)}
    if not prunes_by_itself:
        return held.where(lambda each: each.uid not in free)
    return held.changing(lambda each: each.without_reasons() if each.uid in free else each)


def made_by(held: HeldSet, app: Application, *, chosen: bool) -> HeldSet:
    """Notes what the sync that carries out an answer has to take over from the app's present operation."""
    asked = app.operation_state["operation"]["sync"]
    carried = {name: asked[name] for name in ("syncOptions", "syncStrategy") if name in asked}
    sources, revisions = record.pinned(app)
    return replace(held, sync=carried | (sources.fields() | sources.named("revision", revisions) if chosen else {}))


def follow_up(held: HeldSet, app: Application, revisions: tuple[str, ...]) -> tuple[Obj, Sources, tuple[str, ...]]:
    """A selective sync of the objects that have an answer, with its sources and revisions."""
    answered = held.answered[:_MOST_AT_ONCE]
    users = ", ".join(dict.fromkeys(each.answer.user for each in answered if each.answer))
    selection = [{name: value for name, value in each.key._asdict().items() if value} for each in answered]
    sources = Sources.within(held.sync) if is_pinned(held) else app.sources
    operation = {
        "initiatedBy": {"username": users},
        "info": [{"name": _ANSWERS, "value": str(len(answered))}],
        "sync": {**held.sync, "prune": True, "resources": selection},
    }
    return operation, sources, revisions_within(held.sync) or revisions


def is_follow_up(operation: Obj | None) -> bool:
    return any(entry.get("name") == _ANSWERS for entry in (operation or {}).get("info") or ())


def after_sync(held: HeldSet, app: Application, operation: Operation, ending: Ending) -> HeldSet:
    """An answer gets one sync. If that fails or is terminated, nothing is deleted until a person answers again."""
    failed, was_follow_up = ending != Ending.SUCCEEDED, is_follow_up(app.operation_state.get("operation"))
    if operation.sync.dry_run or not (failed or was_follow_up):
        return held
    spent = [each for each in held.answered if operation.sync.selects(each.key)]
    if not was_follow_up or app.deleted_at is not None:
        spent = [each for each in spent if not each.is_kept]  # its own sync, or the app's deletion, is still to come
    held = held.with_answer(None, {each.uid for each in spent})
    return held.where(lambda each: each.is_kept or not each.blocks_sync) if failed else held


def without_held(drift: Drift, held: HeldSet) -> Drift:
    """Auto-sync leaves alone what is held, until the reason has gone."""
    if not held or is_pinned(held):
        return drift
    left_alone = {each.key for each in held.objects if each.codes and not each.blocks_sync}
    return dataclasses.replace(
        drift,
        changed=[key for key in drift.changed if key not in left_alone],
        prunable=[] if held.unlisted else [key for key in drift.prunable if key not in left_alone],
        no_longer_held={each.key for each in held.objects if not each.codes},
    )
