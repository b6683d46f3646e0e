"""Sharing work between apps, and keeping one app's work from blocking another's."""

from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from types import TracebackType
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

import anyio
from anyio.abc import TaskGroup

from reconciler.model.errors import LockstepError

T = TypeVar("T")

_WOKEN_AT_ONCE = 16  # thousands of apps can wait for one fetch, and would hold up the event loop if they all went on


@dataclass
class _Flight:
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    exits: list[anyio.Event] = field(default_factory=list)  # one for each group of callers
    callers: int = 0
    waiters: int = 0
    result: Any = None
    traceback: TracebackType | None = None
    error: Exception | None = field(default_factory=lambda: LockstepError("the renderer is shutting down"))


class Flights:
    """Runs work once for all who ask for the same key meanwhile. They share its result or its error."""

    def __init__(self, tasks: TaskGroup) -> None:
        self._tasks = tasks
        self._flying: dict[Hashable, _Flight] = {}

    async def share(self, key: Hashable, work: Callable[[], Awaitable[T]], *, always_finish: bool = False) -> T:
        """The work is cancelled when its last caller is, unless `always_finish`."""
        if (flight := self._flying.get(key)) is None:
            flight = self._flying[key] = _Flight()
            self._tasks.start_soon(self._fly, key, flight, work)
        if flight.callers % _WOKEN_AT_ONCE == 0:
            flight.exits.append(anyio.Event())
        flight.callers += 1
        flight.waiters += 1
        try:
            await flight.exits[-1].wait()
        finally:
            flight.waiters -= 1
            if not flight.waiters and not always_finish:
                self._forget(key, flight)
                flight.scope.cancel()
        if flight.error:
            raise flight.error.with_traceback(flight.traceback)  # or it would collect that of every waiter
        return cast(T, flight.result)

    async def _fly(self, key: Hashable, flight: _Flight, work: Callable[[], Awaitable[object]]) -> None:
        try:
            with flight.scope:
                flight.result, flight.error = await work(), None
        except Exception as error:
            flight.error, flight.traceback = error, error.__traceback__
        finally:
            self._forget(key, flight)
            for each in flight.exits:
                each.set()
                await anyio.lowlevel.cancel_shielded_checkpoint()
            del flight  # an error's traceback holds this frame, and would close a cycle

    def _forget(self, key: Hashable, flight: _Flight) -> None:
        if self._flying.get(key) is flight:
            del self._flying[key]


class _Gate:
    """A semaphore whose holders stop counting after `patience` seconds."""

    def __init__(self, count: int, patience: float) -> None:
        self._count, self._patience = count, patience
        self._expiries: dict[object, float] = {}  # oldest first
        self._line = anyio.Lock(fast_acquire=True)
        self._left = anyio.Event()

    @asynccontextmanager
    async def enter(self) -> AsyncIterator[None]:
        ticket = object()
        async with self._line:
            while len(self._expiries) >= self._count:
                oldest = next(iter(self._expiries))
                self._left = anyio.Event()
                with anyio.CancelScope(deadline=self._expiries[oldest]) as waited:
                    await self._left.wait()
                if waited.cancelled_caught:
                    self._expiries.pop(oldest, None)
            self._expiries[ticket] = anyio.current_time() + self._patience
        try:
            yield
        finally:
            self._expiries.pop(ticket, None)
            self._left.set()


class Slots:
    """Bounds concurrent work. Work that hangs gives up its slot, and a group with a backlog takes turns."""

    def __init__(self, count: int, patience: float) -> None:
        self._count, self._patience = count, patience
        self._all = _Gate(count, patience)
        self._groups: WeakValueDictionary[str, _Gate] = WeakValueDictionary()

    @asynccontextmanager
    async def take(self, group: str) -> AsyncIterator[None]:
        own = self._groups.setdefault(group, _Gate(self._count, self._patience))
        async with own.enter(), self._all.enter():
            yield
