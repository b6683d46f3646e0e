"""Liveness: whether the service's loops still run. And lag: how far behind its watches and its event loop are."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import anyio

from cache.store import Store
from reconciler.controllers.ownership import uptime

# Every request has a timeout far below this, and rendering happens outside of passes.
_LONGEST_SILENT_PASS = 600
_LONGEST_IDLE_DISPATCHER = 60
_MISSED_LEASE_DURATIONS = 4


@dataclass(frozen=True)
class Liveness:
    """All in seconds."""

    silent_pass: float  # the longest that a pass under way has gone without progress
    idle_dispatcher: float  # how long an app has been due while no pass runs or begins
    lease_loop: float  # since its last round
    lease_duration: float

    @property
    def stuck(self) -> str:
        """What only a restart would fix, or "". An outage of something else is no such thing."""
        if self.silent_pass > _LONGEST_SILENT_PASS:
            return f"a pass has made no progress for {self.silent_pass:.0f} s"
        if self.idle_dispatcher > _LONGEST_IDLE_DISPATCHER:
            return f"an app has waited {self.idle_dispatcher:.0f} s for the dispatcher, with every worker idle"
        if self.lease_loop > _MISSED_LEASE_DURATIONS * self.lease_duration:
            return f"the Lease loop has not run for {self.lease_loop:.0f} s"
        return ""


_current_pass: ContextVar[object] = ContextVar("current_pass", default=None)


class ActiveReconciles:
    """The passes under way. They are not counted by term: one that outlasts its Lease still holds up its app."""

    def __init__(self) -> None:
        self.last_began = uptime()
        self._progressed: dict[object, float] = {}

    def __len__(self) -> int:
        return len(self._progressed)

    @contextmanager
    def running(self) -> Iterator[None]:
        token = _current_pass.set(this := object())
        self._progressed[this] = self.last_began = uptime()
        try:
            yield
        finally:
            del self._progressed[this]
            _current_pass.reset(token)

    def note_request(self, method: str) -> None:
        """One that failed or timed out is progress too. A read is not: it may be of a watch that the pass started."""
        if method != "GET" and (this := _current_pass.get()) in self._progressed:
            self._progressed[this] = uptime()

    @property
    def longest_silence(self) -> float:
        return uptime() - min(self._progressed.values()) if self._progressed else 0


class Watched(NamedTuple):
    server: str
    kind: str
    store: Store[Any, Any]


class WatchLags:
    """A watch lags while its store has a change, from a reply or a direct read, that it has not delivered."""

    def __init__(self) -> None:
        self._awaited: dict[Store[Any, Any], tuple[int, float]] = {}  # a version, and since when
        self._searched: dict[Store[Any, Any], int] = {}  # the store's `newest` when it was last looked through

    def sample(self, watches: Iterable[Watched], now: float) -> None:
        before, self._awaited = self._awaited, {}
        searched, self._searched = self._searched, {}
        for *_, store in watches:
            if store in before and store.position < before[store][0]:
                self._awaited[store] = before[store]
            elif store.position < store.newest:
                self._searched[store] = store.newest
                if searched.get(store) != store.newest:
                    # `newest` alone proves nothing: a direct read raises it, though the kind may be quiet.
                    self._awaited[store] = max((record.version for _, record in store.items()), default=0), now

    def of(self, store: Store[Any, Any], now: float) -> float:
        version, since = self._awaited.get(store, (0, now))
        return now - since if store.position < version else 0


async def every_second(tick: Callable[[float], None]) -> NoReturn:
    """`tick` is told how late it is."""
    while True:
        due = uptime() + 1
        await anyio.sleep(1)
        tick(max(0, uptime() - due))
