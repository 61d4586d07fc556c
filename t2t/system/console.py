"""Progress and notices, all on stderr, so that stdout holds results alone."""

import contextlib
import functools
import logging
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn


class _Stderr:
    """stderr without its errors, so that a closed terminal cannot keep a run from saving."""

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr, name)

    def write(self, text: str) -> None:
        with contextlib.suppress(OSError):
            sys.stderr.write(text)

    def flush(self) -> None:
        with contextlib.suppress(OSError):
            sys.stderr.flush()


_SECONDS_BETWEEN_LINES = 20
_stderr: Any = _Stderr()
_console = Console(file=_stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)
# Samples of a corpus pass through here, and must not be able to steer the terminal.
_VISIBLE = {code: f"\\x{code:02x}" for code in [*range(32), *range(127, 160)] if code != 10}


def visible(text: str) -> str:
    return text.translate(_VISIBLE)


logger = logging.getLogger("t2t")
logger.addFilter(lambda record: not _console.quiet)


def print_above_progress(text: str) -> None:
    _console.print(text)


def notice(text: str) -> None:
    logger.info("%s", visible(text), stacklevel=2)


def warn(text: str) -> None:
    logger.warning("%s", visible(text), stacklevel=2)


@functools.cache
def notice_once(text: str) -> None:
    """Print a notice only the first time, as for a corpus that is read several times."""
    notice(text)


@contextlib.contextmanager
def muted(is_muted: bool) -> Iterator[None]:
    before, _console.quiet = _console.quiet, is_muted
    try:
        yield
    finally:
        _console.quiet = before


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


@contextlib.contextmanager
def progress(label: str, total: int | None) -> Iterator[Callable[..., None]]:
    """Yield `show(done, detail)`: a bar on a terminal, elsewhere a plain line now and then."""
    bar = Progress(
        TextColumn(label, markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.description}", markup=False),
        console=_console,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
        refresh_per_second=2,
    )
    task = bar.add_task("", total=total)
    last_line = time.monotonic()

    def show(done: int, detail: str = "") -> None:
        nonlocal last_line
        if _console.is_terminal:
            bar.update(task, completed=done, description=detail)
        elif time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            notice(f"{label} {done:,}{f'/{total:,}' if total else ''} {detail}".rstrip())

    if _console.is_terminal and logger.isEnabledFor(logging.INFO):
        with bar:
            yield show
    else:
        yield show
