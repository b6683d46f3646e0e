"""An ApplicationSet as its status has it, whichever controller wrote that. It never fails on a malformed spec."""

from typing import NamedTuple

from reconciler.deletion.hold import held_set_of
from reconciler.explain.results import AppCondition, SetSummary
from reconciler.explain.summary import spec_digest
from reconciler.model.application import AppKey, Application
from reconciler.model.application_set import PREFIX, ApplicationSet, owning_set
from reconciler.model.conditions import ConditionType
from reconciler.model.health import HealthStatus
from reconciler.model.objects import labels_of, mappings, text
from reconciler.sets.status import ERROR, INVALID_ROLLOUT, PROGRESSING
from reconciler.sync.comparison import SYNCED

_WORTH_SHOWING = (ERROR, ConditionType.PRUNE_HELD, PROGRESSING, INVALID_ROLLOUT, ConditionType.LEFTOVERS)


class Place(NamedTuple):
    """Of an app in a rollout."""

    step: int  # from 1; below that, no step selects it
    phase: str

    def __str__(self) -> str:
        return f"step {self.step}: {self.phase}" if self.step > 0 else "in no step"


def summarize_set(appset: ApplicationSet) -> SetSummary:
    stored, apps = mappings(appset.status, "conditions"), mappings(appset.status, "resources")
    conditions = {
        text(each, "type"): AppCondition(text(each, "type"), text(each, "message"), text(each, "lastTransitionTime"))
        for each in stored
        if each.get("status") == "True" and each.get("type") in _WORTH_SHOWING
    }
    held = held_set_of(appset).describe(appset.command_key)
    states = {"Error": ERROR in conditions, "Held": held, "Progressing": PROGRESSING in conditions, "UpToDate": stored}
    return SetSummary(
        namespace=appset.key.namespace,
        name=appset.key.name,
        project=text(appset.raw, "spec", "template", "spec", "project") or "default",
        labels=dict(labels_of(appset.raw)),
        generators=tuple(dict.fromkeys(kind for kind, _ in appset.leaves())),
        state=next((state for state, holds in states.items() if holds), "Unknown"),
        apps=appset.status.get("resourcesCount") or len(apps),
        synced=sum(each.get("status") == SYNCED for each in apps),
        healthy=sum(text(each, "health", "status") == HealthStatus.HEALTHY for each in apps),
        error=conditions[ERROR].message if ERROR in conditions else "",
        rollout=conditions[PROGRESSING].message if PROGRESSING in conditions else "",
        awaiting_approval=held,
        spec_digest=spec_digest(appset),
        refreshing=appset.refresh_request is not None,
        deleting=appset.deleted_at is not None,
        conditions=tuple(conditions.values()),
    )


def places_in(appset: ApplicationSet) -> dict[str, Place]:
    """By the name of the app. Empty without a rollout."""
    return {
        text(each, "application"): Place(int(step) if step.isdecimal() else -1, text(each, "status"))
        for each in mappings(appset.status, "applicationStatus")
        for step in [text(each, "step")]
    }


def set_key_of(app: Application) -> AppKey | None:
    owner = owning_set(app.raw)
    return AppKey(app.key.namespace, PREFIX + owner[0]) if owner else None


def is_member(app: Application, appset: ApplicationSet) -> bool:
    return app.key.namespace == appset.key.namespace and owning_set(app.raw) == (appset.key.name, appset.uid)
