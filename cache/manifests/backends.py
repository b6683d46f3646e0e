"""Where the manifest cache keeps its encrypted entries: in Redis, or in memory."""

import math
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

import anyio
import structlog
from cachetools import LRUCache
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import RedisError, ResponseError

from cache.batches import Batches
from cache.manifests.sealing import BadEntryError

log = structlog.get_logger()

_EXPIRY_SECONDS = 24 * 3600
_CONNECTIONS = 64
_READS_IN_A_BATCH = 16


class BadRedisUrlError(ValueError):
    """Its text never repeats the URL, which may hold a password."""


class UnavailableError(Exception):
    """The backend did not do what was asked, or may not have."""


class MemoryBackend:
    def __init__(self, capacity: int) -> None:
        # The name and the bookkeeping weigh too.
        self._entries: LRUCache[str, bytes] = LRUCache(capacity, getsizeof=lambda entry: len(entry) + 300)

    async def get(self, name: str) -> bytes | None:
        return self._entries.get(name)

    async def set(self, name: str, entry: bytes) -> None:
        self._entries.pop(name, None)
        with suppress(ValueError):  # larger than the whole cache
            self._entries[name] = entry

    async def delete(self, name: str) -> None:
        self._entries.pop(name, None)

    async def aclose(self) -> None:
        pass


class RedisBackend:
    """Gives each command `deadline` seconds, and leaves Redis alone for `pause` seconds once one gets no answer."""

    def __init__(self, url: str, *, deadline: float, pause: float) -> None:
        self._redis = redis_client(url)
        self._deadline, self._pause = deadline, pause
        self._connections = anyio.Semaphore(_CONNECTIONS, fast_acquire=True)
        self._reads = Batches(self._read, size=_READS_IN_A_BATCH, at_once=_CONNECTIONS)
        self._paused_until = -math.inf
        self._complained_at = -math.inf

    async def get(self, name: str) -> bytes | None:
        entry = await self._reads.get(name)
        if isinstance(entry, ResponseError):
            raise BadEntryError("format")
        return entry if isinstance(entry, bytes) else None

    async def _read(self, names: Sequence[str]) -> dict[str, bytes | ResponseError | None]:
        """An error among the answers stands for a value of another type."""
        async with self._command():
            pipeline = self._redis.pipeline(transaction=False)
            for name in names:
                pipeline.get(name)
            replies = await pipeline.execute(raise_on_error=False)
            # With its traceback, an error would be in a cycle with all the replies.
            refusals = [str(reply.with_traceback(None)) for reply in replies if isinstance(reply, ResponseError)]
            if refusal := next((text for text in refusals if not text.startswith("WRONGTYPE")), None):
                raise ResponseError(refusal)
        return dict(zip(names, replies, strict=True))

    async def set(self, name: str, entry: bytes) -> None:
        async with self._command():
            await self._redis.set(name, entry, ex=_EXPIRY_SECONDS)

    async def delete(self, name: str) -> None:
        async with self._command():
            await self._redis.delete(name)

    async def aclose(self) -> None:
        await self._redis.aclose()

    @asynccontextmanager
    async def _command(self) -> AsyncIterator[None]:
        async with self._connections:
            if anyio.current_time() < self._paused_until:
                raise UnavailableError
            try:
                with anyio.fail_after(self._deadline):
                    yield
            except (RedisError, OSError) as error:
                # A refusal, such as that of a full Redis, is an answer: reads may still work.
                if not isinstance(error, ResponseError):
                    self._paused_until = anyio.current_time() + self._pause
                self._complain(error)
                raise UnavailableError from None

    def _complain(self, error: Exception) -> None:
        if anyio.current_time() - self._complained_at > 60:
            self._complained_at = anyio.current_time()
            log.warning("Redis failed; rendering without it", error=str(error) or "no answer in time")


def redis_client(url: str) -> Redis:
    try:
        parts = urlsplit(url)
        if parts.scheme != "unix" and not (parts.hostname and (parts.path.strip("/") or "0").isdigit()):
            raise ValueError
        # One more try, for a pooled connection that a restart of Redis has closed. The deadline is our own: the
        # client's would cost a task for each command.
        client = Redis.from_url(url, retry=Retry(NoBackoff(), 1, (RedisConnectionError,)), socket_timeout=None)
        pool = client.connection_pool
        pool.connection_class(**pool.connection_kwargs)  # refuses unknown options, without connecting
    except (ValueError, TypeError, RedisError):
        raise BadRedisUrlError(
            "the Redis URL is not valid: expected redis://[USER:PASSWORD@]HOST[:PORT][/DB], rediss://... or unix://PATH"
        ) from None
    return client
