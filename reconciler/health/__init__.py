"""Health rules for objects and apps. They read values and do no I/O."""

from reconciler.health.app import HealthItem, app_health
from reconciler.health.generation import reports_generation
from reconciler.health.rules import Assessment, assess

__all__ = ["Assessment", "HealthItem", "app_health", "assess", "reports_generation"]
