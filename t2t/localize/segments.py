"""Segments and their protected spans: the data that every step of `localize/` works on."""

import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Literal, NamedTuple, TypeGuard

import regex

from t2t.text.sentences import OBJECT, UNSPACED_RANGES

# A word, a number, or any other single character. Chinese and Japanese go character by character.
ATOM = regex.compile(rf"[[\p{{L}}\p{{M}}]--[{UNSPACED_RANGES}]]+|\d+|(?s:.)", regex.VERSION1)
LETTER = regex.compile(r"\p{L}")
JOINS_SPANS = r"(?:[ ,/:=+-]{0,2}|\.)"
"""A pattern for the punctuation across which two protected spans are merged, as in "%s/%s"."""
SEAM = "\x1f"
"""In `Unescaped.text`, the character for a tag or a break. A span of `Kind.WORD` gets `OBJECT`."""
_POSITIONAL = re.compile(
    r"(?<!%)%[-+#'\d.*]*[hlLzjt]*[diouxXeEfFgGcsSprqv@]|(?<!\{)\{(?:[:!].*)?\}"
)


class Kind(Enum):
    """The role that a protected span has in its sentence."""

    WORD = auto()
    """The span takes the place of a word, as a placeholder or a URL does."""
    BREAK = auto()
    """The span ends a sentence, as a tab or <br> does. No word moves across it."""
    WRAP = auto()
    """A line ending within a sentence. The model reads a space."""
    OPENING = auto()
    """An inline tag that opens a pair. It ends at the closing tag of the same name."""
    CLOSING = auto()
    STANDALONE = auto()
    """An inline tag that encloses nothing, such as <img>."""


@dataclass(frozen=True, eq=False)
class Protected:
    """A protected span, which must appear in the translation unchanged and exactly once."""

    kind: Kind
    text: str
    name: str = ""
    """A tag's name, by which an opening and a closing tag are paired."""
    raw: str | None = None
    """The span as it stands in the file. If this is None, `text` is escaped like ordinary words."""
    parts: tuple["Part", ...] = ()
    """Written instead of `raw` if the span holds text to translate, such as an <img>'s alt text."""

    @property
    def is_positional(self) -> bool:
        """Whether this span is a placeholder that is filled in by position, such as %s or {}."""
        is_a_url = "://" in self.text
        return self.raw is not None and bool(_POSITIONAL.search(self.text)) and not is_a_url


Piece = str | Protected


class Splice(NamedTuple):
    """An instruction to write `parts` in place of `text[start:end]`."""

    start: int
    end: int
    parts: Sequence["Part"]


