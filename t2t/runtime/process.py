"""State that belongs to the whole process: environment variables, garbage collection and malloc.

The `t2t` command may change these for good. The library restores whatever it changes, because the
process belongs to the user's program.
"""

import atexit
import contextlib
import ctypes
import gc
import os
import sys
import time
from collections.abc import Iterator

from t2t.errors import UserError

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3  # From glibc's malloc.h.
# About when the command started, since it imports this module before any of the model's code.
STARTED = time.time()
_is_a_command = False


def become_a_command() -> None:
    """Record that this process is the `t2t` command, and tune its garbage collection."""
    global _is_a_command
    _is_a_command = True
    gc.set_threshold(50_000)  # Importing and tracing make millions of objects, and little garbage.
    atexit.register(gc.freeze)  # This skips the slow, final collection when Python exits.


def is_a_command() -> bool:
    """Whether this process is the `t2t` command, and not a user's program that may patch t2t."""
    return _is_a_command


@contextlib.contextmanager
def without_garbage_collection() -> Iterator[None]:
    """Pause garbage collection in the block to speed up loading, but only in the `t2t` command."""
    if _is_a_command:
        gc.disable()
    try:
        yield
    finally:
        if _is_a_command:
            gc.freeze()
            gc.enable()


def keep_freed_memory() -> None:
    """Tune glibc's malloc to keep freed memory, so that each step of a model can reuse it.

    This does nothing outside the `t2t` command.
    """
    if not _is_a_command:
        return
    with contextlib.suppress(AttributeError, OSError):  # The C library is not glibc.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TOP_PAD, 64 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)


def release_freed_memory() -> None:
    """Give the memory that glibc's malloc has kept for reuse back to the operating system."""
    with contextlib.suppress(AttributeError, OSError):  # The C library is not glibc.
        ctypes.CDLL(None).malloc_trim(0)


@contextlib.contextmanager
def environment(**variables: str) -> Iterator[None]:
    """Set these environment variables inside the block, and restore their values after it."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextlib.contextmanager
def without_module(name: str) -> Iterator[None]:
    """Make the module `name` look uninstalled inside the block, but only in the `t2t` command."""
    hides = _is_a_command and name not in sys.modules
    if hides:
        sys.modules[name] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        if hides:
            del sys.modules[name]


def environment_defaults(**variables: str) -> contextlib.AbstractContextManager[None]:
    """Like `environment`, but a variable that the user has set stays as it is."""
    return environment(**{name: x for name, x in variables.items() if name not in os.environ})


def seconds_from(name: str, default: int) -> int:
    """The positive number of seconds in the environment variable `name`, or else `default`."""
    text = os.environ.get(name) or str(default)
    if not text.isdecimal() or not int(text):
        raise UserError(f"{name} is {text!r}, and should be a whole number of seconds.")
    return int(text)


def keep_from_tensorflow() -> None:
    """Stop `etils.epath` from importing TensorFlow. It chooses its backend once, on first use.

    Orbax, TFDS and JAX's compilation cache all reach their files through that library.
    """
    from etils import epath

    with environment_defaults(EPATH_USE_TF="0"):
        epath.Path(".").exists()
