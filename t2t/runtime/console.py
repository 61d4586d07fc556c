"""Progress bars, notices and warnings. They go to stderr, so that stdout holds only results."""

import contextlib
import functools
import html
import logging
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn


class _Stderr:
    """Wraps stderr and ignores write errors, so that a run still saves if its terminal closes."""

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr, name)

    def write(self, text: str) -> None:
        with contextlib.suppress(OSError):
            sys.stderr.write(text)

    def flush(self) -> None:
        with contextlib.suppress(OSError):
            sys.stderr.flush()


_SECONDS_BETWEEN_LINES, _SECONDS_BETWEEN_BARS = 20, 0.5
_stderr: Any = _Stderr()
_console = Console(
    file=_stderr, force_jupyter=False, markup=False, emoji=False, highlight=False, soft_wrap=True
)
# Notices quote lines of corpora, whose control characters must not reach the terminal.
_ESCAPED_CONTROLS = {
    code: f"\\x{code:02x}" for code in [*range(32), *range(127, 160)] if code != 10
}
logger = logging.getLogger("t2t")
logger.addFilter(lambda record: not _console.quiet)


def visible(text: str) -> str:
    """Return `text` with every control character except the newline written as an escape."""
    return text.translate(_ESCAPED_CONTROLS)


def print_above_progress(text: str) -> None:
    _console.print(text)


def notice(text: str) -> None:
    logger.info("%s", visible(text), stacklevel=2)


def warn(text: str) -> None:
    logger.warning("%s", visible(text), stacklevel=2)


@functools.cache
def notice_once(text: str) -> None:
    """Print `text` as a notice, unless this process has printed the same text this way before."""
    notice(text)


@contextlib.contextmanager
def muted(is_muted: bool) -> Iterator[None]:
    """Hide notices, warnings and progress bars inside the block, if `is_muted`."""
    before, _console.quiet = _console.quiet, is_muted
    try:
        yield
    finally:
        _console.quiet = before


def duration(seconds: float) -> str:
    """Format a number of seconds as hours:minutes:seconds."""
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


@contextlib.contextmanager
def progress(label: str, total: int | None) -> Iterator[Callable[..., None]]:
    """Yield a function `show(done, detail)` that reports progress.

    It draws a bar in a terminal or a notebook. Anywhere else it logs a line every 20 seconds.
    """
    if _is_in_a_notebook() and logger.isEnabledFor(logging.INFO) and not _console.quiet:
        with _notebook_bar(label, total) as show_in_cell:
            yield show_in_cell
        return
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


def _is_in_a_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return getattr(shell, "kernel", None) is not None


@contextlib.contextmanager
def _notebook_bar(label: str, total: int | None) -> Iterator[Callable[..., None]]:
    """Yield `show(done, detail)`, which draws an HTML progress bar. Rich's bar needs ipywidgets."""
    display = sys.modules["IPython"].display
    output: Any = None
    drawn = time.monotonic()

    def show(done: int, detail: str = "") -> None:
        nonlocal output, drawn
        if time.monotonic() - drawn < _SECONDS_BETWEEN_BARS:
            return
        drawn, count = time.monotonic(), f"{done:,}{f'/{total:,}' if total else ''} {detail}"
        bar = f'<progress value="{done}" max="{total}"></progress>' if total else ""
        line = display.HTML(f"{html.escape(label)} {bar} {html.escape(count)}")
        if output is None:
            output = display.display(line, display_id=True)
        else:
            output.update(line)

    try:
        yield show
    finally:
        if output is not None:
            output.update(display.HTML(""))
