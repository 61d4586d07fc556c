"""Downloading published files once, and verifying their checksums.

A download times out, is retried, and resumes where it stopped, even in a later process.
"""

import gzip
import hashlib
import re
import time
import zlib
from pathlib import Path

import requests
import urllib3

from t2t.errors import UserError
from t2t.runtime import files
from t2t.runtime.cache import cache_lock, cache_root
from t2t.runtime.console import notice, progress

TRIES = 5  # The most attempts in a row that download nothing new.
TIMEOUT_SECONDS, FIRST_WAIT_SECONDS = 60.0, 2.0
_PROBE_SECONDS = 10.0
_LEAST_BYTES = 2**20  # Fewer bytes than this within the timeout count as a stalled transfer.
_TEMPORARY_STATUSES = 408, 429  # HTTP statuses worth a retry, besides 5xx.


class DownloadError(UserError):
    """The download from this URL failed. A mirror may still have the file."""


class TooSlow(DownloadError):
    """The download works, but is slower than the caller's `least_speed`."""


class _Retry(Exception):
    """A server error that may be temporary, so the download is retried."""


def download(url: str, data_set: str, file: str, sha256: str | None) -> Path:
    """Download a small file into the cache, gunzip it if it is a .gz, and return its path.

    `sha256` is the checksum of the unpacked file. If it is None, the caller must verify the data.
    """
    path = cache_root() / "downloads" / data_set / file
    try:
        return fetch(url, path, sha256, unpack=url.endswith(".gz"))
    except DownloadError as error:
        advice = f"Run again, or download it by hand, unpack it and save it as {path}."
        raise DownloadError(f"{error}\n{advice}") from error


def check(content: bytes, sha256: str, origin: Path) -> None:
    """Refuse `content` unless its hash is `sha256`. `origin` is the file that it came from."""
    if hashlib.sha256(content).hexdigest() != sha256:
        raise UserError(f"{origin} does not hold the published data.\nDelete it, and run again.")


def fetch(
    url: str, path: Path, sha256: str | None, unpack: bool = False, least_speed: float = 0
) -> Path:
    """Download `url` to `path`, unless it is there already. With `unpack`, gunzip it.

    A transfer slower than `least_speed` bytes per second is abandoned, and can be resumed later.
    """
    unfinished = path.with_name(f"{path.name}.part")
    with cache_lock(path):
        if path.is_file():
            if not sha256 or sha256 == files.sha256(path):
                return path
            notice(f"{path} does not match its checksum, so it is downloaded again.")
        notice(f"Downloading {url}")
        for may_repeat in True, False:
            _transfer_with_retries(url, unfinished, least_speed)
            if not (damage := _unpack_and_verify(unfinished, sha256, unpack)):
                break
            unfinished.unlink()
            if not may_repeat:
                raise DownloadError(f"Could not download {url}: {damage}.")
            notice(f"{path.name}: {damage}. Trying again.")
        return unfinished.replace(path)


def probe(url: str) -> int | str:
    """Return the HTTP status of `url`, or the reason why the request failed. No body is read."""
    try:
        with requests.get(url, stream=True, timeout=_PROBE_SECONDS) as response:
            return response.status_code
    except requests.RequestException as error:
        return _cause(error, _PROBE_SECONDS)


def _transfer_with_retries(url: str, unfinished: Path, least_speed: float) -> None:
    failures, farthest = 0, _size(unfinished)
    while True:
        try:
            return _transfer(url, unfinished, least_speed)
        except (_Retry, requests.RequestException, urllib3.exceptions.HTTPError) as error:
            has_advanced = _size(unfinished) >= farthest + _LEAST_BYTES
            failures = 1 if has_advanced else failures + 1
            farthest = max(farthest, _size(unfinished))
            cause = _cause(error, TIMEOUT_SECONDS)
            if failures == TRIES:
                raise DownloadError(f"Could not download {url}: {cause}.") from error
            wait = FIRST_WAIT_SECONDS * 2 ** (failures - 1)
            notice(f"{unfinished.stem}: {cause}. Trying again in {wait:g} seconds.")
            time.sleep(wait)


def _transfer(url: str, unfinished: Path, least_speed: float) -> None:
    """Download the bytes that are still missing, or start again if the server cannot resume."""
    done = _size(unfinished)
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={done}-"} if done else {})
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
        status = response.status_code
        if status == 416 and done:  # The file is complete already.
            return
        if status not in (200, 206):
            cause = f"the server answered {status} {response.reason}".strip()
            if status >= 500 or status in _TEMPORARY_STATUSES:
                raise _Retry(cause)
            raise DownloadError(f"Could not download {url}: {cause}.")
        if status == 206:
            notice(f"Resuming after {done / 1e6:,.1f} MB.")
        done = done if status == 206 else 0
        length = response.raw.length_remaining
        megabytes = None if length is None else (done + length) // 10**6
        with (
            unfinished.open("ab" if done else "wb") as file,
            progress(f"Downloading {unfinished.stem}, MB", megabytes) as show,
        ):
            mark, marked_at = done, time.monotonic()
            while chunk := response.raw.read1(2**20):
                done += file.write(chunk)
                show(done // 10**6)
                if (seconds := time.monotonic() - marked_at) > TIMEOUT_SECONDS:
                    if done - mark < _LEAST_BYTES:
                        raise _Retry("the transfer has stalled")
                    if (speed := (done - mark) / seconds) < least_speed:
                        raise TooSlow(f"{url} comes at only {speed / 1e6:.2f} MB a second.")
                    mark, marked_at = done, time.monotonic()


def _unpack_and_verify(file: Path, sha256: str | None, is_gzip: bool) -> str | None:
    """Gunzip the file if `is_gzip`, and return why it is corrupt, or None if it is intact."""
    try:
        if is_gzip:
            file.write_bytes(gzip.decompress(file.read_bytes()))
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        return f"it arrived damaged ({error})"
    if sha256 and files.sha256(file) != sha256:
        return "what arrived does not match its checksum"
    return None


def _size(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0


def _cause(error: Exception, timeout: float) -> str:
    """Summarize a network error in a few words, as requests' message nests three exceptions."""
    if isinstance(error, requests.Timeout | urllib3.exceptions.TimeoutError):
        return f"the server was silent for {timeout:g} seconds"
    if isinstance(error, urllib3.exceptions.ProtocolError):
        return "the connection was cut"
    system_error = re.search(r"\[Errno -?\d+\] ([^'\"]+)", str(error))
    return f"the server cannot be reached ({system_error[1]})" if system_error else str(error)
