"""Files on a disk or in Cloud Storage: atomic writes, hashes, and checks for free space."""

import contextlib
import errno
import functools
import hashlib
import importlib
import json
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, cast

from typing_extensions import TypeIs

from t2t.errors import UserError
from t2t.runtime.process import environment_defaults

MANIFEST = "manifest.json"
FULL_DISK = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
_LARGE_FILE_BYTES = 50_000_000


def locate(name: str | os.PathLike[str]) -> Path:
    """Return a `Path` for a local name, or a `UPath` (same interface) for a gs:// address."""
    if in_cloud := re.fullmatch(r"gs:/+(.+?)/*", str(name)):  # pathlib drops one of the slashes.
        # t2t is tested with the standard client of gcsfs, and not with its experimental one.
        with environment_defaults(GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false"):
            importlib.import_module("gcsfs")
        # Other processes write to the bucket too, so its listings must not be cached.
        return cast(
            Path, universal(f"gs://{in_cloud[1]}", cache_timeout=0, use_listings_cache=False)
        )
    if scheme := re.match(r"([a-z][a-z\d+]+):/", str(name)):
        raise UserError(
            f"{name} is an address with {scheme[1]}://, and t2t takes only local paths and gs://."
        )
    if "\0" in str(name):
        raise UserError(f"{str(name)!r} is not a path: it holds a null character.")
    return Path(os.path.expanduser(name))  # noqa: PTH111  pathlib raises for an unknown ~user.


def universal(path: object, **options: Any) -> Any:
    """Return `path` as a `UPath`, whose `fs` is an fsspec file system. The slow import is lazy."""
    return importlib.import_module("upath").UPath(path, **options)


def is_path(value: object) -> TypeIs[str | os.PathLike[str]]:
    """Whether `value` is a string, an `os.PathLike`, or a `UPath` (which is not `os.PathLike`)."""
    return isinstance(value, str | os.PathLike) or hasattr(value, "storage_options")


def is_cloud(path: Path) -> bool:
    return str(path).startswith("gs://")


def sha256(path: Path) -> str:
    """Return a file's SHA-256. The hash of a large local file is cached until the file changes."""
    if is_cloud(path) or (status := path.stat()).st_size < _LARGE_FILE_BYTES:
        return _sha256.__wrapped__(path)
    return _sha256(path, status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns)


@functools.lru_cache(maxsize=256)
def _sha256(path: Path, *version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(*settings: object) -> str:
    """Return a 20-digit hexadecimal hash of `settings`, which must be serializable as JSON."""
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:20]


@contextlib.contextmanager
def naming_a_full_disk(path: object) -> Iterator[None]:
    """Add `path` to a full-disk `OSError`, which the system raises without a file name."""
    try:
        yield
    except OSError as error:
        if error.errno in FULL_DISK:
            error.filename = str(path)
        raise


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file that atomically replaces `path` on success, keeping the old mode."""
    with naming_a_full_disk(path):
        if path.exists() and not path.is_file():  # A pipe or a device.
            with path.open("wb") as file:
                yield file
            return
        path = path.resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".t2t-{uuid.uuid4().hex}.partial")
        try:
            partial.touch(0o600 if path.exists() else 0o666, exist_ok=False)
            with partial.open("wb") as file:
                if path.exists():
                    _copy_permissions(path, partial)
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def _copy_permissions(old: Path, new: Path) -> None:
    for owner in (-1, old.stat().st_gid), (old.stat().st_uid, -1):
        with contextlib.suppress(OSError):  # Only root may change a file's owner.
            os.chown(new, *owner)
    with contextlib.suppress(PermissionError):  # Some file systems have no permissions.
        shutil.copystat(old, new)  # The mode, and any access control list.
        os.utime(new)


def write_bytes(path: Path, content: bytes) -> None:
    """Write a file completely or not at all."""
    if is_cloud(path):
        path.write_bytes(content)
        return
    with replacing(path) as file:
        file.write(content)


def write_json(path: Path, content: object) -> None:
    write_bytes(path, json_line(content, indent=2).encode() + b"\n")


def json_line(content: object, indent: int | None = None) -> str:
    """Return `content` as JSON with Unicode unescaped. Only lone surrogates are escaped.

    Those stand for the bytes of a file name that are not UTF-8.
    """
    text = json.dumps(content, indent=indent, ensure_ascii=False)
    return text.encode(errors="backslashreplace").decode()


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is damaged: {error}.") from error


def copy(source: Path, destination: Path) -> None:
    writing = destination.open("wb") if is_cloud(destination) else replacing(destination)
    with source.open("rb") as reader, writing as writer:
        shutil.copyfileobj(reader, writer, 2**24)


def remove_tree(folder: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        universal(folder).fs.rm(str(folder), recursive=True)


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def nearest_existing(folder: Path) -> Path:
    """Return `folder` if it exists, or else its nearest ancestor that exists."""
    return next(path for path in [folder, *folder.absolute().parents] if path.exists())


def free_bytes(folder: Path) -> int:
    return shutil.disk_usage(nearest_existing(folder)).free


def check_writable(folder: Path, remedy: str, size: int = 0) -> None:
    """Raise a `UserError` unless `folder` can be created and has room for `size` bytes."""
    try:
        if is_cloud(folder):
            probe = folder / f".t2t-{uuid.uuid4().hex}"
            probe.write_bytes(b"")
            probe.unlink()
            return
        tempfile.TemporaryFile(dir=nearest_existing(folder)).close()
    except Exception as error:  # Cloud Storage's client raises exceptions of its own.
        cause = getattr(error, "strerror", None) or repr(error)
        raise UserError(f"Cannot write to {folder}: {cause}.\n{remedy}") from error
    if (free := free_bytes(folder)) < size:
        raise UserError(
            f"{folder} needs {size / 1e9:,.2f} GB, but its disk has {free / 1e9:,.2f} GB free.\n"
            f"{remedy}"
        )
