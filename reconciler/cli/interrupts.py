"""Turns the signals that ask a command to end into a cancellation, so that its cleanup runs."""

import signal
from collections.abc import Awaitable, Callable

import anyio

from queues.tasks import background_tasks


async def until_interrupted(work: Callable[[], Awaitable[object]]) -> bool:
    """Returns whether `work` came to its end. Its error is raised as it is, not in a group."""
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:

        async def cancel_on_signal() -> None:
            await anext(signals)
            tasks.cancel_scope.cancel()

        async with background_tasks() as tasks:
            tasks.start_soon(cancel_on_signal)
            await work()
            return True
    return False
