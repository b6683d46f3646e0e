"""The HTTP client that all sets share. It keeps to rate limits, and remembers ETags and the tokens of GitHub Apps."""

import math
import time
from collections.abc import Hashable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import NamedTuple, Self
from weakref import WeakValueDictionary

import anyio
from cachetools import LRUCache, TLRUCache

from reconciler.model.errors import RepositoryUnavailableError
from reconciler.sources.credentials import Credentials
from reconciler.sources.git.github_app import RENEW_EARLY
from reconciler.sources.options import MIB
from reconciler.sources.transport import Reply, Request, Transport, shown

MAX_BODY = 32 * MIB
_CACHE_SIZE = 16 * MIB
_ENTRY_SIZE = 1024  # about what the key and the headers of a cached reply take
_DEFAULT_WAIT = 60  # seconds, which GitHub asks for when it names no time
_LONGEST_WAIT = 3700  # no provider counts over more than an hour, so a longer wait is a wrong header


class RateLimitedError(RepositoryUnavailableError):
    """Its text holds no time, so that a status which shows it does not change with each attempt."""

    def __init__(self, server: str, retry_after: float) -> None:
        super().__init__(f"the rate limit of {server} is reached; nothing is sent to it until it allows more")
        self.retry_after = retry_after  # seconds


class AppToken(NamedTuple):
    value: str
    expires: float


class Http:
    """An async context manager. It opens nothing until the first request."""

    def __init__(self) -> None:
        self.replies: LRUCache[Hashable, Reply] = LRUCache(_CACHE_SIZE, lambda reply: len(reply.body) + _ENTRY_SIZE)
        self.app_tokens: TLRUCache[Hashable, AppToken] = TLRUCache(
            1024, ttu=lambda _key, token, _now: token.expires - RENEW_EARLY, timer=time.time
        )
        self._transport = Transport(Credentials)  # each request brings the certificates that it trusts
        self._limited_until: TLRUCache[Hashable, float] = TLRUCache(4096, ttu=lambda _key, until, _now: until)
        self._slots: WeakValueDictionary[Hashable, anyio.CapacityLimiter] = WeakValueDictionary()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        with anyio.move_on_after(5, shield=True):
            await self._transport.aclose()

    async def send(self, request: Request, account: str, *, at_once: int) -> Reply:
        """`account` stands for the credential: a server counts requests by it. `request.silence` limits the reply."""
        server = str(request.url.origin())
        key = server, account
        async with self._slots.setdefault(key, anyio.CapacityLimiter(at_once)):
            if until := self._limited_until.get(key):
                raise RateLimitedError(server, max(1, math.ceil(until - time.monotonic())))
            with anyio.move_on_after(request.silence) as deadline:
                reply = await self._transport.send(request._replace(is_api=True, compress=True))
            if deadline.cancelled_caught:
                raise RepositoryUnavailableError(f"{shown(request.url)} did not answer within {request.silence:g} s")
            is_refused = _is_rate_limited(reply)
            if is_refused or _is_used_up(reply.headers):
                wait = _seconds_to_wait(reply.headers)
                self._limited_until[key] = max(time.monotonic() + wait, self._limited_until.get(key, 0))
                if is_refused:
                    raise RateLimitedError(server, wait)
            return reply


def _is_rate_limited(reply: Reply) -> bool:
    if reply.status == HTTPStatus.FORBIDDEN:  # GitHub's secondary limits may show only in the message
        return "Retry-After" in reply.headers or _is_used_up(reply.headers) or b"rate limit" in reply.body.lower()
    if reply.status == HTTPStatus.SERVICE_UNAVAILABLE:
        return "Retry-After" in reply.headers
    return reply.status == HTTPStatus.TOO_MANY_REQUESTS


def _is_used_up(headers: Mapping[str, str]) -> bool:
    return _limit_header(headers, "Remaining") == "0"


def _limit_header(headers: Mapping[str, str], name: str) -> str:
    return headers.get(f"X-RateLimit-{name}") or headers.get(f"RateLimit-{name}", "")


def _seconds_to_wait(headers: Mapping[str, str]) -> float:
    now = _timestamp(headers.get("Date", "")) or time.time()  # the server's clock, since it set the times
    times = [headers.get("Retry-After", ""), _limit_header(headers, "Reset") if _is_used_up(headers) else ""]
    # A number is either seconds to wait or a Unix time, which is far larger.
    waits = [value - now if value > now / 2 else value for value in map(_timestamp, times) if value is not None]
    return min(max(*waits, 1), _LONGEST_WAIT) if waits else _DEFAULT_WAIT


def _timestamp(text: str) -> float | None:
    with suppress(ValueError, OverflowError):
        return float(text) if text.isdecimal() else parsedate_to_datetime(text).timestamp()
    return None
