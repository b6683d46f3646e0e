"""Runs a reconcile function for each key that is due.

A reconciler is given only a key, so every pass reads the present state and no event can be acted on late. A key is
with one worker at a time, and one that is enqueued meanwhile runs again. The reconciler does not touch the queue: it
says in its result when it wants to run next. An exception costs its own key a backoff, and nothing else.

A reconciler may have two stages. Its first then returns what it has observed, in place of a result, and the second
gets that with workers of its own. So slow writes never delay the reads of other keys.
"""

import math
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, replace
from typing import Generic, TypeAlias

import anyio
import structlog

from queues.two_stage import S, TwoStageQueue
from queues.work_queue import K, Priority

log = structlog.get_logger()


@dataclass(frozen=True)
class Done:
    """Nothing is left to do until the next event."""


@dataclass(frozen=True)
class RequeueAfter:
    seconds: float
    priority: Priority = Priority.EVENT
    failed: bool = False  # run sooner, after a backoff that grows until a pass does not fail


@dataclass(frozen=True)
class Stalled:
    """Trying again is no use until someone changes something."""

    reason: str


Result: TypeAlias = Done | RequeueAfter | Stalled

AT_ONCE = RequeueAfter(0, Priority.REQUESTED)
RETRY = RequeueAfter(math.inf, failed=True)


def requeue_at(at: float | None, now: float) -> RequeueAfter:
    """None stands for never."""
    return RequeueAfter(math.inf if at is None else max(0.001, at - now))


def soonest(*results: Result) -> Result:
    requeues = [each for each in results if isinstance(each, RequeueAfter) and (each.failed or each.seconds < math.inf)]
    if not requeues:
        return next((each for each in results if isinstance(each, Stalled)), Done())
    first = min(requeues, key=lambda each: (each.seconds, each.priority))
    return RequeueAfter(first.seconds, first.priority, any(each.failed for each in requeues))


class Controller(Generic[K, S]):
    """Each partition, such as a cluster, has `workers` of its own for each stage."""

    def __init__(self, *, workers: int, partition_of: Callable[[K], Hashable] = lambda _: None) -> None:
        self.queue: TwoStageQueue[K, S] = TwoStageQueue(
            anyio.current_time, refresh_workers=workers, operation_workers=workers, partition_of=partition_of
        )
        self._changed = anyio.Event()
        self._closed = False

    def enqueue(self, key: K, priority: Priority = Priority.EVENT, delay: float = 0) -> None:
        """For event handlers and finished jobs."""
        self.queue.refreshes.add(key, priority, delay=delay)
        self._changed.set()

    def close(self) -> None:
        """Starts no more work. `run` returns once the work under way has ended."""
        self._closed = True
        self.queue.close()
        self._changed.set()

    async def run(
        self, reconcile: Callable[[K], Awaitable[Result | S]], operate: Callable[[S], Awaitable[Result]] | None = None
    ) -> None:
        async with anyio.create_task_group() as workers:
            while not self._closed:
                self._changed = anyio.Event()
                while operate and (handed := self.queue.start_operation()) is not None:
                    workers.start_soon(self._second_stage, operate, *handed)
                while (key := self.queue.start_refresh()) is not None:
                    workers.start_soon(self._first_stage, reconcile, key)
                due = self.queue.refreshes.next_timer()
                with anyio.CancelScope(deadline=math.inf if due is None else due):
                    await self._changed.wait()

    async def _first_stage(self, reconcile: Callable[[K], Awaitable[Result | S]], key: K) -> None:
        try:
            outcome = await reconcile(key)
        except Exception:
            log.exception("refresh crashed", key=str(key))
            outcome = RETRY
        if isinstance(outcome, Done | RequeueAfter | Stalled):
            self._schedule(key, outcome)
            self.queue.finish_refresh(key, None)
        else:
            self.queue.finish_refresh(key, outcome)
        self._changed.set()

    async def _second_stage(self, operate: Callable[[S], Awaitable[Result]], key: K, observed: S) -> None:
        try:
            result = await operate(observed)
        except Exception:
            log.exception("operation step crashed", key=str(key))
            result = RETRY
        self._schedule(key, result)
        self.queue.finish_operation(
            key, goes_on=isinstance(result, RequeueAfter) and replace(result, failed=False) == AT_ONCE
        )
        self._changed.set()

    def _schedule(self, key: K, result: Result) -> None:
        queue = self.queue.refreshes
        if isinstance(result, RequeueAfter) and result.failed:
            queue.retry(key)
        else:
            queue.succeeded(key)
        if isinstance(result, RequeueAfter) and result.seconds < math.inf:
            queue.add(key, result.priority, delay=result.seconds)
        elif isinstance(result, Stalled):
            log.debug("stalled", key=str(key), reason=result.reason)
