"""Puts what a refresh found into the app's status. Pure."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec

from reconciler.compare.desired import Desired
from reconciler.control.comparison import OUT_OF_SYNC, SYNCED, UNKNOWN, Comparison, encode_health, entry_for
from reconciler.control.live.interests import Scope
from reconciler.model.application import REFRESH, REFRESH_TIMESTAMP, Application, listed_key
from reconciler.model.conditions import Condition, ConditionType, messages_of, some_of, with_conditions
from reconciler.model.health import Health, HealthStatus
from reconciler.model.objects import APPLICATION, Obj, dig
from reconciler.model.render import Render
from reconciler.model.times import format_time

# The types that every comparison decides anew.
_COMPARED = frozenset(
    {
        ConditionType.INVALID_SPEC,
        ConditionType.COMPARISON,
        ConditionType.UNKNOWN,
        ConditionType.SHARED,
        ConditionType.REPEATED,
        ConditionType.EXCLUDED,
        ConditionType.BAD_SETTING,
    }
)
# etcd refuses objects over 1.5 MiB. Each of the two lists gets this many bytes.
_LIST_BUDGET = 450_000
_SURELY_FITS = 150


def compared(
    app: Application, comparison: Comparison, render: Render, images: Iterable[str], urls: Iterable[str], now: float
) -> Application:
    sources = app.sources
    summary = {
        "images": sorted(images),
        "externalURLs": sorted(urls),
        "isAppOfApps": any(listed_key(entry).group_kind == APPLICATION for entry in comparison.entries),
    }
    app = app.with_status(
        sync={"status": comparison.sync_status, "comparedTo": _compared_to(app)}
        | sources.named("revision", render.revisions),
        health=_health(app, comparison.health, now),
        resources=comparison.entries,
        summary={name: value for name, value in summary.items() if value},
        resourceHealthSource=None,  # health is written inline
        **(
            {"sourceType": None, "sourceTypes": None}
            | sources.named("sourceType", [s.source_type for s in render.sources])
        ),
    )
    return with_conditions(app, _COMPARED, comparison.conditions, now)


def not_compared(app: Application, conditions: Sequence[Condition], now: float, *, keep_health: bool) -> Application:
    """The list of resources stays, since it records the kinds to watch."""
    app = app.with_status(sync={"status": UNKNOWN, "comparedTo": _compared_to(app)})
    if not keep_health or "health" not in app.status:
        app = app.with_status(health=_health(app, Health(HealthStatus.UNKNOWN), now))
    return with_conditions(app, _COMPARED, conditions, now)


def with_health(app: Application, health: Health, now: float) -> Application:
    return app.with_status(health=_health(app, health, now))


def _compared_to(app: Application) -> Obj:
    ignored = dig(app.raw, "spec", "ignoreDifferences")
    destination = dig(app.raw, "spec", "destination") or {}
    return {"destination": destination, **app.sources.fields()} | ({"ignoreDifferences": ignored} if ignored else {})


def _health(app: Application, health: Health, now: float) -> Obj:
    before = app.status.get("health") or {}
    since = before.get("lastTransitionTime") if before.get("status") == health.status else None
    return encode_health(health) | {"lastTransitionTime": since or format_time(now)}


def is_due_a_timestamp(stored: Application, drafted: Application) -> bool:
    """`reconciledAt` follows new revisions and finished operations. A poll that finds nothing writes nothing."""

    def compared_with(app: Application) -> Any:
        return {name: value for name, value in (app.status.get("sync") or {}).items() if name != "status"}

    reconciled = drafted.status.get("reconciledAt", "")
    finished = drafted.operation_state.get("finishedAt", "")
    return not reconciled or reconciled < finished or compared_with(stored) != compared_with(drafted)


def without_refresh_request(app: Application) -> Application:
    kept = {name: value for name, value in app.annotations.items() if name not in (REFRESH, REFRESH_TIMESTAMP)}
    return app.with_metadata(annotations=kept)


def with_kinds_of(app: Application, desired: Desired) -> Application:
    """Lists one object of each kind that is about to be applied, so that a later process watches that kind."""
    listed = {Scope.of(listed_key(entry)) for entry in app.listed_resources}
    missing = {
        scope: entry_for(manifest.key, manifest.api_version, manifest.traits)
        for manifest in (*desired.hooks, *desired.resources.values())
        if (scope := Scope.of(manifest.key)) not in listed
    }
    return app.with_status(resources=[*app.listed_resources, *missing.values()]) if missing else app


def with_leftovers(app: Application, old_cluster: str, now: float) -> Application:
    """For an app whose destination has moved. Nothing is deleted in the old cluster."""
    left = [listed_key(entry) for entry in app.listed_resources if dig(entry, "health", "status") != "Missing"]
    if not left:
        return app
    message = (
        f"The app moved away from cluster {old_cluster}, where these objects stay unmanaged: {some_of(left, 30)}. "
        "Delete them by hand; a hard refresh clears this warning."
    )
    earlier = [Condition(ConditionType.LEFTOVERS, each) for each in messages_of(app.status, ConditionType.LEFTOVERS)]
    return with_conditions(app, {ConditionType.LEFTOVERS}, [*earlier, Condition(ConditionType.LEFTOVERS, message)], now)


def without_lost_objects(app: Application, now: float) -> Application:
    """Forgets what has left the render and cannot be seen, or was left in another cluster."""
    lost = [entry for entry in app.listed_resources if entry.get("requiresPruning") and entry.get("status") == UNKNOWN]
    if lost:
        app = app.with_status(resources=[entry for entry in app.listed_resources if entry not in lost])
    return with_conditions(app, {ConditionType.LEFTOVERS}, [], now)


def fitted(app: Application, now: float, *, lists_everything: bool) -> Application:
    """Keeps the Application under the object size limit by leaving out its least telling entries."""
    entries = _within_budget(app.listed_resources, _urgency_of_entry)
    if entries is not app.listed_resources or lists_everything:
        left_out = len(app.listed_resources) - len(entries)
        message = (
            f"status.resources leaves out {left_out} objects, to stay under the size limit. They are still managed."
        )
        conditions = [Condition(ConditionType.TRUNCATED, message)] if left_out else []
        if left_out or messages_of(app.status, ConditionType.TRUNCATED):
            app = with_conditions(app.with_status(resources=entries), {ConditionType.TRUNCATED}, conditions, now)
    results = dig(app.operation_state, "syncResult", "resources") or []
    if len(kept := _within_budget(results, _urgency_of_result)) < len(results):
        result = app.operation_state["syncResult"] | {"resources": kept}
        app = app.with_status(operationState=app.operation_state | {"syncResult": result})
    return app


def _urgency_of_entry(entry: Obj) -> int:
    if entry.get("requiresPruning") or entry.get("hook"):
        return 0
    healthy = dig(entry, "health", "status") in (None, HealthStatus.HEALTHY)
    return 1 if entry.get("status") == OUT_OF_SYNC or not healthy else 2 + (entry.get("status") == SYNCED)


def _urgency_of_result(entry: Obj) -> int:
    """A resumed attempt finds plain applies again by itself."""
    if entry.get("hookType") or entry.get("hookPhase") == "Failed":
        return 0
    return 1 if entry.get("status") in (None, "Pruned") else 2


def _within_budget(entries: list[Obj], urgency: Callable[[Obj], int]) -> list[Obj]:
    if len(entries) <= _SURELY_FITS or len(msgspec.json.encode(entries)) <= _LIST_BUDGET:
        return entries
    ranked = sorted(range(len(entries)), key=lambda index: urgency(entries[index]))
    first_of_scope = {Scope.of(listed_key(entries[index])): index for index in reversed(ranked)}
    kept, room = set(), _LIST_BUDGET
    for index in (*first_of_scope.values(), *ranked):
        if index not in kept:
            room -= len(msgspec.json.encode(entries[index])) + 1
            if room < 0:
                break
            kept.add(index)
    return [entries[index] for index in sorted(kept)]
