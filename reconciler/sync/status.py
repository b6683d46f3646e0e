"""Builds an Application's status. A pass collects what it has to report in a StatusPatch, and `build_status` is the
one function that turns that into fields.
"""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace

import msgspec

from reconciler.deletion.hold import HeldSet, held_set_of
from reconciler.diff.desired import Desired
from reconciler.model.application import REFRESH, REFRESH_TIMESTAMP, Application, listed_key
from reconciler.model.conditions import Condition, ConditionType, messages_of, some_of, with_conditions
from reconciler.model.errors import InvalidSpecError, LockstepError
from reconciler.model.health import Health, HealthStatus
from reconciler.model.objects import APPLICATION, Obj, ObjectKey, Scope, dig
from reconciler.model.times import format_time
from reconciler.sync.comparison import OUT_OF_SYNC, SYNCED, UNKNOWN, Comparison, encode_health, entry_for
from reconciler.sync.history import with_outcome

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


@dataclass(frozen=True)
class StatusPatch:
    """What is left empty stays as it is stored."""

    app: Application  # with its operation as `sync.record` has left it
    resources: Sequence[Obj]  # `status.resources`, unless there is a comparison
    finalizers: Sequence[str]
    held: HeldSet
    comparison: Comparison | None = None
    error: LockstepError | None = None  # why there is no render to compare with
    is_current: bool = False  # no request for a newer render is open, so this answers a refresh request
    conditions: Mapping[ConditionType, Sequence[str]] = field(default_factory=dict)  # these types are replaced
    applying: Desired | None = None  # a render whose objects are about to be written
    deletion_wait: str = ""

    @classmethod
    def of(cls, app: Application) -> "StatusPatch":
        patch = cls(app, app.listed_resources, app.finalizers, held_set_of(app))
        if app.refresh_request is None or app.refresh_request[0] != "hard":
            return patch
        # A hard refresh forgets what has left the render and cannot be seen, or was left in another cluster.
        seen = [each for each in patch.resources if not (each.get("requiresPruning") and each.get("status") == UNKNOWN)]
        return replace(patch, resources=seen, conditions={ConditionType.LEFTOVERS: ()})

    def with_condition(self, kind: ConditionType, *messages: str) -> "StatusPatch":
        return replace(self, conditions={**self.conditions, kind: list(filter(None, messages))})

    @property
    def explained(self) -> Set[ObjectKey]:
        """The objects outside the render that do not keep its revision from being the baseline."""
        return self.held.explained | (self.comparison.kept if self.comparison else frozenset())


def build_status(stored: Application, patch: StatusPatch, controller_namespace: str, now: float) -> Application:
    app, comparison = patch.app, None if patch.error else patch.comparison
    entries = _with_kinds_of(patch.applying, comparison.entries if comparison else patch.resources)
    status: Obj = {"resources": _marking_held(entries, patch.held)}
    if health := _health_of(patch):
        before = stored.status.get("health") or {}
        since = before.get("lastTransitionTime") if before.get("status") == health.status else None
        status["health"] = encode_health(health) | {"lastTransitionTime": since or format_time(now)}
    types = {*patch.conditions, ConditionType.HELD_SET, ConditionType.PRUNE_HELD}
    conditions = [Condition(kind, message) for kind, messages in patch.conditions.items() for message in messages]
    if comparison:
        status |= _compared(app, comparison) | {"controllerNamespace": controller_namespace}
        types, conditions = types | _COMPARED, [*conditions, *comparison.conditions]
    elif patch.error:
        kind = ConditionType.INVALID_SPEC if isinstance(patch.error, InvalidSpecError) else ConditionType.COMPARISON
        status["sync"] = {"status": UNKNOWN, "comparedTo": _compared_to(app)}
        types, conditions = types | _COMPARED, [*conditions, Condition(kind, str(patch.error))]
    app = with_conditions(app.with_status(**status), types, [*conditions, *patch.held.conditions(app.key)], now)
    app = with_outcome(app) if comparison or app.operation_in_progress else app
    annotations = app.annotations
    if patch.is_current and (stored.refresh_request or _is_news(stored, app)):
        app = app.with_status(reconciledAt=max(format_time(now), app.operation_state.get("finishedAt", "")))
        annotations = {name: value for name, value in annotations.items() if name not in (REFRESH, REFRESH_TIMESTAMP)}
    return app.with_metadata(annotations=annotations, finalizers=list(patch.finalizers))


