"""Telling what is not prose by its shape: placeholders, addresses and code.

There are two rules. What lies between a pair of signs that templates use, or follows printf's
sign, is a placeholder, and may touch a word. Any other run of characters between spaces stays
whole if it has a sign, or joins its letters in a way, that prose does not.

The markup that has a definite start and end: tags, Markdown, placeholders, ICU and escapes.

It is the same in every format, as a program's string may hold HTML, and a page a template.
"""

import html
import re
from collections.abc import Iterator
from dataclasses import replace

import regex

from t2t.localize import html_tags
from t2t.localize.html_tags import TEMPLATE, between, braces
from t2t.localize.segments import SEAM, Kind, Mark, Part, Piece, Segment, Spelled, Syntax
from t2t.text.sentences import UNSPACED, UNSPACED_RANGES

_IN_URL = rf"""(?:(?!&(?:[gl]t|quot|nbsp);)[^\s<>"`(){{}}\[\]{SEAM}{UNSPACED_RANGES}])"""
_TO_ITS_END = rf"""(?:{_IN_URL}|\({_IN_URL}*+\))*(?<![.,;:!?'*_~\p{{Pi}}\p{{Pf}}])"""
_WIDTH = r"[-+#']?(?:\d+|\*)?(?:\.(?:\d+|\*))?(?:(?:hh|ll|[hlLzjt])(?=[diouxXfsc]))?"
IN_PARENTHESES = r"\((?:[^()\n]++|" * 3 + "(?!)" + r")*+\)" * 3
PLACEHOLDER = "|".join(
    [
        TEMPLATE,
        rf"(?:[$%#@]|\\[A-Za-z]++)?{braces(4, '[^{}<]')}",
        r"\[\[[^\[\]\n]++\]\](?!\()|\*\|[\w:]++\|\*",
        rf"\$[A-Za-z]*+{IN_PARENTHESES}|\$[A-Z_\d]++\$|%[A-Za-z_]{{3}}\w*+%(?![%\w])",
        rf"%(?:\d+\$|\([\w. -]+\)|<\w+>|\[\d+\]){_WIDTH}[A-Za-z@]|%<\w+>|%#@\w+@",
        rf"(?<!\d)%(?:[A-Z_]{{2}}\w*+|{_WIDTH}(?:@|[A-Za-z][a-z]*+)|L?\d+)|%[sd]\b",
    ]
)
CODE = "|".join(
    [
        r"(?<!`)(?!`[^`']{1,200}(?<=\w)'[\s.,;:)])"  # `This' is a quotation, and not code.
        r"(?P<ticks>`{1,9}+)(?s:.){1,1000}?(?<!`)(?P=ticks)(?!`)",
        r"<(?:[A-Za-z][\w+.-]++:|[\w+.-]++@)[^\s<>]++>",
        rf"(?<![A-Za-z\d])(?:[a-z][a-z\d+]{{1,15}}://|www\.|mailto:)(?=\S){_TO_ITS_END}",
        rf"(?:\b[A-Za-z]:|\\|%\w+%)\\(?:[\w(][\w ().-]{{0,40}}(?<! )\\)*(?=\w){_TO_ITS_END}",
        # Mathematics. The dollars of two prices enclose none, and nor do escaped brackets.
        r"\$\$[^$]++\$\$|\$(?![\s\d]|[A-Z_]{2,}\$|\w+\$\w)[^$\n]++(?<![\s\\])\$(?!\w)",
        r"\$\d[^$\n\\^_=]*+[^$\n]++(?<!\s)\$(?!\w)",
        r"(?=\\\((?:\w\\\)|[^)]{0,99}?(?:[\^_=+]|\\\w)))" + between(r"\\\(", r"\\\)"),
        r"(?=\\\[[^\]]{0,99}?(?:[\^=]|\\\w))" + between(r"\\\[", r"\\\]"),
        r"\b[A-Z]{2}\d\d(?: [A-Z\d]{4}){3,7}(?: \d{1,3})?\b",  # An IBAN.
        r"(?<!\w)\+\d[\d ()-]{6,20}\d",  # A telephone number.
    ]
)
"""What is no prose, though it may have spaces, brackets or the signs of emphasis within it."""


