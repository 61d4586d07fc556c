"""Two text files, whose lines go together by number."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, compress, count, islice
from pathlib import Path

import numpy as np

from t2t.data.formats.options import Block
from t2t.data.formats.streams import raw_lines, read_lines
from t2t.errors import UserError

# IWSLT's train.tags.* files describe each talk in lines between its sentences.
_IWSLT_METADATA = re.compile(
    r"\s*</?(?:doc|url|keywords|speaker|talkid|title|description|reviewer|translator)\b"
)


def blocks(one: Path, other: Path, encoding: str | None, size: int) -> Iterator[Block]:
    """Yield blocks of pairs. The files must be equally long, apart from blank lines at the end."""
    sides = raw_lines(one, encoding), raw_lines(other, encoding)
    for first in count(1, size):
        left, right = (list(islice(side, size)) for side in sides)
        shared = min(len(left), len(right))
        if shared < size and any(map(str.strip, chain(left[shared:], right[shared:], *sides))):
            raise _misaligned(one, other, encoding)
        numbers: Sequence[int] = range(first, first + shared)
        left, right = left[:shared], right[:shared]
        if ".tags." in one.name:
            is_text = [not _IWSLT_METADATA.match(line) for line in left]
            numbers = list(compress(numbers, is_text))
            left, right = list(compress(left, is_text)), list(compress(right, is_text))
        if numbers:
            yield Block(one, numbers, left, right)
        if shared < size:
            return


def _misaligned(one: Path, other: Path, encoding: str | None) -> UserError:
    left, right = (
        np.fromiter(map(len, read_lines(path, encoding)), np.int32) for path in (one, other)
    )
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
