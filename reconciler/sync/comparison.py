"""Compares an app's render with a snapshot, and says the result as its status does."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass

from cache.store import Unknown
from reconciler.deletion.authorize import mark_against_pruning
from reconciler.diff.desired import Desired, Manifest
from reconciler.health import HealthItem, app_health
from reconciler.model.annotations import SyncAnnotations, annotation_warnings
from reconciler.model.application import Application, listed_key
from reconciler.model.conditions import Condition, ConditionType, clip, some_of
from reconciler.model.health import Health, HealthStatus
from reconciler.model.live import Live
from reconciler.model.objects import Obj, ObjectKey, Scope, dig, split_api_version
from reconciler.model.operation import sync_timeout
from reconciler.model.options import NO_OPTIONS, Options
from reconciler.model.render import Render
from reconciler.model.rollback import health_timeout
from reconciler.model.summary import external_urls
from reconciler.sync.autosync import namespace_metadata_changed
from reconciler.sync.preflight import unknown_kind
from reconciler.sync.snapshot import Snapshot

SYNCED, OUT_OF_SYNC, UNKNOWN = "Synced", "OutOfSync", "Unknown"

_MISSING = Health(HealthStatus.MISSING)
_LONGEST_HEALTH_MESSAGE = 1000


@dataclass(frozen=True)
class Comparison:
    render: Render
    sync_status: str
    health: Health
    entries: list[Obj]
    conditions: list[Condition]
    images: Set[str]
    urls: Set[str]
    changed: list[ObjectKey]
    prunable: list[ObjectKey]
    kept: Set[ObjectKey]  # not in the render, but marked never to be pruned


@dataclass(frozen=True)
class Subject:
    """What is compared with a snapshot."""

    app: Application
    render: Render
    desired: Desired
    options: Options
    itself: ObjectKey | None  # the Application, if it is in the destination cluster
    refused: Mapping[ObjectKey, str]  # by the project
    listed: Sequence[Obj]  # the present `status.resources`
    origins: Mapping[ObjectKey, str]  # file and line, for objects of unknown kinds
    images: Set[str]
    urls: Set[str]
    errors: Sequence[str]  # of health scripts


def compare(subject: Subject, snapshot: Snapshot, in_sync: Mapping[ObjectKey, bool | Unknown]) -> Comparison:
    desired = subject.desired
    extras = snapshot.extras(desired)
    statuses = {key: _status_of(key, subject, snapshot, in_sync) for key in desired.resources}
    entries = {
        key: _desired_entry(desired.resources[key], status, subject, snapshot) for key, status in statuses.items()
    }
    entries |= {live.key: _extra_entry(live, subject.options) for live in extras}
    hooks = (live for live in snapshot.present() if live.annotations.hook and live.tracked_by == snapshot.instance)
    entries = {
        live.key: entry_for(live.key, live.api_version, live.annotations, live.health) for live in hooks
    } | entries
    # What cannot be seen stays on the list, so that its kind stays watched and it is pruned in the end.
    unseen = {
        key: entry if entry.get("hook") else entry | {"status": UNKNOWN, "requiresPruning": True}
        for entry in subject.listed
        if (key := listed_key(entry)) not in entries and not desired.mentions(key)
        if Scope.of(key) in snapshot.unseen_kinds or isinstance(snapshot.objects.get(key), Unknown)
    }
    changed = [key for key, status in statuses.items() if status == OUT_OF_SYNC]
    counted = [live for live in extras if not live.annotations.ignore_extraneous]
    in_doubt = UNKNOWN in statuses.values() or any(not entry.get("hook") for entry in unseen.values())
    differs = changed or counted or namespace_metadata_changed(subject.app)
    return Comparison(
        render=subject.render,
        sync_status=OUT_OF_SYNC if differs else UNKNOWN if in_doubt else SYNCED,
        health=app_health(_health_item(key, subject, snapshot) for key in (*statuses, *(live.key for live in extras))),
        entries=[entry for _, entry in sorted((entries | unseen).items())],
        conditions=[
            *desired.warnings,
            *_conditions(subject, snapshot),
            *_doubts(snapshot, in_sync),
            *_warnings(subject),
        ],
        images=subject.images,
        urls={*subject.urls, *external_urls(subject.app.raw)},
        changed=changed,
        prunable=[
            live.key
            for live in counted
            if not live.terminating and not mark_against_pruning(live.annotations, subject.options)
        ],
        kept={live.key for live in extras if mark_against_pruning(live.annotations, NO_OPTIONS)},
    )


def _status_of(
    key: ObjectKey, subject: Subject, snapshot: Snapshot, in_sync: Mapping[ObjectKey, bool | Unknown]
) -> str:
    live = snapshot.lookup(key)
    if live is None or key in subject.refused:  # the sync then says why it is refused
        return OUT_OF_SYNC
    found = in_sync.get(key, live)
    return UNKNOWN if isinstance(found, Unknown) else SYNCED if found is True else OUT_OF_SYNC


def entry_for(
    key: ObjectKey, api_version: str, annotations: SyncAnnotations, health: Health | None = None, **more: object
) -> Obj:
    fields = {
        **key._asdict(),
        "version": split_api_version(api_version)[1],
        "hook": annotations.hook,
        "syncWave": annotations.wave,
        "health": health and encode_health(health),
        **more,
    }
    return {name: value for name, value in fields.items() if value}


def encode_health(health: Health) -> Obj:
    message = {"message": clip(health.message, _LONGEST_HEALTH_MESSAGE)} if health.message else {}
    return {"status": health.status.value, **message}


def _needs_confirmation(annotations: SyncAnnotations, options: Options) -> bool:
    merged = annotations.options.over(options)
    return "confirm" in (merged.get("Prune"), merged.get("Delete"))


def _desired_entry(manifest: Manifest, status: str, subject: Subject, snapshot: Snapshot) -> Obj:
    live = snapshot.lookup(manifest.key)
    health = _MISSING if live is None else live.health if isinstance(live, Live) else None
    confirm = _needs_confirmation(manifest.annotations, subject.options)
    return entry_for(
        manifest.key,
        manifest.api_version,
        manifest.annotations,
        health,
        status=status,
        requiresDeletionConfirmation=confirm,
    )


def _extra_entry(live: Live, options: Options) -> Obj:
    marks = {"requiresPruning": True, "requiresDeletionConfirmation": _needs_confirmation(live.annotations, options)}
    return entry_for(live.key, live.api_version, live.annotations, live.health, status=OUT_OF_SYNC, **marks)


def _health_item(key: ObjectKey, subject: Subject, snapshot: Snapshot) -> HealthItem:
    live = snapshot.lookup(key)
    if live is None or key in subject.refused:
        return HealthItem(key, _MISSING, exists=False)
    if isinstance(live, Unknown):
        return HealthItem(key, Health(HealthStatus.UNKNOWN))
    return HealthItem(key, live.health, ignored=live.annotations.ignore_health or key == subject.itself)


def _conditions(subject: Subject, snapshot: Snapshot) -> Iterator[Condition]:
    desired = subject.desired
    for manifest in (*desired.resources.values(), *desired.hooks):
        key = manifest.key
        if manifest.annotations.options.values:
            for warning in manifest.annotations.options.warnings_under(subject.options):
                yield Condition(ConditionType.BAD_SETTING, f"{key}: {warning}")
        live = snapshot.objects.get(key)
        if isinstance(live, Live) and live.tracked_by not in ("", snapshot.instance):
            yield Condition(
                ConditionType.SHARED, f"{key} is part of applications {snapshot.instance} and {live.tracked_by}"
            )
        if (manifest.api_version, key.kind) in snapshot.unserved and key.group_kind not in desired.defined:
            if not manifest.annotations.options.over(subject.options).on("SkipDryRunOnMissingResource"):
                parts = subject.origins.get(key), str(key), unknown_kind(manifest.api_version, key)
                yield Condition(ConditionType.COMPARISON, ": ".join(filter(None, parts)))
    for live in snapshot.extras(desired):
        yield from (
            Condition(ConditionType.BAD_SETTING, f"{live.key}: {warning}") for warning in live.annotations.warnings
        )


def _warnings(subject: Subject) -> Iterator[Condition]:
    operation = subject.app.operation_state.get("operation")
    asked = () if dig(operation, "initiatedBy", "automated") else dig(operation, "sync", "syncOptions") or ()
    timeouts = sync_timeout(subject.app, 0)[1], health_timeout(subject.app)[1]
    warnings = (*subject.options.warnings, *Options.parse(asked, of_app=True).warnings, *timeouts)
    warnings += tuple(annotation_warnings(subject.app.annotations))
    yield from (Condition(ConditionType.BAD_SETTING, warning) for warning in warnings if warning)
    yield from (Condition(ConditionType.COMPARISON, error) for error in sorted(subject.errors))


def _doubts(snapshot: Snapshot, in_sync: Mapping[ObjectKey, bool | Unknown]) -> Iterator[Condition]:
    by_reason: dict[str, list[str]] = {}
    for key, found in (*snapshot.objects.items(), *in_sync.items()):
        if isinstance(found, Unknown):
            by_reason.setdefault(found.reason, []).append(str(key))
    for scope, why in snapshot.unseen_kinds.items():
        by_reason.setdefault(why.reason, [str(scope.kind)])
    for reason, names in sorted(by_reason.items()):
        yield Condition(ConditionType.COMPARISON, f"Cannot compare {some_of(sorted(names), 5)}: {reason}")
