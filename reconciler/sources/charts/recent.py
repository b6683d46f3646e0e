"""A cache of replies from servers, in which each caller says how old a reply may be."""

import math
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import anyio
from cachetools import LRUCache

from reconciler.model.errors import RenderError

T = TypeVar("T")


@dataclass
class _Slot(Generic[T]):
    lock: anyio.Lock = field(default_factory=anyio.Lock)
    value: T | None = None
    started: float = -math.inf
    error: RenderError | None = None  # of the last attempt


class Recent(Generic[T]):
    def __init__(self, capacity: int) -> None:
        self._slots: LRUCache[Hashable, _Slot[T]] = LRUCache(capacity)

    async def get(self, key: Hashable, not_before: float, load: Callable[[T | None], Awaitable[T]]) -> T:
        """A value whose loading began at or after `not_before`. `load` is given the previous one.

        One load runs for each key. Its failure goes to all who waited for it, and to no later caller.
        """
        slot = self._slots.setdefault(key, _Slot())
        if slot.value is not None and slot.started >= not_before:
            return slot.value
        earlier_error = slot.error
        async with slot.lock:
            if slot.value is not None and slot.started >= not_before:
                return slot.value
            if slot.error and slot.error is not earlier_error:
                raise type(slot.error)(*slot.error.args)
            started = anyio.current_time()
            try:
                value = await load(slot.value)
            except RenderError as error:
                slot.error = type(error)(*error.args)
                raise
            slot.value, slot.started, slot.error = value, started, None
            return value
