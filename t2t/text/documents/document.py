"""A document as its original text, and the places at which translations are spliced into it."""

import bisect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from t2t.errors import UserError
from t2t.text.marks import Kind, Mark, Piece, plain
from t2t.text.sentences import UNSPACED


@dataclass(eq=False)
class Segment:
    """A stretch of a document that is translated as one text."""

    source: str | list[Piece]
    """Plain text, or text among the marks of the document's own markup."""
    place: int
    """Where it starts in the document."""
    write: Callable[[list[Piece]], str] = plain
    """Spells a translation in the document's syntax."""


Part = str | Segment


@dataclass
class Document:
    text: str
    name: str
    source_lang: str
    target_lang: str
    format: str
    _splices: list[tuple[int, int, Sequence[Part]]] = field(default_factory=list)
    _within: dict[Mark, Sequence[Part]] = field(default_factory=dict)

    def splice(self, start: int, end: int, *parts: Part) -> None:
        """Have `parts` written in place of `text[start:end]`."""
        self._splices.append((start, end, parts))

    def markup(self, kind: Kind, parts: Sequence[Part], name: str = "") -> Mark:
        """A mark that may itself hold segments, as an image's tag holds its description."""
        mark = Mark(kind, "".join(part for part in parts if isinstance(part, str)), name, True)
        if not all(isinstance(part, str) for part in parts):
            self._within[mark] = parts
        return mark

    def declare_utf_8(self) -> None:
        """Change an XML declaration of another encoding."""
        encoding = re.match(r"""<\?xml[^>]*encoding=["']([\w-]+)""", self.text)
        if encoding and encoding[1].upper() != "UTF-8":
            self.splice(*encoding.span(1), "UTF-8")

    @property
    def segments(self) -> list[Segment]:
        lists = [*(parts for _, _, parts in self._splices), *self._within.values()]
        segments = (part for parts in lists for part in parts if isinstance(part, Segment))
        return sorted(segments, key=lambda segment: segment.place)

    def filled(self, translations: Mapping[Segment, list[Piece]]) -> str:
        def spelled(parts: Iterable[Part]) -> str:
            return "".join(part if isinstance(part, str) else written(part) for part in parts)

        def written(segment: Segment) -> str:
            return segment.write(list(map(with_its_segments, translations[segment])))

        def with_its_segments(piece: Piece) -> Piece:
            if isinstance(piece, Mark) and piece in self._within:
                return replace(piece, text=spelled(self._within[piece]))
            return piece

        texts, done = [], 0
        for start, end, parts in sorted(self._splices, key=lambda splice: splice[:2]):
            texts += [self.text[done:start], spelled(parts)]
            done = end
        return "".join(texts) + self.text[done:]

    @cached_property
    def line_starts(self) -> list[int]:
        return [0, *(ending.end() for ending in re.finditer(r"\r\n?|\n", self.text))]

    @property
    def line_ending(self) -> str:
        ending = re.search(r"\r\n?|\n", self.text)
        return ending[0] if ending else "\n"

    def line_of(self, place: int) -> int:
        return bisect.bisect_right(self.line_starts, place)

    def error(self, line: int, cause: str) -> UserError:
        return UserError(f"{self.name}, line {line:,}: {cause}")


def escaping(escape: Callable[[str], str]) -> Callable[[list[Piece]], str]:
    """A segment's `write`, which escapes all but the document's own markup."""

    def write(pieces: list[Piece]) -> str:
        return "".join(
            piece.text if isinstance(piece, Mark) and piece.is_markup else escape(plain([piece]))
            for piece in pieces
        )

    return write


def rewrapped(
    pieces: list[Piece],
    breaks: Sequence[tuple[float, str]],
    may_begin_a_line: Callable[[str], bool] = bool,
) -> list[Piece]:
    """A translation with its source's line breaks, each given as how far in it is, and its text."""
    units = list(_characters(pieces))
    texts = [plain([unit]) for unit in units]
    places, length = [], 0  # Where a line may end: how far in, and the unit's number.
    for number, text in enumerate(texts):
        following = "".join(texts[number + 1 : number + 3])
        if text == " " and number and following != " " and may_begin_a_line(following):
            places.append((length, number))
        elif UNSPACED.match(text) and following[:1].isalnum() and UNSPACED.match(following):
            places.append((length + 1, number))
        length += len(text)
    first = 0
    for share, ending in breaks:
        after = bisect.bisect_left(places, (share * length, 0), first)
        if near := range(max(first, after - 1), min(after + 1, len(places))):
            best = min(near, key=lambda place: abs(places[place][0] - share * length))
            first, number = best + 1, places[best][1]
            units[number] = Mark(Kind.BREAK, texts[number].strip() + ending, is_markup=True)
    return units


def _characters(pieces: list[Piece]) -> Iterator[Piece]:
    for piece in pieces:
        yield from piece if isinstance(piece, str) else [piece]
