"""Markdown: CommonMark, with tables, strikethrough and front matter. Code stays as it is."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from markdown_it import MarkdownIt, rules_inline
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from t2t.text.documents import html
from t2t.text.documents.document import Document, Part, Segment, rewrapped
from t2t.text.marks import LETTER, Kind, Mark, Piece, plain

_FRONT_MATTER = re.compile(r"(---|\+\+\+)\r?\n[\w\"'].*?\n\1[ \t]*(?=\r?\n|$)", re.DOTALL)
# Markers that CommonMark takes for text: a task's box, a footnote's label, and GitHub's alerts.
_LABEL = re.compile(r"\[[ xX]\] |\[\^[^\]\s]+\]: |\[![A-Z]+\]$")
_FOOTNOTE = re.compile(r"(\[\^[^\]\s]+\]| \{#[\w-]+\}$)")
_STARTS_A_BLOCK = re.compile(r"(?:\d+(?=[.)](?: |$))|(?=[-+#]+(?: |$)|>))")
_SIGNIFICANT = "\\`*_[]<&~|"


def read(document: Document) -> None:
    text, starts = document.text, [*document.line_starts, len(document.text)]
    if front := _FRONT_MATTER.match(text):
        text = re.sub(r"[^\r\n]", " ", front[0]) + text[front.end() :]
    place, first_line = 0, 0
    for token in _parser().parse(text):
        first_line = token.map[0] if token.map else first_line
        place = max(place, starts[first_line])
        if token.type == "html_block" and token.map:
            html.read(document, place, starts[token.map[1]])
        elif token.type == "inline" and token.content:
            lines = list(_located(document, token.content, place))
            if lines:
                place = lines[-1][1]
                _add(document, token, lines)


def _parser() -> MarkdownIt:
    """A parser whose tokens for links, images and code also have the text that they came from."""
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"]).disable("text_join")

    def recording(rule: Callable[[StateInline, bool], bool]) -> Callable[[StateInline, bool], bool]:
        def recorded(state: StateInline, is_silent: bool) -> bool:
            start, count = state.pos, len(state.tokens)
            matches = rule(state, is_silent)
            if matches and len(state.tokens) > count and not is_silent:
                meta: dict[str, Any] = {"raw": state.src[start : state.pos]}
                if rule in (rules_inline.link, rules_inline.image):
                    bracket = state.src.index("[", start)
                    meta["label_end"] = state.md.helpers.parseLinkLabel(state, bracket) - start
                state.tokens[-1].meta = meta
            return matches

        return recorded

    rules = {"link": "link", "image": "image", "backticks": "backtick", "autolink": "autolink"}
    for name, function in rules.items():
        parser.inline.ruler.at(name, recording(getattr(rules_inline, function)))
    return parser


def _located(document: Document, content: str, place: int) -> Iterator[tuple[int, int]]:
    """Yield where in the document each line of a block's text is, without the block's markers."""
    for line in content.split("\n"):
        pattern = re.escape(line.strip()).replace(r"\|", r"\\?\|")  # A table's cell unescapes it.
        if not (match := re.compile(pattern).search(document.text, place)):
            raise document.error(document.line_of(place), "This line cannot be read as Markdown.")
        place = match.end()
        yield match.span()


def _add(document: Document, inline: Token, lines: list[tuple[int, int]]) -> None:
    start, end = lines[0][0], lines[-1][1]
    endings = (document.text[a[1] : b[0]] for a, b in zip(lines, lines[1:], strict=False))
    is_cell = document.text[start:end].count("\\|") > inline.content.count("\\|")
    pieces: list[Piece] = []
    soft_breaks = []
    for token in _without_autolinks(inline.children or []):
        if token.type == "softbreak" and not (len(pieces) == 1 and isinstance(pieces[0], Mark)):
            soft_breaks.append((len(plain(pieces)), next(endings)))
            pieces.append(" ")
        elif token.type in ("softbreak", "hardbreak"):
            ending = next(endings)
            backslash = "\\" if token.type == "hardbreak" and not ending.startswith("  ") else ""
            pieces.append(document.markup(Kind.BREAK, [backslash + ending]))
        else:
            for _ in range(_spelling(token).count("\n")):  # Code or a tag may span lines.
                next(endings, None)
            pieces += _pieces_of(document, token, start, is_first=not pieces)
    has_words = any(isinstance(piece, str) and LETTER.search(piece) for piece in pieces)
    if has_words or any(token.type == "image" for token in inline.children or []):
        length = len(plain(pieces))
        breaks = [(place / length, ending) for place, ending in soft_breaks]
        document.splice(start, end, Segment(pieces, start, _writer(breaks, is_cell)))


def _spelling(token: Token) -> str:
    """A token's own markup, which for the end of a link is what follows the link's text."""
    if token.type == "link_close" and "label_end" in token.meta:
        return token.meta["raw"][token.meta["label_end"] :]
    if token.type in ("link_open", "text"):
        return token.content if token.type == "text" else "["
    return token.meta.get("raw") or token.markup or token.content


def _without_autolinks(tokens: list[Token]) -> Iterator[Token]:
    """The tokens, with each <https://...> as its last one alone, which has its whole text."""
    is_within = False
    for token in tokens:
        if token.markup == "autolink":
            is_within = token.nesting > 0
        if not is_within:
            yield token