def _health_of(patch: StatusPatch) -> Health | None:
    if patch.deletion_wait:
        return Health(HealthStatus.PROGRESSING, f"Being deleted: {patch.deletion_wait}")
    return patch.comparison.health if patch.comparison else Health(HealthStatus.UNKNOWN) if patch.error else None


def _compared(app: Application, comparison: Comparison) -> Obj:
    sources, render = app.sources, comparison.render
    summary = {
        "images": sorted(comparison.images),
        "externalURLs": sorted(comparison.urls),
        "isAppOfApps": any(listed_key(entry).group_kind == APPLICATION for entry in comparison.entries),
    }
    return {
        "sync": {"status": comparison.sync_status, "comparedTo": _compared_to(app)}
        | sources.named("revision", render.revisions),
        "summary": {name: value for name, value in summary.items() if value},
        "resourceHealthSource": None,  # health is written inline
        "sourceType": None,
        "sourceTypes": None,
    } | sources.named("sourceType", [source.source_type for source in render.sources])


def _compared_to(app: Application) -> Obj:
    ignored = dig(app.raw, "spec", "ignoreDifferences")
    destination = dig(app.raw, "spec", "destination") or {}
    return {"destination": destination, **app.sources.fields()} | ({"ignoreDifferences": ignored} if ignored else {})


def _is_news(stored: Application, built: Application) -> bool:
    """`reconciledAt` follows new revisions and finished operations. A poll that finds nothing writes nothing."""
    before, after = ((app.status.get("sync") or {}) | {"status": ""} for app in (stored, built))
    reconciled = built.status.get("reconciledAt", "")
    return not reconciled or reconciled < built.operation_state.get("finishedAt", "") or before != after


def is_only_progress(stored: Application, built: Application) -> bool:
    """Whether all that is new is how far a rollout has got: the message of what is Progressing, and its images."""

    def outline(app: Application) -> Obj:
        entries = [each | {"health": None} if _is_progressing(each) else each for each in app.listed_resources]
        return app.with_status(resources=entries, health=None, summary=None).raw

    return _is_progressing(stored.status) and _is_progressing(built.status) and outline(stored) == outline(built)


def _is_progressing(holder: Obj) -> bool:
    return bool(dig(holder, "health", "status") == HealthStatus.PROGRESSING)


def _with_kinds_of(desired: Desired | None, entries: Sequence[Obj]) -> list[Obj]:
    """Lists one object of each kind that is about to be applied, so that a later process watches that kind."""
    if desired is None:
        return list(entries)
    listed = {Scope.of(listed_key(entry)) for entry in entries}
    missing = {
        scope: entry_for(manifest.key, manifest.api_version, manifest.annotations)
        for manifest in (*desired.hooks, *desired.resources.values())
        if (scope := Scope.of(manifest.key)) not in listed
    }
    return [*entries, *missing.values()]


def _marking_held(entries: list[Obj], held: HeldSet) -> list[Obj]:
    """Argo CD's UI offers its button to confirm deletions for entries with this field."""
    keys = {each.key for each in held.waiting}
    marked = (each | {"requiresDeletionConfirmation": True} if listed_key(each) in keys else each for each in entries)
    return list(marked) if keys else entries


def with_leftovers(patch: StatusPatch, old_cluster: str) -> StatusPatch:
    """For an app whose destination has moved. Nothing is deleted in the old cluster."""
    left = [listed_key(entry) for entry in patch.resources if dig(entry, "health", "status") != "Missing"]
    message = (
        f"The app moved away from cluster {old_cluster}, where these objects stay unmanaged: {some_of(left, 30)}. "
        "Delete them by hand; a hard refresh clears this warning."
    )
    earlier = patch.conditions.get(ConditionType.LEFTOVERS, messages_of(patch.app.status, ConditionType.LEFTOVERS))
    return patch.with_condition(ConditionType.LEFTOVERS, *earlier, message) if left else patch


def truncated_to_fit(app: Application, now: float, *, lists_everything: bool) -> Application:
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
