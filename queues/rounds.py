"""Groups callers, so that they can share what is looked up after they all asked."""

from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import anyio

T = TypeVar("T")


@dataclass(eq=False)
class _Round(Generic[T]):
    shared: T
    started: anyio.Event = field(default_factory=anyio.Event)
    members: int = 0


class Rounds(Generic[T]):
    """Callers that arrive while a round with their key runs wait for its end, and then run together."""

    def __init__(self, make_shared: Callable[[], T]) -> None:
        self._make_shared = make_shared
        self._rounds: dict[Hashable, list[_Round[T]]] = {}  # the one that runs, and the next

    @asynccontextmanager
    async def join(self, key: Hashable) -> AsyncIterator[T]:
        rounds = self._rounds.setdefault(key, [])
        if len(rounds) < 2:
            rounds.append(_Round(self._make_shared()))
        rounds[0].started.set()
        mine = rounds[-1]
        mine.members += 1
        try:
            await mine.started.wait()
            yield mine.shared
        finally:
            mine.members -= 1
            if not mine.members:
                rounds.remove(mine)
                if rounds:
                    rounds[0].started.set()
                else:
                    del self._rounds[key]
