"""Runs one coroutine function over many items, a few at a time."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

import anyio

T = TypeVar("T")


async def for_each(items: Sequence[T], work: Callable[[T], Awaitable[None]], *, at_once: int = 16) -> None:
    """The first error cancels the rest, and is raised as itself however many items there are."""
    remaining = iter(items)

    async def worker() -> None:
        for item in remaining:
            await work(item)

    if len(items) <= 1:
        await worker()
        return
    try:
        async with anyio.create_task_group() as workers:
            for _ in range(min(at_once, len(items))):
                workers.start_soon(worker)
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from errors.exceptions[0].__cause__
