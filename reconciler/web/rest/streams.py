"""Live updates. Each round checks the token and the right again, so that a stream ends when they do."""

from collections.abc import AsyncGenerator

import anyio

from reconciler.cluster.applications import ChangeStream
from reconciler.model.application import AppKey
from reconciler.web.rest.backend import Call
from reconciler.web.rest.messages import AppDetail, Changes, Heartbeat

HEARTBEAT = 5.0  # seconds
_GATHER = 0.2  # a storm of changes is sent in few messages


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
            state = app.raw["metadata"]["resourceVersion"], await backend.why_read_only(user, key)
            yield Heartbeat() if state == sent else await call.detail(app)
            sent = state
            await _next_changes(changes, about=key)


async def _next_changes(changes: ChangeStream, about: AppKey | None = None) -> set[AppKey]:
    """Empty when it is time for a heartbeat."""
    await anyio.sleep(_GATHER)
    with anyio.move_on_after(HEARTBEAT):
        async for keys in changes:
            if about is None or about in keys:
                return keys
    return set()
