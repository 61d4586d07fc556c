"""Splitting plain text or HTML into the parts to translate and the parts to keep."""

import html
import re
from collections.abc import Callable, Iterable
from html.parser import HTMLParser
from typing import Self

from t2t.data.text import normalise
from t2t.errors import UserError

_NOT_PROSE = "script", "style", "code", "pre"
_VOID = "area base br col embed hr img input link meta source track wbr".split()  # noqa: SIM905


class Document:
    def __init__(self, escape: Callable[[str], str] = str) -> None:
        self.lines: list[str] = []
        self._between = [""]  # Before each line, and after the last.
        self._escape = escape

    @classmethod
    def of_text(cls, text: str) -> Self:
        """A document of plain text. Its line breaks and indentation are kept."""
        document = cls()
        for line in text.splitlines(keepends=True):
            document.add(line)
        return document

    @classmethod
    def of_html(cls, markup: str) -> Self:
        """A document of HTML.

        Its tags are kept, and the text between two tags is translated alone.
        """
        document = cls(html.escape)
        parser = _Parser(document, markup)
        try:
            parser.feed(markup)
            parser.close()
        except (AssertionError, ValueError):  # Its own message would quote the text.
            line = parser.getpos()[0]
            raise UserError(f"q is not valid HTML, near line {line:,}.") from None
        return document

    def keep(self, text: str) -> None:
        self._between[-1] += text

    def add(self, text: str) -> None:
        before, line, after = text.partition(text.strip()) if text.strip() else (text, "", "")
        self.keep(before)
        if line:
            self.lines.append(normalise(line))
            self._between.append(after)

    def filled(self, lines: Iterable[str]) -> str:
        pairs = zip(self._between, [*map(self._escape, lines), ""], strict=True)
        return "".join(before + line for before, line in pairs)


class _Parser(HTMLParser):
    """Finds the text in HTML. Everything else is copied from the original, byte for byte."""

    def __init__(self, document: Document, markup: str) -> None:
        super().__init__()
        self._document, self._markup = document, markup
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", markup))]
        self._done, self._text = 0, ""
        self._open: list[tuple[str, bool]] = []  # Each element, and whether its text is translated.

    def handle_data(self, data: str) -> None:
        if not self._text:
            self._catch_up()
        self._text += data

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._catch_up()
        about = {name: (value or "").lower() for name, value in attrs}
        if tag in _NOT_PROSE or "notranslate" in about.get("class", "").split():
            about.setdefault("translate", "no")
        if tag not in _VOID:
            says = {"yes": True, "no": False}
            self._open.append((tag, says.get(about.get("translate", ""), self._translates)))

    def handle_endtag(self, tag: str) -> None:
        self._catch_up()
        names = [name for name, _ in self._open]
        if tag in names:  # It also closes what was left open within it.
            del self._open[len(names) - 1 - names[::-1].index(tag) :]

    def handle_comment(self, data: str) -> None:
        self._catch_up()

    handle_decl = handle_pi = unknown_decl = handle_comment  # type: ignore[assignment]

    def close(self) -> None:
        super().close()
        self._catch_up(len(self._markup))

    @property
    def _translates(self) -> bool:
        return not self._open or self._open[-1][1]

    def _catch_up(self, end: int | None = None) -> None:
        """Add everything before the parser's position to the document."""
        line, column = self.getpos()
        end = self._line_starts[line - 1] + column if end is None else end
        if self._translates and any(map(str.isalpha, self._text)):
            self._document.add(self._text)
        else:
            self._document.keep(self._markup[self._done : end])
        self._done, self._text = end, ""
