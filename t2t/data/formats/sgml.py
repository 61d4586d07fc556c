"""WMT's SGML: a file for each side. It is not XML, as "AT&T" stands there unescaped."""

import html
import re
from collections.abc import Iterator
from html.parser import HTMLParser
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from t2t.data.formats.options import ReadOptions, Row
from t2t.data.formats.streams import LONGEST_LINE, raw_lines, too_long
from t2t.errors import UserError

_ESCAPE = re.compile(r"&(?:amp|lt|gt|quot|apos|#\d{1,7}|#x[\da-fA-F]{1,6});")


class _Segment(NamedTuple):
    line: int
    name: str
    text: str


class _Parser(HTMLParser):
    CDATA_CONTENT_ELEMENTS = ("seg",)  # type: ignore[misc]  # So a literal <b> is text.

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
            text = _ESCAPE.sub(lambda escape: html.unescape(escape[0]), self.open.text)
            self.found.append(self.open._replace(text=text))
            self.open = None


def read(one: Path, other: Path, request: ReadOptions) -> Iterator[Row]:
    sides = (_segments(path, request.encoding) for path in (one, other))
    for source, target in zip_longest(*sides, fillvalue=_Segment(0, "", "")):
        if source.name != target.name:
            left, right = (
                f"{path}, line {side.line:,} has {side.name}" if side.line else f"{path} has ended"
                for path, side in ((one, source), (other, target))
            )
            raise UserError(f"{left}, but {right}.\nBoth must hold the same segments, in order.")
        yield source.line, source.text, target.text


def _segments(path: Path, encoding: str | None) -> Iterator[_Segment]:
    parser, pending, size = _Parser(), [], 0
    for number, line in enumerate(raw_lines(path, encoding), 1):
        pending.append(f"{line}\n")
        if (size := size + len(line) + 1) > LONGEST_LINE:
            raise too_long(path, number)
        if "</seg" in line.lower():  # The parser reads an open segment anew at each call.
            _feed(parser, pending, path)
            yield from parser.found
            parser.found, pending, size = [], [], 0
    _feed(parser, pending, path)
    if parser.open:
        raise UserError(f"{path}, line {parser.open.line:,}: a <seg> is never closed.")


def _feed(parser: _Parser, lines: list[str], path: Path) -> None:
    try:
        parser.feed("".join(lines))
    except (AssertionError, ValueError) as error:  # How html.parser gives up on `<![` or `&#`.
        raise UserError(f"{path}, line {parser.getpos()[0]:,} is not valid SGML.") from error
