"""Rendered manifests by key, in Redis or in memory. Losing an entry costs a render and nothing else."""

from cache.manifests.backends import BadRedisUrlError
from cache.manifests.sealing import CachedRender
from cache.manifests.store import ManifestCache, open_manifest_cache

__all__ = ["BadRedisUrlError", "CachedRender", "ManifestCache", "open_manifest_cache"]
