"""Gives memory back to the system, so that a daemon's size follows its work and not its age."""

import ctypes
import gc

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8
_LARGE_BLOCK = 128 * 1024


def share_one_heap() -> None:
    """Call this before any thread starts.

    glibc gives each thread a heap, and as it sees large blocks it lets each heap keep more that is free.
    Python's threads take turns anyway, so several heaps gain nothing, and each grows to its worst moment.
    """
    _glibc("mallopt", _M_ARENA_MAX, 1)
    _glibc("mallopt", _M_MMAP_THRESHOLD, _LARGE_BLOCK)


def release() -> None:
    """An HTTP exchange leaves a cycle that holds its whole prompt, and full collections are rare."""
    gc.collect()
    _glibc("malloc_trim", ctypes.c_size_t(0))


def _glibc(name: str, *arguments: object) -> None:
    """Other C libraries lack these calls, and the habit that they correct."""
    if function := getattr(ctypes.CDLL(None), name, None):
        function(*arguments)
