"""Cutting a segment of any format into its words and its marks.

`scan` first marks the markup. It then looks at what remains: a menu's shortcut, the white space,
and the runs of characters that are no words.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import NamedTuple

import regex

from t2t.localize.markup import A_PLACEHOLDER, SOME_CODE, with_markup_marked
from t2t.localize.segments import (
    JOINS_MARKS,
    LETTER,
    SEAM,
    Kind,
    Mark,
    Piece,
    Segment,
    Spelled,
    Syntax,
)
from t2t.text.sentences import OBJECT, UNSPACED_RANGES

_SHORTCUT = regex.compile(r"(?<=(?<!\S)\p{L}{0,2})&(?=\p{L}\p{Ll})")  # "rock&roll" has none.
# In a message it may be anywhere, but "R&D" has none. GTK and LibreOffice use other signs, which
# an identifier has too, but not after a capital.
_SHORTCUT_IN_MESSAGE = regex.compile(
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
    |(?P<written>(?<![ ])[ ]*+(?:(?<!\p{{Lu}}\p{{Lu}})\\[nrt][ ]*+)++|(?<=\p{{Ll}}|\p{{P}})\\N)
    |(?P<lines>(?<![ ])[ ]*+\\?(?:[\t\n\r][ ]*+)++)
    |(?P<columns>(?<![ ])[ ]{{2,}}+)""",
    regex.VERBOSE,
)
_ENDS_A_SENTENCE = regex.compile(rf"(?:^|\p{{Sentence_Terminal}})[\s{SEAM}]*$", regex.REVERSE)
# A full stop after a short word may be an abbreviation's.
_ENDS_A_LINE = regex.compile(
    rf"""(?:(?:\p{{Ll}}{{3}}|[^\p{{L}}\d])\.|[!?:。])["')”{SEAM}]*$""", regex.REVERSE
)
_FULL_LINE = 40  # Characters.
_LONG_LINE = regex.compile(r"[^\n]{50}(?:[ ]\p{Ll}+|,)$", regex.REVERSE)
_ENDS_A_WORD = regex.compile(r"[\p{Lu}\p{Ll}]\p{Ll}$")
_FORMATTING = {"b", "i", "u", "em", "strong", "*", "**", "***", "_", "__", "sub", "sup", "c"}
# Most sentences have none of these signs, and are spared all the patterns above.
_MAY_HAVE_A_MARK = re.compile(
    r"""[^\w ,.;:!?'"’()-]|_|[.:;?(]\w|\w\(|yy|YY|MM|--|''|\B-\w|^ | $|  """
    r"|[a-z][A-Z]|[^\W\d]-?\d|\d-?[^\W\d]"
)


class Shortcut(NamedTuple):
    """A menu's accelerator key, as in "&File"."""

    raw: str
    letter: str


@dataclass(frozen=True)
class Scanned:
    segment: Segment
    pieces: list[Piece]
    """Its words and its marks."""
    spelled: Spelled
    """The segment with only its markup marked, which is what programs will look for."""
    shortcut: Shortcut | None = None

    @property
    def is_plain(self) -> bool:
        """Whether it is plain text without any mark, whose translation is written as it is."""
        return self.segment.syntax.markup == "text" and self.pieces == [self.segment.raw]

    @property
    def inner(self) -> list[Segment]:
        """The segments within its marks."""
        marks = (piece for piece in self.pieces if isinstance(piece, Mark))
        return [part for mark in marks for part in mark.parts if isinstance(part, Segment)]


def scan(segment: Segment) -> Scanned:
    syntax = segment.syntax
    text = syntax.decode(segment.raw)
    if not _MAY_HAVE_A_MARK.search(text.text):
        return Scanned(segment, [text.text], text)
    spelled = with_markup_marked(text, syntax)
    text, shortcut = _without_shortcut(spelled, syntax)
    text = text.replaced(_gaps(text, syntax))
    runs = code_runs(text.text, syntax.markup == "message")
    text = text.replaced((a, b, text.mark(Kind.PROTECTED, a, b)) for a, b in runs)
    text = text.replaced(_indices(text))
    text = text.replaced(_neighbors(text))
    pieces = _with_placeholders_paired(list(text.pieces(0, len(text.text))))
    return Scanned(segment, _with_wraps_between_words(_with_items_apart(pieces)), spelled, shortcut)


