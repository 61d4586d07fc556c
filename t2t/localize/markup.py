"""Finding the markup that has a definite start and end: tags, Markdown, placeholders and ICU.

The same markup is looked for in every format, because a program's string may hold HTML and a page
may hold a template. Whatever lies between delimiters that templates use, or follows printf's "%",
counts as a placeholder, even if it touches a word.
"""

import html
import re
from collections.abc import Iterator
from dataclasses import replace

import regex

from t2t.localize import html_tags
from t2t.localize.html_tags import TEMPLATE, between, braces
from t2t.localize.segments import (
    SEAM,
    Kind,
    Part,
    Piece,
    Protected,
    Segment,
    Splice,
    Syntax,
    Unescaped,
)
from t2t.text.sentences import UNSPACED, UNSPACED_RANGES

_IN_URL = rf"""(?:(?!&(?:[gl]t|quot|nbsp);)[^\s<>"`(){{}}\[\]{SEAM}{UNSPACED_RANGES}])"""
_REST_OF_URL = rf"""(?:{_IN_URL}|\({_IN_URL}*+\))*(?<![.,;:!?'*_~\p{{Pi}}\p{{Pf}}])"""
_PRINTF_WIDTH = r"[-+#']?(?:\d+|\*)?(?:\.(?:\d+|\*))?(?:(?:hh|ll|[hlLzjt])(?=[diouxXfsc]))?"
_IN_PARENTHESES = r"\((?:[^()\n]++|" * 3 + "(?!)" + r")*+\)" * 3
_PLACEHOLDER = "|".join(
    [
        TEMPLATE,
        rf"(?:[$%#@]|\\[A-Za-z]++)?{braces(4, '[^{}<]')}",
        r"\[\[[^\[\]\n]++\]\](?!\()|\*\|[\w:]++\|\*",
        rf"\$[A-Za-z]*+{_IN_PARENTHESES}|\$[A-Z_\d]++\$|%[A-Za-z_]{{3}}\w*+%(?![%\w])",
        rf"%(?:\d+\$|\([\w. -]+\)|<\w+>|\[\d+\]){_PRINTF_WIDTH}[A-Za-z@]|%<\w+>|%#@\w+@",
        rf"(?<!\d)%(?:[A-Z_]{{2}}\w*+|{_PRINTF_WIDTH}(?:@|[A-Za-z][a-z]*+)|L?\d+)|%[sd]\b",
    ]
)
_CODE = "|".join(
    [
        r"(?<!`)(?!`[^`']{1,200}(?<=\w)'[\s.,;:)])"  # `This' is a quotation, and not code.
        r"(?P<ticks>`{1,9}+)(?s:.){1,1000}?(?<!`)(?P=ticks)(?!`)",
        r"<(?:[A-Za-z][\w+.-]++:|[\w+.-]++@)[^\s<>]++>",
        rf"(?<![A-Za-z\d])(?:[a-z][a-z\d+]{{1,15}}://|www\.|mailto:)(?=\S){_REST_OF_URL}",
        rf"(?:\b[A-Za-z]:|\\|%\w+%)\\(?:[\w(][\w ().-]{{0,40}}(?<! )\\)*(?=\w){_REST_OF_URL}",
        # TeX's mathematics, but not the text between two prices or between escaped brackets.
        r"\$\$[^$]++\$\$|\$(?![\s\d]|[A-Z_]{2,}\$|\w+\$\w)[^$\n]++(?<![\s\\])\$(?!\w)",
        r"\$\d[^$\n\\^_=]*+[^$\n]++(?<!\s)\$(?!\w)",
        r"(?=\\\((?:\w\\\)|[^)]{0,99}?(?:[\^_=+]|\\\w)))" + between(r"\\\(", r"\\\)"),
        r"(?=\\\[[^\]]{0,99}?(?:[\^=]|\\\w))" + between(r"\\\[", r"\\\]"),
        r"\b[A-Z]{2}\d\d(?: [A-Z\d]{4}){3,7}(?: \d{1,3})?\b",  # An IBAN.
        r"(?<!\w)\+\d[\d ()-]{6,20}\d",  # A telephone number.
    ]
)
"""A pattern for code, URLs, paths and mathematics, which may contain spaces, brackets or "*"."""


