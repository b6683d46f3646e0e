"""The manifest cache: keeps renders, and returns one only if it passes every check.

A render with no objects is neither stored nor returned, since a wrong one would prune a whole app. An entry that is
damaged, or a Redis that is down, is a miss.
"""

from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field

import anyio
import structlog
from anyio import to_thread
from cachetools import LRUCache

from cache.manifests.backends import MemoryBackend, RedisBackend, UnavailableError
from cache.manifests.sealing import BadEntryError, CachedRender, Sealer

log = structlog.get_logger()

_INLINE_BYTES = 64 * 1024  # below this, a thread costs more than the work


@dataclass
class CacheStats:
    hits: int = 0
    misses: int = 0
    stored: int = 0
    dropped: Counter[str] = field(default_factory=Counter)  # empty, truncated, format, authentication, count, doubted
    commands: Counter[tuple[str, bool]] = field(default_factory=Counter)  # by name, and whether it failed


class ManifestCache:
    """No method raises because of the backend or of what it holds."""

    def __init__(self, backend: MemoryBackend | RedisBackend, secret: bytes) -> None:
        self.stats = CacheStats()
        self._backend = backend
        self._sealer = Sealer(secret)
        # Keys whose entry must go, but may have outlived an outage.
        self._tombstones: LRUCache[str, bool] = LRUCache(50_000)

    async def get(self, key: str) -> CachedRender | None:
        render = None
        try:
            render = await self._read(key)
        except BadEntryError as error:
            log.warning("Dropped a manifest cache entry that failed its check", reason=str(error))
            self.stats.dropped[str(error)] += 1
            await self.delete(key)
        if render:
            self.stats.hits += 1
        else:
            self.stats.misses += 1
        return render

    async def put(self, key: str, render: CachedRender) -> None:
        if not render.manifests:
            return
        if sum(map(len, render.manifests)) < _INLINE_BYTES:
            entry = self._sealer.seal(key, render)
        else:
            entry = await to_thread.run_sync(self._sealer.seal, key, render)
        with self._command("set"):
            await self._backend.set(self._sealer.name(key), entry)
            self.stats.stored += 1
            self._tombstones.pop(key, None)

    async def distrust(self, key: str) -> None:
        self.stats.dropped["doubted"] += 1
        await self.delete(key)

    async def delete(self, key: str) -> None:
        """This process never returns the entry again, even if Redis is down now and comes back with it."""
        self._tombstones[key] = True
        with self._command("del"):
            await self._backend.delete(self._sealer.name(key))
            self._tombstones.pop(key, None)

    @contextmanager
    def _command(self, name: str) -> Iterator[None]:
        """Counts one command to the backend. If that is unavailable, the rest of the block is skipped."""
        try:
            yield
        except UnavailableError:
            self.stats.commands[name, True] += 1
        else:
            self.stats.commands[name, False] += 1

    async def _read(self, key: str) -> CachedRender | None:
        if self._tombstones.get(key):
            await self.delete(key)
            return None
        entry = None
        with self._command("get"):
            entry = await self._backend.get(self._sealer.name(key))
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
