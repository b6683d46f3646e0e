"""Sandbox servers listen on random loopback ports, but Docker publishes only a fixed port of another interface."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from urllib.parse import urlsplit

import anyio
from anyio.abc import SocketStream

from queues.tasks import background_tasks
from reconciler.sandbox.errors import SandboxError
from reconciler.sandbox.processes import LOOPBACK

_HUNG_UP = (OSError, anyio.BrokenResourceError)


@asynccontextmanager
async def published(url: str, host: str, port: int) -> AsyncIterator[None]:
    """ActiveReconciles connections on to the loopback server at `url`."""
    try:
        listener = await anyio.create_tcp_listener(local_host=host, local_port=port)
    except OSError as error:
        raise SandboxError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    async with listener, background_tasks() as tasks:
        tasks.start_soon(listener.serve, partial(_relay, urlsplit(url).port or 0))
        yield


async def _relay(port: int, client: SocketStream) -> None:
    with suppress(*_HUNG_UP):
        async with client, await anyio.connect_tcp(LOOPBACK, port) as server, background_tasks() as tasks:
            tasks.start_soon(_copy, client, server)
            await _copy(server, client)


async def _copy(source: SocketStream, sink: SocketStream) -> None:
    with suppress(*_HUNG_UP):
        async for chunk in source:
            await sink.send(chunk)
    with suppress(*_HUNG_UP):
        await sink.send_eof()
