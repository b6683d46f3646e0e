"""Whether an app is to be synced without being asked."""

from collections.abc import Sequence, Set
from dataclasses import dataclass

from queues.rate_limit import Backoff
from reconciler.model.application import GENERATE_PATHS, Application, Automated, Sources, listed_key, revisions_within
from reconciler.model.errors import InvalidSpecError
from reconciler.model.objects import Obj, ObjectKey, dig
from reconciler.model.operation import Operation
from reconciler.model.pause import active_policy, pause_of
from reconciler.model.rollback import rollback_of
from reconciler.model.times import parse_time
from reconciler.sync import record
from reconciler.sync.progress import Progress, ResultCode

SELF_HEAL_BACKOFF = Backoff(first=2, limit=300, factor=3)
REPLACE_AFTER = 60
_DEFAULT_RETRY = {"limit": 5}
_LONGEST_SELECTION = 300  # the list is stored twice in the Application, whose size is limited


@dataclass(frozen=True)
class Drift:
    """How the cluster differs from the app's present render."""

    revisions: tuple[str, ...]
    digest: str
    changed: Sequence[ObjectKey] = ()
    prunable: Sequence[ObjectKey] = ()
    namespace_metadata: bool = False
    no_longer_held: Set[ObjectKey] = frozenset()
    corrected: bool = False  # a later render of this revision had more objects than the one before
    renders_as_synced: bool = False  # the `revisions_to_render` gave the present render


@dataclass(frozen=True)
class Advice:
    operation: Obj | None = None
    not_before: float | None = None
    error: str = ""


def advise(app: Application, drift: Drift, now: float) -> Advice:
    """For an app with no operation, which is not being deleted."""
    app, automated = record.before_dry_run(app), active_policy(app)
    if automated is None or rollback_of(app):
        return Advice()
    wrong = _out_of_sync(automated, drift)
    if not wrong and not drift.namespace_metadata:
        return Advice()
    last = _last_operation(app)
    saved = record.saved_state(app)
    if last is None or not _was_attempted(app, last, drift):
        return Advice(full_sync(app, drift.revisions))
    state = app.operation_state
    if state.get("phase") != "Succeeded" and not _is_dry_or_selective(last):
        return Advice(error=f"Failed last sync attempt to {', '.join(drift.revisions)}: {state.get('message', '')}")
    if drift.namespace_metadata or (drift.corrected and saved and saved.digest != drift.digest):
        return Advice(full_sync(app, drift.revisions))
    if not automated.self_heal:
        # Prunes that the last sync had to leave out are the rest of that sync, not drift.
        results = dig(state, "syncResult", "resources") or () if last.sync.prune else ()
        left_out = {listed_key(each) for each in results if each.get("status") == ResultCode.PRUNE_SKIPPED}
        left_out = left_out.intersection(drift.prunable) | drift.no_longer_held
        if not (wrong := [key for key in wrong if key in left_out]):
            return Advice()
    heals = last.sync.auto_heal_attempts_count
    due = (parse_time(state.get("finishedAt")) or 0) + SELF_HEAL_BACKOFF.delay(heals)
    if heals and now < due:
        return Advice(not_before=due)
    # Content that no full sync has shipped yet needs its hooks, even under the same revision.
    is_new_content = saved is not None and saved.digest != drift.digest and not _is_dry_or_selective(last)
    return Advice(full_sync(app, drift.revisions) if is_new_content else _heal(app, drift.revisions, wrong, heals + 1))


def revisions_to_render(app: Application, drift: Drift) -> tuple[str, ...]:
    """Those last synced, if the advice depends on their render and no digest of it was recorded."""
    app = record.before_dry_run(app)
    automated, last = active_policy(app), _last_operation(app)
    if not app.annotations.get(GENERATE_PATHS) or automated is None or last is None:
        return ()
    revisions, digest = _last_synced(app, last)
    is_due = _out_of_sync(automated, drift) and revisions != drift.revisions
    return revisions if is_due and digest is None else ()


