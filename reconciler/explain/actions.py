"""What a user can ask of an app. Each request is decided on a fresh read, and written only at that version.

A caller may say what its user was shown: the summary's `spec_digest`, revisions or `operation_id`. The request then
applies to exactly that, or is refused.

Each returns the app as written, and raises RefusedError, NoSuchAppError or KubeError.
"""

import random
import time
import uuid
from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, datetime
from http import HTTPStatus

import anyio

from reconciler.deletion.hold import Action, Answer, Cause, HeldSet, held_set_of, with_held_set
from reconciler.explain.apps import read_app
from reconciler.explain.results import Ref
from reconciler.explain.sets import read_set, set_path
from reconciler.explain.summary import REQUEST_ID, is_operating, operation_id, spec_digest
from reconciler.kube.client import MERGE_PATCH, KubeClient
from reconciler.kube.errors import suppress_status
from reconciler.kube.resource import APPLICATIONS
from reconciler.model.application import (
    REFRESH,
    REFRESH_TIMESTAMP,
    AppKey,
    Application,
    Part,
    Sources,
    command_for,
    revisions_within,
)
from reconciler.model.application_set import SET_REFRESH, ApplicationSet
from reconciler.model.conditions import some_of
from reconciler.model.errors import LockstepError
from reconciler.model.objects import STATUS_MANAGER, Obj, dig
from reconciler.model.pause import Pause, active_policy, pause_of, with_pause
from reconciler.model.times import format_time
from reconciler.sets import status as set_status
from reconciler.sync import record
from reconciler.sync.history import has_moved_on, is_rolling_back, is_same, note_of

_TRIES = 20
_WRITER = {"fieldManager": STATUS_MANAGER}


class RefusedError(LockstepError):
    """The app's state does not allow the request. Nothing was written."""


class SyncChoice(Part, frozen=True):
    prune: bool = False
    dry_run: bool = False
    revisions: tuple[str, ...] = ()  # one per source; unless empty, it takes the place of its targetRevision
    resources: tuple[Ref, ...] = ()  # only these, and no hooks
    spec_digest: str = ""
    shown_revisions: tuple[str, ...] = ()  # what the targets had resolved to; they stand in for empty `revisions`


async def sync(client: KubeClient, key: AppKey, choice: SyncChoice, user: str) -> Application:
    def change(app: Application) -> Application:
        _check_spec(app, choice.spec_digest)
        _check_revisions(app, choice)
        selected = [{name: value for name, value in ref.key._asdict().items() if value} for ref in choice.resources]
        fields = {"prune": choice.prune, "dryRun": choice.dry_run, "resources": selected}
        revisions = _revisions_to_sync(app, choice)
        fields |= app.sources.named("revision", revisions)
        retry = None if choice.dry_run else app.spec.sync_policy.retry
        if choice.spec_digest and revisions:  # the spec may also change before a controller starts the sync
            fields |= app.sources.fields()
        if retry and (choice.spec_digest or choice.shown_revisions):  # `refresh` would retry at the newest commit
            retry = {name: value for name, value in retry.items() if name != "refresh"}
        return _requesting(app, fields, user, retry=retry)

    return await _update(client, key, change)


def _check_spec(app: Application | ApplicationSet, shown: str) -> None:
    if shown and shown != spec_digest(app):
        raise RefusedError(f"the spec of {app.key.name} has changed since it was shown: look at it again")


def _revisions_to_sync(app: Application, choice: SyncChoice) -> tuple[str, ...]:
    """Pinned to those shown, since the repository may have a commit that no controller has seen yet."""
    shown, status = choice.shown_revisions, app.status.get("sync")
    if not shown or (choice.revisions and all(choice.revisions)):
        return choice.revisions
    present = revisions_within(status)
    if not Sources.within(dig(status, "comparedTo")).same_as(app.sources) or len(present) != len(app.sources.items):
        raise RefusedError(f"the present source of {app.key.name} has not been compared yet: look at it again")
    if shown != present:
        raise RefusedError(f"the source of {app.key.name} has moved to {', '.join(present)}: look at it again")
    return tuple(asked or seen for asked, seen in zip(choice.revisions or shown, shown, strict=True))


