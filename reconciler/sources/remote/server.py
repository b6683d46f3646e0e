"""The renderer's end of the socket."""

import fcntl
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import anyio
import structlog
from anyio import to_thread
from anyio.abc import SocketListener, SocketStream

from queues.tasks import background_tasks
from reconciler.model.errors import LockstepError, RenderError
from reconciler.sources.options import MIB
from reconciler.sources.remote.protocol import (
    AddFiles,
    Channel,
    ClosedError,
    FindProgram,
    ListPlugins,
    ProtocolError,
    Reply,
    Request,
    write_files,
)
from reconciler.sources.tools.toolbox import Invocation, LocalToolbox, invoke
from reconciler.sources.workspace import Workspace, claim_workspace

log = structlog.get_logger()

_REQUEST_SIZE = 64 * MIB


@asynccontextmanager
async def serving(socket: Path, work_dir: Path, plugins: Path | None) -> AsyncIterator[None]:
    """The end of the block stops every tool that is running."""
    async with _listening(socket) as listener, claim_workspace(work_dir) as workspace, background_tasks() as tasks:
        tasks.start_soon(listener.serve, partial(_serve_connection, workspace, plugins))
        yield


@asynccontextmanager
async def _listening(socket: Path) -> AsyncIterator[SocketListener]:
    async with AsyncExitStack() as stack:
        try:
            # Listening replaces the socket that a crash left. The lock keeps it from replacing one that is in use.
            lock = stack.enter_context(socket.with_name(f"{socket.name}.lock").open("w"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            listener = await stack.enter_async_context(await anyio.create_unix_listener(socket, mode=0o660))
        except BlockingIOError:
            raise LockstepError(f"another renderer is listening on {socket}") from None
        except OSError as error:
            raise LockstepError(f"cannot listen on {socket}: {error.strerror or error}") from None
        stack.callback(socket.unlink, missing_ok=True)
        yield listener


async def _serve_connection(workspace: Workspace, plugins: Path | None, stream: SocketStream) -> None:
    try:
        async with stream, AsyncExitStack() as kept, background_tasks() as tasks:
            connection = _Connection(Channel(stream), workspace, plugins, kept)
            # Reading goes on during a run, so that a controller that hangs up stops it.
            while True:
                tasks.start_soon(connection.answer, await connection.channel.receive(Request, _REQUEST_SIZE))
    except ClosedError:
        pass
    except ProtocolError as error:
        log.warning("a request was refused; is the controller the same version of Lockstep?", problem=str(error))
    except Exception:
        log.exception("a request failed")


@dataclass
class _Connection:
    channel: Channel
    workspace: Workspace
    plugins: Path | None
    kept: AsyncExitStack  # until the connection closes
    folder: Path | None = None

    async def answer(self, request: Request) -> None:
        with suppress(ClosedError):
            try:
                await self.channel.send(Reply(await self._do(request)))
            except RenderError as error:
                await self.channel.send(Reply(error=(type(error).__name__, str(error))))

    async def _do(self, request: Request) -> object:
        match request:
            case FindProgram(name):
                return await LocalToolbox().program(name)
            case ListPlugins(folder):
                return await LocalToolbox().plugins(self.plugins or (Path(folder) if folder else None))
            case AddFiles(entries):
                self.folder = self.folder or await self.kept.enter_async_context(self.workspace.scratch())
                await to_thread.run_sync(write_files, entries, self.folder)
                return str(self.folder)
            case Invocation():
                return await invoke(request)
