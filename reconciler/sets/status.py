"""Builds an ApplicationSet's status, with the conditions and reasons that Argo CD's clients know.

What still holds keeps its words and its time, so a set that Argo CD has left in order is not written to.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from reconciler.deletion.hold import HeldSet
from reconciler.model.application import Application
from reconciler.model.application_set import ApplicationSet
from reconciler.model.conditions import ConditionType, clip
from reconciler.model.health import HealthStatus
from reconciler.model.objects import APPLICATION, Obj, mappings, text
from reconciler.model.times import format_time
from reconciler.sets.rollout import Phase, Rollout

ERROR, GENERATED, UP_TO_DATE = "ErrorOccurred", "ParametersGenerated", "ResourcesUpToDate"
PROGRESSING, INVALID_ROLLOUT = "RolloutProgressing", "InvalidRolloutConfig"
GENERATOR_FAILED, TEMPLATE_FAILED = "ApplicationGenerationFromParamsError", "RenderTemplateParamsError"
INVALID_APP, WRITE_FAILED = "ApplicationValidationError", "UpdateApplicationError"
_MOST_LISTED = 2000  # in each list, to stay under the size limit of an object


class Failure(NamedTuple):
    reason: str
    message: str


@dataclass(frozen=True)
class Report:
    """What a pass has found."""

    apps: Mapping[str, Application]  # that the set owns
    held: HeldSet
    failure: Failure | None = None
    rollout: Rollout | None = None
    notes: list[str] = field(default_factory=list)  # on apps that are neither generated nor held, and still there


class _Condition(NamedTuple):
    type: str
    status: bool
    reason: str
    message: str
    is_routine: bool = False  # its message adds nothing to its reason


def build_status(appset: ApplicationSet, report: Report, now: float) -> Obj:
    """The stored status itself, if nothing has changed."""
    stored, conditions = appset.status, sorted(_conditions(appset, report))
    rollout, is_generated = report.rollout, not _has_no_generation(report)
    fields = {
        "conditions": [_encode(each, stored, now) for each in conditions],
        "resources": _resources(report.apps, stored),
        "applicationStatus": _positions(rollout, stored, now) if is_generated else stored.get("applicationStatus"),
    }
    if all(_is_same(value, stored.get(name)) for name, value in fields.items()):
        return stored
    status = fields | {"resourcesCount": len(report.apps), "health": _health(report)}
    return {name: value for name, value in status.items() if value}


def with_held_set(appset: ApplicationSet, held: HeldSet, now: float) -> ApplicationSet:
    kinds = (ConditionType.HELD_SET, ConditionType.PRUNE_HELD)
    kept = [each for each in mappings(appset.status, "conditions") if each.get("type") not in kinds]
    added = [_encode(each, appset.status, now) for each in _hold_conditions(appset, held)]
    return ApplicationSet(appset.raw | {"status": appset.status | {"conditions": kept + added}})


def _is_same(first: list[Obj] | None, second: list[Obj] | None) -> bool:
    return sorted(map(id, first or ())) == sorted(map(id, second or ()))  # an entry that still holds is reused


def _has_no_generation(report: Report) -> bool:
    return report.failure is not None and report.failure.reason in (GENERATOR_FAILED, TEMPLATE_FAILED)


def _conditions(appset: ApplicationSet, report: Report) -> Iterator[_Condition]:
    failure, rollout = report.failure, report.rollout
    if failure and _has_no_generation(report):
        yield _Condition(GENERATED, False, ERROR, failure.message)
    else:
        yield _Condition(GENERATED, True, GENERATED, "Every generator gave its parameters", is_routine=True)
    if failure:
        yield _Condition(ERROR, True, *failure)
        yield _Condition(UP_TO_DATE, False, ERROR, failure.message)
    else:
        fine = "ApplicationSetUpToDate", "Every generated app is as the template says", True
        yield from (_Condition(ERROR, False, *fine), _Condition(UP_TO_DATE, True, *fine))
    if rollout and rollout.message:
        yield _Condition(PROGRESSING, True, "ApplicationSetModified", rollout.message)
    elif rollout:
        yield _Condition(PROGRESSING, False, "ApplicationSetRolloutComplete", "Every step is done", is_routine=True)
    if rollout and rollout.warnings:
        yield _Condition(INVALID_ROLLOUT, True, "ApplicationSetInvalidRolloutConfig", "; ".join(rollout.warnings))
    elif rollout:
        yield _Condition(INVALID_ROLLOUT, False, "ApplicationSetValidRolloutConfig", "The steps are valid", True)
    if report.notes:
        yield _Condition(ConditionType.LEFTOVERS.value, True, "ApplicationsKept", " ".join(report.notes))
    yield from _hold_conditions(appset, report.held)


def _hold_conditions(appset: ApplicationSet, held: HeldSet) -> list[_Condition]:
    return [_Condition(kind.value, True, "DeletionHeld", said) for kind, said in held.conditions(appset.command_key)]


def _encode(condition: _Condition, stored: Obj, now: float) -> Obj:
    message = condition.message if condition.type == ConditionType.HELD_SET else clip(condition.message)
    entry = {"type": condition.type, "status": str(condition.status), "reason": condition.reason}
    for each in mappings(stored, "conditions"):
        if entry.items() <= each.items() and (condition.is_routine or each.get("message") == message):
            return each
    return entry | {"message": message, "lastTransitionTime": format_time(now)}


def _resources(apps: Mapping[str, Application], stored: Obj) -> list[Obj]:
    before, entries = {each.get("name"): each for each in mappings(stored, "resources")}, []
    for name, app in sorted(apps.items())[:_MOST_LISTED]:
        sync, health, old = text(app.status, "sync", "status"), text(app.status, "health", "status"), before.get(name)
        if old and (text(old, "status"), text(old, "health", "status")) == (sync, health):
            entries.append(old)
        else:
            entry = {**APPLICATION._asdict(), "version": "v1alpha1", **app.key._asdict(), "health": {"status": health}}
            entries.append(entry | ({"status": sync} if sync else {}))
    return entries


def _positions(rollout: Rollout | None, stored: Obj, now: float) -> list[Obj]:
    before, entries = {each.get("application"): each for each in mappings(stored, "applicationStatus")}, []
    positions = sorted(rollout.positions.items() if rollout else (), key=lambda each: each[1].phase == Phase.HEALTHY)
    for name, position in sorted(positions[:_MOST_LISTED]):
        entry = {"application": name, "step": str(position.step), "status": position.phase.value}
        said = {"targetRevisions": list(position.revisions), "message": position.message}
        old = before.get(name, {})
        words = {"targetRevisions": said["targetRevisions"]} if position.phase == Phase.HEALTHY else said
        is_same = (entry | words).items() <= old.items()
        entries.append(old if is_same else entry | said | {"lastTransitionTime": format_time(now)})
    return entries


def _health(report: Report) -> Obj:
    if report.failure:
        return {"status": HealthStatus.DEGRADED.value, "message": clip(report.failure.message)}
    if report.rollout and report.rollout.message:
        return {"status": HealthStatus.PROGRESSING.value, "message": clip(report.rollout.message)}
    return {"status": HealthStatus.HEALTHY.value}
