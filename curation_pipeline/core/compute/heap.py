"""Keeping a CPU model's freed activations for its next layer.

Left alone, glibc hands them back to the system, and the next layer pays a page fault for every 4 KB of them.
"""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # mallopt's parameters
_LARGEST_ON_HEAP = 32 << 20  # glibc's own ceiling, which it also reaches by itself
_KEPT = 1 << 30


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Does nothing with other C libraries."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_THRESHOLD, _LARGEST_ON_HEAP)
    libc.mallopt(_TRIM_THRESHOLD, _KEPT)
    try:
        yield
    finally:
        libc.mallopt(_TRIM_THRESHOLD, 2 * _LARGEST_ON_HEAP)
        libc.malloc_trim(0)
