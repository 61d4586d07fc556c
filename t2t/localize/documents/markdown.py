"""Markdown. markdown-it finds the blocks, and the text of each is a segment."""

import re
from collections import Counter
from dataclasses import replace
from functools import partial
from html import escape
from typing import Any
from urllib.parse import unquote

from markdown_it import MarkdownIt
from markdown_it.token import Token

from t2t.localize.documents import Document, html
from t2t.localize.html_tags import OpenElements, attribute_syntax, between
from t2t.localize.report import Reason
from t2t.localize.segments import LETTER, Segment, Syntax, Unescaped

_DEEPEST = 200  # Levels of nesting. A list and its item count as one each.
_BLOCK_PARSER = MarkdownIt("commonmark", {"maxNesting": _DEEPEST, "inline_definitions": True})
# Inline parsing is not needed to find blocks, and is slow on deeply nested brackets.
_BLOCK_PARSER.enable("table").disable("inline")
_INLINE_PARSER = MarkdownIt("commonmark").enable("strikethrough")
_MARGIN = r"(?m)^(?P<margin>[ \t>]*+)"
# Matches the line that opens an indented block in MkDocs, Pandoc and others: a note, a tab, a
# footnote or a definition. Such a line is rewritten as a list item for the CommonMark parser.
_NOTE = r"""(?P<note>(?:!!!|\?\?\?|===(?=\+? +"))(?=\+? +\S)"""
_NOTE += r"""\+?(?: +[\w-]++){0,3} *+(?:"(?P<title>.*)")? *$)"""
_OPENS_A_BLOCK = re.compile(rf"{_MARGIN}(?:{_NOTE}|\[\^[^\]\s]++\]:[ \t]*+|:[ \t]+(?=\S))")
# Matches site generators' syntax that CommonMark would take for text: code between two tags,
# display mathematics, and lines with only a container's fence, a template's tag or an import.
_OF_CODE = "(?:highlight|code|comment|mermaid|katex|math|plantuml|chart)"
_CODE = re.compile(
    rf"{_MARGIN}(?:"
    + "|".join(
        [
            between(rf"\{{(?:%|\{{[<%])-? *{_OF_CODE}", rf"\{{[%{{<]+-? *(?:end|/){_OF_CODE}"),
            r"export (?:const|let|function|default|\{)(?:[^\n]|\n(?=.*\S))*+",
            r"\$\$(?:[^$`\n]|\n(?=.*\S))*+\$\$",
            r"\\begin\{(?:[^\n]|\n(?!\\begin)(?=.*\S))*?\\end\{",
            r"(?::::|///|--8<--|\*\[[^\]\n]+\]:|import .* from ['\"])",
            r"(?:\{%[^%\n]*+%\}|\{\{[<%][^{}]*+\}\}|\{:[^{}\n]*+\})(?=[ \t]*$)",
        ]
    )
    + ").*"
)
# Markers that CommonMark takes for text: a task list's "[x]", and GitHub's "[!WARNING]".
_LABEL = re.compile(r"(?:\[[ xX]\] |\[![\w-]+\][+-]?(?!\()(?:[ \t]*\r?\n[ \t>]*)?)?[ \t]*")
_STARTS_A_BLOCK = re.compile(r"(?m)^[ \t>]*+(?:\d+(?=[.)](?: |$))|(?=[-+#=:]+(?: |$)))")
_TITLE = re.compile(r"""\s(?:"([^"\r\n]++)"|'([^'\r\n]++)'|\(([^()\r\n]++)\))\s*$""")
_LINK_TO_A_HEADING = re.compile(r"""(?:\]\(|\]: *|href=["'])#([^\s"')]+)""")


def read(document: Document) -> None:
    text, starts = document.text, [*document.line_starts, len(document.text)]
    front = html.after_front_matter(document)
    environment: dict[str, Any] = {}
    tokens = _parse_blocks(text, front, environment)
    document.structure = partial(_structure, front=front)
    syntax = Syntax(
        "markdown",
        document.languages,
        flows=True,
        link_labels=environment.get("references", ()),
        structure=partial(_inline_structure, environment=environment),
    )
    elements, anchors = OpenElements(document.languages[0]), _Anchors(text)
    place, lines, quotes = 0, [0, 1], 0
    for previous, token in zip([None, *tokens], tokens, strict=False):
        lines = token.map or lines
        place = max(place, starts[lines[0]])
        quotes += token.nesting * (token.tag == "blockquote")
        unescape = partial(_unescape, quotes=quotes)
        if token.level >= _DEEPEST - 2:
            raise document.error(lines[0] + 1, "Its lists or quotations are nested too deeply.")
        if token.type in ("fence", "code_block", "hr") and token.markup != "---":
            if LETTER.search(token.content) or _CODE.match(text, place):
                document.leave(place, Reason.CODE)
        elif token.type == "definition" and token.meta["title"]:
            if title := _TITLE.search(text, place, starts[lines[1]]):
                start, end = title.span(title.lastindex or 0)
                document.splice(
                    start, end, Segment(text[start:end], attribute_syntax(syntax), start)
                )
        elif token.type == "html_block":
            start, end = _locate_block(document, token.content.strip(), place, lines, is_cell=False)
            in_html = Syntax("html", document.languages, unescape, flows=True)
            html.add_segments(document, start, end, in_html, elements)
        elif token.type == "inline" and token.content and previous:
            is_cell = previous.tag in ("td", "th")
            start, place = _locate_block(document, token.content, place, lines, is_cell)
            start = _LABEL.match(text, start, place).end()  # type: ignore[union-attr]
            elements.close_before("p")
            if not elements.is_translated:
                document.leave(start, Reason.MARKED)
            elif LETTER.search(text, start, place):
                if previous.type == "heading_open" and (anchor := anchors.of(token.content)):
                    document.splice(start, start, anchor)
                finish = _escape_bars if is_cell else _escape_block_markers
                own = replace(
                    syntax, unescape=unescape, finish=str if previous.markup[:1] == "#" else finish
                )
                document.splice(start, place, Segment(text[start:place], own, start))


