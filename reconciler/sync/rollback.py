"""Automatic rollback: back to the last Healthy entry of the history, once, when an automated sync goes wrong.

It cannot loop. A rollback is no automated sync, so its own failure starts no other. And auto-sync stays off until both
the target and its render have changed. Its prunes are those of any sync to a chosen revision.
"""

import math
from typing import NamedTuple

from reconciler.model.application import Application, Sources, revisions_within
from reconciler.model.conditions import clip
from reconciler.model.health import HealthStatus
from reconciler.model.objects import Obj, dig, mappings, text
from reconciler.model.pause import active_policy
from reconciler.model.rollback import AUTO_ROLLBACK, Rollback, health_timeout, rollback_of, with_rollback
from reconciler.model.times import parse_time
from reconciler.sync import record
from reconciler.sync.autosync import Drift, full_sync
from reconciler.sync.history import Note, Outcome, digest_of_target, has_moved_on, note_of
from reconciler.sync.step import TERMINATED

INITIATOR = "auto-rollback"
# Unknown says nothing about the revision, and whoever suspends a rollout is watching it.
_NOT_HEALTHY = (HealthStatus.PROGRESSING, HealthStatus.DEGRADED, HealthStatus.MISSING)


class Due(NamedTuple):
    at: float
    reason: str


NEVER = Due(math.inf, "")


def after_sync(app: Application, drift: Drift) -> Due:
    """For an app with no operation."""
    app = record.before_dry_run(app)
    state, saved, entry = app.operation_state, record.saved_state(app), (app.status.get("history") or [{}])[-1]
    if (timeout := _timeout(app, drift)) is None or saved is None:
        return NEVER
    if state.get("phase") in ("Failed", "Error") and _is_automated_in_full(state) and saved.stopping != TERMINATED:
        return Due(0, f"its sync failed: {state.get('message', '')}")
    is_pending = (note := note_of(entry)) is not None and note.outcome == Outcome.PENDING
    health = text(app.status, "health", "status")
    if is_pending and dig(entry, "initiatedBy", "automated") and health in _NOT_HEALTHY:
        return Due(
            (parse_time(entry.get("deployedAt")) or 0) + timeout, f"it was {health} {timeout:g} s after its sync"
        )
    return NEVER


def during_sync(app: Application, drift: Drift, waiting_since: float) -> Due:
    """For a sync that has applied something and waits, for health or for its next try, with no hook running."""
    timeout, state = _timeout(app, drift), app.operation_state
    if timeout is None or not _is_automated_in_full(state) or text(app.status, "health", "status") not in _NOT_HEALTHY:
        return NEVER
    return Due(waiting_since + timeout, f"its sync had not ended after {timeout:g} s: {state.get('message', '')}")


def _timeout(app: Application, drift: Drift) -> float | None:
    """None unless the last operation was of the present render, and there is another revision to return to."""
    timeout, _ = health_timeout(app)
    if timeout is None or not active_policy(app) or rollback_of(app) or (entry := _last_healthy(app)) is None:
        return None
    (sources, revisions), saved = record.pinned(app), record.saved_state(app)
    is_present = (saved and saved.digest == drift.digest) or (
        revisions == drift.revisions and sources.same_as(app.sources)
    )
    is_other = revisions != revisions_within(entry) or not sources.same_as(Sources.within(entry))
    return timeout if is_present and is_other else None


def _is_automated_in_full(state: Obj) -> bool:
    operation = state.get("operation")
    return bool(dig(operation, "initiatedBy", "automated")) and not dig(operation, "sync", "autoHealAttemptsCount")


def _last_healthy(app: Application) -> Obj | None:
    """None if a later release stayed in place for longer than the timeout, as a Suspended one does. It may be good."""
    entries: list[Obj] = app.status.get("history") or []
    timeout = health_timeout(app)[0] or 0
    left_at = app.operation_state.get("startedAt") if entries and has_moved_on(app, entries[-1]) else None
    for entry in reversed(entries):
        note = note_of(entry) or Note()
        if note.outcome == Outcome.HEALTHY:
            return entry
        stayed = (parse_time(left_at) or 0) - (parse_time(entry.get("deployedAt")) or 0)
        if stayed > timeout and not note.rolled_back_from:
            return None
        left_at = None if note.rolled_back_from else entry.get("deployStartedAt")
    return None


def start(app: Application, drift: Drift, reason: str, now: float) -> Application:
    """As with a rollback by hand, no hooks run."""
    entry = _last_healthy(app)
    assert entry
    sources, revisions = Sources.within(entry), revisions_within(entry)
    usual = full_sync(app, ())
    operation = {
        "initiatedBy": {"username": INITIATOR},
        "info": [{"name": AUTO_ROLLBACK, "value": clip(reason, 500)}],
        "retry": {"limit": 5},
        "sync": usual["sync"]
        | {"syncStrategy": {"apply": {}}, **sources.fields(), **sources.named("revision", revisions)},
    }
    left, back = (", ".join(each[:12] for each in side) for side in (drift.revisions, revisions))
    message = (
        f"Rolled back from {left} to {back}, because {clip(reason, 1000).rstrip('.')}. "
        "Auto-sync goes on when a commit changes the render. To try the same one again, sync it."
    )
    app = with_rollback(app, Rollback(drift.digest, digest_of_target(app.sources, drift.revisions)), message, now)
    return record.pin(record.begin(app.replacing(operation=operation), now), sources, revisions)


def without_ended(app: Application, drift: Drift, now: float) -> Application:
    """Takes the record off an app with no operation, once there is something else to sync or a person has synced."""
    if rollback_of(app) is None:
        return app
    operation = record.before_dry_run(app).operation_state.get("operation")
    is_partial = dig(operation, "sync", "resources") or dig(operation, "sync", "dryRun")
    was_synced = operation and not is_partial and not _is_rollback(operation)
    is_over = was_synced or _has_moved(app, drift) or health_timeout(app)[0] is None
    return with_rollback(app, None, "", now) if is_over else app


def is_outdated(app: Application, drift: Drift) -> bool:
    """Whether the operation is a rollback that a newer commit should replace."""
    return _is_rollback(app.operation_state.get("operation")) and _has_moved(app, drift) and bool(active_policy(app))


def _is_rollback(operation: Obj | None) -> bool:
    return any(each.get("name") == AUTO_ROLLBACK for each in mappings(operation, "info"))


def _has_moved(app: Application, drift: Drift) -> bool:
    """Some charts render differently each time, so the render alone would not do."""
    left = rollback_of(app) or Rollback()
    return left.render != drift.digest and left.target != digest_of_target(app.sources, drift.revisions)
