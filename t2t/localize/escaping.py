"""Spelling a segment's translation in its format, and checking that it keeps the structure."""

import bisect
import html
import operator
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from t2t.localize.markup import A_PLACEHOLDER, with_markup_marked
from t2t.localize.protection import Scanned, Shortcut
from t2t.localize.segments import (
    Kind,
    Mark,
    Piece,
    Segment,
    Spelled,
    Syntax,
    in_turn,
    join_parts,
    plain,
)
from t2t.text.sentences import UNSPACED

_IN_MARKDOWN = str.maketrans({"<": "&lt;"} | {sign: f"\\{sign}" for sign in "\\`*_[]&~|>$"})
_ESCAPES: dict[str, Callable[[str], str]] = {
    "markdown": lambda text: text.translate(_IN_MARKDOWN),
    "html": partial(html.escape, quote=False),
    "attribute": html.escape,
}
_SIGNS_OF_MESSAGES = frozenset("%$@#{}<>[]|`*_\\")
_TAGS = Kind.OPENING, Kind.CLOSING, Kind.POINT


def ways(scanned: Scanned) -> Iterator[list[Piece]]:
    """Yield the segment whole, and then in ever smaller pieces, between marks that cannot move.

    The smaller the pieces, the worse the translation, and the surer its structure.
    """
    pieces = scanned.pieces
    yield pieces
    for fixed in _TAGS, (Kind.WRAP, Kind.PROTECTED):
        if any(isinstance(piece, Mark) and piece.kind in fixed for piece in pieces):
            pieces = [
                replace(piece, kind=Kind.BREAK)
                if isinstance(piece, Mark) and piece.kind in fixed
                else piece
                for piece in pieces
            ]
            yield pieces


def untranslated(scanned: Scanned, inner: Mapping[Segment, str]) -> str:
    """A segment as it was written, but with the translations of the segments in its marks."""
    if not any(isinstance(piece, Mark) and piece.parts for piece in scanned.pieces):
        return scanned.segment.raw
    return join_parts(scanned.spelled.parts(0, len(scanned.spelled.text)), inner)


def spelled(
    scanned: Scanned,
    source: list[Piece],
    translation: list[Piece],
    inner: Mapping[Segment, str] | None,
) -> list[str]:
    """Each piece of a translation as it is written in the file, with the source's line endings.

    `source` is one of the segment's `ways`. `inner` has the translations of the segments in its
    marks, and without it every mark is written as it was.
    """
    syntax = scanned.segment.syntax
    if scanned.is_plain:
        return [plain([piece]) for piece in translation]
    spellings, units = _Spellings(scanned), list[tuple[int, Piece]]()
    for number, piece in enumerate(translation):
        units += [(number, unit) for unit in piece] if isinstance(piece, str) else [(number, piece)]
    pieces = [unit for _, unit in units]
    before = _wraps(source, pieces, syntax)
    texts = [""] * len(translation)
    shortcut_place = _place_of(scanned.shortcut, pieces) if scanned.shortcut else None
    for place, (number, unit) in enumerate(units):
        if place in before:
            texts[number] += before[place].raw or ""
        if place == shortcut_place and scanned.shortcut:
            texts[number] += scanned.shortcut.raw
        if isinstance(unit, Mark) and unit.raw is not None:
            texts[number] += (
                join_parts(unit.parts, inner) if unit.parts and inner is not None else unit.raw
            )
        elif place not in before or unit != " ":
            texts[number] += "".join(map(spellings.of, plain([unit])))
    return texts


class _Spellings:
    """A character is written as the source wrote it, and otherwise escaped for the format."""

    def __init__(self, scanned: Scanned) -> None:
        self._syntax = syntax = scanned.segment.syntax
        pairs = dict.fromkeys(zip(*scanned.spelled, strict=True))
        marks = [mark for _, mark in pairs if isinstance(mark, Mark)]
        words = {piece for piece in scanned.pieces if isinstance(piece, str)}
        literal = {sign for sign in "".join(words) if (sign, sign) in pairs} - {"<"}
        escaped = {
            sign: raw
            for sign, raw in reversed(pairs)  # Of two escapes for one character, the first wins.
            if isinstance(raw, str) and raw not in (sign, "") and sign not in " \t\r\n"
        }
        if "%" not in literal and any(mark.text[:1] == "%" for mark in marks):
            is_printf = any(re.match(r"%[^{A-Z]*[a-z@]$", mark.text) for mark in marks)
            escaped |= {"%": "%%"} if is_printf and syntax.markup == "message" else {}
        # ICU and Java take an apostrophe for the start of a quotation.
        has_braces = any(mark.text[:1] == "{" for mark in marks)
        if "'" not in literal and has_braces and syntax.markup == "message":
            escaped.setdefault("'", "’")
        self._known = {sign: sign for sign in literal} | {
            sign: raw
            for sign, raw in escaped.items()
            if sign not in literal or self._escaped(sign) != sign
        }

    def of(self, character: str) -> str:
        return self._known.get(character) or self._escaped(character)

    def _escaped(self, character: str) -> str:
        return self._syntax.encode(_ESCAPES.get(self._syntax.markup, str)(character))


def _place_of(shortcut: Shortcut, units: Sequence[Piece]) -> int | None:
    """The letter that becomes the shortcut: the source's if there is one, or else the first."""
    letters = {n: unit for n, unit in enumerate(units) if isinstance(unit, str) and unit.isalnum()}
    wanted = shortcut.letter
    return min(
        letters,
        key=lambda n: (
            letters[n] != wanted,
            letters[n].lower() != wanted.lower(),
            not letters[n].isascii(),
        ),
        default=None,
    )


