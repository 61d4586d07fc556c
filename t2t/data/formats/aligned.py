"""Corpora with a file for each side: plain text that is aligned by line, and WMT's SGML."""

import html
import re
from collections.abc import Iterator, Sequence
from itertools import chain, compress, count, islice, zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np

from t2t.data.formats import SGML, Block, ReadOptions, Row, in_blocks
from t2t.data.text import read_lines
from t2t.errors import UserError
from t2t.runtime.streams import LONGEST_LINE, ending, raw_lines, too_long

# These formats often have a file for each language, but their lines are not sentences.
_NOT_SENTENCES = ".json", ".jsonl", ".ndjson", ".properties", ".srt", ".vtt"
# Matches the lines of metadata that IWSLT's train.tags.* files have between their sentences.
_IWSLT_METADATA = re.compile(
    r"\s*</?(?:doc|url|keywords|speaker|talkid|title|description|reviewer|translator)\b"
)
_SGML_TAG = re.compile(r"(<(?:doc|seg|/seg)(?:\s[^<>]*)?>)", re.IGNORECASE)
_SGML_ID = re.compile(r"""\s(?:doc)?id ?= ?["']?([^\s"'>]*)""", re.IGNORECASE)
_SGML_ESCAPE = re.compile(r"&(?:amp|lt|gt|quot|apos|#\d{1,7}|#x[\da-fA-F]{1,6});")


def read(source: Path, target: Path, options: ReadOptions, size: int) -> Iterator[Block]:
    """Read the aligned pairs of a source file and a target file, in blocks of up to `size`."""
    if options.check_languages and all(ending(file) in _NOT_SENTENCES for file in (source, target)):
        raise UserError(
            f"{source} and {target.name} would be read line by line, with their keys or times.\n"
            "Save only their text, one sentence on each line, in files that end in .txt."
        )
    if ending(source) in (*SGML, ".xml"):
        rows = _sgml_rows(source, target, options.encoding)
        return in_blocks(rows, source, size, is_verbatim=False)
    return _line_blocks(source, target, options.encoding, size)


def _line_blocks(source: Path, target: Path, encoding: str | None, size: int) -> Iterator[Block]:
    """Pair lines by number. The files must be equally long, apart from blank lines at the end."""
    sides = raw_lines(source, encoding), raw_lines(target, encoding)
    for first in count(1, size):
        left, right = (list(islice(side, size)) for side in sides)
        shared = min(len(left), len(right))
        if shared < size and any(map(str.strip, chain(left[shared:], right[shared:], *sides))):
            raise _misaligned(source, target, encoding)
        numbers: Sequence[int] = range(first, first + shared)
        left, right = left[:shared], right[:shared]
        if ".tags." in source.name:
            is_text = [not _IWSLT_METADATA.match(line) for line in left]
            numbers = list(compress(numbers, is_text))
            left, right = list(compress(left, is_text)), list(compress(right, is_text))
        if numbers:
            yield Block(source, numbers, left, right)
        if shared < size:
            return


def _misaligned(source: Path, target: Path, encoding: str | None) -> UserError:
    """Return the error for files of unequal length, with a guess at where a line is missing."""
    left, right = (
        np.fromiter(map(len, read_lines(path, encoding)), np.int32) for path in (source, target)
    )
    message = (
        f"{source} has {len(left):,} lines but {target} has {len(right):,}.\n"
        "Each line must go with the line of the same number."
    )
    shared = min(len(left), len(right))
    if shared > 100 and abs(len(left) - len(right)) < shared / 10:
        # Before a missing line, the lines' lengths agree if the files are lined up at their
        # starts. After it, they agree if the files are lined up at their ends.
        from_start = np.abs(left[:shared] - right[:shared])
        from_end = np.abs(left[-shared:] - right[-shared:])
        slip = np.cumsum([0, *(from_start - from_end)]).argmin() + 1
        message += f" Their lengths stop agreeing near line {slip:,}."
    return UserError(message)


class _Segment(NamedTuple):
    line: int
    name: str
    text: str


def _sgml_rows(source: Path, target: Path, encoding: str | None) -> Iterator[Row]:
    sides = (_sgml_segments(path, encoding) for path in (source, target))
    for one, other in zip_longest(*sides, fillvalue=_Segment(0, "", "")):
        if one.name != other.name:
            left, right = (
                f"{path}, line {side.line:,} has {side.name}" if side.line else f"{path} has ended"
                for path, side in ((source, one), (target, other))
            )
            raise UserError(f"{left}, but {right}.\nBoth must hold the same segments, in order.")
        yield one.line, one.text, other.text


def _sgml_segments(path: Path, encoding: str | None) -> Iterator[_Segment]:
    """Yield the `<seg>` elements of WMT's SGML.

    No XML or HTML parser suits it: "AT&T" is not escaped, and a `<b>` within a segment is text.
    """
    document, name, start, size = "", "", 0, 0  # `start` is the open segment's line, or else 0.
    pieces: list[str] = []
    for number, line in enumerate(raw_lines(path, encoding), 1):
        for piece in _SGML_TAG.split(f"{line}\n"):
            tag = piece[:4].lower() if _SGML_TAG.fullmatch(piece) else None
            if start and tag == "</se":
                text = _SGML_ESCAPE.sub(lambda escape: html.unescape(escape[0]), "".join(pieces))
                yield _Segment(start, name, text)
                start, pieces, size = 0, [], 0
            elif start:
                pieces.append(piece)
                if (size := size + len(piece)) > LONGEST_LINE:
                    raise too_long(path, number)
            elif tag == "<doc":
                document = " ".join(_SGML_ID.findall(piece))
            elif tag == "<seg":
                start, name = number, f"segment {' '.join(_SGML_ID.findall(piece))} of {document}"
    if start:
        raise UserError(f"{path}, line {start:,}: a <seg> is never closed.")
