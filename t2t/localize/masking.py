"""A text with its marks taken out, so that what remains can be split and translated.

Text in capitals, which models translate badly. It is shown to them as ordinary text.
"""

import bisect
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, groupby
from typing import Any

import regex

from t2t.localize.coverage import Coverage, Simplified
from t2t.localize.segments import JOINS_MARKS, LETTER, Kind, Mark, Piece, plain
from t2t.text import sentences
from t2t.text.sentences import OBJECT

# Soft hyphens, zero-width spaces and marks of direction. Joiners are letters' spelling in Persian
# and in India's scripts, so they go only after a Latin, Greek or Cyrillic letter or no letter.
_INVISIBLE = regex.compile(
    r"[\xad\u061c\u180e\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]"
    r"|(?<=^|[\p{Latin}\p{Greek}\p{Cyrillic}\p{P}\s\d])[\u200c\u200d]+"
)
_SPACES = re.compile(r"\s+")
_QUANTITY = re.compile(r"\b([0-9]{1,9}[\xa0\u202f](?:[0-9]{3}|[A-Za-z]{1,3}))\b")  # As in "10 kg".
_BULLET = re.compile(r" *+(?:(?:[-*+•·–—>:]|#{1,6}) ++)*+")
_DEEPEST = 100  # Tags that are nested deeper are kept as points.


@dataclass
class Tag:
    """A pair of tags around `text[start:end]`, or without `closing` a single tag at `start`."""

    start: int
    end: int
    opening: Mark
    closing: Mark | None = None
    children: list["Tag"] = field(default_factory=list)


@dataclass
class Masked:
    pieces: list[Piece]
    """What was masked."""
    text: str
    """The words, with `OBJECT` for each protected mark and a line feed for each break."""
    marks: dict[int, Mark] = field(default_factory=dict)
    """What those characters stand for, by their place."""
    simplified: dict[int, Simplified] = field(default_factory=dict)
    tags: list[Tag] = field(default_factory=list)
    """The outermost tags."""
    tag_places: list[tuple[int, Mark]] = field(default_factory=list)
    """Every tag with its place, in order."""
    is_singular: bool = False
    """Whether its placeholder for a count stands for 1."""

    def sentences(self, language: str, split: bool) -> Iterator[tuple[int, int]]:
        """Yield the start and the end of each stretch that has words to translate."""
        offset = 0
        for run in self.text.split("\n"):
            first = len(_BULLET.match(run)[0])  # type: ignore[index]  # It always matches.
            words, base = run[first:].rstrip(), offset + first
            for start, end in sentences.spans(words, language) if split else [(0, len(words))]:
                if LETTER.search(words, start, end):
                    yield base + start, base + end
            offset += len(run) + 1

    def has_tags_within(self, start: int, end: int) -> bool:
        following = bisect.bisect_right(self.tag_places, start, key=lambda tag: tag[0])
        return any(place < end for place, _ in self.tag_places[following : following + 1])

    def word_numbers(self) -> Iterator[int]:
        """For each character of `text`, its word in the original, where white space ends words."""
        tags: dict[int, str] = {}
        for place, tag in self.tag_places:
            tags[place] = tags.get(place, "") + tag.text
        count, previous = 0, " "
        for place, character in enumerate(self.text):
            mark = self.marks.get(place)
            for sign in tags.get(place, "") + (mark.text if mark else character):
                count, previous = count + (previous.isspace() and not sign.isspace()), sign
            yield max(0, count - 1)


def mask(source: list[Piece], coverage: Coverage) -> Masked:
    """Mask a segment's marks, and any of its words that the model cannot read."""
    spaced = [" " if isinstance(each, Mark) and each.kind is Kind.WRAP else each for each in source]
    pieces: list[Any] = list(_texts_joined(spaced))
    if any(isinstance(piece, str) and LETTER.search(piece) for piece in pieces):
        pieces = _expanded(pieces, _cleaned)
    pieces = _expanded(_expanded(pieces, coverage.protect), with_phrases_lowered)
    if len(pieces) == 1 and isinstance(pieces[0], str):
        return Masked(source, pieces[0])
    return _assembled(source, _joined(pieces))


def _expanded(pieces: Iterable[Any], cut: Callable[[str], Iterable[Any]]) -> list[Any]:
    """The pieces, with each text among them cut further."""
    parts = (cut(piece) if isinstance(piece, str) else [piece] for piece in pieces)
    return list(filter(None, chain.from_iterable(parts)))


def _texts_joined(pieces: list[Piece]) -> Iterator[Piece]:
    for is_text, group in groupby(filter(None, pieces), lambda piece: isinstance(piece, str)):
        run = list(group)
        yield from [plain(run)] if is_text else run


