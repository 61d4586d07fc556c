"""Cutting a segment of any format into ordinary text and protected spans.

`scan` first protects the markup. In the remaining text it then finds a menu's access key, white
space that must be kept, and runs of characters that look like code and not like words.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import NamedTuple

import regex

from t2t.localize.markup import A_PLACEHOLDER, SOME_CODE, protect_markup
from t2t.localize.segments import (
    JOINS_SPANS,
    LETTER,
    SEAM,
    Kind,
    Piece,
    Protected,
    Segment,
    Syntax,
    Unescaped,
    has_kind,
    spans_in,
)
from t2t.text.sentences import OBJECT, UNSPACED_RANGES

# Matches the "&" that marks a menu's underlined letter, as in "&File". In plain text it must be
# near the start of a word, so that "rock&roll" does not match.
_ACCESS_KEY = regex.compile(r"(?<=(?<!\S)\p{L}{0,2})&(?=\p{L}\p{Ll})")
# In a program's string, an access key's "&" may precede any letter, except as in "R&D". GTK's "_"
# and LibreOffice's "~" count only before a word or in a capitalized word, to spare identifiers.
_ACCESS_KEY_IN_MESSAGE = regex.compile(
    r"""(?<![&\p{Lu}])&(?=\p{L}|\d\b)(?!\w+[;=]) | (?<=\b\p{Lu})&(?=\p{Ll})
    | (?<=(?<![^\s("'])(?:\p{Lu}\p{Ll}*)?) [_~] (?=(?:\p{L}\p{Ll}*|OK)\b(?!\.\w))""",
    regex.VERBOSE,
)
_EMOJI = r"(?:(?=\p{Emoji_Presentation}|\p{Extended_Pictographic}\ufe0f|.\ufe0f?\u20e3)\X)"
_GAPS = regex.compile(
    rf"""(?P<emoji>(?:[ ]?(?:{_EMOJI}|(?<![\w:]):[a-z][a-z\d_+-]++:(?!\w)))+)
    |(?P<margin>^[ \t\r\n]++|(?<![ \t\r\n])[ \t\r\n]++$)
    |(?P<bar>[ ]\|[ ]|(?<=\p{{Ll}}|[.!])\|(?=\p{{Lu}}\p{{Ll}}|[{OBJECT}:])
        |;;|(?<=\p{{L}});(?=\p{{L}}))
    |(?P<escaped>(?<![ ])[ ]*+(?:(?<!\p{{Lu}}\p{{Lu}})\\[nrt][ ]*+)++|(?<=\p{{Ll}}|\p{{P}})\\N)
    |(?P<lines>(?<![ ])[ ]*+\\?(?:[\t\n\r][ ]*+)++)
    |(?P<columns>(?<![ ])[ ]{{2,}}+)""",
    regex.VERBOSE,
)
_ENDS_A_SENTENCE = regex.compile(rf"(?:^|\p{{Sentence_Terminal}})[\s{SEAM}]*$", regex.REVERSE)
# Matches a line that ends a sentence. A full stop after a short word may be an abbreviation's.
_ENDS_A_LINE = regex.compile(
    rf"""(?:(?:\p{{Ll}}{{3}}|[^\p{{L}}\d])\.|[!?:。])["')”{SEAM}]*$""", regex.REVERSE
)
_FULL_LINE = 40  # A line of plain text with fewer characters was not wrapped.
_LONG_LINE = regex.compile(r"[^\n]{50}(?:[ ]\p{Ll}+|,)$", regex.REVERSE)
_ENDS_A_WORD = regex.compile(r"[\p{Lu}\p{Ll}]\p{Ll}$")
_FORMATTING = {"b", "i", "u", "em", "strong", "*", "**", "***", "_", "__", "sub", "sup", "c"}
# A quick test for anything that may need protecting. Most sentences fail it, and so skip all the
# slower patterns.
_MAY_HAVE_A_SPAN = re.compile(
    r"""[^\w ,.;:!?'"’()-]|_|[.:;?(]\w|\w\(|yy|YY|MM|--|''|\B-\w|^ | $|  """
    r"|[a-z][A-Z]|[^\W\d]-?\d|\d-?[^\W\d]"
)
_RUN = regex.compile(rf"[^\s{SEAM}—–…{UNSPACED_RANGES}\p{{Line_Break=Complex_Context}}]+")
# The punctuation around a word, and endings such as the English "'s" and the German "-Datei".
_BEFORE_WORD = regex.compile(r"""(?:[("'¿¡\p{Pi}\p{Pf}„‚]|\.{2,}+(?!/))*+""")
_AFTER_WORD = regex.compile(r"""(?:['’]s|-\p{Lu}\p{Ll}+)?[.,;:!?)"'\p{Pi}\p{Pf}]*""", regex.REVERSE)
_ONE = rf"[\p{{L}}{OBJECT}]"  # One letter, or one protected span.
_IS_CODE = regex.compile(
    rf"""[_\\`{{}}^]                               # Symbols that prose never has,
    | [=|<>*\[\]~]\S*{_ONE} | {_ONE}\S*[=|<>*\[\]~]  # or has only beside numbers,
    | [@\#$]{_ONE} | \w@ | ^[-=<>|&!*~\#]{{2,}}(?<!--)$
    | ^(?:\.{{0,2}}/|[.:]|--?(?=[a-z]\w?$)|--){_ONE}  # a path, a variable or an option,
    | (?:\w\w|{OBJECT})\.\p{{Ll}} | \w\.\p{{Ll}}\w | ^\p{{Lu}}\w+\.\p{{L}}\w  # a dotted name,
    | {_ONE}(?:::|:/|[:?]\p{{Ll}}|\(\)|\(\w*[,.'"]|/[\w.-]+/|/$)
    | ^\p{{Ll}}{{2,}}\p{{Lu}}                       # camelCase,
    | ^(?=[A-Za-z-]*+\d)(?=[\d-]*+[A-Za-z])(?:[A-Z\d-]{{8,}}|[a-f\d-]{{7,}})$  # or a serial number.
    """,
    regex.VERBOSE,
)
# A date format, such as "MMM d, yyyy", consists of fields that each repeat one letter.
_IS_A_DATE_PATTERN = regex.compile(
    r"(?=.*(?:yy|YY|MM|dd|DD|HH|hh|:mm))"
    r"(?:(?:Do|(?P<letter>[A-Za-z])(?P=letter)*+)(?:[-/:., ]++|$))++"
)
# In a program's message, "$1" or a lone "#" is a placeholder, and not a price or a number sign.
_IS_A_VARIABLE = regex.compile(r"\$\d|^[#$@]$")
_LONGEST_WORD = 100


class AccessKey(NamedTuple):
    """The letter that a menu underlines, with its raw marker: "F" and "&" in "&File"."""

    raw: str
    letter: str


@dataclass(frozen=True)
class Scanned:
    """A segment that `scan` has cut into pieces."""

    segment: Segment
    pieces: list[Piece]
    """The segment's ordinary text and protected spans, in order."""
    unescaped: Unescaped
    """The segment with only its markup protected. A translation must have the same markup."""
    access_key: AccessKey | None = None

    @property
    def is_plain(self) -> bool:
        """Whether the segment is plain text without spans, so that nothing needs escaping."""
        return self.segment.syntax.markup == "text" and self.pieces == [self.segment.raw]

    @property
    def inner(self) -> list[Segment]:
        """The translatable texts nested in protected spans, such as alt texts and ICU branches."""
        parts = (part for span in spans_in(self.pieces) for part in span.parts)
        return [part for part in parts if isinstance(part, Segment)]

    def splittings(self) -> Iterator[list[Piece]]:
        """Yield ever finer ways to split the segment: as scanned, at tags, then at all spans.

        A finer splitting translates less fluently, but is more likely to preserve the markup.
        """
        pieces = self.pieces
        yield pieces
        for kinds in (Kind.OPENING, Kind.CLOSING, Kind.STANDALONE), (Kind.WRAP, Kind.WORD):
            if any(has_kind(piece, *kinds) for piece in pieces):
                pieces = [replace(x, kind=Kind.BREAK) if has_kind(x, *kinds) else x for x in pieces]
                yield pieces


def scan(segment: Segment) -> Scanned:
    """Split a segment into text to translate and protected spans, such as tags and placeholders."""
    syntax = segment.syntax
    text = syntax.unescape(segment.raw)
    if not _MAY_HAVE_A_SPAN.search(text.text):
        return Scanned(segment, [text.text], text)
    unescaped = protect_markup(text, syntax)
    text, access_key = _remove_access_key(unescaped, syntax)
    text = text.replace(_find_gaps(text, syntax))
    runs = _find_code(text.text, syntax.markup == "message")
    text = text.replace((a, b, text.protect(Kind.WORD, a, b)) for a, b in runs)
    text = text.replace(_find_superscripts(text))
    text = text.replace(_find_adjacent_spans(text))
    pieces = _pair_placeholders(list(text.pieces(0, len(text.text))))
    return Scanned(segment, _pin_outer_wraps(_separate_items(pieces)), unescaped, access_key)


def _remove_access_key(text: Unescaped, syntax: Syntax) -> tuple[Unescaped, AccessKey | None]:
    """Remove and return a menu's access key marker, as in "&File", if the text has exactly one."""
    pattern = {"message": _ACCESS_KEY_IN_MESSAGE, "text": _ACCESS_KEY}.get(syntax.markup)
    signs = list(pattern.finditer(text.text)) if pattern else []
    if len(signs) != 1 or text.text.count(signs[0][0], 0, signs[0].start()):
        return text, None
    start, end = signs[0].span()
    return text.replace([(start, end, "")]), AccessKey(text.raw(start, end), text.text[end])


def _find_gaps(text: Unescaped, syntax: Syntax) -> Iterator[tuple[int, int, Piece]]:
    """Yield (start, end, protected span) for each emoji, and each separator such as a tab."""
    for gap in _GAPS.finditer(text.text):
        (start, end), kind = gap.span(), Kind.BREAK
        is_plain_text = {
            "columns": syntax.markup != "message" or syntax.flows,
            "escaped": syntax.markup not in ("text", "message", "cue"),
            "lines": syntax.flows and not gap[0].strip(" \t"),
        }
        if is_plain_text.get(str(gap.lastgroup)):
            continue
        if gap["emoji"]:  # Within a sentence an emoji follows its word, as a standalone tag does.
            is_last = not text.text[end : end + 9].strip()
            if not is_last and not _ENDS_A_SENTENCE.match(text.text, max(0, start - 99), start):
                kind = Kind.STANDALONE
        elif gap["lines"] and _is_a_wrap(gap, syntax):
            kind = Kind.WRAP
        yield start, end, text.protect(kind, start, end)


def _is_a_wrap(gap: regex.Match[str], syntax: Syntax) -> bool:
    """Whether a line ending falls within a sentence."""
    before = gap.string[max(0, gap.start() - 200) : gap.start()]
    after = gap.string[gap.end() : gap.end() + 9].lstrip(SEAM)[:1]
    if "\\" in gap[0] or (syntax.markup == "markdown" and gap[0].startswith("  ")):
        return False
    if syntax.flows:
        return after.islower() or not _ENDS_A_LINE.search(before)
    if gap[0].count("\n") != 1 or _ENDS_A_LINE.search(before):
        return False
    line = gap.string[gap.end() : gap.end() + 200].partition("\n")[0]
    if re.match(r"\S+(?: \S+)?(?::|  )", line):  # A field's name, or a table's first column.
        return False
    previous = before.rpartition("\n")[2].strip()
    # In plain text, a short line is taken for a list item and not for a wrapped line. A program's
    # message has no such minimum length, as it may be wrapped to fit a narrow box.
    is_a_phrase = " " in previous and (syntax.markup != "text" or len(previous) >= _FULL_LINE)
    goes_on = after.isalnum() or after == OBJECT
    return after.islower() and is_a_phrase or goes_on and bool(_LONG_LINE.search(before))


def _find_code(text: str, is_message: bool) -> Iterator[tuple[int, int]]:
    """Yield the range of each word that looks like code, without the punctuation around it.

    A word looks like code if it has a symbol such as "_", or a shape such as camelCase.
    """
    if _IS_A_DATE_PATTERN.fullmatch(text):
        yield 0, len(text)
        return
    for run in _RUN.finditer(text):
        if run[0].isalpha() and run[0][1:].islower():
            continue
        start = _BEFORE_WORD.match(text, *run.span()).end()
        end = _AFTER_WORD.match(text, start, run.end()).start()
        unclosed = text.count("(", start, end) - text.count(")", start, end)
        ending = text[end : run.end()]
        end += max(0, min(unclosed, len(ending) - len(ending.lstrip(")"))))
        core = text[start:end]
        is_a_variable = is_message and _IS_A_VARIABLE.search(core)
        if (
            len(core) > _LONGEST_WORD
            or is_a_variable
            or _IS_CODE.search(core)
            or _IS_A_DATE_PATTERN.fullmatch(core)
        ):
            yield start, end


def _find_superscripts(text: Unescaped) -> Iterator[tuple[int, int, Piece]]:
    """Yield one protected span for each footnote number or exponent, including its tags.

    The cents in "5<b>99</b>" are protected too, because the model would otherwise read "599".
    """
    for found in re.finditer(
        rf"(?<=[^\s{SEAM}])({SEAM}++)([^\s{SEAM}]{{1,4}}+)(?=({SEAM}+))", text.text
    ):
        before, after = (spans_in(text.pieces(*found.span(side))) for side in (1, 3))
        opening = list(takewhile(lambda tag: tag.kind is Kind.OPENING, reversed(before)))
        closing = [(tag.kind, tag.name) for tag in after[: len(opening)]]
        is_a_number = (text.text[found.start() - 1] + found[2][0]).isdigit()
        is_an_index = is_a_number or any(tag.name in ("sub", "sup") for tag in opening)
        if opening and is_an_index and closing == [(Kind.CLOSING, tag.name) for tag in opening]:
            start, end = found.start(2) - len(opening), found.end() + len(opening)
            yield start, end, text.protect(Kind.STANDALONE, start, end)


def _find_adjacent_spans(text: Unescaped) -> Iterator[tuple[int, int, Piece]]:
    """Yield one merged span for each run of protected spans with no word between, as in "%s/%s"."""
    for run in re.finditer(f"{OBJECT}(?:{JOINS_SPANS}{OBJECT})*", text.text):
        if run[0] != OBJECT or isinstance(text.written[run.start()], str):
            yield *run.span(), text.protect(Kind.WORD, *run.span())


def _pair_placeholders(pieces: list[Piece]) -> list[Piece]:
    """Treat two placeholders that enclose words, as in "Please {a}tell us{b}.", as a pair of tags.

    A placeholder that only ends a word, as in "file{s}", becomes a standalone tag after that word.
    """
    texts = [" ", *(piece if isinstance(piece, str) else " " for piece in pieces), " "]
    opened: list[tuple[int, Protected]] = []
    for number, span in enumerate(pieces):
        if isinstance(span, str):
            continue
        before, after = texts[number][-1], texts[number + 2][0]
        if span.kind is Kind.BREAK:
            opened.clear()
        elif span.name != A_PLACEHOLDER and (
            span.kind is not Kind.STANDALONE or span.name in ("", SOME_CODE, "img")
        ):
            continue
        elif after.isalpha() and not before.isalnum():
            opened.append((number, span))
        elif opened and (before.isalpha() or before in ".!?") and not after.isalnum():
            first, opening = opened.pop()
            pieces[first] = replace(opening, kind=Kind.OPENING, name=A_PLACEHOLDER)
            pieces[number] = replace(span, kind=Kind.CLOSING, name=A_PLACEHOLDER)
        elif _ENDS_A_WORD.search(texts[number][-2:]) and not after.isalnum():
            pieces[number] = replace(span, kind=Kind.STANDALONE)
    return pieces


def _separate_items(pieces: list[Piece]) -> list[Piece]:
    """Insert a sentence break between sibling elements whose parent has no words of its own.

    Such elements are not one sentence. They are the links of a menu, or a card's title and text.
    """
    # Elements are numbered as they open. `has_words[n]` is whether element n has words outside its
    # children. `parents` lists the open elements, and `gaps` the places between two siblings.
    has_words: list[bool] = [False]
    parents, gaps, previous = [0], [], None
    for number, piece in enumerate(pieces):
        if isinstance(piece, str) or piece.kind is Kind.WORD:
            if isinstance(piece, str) and LETTER.search(piece):
                has_words[parents[-1]], previous = True, None
        elif piece.kind is Kind.OPENING:
            if previous and not {previous.name, piece.name} & _FORMATTING:
                gaps.append((number, parents[-1]))
            parents.append(len(has_words))
            has_words.append(False)
        elif piece.kind is Kind.CLOSING and parents[1:]:
            parents.pop()
            previous = piece
        elif piece.kind is Kind.BREAK and not parents[1:]:
            parents, previous = [len(has_words)], None
            has_words.append(False)
    cuts = {number for number, parent in gaps if not has_words[parent]}
    apart: list[Piece] = []
    for number, piece in enumerate(pieces):
        apart += [Protected(Kind.BREAK, "", raw=""), piece] if number in cuts else [piece]
    return apart


def _pin_outer_wraps(pieces: list[Piece]) -> list[Piece]:
    """Turn each line wrap that lacks a word on one side into a `Kind.BREAK`, which never moves."""
    for numbers in range(len(pieces)), reversed(range(len(pieces))):
        follows_a_word = False
        for number in numbers:
            piece = pieces[number]
            if isinstance(piece, str) or piece.kind is Kind.WORD:
                follows_a_word |= not isinstance(piece, str) or bool(LETTER.search(piece))
            elif piece.kind is Kind.BREAK:
                follows_a_word = False
            elif piece.kind is Kind.WRAP and not follows_a_word:
                pieces[number] = replace(piece, kind=Kind.BREAK)
    return pieces
