"""Writing a translation with its format's escapes, and checking that it keeps its structure."""

import bisect
import html
import operator
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from t2t.localize.markup import A_PLACEHOLDER, protect_markup
from t2t.localize.protection import AccessKey, Scanned
from t2t.localize.segments import (
    Kind,
    Piece,
    Protected,
    Segment,
    Syntax,
    Unescaped,
    has_kind,
    join_parts,
    plain_text,
    spans_in,
)
from t2t.text.sentences import UNSPACED

_IN_MARKDOWN = str.maketrans({"<": "&lt;"} | {char: f"\\{char}" for char in "\\`*_[]&~|>$"})
_ESCAPES: dict[str, Callable[[str], str]] = {
    "markdown": lambda text: text.translate(_IN_MARKDOWN),
    "html": partial(html.escape, quote=False),
    "attribute": html.escape,
}
_SYNTAX_OF_MESSAGES = frozenset("%$@#{}<>[]|`*_\\")


def write_source(scanned: Scanned, inner: Mapping[Segment, str]) -> str:
    """Return a segment untranslated, except for nested texts, whose translations are in `inner`."""
    if not any(span.parts for span in spans_in(scanned.pieces)):
        return scanned.segment.raw
    return join_parts(scanned.unescaped.parts(0, len(scanned.unescaped.text)), inner)


def write_pieces(
    scanned: Scanned,
    source: list[Piece],
    translation: list[Piece],
    inner: Mapping[Segment, str] | None,
) -> list[str]:
    """Escape each piece of `translation`, and put back the source's line wraps and menu mnemonic.

    `source` is one of `scanned.splittings()`. `inner` has the translations of texts nested in
    protected spans, such as alt texts. If `inner` is None, every span is written unchanged.
    """
    syntax = scanned.segment.syntax
    if scanned.is_plain:
        return [plain_text([piece]) for piece in translation]
    escaper, units = _Escaper(scanned), list[tuple[int, Piece]]()
    for number, piece in enumerate(translation):
        units += [(number, unit) for unit in piece] if isinstance(piece, str) else [(number, piece)]
    pieces = [unit for _, unit in units]
    before = _place_wraps(source, pieces, syntax)
    texts = [""] * len(translation)
    key_place = _place_access_key(scanned.access_key, pieces) if scanned.access_key else None
    for place, (number, unit) in enumerate(units):
        if place in before:
            texts[number] += before[place].raw or ""
        if place == key_place and scanned.access_key:
            texts[number] += scanned.access_key.raw
        if isinstance(unit, Protected) and unit.raw is not None:
            is_translated = unit.parts and inner is not None
            texts[number] += join_parts(unit.parts, inner or {}) if is_translated else unit.raw
        elif place not in before or unit != " ":
            texts[number] += "".join(map(escaper.escape, plain_text([unit])))
    return texts


class _Escaper:
    """Escapes a translation's characters as the source text did, or else by the format's rule."""

    def __init__(self, scanned: Scanned) -> None:
        self._syntax = syntax = scanned.segment.syntax
        pairs = dict.fromkeys(zip(*scanned.unescaped, strict=True))
        spans = spans_in(scanned.unescaped.written)
        words = "".join(piece for piece in scanned.pieces if isinstance(piece, str))
        literal = {char for char in words if (char, char) in pairs} - {"<"}
        escaped = {
            char: raw
            for char, raw in reversed(pairs)  # Of two escapes for one character, the first wins.
            if isinstance(raw, str) and raw not in (char, "") and char not in " \t\r\n"
        }
        if "%" not in literal and any(span.text[:1] == "%" for span in spans):
            is_printf = any(re.match(r"%[^{A-Z]*[a-z@]$", span.text) for span in spans)
            escaped |= {"%": "%%"} if is_printf and syntax.markup == "message" else {}
        # ICU and Java take ' for the start of a quotation, so such a message gets ’ instead.
        has_braces = any(span.text[:1] == "{" for span in spans)
        if "'" not in literal and has_braces and syntax.markup == "message":
            escaped.setdefault("'", "’")
        self._known = {char: char for char in literal} | {
            char: raw
            for char, raw in escaped.items()
            if char not in literal or self._escape_by_format(char) != char
        }

    def escape(self, character: str) -> str:
        return self._known.get(character) or self._escape_by_format(character)

    def _escape_by_format(self, character: str) -> str:
        return self._syntax.escape(_ESCAPES.get(self._syntax.markup, str)(character))


def _place_access_key(access_key: AccessKey, units: Sequence[Piece]) -> int | None:
    """Return the index in `units`, a menu item's translation, of the letter to underline.

    That is the letter that the source underlines if it occurs, or else the first, preferably ASCII.
    """
    letters = {n: unit for n, unit in enumerate(units) if isinstance(unit, str) and unit.isalnum()}
    wanted = access_key.letter

    def rank(letter: str) -> tuple[bool, ...]:
        return letter != wanted, letter.lower() != wanted.lower(), not letter.isascii()

    return min(letters, key=lambda number: rank(letters[number]), default=None)


