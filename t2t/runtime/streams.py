"""Opening a file, which may be compressed, as bytes, text or lines, within the limits on size.

`decode` is the one place where a user's bytes become text. It detects nothing: text is UTF-8, with
or without a byte-order mark, unless the user names another encoding.
"""

import codecs
import io
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path, PurePath
from typing import Any, BinaryIO, Literal

from t2t.errors import UserError
from t2t.runtime import outputs
from t2t.runtime.files import is_cloud

LONGEST_LINE = 10_000_000  # In characters. The limit is the same for a cell or a record.
# A file is refused as a decompression bomb if it unpacks to more than `_ANY_SIZE` bytes and to more
# than `_MOST_GROWTH` times its size. Ordinary text grows about 3 times, and XML 20 times.
_ANY_SIZE, _MOST_GROWTH = 100_000_000, 500
_CHUNK = 2**20
_COMPRESSIONS: dict[str, Literal["gz", "bz2", "xz", "zst"]] = {
    ".gz": "gz",
    ".tgz": "gz",
    ".bz2": "bz2",
    ".xz": "xz",
    ".zst": "zst",
}
# Encodings that are refused: Punycode (also used by IDNA) takes quadratic time, and the escape
# codecs can produce lone surrogates.
_NOT_FOR_FILES = "idna", "punycode", "raw-unicode-escape", "unicode-escape"
_NAME_THE_ENCODING = (
    "Save it as UTF-8, or name its encoding with --encoding (in a config, the corpus's "
    "`encoding`): cp1252 or utf-16, say."
)


def decode(
    file: Any, name: object, encoding: str | None, advice: str = _NAME_THE_ENCODING
) -> Iterator[str]:
    """Yield the text of a binary file as it arrives, without a byte-order mark at its start.

    Bytes that are not in the encoding raise an error with `name`, the line's number and `advice`.
    """
    codec, line = codec_of(encoding or "utf-8"), 1
    try:
        for text in codecs.iterdecode(iter(partial(file.read1, _CHUNK), b""), codec):
            # Refuse text that starts with many NULs. It is UTF-16 without a byte-order mark, which
            # can decode as UTF-8 with no error.
            if line == 1 and 3 * text[:60].count("\0") > len(text[:60]):
                raise UnicodeError
            line += text.count("\n")
            yield text
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            line += error.object[: error.start].decode(codec, "replace").count("\n")
        raise UserError(f"{name}, line {line:,} is not {encoding or 'UTF-8'}.\n{advice}") from error


def decode_text(
    content: bytes, name: object, encoding: str | None = None, advice: str = _NAME_THE_ENCODING
) -> str:
    """Decode a whole file's bytes to text with `decode`, leaving its line endings unchanged."""
    return "".join(decode(io.BytesIO(content), name, encoding, advice))


def encode_like(text: str, original: bytes) -> bytes:
    """Encode `text` as UTF-8, with a byte-order mark if the `original` bytes start with UTF-8's."""
    return text.encode("utf-8-sig" if original.startswith(codecs.BOM_UTF8) else "utf-8")


def read_available_lines(
    file: Any, name: object, encoding: str | None, advice: str = _NAME_THE_ENCODING
) -> Iterator[list[str]]:
    """Yield lists of the lines that have arrived so far. From a terminal, that is one at a time.

    Only LF ends a line, because WMT has CR, U+0085 and U+2028 inside its lines. CR ends the lines
    of a file that has no LF. Files that were concatenated leave byte-order marks at the starts of
    lines, and those are removed.
    """
    count, rest, line_end = 0, "", "\n"
    for text in decode(file, name, encoding, advice):
        rest += text
        if not count and len(rest) > LONGEST_LINE and "\n" not in rest:
            line_end = "\r"
        *lines, rest = (
            rest.removeprefix("\ufeff").replace(f"{line_end}\ufeff", line_end).split(line_end)
        )
        if max(len(rest), len(lines[0]) if lines else 0) > LONGEST_LINE:
            raise too_long(name, count + 1)
        if lines:
            count += len(lines)
            yield lines
    if rest:
        yield [rest] if count else rest.removesuffix("\r").split("\r")


