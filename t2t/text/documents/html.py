"""HTML. A block's text with its inline tags is a segment, and so is each descriptive attribute."""

import html
import re
from collections.abc import Iterator
from functools import partial
from html.parser import HTMLParser
from itertools import groupby
from typing import NamedTuple

from t2t.text import languages
from t2t.text.documents.document import Document, Part, Segment, escaping
from t2t.text.marks import LETTER, Kind, Mark, Piece


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_INLINE = _names("""a abbr b bdi bdo big br cite code data del dfn em font i img input ins kbd
    mark nobr q s samp small span strike strong sub sup time tt u var wbr""")
_VOID = _names("area base br col embed hr img input link meta source track wbr")
_NOT_PROSE = _names("script style code pre kbd samp var textarea math")
_CLOSED_BY_THE_NEXT = _names("p li dt dd td th tr option")
_DESCRIPTIONS = _names("alt title placeholder aria-label")
_DESCRIBING_META = _names("description keywords og:title og:description")
_ATTRIBUTE = re.compile(r"""(?<![^\s"'/])([^\s"'>/=]++)\s*+=\s*("[^"]*"|'[^']*'|[^\s>]*)""")
_MOST_LEFT_OPEN = 200  # Elements that one closing tag can close.
_SPACES = re.compile(r"[ \t\r\n\f]+")
_write_text = escaping(partial(html.escape, quote=False))
_write_attribute = escaping(html.escape)


class Token(NamedTuple):
    start: int
    kind: Kind | None
    """None for text. A comment or a declaration is a point without a name."""
    name: str
    """A tag's name, or the text itself."""
    is_translated: bool
    attributes: dict[str, str] = {}
    end: int = 0


def read(document: Document, start: int = 0, end: int | None = None) -> None:
    """Find the segments of an HTML document, or of the HTML within another kind."""
    if end is None:
        end = len(document.text)
        document.declare_utf_8()
    parser = _Parser(document, start, end)
    try:
        parser.feed(document.text[start:end])
        parser.close()
    except (AssertionError, ValueError):  # Its own message would quote the text.
        raise document.error(document.line_of(parser.place), "This is not valid HTML.") from None
    ends = [*(token.start for token in parser.tokens[1:]), end]
    tokens = (token._replace(end=stop) for token, stop in zip(parser.tokens, ends, strict=False))
    for is_inline, group in groupby(tokens, _is_inline):
        for run in _apart_if_a_menu(list(group)):
            if is_inline and any(map(_has_words, run)):
                _add_segment(document, run)
            else:
                for token in run:
                    if token.attributes:
                        document.splice(token.start, token.end, *_parts(document, token))


class _Parser(HTMLParser):
    """Lists the tokens, each with its place and with whether the text there is translated."""

    def __init__(self, document: Document, start: int, end: int) -> None:
        super().__init__()
        endings = re.compile("\n").finditer(document.text, start, end)
        self._line_starts = [start, *(ending.end() for ending in endings)]
        self._language = languages.code(document.source_lang)
        self._open: list[tuple[str, bool]] = []  # Each element, and whether it is translated.
        self.tokens: list[Token] = []

    @property
    def place(self) -> int:
        line, column = self.getpos()
        return self._line_starts[line - 1] + column

    def handle_data(self, data: str) -> None:
        self.tokens.append(Token(self.place, None, data, self._is_translated))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in _CLOSED_BY_THE_NEXT and self._open[-1:] and self._open[-1][0] == tag:
            self._open.pop()
        self._add_tag(tag, attrs, Kind.POINT if tag in _VOID else Kind.OPENING)

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._add_tag(tag, attrs, Kind.POINT)

    def handle_endtag(self, tag: str) -> None:
        is_translated = self._is_translated
        for depth in reversed(range(len(self._open))[-_MOST_LEFT_OPEN:]):
            if self._open[depth][0] == tag:  # It also closes what was left open within it.
                is_translated = self._open[depth][1]
                del self._open[depth:]
                break
        self.tokens.append(Token(self.place, Kind.CLOSING, tag, is_translated))

    def handle_comment(self, data: str) -> None:
        self.tokens.append(Token(self.place, Kind.POINT, "", self._is_translated))

    handle_decl = handle_pi = unknown_decl = handle_comment  # type: ignore[assignment]

    def _add_tag(self, tag: str, attrs: list[tuple[str, str | None]], kind: Kind) -> None:
        attributes = {name: (value or "").lower() for name, value in attrs}
        language = languages.code(attributes.get("lang", "")) if tag not in ("html", "body") else ""
        is_foreign = language and self._language and language != self._language
        is_kept = tag in _NOT_PROSE or "notranslate" in attributes.get("class", "").split()
        asked = attributes.get("translate", "no" if is_kept or is_foreign else "inherit")
        is_translated = {"yes": True, "": True, "no": False}.get(asked, self._is_translated)
        has_a_label = tag == "textarea" and "translate" not in attributes and self._is_translated
        self.tokens.append(Token(self.place, kind, tag, is_translated or has_a_label, attributes))
        if kind is Kind.OPENING:
            self._open.append((tag, is_translated))

    @property
    def _is_translated(self) -> bool:
        return not self._open or self._open[-1][1]


