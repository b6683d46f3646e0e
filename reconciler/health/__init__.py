"""Health rules for objects and apps. They read values and do no I/O."""

from reconciler.health.app import HealthItem, app_health
from reconciler.health.generation import reports_generation
from reconciler.health.rules import assess, is_custom, prints_ready

__all__ = ["HealthItem", "app_health", "assess", "is_custom", "prints_ready", "reports_generation"]
