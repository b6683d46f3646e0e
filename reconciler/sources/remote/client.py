"""The controller's end of the socket."""

import os
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

import anyio
from anyio import to_thread
from msgspec.structs import replace

from reconciler.model.errors import RepositoryUnavailableError
from reconciler.sources.options import MIB
from reconciler.sources.process import Completed
from reconciler.sources.remote.protocol import (
    AddFiles,
    Channel,
    ClosedError,
    FindProgram,
    ListPlugins,
    ProtocolError,
    Query,
    Reply,
    Request,
    file_batches,
)
from reconciler.sources.tools.plugin_config import Installed
from reconciler.sources.tools.toolbox import Invocation, Invoke, Program

T = TypeVar("T")

_ANSWER_SIZE = 8 * MIB  # besides a tool's output


class RendererUnavailableError(RepositoryUnavailableError):
    """The renderer is down or restarting. Like an outage of Git, that says nothing of the source, and may pass."""


class RemoteToolbox:
    """`timeout` is how many seconds the renderer has to answer, besides the time that a tool may take."""

    def __init__(self, socket: Path, timeout: float) -> None:
        self._socket = socket
        self._timeout = timeout
        self._answers: dict[Query, Any] = {}

    async def program(self, name: str) -> Program:
        return await self._ask(FindProgram(name), Program)

    async def plugins(self, folder: Path | None) -> Installed:
        return await self._ask(ListPlugins(str(folder.absolute()) if folder else None), Installed)

    @asynccontextmanager
    async def working_on(self, folders: Sequence[Path]) -> AsyncIterator[Invoke]:
        """Closing the connection, for whatever reason, stops the tool and removes the renderer's copy."""
        async with self._connect() as channel:
            batches, top = file_batches(folders), ""
            while batch := await to_thread.run_sync(next, batches, None):
                top = await self._exchange(channel, AddFiles(batch), str)
            there = {str(folder): f"{top}/{index}" for index, folder in enumerate(folders)}

            async def invoke(call: Invocation) -> Completed:
                done = await self._exchange(channel, _moved(call, there), Completed, call.timeout, call.max_output)
                stderr = _substitute(os.fsdecode(done.stderr), {copy: own for own, copy in there.items()})
                return done._replace(stderr=os.fsencode(stderr))

            yield invoke

    async def _ask(self, query: Query, shape: type[T]) -> T:
        """While the renderer is away its last answer stands, so that cached renders and plain manifests go on."""
        try:
            async with self._connect() as channel:
                self._answers[query] = await self._exchange(channel, query, shape)
        except RendererUnavailableError:
            if query not in self._answers:
                raise
        return cast(T, self._answers[query])

    @asynccontextmanager
    async def _connect(self) -> AsyncIterator[Channel]:
        try:
            with anyio.fail_after(self._timeout):
                stream = await anyio.connect_unix(self._socket)
        except OSError as error:
            raise self._unavailable(f"cannot be reached: {error.strerror or str(error) or 'timed out'}") from None
        async with stream:
            yield Channel(stream)

    async def _exchange(
        self, channel: Channel, request: Request, shape: type[T], timeout: float = 0, max_output: int = 0
    ) -> T:
        try:
            with anyio.fail_after(timeout + self._timeout):
                await channel.send(request)
                reply: Reply[T] = await channel.receive(Reply[shape], max_output + _ANSWER_SIZE)  # type: ignore[valid-type]
            return reply.unwrap()
        except TimeoutError:
            raise self._unavailable("does not answer") from None
        except ClosedError:
            raise self._unavailable("closed the connection; it may be restarting") from None
        except ProtocolError as error:
            raise self._unavailable(f"is not understood: {error}; is it the same version of Lockstep?") from None

    def _unavailable(self, what: str) -> RendererUnavailableError:
        return RendererUnavailableError(f"the renderer at {self._socket} {what}")


def _moved(call: Invocation, places: Mapping[str, str]) -> Invocation:
    return replace(
        call,
        argv=[_substitute(argument, places) for argument in call.argv],
        cwd=_substitute(call.cwd, places),
        env={name: _substitute(value, places) for name, value in call.env.items()},
    )


def _substitute(text: str, places: Mapping[str, str]) -> str:
    """The folders have random names, so they appear in a text only where they are meant."""
    return re.sub("|".join(map(re.escape, places)), lambda found: places[found[0]], text)