def _check_revisions(app: Application, choice: SyncChoice) -> None:
    if not choice.revisions:
        return
    targets = tuple(source.get("targetRevision") or "HEAD" for source in app.sources.items)
    if len(choice.revisions) != len(targets):
        raise RefusedError(f"{app.key.name} has {len(targets)} source(s): give one revision for each, in their order")
    known = zip(choice.revisions, targets, revisions_within(app.status.get("sync")) or targets, strict=False)
    if active_policy(app) and not choice.dry_run and any(asked not in ("", *present) for asked, *present in known):
        raise RefusedError(
            f"auto-sync would take {app.key.name} back to {', '.join(targets)} at once: "
            "pause it first, or change targetRevision"
        )


async def rollback(
    client: KubeClient,
    key: AppKey,
    history_id: int,
    prune: bool,
    user: str,
    *,
    reason: str = "",
    shown_spec: str = "",
    shown_revisions: tuple[str, ...] = (),
) -> Application:
    """Syncs to the sources and revisions of an entry of the history. As in Argo CD, no hooks run.

    Auto-sync would undo it at once, so the same write pauses the app.
    """

    def change(app: Application) -> Application:
        _check_spec(app, shown_spec)
        entry = next((each for each in app.status.get("history") or () if each.get("id", 0) == history_id), None)
        if entry is None:
            raise RefusedError(f"the history of {key.name} has no entry {history_id}")
        sources, revisions = Sources.within(entry), revisions_within(entry)
        if not sources.items or not revisions:
            raise RefusedError(f"entry {history_id} of the history of {key.name} records no source and revision")
        if shown_revisions not in ((), revisions):  # IDs start again if the history is cleared
            raise RefusedError(f"the history of {key.name} has changed since it was shown: look at it again")
        if active_policy(app):
            app = _paused(app, user, reason.strip() or f"Rollback to entry {history_id} of the history")
        fields = {"prune": prune, "syncStrategy": {"apply": {}}, **sources.fields()}
        return _requesting(app, fields | sources.named("revision", revisions), user, retry=None)

    return await _update(client, key, change)


def default_rollback(app: Application) -> Obj:
    """The entry of the history to go back to if the user names none. It is never what a rollback has just left."""
    app = record.before_dry_run(app)
    entries: list[Obj] = (app.status.get("history") or [])[::-1]
    if app.operation_state.get("phase") != "Succeeded" and is_rolling_back(app):
        return next(each for each in entries if is_same(each, dig(app.operation_state, "operation", "sync")))
    for entry in entries:
        if has_moved_on(app, entries[0]) or not is_same(entry, entries[0]):  # a failed sync has no entry
            return entry
        if (note := note_of(entry)) and note.rolled_back_from:
            listing = command_for(app.key, "history")
            raise RefusedError(f"{app.key.name} has already been rolled back: to go on, give an ID from `{listing}`")
    raise RefusedError(f"the history of {app.key.name} has no other revision to go back to")


async def pause(client: KubeClient, key: AppKey, reason: str, user: str) -> Application:
    """Takes the place of an earlier pause. An app without auto-sync can be paused too, as a parent may turn that on."""
    return await _update(client, key, lambda app: _paused(app, user, reason.strip()))


def _paused(app: Application, user: str, reason: str) -> Application:
    now = time.time()
    return with_pause(app, Pause(user, reason, format_time(now)), now)


async def resume(client: KubeClient, key: AppKey, shown: Pause | None = None) -> Application:
    def change(app: Application) -> Application:
        if (present := pause_of(app)) is None:
            raise RefusedError(f"{key.name} is not paused")
        if shown not in (None, present):
            raise RefusedError(f"the pause of {key.name} has changed since it was shown: look at it again")
        return with_pause(app, None, time.time())

    return await _update(client, key, change)


def _requesting(app: Application, fields: Obj, user: str, *, retry: Obj | None) -> Application:
    if app.deleted_at is not None:
        raise RefusedError(f"{app.key.name} is being deleted")
    if is_operating(app):
        raise RefusedError(f"another operation of {app.key.name} is in progress: wait for it, or terminate it")
    fields = fields | {"syncOptions": list(app.spec.sync_policy.sync_options)}
    operation = {
        "sync": {name: value for name, value in fields.items() if value},
        "initiatedBy": {"username": user},
        "info": [{"name": REQUEST_ID, "value": uuid.uuid4().hex}],
    }
    app = app.replacing(operation=operation | ({"retry": retry} if retry else {}))
    return app if fields.get("dryRun") else app.with_status(operationState=None)  # a failure outlasts a dry run


