"""Locks, appending and local copies for Cloud Storage, which lacks what a disk offers."""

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
_STREAMS = 8


@contextlib.contextmanager
def lease(file: Path) -> Iterator[None]:
    """Lock `file` by rewriting it regularly, or raise `TimeoutError` if another process holds it.

    A lock file that stops changing belongs to a killed process, and is taken over. The machines'
    clocks need not agree.
    """
    if (seen := _read(file)) is not None:
        notice(f"{file} exists. Watching it for {LEASE_SECONDS:.0f} seconds for a sign of life.")
        deadline = time.monotonic() + LEASE_SECONDS
        while time.monotonic() < deadline and (now := _read(file)) is not None:
            if now != seen:
                raise TimeoutError
            time.sleep(RENEW_SECONDS / 5)
    token = uuid.uuid4().hex
    file.write_text(token)
    time.sleep(RENEW_SECONDS / 5)  # If two processes start at once, the later writer wins.
    if _read(file) != token:
        raise TimeoutError

    def renew() -> None:
        if not (_read(file) or token).startswith(token):
            print(f"Error: Another process has taken over {file.parent}.", file=sys.stderr)
            os._exit(2)
        file.write_text(f"{token} {time.time()}")

    try:
        with _repeating(renew, RENEW_SECONDS):
            yield
    finally:
        file.unlink(missing_ok=True)


@contextlib.contextmanager
def appendable(folder: Path) -> Iterator[tuple[Path, Callable[[], None]]]:
    """Yield a local stand-in for `folder`, and a function that uploads its changes."""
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
            with _repeating(upload, UPLOAD_SECONDS):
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
    """Yield a local folder to write in. If `folder` is in a bucket, it is uploaded at the end."""
    with _on_disk(folder) as local:
        yield local
        if local is not folder:
            _copy_tree(local, folder)


@contextlib.contextmanager
def _on_disk(folder: Path) -> Iterator[Path]:
    """Yield the folder itself, or for a folder in a bucket an empty temporary one."""
    if not is_cloud(folder):
        yield folder
        return
    with tempfile.TemporaryDirectory(prefix="t2t-") as name:
        yield Path(name)


def _copy_tree(source: Path, destination: Path) -> None:
    """Copy a folder from one listing, because a bucket's `is_file` returns False on any error."""
    root = universal(source)
    names = [name.removeprefix(root.path).lstrip("/") for name in root.fs.find(root.path)]
    names = [name for name in names if name and not name.endswith("/")]  # Not folders' markers.
    with ThreadPoolExecutor(_STREAMS) as streams:
        list(streams.map(lambda name: copy(source / name, destination / name), names))


def _read(file: Path) -> str | None:
    with contextlib.suppress(FileNotFoundError):
        return file.read_text()
    return None


@contextlib.contextmanager
def _repeating(action: Callable[[], None], seconds: float) -> Iterator[None]:
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(seconds):
            try:
                action()
            except Exception as error:  # An outage that lasts ends the run at its next save.
                warn(f"Cloud Storage did not answer ({error!r}). Trying again.")

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
