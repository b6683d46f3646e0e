"""Keeps JSON compressed, in a fraction of the memory that dicts would take."""

import msgspec
import zstandard

_compressor = zstandard.ZstdCompressor(level=1)


def pack(raw: bytes | msgspec.Raw) -> bytes:
    return bytes(memoryview(_compressor.compress(memoryview(raw))))  # the copy drops the unused part of the buffer


def unpack(packed: bytes) -> bytes:
    """Threads call it too, so it shares no decompressor."""
    return zstandard.decompress(packed)
