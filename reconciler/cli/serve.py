"""Runs the service and its HTTP server until a signal asks them to stop."""

import signal
import socket

import anyio
import structlog

from reconciler.control.config import Config
from reconciler.control.service import Service
from reconciler.model.errors import LockstepError
from reconciler.sources.concurrency import background_tasks
from reconciler.web.server import listen, serving

log = structlog.get_logger()

_DEFAULT_ADDRESS = "127.0.0.1", 8082


def serve(config: Config, address: tuple[str, int] | None) -> None:
    with listen(*address) if address else _default_listener() as listener:
        anyio.run(_serve, config, listener, backend_options={"use_uvloop": True})


def _default_listener() -> socket.socket:
    try:
        return listen(*_DEFAULT_ADDRESS)
    except LockstepError:
        return listen(_DEFAULT_ADDRESS[0], 0)


async def _serve(config: Config, listener: socket.socket) -> None:
    asked_to_stop, started = anyio.Event(), False
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:

        async def await_signal() -> None:
            await anext(signals)
            asked_to_stop.set()
            if not started:
                tasks.cancel_scope.cancel()

        async with background_tasks() as tasks:
            tasks.start_soon(await_signal)
            async with Service(config) as service, serving(service, listener):
                started = True
                log.info("listening", address="{}:{}".format(*listener.getsockname()))
                await asked_to_stop.wait()
    log.info("stopped")
