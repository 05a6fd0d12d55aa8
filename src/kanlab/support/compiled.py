"""Compilation of numba kernels, with a cache that processes share safely."""

import inspect
import os
import tempfile
import time
from collections.abc import Callable
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

from filelock import FileLock
from numba import config, njit
from numba.core import event
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic

# Kernels allocate nothing, so reference counting is disabled.
_OPTIONS: Any = {"fastmath": {"contract"}, "error_model": "numpy", "_nrt": False}
_OPTIONS["no_cfunc_wrapper"] = True  # Unused wrappers take a third of the compilation time.
inline: Any = njit(forceinline=True, **_OPTIONS | {"no_cpython_wrapper": True})
"""Decorates a helper that only kernels can call."""


@cache
def _get_temporary_directory() -> Path:
    """A directory that only this user can write, since numba runs the code in its cache."""
    directory = Path(tempfile.gettempdir(), f"kanlab-{os.getuid()}")
    directory.mkdir(mode=0o700, exist_ok=True)
    status = directory.lstat()
    if status.st_uid == os.getuid() and not status.st_mode & 0o022:
        return directory
    return Path(tempfile.mkdtemp(prefix="kanlab-"))


def _hash_sources(function: Callable[..., Any]) -> bytes:
    """A digest of the function's file and of the files of the compiled helpers that it imports."""
    values = function.__globals__.values()
    helpers = [value for value in values if isinstance(value, Dispatcher | _Intrinsic)]
    paths = sorted({Path(inspect.getfile(inspect.unwrap(f))) for f in (function, *helpers)})
    return sha256(b"".join(map(Path.read_bytes, paths))).digest()


def kernel(function: Callable[..., Any]) -> Any:
    compile_function: Any = njit(cache=True, nogil=True, **_OPTIONS)
    try:
        compiled = compile_function(function)
    except RuntimeError:  # Neither the package's directory nor the home directory is writable.
        config.CACHE_DIR = str(_get_temporary_directory())  # type: ignore[attr-defined]
        compiled = compile_function(function)
    # numba checks only the kernel's own file, so it would reuse the code of an outdated helper.
    compiled._cache._cache_file._source_stamp = _hash_sources(function)
    return compiled


class _CacheLock(event.Listener):
    """Holds a file lock while numba compiles or reads its cache.

    Two processes that write to the cache at once can corrupt its index.
    """

    def __init__(self) -> None:
        self.seconds, self.depth = 0.0, 0

    def on_start(self, _: Any) -> None:
        self.depth += 1
        if self.depth == 1:  # A kernel's helpers are compiled inside it.
            self.seconds -= time.perf_counter()
            # A new lock each time, since a forked process cannot use its parent's.
            self.lock = FileLock(_get_temporary_directory() / "numba.lock")
            self.lock.acquire()

    def on_end(self, _: Any) -> None:
        self.depth -= 1
        if not self.depth:
            self.lock.release()
            self.seconds += time.perf_counter()


event.register("numba:compiler_lock", _CACHE_LOCK := _CacheLock())


def read_training_clock() -> float:
    """Seconds on a monotonic clock that excludes the compilation of kernels."""
    return time.perf_counter() - _CACHE_LOCK.seconds
