"""The exceptions that end a command with a message, and are not bugs in t2t."""

from __future__ import annotations  # The set-up script imports this on Python 3.8.

from collections.abc import Iterator
from contextlib import contextmanager


class UserError(Exception):
    """Something that the user can mend. The message says what is wrong, where, and what to do."""


class Stopped(SystemExit):
    """A signal ended the work in good order. The status is the shell's: 128 plus the signal."""


def install_hint(extra: str) -> str:
    return f'In a clone of t2t, run make setup EXTRAS={extra}, or pip install ".[{extra}]".'


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Around the import of an optional library: turn its absence into the command to install it."""
    try:
        yield
    except ImportError as error:
        message = f"{purpose} needs the extra {extra} ({error}).\n{install_hint(extra)}"
        raise UserError(message) from error
