"""A file, perhaps compressed, as bytes, text or lines, within the limits on size."""

import codecs
import io
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path, PurePath
from typing import Any, Literal

from xopen import xopen

from t2t.data.text import normalise
from t2t.errors import UserError
from t2t.runtime import outputs
from t2t.runtime.files import is_cloud

LONGEST_LINE = 10_000_000  # In characters. So too for a cell, a segment or a record.
DEEPEST = 256  # Levels of JSON; libxml2 has the same limit for XML.
_ANY_SIZE, _MOST_GROWTH = 100_000_000, 500  # Text is packed to a third, and XML to a twentieth.
_CHUNK = 2**20
_PACKED: dict[str, Literal["gz", "bz2", "xz", "zst"]] = {
    ".gz": "gz",
    ".tgz": "gz",
    ".bz2": "bz2",
    ".xz": "xz",
    ".zst": "zst",
}


def plain_name(path: PurePath) -> str:
    """The file's name without a compression suffix: `a.csv` for `a.csv.gz`."""
    return path.stem if path.suffix.lower() in _PACKED else path.name


def ending(path: PurePath) -> str:
    """The file's lower-case suffix, ignoring compression: `.csv` for `a.CSV.gz`."""
    return PurePath(plain_name(path)).suffix.lower()


def check_growth(path: Path, packed: int, unpacked: int) -> None:
    if unpacked > max(_ANY_SIZE, _MOST_GROWTH * packed):
        raise UserError(
            f"{path} unpacks to more than {_ANY_SIZE // 10**6} MB and {_MOST_GROWTH} times its "
            "size, as no real text does.\nIf you trust it, unpack it yourself."
        )


class _Unpacked(io.RawIOBase):
    def __init__(self, path: Path, packed: Any) -> None:
        self._path, self._packed, self._size = path, packed, 0
        self._file: Any = xopen(packed, "rb", threads=0, format=_PACKED[path.suffix.lower()])

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            count = self._file.readinto(buffer)
        except Exception as error:  # Each codec raises exceptions of its own.
            raise UserError(f"{self._path} cannot be unpacked: {error}.") from error
        self._size += count
        check_growth(self._path, self._packed.tell(), self._size)
        return count


@contextmanager
def open_bytes(path: Path) -> Iterator[Any]:
    with path.open("rb") as file:
        if plain_name(path) == path.name:
            yield io.BufferedReader(file, _CHUNK) if is_cloud(path) else file
            return
        # Parsing is far slower than unpacking, so a bomb is looked for first.
        trial = _Unpacked(path, file)
        while file.tell() * _MOST_GROWTH < 10 * _ANY_SIZE and trial.read(_CHUNK):
            pass
    with path.open("rb") as file:
        yield io.BufferedReader(_Unpacked(path, file), _CHUNK)


@contextmanager
def open_output(path: Path | None) -> Iterator[Any]:
    """Open a file for writing, compressed if its ending says so. Without a path, it is stdout."""
    with outputs.open_file(path) as file:
        if path is None or plain_name(path) == path.name:
            yield file
            return
        with xopen(file, "wb", threads=0, format=_PACKED[path.suffix.lower()]) as packed:
            yield packed


@contextmanager
def open_seekable(path: Path) -> Iterator[Any]:
    """Open a file for a format that is read from its end, copying it first if it cannot seek."""
    with open_bytes(path) as file:
        if file.seekable():
            yield file
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(file, copy)
            copy.seek(0)
            yield copy


def decode(file: Any, name: object, encoding: str | None) -> Iterator[str]:
    """The text, as it arrives, without a byte-order mark."""
    decoder, lines, is_first = _decoder(encoding or "utf-8"), 0, True
    while True:
        chunk = file.read1(_CHUNK)
        try:
            text = decoder.decode(chunk, final=not chunk)
        except UnicodeError as error:
            before = getattr(error, "object", b"")[: getattr(error, "start", 0)]
            lines += before.decode(encoding or "utf-8", "replace").count("\n")
            raise _undecodable(name, lines + 1, encoding) from error
        if is_first and text:
            text, is_first = text.removeprefix("\ufeff"), False
            if 3 * text[:60].count("\0") > len(text[:60]):  # UTF-16 can pass for UTF-8.
                raise _undecodable(name, 1, encoding)
        lines += text.count("\n")
        yield text
        if not chunk:
            return


def read_available_lines(file: Any, name: object, encoding: str | None) -> Iterator[list[str]]:
    """Yield lists of the lines that have arrived so far. From a terminal, that is one at a time.

    Only LF ends a line, as WMT has CR, U+0085 and U+2028 inside lines. CR does in a file without
    LF.
    """
    count, rest, ending = 0, "", "\n"
    for text in decode(file, name, encoding):
        rest += text
        if not count and len(rest) > LONGEST_LINE and "\n" not in rest:
            ending = "\r"
        *lines, rest = rest.replace(f"{ending}\ufeff", ending).split(ending)  # Joined files' marks.
        if max(len(rest), len(lines[0]) if lines else 0) > LONGEST_LINE:
            raise too_long(name, count + 1)
        if lines:
            count += len(lines)
            yield [lines[0].removeprefix("\ufeff"), *lines[1:]]
    if rest:
        yield [rest] if count else rest.removesuffix("\r").split("\r")


def raw_lines(path: Path, encoding: str | None) -> Iterator[str]:
    with open_bytes(path) as file:
        yield from chain.from_iterable(read_available_lines(file, path, encoding))


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    return map(normalise, raw_lines(path, encoding))


def too_long(name: object, line: int) -> UserError:
    return UserError(
        f"{name}, line {line:,}: a line or record has more than {LONGEST_LINE:,} characters, "
        "which is the limit.\nBreak it up."
    )


def _decoder(encoding: str) -> codecs.IncrementalDecoder:
    try:
        "".encode(encoding)  # Refuses codecs such as zip, which are not for text.
        return codecs.getincrementaldecoder(encoding)()
    except (LookupError, ValueError) as error:
        raise UserError(
            f"{encoding} is not an encoding. Some that are: utf-8, utf-16, cp1252, shift_jis."
        ) from error


def _undecodable(name: object, line: int, encoding: str | None) -> UserError:
    return UserError(
        f"{name}, line {line:,} is not {encoding or 'UTF-8'}.\n"
        "Save it as UTF-8, or name its encoding with --encoding (in a config, the corpus's "
        "`encoding`): cp1252 or utf-16, say."
    )
