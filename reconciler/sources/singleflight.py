"""Runs a piece of work once for all callers that ask for it at the same time, like Go's singleflight.

A thousand apps of one repository then cause one fetch. The work runs in a task of its own, so a caller that is
cancelled does not cancel it for the others.
"""

from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from types import TracebackType
from typing import Any, TypeVar, cast

import anyio
from anyio.abc import TaskGroup

from reconciler.model.errors import LockstepError

T = TypeVar("T")

_WOKEN_AT_ONCE = 16  # thousands of apps can wait for one fetch, and would hold up the event loop if they all went on


@dataclass
class _Call:
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    done: list[anyio.Event] = field(default_factory=list)  # one for each group of callers
    callers: int = 0
    waiters: int = 0
    result: Any = None
    traceback: TracebackType | None = None
    error: Exception | None = field(default_factory=lambda: LockstepError("the renderer is shutting down"))


class SingleFlight:
    """Callers with the same key share one run of the work, and its result or its error."""

    def __init__(self, tasks: TaskGroup) -> None:
        self._tasks = tasks
        self._calls: dict[Hashable, _Call] = {}

    def start(self, key: Hashable, work: Callable[[], Awaitable[object]]) -> None:
        """Unless it runs already. Nobody waits for it, or learns of its error."""
        if key not in self._calls:
            call = self._calls[key] = _Call()
            self._tasks.start_soon(self._run, key, call, work)

    async def share(self, key: Hashable, work: Callable[[], Awaitable[T]], *, always_finish: bool = False) -> T:
        """The work is cancelled when its last caller is, unless `always_finish`."""
        self.start(key, work)
        call = self._calls[key]
        if call.callers % _WOKEN_AT_ONCE == 0:
            call.done.append(anyio.Event())
        call.callers += 1
        call.waiters += 1
        try:
            await call.done[-1].wait()
        finally:
            call.waiters -= 1
            if not call.waiters and not always_finish:
                self._forget(key, call)
                call.scope.cancel()
        if call.error:
            raise call.error.with_traceback(call.traceback)  # or it would collect that of every waiter
        return cast(T, call.result)

    async def _run(self, key: Hashable, call: _Call, work: Callable[[], Awaitable[object]]) -> None:
        try:
            with call.scope:
                call.result, call.error = await work(), None
        except Exception as error:
            call.error, call.traceback = error, error.__traceback__
        finally:
            self._forget(key, call)
            for each in call.done:
                each.set()
                await anyio.lowlevel.cancel_shielded_checkpoint()
            del call  # an error's traceback holds this frame, and would close a cycle

    def _forget(self, key: Hashable, call: _Call) -> None:
        if self._calls.get(key) is call:
            del self._calls[key]