def raw_lines(path: Path, encoding: str | None, advice: str = _NAME_THE_ENCODING) -> Iterator[str]:
    """Yield a file's lines, decompressed and decoded but not normalized, without their LF."""
    with open_bytes(path) as file:
        yield from chain.from_iterable(read_available_lines(file, path, encoding, advice))


def too_long(name: object, line: int) -> UserError:
    """The error for a line, cell or record of more than `LONGEST_LINE` characters."""
    return UserError(
        f"{name}, line {line:,}: a line or record has more than {LONGEST_LINE:,} characters, "
        "which is the limit.\nSplit it into shorter ones."
    )


def plain_name(path: PurePath) -> str:
    """The file's name without a compression suffix: `a.csv` for `a.csv.gz`."""
    return path.stem if path.suffix.lower() in _COMPRESSIONS else path.name


def ending(path: PurePath) -> str:
    """The file's lower-case suffix, ignoring compression: `.csv` for `a.CSV.gz`."""
    return PurePath(plain_name(path)).suffix.lower()


@contextmanager
def open_bytes(path: Path) -> Iterator[Any]:
    """Open a file for reading, decompressed if its suffix says that it is compressed."""
    with path.open("rb") as file:
        if plain_name(path) == path.name:
            yield io.BufferedReader(file, _CHUNK) if is_cloud(path) else file
            return
        # Decompress once without parsing, which is far faster, so that a decompression bomb is
        # refused early.
        trial = _Decompressed(path, file)
        while file.tell() * _MOST_GROWTH < 10 * _ANY_SIZE and trial.read(_CHUNK):
            pass
    with path.open("rb") as file:
        yield io.BufferedReader(_Decompressed(path, file), _CHUNK)


@contextmanager
def open_seekable(path: Path) -> Iterator[Any]:
    """Open a file for random access. One that cannot seek is first copied to a temporary file."""
    with open_bytes(path) as file:
        if file.seekable():
            yield file
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(file, copy)
            copy.seek(0)
            yield copy


@contextmanager
def open_output(path: Path | None) -> Iterator[Any]:
    """Open a file for writing, compressed if its suffix says so. Without a path, open stdout."""
    with outputs.open_file(path) as file:
        if path is None or plain_name(path) == path.name:
            yield file
            return
        with _open_compressed(file, path, "wb") as compressed:
            yield compressed


def check_growth(path: Path, packed: int, unpacked: int) -> None:
    """Refuse a decompression bomb, given a file's sizes in bytes before and after unpacking."""
    if unpacked > max(_ANY_SIZE, _MOST_GROWTH * packed):
        raise UserError(
            f"{path} unpacks to more than {_ANY_SIZE // 10**6} MB and {_MOST_GROWTH} times its "
            "size, as no real text does.\nIf you trust the file, unpack it yourself."
        )


class _Decompressed(io.RawIOBase):
    """A reader that decompresses a file, and raises an error if it is a decompression bomb."""

    def __init__(self, path: Path, compressed: BinaryIO) -> None:
        self._path, self._compressed, self._size = path, compressed, 0
        self._file = _open_compressed(compressed, path, "rb")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            count = self._file.readinto(buffer)
        except Exception as error:  # Each compression library raises exceptions of its own.
            raise UserError(f"{self._path} cannot be unpacked: {error}.") from error
        self._size += count
        check_growth(self._path, self._compressed.tell(), self._size)
        return count


def _open_compressed(file: BinaryIO, path: Path, mode: Literal["rb", "wb"]) -> Any:
    from xopen import xopen  # Most commands open no compressed file.

    return xopen(file, mode, threads=0, format=_COMPRESSIONS[path.suffix.lower()])


def codec_of(encoding: str) -> str:
    """Return the name of Python's codec for `encoding`. UTF-8 gives the codec that drops a BOM."""
    try:
        if (codec := codecs.lookup(encoding).name) in _NOT_FOR_FILES:
            raise LookupError(encoding)
        "".encode(codec)  # This refuses codecs such as zip, which are not for text.
    except (LookupError, ValueError) as error:
        raise UserError(
            f"{encoding!r} is not an encoding. Some that are: utf-8, utf-16, cp1252, shift_jis."
        ) from error
    return "utf-8-sig" if codec == "utf-8" else codec
