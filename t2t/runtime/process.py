"""Settings for the whole process, which the `t2t` command makes and the library never does."""

import atexit
import contextlib
import ctypes
import gc
import time
from collections.abc import Iterator

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3  # From glibc's malloc.h.
STARTED = time.time()  # A command imports this module before any of the model's.
_is_a_command = False


def become_a_command() -> None:
    global _is_a_command
    _is_a_command = True
    gc.set_threshold(50_000)  # Importing and tracing make millions of objects, and little garbage.
    atexit.register(gc.freeze)  # Python then does not search them all once more as it ends.


def is_a_command() -> bool:
    """Whether t2t is the program, so that no other code can have changed its functions."""
    return _is_a_command


@contextlib.contextmanager
def without_garbage_collection() -> Iterator[None]:
    """For a command's imports and loading, whose objects all stay."""
    if _is_a_command:
        gc.disable()
    try:
        yield
    finally:
        if _is_a_command:
            gc.freeze()
            gc.enable()


def keep_freed_memory() -> None:
    """Have glibc reuse the megabytes that each step of a search frees, and not map them anew."""
    with contextlib.suppress(AttributeError, OSError):  # It is another C library.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TOP_PAD, 64 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
