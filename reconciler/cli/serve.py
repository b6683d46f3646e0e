"""Runs the service and its HTTP server until a signal asks them to stop."""

import asyncio
import multiprocessing
import signal
import socket
import sys
import tempfile
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import anyio
import structlog

from queues.tasks import background_tasks
from reconciler.cli.collector import collect_only_new_objects
from reconciler.cli.logs import log_loop_error
from reconciler.cli.workers import CANNOT_START, supervise
from reconciler.manager.config import Config
from reconciler.manager.manager import Manager
from reconciler.model.errors import LockstepError
from reconciler.web.server import listen, serving
from reconciler.web.workers import Worker

log = structlog.get_logger()

_DEFAULT_ADDRESS = "127.0.0.1", 8082

Until = Callable[[Manager], Awaitable[None]]


def serve(config: Config, address: tuple[str, int] | None, until: Until | None = None, *, workers: int = 1) -> None:
    """The run also ends when `until(manager)` returns."""
    collect_only_new_objects()
    with listen(*address) if address else _default_listener() as listener:
        if workers == 1:
            anyio.run(_serve, config, listener, until, None, backend_options={"use_uvloop": True})
            return
        with tempfile.TemporaryDirectory(prefix="lockstep-workers-") as folder:
            supervise(workers, partial(_work, config, listener, workers, Path(folder)))


def _work(config: Config, listener: socket.socket, count: int, folder: Path, number: int) -> None:
    try:
        worker = Worker(number, count, folder)
        anyio.run(_serve, config, listener, _until_orphaned, worker, backend_options={"use_uvloop": True})
    except LockstepError as error:
        log.error("cannot start", worker=number, error=str(error))
        sys.exit(CANNOT_START)


async def _until_orphaned(_: Manager) -> None:
    supervisor = multiprocessing.parent_process()
    assert supervisor
    await anyio.wait_readable(supervisor.sentinel)


def _default_listener() -> socket.socket:
    try:
        return listen(*_DEFAULT_ADDRESS)
    except LockstepError:
        return listen(_DEFAULT_ADDRESS[0], 0)


async def _serve(config: Config, listener: socket.socket, until: Until | None, worker: Worker | None) -> None:
    asyncio.get_running_loop().set_exception_handler(log_loop_error)
    running, started = anyio.CancelScope(), False
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:

        async def await_signal() -> None:
            await anext(signals)
            running.cancel()
            if not started:
                tasks.cancel_scope.cancel()

        async with background_tasks() as tasks:
            tasks.start_soon(await_signal)
            async with Manager(config) as manager, serving(manager, listener, worker):
                started = True
                log.info("listening", address="{}:{}".format(*listener.getsockname()))
                with running:
                    await (until(manager) if until else anyio.sleep_forever())
    log.info("stopped")
