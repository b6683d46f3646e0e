"""A keyed work queue. It does no waiting itself, so it runs the same on any clock."""

import heapq
import itertools
from collections import Counter
from collections.abc import Callable, Hashable
from enum import IntEnum
from typing import Generic, NamedTuple, TypeVar

from queues.rate_limit import Backoff

K = TypeVar("K", bound=Hashable)


class Priority(IntEnum):
    """The value is a handicap in seconds: work that has waited that long ties with new requests, so none starves."""

    REQUESTED = 0
    EVENT = 5
    PERIODIC = 60


class _Ticket(NamedTuple):
    rank: float
    serial: int
    priority: Priority


class _Timer(NamedTuple):
    due: float
    serial: int
    priority: Priority


_RETRY = Backoff(first=0.05, limit=30)


class WorkQueue(Generic[K]):
    """Merges duplicates, and gives a key to one worker at a time. A key added while it is out runs again.

    Each key belongs to a partition that has `workers` slots of its own, so a slow partition delays no other.
    """

    def __init__(
        self,
        clock: Callable[[], float],
        *,
        workers: int,
        partition_of: Callable[[K], Hashable] = lambda _: None,
        backoff: Backoff = _RETRY,
    ) -> None:
        self._clock = clock
        self._workers = workers
        self._partition_of = partition_of
        self._backoff = backoff
        self._serials = itertools.count()
        # The dicts hold the truth. A heap entry that no longer matches its dict is skipped.
        self._tickets: dict[K, _Ticket] = {}
        self._lines: dict[Hashable, list[tuple[_Ticket, K]]] = {}
        self._timers: dict[K, _Timer] = {}
        self._timeline: list[tuple[_Timer, K]] = []
        self._waiting_since: dict[K, float] = {}
        self._out: set[K] = set()
        self._slots: dict[K, Hashable] = {}
        self._busy: Counter[Hashable] = Counter()
        self._failures: Counter[K] = Counter()
        self._closed = False

    def __len__(self) -> int:
        return len(self._tickets)

    def __contains__(self, key: K) -> bool:
        """Whether the key is due, now or as soon as it is no longer out."""
        return key in self._tickets

    def has_line(self, key: K) -> bool:
        """Whether any key waits in the partition of this one."""
        partition = self._partition_of(key)
        return partition in self._lines and self._head(partition) is not None

    @property
    def longest_wait(self) -> float:
        return self._clock() - next(iter(self._waiting_since.values())) if self._waiting_since else 0

    def add(self, key: K, priority: Priority = Priority.EVENT, *, delay: float = 0) -> None:
        """Of several adds, the best priority counts. Of several delays, the one that ends first does."""
        now = self._clock()
        if delay > 0:
            self._set_timer(key, now + delay, priority)
            return
        held = self._tickets.get(key)
        if held is None or priority < held.priority:
            rank = now + priority if held is None else min(held.rank, now + priority)
            self._tickets[key] = _Ticket(rank, next(self._serials), priority)
            self._waiting_since.setdefault(key, now)
            if key not in self._out:
                self._line_up(key)

    def retry(self, key: K) -> None:
        """Adds the key after a delay that grows until `succeeded` is called."""
        self._failures[key] += 1
        self.add(key, delay=self._backoff.delay(self._failures[key]))

    def succeeded(self, key: K) -> None:
        self._failures.pop(key, None)

    def take(self) -> K | None:
        """The most urgent key that may run now. It stays out until `done`."""
        if self._closed:
            return None
        self._fire_timers()
        heads = [
            (head, partition)
            for partition in list(self._lines)
            if self._busy[partition] < self._workers and (head := self._head(partition)) is not None
        ]
        if not heads:
            return None
        _, partition = min(heads)
        _, key = heapq.heappop(self._lines[partition])
        del self._tickets[key], self._waiting_since[key]
        self._out.add(key)
        self._slots[key] = partition
        self._busy[partition] += 1
        return key

    def free_slot(self, key: K) -> None:
        """Lets the key's worker go on to others, while the key itself stays out."""
        if key in self._slots:
            self._busy[self._slots.pop(key)] -= 1

    def done(self, key: K) -> None:
        self.free_slot(key)
        self._out.remove(key)
        if key in self._tickets:
            # However long it was out, it goes behind the keys that waited meanwhile.
            priority = self._tickets[key].priority
            self._tickets[key] = _Ticket(self._clock() + priority, next(self._serials), priority)
            self._line_up(key)

    def next_timer(self) -> float | None:
        while self._timeline and self._timers.get(self._timeline[0][1]) != self._timeline[0][0]:
            heapq.heappop(self._timeline)
        return self._timeline[0][0].due if self._timeline else None

    def close(self) -> None:
        """No more keys are given out."""
        self._closed = True

    def _set_timer(self, key: K, due: float, priority: Priority) -> None:
        if held := self._timers.get(key):
            due, priority = min(due, held.due), min(priority, held.priority)
            if (due, priority) == (held.due, held.priority):
                return
        timer = self._timers[key] = _Timer(due, next(self._serials), priority)
        heapq.heappush(self._timeline, (timer, key))

    def _line_up(self, key: K) -> None:
        heapq.heappush(self._lines.setdefault(self._partition_of(key), []), (self._tickets[key], key))

    def _head(self, partition: Hashable) -> _Ticket | None:
        line = self._lines[partition]
        while line and self._tickets.get(line[0][1]) != line[0][0]:
            heapq.heappop(line)
        if not line:
            del self._lines[partition]
            return None
        return line[0][0]

    def _fire_timers(self) -> None:
        while (due := self.next_timer()) is not None and due <= self._clock():
            timer, key = heapq.heappop(self._timeline)
            del self._timers[key]
            self.add(key, timer.priority)