async def refresh(client: KubeClient, key: AppKey, hard: bool) -> Application:
    """The controller takes the annotation off once the status answers it."""

    def change(app: Application) -> Application:
        kind = "hard" if hard or app.annotations.get(REFRESH) == "hard" else "normal"
        stamp = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        return app.with_metadata(annotations={**app.annotations, REFRESH: kind, REFRESH_TIMESTAMP: stamp})

    return await _update(client, key, change)


async def terminate(client: KubeClient, key: AppKey, shown_operation: str = "") -> Application:
    """A request that no controller has started is withdrawn."""

    def change(app: Application) -> Application:
        if not is_operating(app):
            raise RefusedError(f"{key.name} has no operation in progress")
        if shown_operation not in ("", operation_id(app)):
            raise RefusedError(f"the operation of {key.name} is no longer the one that was shown: look at it again")
        return record.terminating(app) if app.operation_in_progress else app.replacing(operation=None)

    return await _update(client, key, change)


async def answer_hold(
    client: KubeClient, key: AppKey, shown: str, answer: Answer, only: Sequence[Ref] = (), *, shown_spec: str = ""
) -> Application:
    """`shown` is the `AppSummary.awaiting_approval` that the user saw. Without `only`, it is for every object."""

    def change(app: Application) -> Application:
        return with_held_set(app, _answered(app, key, shown, answer, only, shown_spec), time.time())

    return await _update(client, key, change)


async def answer_set_hold(
    client: KubeClient, key: AppKey, shown: str, answer: Answer, only: Sequence[Ref] = (), *, shown_spec: str = ""
) -> ApplicationSet:
    """As `answer_hold`."""

    async def changed() -> Obj:
        appset = await read_set(client, key)
        return set_status.with_held_set(
            appset, _answered(appset, key, shown, answer, only, shown_spec), time.time()
        ).raw

    return ApplicationSet(await _put(client, key, set_path(key, "status"), changed))


def _answered(
    holder: Application | ApplicationSet, key: AppKey, shown: str, answer: Answer, only: Sequence[Ref], shown_spec: str
) -> HeldSet:
    _check_spec(holder, shown_spec)
    held = held_set_of(holder)
    if not held.waiting:
        raise RefusedError(f"{key.name} has no deletion that waits for approval")
    if held.describe(key) != shown:
        raise RefusedError(f"what {key.name} would delete has just changed: look at it again")
    waiting = {each.key: each for each in held.waiting}
    if unknown := [ref.key for ref in only if ref.key not in waiting]:
        raise RefusedError(f"{key.name} holds no deletion of {some_of(unknown)}")
    chosen = [waiting[ref.key] for ref in only] or held.waiting
    recreated = [each.key for each in chosen if each.cause == Cause.RECREATE]
    if recreated and answer.action == Action.KEEP:
        raise RefusedError(f"Git still has {some_of(recreated)}: to keep that as it is, undo the change there")
    return held.with_answer(answer, {each.uid for each in chosen})


async def refresh_set(client: KubeClient, key: AppKey) -> ApplicationSet:
    """The controller takes the annotation off once it has acted on a new generation."""
    await read_set(client, key)
    body = {"metadata": {"annotations": {SET_REFRESH: datetime.now(UTC).isoformat()}}}
    return ApplicationSet(
        await client.json("PATCH", set_path(key), params=_WRITER, body=body, content_type=MERGE_PATCH)
    )


async def _update(client: KubeClient, key: AppKey, change: Callable[[Application], Application]) -> Application:
    async def changed() -> Obj:
        return change(await read_app(client, key)).raw

    return Application(await _put(client, key, APPLICATIONS.path(*key), changed))


async def _put(client: KubeClient, key: AppKey, path: str, changed: Callable[[], Awaitable[Obj]]) -> Obj:
    for tries in range(_TRIES):
        body = await changed()
        with suppress_status(HTTPStatus.CONFLICT):
            return await client.json("PUT", path, params=_WRITER, body=body)
        await anyio.sleep(random.uniform(0, 0.02 * tries))
    raise RefusedError(f"{key.name} changes too quickly to be written to: try again")