def _out_of_sync(automated: Automated, drift: Drift) -> list[ObjectKey]:
    return [*drift.changed, *(drift.prunable if automated.prune else ())]


def namespace_metadata_changed(app: Application) -> bool:
    wanted, result = app.spec.sync_policy.managed_namespace_metadata, app.operation_state.get("syncResult")
    if wanted is None or result is None:
        return False
    synced = result.get("managedNamespaceMetadata")
    return any((dig(wanted, part) or None) != (dig(synced, part) or None) for part in ("labels", "annotations"))


def _last_operation(app: Application) -> Operation | None:
    try:
        return Operation.parse(app.operation_state.get("operation") or {})
    except InvalidSpecError:
        return None


def _is_dry_or_selective(operation: Operation) -> bool:
    """It says nothing of whether its revision has been synced, hooks and all."""
    return operation.sync.dry_run or (bool(operation.sync.resources) and not operation.automated)


def _last_synced(app: Application, last: Operation) -> tuple[tuple[str, ...], str | None]:
    """The revisions of the app's present sources that were last attempted, and their digest if it was recorded."""
    if _is_dry_or_selective(last):
        deployed = (app.status.get("history") or [None])[-1]
        sources, revisions, saved = Sources.within(deployed), revisions_within(deployed), None
    else:
        (sources, revisions), saved = record.pinned(app), record.saved_state(app)
    return (revisions, saved.digest if saved else None) if sources.same_as(app.sources) else ((), None)


def _was_attempted(app: Application, last: Operation, drift: Drift) -> bool:
    revisions, digest = _last_synced(app, last)
    same_render = digest == drift.digest or drift.renders_as_synced
    return revisions == drift.revisions or (same_render and bool(app.annotations.get(GENERATE_PATHS)))


def start(app: Application, operation: Obj, drift: Drift, now: float) -> Application:
    """Pinned at once, so that the revision counts as attempted however early the operation ends."""
    return record.pin(record.begin(app.replacing(operation=operation), now), app.sources, drift.revisions)


def full_sync(app: Application, revisions: tuple[str, ...]) -> Obj:
    policy = app.spec.sync_policy
    sync = {
        **app.sources.named("revision", revisions),
        "prune": bool(policy.automated and policy.automated.prune),
        "syncOptions": list(policy.sync_options),
    }
    return {
        "initiatedBy": {"automated": True},
        "retry": _DEFAULT_RETRY if policy.retry is None else policy.retry,
        "sync": {name: value for name, value in sync.items() if value},
    }


def _heal(app: Application, revisions: tuple[str, ...], wrong: Sequence[ObjectKey], count: int) -> Obj:
    operation = full_sync(app, revisions)
    operation["sync"]["autoHealAttemptsCount"] = count
    if len(wrong) > _LONGEST_SELECTION:
        operation["sync"]["syncStrategy"] = {"apply": {}}  # everything, but also without hooks
    else:
        operation["sync"]["resources"] = [{k: v for k, v in key._asdict().items() if v} for key in sorted(wrong)]
    return operation


def is_outdated(app: Application, running: Operation, progress: Progress, drift: Drift) -> bool:
    """Whether an automated sync would now be a different one from that which is under way."""
    automated = active_policy(app)
    if not running.automated or automated is None:
        return False
    sources, revisions = record.pinned(app)
    moved = revisions != drift.revisions or not sources.same_as(app.sources)
    policy = (automated.prune, app.spec.sync_policy.sync_options)
    return (moved and progress.digest != drift.digest) or policy != (running.sync.prune, running.sync.sync_options)


def may_retry(app: Application, running: Operation) -> bool:
    """If not, the operation ends. To wait for the end of a pause would keep manual syncs from starting."""
    return not (running.automated and pause_of(app))


def replaceable_at(progress: Progress) -> float | None:
    """From when a waiting attempt gives way to a newer sync. None while a hook runs."""
    if progress.running_hooks() or progress.stopping:
        return None
    return 0 if progress.held_since else progress.stage_since + REPLACE_AFTER
