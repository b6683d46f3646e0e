"""An app as one row of a list, and the revisions that it has been synced to. It never fails on a malformed spec."""

import hashlib
from collections.abc import Sequence
from itertools import zip_longest

import msgspec

from reconciler.deletion.hold import held_set_of
from reconciler.deletion.reasons import Code
from reconciler.explain import results
from reconciler.explain.source_changes import changed_fields
from reconciler.model.application import Application, Sources, Spec, revisions_within
from reconciler.model.application_set import ApplicationSet, owning_set
from reconciler.model.conditions import shown_conditions
from reconciler.model.errors import InvalidSpecError
from reconciler.model.objects import Obj, dig, labels_of
from reconciler.model.pause import pause_of
from reconciler.model.repo_urls import redacted
from reconciler.sync import record
from reconciler.sync.comparison import OUT_OF_SYNC, UNKNOWN
from reconciler.sync.history import Outcome, note_of, rolled_back_from, target_digest, without_note

PENDING = "Pending"
REQUEST_ID = "lockstep/request"


def summarize(app: Application) -> results.AppSummary:
    app = _without_dry_run(app)
    spec, sync, phase = _spec_of(app), app.status.get("sync"), operation_phase(app)
    state = {} if phase == PENDING else app.operation_state
    compared = [entry for entry in app.listed_resources if not entry.get("hook")]
    automated = spec.automated
    return results.AppSummary(
        namespace=app.key.namespace,
        name=app.key.name,
        project=spec.project or "default",
        labels=dict(labels_of(app.raw)),
        sync=dig(sync, "status") or UNKNOWN,
        health=dig(app.status, "health", "status") or UNKNOWN,
        health_message=dig(app.status, "health", "message") or "",
        cluster=spec.destination.name or redacted(spec.destination.server),
        destination_namespace=spec.destination.namespace,
        sources=_summarize_sources(app.sources, revisions_within(sync)),
        spec_digest=spec_digest(app),
        auto_sync=automated is not None,
        auto_prune=bool(automated and automated.prune),
        self_heal=bool(automated and automated.self_heal),
        pause=pause_of(app),
        rolled_back=dig(sync, "status") == OUT_OF_SYNC
        and (left := rolled_back_from(app)) != ""
        and left == target_digest(app),
        operation=phase,
        operation_id=operation_id(app),
        operation_message=state.get("message", ""),
        operation_started_at=state.get("startedAt", ""),
        operation_finished_at="" if app.operation_in_progress else state.get("finishedAt", ""),
        awaiting_approval=held_set_of(app).describe(app.key),
        refreshing=app.refresh_request is not None,
        deleting=app.deleted_at is not None,
        conditions=tuple(
            results.AppCondition(entry.get("type", ""), entry.get("message", ""), entry.get("lastTransitionTime", ""))
            for entry in shown_conditions(app)
        ),
        resources=len(compared),
        out_of_sync=sum(entry.get("status") == OUT_OF_SYNC for entry in compared),
        created_at=app.raw["metadata"].get("creationTimestamp", ""),
        application_set=(owning_set(app.raw) or ("", ""))[0],
    )


def _without_dry_run(app: Application) -> Application:
    """With the last real sync in place of a dry run that has ended. Only the history remembers one that succeeded."""
    app = record.before_dry_run(app)
    if app.operation_in_progress or not dig(app.operation_state, "operation", "sync", "dryRun"):
        return app
    if not (entries := app.status.get("history")):
        return app.with_status(operationState=None)
    times = {"startedAt": entries[-1].get("deployStartedAt", ""), "finishedAt": entries[-1].get("deployedAt", "")}
    return app.with_status(operationState={"phase": "Succeeded", **times})


def spec_digest(app: Application | ApplicationSet) -> str:
    return _digest(app.raw["metadata"].get("uid"), app.raw.get("spec"))


def operation_id(app: Application) -> str:
    """Empty for an idle app. An operation that was not requested here gets another ID when it starts."""
    if not is_operating(app):
        return ""
    state = app.operation_state if app.operation_in_progress else {"operation": app.requested_operation}
    operation = state.get("operation")
    return request_id(operation) or _digest(dig(operation, "sync"), initiator(operation), state.get("startedAt"))


def request_id(operation: Obj | None) -> str:
    """Tells an operation that was requested here from every other, however alike."""
    info = (operation or {}).get("info") or ()
    return next((str(entry.get("value")) for entry in info if entry.get("name") == REQUEST_ID), "")


def _digest(*parts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()[:16]


def is_operating(app: Application) -> bool:
    return app.requested_operation is not None or app.operation_in_progress


def operation_phase(app: Application) -> str:
    """Pending for a request that no controller has started, whatever became of the operation before it."""
    if app.requested_operation is not None and not app.operation_in_progress:
        return PENDING
    return str(app.operation_state.get("phase", ""))


def _summarize_sources(sources: Sources, revisions: Sequence[str]) -> tuple[results.SourceSummary, ...]:
    return tuple(
        results.SourceSummary(
            redacted(source.get("repoURL") or ""),
            source.get("path") or "",
            source.get("chart") or "",
            source.get("targetRevision") or "",
            revision or "",
        )
        for source, revision in zip_longest(sources.items, revisions[: len(sources.items)])
    )


def initiator(holder: object) -> str:
    """Of an operation or an entry of the history."""
    return dig(holder, "initiatedBy", "username") or ("auto-sync" if dig(holder, "initiatedBy", "automated") else "")


def hold_of(app: Application | ApplicationSet) -> results.Hold | None:
    held = held_set_of(app)
    if not held.waiting:
        return None
    deletions = tuple(
        results.HeldDeletion(
            results.Ref.of(each.key),
            each.cause.value,
            Code.DATA in each.codes,
            tuple(map(str, each.reasons)),
            tuple(results.TakenObject(results.Ref.of(part.key), tuple(map(str, part.reasons))) for part in each.takes),
        )
        for each in held.waiting
    )
    names = tuple(str(each.key) for each in held.waiting)
    return results.Hold(held.headline, names, deletions, held.unlisted, held.stops_sync)


def _spec_of(app: Application) -> Spec:
    try:
        return app.spec
    except InvalidSpecError:
        return Spec()  # a condition says what is wrong with it


def history(app: Application) -> tuple[results.HistoryEntry, ...]:
    """The newest first, without the subjects of their commits."""
    entries = app.status.get("history") or []
    return tuple(map(_history_entry, entries, [None, *entries]))[::-1]


def _history_entry(entry: Obj, previous: Obj | None) -> results.HistoryEntry:
    note, sources = note_of(entry), Sources.within(entry)
    return results.HistoryEntry(
        entry.get("id", 0),
        _summarize_sources(sources, revisions_within(entry)),
        entry.get("deployStartedAt", ""),
        entry.get("deployedAt", ""),
        initiator(without_note(entry)),
        rollback=bool(note.rolled_back_from) if note else None,
        became_healthy=note.outcome == Outcome.HEALTHY if note else None,
        changes=changed_fields(Sources.within(previous), sources) if previous else (),
    )
