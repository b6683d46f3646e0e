"""Refresh before operation: the only way into the operation queue is a finished refresh."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from queues.work_queue import K, Priority, WorkQueue

S = TypeVar("S")


class Coupling(Generic[K, S]):
    """Two queues with workers of their own, in which a key is with at most one worker at a time.

    A key stays out of the refresh queue until the step that its snapshot feeds has ended. So each snapshot is
    used before the next is made, and whatever is added meanwhile causes another pass.
    """

    def __init__(
        self,
        clock: Callable[[], float],
        *,
        refresh_workers: int,
        operation_workers: int,
        lane_of: Callable[[K], Hashable] = lambda _: None,
    ) -> None:
        self.refreshes = WorkQueue(clock, workers=refresh_workers, lane_of=lane_of)
        self._operations = WorkQueue(clock, workers=operation_workers, lane_of=lane_of)
        self._refreshing: set[K] = set()
        self._snapshots: dict[K, S] = {}

    @property
    def waiting_operations(self) -> tuple[int, float]:
        """How many steps wait for a worker, and for how long the oldest has."""
        return len(self._operations), self._operations.longest_wait

    def start_refresh(self) -> K | None:
        key = self.refreshes.take()
        if key is not None:
            self._refreshing.add(key)
        return key

    def finish_refresh(self, key: K, snapshot: S | None) -> None:
        """Hands the snapshot to an operation worker. Without one, the pass is over."""
        self._refreshing.remove(key)
        if snapshot is None:
            self.refreshes.done(key)
            return
        self.refreshes.free_slot(key)
        self._snapshots[key] = snapshot
        self._operations.add(key, Priority.REQUESTED)

    def start_operation(self) -> tuple[K, S] | None:
        key = self._operations.take()
        return None if key is None else (key, self._snapshots.pop(key))

    def finish_operation(self, key: K) -> None:
        self._operations.done(key)
        self.refreshes.done(key)

    def close(self) -> None:
        self.refreshes.close()
        self._operations.close()
