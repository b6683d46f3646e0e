"""Combines reads of single keys that happen at the same time into one request, to save round trips."""

from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import anyio

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


@dataclass
class _Batch(Generic[K, V]):
    keys: list[K]
    values: Mapping[K, V] = field(default_factory=dict)
    done: anyio.Event = field(default_factory=anyio.Event)


class Batches(Generic[K, V]):
    """Up to `size` callers share a request: those of one pass of the event loop, and more while `at_once` are open.

    `load` returns at least the first of its keys, or raises. A caller whose key the batch did not return loads it
    alone, so no caller is handed another's error or cancellation.
    """

    def __init__(self, load: Callable[[Sequence[K]], Awaitable[Mapping[K, V]]], *, size: int, at_once: int) -> None:
        self._load = load
        self._size = size
        self._slots = anyio.Semaphore(at_once)  # taking it yields, which lets others join
        self._filling: _Batch[K, V] | None = None

    async def get(self, key: K) -> V:
        if (batch := self._filling) and len(batch.keys) < self._size:
            batch.keys.append(key)
            await batch.done.wait()
        else:
            batch = self._filling = _Batch([key])
            try:
                await self._send(batch)
            except Exception:
                if set(batch.keys) == {key}:
                    raise
        return (batch.values if key in batch.values else await self._load([key]))[key]

    async def _send(self, batch: _Batch[K, V]) -> None:
        try:
            async with self._slots:
                self._close(batch)
                batch.values = await self._load(list(dict.fromkeys(batch.keys)))
        finally:
            self._close(batch)
            batch.done.set()

    def _close(self, batch: _Batch[K, V]) -> None:
        if self._filling is batch:
            self._filling = None
