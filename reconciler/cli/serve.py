"""Runs the service and its HTTP server until a signal asks them to stop."""

import signal
import socket
from collections.abc import Awaitable, Callable

import anyio
import structlog

from queues.tasks import background_tasks
from reconciler.cli.collector import collect_only_new_objects
from reconciler.manager.config import Config
from reconciler.manager.manager import Manager
from reconciler.model.errors import LockstepError
from reconciler.web.server import listen, serving

log = structlog.get_logger()

_DEFAULT_ADDRESS = "127.0.0.1", 8082

Until = Callable[[Manager], Awaitable[None]]


def serve(config: Config, address: tuple[str, int] | None, until: Until | None = None) -> None:
    """The run also ends when `until(manager)` returns."""
    collect_only_new_objects()
    with listen(*address) if address else _default_listener() as listener:
        anyio.run(_serve, config, listener, until, backend_options={"use_uvloop": True})


def _default_listener() -> socket.socket:
    try:
        return listen(*_DEFAULT_ADDRESS)
    except LockstepError:
        return listen(_DEFAULT_ADDRESS[0], 0)


async def _serve(config: Config, listener: socket.socket, until: Until | None) -> None:
    running, started = anyio.CancelScope(), False
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:

        async def await_signal() -> None:
            await anext(signals)
            running.cancel()
            if not started:
                tasks.cancel_scope.cancel()

        async with background_tasks() as tasks:
            tasks.start_soon(await_signal)
            async with Manager(config) as manager, serving(manager, listener):
                started = True
                log.info("listening", address="{}:{}".format(*listener.getsockname()))
                with running:
                    await (until(manager) if until else anyio.sleep_forever())
    log.info("stopped")