# The names of two kinds of marks. No tag can have them.
A_PLACEHOLDER, SOME_CODE = "a placeholder", "some code"
_BRANCHES = braces(12)
_ATTRIBUTE_LIST = r"\{(?::|[ ]?[.#][\w-])[^{}\n]*+(?<!#)\}"  # Markdown's, such as {#top}.
_MARKUP = "|".join(
    [
        r"(?P<entity>&(?:[A-Za-z]\w{1,30}|#\d{1,7}|#[xX][\da-fA-F]{1,6});)",
        r"(?P<doubled>%%|(?<=\p{L})''(?=\p{L}))",
        rf"(?P<icu>(?=\{{\s*[\w.]+\s*,\s*(?:plural|select|selectordinal)\s*,)"
        rf"(?:{_BRANCHES}|(?P<malformed>(?s:.)*+)))",
        rf"(?P<point>\x1b\[[\d;]*+m|\[\^[^\[\]\s]++\]|\{{\\[^{{}}]*+\}}|{_ATTRIBUTE_LIST})",
        rf"(?P<unseen>{html_tags.UNSEEN})",
        rf"(?P<code>{CODE})",
        rf"(?P<placeholder>{PLACEHOLDER})",
        rf"(?P<tag>{html_tags.TAG})",
        r"(?P<bracket>[!^]?\[)",
        r"(?P<link>\](?:\((?:[^()]++|\([^()]*+\))*+\)(?:\{[^{}\n]*+\})?|\[(?!\^)[^\[\]]*+\])?)",
        r"(?P<emphasis>\*++(?!\.[\w*])|_++|~~|==|\^\^)",
    ]
)
_IN_TEXT = regex.compile(_MARKUP)
_IN_MARKDOWN = regex.compile(rf"{_MARKUP}|(?P<escape>\\[!-/:-@\[-`{{-~])")
# The statements of Angular, Blade and Razor, such as "@if (done) {" and "@endif".
_OPENS_A_BODY = r"\s*+\{(?![{%])"
_DIRECTIVES = [
    rf"[a-z]++(?: if)? ?{IN_PARENTHESES}(?:{_OPENS_A_BODY})?",
    rf"[a-z]++{_OPENS_A_BODY}",
    r"let\s[^;@]*+;|end[a-z]+|else\b",
]
_IN_HTML = regex.compile(rf"(?P<directive>(?<!\w)@(?:{'|'.join(_DIRECTIVES)})|\}})|{_MARKUP}")
# Statements, such as {% if %}, stay where they are, with the words between them.
_STATEMENT = regex.compile(
    r"\{%|\{#|\{\{[-~ ]*(?:[#/^!<%]|(?:else|end|if|range|with)\b)|<%(?![=-])|<\?(?!=|php\s+echo)"
)
_TITLE = regex.compile(r"""(?<=\s")[^"]++(?="\s*\))""")
_PLAIN_WORD = regex.compile(r"\p{L}\p{Ll}+(?:['’-]\p{L}+)*")


def with_markup_marked(text: Spelled, syntax: Syntax) -> Spelled:
    """The text with its tags, links, emphasis and placeholders as marks, and its escapes undone."""
    found = _Changes(text, syntax)
    pattern = {"markdown": _IN_MARKDOWN, "html": _IN_HTML}.get(syntax.markup, _IN_TEXT)
    for match in pattern.finditer(text.text):
        found.add(match)
    return text.replaced(found.finished())