def _wraps(source: list[Piece], units: list[Piece], syntax: Syntax) -> dict[int, Mark]:
    """The source's line endings, by the character of the translation before which each goes.

    Each goes about as far into its stretch, between two breaks, as it was in the source.
    """
    found: dict[int, Mark] = {}
    for wrapped, stretch in zip(_stretches(source), _stretches(units), strict=False):
        wraps, length = [], 0
        for piece in source[wrapped.start : wrapped.stop]:
            wraps += (
                [(length, piece)] if isinstance(piece, Mark) and piece.kind is Kind.WRAP else []
            )
            length += _width(piece)
        places, total = [], 0  # Where a line may end: how far in, and before which character.
        for number in stretch if wraps else ():
            before, unit, after = (
                plain(units[n : n + 1]) if n in stretch else " "
                for n in range(number - 1, number + 2)
            )
            # In Markdown, a line that starts with a sign or a number may start a block.
            may_start = after[:1].isalpha() if syntax.markup == "markdown" else after != " "
            is_unspaced = unit.isalnum() and UNSPACED.match(before) and UNSPACED.match(unit)
            if unit == " " and before != " " and may_start or is_unspaced:
                places.append((total, number))
            total += _width(units[number])
        first = 0
        for count, (far, wrap) in enumerate(wraps):
            goal, last = far / length * total, max(first, len(places) - len(wraps) + count)
            nearest = min(bisect.bisect_left(places, (goal, 0), first), last)
            if near := range(max(first, nearest - 1), min(nearest + 1, len(places))):
                best = min(near, key=lambda place: abs(places[place][0] - goal))
                first, found[places[best][1]] = best + 1, wrap
    return found


def _width(piece: Piece) -> int:
    return len(plain([piece])) if isinstance(piece, str) or piece.kind is Kind.PROTECTED else 1


def _stretches(pieces: list[Piece]) -> Iterator[range]:
    start = 0
    for number, piece in enumerate(pieces):
        if isinstance(piece, Mark) and piece.kind is Kind.BREAK:
            yield range(start, number)
            start = number + 1
    yield range(start, len(pieces))


def keeps_structure(scanned: Scanned, source: list[Piece], translation: list[Piece]) -> bool:
    """Whether a translation, once it is written and read again, has its source's structure."""
    if scanned.is_plain:
        return True
    segment, syntax = scanned.segment, scanned.segment.syntax
    if (
        in_turn(source) != in_turn(translation)
        or any(map(operator.gt, _have_words(source), _have_words(translation)))
        or not _enclosing(source) <= _enclosing(translation)
        or (syntax.markup == "message" and _adds_a_sign(scanned, translation))
    ):
        return False
    written = syntax.finish("".join(spelled(scanned, source, translation, None)))
    marks, new_marks = map(
        _marks_of, (scanned.spelled, with_markup_marked(syntax.decode(written), syntax))
    )
    # A model may write brackets or an address of its own, but not where a program would read them.
    added = {name for _, name, _ in new_marks - marks}
    forbidden = {"text": set(), "message": added}.get(syntax.markup, {A_PLACEHOLDER})
    has_the_marks = marks <= new_marks and not added & forbidden
    return has_the_marks and syntax.outline(written) == syntax.outline(segment.raw)


def _adds_a_sign(scanned: Scanned, translation: list[Piece]) -> bool:
    """Whether a message's translation has a new sign, which its program might take for syntax."""
    signs, new_signs = (
        {sign for piece in side if isinstance(piece, str) for sign in piece} & _SIGNS_OF_MESSAGES
        for side in (scanned.pieces, translation)
    )
    is_percent_safe = "%" not in scanned.segment.raw or _Spellings(scanned).of("%") == "%%"
    return bool(new_signs - signs - ({"%"} if is_percent_safe else set()))


def _have_words(pieces: list[Piece]) -> list[bool]:
    """For each stretch between two breaks, whether it has a word, a number or a placeholder."""
    return [any(map(_is_a_word, pieces[each.start : each.stop])) for each in _stretches(pieces)]


def _is_a_word(piece: Piece) -> bool:
    is_text = isinstance(piece, str) or piece.kind is Kind.PROTECTED
    return is_text and any(map(str.isalnum, plain([piece])))


def _marks_of(text: Spelled) -> Counter[tuple[str | None, str, bool]]:
    """Each mark's spelling and name, with whether it is one of a pair."""
    return Counter(
        (piece.raw, piece.name, piece.kind in (Kind.OPENING, Kind.CLOSING))
        for piece in text.spellings
        if isinstance(piece, Mark) and piece.kind is not Kind.WRAP and (piece.raw or "").strip()
    )


def _enclosing(pieces: list[Piece]) -> set[tuple[Mark | None, Mark | None]]:
    """Each tag that encloses a word, and each placeholder, piece of code or <br> with its tag."""
    found, opened = set[tuple[Mark | None, Mark | None]](), list[Mark]()
    for piece in pieces:
        if _is_a_word(piece):
            found.update((tag, None) for tag in opened[-100:])
        if isinstance(piece, str) or piece.raw is None:
            continue
        if piece.kind in (Kind.PROTECTED, Kind.BREAK) and piece.name:
            found.add((opened[-1] if opened else None, piece))
        elif piece.kind is Kind.OPENING:
            opened.append(piece)
        elif piece.kind is Kind.CLOSING and opened and opened[-1].name == piece.name:
            opened.pop()
    return found
