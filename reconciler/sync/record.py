"""An operation's record in `status.operationState`, from its start to its place in the history.

Lockstep's own state goes in the `info` of the recorded operation, which Argo CD's CRD keeps.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import msgspec

from reconciler.model.annotations import Phase
from reconciler.model.application import Application, Sources, listed_key, revisions_within
from reconciler.model.conditions import clip
from reconciler.model.objects import Obj, ObjectKey, dig
from reconciler.model.operation import Operation, RetryPolicy
from reconciler.model.times import format_time, parse_time
from reconciler.sync.actions import Ending, Wait, describe_waits
from reconciler.sync.history import Note, is_rolling_back, target_digest, with_note
from reconciler.sync.plan import TaskId
from reconciler.sync.progress import Progress, ResultCode, TaskResult, TaskState

_INFO_NAME = "lockstep/attempt"
_FAILURE_NAME = "lockstep/failed-sync"  # on a dry run: the operationState that it took the place of
_LONGEST_RESULT_MESSAGE = 1000
_MOST_AWAITED = 10


class Saved(msgspec.Struct, omit_defaults=True):
    """The fields of Progress that have no place of their own in the status. Add to them only with defaults."""

    attempt: str
    began: float
    digest: str = ""
    admitted: bool = False
    prune_waves: tuple[int, ...] = ()
    hold: tuple[str, float, float | None] | None = None  # only its second item, the time, is in use
    failure: str = ""
    stopping: str = ""
    stage: str = ""
    stage_since: float = 0
    follows_target: bool = False
    size_before: int = 0
    wait: str = ""  # what it waits for, to be shown
    awaited: tuple[ObjectKey, ...] = ()


_PLAIN_FIELDS = [name for name in Saved.__struct_fields__ if name not in ("hold", "wait", "awaited")]


def begin(app: Application, now: float) -> Application:
    """Starts the requested operation."""
    assert app.requested_operation is not None
    operation = _as_requested(app.requested_operation)
    if dig(operation, "sync", "dryRun") and (failed := _failed_sync(app)):
        entry = {"name": _FAILURE_NAME, "value": msgspec.json.encode(failed).decode()}
        operation = operation | {"info": [*operation.get("info", ()), entry]}
    return app.with_status(operationState={"operation": operation, "phase": "Running", "startedAt": format_time(now)})


def _failed_sync(app: Application) -> Obj | None:
    """The last real sync if it failed, without what would make the Application much larger."""
    state = _replaced_failure(app) or app.operation_state
    operation = state.get("operation") or {}
    if state.get("phase") not in ("Failed", "Error") or dig(operation, "sync", "dryRun"):
        return None
    sync = {name: value for name, value in (operation.get("sync") or {}).items() if name != "manifests"}
    state = state | {"operation": operation | {"sync": sync}}
    if result := state.get("syncResult"):
        failed = [each for each in result.get("resources") or () if each.get("hookPhase") in ("Failed", "Error")]
        state["syncResult"] = result | {"resources": failed[:_MOST_AWAITED]}
    return state


def _replaced_failure(app: Application) -> Obj | None:
    for entry in _info(app, _FAILURE_NAME):
        with suppress(msgspec.MsgspecError):
            return msgspec.json.decode(entry.get("value", ""), type=dict)
    return None


def before_dry_run(app: Application) -> Application:
    """The app with the failed sync that an ended dry run took the place of. To be read, and never saved."""
    failed = None if app.operation_in_progress else _replaced_failure(app)
    return app.with_status(operationState=failed) if failed else app


def _info(app: Application, name: str) -> list[Obj]:
    return [entry for entry in dig(app.operation_state, "operation", "info") or () if entry.get("name") == name]


def _as_requested(operation: Obj) -> Obj:
    info = [entry for entry in operation.get("info") or () if entry.get("name") not in (_INFO_NAME, _FAILURE_NAME)]
    rest = {name: value for name, value in operation.items() if name != "info"}
    return rest | {"info": info} if info else rest


def saved_state(app: Application) -> Saved | None:
    """None if the operation is not Lockstep's, or has only just begun."""
    for entry in _info(app, _INFO_NAME):
        with suppress(msgspec.MsgspecError):
            return msgspec.json.decode(entry.get("value", ""), type=Saved)
    return None


def saved_progress(app: Application, now: float) -> Progress | None:
    if (saved := saved_state(app)) is None:
        return None
    results = [_decode_result(entry, now) for entry in dig(app.operation_state, "syncResult", "resources") or ()]
    fields = {name: getattr(saved, name) for name in _PLAIN_FIELDS}
    held_since = saved.hold[1] if saved.hold else None
    return Progress(**fields, held_since=held_since, results={each.id: each for each in results}, resumed_at=now)


def _decode_result(entry: Obj, now: float) -> TaskResult:
    return TaskResult(
        TaskId(Phase(entry["syncPhase"]), listed_key(entry)),
        entry.get("version", ""),
        TaskState(entry.get("hookPhase", "")),
        ResultCode(entry.get("status", "")),
        entry.get("message", ""),
        hook=bool(entry.get("hookType")),
        images=tuple(entry.get("images") or ()),
        changed_at=now,
    )


