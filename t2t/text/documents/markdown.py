"""Markdown: CommonMark, with tables, strikethrough and front matter. Code stays as it is."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise, zip_longest
from typing import Any

from markdown_it import MarkdownIt, rules_inline
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from t2t.text.documents import html
from t2t.text.documents.document import Document, Segment, rewrapped
from t2t.text.marks import LETTER, Kind, Mark, Piece, plain

_FRONT_MATTER = re.compile(r"(---|\+\+\+)\r?\n[\w\"'].*?\n\1[ \t]*(?=\r?\n|$)", re.DOTALL)
# Lines that CommonMark takes for text: a container's or a note's fence, and a block of mathematics.
_EXTENSION = re.compile(
    r"^[ \t]*+(?:(?::::|!!! |\?\?\?\+? ).*|\[TOC\]\s*?$|\$\$(?:[^$`\n]|\n(?=.*\S))*+\$\$)",
    re.MULTILINE,
)
# Markers that CommonMark takes for text: a task's box, a footnote's label, and GitHub's alerts.
_LABEL = re.compile(r"\[[ xX]\] |\[\^[^\]\s]+\]: |\[![A-Z]+\]$")
_FOOTNOTE = re.compile(r"(\[\^[^\]\s]+\]| \{#[\w-]+\}$)")
_STARTS_A_BLOCK = re.compile(r"(?:\d+(?=[.)](?: |$))|(?=[-+#]+(?: |$)|>))")
_NOT_PROSE = re.compile(
    r"""(?i)<(?=(?P<name>\w+))(?:(?:code|kbd|samp|var)\b|.*(?:translate=["']?no|notranslate))"""
)
_SIGNIFICANT = "\\`*_[]<&~|"


def read(document: Document) -> None:
    text, starts = document.text, [*document.line_starts, len(document.text)]
    if front := _FRONT_MATTER.match(text):
        text = re.sub(r"[^\r\n]", " ", front[0]) + text[front.end() :]
    text = _EXTENSION.sub(lambda lines: re.sub(r"[^\r\n]", " ", lines[0]), text)
    place, first_line, previous = 0, 0, ""
    for token in _parser().parse(text):
        first_line = token.map[0] if token.map else first_line
        place = max(place, starts[first_line])
        if token.type == "html_block" and token.map:
            start = document.text.index("<", place)
            if ">" not in document.text[place:start]:  # A quotation's markers would pass for text.
                html.read(document, start, starts[token.map[1]])
        elif token.type == "inline" and token.content:
            lines = list(_located(document, token.content, place))
            place = lines[-1][1]
            _add(document, token, lines, is_cell=previous in ("td_open", "th_open"))
        previous = token.type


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


def _add(document: Document, inline: Token, lines: list[tuple[int, int]], is_cell: bool) -> None:
    endings = (document.text[one[1] : other[0]] for one, other in pairwise(lines))
    tokens = inline.children or []
    segment = _segment(document, tokens, endings, lines[0][0], is_cell)
    has_words = any(token.type == "text" and LETTER.search(token.content) for token in tokens)
    if has_words or any(token.type == "image" for token in tokens):
        document.splice(lines[0][0], lines[-1][1], segment)


def _segment(
    document: Document, tokens: list[Token], endings: Iterator[str], place: int, is_cell: bool
) -> Segment:
    """The segment of some inline tokens. `endings` yields what ends each of their lines."""
    pieces: list[Piece] = []
    soft_breaks, length = [], 0
    joined = list(_with_kept_spans_joined(tokens))
    for token, following in zip_longest(joined, joined[1:]):
        is_a_definition = following and following.content.startswith(": ")
        follows_a_label = len(pieces) == 1 and isinstance(pieces[0], Mark)
        if token.type == "softbreak" and not is_a_definition and not follows_a_label:
            soft_breaks.append((length, next(endings, " ")))
            more: list[Piece] = [" "]
        elif token.type in ("softbreak", "hardbreak"):
            ending = next(endings, " ")
            backslash = "\\" if token.type == "hardbreak" and not ending.startswith("  ") else ""
            more = [document.markup(Kind.BREAK, [backslash + ending])]
        elif token.type == "image":
            text, label_end = token.meta["raw"], token.meta["label_end"]
            described = _segment(document, token.children or [], endings, place, is_cell)
            ending = _with_its_label(text[label_end:], text[2:label_end])
            more = [document.markup(Kind.POINT, ["![", described, ending])]
        else:
            for _ in range(_spelling(token).count("\n")):  # Code or a tag may span lines.
                next(endings, None)
            more = list(_pieces_of(document, token, is_first=not pieces))
        pieces += more
        length += len(plain(more))
    breaks = [(at / length, ending) for at, ending in soft_breaks]
    return Segment(pieces, place, _writer(tokens, breaks, is_cell))


def _spelling(token: Token) -> str:
    """A token's own markup, which for the end of a link is what follows the link's text."""
    if token.type == "link_close" and "label_end" in token.meta:
        return token.meta["raw"][token.meta["label_end"] :]
    if token.type in ("link_open", "text"):
        return token.content if token.type == "text" else "["
    return token.meta.get("raw") or token.markup or token.content


def _with_kept_spans_joined(tokens: list[Token]) -> Iterator[Token]:
    """The tokens, with each autolink, and each HTML element that is not prose, as one of code."""
    remaining = iter(tokens)
    for token in remaining:
        if token.markup == "autolink":
            raw = next(last for last in remaining if last.type == "link_close").meta["raw"]
        elif token.type == "html_inline" and (kept := _NOT_PROSE.match(token.content)):
            raw = token.content
            for inner in remaining:
                raw += "\n" if inner.type.endswith("break") else _spelling(inner)
                if inner.content.lower() == f"</{kept['name'].lower()}>":
                    break
        else:
            yield token
            continue
        yield Token("code_inline", "code", 0, meta={"raw": raw})


def _pieces_of(document: Document, token: Token, is_first: bool) -> Iterator[Piece]:
    def markup(kind: Kind, text: str, name: str = "") -> Mark:
        return document.markup(kind, [text], name)

    text = _spelling(token)
    if token.type == "text":
        if is_first and (marker := _LABEL.match(text)):
            yield markup(Kind.BREAK, marker[0])
            text = text[marker.end() :]
        for number, part in enumerate(_FOOTNOTE.split(text)):
            yield markup(Kind.POINT, part) if number % 2 else part
    elif token.type == "text_special":  # An escape or an entity.
        yield re.sub(r"[\r\n]", " ", token.content)
    elif token.type == "html_inline" and (tag := re.match(r"<(/?)(\w+)", text)):
        kind = Kind.BREAK if tag[2] == "br" else Kind.CLOSING if tag[1] else Kind.OPENING
        yield markup(kind, text, tag[2])
    elif token.nesting:
        if token.type == "link_close":
            text = _with_its_label(text, token.meta["raw"][1 : token.meta["label_end"]])
        yield markup(Kind.OPENING if token.nesting > 0 else Kind.CLOSING, text, token.tag)
    else:
        yield markup(Kind.POINT if token.type == "html_inline" else Kind.PROTECTED, text)


def _with_its_label(ending: str, label: str) -> str:
    """A link's ending. One that finds its address by its text gets that text as its label."""
    return f"][{label}]" if ending in ("]", "][]") else ending


def _writer(
    source: list[Token], breaks: list[tuple[float, str]], is_cell: bool
) -> Callable[[list[Piece]], str]:
    """A segment's `write`. It escapes what the source escaped, and any markup that is new."""
    escaped, literal = (
        {sign for token in source if token.type == kind for sign in token.content}
        for kind in ("text_special", "text")
    )
    escaped &= set(_SIGNIFICANT + "!>")
    in_words = escaped | (set(_SIGNIFICANT) - literal) | {"<"}

    def spelled(unit: Piece) -> str:
        if isinstance(unit, Mark) and unit.is_markup:
            return unit.text
        signs = in_words if isinstance(unit, str) else escaped
        return "".join(f"\\{sign}" if sign in signs else sign for sign in plain([unit]))

    def write(translation: list[Piece]) -> str:
        units = rewrapped(translation, breaks, lambda following: following[:1].isalpha())
        text = "".join(map(spelled, units))
        if "<" not in escaped:
            text = re.sub(r"(?<!\\)\\(<[ \d=])", r"\1", text)  # No tag begins so.
        if is_cell:
            text = re.sub(r"(?<!\\)\|", r"\\|", text)
        if block := _STARTS_A_BLOCK.match(text):
            text = f"{block[0]}\\{text[block.end() :]}"
        return text

    return write
