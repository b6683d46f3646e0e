"""Keeps a long-lived process from holding on to memory that it has freed."""

import ctypes

_M_MMAP_THRESHOLD = -3
_LARGE = 128 * 1024


def return_large_blocks() -> None:
    """glibc raises this threshold by itself, after which pages, replies and TLS buffers leave holes in the heap."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, _LARGE)