def _pieces_of(document: Document, token: Token, place: int, is_first: bool) -> Iterator[Piece]:
    def markup(kind: Kind, *parts: Part, name: str = "") -> Mark:
        return document.markup(kind, parts, name)

    text = _spelling(token)
    if token.type == "text":
        if is_first and (marker := _LABEL.match(text)):
            yield markup(Kind.BREAK, marker[0])
            text = text[marker.end() :]
        for number, part in enumerate(_FOOTNOTE.split(text)):
            yield markup(Kind.POINT, part) if number % 2 else part
    elif token.type == "text_special":  # An escape or an entity.
        yield token.content
    elif token.type == "image":
        label, rest = text[2 : token.meta["label_end"]], text[token.meta["label_end"] :]
        described = Segment(label, place, _writer([], False))
        yield markup(Kind.POINT, "![", described, _with_its_label(rest, label))
    elif token.type == "html_inline" and (tag := re.match(r"<(/?)(\w+)", text)):
        kind = Kind.BREAK if tag[2] == "br" else Kind.CLOSING if tag[1] else Kind.OPENING
        yield markup(kind, text, name=tag[2])
    elif token.nesting and token.markup != "autolink":
        if token.type == "link_close":
            text = _with_its_label(text, token.meta["raw"][1 : token.meta["label_end"]])
        yield markup(Kind.OPENING if token.nesting > 0 else Kind.CLOSING, text, name=token.tag)
    else:
        yield markup(Kind.POINT if token.type == "html_inline" else Kind.PROTECTED, text)


def _with_its_label(ending: str, label: str) -> str:
    """A link's ending. One that finds its address by its text gets that text as its label."""
    return f"][{label}]" if ending in ("]", "][]") else ending


def _writer(breaks: list[tuple[float, str]], is_cell: bool) -> Callable[[list[Piece]], str]:
    def write(translation: list[Piece]) -> str:
        units = rewrapped(translation, breaks, lambda following: following[:1].isalpha())
        text = "".join(escaped(unit) for unit in units)
        return (
            _STARTS_A_BLOCK.sub(r"\g<0>\\", text, count=1) if _STARTS_A_BLOCK.match(text) else text
        )

    def escaped(unit: Piece) -> str:
        if isinstance(unit, Mark):
            return re.sub(r"(?<!\\)\|", r"\\|", unit.text) if is_cell else unit.text
        return f"\\{unit}" if unit in _SIGNIFICANT else unit

    return write
