"""Writing a command's results to its --output, without destroying the user's files.

- A file that the user names is replaced, unless it is an input or belongs to a model or a run.
- In a folder that the user names, t2t replaces only what it wrote and nobody has edited since.
- A model goes into a new or empty folder.

A result appears only when it is complete, on a disk or in Cloud Storage.
"""

import contextlib
import hashlib
import os
import re
import shutil
import signal
import stat
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import FrameType
from typing import BinaryIO

from t2t.errors import Stopped, UserError
from t2t.runtime.cloud import staged
from t2t.runtime.files import (
    check_writable,
    fingerprint,
    is_cloud,
    naming_a_full_disk,
    replacing,
    sha256,
    write_bytes,
)

# For each result that t2t writes, this subfolder gets a receipt: an empty file that is named by a
# hash of the result. A single list would lose entries when a sweep's jobs write at the same time.
RECEIPTS = ".t2t-written"
_CHOOSE_ANOTHER = "Choose another --output."
_DESCRIPTOR = re.compile(r"(?:/proc/\d+(?:/task/\d+)?|/dev)/fd/(\d+)")
# Maps the file that marks a run or model folder to a regex of the names to protect in that folder.
_PROTECTED_NAMES = {
    "run.json": r"config\.yaml|run\.json|metrics\.jsonl|tokenizer|checkpoints|model|frozen|corpora",
    "config.json": r"(.*_)?config\.json|.*\.(safetensors|bin|spm|model)(\.index\.json)?|tokenizer"
    r"|(tokenizer|.*vocab|.*vocabulary|added_tokens|special_tokens_map)\.json",
}


def check_file(output: Path | None, *inputs: Path | None) -> None:
    """Raise a `UserError`, before any work is done, if `output` cannot or must not be written.

    An `output` of None means stdout, and an input of None means stdin.
    """
    descriptor = _descriptor(output) if output else None
    written = _stat_regular_file(output, sys.stdout)
    for source in inputs:
        read = _stat_regular_file(source, sys.stdin)
        is_same_object = output is not None and is_cloud(output) and output == source
        if is_same_object or (read and written and os.path.samestat(read, written)):
            name = output or "The output"
            raise UserError(
                f"{name} is also the input, which would be lost. Write to another file."
            )
    if output is None or descriptor is not None:
        return
    if output.is_dir():
        raise UserError(f"{output} is a folder. Give --output the name of a file.")
    if owner := _owning_model_or_run(output):
        raise UserError(f"{output} is part of the model or run in {owner}. {_CHOOSE_ANOTHER}")
    if written and not os.access(output, os.W_OK):
        raise UserError(f"{output} is read-only. {_CHOOSE_ANOTHER}")
    if written or not output.exists():
        check_writable(output.parent, _CHOOSE_ANOTHER)


@contextlib.contextmanager
def open_file(output: Path | None) -> Iterator[BinaryIO]:
    """Open `output` for writing, or stdout if it is None. Call `check_file` on it first."""
    with _cleaning_up_on_signals(), naming_a_full_disk(output or "The standard output"):
        if output is None:
            yield sys.stdout.buffer
        elif (descriptor := _descriptor(output)) is not None:
            # Opening /dev/stdout again would erase the file that the shell is appending to.
            with os.fdopen(os.dup(descriptor), "wb") as file:
                yield file
        else:
            with staged(output.parent) as folder, replacing(folder / output.name) as file:
                yield file


def check_folder(folder: Path, names: Iterable[str]) -> None:
    """Raise a `UserError` if writing `names` in `folder` would replace a user's file or edits."""
    check_writable(folder, _CHOOSE_ANOTHER)
    for path in (folder / name for name in names):
        if path.exists() and not is_result(path):
            raise UserError(
                f"{path} would be replaced, but t2t did not write it, or it has been edited since."
                "\nMove it away, or choose another folder with --output."
            )


