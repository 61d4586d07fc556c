"""Substitutes for the disk features that Cloud Storage lacks: locks, appending, and local paths."""

import contextlib
import os
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from t2t.runtime.console import notice, warn
from t2t.runtime.files import copy, is_cloud, universal

RENEW_SECONDS, LEASE_SECONDS, UPLOAD_SECONDS = 5.0, 30.0, 30.0
_PARALLEL_COPIES = 8


@contextlib.contextmanager
def lease(file: Path) -> Iterator[None]:
    """Lock `file` by rewriting it regularly, or raise `TimeoutError` if another process holds it.

    A lock file that stops changing belongs to a killed process, and is taken over. The machines'
    clocks need not agree.
    """
    if (seen := _read_if_exists(file)) is not None:
        notice(f"{file} exists. Waiting {LEASE_SECONDS:.0f} seconds to see whether it is in use.")
        deadline = time.monotonic() + LEASE_SECONDS
        while time.monotonic() < deadline and (now := _read_if_exists(file)) is not None:
            if now != seen:
                raise TimeoutError
            time.sleep(RENEW_SECONDS / 5)
    token = uuid.uuid4().hex
    file.write_text(token)
    time.sleep(RENEW_SECONDS / 5)  # If two processes start at once, the later writer wins.
    if _read_if_exists(file) != token:
        raise TimeoutError

    def renew() -> None:
        if not (_read_if_exists(file) or token).startswith(token):
            print(f"Error: Another process has taken over {file.parent}.", file=sys.stderr)
            os._exit(2)
        file.write_text(f"{token} {time.time()}")

    try:
        with _repeating_in_background(renew, RENEW_SECONDS):
            yield
    finally:
        file.unlink(missing_ok=True)


@contextlib.contextmanager
def appendable(folder: Path) -> Iterator[tuple[Path, Callable[[], None]]]:
    """Yield a local folder for files that grow, and a function that uploads them to `folder`.

    They are also uploaded regularly, and at the end. A `folder` on a disk is yielded as it is.
    """
    if not is_cloud(folder):
        yield folder, lambda: None
        return
    with tempfile.TemporaryDirectory(prefix="t2t-") as name:
        sent: dict[Path, bytes] = {}
        one_at_a_time = threading.Lock()

        def upload() -> None:
            with one_at_a_time:
                for path in filter(Path.is_file, Path(name).rglob("[!.]*")):
                    if (content := path.read_bytes()) != sent.get(path):
                        (folder / str(path.relative_to(name))).write_bytes(content)
                        sent[path] = content

        try:
            with _repeating_in_background(upload, UPLOAD_SECONDS):
                yield Path(name), upload
        finally:
            upload()


@contextlib.contextmanager
def local_copy(folder: Path) -> Iterator[Path]:
    """Yield `folder` if it is local, or else a temporary local copy of it.

    This is for libraries that cannot read Cloud Storage.
    """
    with _on_disk(folder) as local:
        if local is not folder:
            _copy_tree(folder, local)
        yield local


@contextlib.contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yield `folder` if it is local, or else a temporary folder to upload to it after the block."""
    with _on_disk(folder) as local:
        yield local
        if local is not folder:
            _copy_tree(local, folder)


@contextlib.contextmanager
def _on_disk(folder: Path) -> Iterator[Path]:
    """Yield `folder` if it is local, or an empty temporary folder if it is in Cloud Storage."""
    if not is_cloud(folder):
        yield folder
        return
    with tempfile.TemporaryDirectory(prefix="t2t-") as name:
        yield Path(name)


def _copy_tree(source: Path, destination: Path) -> None:
    """Copy a folder's files in parallel, to or from Cloud Storage.

    One listing finds the files, because in a bucket `is_file` returns False on any error.
    """
    root = universal(source)
    names = [name.removeprefix(root.path).lstrip("/") for name in root.fs.find(root.path)]
    names = [name for name in names if name and not name.endswith("/")]  # Skip folder markers.
    with ThreadPoolExecutor(_PARALLEL_COPIES) as workers:
        list(workers.map(lambda name: copy(source / name, destination / name), names))


def _read_if_exists(file: Path) -> str | None:
    with contextlib.suppress(FileNotFoundError):
        return file.read_text()
    return None


@contextlib.contextmanager
def _repeating_in_background(action: Callable[[], None], seconds: float) -> Iterator[None]:
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(seconds):
            try:
                action()
            except Exception as error:
                # Only warn: if the outage lasts, saving the next checkpoint fails and ends the run.
                warn(f"Cloud Storage did not answer ({error!r}). Trying again.")

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
