"""Keeps a long-lived process from holding on to memory that it has freed."""

import ctypes

_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8
_LARGE = 128 * 1024


def keep_heap_compact() -> None:
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        # glibc raises this threshold by itself, after which pages, replies and TLS buffers leave holes in the heap.
        mallopt(_M_MMAP_THRESHOLD, _LARGE)
        mallopt(_M_ARENA_MAX, 1)  # under Python's lock, a heap for each thread buys no speed
