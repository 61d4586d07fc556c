"""A text as its words and its marks, which are the parts that a model is not asked to translate."""

from dataclasses import dataclass
from enum import Enum, auto

import regex

from t2t.text.sentences import UNSPACED_RANGES

# A word, a number, or any other single character. Chinese and Japanese go character by character.
ATOM = regex.compile(rf"[[\p{{L}}\p{{M}}]--[{UNSPACED_RANGES}]]+|\d+|(?s:.)", regex.VERSION1)
LETTER = regex.compile(r"\p{L}")


class Kind(Enum):
    PROTECTED = auto()
    """It takes the place of a word, as a placeholder or a URL does."""
    BREAK = auto()
    """It parts the text before it from the text after it, as a tab does."""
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
    is_markup: bool = False
    """Whether it is a document's own syntax, which must not be escaped when it is written."""


Piece = str | Mark


def plain(pieces: list[Piece]) -> str:
    return "".join(piece if isinstance(piece, str) else piece.text for piece in pieces)
