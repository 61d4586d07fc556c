"""Whole-or-nothing writes, hashes, and the cache's folders."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from t2t.console import notice
from t2t.errors import UserError

MANIFEST = "manifest.json"


def cache_root() -> Path:
    return Path(os.environ.get("T2T_CACHE") or "~/.cache/t2t").expanduser().absolute()


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(*settings: Any) -> str:
    """A short name for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:20]


def write_bytes(path: Path, content: bytes) -> None:
    """The file takes the place of `path` only once it is whole."""
    if path.exists() and not path.is_file():  # A pipe or a device, such as /dev/stdout.
        path.write_bytes(content)
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    write_bytes(path, (json.dumps(content, indent=2, ensure_ascii=False) + "\n").encode())


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}.") from error


def check_writable(folder: Path, remedy: str, size: int = 0) -> None:
    """Fail now if `folder` could not be made or could not take `size` bytes. Creates nothing."""
    existing = next(path for path in [folder, *folder.absolute().parents] if path.exists())
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise UserError(f"Cannot write to {folder}: {error.strerror}.\n{remedy}") from error
    free = shutil.disk_usage(existing).free
    if free < size:
        raise UserError(
            f"{folder} needs {size / 1e9:,.2f} GB, but its disk has {free / 1e9:,.2f} GB free.\n"
            f"{remedy}"
        )


@contextmanager
def cache_lock(folder: Path) -> Iterator[None]:
    """Take turns at a folder of the cache. The system frees the lock of a killed process."""
    check_writable(folder.parent, "Set T2T_CACHE to a folder that you can write to.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder.with_name(folder.name + ".lock"))
    try:
        lock.acquire(timeout=0)
    except Timeout:
        notice(f"Waiting for another process that is making {folder}.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def cached(name: str, make: Callable[[Path], dict[str, Any]]) -> tuple[Path, dict[str, Any]]:
    """The cache's folder `name` and the facts that `make` returned when it filled it.

    The manifest is written last and lists every file's size, so an entry that was interrupted
    or truncated is made again.
    """
    folder = cache_root() / name
    if not is_cached(name):
        with cache_lock(folder):
            if not is_cached(name):
                _fill(folder, make)
    return folder, read_json(folder / MANIFEST)["facts"]


def is_cached(name: str) -> bool:
    try:
        sizes = read_json(cache_root() / name / MANIFEST)["sizes"]
        return all((cache_root() / name / file).stat().st_size == sizes[file] for file in sizes)
    except (OSError, UserError):
        return False


def _fill(folder: Path, make: Callable[[Path], dict[str, Any]]) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    try:
        facts = make(folder)
    except BaseException:
        shutil.rmtree(folder)
        raise
    sizes = {path.name: path.stat().st_size for path in folder.iterdir()}
    write_json(folder / MANIFEST, {"sizes": sizes, "facts": facts})
