"""Two shapes of task group, both of which raise an error as itself and not in a group."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from typing import TypeVar

import anyio
from anyio.abc import TaskGroup

T = TypeVar("T")


@asynccontextmanager
async def background_tasks() -> AsyncIterator[TaskGroup]:
    """A task group that ends with the block, and does not wrap the block's own error in a group."""
    failure = None
    async with anyio.create_task_group() as tasks:
        try:
            yield tasks
        except Exception as error:
            failure = error
        tasks.cancel_scope.cancel()
    if failure:
        raise failure


async def for_each(items: Iterable[T], work: Callable[[T], Awaitable[object]], *, at_once: int = 16) -> None:
    """Works on a few items at a time. The first error cancels the rest."""
    items = list(items)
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
