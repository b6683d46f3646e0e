"""Keeps costly requests from crowding out the controller, and one user's from crowding out another's."""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus

import anyio

from reconciler.web.common import HttpError


class Quota:
    """Up to `running` requests run, and the others wait. `in_all` and `per_user` count both."""

    def __init__(self, what: str, *, running: int, in_all: int, per_user: int, seconds: float | None) -> None:
        self._what = what
        self._running = anyio.Semaphore(running)
        self._in_all = in_all
        self._per_user = per_user
        self._seconds = seconds
        self._admitted: Counter[str] = Counter()

    @asynccontextmanager
    async def slot(self, user: str) -> AsyncIterator[None]:
        if self._admitted[user] >= self._per_user or self._admitted.total() >= self._in_all:
            raise HttpError(HTTPStatus.TOO_MANY_REQUESTS, f"too many {self._what} at once: try again in a moment")
        self._admitted[user] += 1
        try:
            with anyio.move_on_after(self._seconds) as deadline:
                async with self._running:
                    yield
        finally:
            self._admitted -= Counter([user])
        if deadline.cancelled_caught:
            raise HttpError(HTTPStatus.GATEWAY_TIMEOUT, f"{self._what} are given up after {self._seconds} s")
