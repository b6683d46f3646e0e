"""Live updates. Each round checks the token and the right again, so that a stream ends when they do."""

from collections.abc import AsyncGenerator
from contextlib import suppress
from http import HTTPStatus
from typing import Any

import anyio
import msgspec

from reconciler.cluster.applications import ChangeStream
from reconciler.explain.apps import watch_apps
from reconciler.model.application import AppKey
from reconciler.model.label_query import parse_selector
from reconciler.model.objects import labels_of
from reconciler.web.common import HttpError
from reconciler.web.rest.backend import Call
from reconciler.web.rest.messages import AppDetail, Changes, Heartbeat, ObjectChanges

HEARTBEAT = 5.0  # seconds
_GATHER = 0.2  # a storm of changes is sent in few messages
_BATCH = 50  # Applications in a message


class _Head(msgspec.Struct):
    """Much quicker to decode than the whole."""

    metadata: dict[str, Any]


async def follow_apps(call: Call) -> AsyncGenerator[Changes | Heartbeat]:
    """Every app that the user may list, and then those that change."""
    backend, applications = call.backend, call.backend.manager.applications
    sent: set[AppKey] | None = None
    changed: set[AppKey] = set()
    with applications.changes() as changes:
        while True:
            scope = await backend.scope(await backend.access.authenticate(call.user.token))
            visible = {key for key, _ in applications.records() if key in scope}
            known = sent or set()
            async for batch in backend.summaries((visible - known) | (visible & changed)):
                yield Changes(batch, (), complete=sent is not None)
            removed = tuple(map(str, sorted(known - visible)))
            yield Changes((), removed, complete=True) if removed or sent is None else Heartbeat()
            sent, changed = visible, await _next_changes(changes)


async def follow_app(call: Call) -> AsyncGenerator[AppDetail | Heartbeat]:
    """The app as it is, and again each time that the Application changes."""
    backend, key = call.backend, call.key
    sent = None
    with backend.manager.applications.changes() as changes:
        while True:
            user = await backend.access.authenticate(call.user.token)
            await backend.access.require_reading(user, key)
            app = call.app
            state = app.raw["metadata"]["resourceVersion"], await backend.refusals(user, key)
            yield Heartbeat() if state == sent else await call.detail(app)
            sent = state
            await _next_changes(changes, about=key)


async def follow_objects(call: Call) -> AsyncGenerator[ObjectChanges | Heartbeat]:
    """Every Application that the user may list, and then those that change."""
    backend, applications = call.backend, call.backend.manager.applications
    namespace, selector = call.query.get("namespace"), parse_selector(call.query.get("labelSelector", ""))

    def selected(key: AppKey) -> msgspec.Raw | None:
        body = record.body if (record := applications.last_seen(key)) else None
        if body and selector.matches(labels_of({"metadata": msgspec.json.decode(body, type=_Head).metadata})):
            return msgspec.Raw(body)
        return None

    seen: set[AppKey] = set()
    sent: set[AppKey] = set()
    changed: set[AppKey] = set()
    complete = False
    with applications.changes() as changes:
        while True:
            scope = await backend.scope(await backend.access.authenticate(call.user.token))
            visible = {
                key for key, _ in applications.records() if key in scope and namespace in (None, "", key.namespace)
            }
            due, before = sorted((visible - seen) | (visible & changed)), sent
            sent = (sent & visible).difference(due)
            for at in range(0, len(due), _BATCH):
                if batch := {key: raw for key in due[at : at + _BATCH] if (raw := selected(key)) is not None}:
                    sent.update(batch)
                    yield ObjectChanges(tuple(batch.values()), (), complete)
                await anyio.sleep(0)
            removed = tuple(map(str, sorted(before - sent)))
            yield ObjectChanges((), removed, complete=True) if removed or not complete else Heartbeat()
            if call.query.get("watch") == "false":
                return
            seen, changed, complete = visible, await _next_changes(changes), True


async def follow_object(call: Call) -> AsyncGenerator[ObjectChanges | Heartbeat]:
    """The Application as it is, if it exists, and then every version of it."""
    # A watch of its own, since the cache skips versions, and the end of a sync may show in only one.
    backend, key = call.backend, call.key
    backend.require_ours(key)
    async with watch_apps(call.client, key.namespace, name=key.name) as watch:
        with suppress(GeneratorExit):  # the watch's task group would raise it in a group
            news = watch.drain()
            if not news:
                yield ObjectChanges((), (), complete=True)
            while True:
                for _, app in news:
                    changed = (msgspec.Raw(msgspec.json.encode(app.raw)),) if app else ()
                    yield ObjectChanges(changed, () if app else (str(key),), complete=True)
                news = []
                with anyio.move_on_after(HEARTBEAT):
                    news = [await watch.next(), *watch.drain()]
                await backend.access.require_reading(await backend.access.authenticate(call.user.token), key)
                backend.require_ours(key)
                if not news:
                    if watch.outage:
                        raise HttpError(HTTPStatus.SERVICE_UNAVAILABLE, watch.outage)
                    yield Heartbeat()


async def _next_changes(changes: ChangeStream, about: AppKey | None = None) -> set[AppKey]:
    """Empty when it is time for a heartbeat."""
    await anyio.sleep(_GATHER)
    with anyio.move_on_after(HEARTBEAT):
        async for keys in changes:
            if about is None or about in keys:
                return keys
    return set()
