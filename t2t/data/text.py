"""Line-aligned text files."""

import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, count, islice
from pathlib import Path

import numpy as np

from t2t.errors import UserError
from t2t.files import write_bytes

Pair = tuple[str, str]
_BLOCK_LINES = 10_000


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
    """The lines of a UTF-8 file, each normalised."""
    return (_decode(line, name, number) for number, line in enumerate(_split(file), 1))


def _split(file: Iterable[bytes]) -> Iterator[bytes]:
    """Only LF ends a line, as WMT has CR, U+0085 and U+2028 inside lines. CR does if no LF does."""
    lines = iter(file)
    first = next(lines, b"")
    return chain([first] if first.endswith(b"\n") else first.splitlines(), lines)


def _decode(line: bytes, name: object, number: int) -> str:
    try:
        return normalise(line.decode().removeprefix("\ufeff"))
    except UnicodeDecodeError as error:
        raise UserError(
            f"{name}, line {number:,} is not UTF-8 (byte 0x{line[error.start]:02x}).\n"
            "Save the file as UTF-8."
        ) from error


def read_lines(path: Path) -> Iterator[str]:
    with path.open("rb") as file:
        yield from decode_lines(file, path)


def write_lines(path: Path, lines: Iterable[str]) -> None:
    write_bytes(path, "".join(f"{line}\n" for line in lines).encode())


@dataclass(frozen=True)
class Block:
    """Lines of two files, not yet decoded: quick to cut, to count, and to hand to a process."""

    files: tuple[Path, Path]
    first_line: int
    lines: tuple[list[bytes], list[bytes]]

    def __len__(self) -> int:
        return len(self.lines[0])

    def __getitem__(self, index: int) -> Pair:
        (one, other), (left, right), number = self.files, self.lines, self.first_line + index
        return _decode(left[index], one, number), _decode(right[index], other, number)

    def __iter__(self) -> Iterator[Pair]:
        return map(self.__getitem__, range(len(self)))

    def checked_length(self) -> int:
        """Fails at the first line that is not UTF-8, without the cost of decoding each."""
        try:
            for side in self.lines:
                b"\n".join(side).decode()
        except UnicodeDecodeError:
            list(self)
        return len(self)


def read_blocks(one: Path, other: Path) -> Iterator[Block]:
    """Two files' lines side by side. Only blank lines may be left over at the end of either."""
    with one.open("rb") as one_file, other.open("rb") as other_file:
        sides = _split(one_file), _split(other_file)
        for first_line in count(1, _BLOCK_LINES):
            left, right = (list(islice(side, _BLOCK_LINES)) for side in sides)
            shared = min(len(left), len(right))
            if shared:
                yield Block((one, other), first_line, (left[:shared], right[:shared]))
            if shared < _BLOCK_LINES:
                for path, lines, side in zip((one, other), (left, right), sides, strict=True):
                    rest = enumerate(chain(lines[shared:], side), first_line + shared)
                    if any(_decode(line, path, number) for number, line in rest):
                        raise _misaligned(one, other)
                return


def read_aligned(one: Path, other: Path) -> Iterator[Pair]:
    return chain.from_iterable(read_blocks(one, other))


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
