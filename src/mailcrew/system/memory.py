"""Returns freed memory to the system, so that a daemon does not grow over time."""

import ctypes
import gc

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8
_LARGE_BLOCK = 128 * 1024


def share_one_heap() -> None:
    """Call this before any thread starts.

    glibc gives each thread a heap, and keeps more free memory in each after large allocations.
    Only one Python thread runs at a time, so several heaps gain nothing, and each stays at its peak size.
    """
    _glibc("mallopt", _M_ARENA_MAX, 1)
    _glibc("mallopt", _M_MMAP_THRESHOLD, _LARGE_BLOCK)


def release() -> None:
    """An HTTP exchange leaves a cycle that holds its whole prompt, and full collections are rare."""
    gc.collect()
    _glibc("malloc_trim", ctypes.c_size_t(0))


def _glibc(name: str, *arguments: object) -> None:
    """Does nothing with other C libraries, which neither have nor need these calls."""
    if function := getattr(ctypes.CDLL(None), name, None):
        function(*arguments)