def _parse_blocks(text: str, front: int, environment: dict[str, Any]) -> list[Token]:
    """Parse `text` into block tokens, after rewriting extensions as CommonMark, line for line."""

    def as_rules(code: re.Match[str]) -> str:
        return re.sub(r"(?m)^([ \t>]*+).+", r"\1___", code[0])

    def as_item(line: re.Match[str]) -> str:
        return f"{line['margin']}-   " + (f"# {line['title'] or ''}" if line["note"] else "")

    text = re.sub(r"\r\n?", "\n", re.sub(r"[^\r\n]", " ", text[:front]) + text[front:])
    return _BLOCK_PARSER.parse(_OPENS_A_BLOCK.sub(as_item, _CODE.sub(as_rules, text)), environment)


def _locate_block(
    document: Document, content: str, place: int, lines: list[int], is_cell: bool
) -> tuple[int, int]:
    """Return the (start, end) offsets of a block's `content`, without markers such as "#"."""
    text, starts = document.text, document.line_starts
    first, *others = (line.strip() for line in content.split("\n"))

    def in_line(number: int, wanted: str) -> int:
        end = starts[number + 1] if number + 1 < len(starts) else len(text)
        return text.rfind(wanted, starts[number], end)

    if is_cell:  # markdown-it has removed the backslash from each "\|" in a table's cell.
        cell = re.compile(re.escape(first).replace(r"\|", r"\\?\|")).search(text, place)
        start, end = cell.span() if cell else (-1, -1)
    else:
        start, last = in_line(lines[0], first), (others or [first])[-1]
        end = in_line(lines[0] + len(others), last)
        end += len(last) * (end >= 0)
    if min(start, end) < 0:
        raise document.error(lines[0] + 1, "This line cannot be read as Markdown.")
    return start, end


class _Anchors:
    """Keeps links to headings working, by giving a translated heading its old slug as an anchor."""

    def __init__(self, text: str) -> None:
        named = set(re.findall(r"""(?:\{:? ?#|\b(?:id|name)=["']?)([\w-]+)""", text))
        unmet = (name for name in _LINK_TO_A_HEADING.findall(text) if name not in named)
        self._by_letters: dict[str, list[str]] = {}
        for name in dict.fromkeys(unmet):
            self._by_letters.setdefault(_letters(unquote(name)), []).append(name)
        self._seen: Counter[str] = Counter()

    def of(self, heading: str) -> str:
        """Return an <a id> anchor for each slug by which the document links to `heading`.

        Site generators make slugs differently, so only letters and digits are compared.
        """
        if not self._by_letters:
            return ""
        words = (
            each for each in _parse_inline(heading, {}) if each.type in ("text", "code_inline")
        )
        letters = _letters("".join(each.content for each in words))
        names = self._by_letters.pop(letters + str(self._seen[letters] or ""), [])
        self._seen[letters] += 1
        return "".join(f'<a id="{escape(unquote(name))}"></a>' for name in names)


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text)).lower()


def _unescape(raw: str, quotes: int) -> Unescaped:
    """Remove the ">" markers from the lines of a block that is `quotes` block quotations deep."""
    markers = re.finditer(rf"\n(?:[ \t]*>){{1,{quotes}}}", raw) if quotes else iter(())
    return Unescaped.of(raw).replace((*marker.span(), "\n") for marker in markers)


def _parse_inline(text: str, environment: dict[str, Any]) -> list[Token]:
    return (
        _INLINE_PARSER.parseInline(re.sub(r"\n[ \t>]*", "\n", text), environment)[0].children or []
    )


def _escape_block_markers(text: str) -> str:
    """Escape a "-", "#" or "1." that the translation has moved to the start of a line."""
    return _STARTS_A_BLOCK.sub(lambda marker: f"{marker[0]}\\", re.sub("^>", r"\\>", text))


def _escape_bars(text: str) -> str:
    return re.sub(r"(?<!\\)\|", r"\\|", text)


def _inline_structure(text: str, environment: dict[str, Any]) -> list[str]:
    """Summarize a block's inline markup, ignoring its words and order, to compare a translation."""
    opened: list[list[str]] = [[]]
    for token in _parse_inline(text, environment):
        address = token.attrs.get("href", token.attrs.get("src"))
        if token.nesting > 0:
            opened.append([f"{token.type} {address}"])
        elif token.nesting < 0:
            held = _sorted(opened.pop())
            opened[-1].append(str(hash(tuple(held))))
        elif token.type == "text":
            opened[-1] += ["text"] if opened[1:] and any(map(str.isalnum, token.content)) else []
        elif token.type != "softbreak":
            code = token.content.split() if token.type == "code_inline" else []
            opened[-1].append(f"{token.type} {address} {code}")
    return _sorted(opened[0])


def _sorted(held: list[str]) -> list[str]:
    """Sort an element's children, and collapse all its "text" children into one."""
    return sorted(each for each in held if each != "text") + ["text"] * ("text" in held)


def _structure(text: str, front: int) -> list[object]:
    """List a document's blocks with their code and inline markup, but without their words."""
    environment: dict[str, Any] = {}
    return [
        _inline_structure(token.content, environment)
        if token.type == "inline"
        else (token.type, token.tag, token.type != "html_block" and token.content)
        for token in _parse_blocks(text, front, environment)
    ]
