"""Masking a segment: taking out its protected spans, so that the rest can be split and translated.

Masking also removes invisible characters, and lower-cases all-caps text, which translates badly.
"""

import bisect
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain

import regex

from t2t.localize.coverage import Coverage, Simplified
from t2t.localize.segments import JOINS_SPANS, LETTER, Kind, Piece, Protected, has_kind, spans_in
from t2t.text import sentences
from t2t.text.sentences import OBJECT

# Soft hyphens, zero-width spaces and direction marks. Joiners are part of the spelling in Persian
# and Indic scripts, so they are removed only after Latin, Greek, Cyrillic, or a non-letter.
_INVISIBLE = regex.compile(
    r"[\xad\u061c\u180e\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]"
    r"|(?<=^|[\p{Latin}\p{Greek}\p{Cyrillic}\p{P}\s\d])[\u200c\u200d]+"
)
_SPACES = re.compile(r"\s+")
_QUANTITY = re.compile(r"\b([0-9]{1,9}[\xa0\u202f](?:[0-9]{3}|[A-Za-z]{1,3}))\b")  # As in "10 kg".
_BULLET = re.compile(r" *+(?:(?:[-*+•·–—>:]|#{1,6}) ++)*+")
_DEEPEST = 100  # Tags that are nested deeper are treated as standalone tags.
_ACRONYM = re.compile(r"\W*\w{1,3}\W*")
_CAPITAL_WORD = r"\p{Lu}[\p{Lu}'’-]*+(?!\w)"
_CAPITAL_WORDS = regex.compile(rf"(?<![\w'’-]){_CAPITAL_WORD}(?:[,:;]? {_CAPITAL_WORD})++[.!?]?")
# Matches three words in a row, which tell an all-caps phrase from acronyms such as "EU, UN, WHO".
_PHRASE = regex.compile(r"\p{L} \p{L}+ \p{L}")
_STARTS_A_SENTENCE = regex.compile(r"(?:^|[.!?:])\W*$", regex.REVERSE)
_FIRST_LETTER = regex.compile(rf"\p{{L}}|{OBJECT}")
_DOTTED_I = {"tr", "az"}  # The languages in which the capital of i is İ.
_CAPITALS_TAG = "capital letters"  # Names the empty tags that mark a phrase that was all-caps.
_Item = Piece | Simplified


@dataclass
class InlineTag:
    """A pair of tags around `Masked.text[start:end]`, or a standalone tag at `start`."""

    start: int
    end: int
    opening: Protected
    closing: Protected | None = None
    children: list["InlineTag"] = field(default_factory=list)


@dataclass
class Masked:
    """A segment's text with its protected spans taken out, and the position of each span."""

    pieces: list[Piece]
    """The segment's pieces before masking."""
    text: str
    """The words, with `OBJECT` for each span of `Kind.WORD` and a line feed for each break."""
    spans: dict[int, Protected] = field(default_factory=dict)
    """The span that each `OBJECT` or line feed stands for, by its index in `text`."""
    simplified: dict[int, Simplified] = field(default_factory=dict)
    tags: list[InlineTag] = field(default_factory=list)
    """The outermost inline tags, each with those that are nested in it."""
    tag_places: list[tuple[int, Protected]] = field(default_factory=list)
    """Every tag with its index in `text`, in order."""
    is_singular: bool = False
    """Whether the text is a singular form, so that its count placeholder stands for 1."""

    def sentences(self, language: str, split: bool) -> Iterator[tuple[int, int]]:
        """Yield each sentence's range in `text`. If `split` is false, each line is one sentence."""
        offset = 0
        for run in self.text.split("\n"):
            first = len(_BULLET.match(run)[0])  # type: ignore[index]  # It may match "".
            words, base = run[first:].rstrip(), offset + first
            for start, end in sentences.spans(words, language) if split else [(0, len(words))]:
                if LETTER.search(words, start, end):
                    yield base + start, base + end
            offset += len(run) + 1

    def has_tags_within(self, start: int, end: int) -> bool:
        following = bisect.bisect_right(self.tag_places, start, key=lambda tag: tag[0])
        return any(place < end for place, _ in self.tag_places[following : following + 1])

    def word_numbers(self) -> Iterator[int]:
        """Yield, for each character of `text`, the index of its word in the unmasked segment."""
        tags: dict[int, str] = {}
        for place, tag in self.tag_places:
            tags[place] = tags.get(place, "") + tag.text
        count, previous = 0, " "
        for place, character in enumerate(self.text):
            span = self.spans.get(place)
            for each in tags.get(place, "") + (span.text if span else character):
                count, previous = count + (previous.isspace() and not each.isspace()), each
            yield max(0, count - 1)


def mask(source: list[Piece], coverage: Coverage) -> Masked:
    """Return a segment's text without its protected spans and the words the vocabulary lacks."""
    pieces = _join_neighbors(" " if has_kind(x, Kind.WRAP) else x for x in source if x)
    if any(isinstance(piece, str) and LETTER.search(piece) for piece in pieces):
        pieces = _split_texts(pieces, _clean)
    pieces = _split_texts(_split_texts(pieces, coverage.protect), _lower_phrases)
    if len(pieces) == 1 and isinstance(pieces[0], str):
        return Masked(source, pieces[0])
    return _build_masked(source, _join_neighbors(pieces))


def _split_texts(pieces: list[_Item], cut: Callable[[str], Iterable[_Item]]) -> list[_Item]:
    """Replace each string among the pieces with the smaller pieces that `cut` makes of it."""
    parts = (cut(piece) if isinstance(piece, str) else [piece] for piece in pieces)
    return list(filter(None, chain.from_iterable(parts)))


