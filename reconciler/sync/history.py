"""What Lockstep notes about an entry of the history: whether it was a rollback, and whether it became Healthy.

Argo CD's CRD drops unknown fields, and a rollback copies the entry's sources and revisions. So the note is a suffix of
`initiatedBy.username`, as in `ann [lockstep:healthy]`. It follows from the rest of the status, so it changes only in
a write that is made anyway.
"""

import hashlib
import re
from dataclasses import dataclass, replace
from enum import StrEnum

import msgspec

from reconciler.model.application import Application, Sources, revisions_within
from reconciler.model.health import HealthStatus
from reconciler.model.objects import Obj, dig, text
from reconciler.model.rollback import health_timeout

_SUFFIX = re.compile(r" ?\[lockstep:(pending|healthy|unhealthy)(?:,rollback=([0-9a-f]{8}))?\]\Z")


class Outcome(StrEnum):
    PENDING = "pending"
    HEALTHY = "healthy"
    UNHEALTHY = "unhealthy"  # another revision was synced before it became Healthy


@dataclass(frozen=True)
class Note:
    outcome: Outcome = Outcome.PENDING
    rolled_back_from: str = ""  # for a rollback, the `target_digest` at that time


def note_of(entry: Obj) -> Note | None:
    """None for an entry of Argo CD, or of an earlier release."""
    found = _SUFFIX.search(text(entry, "initiatedBy", "username"))
    return Note(Outcome(found[1]), found[2] or "") if found else None


def without_note(entry: Obj) -> Obj:
    return _with_username(entry, _SUFFIX.sub("", text(entry, "initiatedBy", "username")))


def with_note(entry: Obj, note: Note) -> Obj:
    """For an entry that has none."""
    rollback = f",rollback={note.rolled_back_from}" if note.rolled_back_from else ""
    return _with_username(
        entry, f"{text(entry, 'initiatedBy', 'username')} [lockstep:{note.outcome}{rollback}]".strip()
    )


def _with_username(entry: Obj, name: str) -> Obj:
    return entry | {"initiatedBy": (entry.get("initiatedBy") or {}) | {"username": name}}


def target_digest(app: Application) -> str:
    """Changes with a new commit, and with an edit of the sources."""
    return digest_of_target(app.sources, revisions_within(app.status.get("sync")))


def digest_of_target(sources: Sources, revisions: tuple[str, ...]) -> str:
    return hashlib.sha256(msgspec.json.encode((sources.items, revisions), order="sorted")).hexdigest()[:8]


def is_rolling_back(app: Application) -> bool:
    """Whether the recorded operation is a rollback. Argo CD's clients ask for one in the same form."""
    sync = dig(app.operation_state, "operation", "sync")
    if dig(sync, "syncStrategy", "apply") is None or dig(sync, "dryRun") or dig(sync, "resources"):
        return False
    return any(is_same(entry, sync) for entry in app.status.get("history") or ())


def is_same(entry: Obj, other: object) -> bool:
    return revisions_within(entry) == revisions_within(other) and Sources.within(entry).same_as(Sources.within(other))


def rolled_back_from(app: Application) -> str:
    """The `target_digest` that the app was last taken away from, or "" if it has been synced since."""
    if app.operation_state.get("phase") != "Succeeded" and is_rolling_back(app):
        return target_digest(app)
    entries = app.status.get("history")
    note = note_of(entries[-1]) if entries else None
    return note.rolled_back_from if note and not has_moved_on(app, app.status["history"][-1]) else ""


def with_outcome(app: Application) -> Application:
    """Settles the newest entry, once the status tells how it went."""
    entries = app.status.get("history")
    # An automatic rollback needs to know about an entry of Argo CD too.
    note = entries and (note_of(entries[-1]) or (health_timeout(app)[0] and Note()))
    if not entries or not note or note.outcome != Outcome.PENDING:
        return app
    if has_moved_on(app, entries[-1]):
        outcome = Outcome.UNHEALTHY
    elif _is_healthy(app, entries[-1]):
        outcome = Outcome.HEALTHY
    else:
        return app
    return app.with_status(
        history=[*entries[:-1], with_note(without_note(entries[-1]), replace(note, outcome=outcome))]
    )


def has_moved_on(app: Application, entry: Obj) -> bool:
    """Whether a later sync has begun to apply something else."""
    sync, result = dig(app.operation_state, "operation", "sync"), app.operation_state.get("syncResult")
    return bool(result) and not (dig(sync, "dryRun") or dig(sync, "autoHealAttemptsCount") or is_same(entry, result))


def _is_healthy(app: Application, entry: Obj) -> bool:
    """The app's health is that of its target, which may have objects that this entry never had."""
    health, target = text(app.status, "health", "status"), revisions_within(app.status.get("sync"))
    if health != HealthStatus.MISSING or (
        target == revisions_within(entry) and app.sources.same_as(Sources.within(entry))
    ):
        return health == HealthStatus.HEALTHY
    found = {text(each, "health", "status") for each in app.listed_resources if not each.get("hook")}
    return found <= {"", HealthStatus.HEALTHY, HealthStatus.MISSING} and found != {HealthStatus.MISSING}