def _place_wraps(source: list[Piece], units: list[Piece], syntax: Syntax) -> dict[int, Protected]:
    """Return the source's line wraps, each keyed by the index in `units` that it should precede.

    `units` are the translation's characters. A wrap keeps about its relative position in the text.
    """
    found: dict[int, Protected] = {}
    for wrapped, stretch in zip(_between_breaks(source), _between_breaks(units), strict=False):
        wraps, length = [], 0
        for piece in source[wrapped.start : wrapped.stop]:
            wraps += [(length, piece)] if has_kind(piece, Kind.WRAP) else []
            length += _width(piece)
        places, total = [], 0  # Where a line may end, as (width so far, index in `units`).
        for number in stretch if wraps else ():
            before, unit, after = (
                plain_text(units[n : n + 1]) if n in stretch else " "
                for n in range(number - 1, number + 2)
            )
            # In Markdown, a line that starts with a symbol or a digit may start a block.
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
    return len(plain_text([piece])) if isinstance(piece, str) or piece.kind is Kind.WORD else 1


def _between_breaks(pieces: list[Piece]) -> Iterator[range]:
    """Split `pieces` at each span of `Kind.BREAK`, and yield each part's range of indices."""
    start = 0
    for number, piece in enumerate(pieces):
        if has_kind(piece, Kind.BREAK):
            yield range(start, number)
            start = number + 1
    yield range(start, len(pieces))


def keeps_structure(scanned: Scanned, source: list[Piece], translation: list[Piece]) -> bool:
    """Whether `translation`, once escaped and parsed again, has the same markup as `source`."""
    if scanned.is_plain:
        return True
    segment, syntax = scanned.segment, scanned.segment.syntax
    old, new = ([x for x in spans_in(side) if x.is_positional] for side in (source, translation))
    if (
        old != new
        or any(map(operator.gt, _have_words(source), _have_words(translation)))
        or not _nesting(source) <= _nesting(translation)
        or (syntax.markup == "message" and _adds_syntax(scanned, translation))
    ):
        return False
    written = syntax.finish("".join(write_pieces(scanned, source, translation, None)))
    spans = _count_markup(scanned.unescaped)
    new_spans = _count_markup(protect_markup(syntax.unescape(written), syntax))
    # The model may write markup that the source lacks. That is allowed in plain text, and never in
    # a program's string. In other formats it is allowed unless it is a placeholder.
    added = {name for _, name, _ in new_spans - spans}
    forbidden = {"text": set(), "message": added}.get(syntax.markup, {A_PLACEHOLDER})
    has_the_spans = spans <= new_spans and not added & forbidden
    return has_the_spans and syntax.structure(written) == syntax.structure(segment.raw)


def _adds_syntax(scanned: Scanned, translation: list[Piece]) -> bool:
    """Whether a translated UI string has a new symbol, such as "{", that may be read as syntax."""
    chars, new_chars = (
        {char for piece in side if isinstance(piece, str) for char in piece} & _SYNTAX_OF_MESSAGES
        for side in (scanned.pieces, translation)
    )
    is_percent_safe = "%" not in scanned.segment.raw or _Escaper(scanned).escape("%") == "%%"
    return bool(new_chars - chars - ({"%"} if is_percent_safe else set()))


def _have_words(pieces: list[Piece]) -> list[bool]:
    """Split `pieces` at breaks, and return whether each part has a word, number or placeholder."""
    return [any(_is_a_word(pieces[n]) for n in stretch) for stretch in _between_breaks(pieces)]


def _is_a_word(piece: Piece) -> bool:
    is_text = isinstance(piece, str) or piece.kind is Kind.WORD
    return is_text and any(map(str.isalnum, plain_text([piece])))


def _count_markup(text: Unescaped) -> Counter[tuple[str | None, str, bool]]:
    """Count `text`'s protected spans by (raw text, name, whether it opens or closes a pair)."""
    return Counter(
        (piece.raw, piece.name, piece.kind in (Kind.OPENING, Kind.CLOSING))
        for piece in spans_in(text.written)
        if piece.kind is not Kind.WRAP and (piece.raw or "").strip()
    )


def _nesting(pieces: list[Piece]) -> set[tuple[Protected | None, Protected | None]]:
    """Return the facts about the nesting of tags that a translation must preserve.

    (tag, None) says that the tag encloses a word. (tag, span) says that the tag is the parent of a
    placeholder, a piece of code or a <br>.
    """
    found, opened = set[tuple[Protected | None, Protected | None]](), list[Protected]()
    for piece in pieces:
        if _is_a_word(piece):
            found.update((tag, None) for tag in opened[-100:])
        if isinstance(piece, str) or piece.raw is None:
            continue
        if piece.kind in (Kind.WORD, Kind.BREAK) and piece.name:
            found.add((opened[-1] if opened else None, piece))
        elif piece.kind is Kind.OPENING:
            opened.append(piece)
        elif piece.kind is Kind.CLOSING and opened and opened[-1].name == piece.name:
            opened.pop()
    return found