def _without_shortcut(text: Spelled, syntax: Syntax) -> tuple[Spelled, Shortcut | None]:
    pattern = {"message": _SHORTCUT_IN_MESSAGE, "text": _SHORTCUT}.get(syntax.markup)
    signs = list(pattern.finditer(text.text)) if pattern else []
    if len(signs) != 1 or text.text.count(signs[0][0], 0, signs[0].start()):
        return text, None
    start, end = signs[0].span()
    return text.replaced([(start, end, "")]), Shortcut(text.raw(start, end), text.text[end])


def _gaps(text: Spelled, syntax: Syntax) -> Iterator[tuple[int, int, Piece]]:
    """Yield the emoji, and the white space that is more than a space between two words."""
    for gap in _GAPS.finditer(text.text):
        (start, end), kind = gap.span(), Kind.BREAK
        is_plain_text = {
            "columns": syntax.markup != "message" or syntax.flows,
            "written": syntax.markup not in ("text", "message", "cue"),
            "lines": syntax.flows and not gap[0].strip(" \t"),
        }
        if is_plain_text.get(str(gap.lastgroup)):
            continue
        if gap["emoji"]:  # Within a sentence it stays behind its word, with the space before it.
            is_last = not text.text[end : end + 9].strip()
            if not is_last and not _ENDS_A_SENTENCE.match(text.text, max(0, start - 99), start):
                kind = Kind.POINT
        elif gap["lines"] and _is_a_wrap(gap, syntax):
            kind = Kind.WRAP
        yield start, end, text.mark(kind, start, end)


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
    # Short lines of plain text are the items of a list. A program's message may be in a narrow box.
    is_a_phrase = " " in previous and (syntax.markup != "text" or len(previous) >= _FULL_LINE)
    goes_on = after.isalnum() or after == OBJECT
    return after.islower() and is_a_phrase or goes_on and bool(_LONG_LINE.search(before))


def _indices(text: Spelled) -> Iterator[tuple[int, int, Piece]]:
    """Yield, as one mark, each footnote's sign or exponent, which is no part of the word before it.

    So too the cents of a price, whose digits only their tags keep from those before them.
    """
    for found in re.finditer(
        rf"(?<=[^\s{SEAM}])({SEAM}++)([^\s{SEAM}]{{1,4}}+)(?=({SEAM}+))", text.text
    ):
        before, after = (
            [each for each in text.pieces(*found.span(side)) if isinstance(each, Mark)]
            for side in (1, 3)
        )
        opening = list(takewhile(lambda tag: tag.kind is Kind.OPENING, reversed(before)))
        closing = [(tag.kind, tag.name) for tag in after[: len(opening)]]
        is_a_number = (text.text[found.start() - 1] + found[2][0]).isdigit()
        is_an_index = is_a_number or any(tag.name in ("sub", "sup") for tag in opening)
        if opening and is_an_index and closing == [(Kind.CLOSING, tag.name) for tag in opening]:
            start, end = found.start(2) - len(opening), found.end() + len(opening)
            yield start, end, text.mark(Kind.POINT, start, end)


def _neighbors(text: Spelled) -> Iterator[tuple[int, int, Piece]]:
    """Yield, as one mark, each run of marks that no word separates, such as "%s/%s"."""
    for run in re.finditer(f"{OBJECT}(?:{JOINS_MARKS}{OBJECT})*", text.text):
        if run[0] != OBJECT or isinstance(text.spellings[run.start()], str):
            yield *run.span(), text.mark(Kind.PROTECTED, *run.span())