def _encode_result(result: TaskResult) -> Obj:
    phase, key = result.id
    optional = {
        "status": result.code.value,
        "message": clip(result.message, _LONGEST_RESULT_MESSAGE),
        "hookType": phase.value if result.hook else "",
        "hookPhase": result.state.value,
        "images": list(result.images),
    }
    required = {**key._asdict(), "version": result.version, "syncPhase": phase.value}
    return required | {name: value for name, value in optional.items() if value}


def pinned(app: Application) -> tuple[Sources, tuple[str, ...]]:
    """The sources and revisions that the recorded operation keeps to, if it has any yet."""
    result = app.operation_state.get("syncResult")
    return Sources.within(result), revisions_within(result)


def pin(app: Application, sources: Sources, revisions: tuple[str, ...]) -> Application:
    result = {"revision": "", **sources.fields(), **sources.named("revision", revisions)}
    if (metadata := dig(app.raw, "spec", "syncPolicy", "managedNamespaceMetadata")) is not None:
        result["managedNamespaceMetadata"] = metadata
    return _with_state(app, syncResult=result)


def note(app: Application, progress: Progress, message: str, waits: Sequence[Wait] = ()) -> Application:
    wait, awaited = (
        clip(describe_waits(waits), _LONGEST_RESULT_MESSAGE),
        tuple(each.key for each in waits[:_MOST_AWAITED] if each.key),
    )
    hold = None if progress.held_since is None else ("", progress.held_since, None)
    saved = Saved(**{name: getattr(progress, name) for name in _PLAIN_FIELDS}, hold=hold, wait=wait, awaited=awaited)
    operation = _as_requested(app.operation_state.get("operation") or {})
    info = [*operation.get("info", ()), *_info(app, _FAILURE_NAME)]
    info.append({"name": _INFO_NAME, "value": msgspec.json.encode(saved).decode()})
    result = app.operation_state.get("syncResult")
    if result is not None:
        result = {name: value for name, value in result.items() if name != "resources"}
        if progress.results:
            result["resources"] = [_encode_result(each) for each in progress.results.values()]
    return _with_state(app, operation=operation | {"info": info}, message=clip(message), syncResult=result)


def _with_state(app: Application, **fields: object) -> Application:
    state = {name: value for name, value in (app.operation_state | fields).items() if value is not None}
    return app.with_status(operationState=state)


def terminating(app: Application) -> Application:
    return _with_state(app, phase="Terminating")


def retry_due_at(app: Application, policy: RetryPolicy) -> float | None:
    """When the next attempt starts, if the operation is between two."""
    finished = parse_time(app.operation_state.get("finishedAt"))
    return None if finished is None else finished + policy.delay(app.operation_state.get("retryCount", 0))


def restart(app: Application, progress: Progress, message: str, *, unpin: bool = False) -> Application:
    """Begins another attempt of the same operation, with this fresh progress."""
    app = _with_state(app, finishedAt=None)
    return note(_with_state(app, syncResult=None) if unpin else app, progress, message)


def conclude(
    app: Application, operation: Operation | None, progress: Progress, ending: Ending, message: str, now: float
) -> Application:
    """Ends the attempt, and the operation too unless a retry follows."""
    retries = app.operation_state.get("retryCount", 0)
    progress = replace(progress, held_since=None, stage="", stage_since=0)
    if ending != Ending.SUCCEEDED and operation and not progress.stopping and operation.retry.allows(retries):
        due = format_time(int(now) + operation.retry.delay(retries + 1))
        app = note(app, progress, f"{clip(message, 3900)}. Retrying attempt #{retries + 1} at {due}.")
        return _with_state(app, retryCount=retries + 1, finishedAt=format_time(now))
    if ending != Ending.SUCCEEDED and retries and not progress.stopping:
        message += f" (retried {retries} times)."
    app = _with_state(note(app, progress, message), phase=ending.value, finishedAt=format_time(now))
    if ending == Ending.SUCCEEDED and operation and operation.makes_history:
        app = _with_history(app, now)
    return app.replacing(operation=None) if is_answering_request(app) else app


def is_answering_request(app: Application) -> bool:
    """False if a different request has arrived since the operation began. That one runs next."""
    return _as_requested(app.requested_operation or {}) == _as_requested(app.operation_state.get("operation") or {})


def _with_history(app: Application, now: float) -> Application:
    history, state = app.status.get("history") or [], app.operation_state
    sources, revisions = pinned(app)
    entry = {
        "id": history[-1].get("id", 0) + 1 if history else 0,
        **sources.fields(),
        **sources.named("revision", revisions),
        "deployStartedAt": state["startedAt"],
        "deployedAt": format_time(now),
        "initiatedBy": dig(state, "operation", "initiatedBy") or {},
    }
    entry = with_note(entry, Note(rolled_back_from=target_digest(app) if is_rolling_back(app) else ""))
    limit = app.spec.revision_history_limit
    return app.with_status(history=[*history, entry][-limit:] if limit > 0 else None)
