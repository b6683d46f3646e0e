"""An app's health, from that of its direct resources."""

from collections.abc import Iterable
from typing import NamedTuple

from reconciler.health.fields import healthy
from reconciler.model.conditions import some_of
from reconciler.model.health import Health, HealthStatus
from reconciler.model.objects import APPLICATION, ObjectKey


class HealthItem(NamedTuple):
    key: ObjectKey
    health: Health | None  # None: there is no check
    exists: bool = True
    hook: bool = False  # a hook, or marked Skip: no part of the app's steady state
    ignored: bool = False  # the live object has ignore-healthcheck, or it is the app itself


def app_health(items: Iterable[HealthItem]) -> Health:
    resources = [item for item in items if not item.hook]
    if resources and not any(item.exists for item in resources):
        return Health(HealthStatus.MISSING, "None of its resources exists")
    counted = [(item.key, item.health.status) for item in resources if item.health and _counts(item, item.health)]
    worst = max((status for _, status in counted), key=lambda status: status.severity, default=HealthStatus.HEALTHY)
    if worst is HealthStatus.HEALTHY:
        return healthy()
    causes = sorted(key for key, status in counted if status is worst)
    return Health(worst, f"Caused by {some_of(causes, limit=3)}")


def _counts(item: HealthItem, health: Health) -> bool:
    if health.status in (HealthStatus.MISSING, HealthStatus.UNKNOWN) and item.key.group_kind == APPLICATION:
        return False
    return item.exists and not item.ignored