class Unescaped(NamedTuple):
    """A text with its escapes undone, which remembers how the file wrote each character."""

    text: str
    written: Sequence[Piece]
    """For each character of `text`, how the file wrote it (as `&amp;`), or its protected span."""

    @classmethod
    def of(cls, raw: str) -> "Unescaped":
        return cls(raw, raw)

    def raw(self, start: int, end: int) -> str:
        """Return `text[start:end]` as the file wrote it, with its escapes."""
        if isinstance(written := self.written[start:end], str):
            return written
        return "".join(each if isinstance(each, str) else each.raw or "" for each in written)

    def parts(self, start: int, end: int) -> Iterator["Part"]:
        """Yield `text[start:end]` as the file wrote it, with nested texts as `Segment`s."""
        for each in self.written[start:end]:
            yield from [each] if isinstance(each, str) else each.parts or [each.raw or ""]

    def splice(self, start: int, end: int, splices: Iterable[Splice]) -> tuple["Part", ...]:
        """Return `text[start:end]` as the file wrote it, with the sorted `splices` applied."""
        parts: list[Part] = []
        for splice in splices:
            parts += [self.raw(start, splice.start), *splice.parts]
            start = splice.end
        return (*parts, self.raw(start, end))

    def pieces(self, start: int, end: int) -> Iterator[Piece]:
        """Yield the protected spans in `text[start:end]`, and the text between them."""
        for index in range(start, end) if not isinstance(self.written, str) else ():
            if isinstance(span := self.written[index], Protected):
                yield from filter(None, [self.text[start:index], span])
                start = index + 1
        if start < end:
            yield self.text[start:end]

    def protect(
        self, kind: Kind, start: int, end: int, name: str = "", parts: Iterable["Part"] = ()
    ) -> Protected:
        """Return `text[start:end]` as one protected span, keeping any nested text to translate."""
        pieces = list(self.pieces(start, end))
        if not parts and any(span.parts for span in spans_in(pieces)):
            parts = self.parts(start, end)
        return Protected(kind, plain_text(pieces), name, self.raw(start, end), tuple(parts))

    def replace(self, changes: Iterable[tuple[int, int, Piece]]) -> "Unescaped":
        """Return a copy with the sorted `changes` applied. Each is (start, end, span or text)."""
        texts: list[str] = []
        written: list[Piece] = []
        done = 0
        for start, end, new in changes:
            written += self.written[done:start]
            if isinstance(new, Protected):
                written.append(new)
                new = OBJECT if new.kind is Kind.WORD else SEAM
            elif new:
                written += [self.raw(start, end), *[""] * (len(new) - 1)]
            texts += [self.text[done:start], new]
            done = end
        if not texts:
            return self
        return Unescaped("".join(texts) + self.text[done:], [*written, *self.written[done:]])


@dataclass(frozen=True)
class Syntax:
    """How a file format escapes a segment's text, and which markup may occur in it."""

    markup: Literal["text", "message", "cue", "markdown", "html", "attribute"] = "text"
    """A "message" is a program's string, as in PO or JSON. A "cue" is a subtitle."""
    languages: tuple[str, str] = ("", "")
    unescape: Callable[[str], Unescaped] = Unescaped.of
    """Decodes the format's escapes, such as JSON's, and protects the format's inline elements."""
    escape: Callable[[str], str] = str
    flows: bool = False
    """Whether a line ending counts only as a space, as in HTML."""
    is_singular: bool = False
    """Whether the segment is a message's singular form, so that its count stands for 1."""
    link_labels: Container[str] = ()
    """The labels of Markdown's reference links, in upper case."""
    finish: Callable[[str], str] = str
    """Post-processes an escaped translation, for example to escape a leading "#" in Markdown."""
    structure: Callable[[str], object] = lambda raw: None
    """Returns a raw segment's markup without its words. A translation must give an equal result."""

    def nested(self) -> "Syntax":
        """Return the syntax for text nested in a protected span, such as an image's alt text."""
        return replace(self, finish=str, structure=Syntax.structure)


@dataclass(frozen=True, eq=False)
class Segment:
    """A line, or a part of a document, that is translated as one text."""

    raw: str
    syntax: Syntax = Syntax()
    offset: int = 0
    """The index in the document's text at which the segment starts."""


Part = str | Segment
"""Either raw text to write unchanged, or a segment to be replaced by its translation."""


def join_parts(parts: Iterable[Part], translations: Mapping[Segment, str]) -> str:
    """Join `parts` into one string, replacing each segment that `translations` has an entry for."""
    return "".join(x if isinstance(x, str) else translations.get(x, x.raw) for x in parts)


def plain_text(pieces: Iterable[Piece]) -> str:
    """The pieces as one string, without any escapes."""
    return "".join(piece if isinstance(piece, str) else piece.text for piece in pieces)


def spans_in(pieces: Iterable[object]) -> list[Protected]:
    return [piece for piece in pieces if isinstance(piece, Protected)]


def has_kind(piece: object, *kinds: Kind) -> TypeGuard[Protected]:
    """Whether `piece` is a protected span whose kind is among `kinds`."""
    return isinstance(piece, Protected) and piece.kind in kinds