class _Changes:
    """Collects the changes to a text. An opening sign becomes a mark once its partner is found."""

    def __init__(self, text: Spelled, syntax: Syntax) -> None:
        self._text, self._syntax = text, syntax
        self._changes: list[tuple[int, int, Piece | None]] = []
        self._opened: dict[str, list[int]] = {}  # For each opening sign, its places in `_changes`.
        self._elements = html_tags.OpenElements(syntax.languages[0])
        self._kept: html_tags.Tag | None = None  # The element whose text is being passed over.
        closings = re.finditer(r"</(\w[\w:.-]*)", text.text)
        self._last_closings = {closing[1].lower(): closing.start() for closing in closings}

    def add(self, match: regex.Match[str]) -> None:
        text, (start, end), what = self._text, match.span(), match.lastgroup
        if what == "tag":
            self._add_tag(html_tags.Tag.of(match))
        elif self._kept:
            return
        elif what == "entity" and html.unescape(match[0]) in (match[0], ""):
            self._add(Kind.PROTECTED, start, end)
        elif what in ("entity", "doubled", "escape"):
            meaning = html.unescape(match[0]) if what == "entity" else match[0][1]
            self._changes.append((start, end, meaning))
        elif match["malformed"]:
            self._add(Kind.PROTECTED, start, end)
        elif what == "icu":
            self._add(Kind.PROTECTED, start, end, A_PLACEHOLDER, tuple(self._branches(start, end)))
        elif what in ("placeholder", "directive"):
            is_a_statement = what == "directive" or _STATEMENT.match(match[0])
            self._add(Kind.BREAK if is_a_statement else Kind.PROTECTED, start, end, A_PLACEHOLDER)
        elif what == "bracket":
            self._open("[", start, end)
        elif what == "link":
            self._close_bracket(start, end)
        elif what == "emphasis":
            self._add_emphasis(match[0], start, end)
        elif what == "point" and re.fullmatch(r"\{.*\}\s*", text.text[start : start + 200]):
            self._add(Kind.BREAK, start, end)  # A heading's or a paragraph's own attributes.
        else:
            self._add(Kind.PROTECTED if what == "code" else Kind.POINT, start, end, SOME_CODE)

    def finished(self) -> Iterator[tuple[int, int, Piece]]:
        if self._kept:
            self._end_kept(len(self._text.text))
        return ((start, end, new) for start, end, new in self._changes if new is not None)

    def _add(
        self, kind: Kind, start: int, end: int, name: str = "", parts: tuple[Part, ...] = ()
    ) -> None:
        """Add a mark, in place of any that were found within it."""
        while self._changes and self._changes[-1][0] >= start:
            self._changes.pop()
        self._forget_signs_from(len(self._changes))
        self._changes.append((start, end, self._text.mark(kind, start, end, name, parts)))

    def _parts(
        self, start: int, end: int, spans: list[tuple[int, int]], syntax: Syntax
    ) -> tuple[Part, ...]:
        """A stretch as it is spelled, with a segment for each of the spans within it."""
        parts: list[Part] = []
        for first, last in spans:
            parts += [self._text.raw(start, first), Segment(self._text.raw(first, last), syntax)]
            start = last
        return (*parts, self._text.raw(start, end))

    def _branches(self, start: int, end: int) -> Iterator[Part]:
        """Yield an ICU message as it is spelled, with a segment for each of its branches."""
        text, syntax = self._text, self._syntax.nested()
        markup = "message" if syntax.markup == "text" else syntax.markup
        for branch in regex.compile(_BRANCHES).finditer(text.text, start + 1, end - 1):
            key = re.split(r"[\s,}]", text.text[start : branch.start()].rstrip())[-1]
            yield text.raw(start, branch.start() + 1)
            start = branch.end() - 1
            own = replace(syntax, markup=markup, is_singular=key in ("one", "=1"))
            yield Segment(text.raw(branch.start() + 1, start), own)
        yield text.raw(start, end)

    def _add_tag(self, tag: html_tags.Tag) -> None:
        elements, (start, end) = self._elements, tag.match.span()
        elements.close_before(tag.name)
        if self._kept and elements.is_translated:
            self._end_kept(start)
        # Outside HTML, a lone <code> names a value, and <no name given> is prose in brackets.
        if self._syntax.markup == "html" or self._last_closings.get(tag.name, -1) >= start:
            elements.follow(tag)
        elif self._is_prose(tag):
            self._add(Kind.OPENING, start, start + 1, "<")
            self._add(Kind.CLOSING, end - 1, end, "<")
            return
        if self._kept and elements.is_translated:
            self._end_kept(end if tag.kind is Kind.CLOSING else start)
            if tag.kind is Kind.CLOSING:
                return
        if elements.is_translated or (not self._kept and tag.name in html_tags.BLOCKS):
            self._changes.append((start, end, tag.mark(self._text, self._syntax)))
        if not elements.is_translated:
            self._kept = self._kept or tag

    def _is_prose(self, tag: html_tags.Tag) -> bool:
        has_only_words = regex.fullmatch(r"<\p{L}+(?: \p{L}+)+>", tag.match[0])
        is_own = tag.kind is Kind.OPENING and tag.name not in html_tags.BLOCKS
        return (
            bool(has_only_words) and is_own and not self._kept and self._syntax.markup != "markdown"
        )

    def _end_kept(self, end: int) -> None:
        tag, self._kept = self._kept, None
        assert tag
        if tag.name in html_tags.BLOCKS:
            self._add(Kind.BREAK, tag.match.end(), end)
        else:
            self._add(
                Kind.POINT if tag.is_an_icon else Kind.PROTECTED, tag.match.start(), end, SOME_CODE
            )

    def _open(self, sign: str, start: int, end: int) -> None:
        self._opened.setdefault(sign, []).append(len(self._changes))
        self._changes.append((start, end, None))

    def _forget_signs_from(self, number: int) -> None:
        for numbers in self._opened.values():
            while numbers and numbers[-1] >= number:
                numbers.pop()

    def _pair(self, sign: str, closing: Mark, start: int, end: int) -> None:
        number = self._opened[sign][-1]
        first, last, _ = self._changes[number]
        self._changes[number] = (
            first,
            last,
            self._text.mark(Kind.OPENING, first, last, closing.name),
        )
        self._forget_signs_from(number)
        self._changes.append((start, end, closing))

    def _add_emphasis(self, sign: str, start: int, end: int) -> None:
        text = self._text.text
        before, after = text[max(0, start - 1) : start] or " ", text[end : end + 1] or " "
        starts_a_word, ends_a_word = (
            not inner.isspace() and (not outer.isalnum() or bool(UNSPACED.match(outer)))
            for inner, outer in ((after, before), (before, after))
        )
        if ends_a_word and self._opened.get(sign):
            first, last, _ = self._changes[self._opened[sign][-1]]
            is_a_name = sign[0] == "_" and self._syntax.markup != "markdown"
            if is_a_name and _is_one_token(text, last, start):
                self._add(Kind.PROTECTED, first, end, A_PLACEHOLDER)
            else:
                self._pair(sign, self._text.mark(Kind.CLOSING, start, end, sign), start, end)
        elif starts_a_word and len(sign) <= 3 and after != sign[0]:
            self._open(sign, start, end)
        elif sign[0] == "*" and before.isalpha() and ends_a_word:
            self._add(Kind.POINT, start, end)  # A footnote's star.

    def _close_bracket(self, start: int, end: int) -> None:
        text, markup = self._text, self._syntax.markup
        if not self._opened.get("["):
            return None
        first, last, _ = self._changes[self._opened["["][-1]]
        ending, is_an_image = text.text[start:end], text.text[first] == "!"
        titles = [title.span() for title in _TITLE.finditer(text.text, start, end)][-1:]
        parts = self._parts(start, end, titles, html_tags.within_attribute(self._syntax))
        closing = text.mark(Kind.CLOSING, start, end, "a", parts if titles else ())
        label = " ".join(text.text[last:start].split()) if start - last < 1000 else ""
        if ending == "][]" or (ending == "]" and label.upper() in self._syntax.labels):
            # The link finds its address by its text, so the old text becomes its label.
            closing = replace(closing, raw=f"][{self._syntax.encode(label)}]")
        elif ending == "]":
            is_a_word = markup == "cue" or markup != "message" and _PLAIN_WORD.fullmatch(label)
            is_a_shortcode = re.match(r"[\w-]+ [\w-]+=", label)
            if is_a_shortcode or (_is_one_token(text.text, last, start) and not is_a_word):
                return self._add(Kind.PROTECTED, last - 1, end, A_PLACEHOLDER)
            self._changes[self._opened["["][-1]] = last - 1, last, None
            closing, is_an_image = replace(closing, name="["), False
        if not is_an_image:
            return self._pair("[", closing, start, end)
        described = self._parts(first, start, [(last, start)], self._syntax.nested())
        ends = closing.parts or (closing.raw or "",)
        return self._add(Kind.POINT, first, end, "img", (*described, *ends))


def _is_one_token(text: str, start: int, end: int) -> bool:
    return end - start < 100 and not re.search(r"\s|\]\(", text[start:end])