def _is_inline(token: Token) -> bool:
    return token.kind is None or not token.name or token.name in _INLINE


def _has_words(token: Token) -> bool:
    return token.kind is None and token.is_translated and bool(LETTER.search(token.name))


def _apart_if_a_menu(run: list[Token]) -> Iterator[list[Token]]:
    """Links with no words between them are not a sentence, so each is a run of its own."""
    cuts, is_in_a_link = [0], False
    for number, token in enumerate(run):
        if token.kind is not None and token.name == "a":
            is_in_a_link = token.kind is Kind.OPENING
            cuts.append(number if is_in_a_link else number + 1)
        elif _has_words(token) and not is_in_a_link:
            cuts = [0]
            break
    for start, end in zip(cuts, [*cuts[1:], len(run)], strict=True):
        yield run[start:end]


def _add_segment(document: Document, run: list[Token]) -> None:
    pieces: list[Piece] = []
    for is_translated, group in groupby(run, lambda token: token.is_translated):
        if is_translated:
            for token in group:
                if _begins_another_text(pieces, token):
                    pieces.insert(-1, document.markup(Kind.BREAK, []))
                pieces.append(_piece_of(document, token))
        else:
            kept = [part for token in group for part in _parts(document, token)]
            pieces.append(document.markup(Kind.PROTECTED, kept))
    text = document.text[run[0].start : run[-1].end]
    start, end = (
        run[-1].end - len(text.lstrip(" \t\r\n")),
        run[0].start + len(text.rstrip(" \t\r\n")),
    )
    if start > run[0].start and isinstance(pieces[0], str):
        pieces[0] = pieces[0].lstrip(" ")
    if end < run[-1].end and isinstance(pieces[-1], str):
        pieces[-1] = pieces[-1].rstrip(" ")
    start = start if isinstance(pieces[0], str) else run[0].start
    end = end if isinstance(pieces[-1], str) else run[-1].end
    document.splice(start, end, Segment(pieces, start, _write_text))


def _begins_another_text(before: list[Piece], token: Token) -> bool:
    """Whether two elements touch, as in <span>Name</span><span>Size</span>, and are no one word."""
    match before[-3:]:
        case [str(text), Mark(Kind.CLOSING), Mark(Kind.OPENING)] if token.kind is None:
            return text[-1:].isalnum() and token.name[:1].isupper() and not text.isupper()
    return False


def _piece_of(document: Document, token: Token) -> Piece:
    if token.kind is None:
        return _SPACES.sub(" ", token.name)
    kind = Kind.BREAK if token.name == "br" else token.kind
    return document.markup(kind, _parts(document, token), token.name)


def _parts(document: Document, token: Token) -> list[Part]:
    """A token as it was written, but with its attributes in the target language."""
    parts: list[Part] = []
    done = token.start
    for attribute in (
        _ATTRIBUTE.finditer(document.text, done, token.end) if token.attributes else ()
    ):
        value = attribute[2][1:-1] if attribute[2][:1] in "\"'" else attribute[2]
        if new := _new_value(document, token, attribute[1].lower(), value, attribute.start()):
            parts += [document.text[done : attribute.start(2)], '"', new, '"']
            done = attribute.end()
    return [*parts, document.text[done : token.end]]


def _new_value(document: Document, token: Token, name: str, value: str, place: int) -> Part | None:
    attributes = token.attributes
    is_content_type = name == "content" and attributes.get("http-equiv") == "content-type"
    if token.name == "meta" and (name == "charset" or is_content_type):
        declared = re.sub(r"(?i)(?:^|(?<=charset=))[\w-]+$", "utf-8", value)
        return declared if declared.lower() != value.lower() else None
    if not token.is_translated:
        return None
    if name in ("lang", "xml:lang"):
        return html.escape(languages.tag(document.target_lang)) if document.target_lang else None
    is_described = (
        name in _DESCRIPTIONS
        or (
            name == "content"
            and attributes.get("name", attributes.get("property")) in _DESCRIBING_META
        )
        or (name == "value" and attributes.get("type") in ("submit", "button", "reset"))
    )
    text = _SPACES.sub(" ", html.unescape(value))
    return Segment(text, place, _write_attribute) if is_described and LETTER.search(text) else None
