"""Turns the signals that ask a command to end into a cancellation, so that its cleanup runs."""

import signal
from collections.abc import Awaitable, Callable

import anyio

from reconciler.model.errors import LockstepError


async def until_interrupted(work: Callable[[], Awaitable[object]]) -> bool:
    """Returns whether `work` came to its end. Its LockstepError is raised as it is, not in a group."""
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:

        async def cancel_on_signal() -> None:
            await anext(signals)
            tasks.cancel_scope.cancel()

        finished, failure = False, None
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(cancel_on_signal)
            try:
                await work()
                finished = True
            except LockstepError as error:
                failure = error
            tasks.cancel_scope.cancel()
    if failure:
        raise failure
    return finished
