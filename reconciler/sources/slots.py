"""Limits how many renders or git commands run at once.

Work that outlasts a grace period goes on, but frees its slot, and repositories take turns. So neither a server that
hangs nor one with a backlog can block the apps of another. A ceiling counts the slow work too, since that still
takes memory.
"""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

import anyio


class _ExpiringSemaphore:
    """A semaphore whose holders stop counting after `grace_period` seconds."""

    def __init__(self, count: int, grace_period: float) -> None:
        self._count, self._grace_period = count, grace_period
        self._expiries: dict[object, float] = {}  # oldest first
        self._queue = anyio.Lock(fast_acquire=True)
        self._released = anyio.Event()

    @asynccontextmanager
    async def hold(self) -> AsyncIterator[None]:
        holder = object()
        async with self._queue:
            while len(self._expiries) >= self._count:
                oldest = next(iter(self._expiries))
                self._released = anyio.Event()
                with anyio.CancelScope(deadline=self._expiries[oldest]) as waited:
                    await self._released.wait()
                if waited.cancelled_caught:
                    self._expiries.pop(oldest, None)
            self._expiries[holder] = anyio.current_time() + self._grace_period
        try:
            yield
        finally:
            self._expiries.pop(holder, None)
            self._released.set()


class Slots:
    def __init__(self, count: int, grace_period: float) -> None:
        self._count, self._grace_period = count, grace_period
        self._all = _ExpiringSemaphore(count, grace_period)
        self._groups: WeakValueDictionary[str, _ExpiringSemaphore] = WeakValueDictionary()

    @asynccontextmanager
    async def take(self, group: str) -> AsyncIterator[None]:
        own = self._groups.setdefault(group, _ExpiringSemaphore(self._count, self._grace_period))
        async with own.hold(), self._all.hold():
            yield


class Ceiling(Slots):
    """Slots that never expire, of which one group gets at most `per_group`."""

    def __init__(self, count: int, per_group: int) -> None:
        super().__init__(per_group, math.inf)
        self._all = _ExpiringSemaphore(count, math.inf)
