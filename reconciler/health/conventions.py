"""Judges a custom resource by the ways in which operators commonly report.

Each reader looks at one such way and yields what it finds. The worst finding counts, so a Ready condition cannot hide
a failed phase or missing replicas. With no finding, the object has not reported.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from reconciler.health import words
from reconciler.health.crd import CONDITION_LISTS, FLAG_FIELDS, READY_COUNTS, STATE_FIELDS, StatusSchema
from reconciler.health.fields import degraded, explanation, healthy, progressing, suspended
from reconciler.health.generation import lag, stated_generation
from reconciler.health.words import meaning_of, words_of
from reconciler.model.health import Health, HealthStatus
from reconciler.model.objects import Obj, dig, kind_of, mappings, number, text
from reconciler.model.pods import runs_to_completion

# Conditions that speak for the whole object, where others speak for a part of it.
_SUMMARIES = frozenset({"Ready", "Available", "Healthy", "Succeeded"})
_REQUIRED = _SUMMARIES | {"Accepted", "Programmed", "ResolvedRefs", "Reconciled", "Synced", "Valid", "Installed"}
_PAUSE_FIELDS = ("paused", "pause", "suspend", "suspended")
_ERROR_FIELDS = ("error", "errors", "errorMessage", "errorDescription", "errMsg", "failureMessage", "failureReason")


class Finding(NamedTuple):
    health: Health
    source: str
    completed: bool = False


def by_convention(obj: Obj, schema: StatusSchema) -> Finding | None:
    status = obj.get("status")
    status = {"status": status} if isinstance(status, str) else status if isinstance(status, dict) else {}
    found = [*_conditions(obj, schema)]
    found += _states(obj, status, schema, has_conditions=bool(found))
    found += [*_errors(status), *_replicas(obj, status, schema)]
    worst = max(found, key=lambda each: (_RANKS[each.health.status], each.completed), default=None)
    if worst is None:
        return None
    if worst.health.status == HealthStatus.SUSPENDED and _asks_for_pause(obj.get("spec")):
        return Finding(healthy(worst.health.message), worst.source)
    has_summary = any(text(each, "type") in _SUMMARIES for each in mappings(status, "conditions"))
    is_partial = worst.health.status == HealthStatus.HEALTHY and "Ready" in schema.conditions and not has_summary
    return None if is_partial else worst


# A paused object's other findings tell how far it had come.
_RANKS = {HealthStatus.HEALTHY: 0, HealthStatus.PROGRESSING: 1, HealthStatus.SUSPENDED: 2, HealthStatus.DEGRADED: 3}


def is_schedule(obj: Obj) -> bool:
    """Like a CronJob, it has nothing to report until its first run, and is well while it is switched off."""
    return not {"cron", "schedule", "scheduled"}.isdisjoint(words_of(text(obj, "kind")))


def paused_in_spec(obj: Obj) -> Finding | None:
    field = next((name for name in _PAUSE_FIELDS if dig(obj, "spec", name) is True), None)
    if field is None:
        return None
    return Finding(
        healthy("The schedule is suspended") if is_schedule(obj) else suspended("It is paused"), f"spec.{field}"
    )


def _asks_for_pause(spec: Any, depth: int = 4) -> bool:
    """As with `state: stopped`. It has then reached the state that it should be in."""
    return depth > 0 and any(
        meaning_of(value) == HealthStatus.SUSPENDED and name.lower().endswith(("state", "phase"))
        if isinstance(value, str)
        else _asks_for_pause(value, depth - 1)
        for name, value in (spec.items() if isinstance(spec, dict) else ())
    )


def condition_lists(obj: Obj) -> Iterator[list[Obj]]:
    """The object's own conditions, and those of each parent or listener. Of two of one type, the last counts."""
    holders = [obj.get("status"), *(each for name in CONDITION_LISTS for each in mappings(obj, "status", name))]
    for holder in holders:
        if not _is_former_parent(holder, obj):
            yield list({text(each, "type"): each for each in mappings(holder, "conditions")}.values())


def _is_former_parent(holder: Any, obj: Obj) -> bool:
    """Nobody takes back what the controller of a Gateway said of a route that has since left it."""
    parent, wanted = dig(holder, "parentRef"), mappings(obj, "spec", "parentRefs")
    is_old = any(lag(obj, stated_generation(each)) for each in mappings(holder, "conditions"))
    identity = ("name", "sectionName")
    return bool(parent and is_old) and not any(
        all(text(each, part) == text(parent, part) for part in identity) for each in wanted
    )


def _conditions(obj: Obj, schema: StatusSchema) -> Iterator[Finding]:
    for conditions in condition_lists(obj):
        has_summary = any(text(each, "type") in _SUMMARIES for each in conditions)
        for each in conditions:
            type_ = text(each, "type")
            is_main = type_ in _REQUIRED or len(words_of(type_)) == 1 or not has_summary
            polarity = meaning_of(type_) or (HealthStatus.HEALTHY if type_ in schema.conditions else None)
            counts = is_main or _is_busy(type_) or type_ in ("HasErrors", "ErrorOccurred")
            if counts and (health := _condition(obj, each, polarity, has_summary=has_summary)):
                yield Finding(health, f"the {type_} condition")


def _is_busy(type_: str) -> bool:
    return bool(words.BUSY.intersection(words_of(type_)[-1:])) or type_ == "RollingOut"


