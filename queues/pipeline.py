"""Runs the workers of a coupled refresh and operation queue."""

import math
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic

import anyio
import structlog
from anyio.abc import TaskGroup

from queues.coupling import Coupling, S
from queues.work_queue import K, Priority

log = structlog.get_logger()


class Pipeline(Generic[K, S]):
    """A worker that raises costs its own key a backoff, and nothing else."""

    def __init__(
        self,
        *,
        refresh_workers: int,
        operation_workers: int,
        lane_of: Callable[[K], Hashable] = lambda _: None,
    ) -> None:
        self.queues: Coupling[K, S] = Coupling(
            anyio.current_time, refresh_workers=refresh_workers, operation_workers=operation_workers, lane_of=lane_of
        )
        self._changed = anyio.Event()
        self._closed = False
        self._failed: set[K] = set()

    def wake(self, key: K, priority: Priority = Priority.EVENT, *, delay: float = 0) -> None:
        self.queues.refreshes.add(key, priority, delay=delay)
        self._changed.set()

    def retry(self, key: K) -> None:
        """Called from a worker: this pass did not get through, so run another after a backoff."""
        self._failed.add(key)

    def close(self) -> None:
        """Starts no more work. `run` returns once the work under way has ended."""
        self._closed = True
        self.queues.close()
        self._changed.set()

    async def run(self, refresh: Callable[[K], Awaitable[S | None]], operate: Callable[[S], Awaitable[bool]]) -> None:
        """`operate` says whether the key has more steps to come."""
        async with anyio.create_task_group() as workers:
            while not self._closed:
                self._changed = anyio.Event()
                self._dispatch(workers, refresh, operate)
                due = self.queues.refreshes.next_timer()
                with anyio.CancelScope(deadline=math.inf if due is None else due):
                    await self._changed.wait()

    def _dispatch(
        self, workers: TaskGroup, refresh: Callable[[K], Awaitable[S | None]], operate: Callable[[S], Awaitable[bool]]
    ) -> None:
        while (handed := self.queues.start_operation()) is not None:
            workers.start_soon(self._operate, operate, *handed)
        while (key := self.queues.start_refresh()) is not None:
            workers.start_soon(self._refresh, refresh, key)

    async def _refresh(self, refresh: Callable[[K], Awaitable[S | None]], key: K) -> None:
        snapshot = None
        try:
            snapshot = await refresh(key)
        except Exception:
            log.exception("refresh crashed", key=str(key))
            self.retry(key)
        if snapshot is None:
            self._end_pass(key)
        self.queues.finish_refresh(key, snapshot)
        self._changed.set()

    async def _operate(self, operate: Callable[[S], Awaitable[bool]], key: K, snapshot: S) -> None:
        goes_on = False
        try:
            goes_on = await operate(snapshot)
        except Exception:
            log.exception("operation step crashed", key=str(key))
            self.retry(key)
        self._end_pass(key)
        self.queues.finish_operation(key, goes_on=goes_on)
        self._changed.set()

    def _end_pass(self, key: K) -> None:
        if key in self._failed:
            self._failed.remove(key)
            self.queues.refreshes.retry(key)
        else:
            self.queues.refreshes.succeeded(key)
