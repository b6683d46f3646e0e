"""Keeps a store current: a paged list, then a watch from its version, for as long as it runs.

A server that was restored from a backup accepts a watch from a version that it has not reached, and then says nothing.
So a watch that broke is resumed only if the server has not been out of touch for long enough to restart.
"""

import math
import random
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any, Generic, NoReturn, Protocol

import anyio
import structlog

from cache.store import REWOUND, K, R, Store, Unknown

log = structlog.get_logger()

_FIRST_DELAY = 0.05
_LONGEST_DELAY = 5.0
_LONGEST_DELAY_IF_REFUSED = 30.0
_POLL_INTERVAL = 10.0  # for a kind that cannot be watched
_SHORTEST_RESTART = 1.0
_SOUND_WATCH = 1.0  # a watch that ends sooner than this, having said nothing new, counts as a failure


@dataclass(frozen=True)
class Page(Generic[K, R]):
    items: Sequence[tuple[K, R]]
    version: int  # 0 if the server gives none
    next_token: str = ""

    def version_after(self, heard_of: int) -> int:
        """A list without a version is as new as its items, and as all that was known when it began."""
        return self.version or max([heard_of, *(record.version for _, record in self.items)])


@dataclass(frozen=True)
class Changed(Generic[K, R]):
    key: K
    record: R


@dataclass(frozen=True)
class Removed(Generic[K]):
    key: K
    version: int


@dataclass(frozen=True)
class Bookmark:
    version: int


class ListWatchError(Exception):
    def __init__(self, message: str, *, transient: bool, status: int = 0) -> None:
        super().__init__(message)
        self.transient = transient
        self.status = status  # of the server's answer, if there was one


class ExpiredError(ListWatchError):
    """The server no longer has the version to go on from."""

    def __init__(self, message: str) -> None:
        super().__init__(message, transient=True)


class UnwatchableError(ListWatchError):
    def __init__(self) -> None:
        super().__init__("it can only be listed", transient=False)


@dataclass
class History:
    """Shared by the informers of one server. If one finds that it was restored, all list again."""

    restores: int = 0
    stores: set[Store[Any, Any]] = field(default_factory=set)


class ListerWatcher(Protocol[K, R]):
    """One resource type on a server. It raises ListWatchError, also when a connection goes silent."""

    @property
    def history(self) -> History: ...

    async def page(self, token: str) -> Page[K, R]:
        """A page of a consistent list. An empty token starts one."""

    def watch(
        self, version: int
    ) -> AbstractAsyncContextManager[AsyncIterator[Changed[K, R] | Removed[K] | Bookmark]]: ...


class Informer(Generic[K, R]):
    """`on_state(error)` is called whenever the store's doubt has changed. What cannot be watched is polled.

    A passing fault puts the store in doubt at once, but is reported as lasting only after `grace_period` seconds.
    """

    def __init__(
        self,
        name: str,
        feed: ListerWatcher[K, R],
        store: Store[K, R],
        on_state: Callable[[ListWatchError | None], None] = lambda _: None,
        *,
        grace_period: float = 30,
    ) -> None:
        self._name = name
        self._feed = feed
        self._store = store
        self._on_state = on_state
        self._grace_period = grace_period
        self._must_list = True
        self._heard_at = -math.inf
        self._restores = feed.history.restores  # as of the last list
        self._has_versions = True
        self._failing_since: float | None = None
        self._warned = False
        self._delay = 0.0

    async def run(self) -> NoReturn:
        self._feed.history.stores.add(self._store)
        try:
            await self._keep_current()
        finally:
            self._feed.history.stores.discard(self._store)

    async def _keep_current(self) -> NoReturn:
        while True:
            longest = _LONGEST_DELAY
            try:
                await self._list_and_watch()
            except UnwatchableError:
                self._must_list = True
                self._recover()
                await anyio.sleep(_POLL_INTERVAL)
            except ExpiredError:
                self._must_list = True
                self._set_doubt(
                    Unknown("its watch expired, and it is being listed again", self._is_past_grace_period())
                )
            except ListWatchError as error:
                self._fail(error)
                longest = _LONGEST_DELAY if error.transient else _LONGEST_DELAY_IF_REFUSED
            except Exception as error:
                log.exception("an informer crashed", watch=self._name)
                self._fail(ListWatchError(f"internal error ({type(error).__name__})", transient=False))
            await anyio.sleep(self._delay * random.uniform(0.5, 1))
            self._delay = min(longest, max(_FIRST_DELAY, self._delay * 2))

    async def _list_and_watch(self) -> None:
        may_have_restarted = self._store.doubt and anyio.current_time() - self._heard_at > _SHORTEST_RESTART
        if self._must_list or may_have_restarted:
            await self._list()
        if not self._has_versions:
            raise UnwatchableError
        with anyio.CancelScope() as scope:
            self._store.on_rewind = scope.cancel
            await self._watch()
        if scope.cancel_called:
            raise ExpiredError(REWOUND.reason)

    async def _list(self) -> None:
        heard_of = self._store.newest
        page = await self._feed.page("")
        listed, self._has_versions = dict(page.items), bool(page.version)
        version = page.version_after(heard_of)
        while page.next_token:
            page = await self._feed.page(page.next_token)
            listed.update(page.items)
            version = version if self._has_versions else page.version_after(version)
        if rewound := self._store.is_rewound(listed.items(), version, heard_of):
            self._report_restore()
        self._restores, had_doubt = self._feed.history.restores, self._store.doubt
        self._store.replace(listed, version, rewound=rewound)
        self._must_list = False
        if had_doubt:
            self._on_state(None)

    def _report_restore(self) -> None:
        history = self._feed.history
        if self._restores == history.restores:
            log.warning("the server's versions went back, so the caches start anew", watch=self._name)
            history.restores += 1
            for store in history.stores - {self._store}:
                store.suspect_rewind()

    async def _watch(self) -> None:
        started = anyio.current_time()
        try:
            async with self._feed.watch(self._store.position) as events:
                self._heard_at = anyio.current_time()
                self._set_doubt(None)
                async for event in events:
                    self._heard_at = anyio.current_time()
                    position = self._store.position
                    self._take(event)
                    if self._store.position > position:
                        self._recover()
        finally:
            if anyio.current_time() - started >= _SOUND_WATCH and self._store.doubt is None:
                self._recover()

    def _take(self, event: Changed[K, R] | Removed[K] | Bookmark) -> None:
        if isinstance(event, Changed):
            self._store.put(event.key, event.record)
            self._store.advance(event.record.version)
            return
        self._store.advance(event.version)
        if isinstance(event, Removed):
            self._store.remove(event.key, event.version)

    def _recover(self) -> None:
        self._failing_since = None
        self._warned = False
        self._delay = 0

    def _is_past_grace_period(self) -> bool:
        """Called for each failure. The first one starts the count."""
        now = anyio.current_time()
        if self._failing_since is None:
            self._failing_since = now
        return now - self._failing_since >= self._grace_period

    def _fail(self, error: ListWatchError) -> None:
        if not self._warned:
            self._warned = True
            log.warning("watch failed", watch=self._name, error=str(error))
        lasting = self._is_past_grace_period() or not error.transient
        # While a kind is refused or gone, what it held may change beyond what a watch can replay.
        self._must_list = self._must_list or not error.transient
        self._set_doubt(Unknown(str(error), lasting), error)

    def _set_doubt(self, doubt: Unknown | None, error: ListWatchError | None = None) -> None:
        if doubt != self._store.doubt:
            self._store.doubt = doubt
            self._on_state(error)
