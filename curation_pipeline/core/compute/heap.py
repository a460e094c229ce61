"""Keeping the memory that a CPU model frees for its next layer, or a loop for its next turn.

Left alone, glibc hands freed activations back to the system, and the next layer pays a page fault for every 4 KB.
"""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# The parameters of glibc's `mallopt`.
_M_TRIM_THRESHOLD = -1  # how much free memory the heap may hold before it gives some back
_M_MMAP_THRESHOLD = -3  # from which size a block is mapped by itself, and so given back as soon as it is freed
_M_MMAP_MAX = -4  # how many blocks may be mapped so

_MAX_BLOCK_BYTES_ON_HEAP = 32 << 20  # glibc's own ceiling, which it also reaches by itself
_MAX_FREE_BYTES_KEPT = 1 << 30
_USUAL_MAPPED_BLOCKS = 65_536  # glibc's default


@contextmanager
def keeping_freed_memory(*, of_any_size: bool = False) -> Iterator[None]:
    """Makes glibc keep up to 1 GiB of freed memory while the block lasts, and then gives it back to the system.

    Arrays of over 32 MiB are kept only with `of_any_size`, which suits work of a bounded size: they can leave large
    holes in the heap. It does nothing with other C libraries.
    """
    library, _ = platform.libc_ver()
    if library != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, _MAX_BLOCK_BYTES_ON_HEAP)
    libc.mallopt(_M_TRIM_THRESHOLD, _MAX_FREE_BYTES_KEPT)
    if of_any_size:
        libc.mallopt(_M_MMAP_MAX, 0)
    try:
        yield
    finally:
        libc.mallopt(_M_MMAP_MAX, _USUAL_MAPPED_BLOCKS)
        libc.mallopt(_M_TRIM_THRESHOLD, 2 * _MAX_BLOCK_BYTES_ON_HEAP)  # the ratio that glibc keeps by itself
        libc.malloc_trim(0)
