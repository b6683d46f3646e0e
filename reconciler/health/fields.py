"""What every health rule needs: an object's conditions, and a Health of each status."""

from reconciler.model.health import Health, HealthStatus
from reconciler.model.objects import Obj, mappings, text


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
