"""A text as its words and its marks, which are the parts that a model is not asked to translate."""

import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Literal, NamedTuple

import regex

from t2t.text.sentences import OBJECT, UNSPACED_RANGES

# A word, a number, or any other single character. Chinese and Japanese go character by character.
ATOM = regex.compile(rf"[[\p{{L}}\p{{M}}]--[{UNSPACED_RANGES}]]+|\d+|(?s:.)", regex.VERSION1)
LETTER = regex.compile(r"\p{L}")
JOINS_MARKS = r"(?:[ ,/:=+-]{0,2}|\.)"
"""What may stand between two protected marks that the model is shown as one."""
SEAM = "\x1f"
"""Stands in a `Spelled` text for a mark that is not a word, as `OBJECT` does for one that is."""


class Kind(Enum):
    PROTECTED = auto()
    """It takes the place of a word, as a placeholder or a URL does."""
    BREAK = auto()
    """It separates the text before it from the text after it, as a tab does."""
    WRAP = auto()
    """A line ending within a sentence. The model reads a space."""
    OPENING = auto()
    """A tag that encloses words, together with the closing tag of the same name."""
    CLOSING = auto()
    POINT = auto()
    """A tag that encloses nothing."""


@dataclass(frozen=True, eq=False)
class Mark:
    """Something that comes through a translation unchanged, and once."""

    kind: Kind
    text: str
    name: str = ""
    raw: str | None = None
    """Its spelling in the file. A mark without one is escaped, as words are, when it is written."""
    parts: tuple["Part", ...] = ()
    """What is written instead of `raw`, if it holds text to translate, as an image's tag does."""


Piece = str | Mark


def plain(pieces: Iterable[Piece]) -> str:
    return "".join(piece if isinstance(piece, str) else piece.text for piece in pieces)


class Spelled(NamedTuple):
    """A text as a reader understands it, which remembers how the file spells each character."""

    text: str
    spellings: Sequence[Piece]
    """For each character of `text`, its spelling, such as `&amp;`, or the mark it stands for."""

    @classmethod
    def of(cls, raw: str) -> "Spelled":
        return cls(raw, raw)

    def raw(self, start: int, end: int) -> str:
        spellings = self.spellings[start:end]
        if isinstance(spellings, str):
            return spellings
        return "".join(each if isinstance(each, str) else each.raw or "" for each in spellings)

    def parts(self, start: int, end: int) -> Iterator["Part"]:
        for each in self.spellings[start:end]:
            yield from [each] if isinstance(each, str) else each.parts or [each.raw or ""]

    def pieces(self, start: int, end: int) -> Iterator[Piece]:
        """Yield the marks of a stretch, and the text between them."""
        for place in range(start, end) if not isinstance(self.spellings, str) else ():
            if isinstance(mark := self.spellings[place], Mark):
                yield from filter(None, [self.text[start:place], mark])
                start = place + 1
        if start < end:
            yield self.text[start:end]

    def mark(
        self, kind: Kind, start: int, end: int, name: str = "", parts: Iterable["Part"] = ()
    ) -> Mark:
        """A stretch as one mark. Any text to translate in the marks within it is still that."""
        pieces = list(self.pieces(start, end))
        if not parts and any(isinstance(piece, Mark) and piece.parts for piece in pieces):
            parts = self.parts(start, end)
        return Mark(kind, plain(pieces), name, self.raw(start, end), tuple(parts))

    def replaced(self, changes: Iterable[tuple[int, int, Piece]]) -> "Spelled":
        """This text with each of those stretches, in their order, as a mark or as what it means."""
        texts: list[str] = []
        spellings: list[Piece] = []
        done = 0
        for start, end, new in changes:
            spellings += self.spellings[done:start]
            if isinstance(new, Mark):
                spellings.append(new)
                new = OBJECT if new.kind is Kind.PROTECTED else SEAM
            elif new:
                spellings += [self.raw(start, end), *[""] * (len(new) - 1)]
            texts += [self.text[done:start], new]
            done = end
        if not texts:
            return self
        return Spelled("".join(texts) + self.text[done:], [*spellings, *self.spellings[done:]])


@dataclass(frozen=True)
class Syntax:
    """How a format spells a segment's text, and what may be written within it."""

    markup: Literal["text", "message", "cue", "markdown", "html", "attribute"] = "text"
    """A message is a program's string, in which a stray sign may be taken for a placeholder."""
    languages: tuple[str, str] = ("", "")
    decode: Callable[[str], Spelled] = Spelled.of
    """Undoes the format's own escapes, such as JSON's, and marks its own inline elements."""
    encode: Callable[[str], str] = str
    flows: bool = False
    """Whether every line ending is only a space, as in HTML."""
    is_singular: bool = False
    """Whether the segment is the plural form for one thing, so that its count is 1."""
    labels: Container[str] = ()
    """The labels of Markdown's reference links, in upper case."""
    finish: Callable[[str], str] = str
    """Makes the changes to a written translation that depend on a sign's place in it."""
    outline: Callable[[str], object] = lambda raw: None
    """What the format's own parser finds in a segment besides words. A translation must keep it."""

    def nested(self) -> "Syntax":
        """The syntax of a text within one of a segment's marks, such as a picture's description."""
        return replace(self, finish=str, outline=Syntax.outline)


@dataclass(frozen=True, eq=False)
class Segment:
    """A stretch of a document, or a line, that is translated as one text."""

    raw: str
    syntax: Syntax = Syntax()
    place: int = 0
    """Where it starts in the document."""


Part = str | Segment


_IN_TURN = re.compile(r"(?<!%)%[-+#'\d.*]*[hlLzjt]*[diouxXeEfFgGcsSprqv@]|(?<!\{)\{(?:[:!].*)?\}")


def in_turn(pieces: Iterable[Piece]) -> list[Mark]:
    """The placeholders without numbers or names, which take their values in turn."""
    marks = (piece for piece in pieces if isinstance(piece, Mark) and piece.raw is not None)
    return [mark for mark in marks if _IN_TURN.search(mark.text) and "://" not in mark.text]


def join_parts(parts: Iterable[Part], texts: Mapping[Segment, str]) -> str:
    return "".join(part if isinstance(part, str) else texts.get(part, part.raw) for part in parts)
