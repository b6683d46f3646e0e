"""Rendered manifests by key, in Redis or in memory. Losing an entry costs a render and nothing else."""

from cache.manifests.backends import BadRedisUrlError
from cache.manifests.store import CacheStats, ManifestCache, open_manifest_cache

__all__ = ["BadRedisUrlError", "CacheStats", "ManifestCache", "open_manifest_cache"]
