"""Files on a disk or in Cloud Storage: whole-or-nothing writes, hashes, and checks for room."""

import contextlib
import hashlib
import json
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, cast

import psutil
from upath import UPath

from t2t.errors import UserError

MANIFEST = "manifest.json"


def locate(name: str | os.PathLike[str]) -> Path:
    """A local path, or for gs://... an object that answers the same calls."""
    if in_cloud := re.fullmatch(r"gs:/+(.+?)/*", str(name)):  # pathlib drops one of the slashes.
        os.environ.setdefault("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")  # The tested client.
        # Other processes write there too, so listings must not be remembered.
        return cast(Path, UPath(f"gs://{in_cloud[1]}", cache_timeout=0, use_listings_cache=False))
    return Path(name).expanduser()


def is_cloud(path: Path) -> bool:
    return str(path).startswith("gs://")


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(*settings: Any) -> str:
    """A short name for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:20]


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A local file that takes the place of `path` only once it is whole."""
    if path.exists() and not path.is_file():  # A pipe, or /dev/stdout.
        with path.open("wb") as file:
            yield file
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    """Whole or not at all, as an upload is anyway."""
    if is_cloud(path):
        path.write_bytes(content)
        return
    with replacing(path) as file:
        file.write(content)


def write_json(path: Path, content: Any) -> None:
    write_bytes(path, (json.dumps(content, indent=2, ensure_ascii=False) + "\n").encode())


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}.") from error


def copy(source: Path, destination: Path) -> None:
    if not is_cloud(destination):
        destination.parent.mkdir(parents=True, exist_ok=True)
    with source.open("rb") as reader, destination.open("wb") as writer:
        shutil.copyfileobj(reader, writer, 2**24)


def remove_tree(folder: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        UPath(folder).fs.rm(str(folder), recursive=True)


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def nearest_existing(folder: Path) -> Path:
    return next(path for path in [folder, *folder.absolute().parents] if path.exists())


def free_bytes(folder: Path) -> int:
    return shutil.disk_usage(nearest_existing(folder)).free


def check_writable(folder: Path, remedy: str, size: int = 0) -> None:
    """Fail now if `folder` could not be made or could not take `size` bytes. Leaves nothing."""
    try:
        if is_cloud(folder):
            probe = folder / f".t2t-{uuid.uuid4().hex}"
            probe.write_bytes(b"")
            probe.unlink()
            return
        tempfile.TemporaryFile(dir=nearest_existing(folder)).close()
    except Exception as error:  # Cloud Storage's client has kinds of its own.
        cause = getattr(error, "strerror", None) or repr(error)
        raise UserError(f"Cannot write to {folder}: {cause}.\n{remedy}") from error
    if (free := free_bytes(folder)) < size:
        raise UserError(
            f"{folder} needs {size / 1e9:,.2f} GB, but its disk has {free / 1e9:,.2f} GB free.\n"
            f"{remedy}"
        )


def check_new_folder(output: Path) -> None:
    if output.is_file() or any(output.glob("*")):
        raise UserError(f"{output} exists already. Give --output a new folder.")
    check_writable(output, "Choose another --output.")


def check_memory(work: str, size: float, remedy: str) -> None:
    if (free := psutil.virtual_memory().available) < size:
        raise UserError(
            f"{work} needs {size / 1e9:,.1f} GB of memory, but {free / 1e9:,.1f} GB are free.\n"
            f"{remedy}"
        )
