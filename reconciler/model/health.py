"""How well an object or an app is doing."""

from enum import StrEnum
from typing import NamedTuple


class HealthStatus(StrEnum):
    """Listed from best to worst."""

    HEALTHY = "Healthy"
    SUSPENDED = "Suspended"
    PROGRESSING = "Progressing"
    MISSING = "Missing"
    DEGRADED = "Degraded"
    UNKNOWN = "Unknown"

    @property
    def severity(self) -> int:
        return _SEVERITY[self]


_SEVERITY = {status: rank for rank, status in enumerate(HealthStatus)}


class Health(NamedTuple):
    status: HealthStatus
    message: str = ""
