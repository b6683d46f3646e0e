"""The manifest cache: returns an entry only if it passes every check."""

from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import TypeVar

import anyio
import structlog
from anyio import to_thread
from cachetools import LRUCache

from cache.manifests.backends import Backend, MemoryBackend, RedisBackend, UnavailableError
from cache.manifests.sealing import BadEntryError, Sealer

log = structlog.get_logger()

T = TypeVar("T")

_INLINE_BYTES = 64 * 1024  # below this, a thread costs more than the work


@dataclass
class CacheStats:
    hits: int = 0
    misses: int = 0
    stored: int = 0
    unavailable: int = 0  # commands that Redis refused, did not answer, or was spared
    dropped: Counter[str] = field(default_factory=Counter)  # empty, truncated, format, authentication, count, doubted
    commands: Counter[tuple[str, bool]] = field(default_factory=Counter)  # by name, and whether it failed


class ManifestCache:
    """No method raises because of the backend or of what it holds."""

    def __init__(self, backend: Backend, secret: bytes) -> None:
        self.stats = CacheStats()
        self._backend = backend
        self._sealer = Sealer(secret)
        # Keys whose entry must go, but may have outlived an outage.
        self._tombstones: LRUCache[str, bool] = LRUCache(50_000)

    async def get(self, key: str) -> tuple[bytes, ...] | None:
        manifests = None
        try:
            manifests = await self._read(key)
        except UnavailableError:
            self.stats.unavailable += 1
        except BadEntryError as error:
            log.warning("Dropped a manifest cache entry that failed its check", reason=error.reason)
            self.stats.dropped[error.reason] += 1
            await self.delete(key)
        if manifests:
            self.stats.hits += 1
        else:
            self.stats.misses += 1
        return manifests

    async def put(self, key: str, manifests: Sequence[bytes]) -> None:
        if not manifests:
            return
        if sum(map(len, manifests)) < _INLINE_BYTES:
            entry = self._sealer.seal(key, manifests)
        else:
            entry = await to_thread.run_sync(self._sealer.seal, key, manifests)
        try:
            await self._counted("set", self._backend.set(self._sealer.name(key), entry))
        except UnavailableError:
            self.stats.unavailable += 1
        else:
            self.stats.stored += 1
            self._tombstones.pop(key, None)

    async def distrust(self, key: str) -> None:
        self.stats.dropped["doubted"] += 1
        await self.delete(key)

    async def delete(self, key: str) -> None:
        """This process never returns the entry again, even if Redis is down now and comes back with it."""
        self._tombstones[key] = True
        try:
            await self._counted("del", self._backend.delete(self._sealer.name(key)))
        except UnavailableError:
            self.stats.unavailable += 1
        else:
            self._tombstones.pop(key, None)

    async def _counted(self, name: str, command: Awaitable[T]) -> T:
        try:
            reply = await command
        except UnavailableError:
            self.stats.commands[name, True] += 1
            raise
        self.stats.commands[name, False] += 1
        return reply

    async def _read(self, key: str) -> tuple[bytes, ...] | None:
        if self._tombstones.get(key):
            await self.delete(key)
            return None
        entry = await self._counted("get", self._backend.get(self._sealer.name(key)))
        if entry is None:
            return None
        if len(entry) < _INLINE_BYTES:
            return self._sealer.unseal(key, entry)
        return await to_thread.run_sync(self._sealer.unseal, key, entry)


@asynccontextmanager
async def open_manifest_cache(
    redis_url: str | None, key: bytes, *, memory_bytes: int = 32 << 20, deadline: float = 2, pause: float = 5
) -> AsyncIterator[ManifestCache]:
    """`key` is the secret that replicas share. Redis need not be up. Raises BadRedisUrlError."""
    backend = RedisBackend(redis_url, deadline=deadline, pause=pause) if redis_url else MemoryBackend(memory_bytes)
    try:
        yield ManifestCache(backend, key)
    finally:
        with anyio.move_on_after(deadline, shield=True):
            await backend.aclose()
