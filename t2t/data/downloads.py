"""A published file, fetched once and held to its checksum."""

import gzip
import hashlib
import io
import logging
import os
import zlib
from pathlib import Path
from typing import Any

import pooch

from t2t.cache import cache_lock, cache_root
from t2t.console import notice
from t2t.errors import UserError

RETRIES = 2


def download(url: str, data_set: str, file: str, sha256: str | None) -> Path:
    """The checksum is that of the unpacked file. A caller without one checks what it takes out."""
    folder = cache_root() / "downloads" / data_set
    pooch.get_logger().setLevel(logging.WARNING)
    known = {"registry": {file: sha256}, "urls": {file: url}}
    downloads = pooch.create(folder, "", retry_if_failed=RETRIES, **known)
    try:
        with cache_lock(folder):
            return Path(downloads.fetch(file, downloader=_unpack))
    except (OSError, ValueError) as error:
        raise UserError(
            f"Could not download {url}: {error}\n"
            f"Run again, or download it by hand, unpack it and save it as {folder / file}."
        ) from error


def check(content: bytes, sha256: str, origin: Path) -> None:
    if hashlib.sha256(content).hexdigest() != sha256:
        raise UserError(f"{origin} does not hold the published data.\nDelete it, and run again.")


def _unpack(url: str, destination: str | os.PathLike[str], downloads: Any, **_: Any) -> None:
    notice(f"Downloading {url}")
    packed = io.BytesIO()
    pooch.HTTPDownloader(timeout=60)(url, packed, downloads)
    unpack = gzip.decompress if url.endswith(".gz") else bytes
    try:
        Path(destination).write_bytes(unpack(packed.getvalue()))
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"it arrived damaged ({error}).") from error  # Which pooch retries.
