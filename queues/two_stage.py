"""The queue of a controller with two stages. The only way into the second is a finished first."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from queues.work_queue import K, Priority, WorkQueue

S = TypeVar("S")

_AHEAD, _IN_LINE = Priority.REQUESTED, Priority.PERIODIC


class TwoStageQueue(Generic[K, S]):
    """Two queues with workers of their own, in which a key is with at most one worker at a time.

    A key stays out of the refresh queue until the step that its snapshot feeds has ended. So each snapshot is
    used before the next is made, and whatever is added meanwhile causes another pass.

    When steps are backed up, a key with more of them to come waits in their line before its next refresh, and
    then goes ahead. So what happens during that wait is in its next snapshot.
    """

    def __init__(
        self,
        clock: Callable[[], float],
        *,
        refresh_workers: int,
        operation_workers: int,
        partition_of: Callable[[K], Hashable] = lambda _: None,
    ) -> None:
        self.refreshes = WorkQueue(clock, workers=refresh_workers, partition_of=partition_of)
        self._operations = WorkQueue(clock, workers=operation_workers, partition_of=partition_of)
        self._refreshing: set[K] = set()
        self._snapshots: dict[K, S] = {}
        self._has_waited: set[K] = set()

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
        priority = _AHEAD if key in self._has_waited else _IN_LINE
        self._has_waited.discard(key)
        if snapshot is None:
            self.refreshes.done(key)
            return
        self.refreshes.free_slot(key)
        self._snapshots[key] = snapshot
        self._operations.add(key, priority)

    def start_operation(self) -> tuple[K, S] | None:
        while (key := self._operations.take()) is not None:
            if key in self._snapshots:
                return key, self._snapshots.pop(key)
            self._has_waited.add(key)
            self._operations.done(key)
            self.refreshes.done(key)
        return None

    def finish_operation(self, key: K, *, goes_on: bool = False) -> None:
        self._operations.done(key)
        if goes_on and key in self.refreshes and self._operations.has_line(key):
            self._operations.add(key, _IN_LINE)
        else:
            self.refreshes.done(key)

    def close(self) -> None:
        self.refreshes.close()
        self._operations.close()