def _with_placeholders_paired(pieces: list[Piece]) -> list[Piece]:
    """Two placeholders that hug some words, as in "Please {a}tell us{b}.", are a pair of tags.

    One that only ends a word, as in "file{s}", stays behind that word.
    """
    texts = [" ", *(piece if isinstance(piece, str) else " " for piece in pieces), " "]
    opened: list[tuple[int, Mark]] = []
    for number, mark in enumerate(pieces):
        if isinstance(mark, str):
            continue
        before, after = texts[number][-1], texts[number + 2][0]
        if mark.kind is Kind.BREAK:
            opened.clear()
        elif mark.name != A_PLACEHOLDER and (
            mark.kind is not Kind.POINT or mark.name in ("", SOME_CODE, "img")
        ):
            continue
        elif after.isalpha() and not before.isalnum():
            opened.append((number, mark))
        elif opened and (before.isalpha() or before in ".!?") and not after.isalnum():
            first, opening = opened.pop()
            pieces[first] = replace(opening, kind=Kind.OPENING, name=A_PLACEHOLDER)
            pieces[number] = replace(mark, kind=Kind.CLOSING, name=A_PLACEHOLDER)
        elif _ENDS_A_WORD.search(texts[number][-2:]) and not after.isalnum():
            pieces[number] = replace(mark, kind=Kind.POINT)
    return pieces


def _with_items_apart(pieces: list[Piece]) -> list[Piece]:
    """Elements in a row, with no words of their parent's around them, are not one sentence.

    They are the links of a menu, or the title and the text of a card.
    """
    # Elements are numbered as they open. `has_words` says of each whether it has words outside its
    # children, `parents` has those that are open, and `gaps` the places between two siblings.
    has_words: list[bool] = [False]
    parents, gaps, previous = [0], [], None
    for number, piece in enumerate(pieces):
        if isinstance(piece, str) or piece.kind is Kind.PROTECTED:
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
        apart += [Mark(Kind.BREAK, "", raw=""), piece] if number in cuts else [piece]
    return apart


def _with_wraps_between_words(pieces: list[Piece]) -> list[Piece]:
    """A line ending with no word on one of its sides stays where it is."""
    for numbers in range(len(pieces)), reversed(range(len(pieces))):
        follows_a_word = False
        for number in numbers:
            piece = pieces[number]
            if isinstance(piece, str) or piece.kind is Kind.PROTECTED:
                follows_a_word |= not isinstance(piece, str) or bool(LETTER.search(piece))
            elif piece.kind is Kind.BREAK:
                follows_a_word = False
            elif piece.kind is Kind.WRAP and not follows_a_word:
                pieces[number] = replace(piece, kind=Kind.BREAK)
    return pieces


_RUN = regex.compile(rf"[^\s{SEAM}—–…{UNSPACED_RANGES}\p{{Line_Break=Complex_Context}}]+")
# The punctuation around a word, and the endings that languages give to a name.
_BEFORE = regex.compile(r"""(?:[("'¿¡\p{Pi}\p{Pf}„‚]|\.{2,}+(?!/))*+""")
_AFTER = regex.compile(r"""(?:['’]s|-\p{Lu}\p{Ll}+)?[.,;:!?)"'\p{Pi}\p{Pf}]*""", regex.REVERSE)
_ONE = rf"[\p{{L}}{OBJECT}]"
_IS_CODE = regex.compile(
    rf"""[_\\`{{}}^]                               # Signs that prose never has,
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
# A pattern for dates, such as "MMM d, yyyy", has fields of one letter that is repeated.
_IS_A_DATE_PATTERN = regex.compile(
    r"(?=.*(?:yy|YY|MM|dd|DD|HH|hh|:mm))"
    r"(?:(?:Do|(?P<letter>[A-Za-z])(?P=letter)*+)(?:[-/:., ]++|$))++"
)
# In a program's message, these are placeholders and not prices or ranks.
_IS_A_VARIABLE = regex.compile(r"\$\d|^[#$@]$")
_LONGEST_WORD = 100


def code_runs(text: str, is_message: bool) -> Iterator[tuple[int, int]]:
    """Yield where each run of characters that is no word starts and ends, less its punctuation."""
    if _IS_A_DATE_PATTERN.fullmatch(text):
        yield 0, len(text)
        return
    for run in _RUN.finditer(text):
        if run[0].isalpha() and run[0][1:].islower():
            continue
        start = _BEFORE.match(text, *run.span()).end()
        end = _AFTER.match(text, start, run.end()).start()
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