def _cleaned(text: str) -> Iterator[str | Simplified]:
    """Yield the text without invisible characters, and with plain, single spaces."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text))
    if text.isprintable() and "  " not in text:
        yield text
        return
    for number, part in enumerate(_QUANTITY.split(text)):
        shown = _SPACES.sub(" ", part)
        yield Simplified(shown, part) if number % 2 else shown


def _joined(pieces: Iterable[Piece | Simplified]) -> list[Piece | Simplified]:
    """Join neighboring text, and words that the model cannot read, such as "Łukasz Żuk"."""
    joined: list[Piece | Simplified] = []
    for piece in pieces:
        match [*joined[-2:], piece]:
            case [*_, str(before), str(text)]:
                joined[-1] = before + text
            case [*_, Mark(Kind.PROTECTED, one, _, None), Mark(Kind.PROTECTED, other, _, None)]:
                joined[-1] = Mark(Kind.PROTECTED, one + other)
            case [
                Mark(Kind.PROTECTED, one, _, None),
                str(gap),
                Mark(Kind.PROTECTED, other, _, None),
            ] if re.fullmatch(JOINS_MARKS, gap):
                joined[-2:] = [Mark(Kind.PROTECTED, one + gap + other)]
            case _:
                joined.append(piece)
    return joined


def _assembled(source: list[Piece], pieces: list[Piece | Simplified]) -> Masked:
    masked, paired = Masked(source, ""), _paired(pieces)
    texts: list[str] = []
    enclosing: list[Tag] = []
    length = 0
    for place, piece in enumerate(pieces):
        text = ""
        if isinstance(piece, str):
            text = piece
        elif isinstance(piece, Simplified):
            text, masked.simplified[length] = piece.shown, piece
        elif piece.kind is Kind.BREAK:
            text, masked.marks[length] = "\n", piece
        elif (
            piece.kind is Kind.PROTECTED or piece not in paired and _stands_as_a_word(pieces, place)
        ):
            text, masked.marks[length] = OBJECT, piece
        else:
            masked.tag_places.append((length, piece))
            if piece in paired and piece.kind is Kind.CLOSING:
                tag = enclosing.pop()
                tag.end, tag.closing = length, piece
            else:
                tag = Tag(length, length, piece)
                (enclosing[-1].children if enclosing else masked.tags).append(tag)
                enclosing += [tag] if piece in paired else []
        texts.append(text)
        length += len(text)
    masked.text = "".join(texts)
    return masked


def _paired(pieces: list[Piece | Simplified]) -> set[Mark]:
    """The opening and closing tags that have a partner, and are well nested."""
    paired: set[Mark] = set()
    opened: list[Mark] = []
    for mark in (piece for piece in pieces if isinstance(piece, Mark)):
        if mark.kind is Kind.OPENING and len(opened) < _DEEPEST:
            opened.append(mark)
        elif mark.kind is Kind.CLOSING:
            names = [other.name for other in reversed(opened)]
            if mark.name in names:
                depth = len(opened) - 1 - names.index(mark.name)
                paired |= {opened[depth], mark}
                del opened[depth:]
    return paired


def _stands_as_a_word(pieces: list[Piece | Simplified], place: int) -> bool:
    """Whether a single tag stands where a word would, as a variable's does in "Hello <x/>!"."""
    before, after = (
        pieces[near] if 0 <= near < len(pieces) else "" for near in (place - 1, place + 1)
    )
    tag = pieces[place]
    if not isinstance(before, str) or not isinstance(after, str) or after[:1].isalnum():
        return False
    if before.rstrip()[-1:] in ".!?":  # It begins a sentence, or comes after the last.
        return after.lstrip()[:1].islower()
    return before[-1] in " (\"'" and isinstance(tag, Mark) and tag.kind is not Kind.CLOSING


_ACRONYM = re.compile(r"\W*\w{1,3}\W*")
_WORD = r"\p{Lu}[\p{Lu}'’-]*+(?!\w)"
_RUN = regex.compile(rf"(?<![\w'’-]){_WORD}(?:[,:;]? {_WORD})++[.!?]?")
_PHRASE = regex.compile(r"\p{L} \p{L}+ \p{L}")  # A list of acronyms has no three words in a row.
_STARTS_A_SENTENCE = regex.compile(r"(?:^|[.!?:])\W*$", regex.REVERSE)
_FIRST_LETTER = regex.compile(rf"\p{{L}}|{OBJECT}")
_DOTTED_I = {"tr", "az"}
_NAME = "capital letters"  # No tag can have this name.


def is_in_capitals(sentence: str) -> bool:
    return sentence.isupper() and not _ACRONYM.fullmatch(sentence)


def as_ordinary_text(capitals: str, starts_a_sentence: bool = True) -> str:
    """The text in lower case, but for the first letter of a sentence. It keeps its length."""
    lower = capitals.replace("İ", "i").lower()
    if capitals.replace(OBJECT, "").isascii():
        lower = re.sub(r"(?<![\w'’])i\b", "I", lower)
    first = _FIRST_LETTER.search(capitals) if starts_a_sentence else None
    return lower[: first.start()] + first[0] + lower[first.end() :] if first else lower


def in_capitals(piece: Piece, language: str) -> Piece:
    if isinstance(piece, Mark):
        return piece
    return (piece.replace("i", "İ") if language in _DOTTED_I else piece).upper()


def with_phrases_lowered(text: str) -> Iterator[Piece]:
    """Yield a text of mixed case, with each phrase in capitals lowered and between empty tags."""
    done = 0
    for run in _RUN.finditer(text) if not text.isupper() and not text[1:].islower() else ():
        if _PHRASE.search(run[0]):
            is_first = bool(_STARTS_A_SENTENCE.match(text, 0, run.start()))
            yield from (text[done : run.start()], Mark(Kind.OPENING, "", _NAME))
            yield from (as_ordinary_text(run[0], is_first), Mark(Kind.CLOSING, "", _NAME))
            done = run.end()
    yield text[done:]


def with_phrases_raised(pieces: list[Piece], language: str) -> Iterator[Piece]:
    """Yield a translation's pieces, in capitals between the tags of `with_phrases_lowered`."""
    is_within = False
    for piece in pieces:
        if isinstance(piece, Mark) and piece.name == _NAME:
            is_within = piece.kind is Kind.OPENING
        yield in_capitals(piece, language) if is_within else piece
