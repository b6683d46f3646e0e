"""Keeps Python's cycle collector from stopping the event loop for longer as the number of apps grows.

A full collection walks every object. So the survivors of one are frozen, and the next walks only what is new.
Frozen objects are still freed by their reference counts. Only cycles among them need a sweep of the whole heap,
and libraries leave some behind with each broken connection.
"""

import gc
import sys
import time
from collections.abc import Callable, Mapping

_OLDEST = 2
_SMALL_HEAP, _SWEEP_SMALL_EVERY = 1_000_000, 300  # blocks and seconds. Sweeping more would stall the event loop
_CHECK_EVERY = 3600
_SUSPECT_GROWTH = 1.5


class Collector:
    """A callback for `gc.callbacks`. It sweeps a small heap often, and a large one when it has grown by half."""

    def __init__(
        self, clock: Callable[[], float] = time.monotonic, heap_size: Callable[[], int] = sys.getallocatedblocks
    ) -> None:
        self._clock = clock
        self._heap_size = heap_size
        self._check_at = clock() + _CHECK_EVERY
        self._small_at = clock() + _SWEEP_SMALL_EVERY
        self._usual_size: int | None = None  # None until the first check, before which the apps are being loaded
        self._sweeping = False

    def __call__(self, phase: str, details: Mapping[str, int]) -> None:
        if phase != "stop" or details["generation"] != _OLDEST:
            return
        if self._sweeping:
            self._sweeping, self._usual_size = False, self._heap_size()
        elif self._clock() >= self._check_at:
            self._check_at, size = self._clock() + _CHECK_EVERY, self._heap_size()
            self._usual_size = min(size, self._usual_size or size)
            self._sweeping = size > self._usual_size * _SUSPECT_GROWTH
        elif self._clock() >= self._small_at:
            self._small_at, self._sweeping = self._clock() + _SWEEP_SMALL_EVERY, self._heap_size() < _SMALL_HEAP
        if self._sweeping:
            gc.unfreeze()  # the next full collection takes in everything
        else:
            gc.freeze()


def collect_only_new_objects() -> None:
    gc.freeze()
    gc.set_threshold(1000, 2, 2)  # a full collection for every 13,000 new objects or so
    gc.callbacks.append(Collector())
    gc.enable()