def write_in(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write `files` (name to content) into `folder` in order. Refuse to replace a user's file."""
    check_folder(folder, files)
    with _cleaning_up_on_signals():
        for name, content in files.items():
            write_receipt(folder / name, hashlib.sha256(content).hexdigest())
            write_bytes(folder / name, content)


def write_receipt(path: Path, digest: str) -> None:
    """Record that t2t wrote `path` with the SHA-256 `digest`, so that t2t may replace it later."""
    write_bytes(_receipt(path, digest), b"")


def is_result(path: Path) -> bool:
    """Whether `write_in` wrote this file, and nobody has edited it since."""
    has_receipts = path.is_file() and (path.parent / RECEIPTS).exists()
    return has_receipts and _receipt(path, sha256(path)).exists()


def check_new_folder(output: Path) -> None:
    if output.is_file() or any(output.glob("*")):
        raise UserError(f"{output} exists already. Give --output a new folder.")
    check_writable(output, _CHOOSE_ANOTHER)


@contextlib.contextmanager
def new_folder(output: Path) -> Iterator[Path]:
    """Yield a temporary local folder, and move its content to `output` if the block succeeds."""
    check_new_folder(output)
    with _cleaning_up_on_signals(), staged(output) as local:
        is_new = not local.exists()
        local.mkdir(parents=True, exist_ok=True)
        try:
            with tempfile.TemporaryDirectory(prefix=".t2t-", dir=local) as unfinished:
                with naming_a_full_disk(output):
                    yield Path(unfinished)
                # config.json moves last, because a folder counts as a model once it has one.
                for path in sorted(
                    Path(unfinished).iterdir(), key=lambda p: p.name in _PROTECTED_NAMES
                ):
                    path.rename(local / path.name)
        except BaseException:
            if is_new:
                shutil.rmtree(local, ignore_errors=True)
            raise


def _receipt(path: Path, digest: str) -> Path:
    return path.parent / RECEIPTS / fingerprint(path.name, digest)


def _stat_regular_file(path: Path | None, stream: object) -> os.stat_result | None:
    """Stat `path`, or `stream` if `path` is None. Return None unless it is a regular file."""
    try:
        status = os.stat(str(path) if path else stream.fileno())  # type: ignore[attr-defined]  # noqa: PTH116
    except (AttributeError, OSError, ValueError):
        return None
    return status if stat.S_ISREG(status.st_mode) else None


def _descriptor(path: Path) -> int | None:
    """Return the file descriptor that a path such as /dev/stdout or /dev/fd/3 names, or None."""
    for _ in range(0 if is_cloud(path) else 8):
        path = path.parent.resolve() / path.name
        if match := _DESCRIPTOR.fullmatch(str(path)):
            return int(match[1])
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


def _owning_model_or_run(path: Path) -> Path | None:
    """Return the run or model folder that the existing file `path` belongs to, or None."""
    for spelling in (path.absolute(), path.resolve()) if path.exists() else ():
        for part, folder in zip([spelling, *spelling.parents], spelling.parents, strict=False):
            for marker, names in _PROTECTED_NAMES.items():
                if re.fullmatch(names, part.name) and (folder / marker).is_file():
                    return folder
    return None


@contextlib.contextmanager
def _cleaning_up_on_signals() -> Iterator[None]:
    """Turn SIGTERM and SIGHUP into an exception, so that unfinished files are removed."""

    def stop(number: int, frame: FrameType | None) -> None:
        raise Stopped(128 + number)

    is_main = threading.current_thread() is threading.main_thread()
    signals = (signal.SIGTERM, signal.SIGHUP) if is_main else ()
    unhandled = [number for number in signals if signal.getsignal(number) == signal.SIG_DFL]
    for number in unhandled:
        signal.signal(number, stop)
    try:
        yield
    finally:
        for number in unhandled:
            signal.signal(number, signal.SIG_DFL)
