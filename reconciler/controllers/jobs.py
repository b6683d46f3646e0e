"""Slow work, such as fetching and rendering, which runs outside an app's slot and enqueues the app when it ends."""

from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

import anyio
import structlog
from anyio.abc import TaskGroup

from reconciler.model.errors import LockstepError, internal_error

log = structlog.get_logger()

T = TypeVar("T")


class Job(Generic[T]):
    def __init__(self, tasks: TaskGroup, work: Callable[[], Awaitable[T]], on_end: Callable[[], None]) -> None:
        self.outcome: T | LockstepError | None = None  # None while it runs
        self._scope = anyio.CancelScope()
        tasks.start_soon(self._run, work, on_end)

    def cancel(self) -> None:
        self._scope.cancel()

    async def _run(self, work: Callable[[], Awaitable[T]], on_end: Callable[[], None]) -> None:
        with self._scope:
            try:
                self.outcome = await work()
            except LockstepError as error:
                self.outcome = _detached(error)
            except Exception as error:
                log.exception("a background job crashed")
                self.outcome = LockstepError(internal_error(error))
            on_end()


def _detached(error: LockstepError) -> LockstepError:
    """A copy to keep. Tracebacks hold all that the work had read, and the original may be raised again elsewhere."""
    error.__traceback__ = error.__context__ = error.__cause__ = None  # or a cycle would wait for the collector
    copy = type(error).__new__(type(error), *error.args)
    vars(copy).update(vars(error))
    return copy
