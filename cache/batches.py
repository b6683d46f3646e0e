"""Turns many small questions into few large ones."""

from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import anyio

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


@dataclass
class _Batch(Generic[K, V]):
    keys: list[K]
    answers: Mapping[K, V] = field(default_factory=dict)
    over: anyio.Event = field(default_factory=anyio.Event)


class Batches(Generic[K, V]):
    """Up to `size` callers share a question: those of one turn of the event loop, and more while `at_once` are open.

    `ask` answers at least the first of its keys, or raises. Whoever a shared question leaves without an answer asks
    alone, so no caller is handed another's error or cancellation.
    """

    def __init__(self, ask: Callable[[Sequence[K]], Awaitable[Mapping[K, V]]], *, size: int, at_once: int) -> None:
        self._ask = ask
        self._size = size
        self._turn = anyio.Semaphore(at_once)  # taking it yields, which lets others board
        self._boarding: _Batch[K, V] | None = None

    async def get(self, key: K) -> V:
        if (batch := self._boarding) and len(batch.keys) < self._size:
            batch.keys.append(key)
            await batch.over.wait()
        else:
            batch = self._boarding = _Batch([key])
            try:
                await self._lead(batch)
            except Exception:
                if set(batch.keys) == {key}:
                    raise
        return (batch.answers if key in batch.answers else await self._ask([key]))[key]

    async def _lead(self, batch: _Batch[K, V]) -> None:
        try:
            async with self._turn:
                self._close(batch)
                batch.answers = await self._ask(list(dict.fromkeys(batch.keys)))
        finally:
            self._close(batch)
            batch.over.set()

    def _close(self, batch: _Batch[K, V]) -> None:
        if self._boarding is batch:
            self._boarding = None