# Values of `Protected.name` for spans that are not tags. Each contains a space, so that it cannot
# equal a tag's name.
A_PLACEHOLDER, SOME_CODE = "a placeholder", "some code"
_BRANCHES = braces(12)
_ATTRIBUTE_LIST = r"\{(?::|[ ]?[.#][\w-])[^{}\n]*+(?<!#)\}"  # In Markdown, as in {#top}.
_MARKUP = "|".join(
    [
        r"(?P<entity>&(?:[A-Za-z]\w{1,30}|#\d{1,7}|#[xX][\da-fA-F]{1,6});)",
        r"(?P<doubled>%%|(?<=\p{L})''(?=\p{L}))",
        rf"(?P<icu>(?=\{{\s*[\w.]+\s*,\s*(?:plural|select|selectordinal)\s*,)"
        rf"(?:{_BRANCHES}|(?P<malformed>(?s:.)*+)))",
        rf"(?P<standalone>\x1b\[[\d;]*+m|\[\^[^\[\]\s]++\]|\{{\\[^{{}}]*+\}}|{_ATTRIBUTE_LIST})",
        rf"(?P<unseen>{html_tags.UNSEEN})",
        rf"(?P<code>{_CODE})",
        rf"(?P<placeholder>{_PLACEHOLDER})",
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
    rf"[a-z]++(?: if)? ?{_IN_PARENTHESES}(?:{_OPENS_A_BODY})?",
    rf"[a-z]++{_OPENS_A_BODY}",
    r"let\s[^;@]*+;|end[a-z]+|else\b",
]
_IN_HTML = regex.compile(rf"(?P<directive>(?<!\w)@(?:{'|'.join(_DIRECTIVES)})|\}})|{_MARKUP}")
# A template's statements, such as {% if %}, are breaks, so that no word moves across one.
_STATEMENT = regex.compile(
    r"\{%|\{#|\{\{[-~ ]*(?:[#/^!<%]|(?:else|end|if|range|with)\b)|<%(?![=-])|<\?(?!=|php\s+echo)"
)
_TITLE = regex.compile(r"""(?<=\s")[^"]++(?="\s*\))""")
_PLAIN_WORD = regex.compile(r"\p{L}\p{Ll}+(?:['’-]\p{L}+)*")


def protect_markup(text: Unescaped, syntax: Syntax) -> Unescaped:
    """Replace tags, links, emphasis and placeholders with protected spans, and decode entities."""
    parser = _MarkupParser(text, syntax)
    pattern = {"markdown": _IN_MARKDOWN, "html": _IN_HTML}.get(syntax.markup, _IN_TEXT)
    for match in pattern.finditer(text.text):
        parser.add(match)
    return text.replace(parser.finish())


class _MarkupParser:
    """Turns a text's successive regex matches of markup into changes for `Unescaped.replace`.

    An opening delimiter such as "*" or "[" becomes a protected span only once it is closed.
    """

    def __init__(self, text: Unescaped, syntax: Syntax) -> None:
        self._text, self._syntax = text, syntax
        self._changes: list[tuple[int, int, Piece | None]] = []
        self._opened: dict[str, list[int]] = {}  # Unclosed delimiters' indices in `_changes`.
        self._elements = html_tags.OpenElements(syntax.languages[0])
        self._kept: html_tags.HtmlTag | None = None  # The open element that is not translated.
        closings = re.finditer(r"</(\w[\w:.-]*)", text.text)
        self._last_closings = {closing[1].lower(): closing.start() for closing in closings}

    def add(self, match: regex.Match[str]) -> None:
        text, (start, end), what = self._text, match.span(), match.lastgroup
        if what == "tag":
            self._add_tag(html_tags.HtmlTag.of(match))
        elif self._kept:
            return
        elif what == "entity" and html.unescape(match[0]) in (match[0], ""):
            self._add(Kind.WORD, start, end)
        elif what in ("entity", "doubled", "escape"):
            meaning = html.unescape(match[0]) if what == "entity" else match[0][1]
            self._changes.append((start, end, meaning))
        elif match["malformed"]:
            self._add(Kind.WORD, start, end)
        elif what == "icu":
            self._add(Kind.WORD, start, end, A_PLACEHOLDER, self._branches(start, end))
        elif what in ("placeholder", "directive"):
            is_a_statement = what == "directive" or _STATEMENT.match(match[0])
            self._add(Kind.BREAK if is_a_statement else Kind.WORD, start, end, A_PLACEHOLDER)
        elif what == "bracket":
            self._open("[", start, end)
        elif what == "link":
            self._close_bracket(start, end)
        elif what == "emphasis":
            self._add_emphasis(match[0], start, end)
        elif what == "standalone" and re.fullmatch(r"\{.*\}\s*", text.text[start : start + 200]):
            self._add(Kind.BREAK, start, end)  # An attribute list stays at its block's end.
        else:
            self._add(Kind.WORD if what == "code" else Kind.STANDALONE, start, end, SOME_CODE)

    def finish(self) -> Iterator[tuple[int, int, Piece]]:
        if self._kept:
            self._protect_kept_element(len(self._text.text))
        return ((start, end, new) for start, end, new in self._changes if new is not None)

    def _add(
        self, kind: Kind, start: int, end: int, name: str = "", parts: tuple[Part, ...] = ()
    ) -> None:
        """Add a protected span, which replaces any spans that were found within it."""
        while self._changes and self._changes[-1][0] >= start:
            self._changes.pop()
        self._forget_opened_from(len(self._changes))
        self._changes.append((start, end, self._text.protect(kind, start, end, name, parts)))

    def _branches(self, start: int, end: int) -> tuple[Part, ...]:
        """Split an ICU plural or select message into raw text and a `Segment` for each branch."""
        text, syntax, splices = self._text, self._syntax.nested(), list[Splice]()
        markup = "message" if syntax.markup == "text" else syntax.markup
        for branch in regex.compile(_BRANCHES).finditer(text.text, start + 1, end - 1):
            before = text.text[splices[-1].end if splices else start : branch.start()]
            key = re.split(r"[\s,}]", before.rstrip())[-1]
            own = replace(syntax, markup=markup, is_singular=key in ("one", "=1"))
            splices.append(self._as_segment(branch.start() + 1, branch.end() - 1, own))
        return text.splice(start, end, splices)

    def _as_segment(self, start: int, end: int, syntax: Syntax) -> Splice:
        return Splice(start, end, [Segment(self._text.raw(start, end), syntax)])

    def _add_tag(self, tag: html_tags.HtmlTag) -> None:
        elements, (start, end) = self._elements, tag.match.span()
        elements.close_before(tag.name)
        if self._kept and elements.is_translated:
            self._protect_kept_element(start)
        # Outside HTML files, a start tag opens an element only if its end tag follows, because a
        # lone "<code>" may be a placeholder.
        if self._syntax.markup == "html" or self._last_closings.get(tag.name, -1) >= start:
            elements.follow(tag)
        elif self._is_prose(tag):
            self._add(Kind.OPENING, start, start + 1, "<")
            self._add(Kind.CLOSING, end - 1, end, "<")
            return
        if self._kept and elements.is_translated:
            self._protect_kept_element(end if tag.kind is Kind.CLOSING else start)
            if tag.kind is Kind.CLOSING:
                return
        if elements.is_translated or (not self._kept and tag.name in html_tags.BLOCKS):
            self._changes.append((start, end, tag.protect(self._text, self._syntax)))
        if not elements.is_translated:
            self._kept = self._kept or tag

    def _is_prose(self, tag: html_tags.HtmlTag) -> bool:
        """Whether an unclosed tag is really words in angle brackets, as in "<no name given>"."""
        has_only_words = regex.fullmatch(r"<\p{L}+(?: \p{L}+)+>", tag.match[0])
        is_inline = tag.kind is Kind.OPENING and tag.name not in html_tags.BLOCKS
        may_be_prose = is_inline and not self._kept and self._syntax.markup != "markdown"
        return may_be_prose and bool(has_only_words)

    def _protect_kept_element(self, end: int) -> None:
        """Protect the open untranslatable element, such as <code>, as one span up to `end`."""
        tag, self._kept = self._kept, None
        assert tag
        if tag.name in html_tags.BLOCKS:
            self._add(Kind.BREAK, tag.match.end(), end)
        else:
            kind = Kind.STANDALONE if tag.is_an_icon else Kind.WORD
            self._add(kind, tag.match.start(), end, SOME_CODE)

    def _open(self, delimiter: str, start: int, end: int) -> None:
        self._opened.setdefault(delimiter, []).append(len(self._changes))
        self._changes.append((start, end, None))

    def _forget_opened_from(self, number: int) -> None:
        for numbers in self._opened.values():
            while numbers and numbers[-1] >= number:
                numbers.pop()

    def _pair(self, delimiter: str, closing: Protected, start: int, end: int) -> None:
        """Record the last open `delimiter` and `closing` as a pair of opening and closing tags."""
        number = self._opened[delimiter][-1]
        first, last, _ = self._changes[number]
        opening = self._text.protect(Kind.OPENING, first, last, closing.name)
        self._changes[number] = first, last, opening
        self._forget_opened_from(number)
        self._changes.append((start, end, closing))

    def _add_emphasis(self, delimiter: str, start: int, end: int) -> None:
        text = self._text.text
        before, after = text[max(0, start - 1) : start] or " ", text[end : end + 1] or " "
        starts_a_word, ends_a_word = (
            not inner.isspace() and (not outer.isalnum() or bool(UNSPACED.match(outer)))
            for inner, outer in ((after, before), (before, after))
        )
        if ends_a_word and self._opened.get(delimiter):
            first, last, _ = self._changes[self._opened[delimiter][-1]]
            is_a_name = delimiter[0] == "_" and self._syntax.markup != "markdown"
            if is_a_name and _is_one_token(text, last, start):
                self._add(Kind.WORD, first, end, A_PLACEHOLDER)
            else:
                self._pair(
                    delimiter, self._text.protect(Kind.CLOSING, start, end, delimiter), start, end
                )
        elif starts_a_word and len(delimiter) <= 3 and after != delimiter[0]:
            self._open(delimiter, start, end)
        elif delimiter[0] == "*" and before.isalpha() and ends_a_word:
            self._add(Kind.STANDALONE, start, end)  # The "*" of a footnote, after its word.

    def _close_bracket(self, start: int, end: int) -> None:
        """Parse a "]", and record the link, image, placeholder or pair of brackets that it ends."""
        text, markup = self._text, self._syntax.markup
        if not self._opened.get("["):
            return None
        first, last, _ = self._changes[self._opened["["][-1]]
        ending, is_an_image = text.text[start:end], text.text[first] == "!"
        titles = [title.span() for title in _TITLE.finditer(text.text, start, end)][-1:]
        in_title = html_tags.attribute_syntax(self._syntax)
        parts = text.splice(start, end, (self._as_segment(a, b, in_title) for a, b in titles))
        closing = text.protect(Kind.CLOSING, start, end, "a", parts if titles else ())
        label = " ".join(text.text[last:start].split()) if start - last < 1000 else ""
        if ending == "][]" or (ending == "]" and label.upper() in self._syntax.link_labels):
            # In [text] and [text][], the text is also the label of the link's definition.
            # Translation changes the text, so write the label out: [translation][text].
            closing = replace(closing, raw=f"][{self._syntax.escape(label)}]")
        elif ending == "]":
            is_a_word = markup == "cue" or markup != "message" and _PLAIN_WORD.fullmatch(label)
            is_a_shortcode = re.match(r"[\w-]+ [\w-]+=", label)
            if is_a_shortcode or (_is_one_token(text.text, last, start) and not is_a_word):
                return self._add(Kind.WORD, last - 1, end, A_PLACEHOLDER)
            self._changes[self._opened["["][-1]] = last - 1, last, None
            closing, is_an_image = replace(closing, name="["), False
        if not is_an_image:
            return self._pair("[", closing, start, end)
        described = text.splice(
            first, start, [self._as_segment(last, start, self._syntax.nested())]
        )
        ends = closing.parts or (closing.raw or "",)
        return self._add(Kind.STANDALONE, first, end, "img", (*described, *ends))


def _is_one_token(text: str, start: int, end: int) -> bool:
    return end - start < 100 and not re.search(r"\s|\]\(", text[start:end])
