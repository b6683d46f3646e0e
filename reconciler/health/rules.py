"""Picks the rule for an object: its kind's own, or for a custom resource its operator's and the conventions."""

from dataclasses import dataclass, replace

from reconciler.health.conventions import by_convention, is_schedule, paused_in_spec
from reconciler.health.crd import NO_STATUS, UNKNOWN_SCHEMA, Promise, StatusSchema, promise_for
from reconciler.health.fields import progressing
from reconciler.health.generation import lag, observed_generation
from reconciler.health.kinds import AUTOSCALER, RULES
from reconciler.health.operators import by_cases, operator_of
from reconciler.model.health import Health, HealthStatus
from reconciler.model.objects import (
    CRON_JOB,
    HOOK_FINALIZER,
    GroupKind,
    Obj,
    dig,
    has_operator,
    is_custom,
    kind_of,
)
from reconciler.model.pods import runs_to_completion

BUILT_IN = "the built-in rule"
SCRIPT = "your script"


@dataclass(frozen=True, slots=True)
class Assessment:
    health: Health | None  # None: there is no check
    rule: str = ""
    holds_wave: bool = True  # False if no wait can change it
    may_recover: bool = False  # operators report each failed try, also while what they need is still being created
    promise: Promise = Promise.NONE  # of a status that it lacks
    completed: bool = False
    error: str = ""  # its script failed, and the health is Unknown; asking again later may succeed

    def naming_its_rule(self) -> Health | None:
        """The status has no field for the rule. Those of Kubernetes' own kinds go without saying."""
        if self.health is None or self.rule == BUILT_IN or self.error:
            return self.health
        return self.health._replace(message=f"{self.health.message} (by {self.rule})".lstrip())


def assess(obj: Obj, schema: StatusSchema = UNKNOWN_SCHEMA) -> Assessment:
    if leaving := terminating(obj):
        return Assessment(leaving, BUILT_IN)
    kind = kind_of(obj)
    if rule := RULES.get(kind):
        name = f"the rule for {kind.kind}" if is_custom(kind) else BUILT_IN
        health = rule(obj)
        return Assessment(health, name, holds_wave=holds_wave(kind, health), may_recover=kind == AUTOSCALER)
    if has_operator(kind):
        found = _assess_custom(obj, schema)
        # Only a person ends a pause. But a job that a queue has suspended is still to run.
        is_paused = found.health and found.health.status == HealthStatus.SUSPENDED and not runs_to_completion(kind)
        return replace(found, holds_wave=not is_paused, may_recover=True)
    return Assessment(None)


def _assess_custom(obj: Obj, schema: StatusSchema) -> Assessment:
    operator = operator_of(kind_of(obj))
    rule = f"the rule for {operator.project}" if operator and operator.project else "conventions"
    if paused := paused_in_spec(obj):
        return Assessment(paused.health, f"conventions: {paused.source}")
    if schema.counts_specs and (waiting := lag(obj, observed_generation(obj))):
        return Assessment(waiting, "conventions: observedGeneration")
    if operator and (health := by_cases(obj, operator)):
        return Assessment(health, rule)
    if found := by_convention(obj, schema):
        return Assessment(found.health, f"conventions: {found.source}", completed=found.completed)
    promise = promise_for(obj, schema) if operator is None or operator.promise is None else operator.promise
    if promise == Promise.NONE or is_schedule(obj):
        return Assessment(None)
    return Assessment(progressing(NO_STATUS), rule, promise=promise)


def holds_wave(kind: GroupKind, health: Health | None) -> bool:
    """A CronJob is Degraded by its last run, which no sync can change."""
    return kind != CRON_JOB or health is None or health.status == HealthStatus.PROGRESSING


def terminating(obj: Obj) -> Health | None:
    """Comes before every rule and script. A hook that its finalizer still holds keeps its result."""
    if not dig(obj, "metadata", "deletionTimestamp"):
        return None
    finalizers = dig(obj, "metadata", "finalizers")
    if isinstance(finalizers, list) and HOOK_FINALIZER in finalizers:
        return None
    return progressing("Pending deletion")
