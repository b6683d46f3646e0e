"""Forgiving readers: a field of the wrong type reads as absent, so no rule raises on an odd object."""

from typing import Any

from reconciler.model.health import Health, HealthStatus
from reconciler.model.objects import GroupKind, Obj, dig, group_kind


def text(value: Any, *path: str) -> str:
    found = dig(value, *path)
    return found if isinstance(found, str) else ""


def number(value: Any, *path: str, default: int = 0) -> int:
    found = dig(value, *path)
    return found if type(found) is int else default


def mappings(value: Any, *path: str) -> list[Obj]:
    found = dig(value, *path)
    return [item for item in found if isinstance(item, dict)] if isinstance(found, list) else []


def kind_of(obj: Obj) -> GroupKind:
    return group_kind(text(obj, "apiVersion"), text(obj, "kind"))


def annotation(obj: Obj, name: str) -> str:
    return text(obj, "metadata", "annotations", name)


def condition(obj: Obj, type_: str, status: str | None = None) -> Obj | None:
    """The condition of that type, provided that it has `status` if one is given."""
    # A few controllers append to the list where they should replace, so the last one counts.
    for found in reversed(mappings(obj, "status", "conditions")):
        if found.get("type") == type_:
            return found if status in (None, str(found.get("status"))) else None
    return None


def explanation(found: Obj | None) -> str:
    return text(found, "message") or text(found, "reason")


def healthy(message: str = "") -> Health:
    return Health(HealthStatus.HEALTHY, message)


def suspended(message: str) -> Health:
    return Health(HealthStatus.SUSPENDED, message)


def progressing(message: str) -> Health:
    return Health(HealthStatus.PROGRESSING, message)


def degraded(message: str) -> Health:
    return Health(HealthStatus.DEGRADED, message)


def unknown(message: str) -> Health:
    return Health(HealthStatus.UNKNOWN, message)
