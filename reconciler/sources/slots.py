"""Limits how many renders or git commands run at once.

Work that outlasts a grace period goes on, but frees its slot, and repositories take turns. So neither a server that
hangs nor one with a backlog can block the apps of another. A ceiling counts the slow work too, since that still
takes memory, and reserves a part for repositories that have nothing running.
"""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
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


class SlotsPerGroup:
    def __init__(self, count: int, grace_period: float) -> None:
        self._count, self._grace_period = count, grace_period
        self._groups: WeakValueDictionary[str, _ExpiringSemaphore] = WeakValueDictionary()

    def take(self, group: str) -> AbstractAsyncContextManager[None]:
        return self._groups.setdefault(group, _ExpiringSemaphore(self._count, self._grace_period)).hold()


class Slots:
    def __init__(self, count: int, grace_period: float) -> None:
        self._all = _ExpiringSemaphore(count, grace_period)
        self._groups = SlotsPerGroup(count, grace_period)

    @asynccontextmanager
    async def take(self, group: str) -> AsyncIterator[None]:
        async with self._groups.take(group), self._all.hold():
            yield


class Ceiling:
    """Slots that never expire. One group gets at most `per_group`, and the last `reserved` go to groups with none."""

    def __init__(self, count: int, per_group: int, reserved: int = 0) -> None:
        self._count, self._per_group, self._reserved = count, per_group, reserved
        self._holders: list[str] = []
        self._queues: WeakValueDictionary[str, anyio.Lock] = WeakValueDictionary()
        # A release wakes only this many groups. If each of them holds a slot, none is free for those behind.
        self._front = anyio.Semaphore(count, fast_acquire=True)
        self._released = anyio.Event()

    @asynccontextmanager
    async def take(self, group: str) -> AsyncIterator[None]:
        queue = self._queues.setdefault(group, anyio.Lock(fast_acquire=True))
        async with queue, self._front:
            while not self._has_room(group):
                await self._released.wait()
            self._holders.append(group)
        try:
            yield
        finally:
            self._holders.remove(group)
            self._released.set()
            self._released = anyio.Event()

    def _has_room(self, group: str) -> bool:
        held = self._holders.count(group)
        return held < self._per_group and self._count - len(self._holders) > (self._reserved if held else 0)
