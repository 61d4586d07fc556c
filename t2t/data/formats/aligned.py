"""Corpora with a file for each side: plain text that is aligned by line, and WMT's SGML."""

import html
import re
from collections.abc import Iterator, Sequence
from html.parser import HTMLParser
from itertools import chain, compress, count, islice, zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np

from t2t.data.formats import SGML, Block, ReadOptions, Row, in_blocks
from t2t.data.text import read_lines
from t2t.errors import UserError
from t2t.runtime.streams import LONGEST_LINE, ending, raw_lines, too_long

# A line of these formats is not a sentence, though they often come as a file for each language.
_NOT_SENTENCES = ".json", ".jsonl", ".ndjson", ".properties", ".srt", ".vtt"
# IWSLT's train.tags.* files describe each talk in lines between its sentences.
_IWSLT_METADATA = re.compile(
    r"\s*</?(?:doc|url|keywords|speaker|talkid|title|description|reviewer|translator)\b"
)
_SGML_ESCAPE = re.compile(r"&(?:amp|lt|gt|quot|apos|#\d{1,7}|#x[\da-fA-F]{1,6});")


def read(source: Path, target: Path, options: ReadOptions, size: int) -> Iterator[Block]:
    """The pairs of the two files, in blocks of up to `size`."""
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
    """The error for files of unequal length, with the place where a line seems to be missing."""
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


class _SgmlParser(HTMLParser):
    """Collects the `<seg>` elements of WMT's SGML, which is not XML: "AT&T" is unescaped there."""

    # Within a <seg>, a literal <b> is text and not a tag.
    CDATA_CONTENT_ELEMENTS = ("seg",)  # type: ignore[misc]

    def __init__(self) -> None:
        super().__init__(convert_charrefs=False)
        self.found: list[_Segment] = []
        self.open: _Segment | None = None
        self._document: str | None = None

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "doc":
            self._document = dict(attrs).get("docid")
        elif tag == "seg":
            name = f"segment {dict(attrs).get('id')} of {self._document}"
            self.open = _Segment(self.getpos()[0], name, "")

    def handle_data(self, data: str) -> None:
        if self.open:
            self.open = self.open._replace(text=self.open.text + data)

    def handle_endtag(self, tag: str) -> None:
        if tag == "seg" and self.open:
            text = _SGML_ESCAPE.sub(lambda escape: html.unescape(escape[0]), self.open.text)
            self.found.append(self.open._replace(text=text))
            self.open = None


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
    parser, pending, size = _SgmlParser(), [], 0
    for number, line in enumerate(raw_lines(path, encoding), 1):
        pending.append(f"{line}\n")
        if (size := size + len(line) + 1) > LONGEST_LINE:
            raise too_long(path, number)
        # The parser scans an unfinished segment again at each call, so it gets whole segments.
        if "</seg" in line.lower():
            _feed(parser, pending, path)
            yield from parser.found
            parser.found, pending, size = [], [], 0
    _feed(parser, pending, path)
    if parser.open:
        raise UserError(f"{path}, line {parser.open.line:,}: a <seg> is never closed.")


def _feed(parser: _SgmlParser, lines: list[str], path: Path) -> None:
    try:
        parser.feed("".join(lines))
    except (
        AssertionError,
        ValueError,
    ) as error:  # html.parser raises these at a bad `<![` or `&#`.
        raise UserError(f"{path}, line {parser.getpos()[0]:,} is not valid SGML.") from error