def _condition(obj: Obj, found: Obj, polarity: HealthStatus | None, *, has_summary: bool) -> Health | None:
    """`polarity` is what the condition means when it is true."""
    type_, value, reason = text(found, "type"), str(found.get("status")).capitalize(), text(found, "reason")
    said, waiting = explanation(found), lag(obj, stated_generation(found) or None)
    if type_ == "Running" and value == "True" and said == "Running reconciliation":  # Ansible-based operators
        return progressing(said)
    if polarity == HealthStatus.HEALTHY:
        # Active and Running say whether there is work just now. Some parts are Unknown for good.
        is_required = type_ in _REQUIRED or not (has_summary or type_ in ("Active", "Running") or value == "Unknown")
        if not is_required:
            return None
        if waiting and type_ in _REQUIRED:
            return waiting
        if value == "True":
            return degraded(said) if type_ == "Complete" and reason.endswith("Failed") else healthy(said)
        return (degraded if _has_failed(found) else progressing)(said or f"{type_} is {value}")
    if waiting:
        return None
    if value != "True" or polarity is None:
        may_fail = type_ == "Progressing" or (polarity is None and not has_summary)
        return degraded(said) if may_fail and _has_failed(found) else None
    if type_ == "Progressing" and words.FINE.intersection(words_of(reason)[-1:]):
        return None  # as on a Deployment, it stays true after the rollout
    return Health(polarity, said or f"{type_} is True")


def _has_failed(found: Obj) -> bool:
    if severity := text(found, "severity"):
        return severity == "Error"
    is_final = text(found, "type") == "Succeeded" and not meaning_of(text(found, "reason"))
    return str(found.get("status")) == "False" and (
        is_final or meaning_of(text(found, "reason")) == HealthStatus.DEGRADED
    )


def _states(obj: Obj, status: Obj, schema: StatusSchema, *, has_conditions: bool) -> list[Finding]:
    main = [*schema.states, *((name,) for name in (*STATE_FIELDS, *FLAG_FIELDS))]
    main += [(name, inner) for name in STATE_FIELDS for inner in STATE_FIELDS]
    if found := [*_read_states(obj, status, main, guesses=not has_conditions)]:
        return found
    # Fields such as `overallStatus` or `jobStatus.state` count only where nothing else speaks.
    names = [name for name in status if name.endswith(("Status", "State", "Phase", "Health", "Result", "ompliant"))]
    others = [(name, *inner) for name in names for inner in ((), *((each,) for each in STATE_FIELDS))]
    return [] if has_conditions else [*_read_states(obj, status, others, guesses=False)]


def _read_states(obj: Obj, status: Obj, paths: list[tuple[str, ...]], *, guesses: bool) -> Iterator[Finding]:
    for path in paths:
        value, source = dig(status, *path), ".".join(("status", *path))
        said = text(status, *path[:-1], "message") or text(status, *path[:-1], "reason") or f"{source} is {value}"
        if isinstance(value, str) and value.lower() in ("true", "false"):
            value = value.lower() == "true"
        if isinstance(value, bool):
            yield Finding(healthy() if value else progressing(said), source)
        elif isinstance(value, str) and (meaning := _meaning_for(obj, value, guesses=guesses)):
            yield Finding(Health(meaning, said), source, completed=value.lower() in words.DONE)


def _meaning_for(obj: Obj, state: str, *, guesses: bool) -> HealthStatus | None:
    meaning, parts = meaning_of(state), words_of(state)
    if meaning == HealthStatus.HEALTHY and "running" in parts and runs_to_completion(kind_of(obj)):
        return HealthStatus.PROGRESSING
    is_under_way = guesses and any(word.endswith("ing") or word == "unknown" for word in parts)
    return meaning or (HealthStatus.PROGRESSING if is_under_way else None)


def _errors(status: Obj) -> Iterator[Finding]:
    for name in _ERROR_FIELDS:
        if isinstance(error := status.get(name), str | dict | list) and error:
            said = error if isinstance(error, str) else text(error, "message") or f"status.{name} is set"
            yield Finding(degraded(said), f"status.{name}")


def _replicas(obj: Obj, status: Obj, schema: StatusSchema) -> Iterator[Finding]:
    for each in mappings(status, "instances"):
        if (have := number(each, "readyReplicas")) < (of := number(each, "replicas")):
            yield Finding(progressing(f"{have} of {of} replicas of {text(each, 'name')} are ready"), "status.instances")
    # A count of 0 is left out, so a count that the CRD declares is 0 once any other is there.
    is_counted = "replicas" in status
    counter = next((name for name in READY_COUNTS if type(status.get(name)) is int), None) or next(
        (name for name in READY_COUNTS if is_counted and name in schema.fields), None
    )
    wanted = _wanted_replicas(obj, status)
    if counter is None or wanted is None:
        return
    counts = [(counter, "ready")]
    if not _has_partition(obj):
        counts += [(name, "updated") for name in ("updatedReplicas", "updatedNumberScheduled") if name in status]
    for name, state in counts:
        have = number(status, name)
        health = progressing(f"{have} of {wanted} replicas are {state}") if have < wanted else healthy()
        yield Finding(health, f"status.{name}")


def _wanted_replicas(obj: Obj, status: Obj) -> int | None:
    spec = obj.get("spec")
    is_autoscaled = isinstance(spec, dict) and any(name.lower().startswith("autoscal") for name in spec)
    candidates = (
        *(
            status.get(name)
            for name in ("desiredReplicas", "desiredNumberScheduled", "expectedNodes", "expectedMachines")
        ),
        *(dig(spec, name) for name in ("replicas", "instances") if not is_autoscaled),
        status.get("replicas"),
    )
    return next((each for each in candidates if type(each) is int), None)


def _has_partition(obj: Obj) -> bool:
    strategy = dig(obj, "spec", "updateStrategy")
    is_manual = text(strategy, "type") == "OnDelete"
    return is_manual or bool(dig(strategy, "partition") or dig(strategy, "rollingUpdate", "partition"))
