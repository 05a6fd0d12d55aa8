"""Configuration of glibc's allocator, which otherwise returns freed memory to the system."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # From malloc.h.
_KEPT_BYTES = 2**28


def keep_freed_memory() -> None:
    """Without this, page faults for each step's Jacobian take a fifth of the time."""
    if platform.libc_ver()[0] == "glibc":
        library = ctypes.CDLL(None)
        library.mallopt(_MMAP_THRESHOLD, _KEPT_BYTES // 4)
        library.mallopt(_ARENA_MAX, 1)  # A solver's thread reuses that memory too.
        library.mallopt(_TRIM_THRESHOLD, _KEPT_BYTES)
