"""Line-aligned text files."""

import unicodedata
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from pathlib import Path

import numpy as np

from t2t.errors import UserError
from t2t.files import write_bytes

Pair = tuple[str, str]


def normalise(text: str) -> str:
    """Composed accents, and single plain spaces for every kind of white space."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def lines_of(texts: Iterable[str], name: str) -> list[str]:
    """A caller's sentences, normalised. A lone string would pass for one sentence a letter."""
    lines = list(texts)
    if isinstance(texts, str) or not all(isinstance(line, str) for line in lines):
        raise UserError(f"The {name} should be a list of strings, one for each sentence.")
    return [normalise(line) for line in lines]


def decode_lines(file: Iterable[bytes], name: object) -> Iterator[str]:
    """The lines of a UTF-8 file, each normalised.

    Only LF ends a line, as WMT has CR, U+0085 and U+2028 inside lines. CR does if there is no LF.
    """
    for number, chunk in enumerate(file, 1):
        has_no_lf = number == 1 and not chunk.endswith(b"\n")
        for offset, line in enumerate(chunk.splitlines() if has_no_lf else [chunk]):
            try:
                yield normalise(line.decode("utf-8-sig"))
            except UnicodeDecodeError as error:
                raise UserError(
                    f"{name}, line {number + offset:,} is not UTF-8 "
                    f"(byte 0x{error.object[error.start]:02x}).\nSave the file as UTF-8."
                ) from error


def read_lines(path: Path) -> Iterator[str]:
    with path.open("rb") as file:
        yield from decode_lines(file, path)


def write_lines(path: Path, lines: Iterable[str]) -> None:
    write_bytes(path, "".join(f"{line}\n" for line in lines).encode())


def read_aligned(one: Path, other: Path) -> Iterator[Pair]:
    """Two files' lines side by side. Only blank lines may be left over at the end of either."""
    for left, right in zip_longest(read_lines(one), read_lines(other)):
        if left is not None and right is not None:
            yield left, right
        elif left or right:
            raise _misaligned(one, other)


def _misaligned(one: Path, other: Path) -> UserError:
    left, right = (np.fromiter(map(len, read_lines(path)), np.int32) for path in (one, other))
    message = (
        f"{one} has {len(left):,} lines but {other} has {len(right):,}.\n"
        "Each line must go with the line of the same number."
    )
    shared = min(len(left), len(right))
    if shared > 100 and abs(len(left) - len(right)) < shared / 10:
        # Before the slip the files agree when lined up at the start, and after it at the end.
        from_start = np.abs(left[:shared] - right[:shared])
        from_end = np.abs(left[-shared:] - right[-shared:])
        slip = np.cumsum([0, *(from_start - from_end)]).argmin() + 1
        message += f" Their lengths stop agreeing near line {slip:,}."
    return UserError(message)
