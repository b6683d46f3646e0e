"""Which apps this replica may write for, and until when.

Every write is fenced by a lease term: it is checked just before it leaves the process. So a replica that was paused or
cut off cannot write beside the one that has taken over.
"""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

import anyio

from reconciler.kube.client import write_fence
from reconciler.kube.errors import KubeError
from reconciler.model.application import AppKey

_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
GRACE = 0.8  # for the passes under way at a hand-over; one that is cut short is resumed like one that crashed


def uptime() -> float:
    """Goes on while the process is stopped or the machine sleeps. The event loop's clock is cached, and does not."""
    return time.clock_gettime(_CLOCK)


class NotOwnerError(KubeError):
    @property
    def transient(self) -> bool:
        return True  # the write was not refused: it is for the next owner to make


@dataclass(eq=False)
class Writer:
    """One pass, or anything else that writes under a term."""

    last_write: float = -math.inf


class LeaseTerm:
    """Once over, it stays over. Holding the Lease again is a new term, since another may have written meanwhile."""

    def __init__(self, valid_until: float = math.inf) -> None:
        self.valid_until = valid_until
        self.closing = anyio.Event()
        self.writers: set[Writer] = set()
        self._writer_left = anyio.Event()

    @property
    def valid(self) -> bool:
        return uptime() < self.valid_until

    @property
    def open(self) -> bool:
        """Whether new work may begin."""
        return self.valid and not self.closing.is_set()

    def extend(self, until: float) -> None:
        if self.valid:
            self.valid_until = max(self.valid_until, until)

    def revoke(self) -> None:
        self.valid_until = -math.inf
        self.closing.set()

    @contextmanager
    def fenced(self) -> Iterator[None]:
        """No write of the block leaves the process after the term has ended."""
        writer = Writer()

        def check() -> None:
            if not self.valid:
                raise NotOwnerError("it was not sent: this replica no longer holds the app's Lease")
            writer.last_write = uptime()

        token = write_fence.set(check)
        self.writers.add(writer)
        try:
            yield
        finally:
            write_fence.reset(token)
            self.writers.remove(writer)
            self._writer_left.set()

    async def wind_down(self, margin: float) -> None:
        """Ends the term. Returns once each of its writes has been answered, or is older than `margin`."""
        self.closing.set()
        with anyio.move_on_after(GRACE):
            while self.writers:
                await self._next_to_leave()
        self.revoke()
        while (wait := max((each.last_write for each in self.writers), default=-math.inf) + margin - uptime()) > 0:
            with anyio.move_on_after(wait):
                await self._next_to_leave()

    async def _next_to_leave(self) -> None:
        self._writer_left = anyio.Event()
        await self._writer_left.wait()


class Ownership(Protocol):
    @property
    def terms(self) -> Mapping[int, LeaseTerm]:
        """By shard, those that are winding down included."""

    def term_for(self, key: AppKey) -> LeaseTerm | None:
        """None unless this replica may begin work for the app."""

    async def leave(self) -> None:
        """Hands everything over, once the work under way has ended."""


class SoleOwner:
    def __init__(self) -> None:
        self.terms = {1: LeaseTerm()}

    def term_for(self, key: AppKey) -> LeaseTerm | None:
        return self.terms[1] if self.terms[1].open else None

    async def leave(self) -> None:
        await self.terms[1].wind_down(margin=0)