def _clean(text: str) -> Iterator[str | Simplified]:
    """Yield the text without invisible characters, and with plain, single spaces."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text))
    if text.isprintable() and "  " not in text:
        yield text
        return
    for number, part in enumerate(_QUANTITY.split(text)):
        shown = _SPACES.sub(" ", part)
        yield Simplified(shown, part) if number % 2 else shown


def _join_neighbors(pieces: Iterable[_Item]) -> list[_Item]:
    """Join adjacent strings, and adjacent words that the vocabulary lacks, as in "Łukasz Żuk"."""
    joined: list[_Item] = []
    for piece in pieces:
        match [*joined[-2:], piece]:
            case [*_, str(before), str(text)]:
                joined[-1] = before + text
            case [*_, Protected(Kind.WORD, one, _, None), Protected(Kind.WORD, other, _, None)]:
                joined[-1] = Protected(Kind.WORD, one + other)
            case [
                Protected(Kind.WORD, one, _, None),
                str(gap),
                Protected(Kind.WORD, other, _, None),
            ] if re.fullmatch(JOINS_SPANS, gap):
                joined[-2:] = [Protected(Kind.WORD, one + gap + other)]
            case _:
                joined.append(piece)
    return joined


def _build_masked(source: list[Piece], pieces: list[_Item]) -> Masked:
    masked, paired = Masked(source, ""), _paired_tags(pieces)
    texts: list[str] = []
    enclosing: list[InlineTag] = []
    length = 0
    for place, piece in enumerate(pieces):
        text = ""
        if isinstance(piece, str):
            text = piece
        elif isinstance(piece, Simplified):
            text, masked.simplified[length] = piece.shown, piece
        elif piece.kind is Kind.BREAK:
            text, masked.spans[length] = "\n", piece
        elif piece.kind is Kind.WORD or piece not in paired and _stands_as_a_word(pieces, place):
            text, masked.spans[length] = OBJECT, piece
        else:
            masked.tag_places.append((length, piece))
            if piece in paired and piece.kind is Kind.CLOSING:
                tag = enclosing.pop()
                tag.end, tag.closing = length, piece
            else:
                tag = InlineTag(length, length, piece)
                (enclosing[-1].children if enclosing else masked.tags).append(tag)
                enclosing += [tag] if piece in paired else []
        texts.append(text)
        length += len(text)
    masked.text = "".join(texts)
    return masked


def _paired_tags(pieces: list[_Item]) -> set[Protected]:
    """Return the opening and closing tags that form properly nested pairs."""
    paired: set[Protected] = set()
    opened: list[Protected] = []
    for span in spans_in(pieces):
        if span.kind is Kind.OPENING and len(opened) < _DEEPEST:
            opened.append(span)
        elif span.kind is Kind.CLOSING:
            names = [other.name for other in reversed(opened)]
            if span.name in names:
                depth = len(opened) - 1 - names.index(span.name)
                paired |= {opened[depth], span}
                del opened[depth:]
    return paired


def _stands_as_a_word(pieces: list[_Item], place: int) -> bool:
    """Whether an unpaired tag stands where a word would, as <x/> does in "Hello <x/>!"."""
    before, after = (
        pieces[near] if 0 <= near < len(pieces) else "" for near in (place - 1, place + 1)
    )
    tag = pieces[place]
    if not isinstance(before, str) or not isinstance(after, str) or after[:1].isalnum():
        return False
    if before.rstrip()[-1:] in ".!?":  # The tag starts a sentence, or follows the last one.
        return after.lstrip()[:1].islower()
    return before[-1] in " (\"'" and isinstance(tag, Protected) and tag.kind is not Kind.CLOSING


def is_in_capitals(sentence: str) -> bool:
    return sentence.isupper() and not _ACRONYM.fullmatch(sentence)


def lower_capitals(capitals: str, starts_a_sentence: bool = True) -> str:
    """Lower-case all-caps text, except for a sentence's first letter. The length stays the same."""
    lower = capitals.replace("İ", "i").lower()
    if capitals.replace(OBJECT, "").isascii():
        lower = re.sub(r"(?<![\w'’])i\b", "I", lower)
    first = _FIRST_LETTER.search(capitals) if starts_a_sentence else None
    return lower[: first.start()] + first[0] + lower[first.end() :] if first else lower


def to_capitals(piece: Piece, language: str) -> Piece:
    if isinstance(piece, Protected):
        return piece
    return (piece.replace("i", "İ") if language in _DOTTED_I else piece).upper()


def _lower_phrases(text: str) -> Iterator[Piece]:
    """Lower-case each all-caps phrase in a mixed-case text, and yield it between two empty tags.

    Alignment carries the tags into the translation, where `restore_capitals` reads them.
    """
    done = 0
    is_mixed = not text.isupper() and not text[1:].islower()
    for run in _CAPITAL_WORDS.finditer(text) if is_mixed else ():
        if _PHRASE.search(run[0]):
            is_first = bool(_STARTS_A_SENTENCE.match(text, 0, run.start()))
            yield text[done : run.start()]
            yield Protected(Kind.OPENING, "", _CAPITALS_TAG)
            yield lower_capitals(run[0], is_first)
            yield Protected(Kind.CLOSING, "", _CAPITALS_TAG)
            done = run.end()
    yield text[done:]


def restore_capitals(pieces: list[Piece], language: str) -> Iterator[Piece]:
    """Yield `pieces`, upper-casing those between the tags that mark an all-caps source phrase."""
    is_within = False
    for piece in pieces:
        if isinstance(piece, Protected) and piece.name == _CAPITALS_TAG:
            is_within = piece.kind is Kind.OPENING
        yield to_capitals(piece, language) if is_within else piece
