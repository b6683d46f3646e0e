"""The conditions of an app."""

from collections.abc import Container, Iterable
from enum import StrEnum
from typing import NamedTuple

from reconciler.model.application import Application
from reconciler.model.objects import Obj
from reconciler.model.times import format_time

_LONGEST_MESSAGE = 4000
_MOST_PER_TYPE = 20


class ConditionType(StrEnum):
    INVALID_SPEC = "InvalidSpecError"
    COMPARISON = "ComparisonError"
    SYNC = "SyncError"
    DELETION = "DeletionError"
    UNKNOWN = "UnknownError"
    SHARED = "SharedResourceWarning"
    REPEATED = "RepeatedResourceWarning"
    EXCLUDED = "ExcludedResourceWarning"
    ORPHANED = "OrphanedResourceWarning"
    # Lockstep's own. Argo CD's clients go by the suffix.
    PRUNE_HELD = "PruneHeldWarning"
    PAUSED = "PausedWarning"
    LONG_WAIT = "LongWaitWarning"
    BAD_SETTING = "InvalidSettingWarning"
    LEFTOVERS = "LeftoverResourcesWarning"
    TRUNCATED = "StatusTruncatedWarning"
    DEPENDENCY = "DependencyWarning"
    ROLLED_BACK = "RolledBackWarning"
    HELD_SET = "lockstep/hold"
    ROLLBACK = "lockstep/rollback"
    PAUSE = "lockstep/pause"


# Their messages are JSON, and are not for display.
_DATA = (ConditionType.HELD_SET, ConditionType.PAUSE, ConditionType.ROLLBACK)


class Condition(NamedTuple):
    type: ConditionType
    message: str


def clip(text: str, limit: int = _LONGEST_MESSAGE) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def some_of(items: Iterable[object], limit: int = 10) -> str:
    """A list for a message, which names the first few and counts the rest."""
    names = [str(item) for item in items]
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")


def with_conditions(
    app: Application, types: Container[ConditionType], conditions: Iterable[Condition], now: float
) -> Application:
    """Replaces the app's conditions of these types. One that still holds keeps its time."""
    previous = app.status.get("conditions") or []
    times = {(entry.get("type"), entry.get("message")): entry.get("lastTransitionTime") for entry in previous}
    by_type: dict[str, list[str]] = {}
    for kind, message in dict.fromkeys(conditions):
        by_type.setdefault(kind.value, []).append(message if kind in _DATA else clip(message))
    encoded = [entry for entry in previous if entry.get("type") not in types]
    for name, messages in by_type.items():
        if len(messages) > _MOST_PER_TYPE:
            messages[_MOST_PER_TYPE:] = [f"and {len(messages) - _MOST_PER_TYPE} more of this type"]
        for message in messages:
            since = times.get((name, message)) or format_time(now)
            encoded.append({"type": name, "message": message, "lastTransitionTime": since})
    return app.with_status(conditions=sorted(encoded, key=lambda entry: entry["type"]))


def messages_of(status: Obj, kind: ConditionType) -> list[str]:
    return [entry.get("message", "") for entry in status.get("conditions") or () if entry.get("type") == kind]


def shown_conditions(app: Application) -> list[Obj]:
    return [entry for entry in app.status.get("conditions") or () if entry.get("type") not in _DATA]
