"""The stream of logs. It ends when the user's right does, or the project's, however busy or quiet the Pods are."""

from collections.abc import AsyncGenerator
from contextlib import suppress
from http import HTTPStatus

import anyio
import msgspec

from queues.tasks import background_tasks
from reconciler.explain.log_query import LogQuery
from reconciler.explain.results import LogEnd, LogMessage
from reconciler.web.common import HttpError
from reconciler.web.rest import streams
from reconciler.web.rest.backend import Call
from reconciler.web.rest.messages import Heartbeat
from reconciler.web.rest.rights import Right


async def follow_logs(call: Call) -> AsyncGenerator[LogMessage | Heartbeat]:
    """The logs of the app's Pods and hooks: `start`, then `lines` and `note`, then `end`."""
    access, inspector = call.backend.access, call.backend.inspector
    try:
        query = msgspec.convert(dict(call.query), LogQuery, strict=False)
    except ValueError as error:
        raise HttpError(HTTPStatus.BAD_REQUEST, f"the query is malformed: {error}") from None
    reader = await inspector.find_logs(call.app, query)
    yield reader.start
    # With no buffer, a slow reader slows the kubelet down and fills no memory.
    send, receive = anyio.create_memory_object_stream[LogMessage]()
    with send, receive:
        async with background_tasks() as tasks:
            tasks.start_soon(reader.read, send.send)
            with suppress(GeneratorExit):  # the task group would raise it in a group
                message: LogMessage | Heartbeat = Heartbeat()
                while not isinstance(message, LogEnd):
                    message = Heartbeat()  # sending it also finds out that the reader has left
                    with anyio.move_on_after(streams.HEARTBEAT):
                        message = await receive.receive()
                    user = await access.authenticate(call.user.token)
                    await access.require_reading(user, call.key)
                    await access.require(user, Right.LOG, call.key)
                    await inspector.check_logs(call.app, reader)
                    yield message
