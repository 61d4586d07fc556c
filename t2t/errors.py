"""The exceptions that end a command with a message, and are not bugs in t2t."""

from __future__ import annotations  # The set-up script imports this on Python 3.8.

from collections.abc import Iterator
from contextlib import contextmanager


class UserError(Exception):
    """A problem that the user can fix. The message says what is wrong, where, and what to do."""


class UnreadableFile(UserError):
    """A media file cannot be read. `line` is the number of the input line that holds its path."""

    def __init__(self, message: str, line: int = 0) -> None:
        super().__init__(message)
        self.line = line


class IncompleteOutputs(UserError):
    """Some of the input's media files could not be read, but all the others were processed.

    `outputs` has a line for each file. The lines of the `failures` are empty.
    """

    def __init__(self, outputs: list[str], failures: list[UnreadableFile]) -> None:
        super().__init__(outputs, failures)
        self.outputs, self.failures = outputs, failures

    def __str__(self) -> str:
        summary = f"{len(self.failures):,} of {len(self.outputs):,} files could not be read."
        return "\n".join([f"{summary} Their outputs are empty.", *map(str, self.failures)])


class Stopped(SystemExit):
    """A signal stopped the command cleanly. The exit status is 128 plus the signal's number."""


def install_hint(extra: str) -> str:
    return f'In a clone of t2t, run make setup EXTRAS={extra}, or pip install ".[{extra}]".'


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn an `ImportError` in the block into a `UserError` that says how to install `extra`."""
    try:
        yield
    except ImportError as error:
        message = f"{purpose} needs the extra {extra} ({error}).\n{install_hint(extra)}"
        raise UserError(message) from error
