"""Protecting the words that a model's vocabulary would damage."""

import re
import string
import unicodedata
from collections.abc import Callable, Iterator
from typing import NamedTuple

import regex

from t2t.localize.marks import Kind, Mark, Piece
from t2t.text.sentences import UNSPACED_RANGES

# Even a vocabulary that spells some of these in bytes has learned what they mean.
_ALWAYS_KNOWN = f"{string.ascii_letters}{string.digits} .,;:!?'\"()-"
_PLAINER = {"'": "‘’‚‛‹›ʼ", '"': "“”„‟«»", "-": "‐‑‒–—―", "...": "…"}
_PLAINER_PUNCTUATION = {mark: plain for plain, marks in _PLAINER.items() for mark in marks}
# A run of letters, digits and symbols. In a script without spaces, it is one character.
_TOKEN = regex.compile(
    rf"""(?=[{UNSPACED_RANGES}\p{{Line_Break=Complex_Context}}])\X
    |(?:[^\s\p{{P}}{UNSPACED_RANGES}]|(?<=\d)[.,](?=\d)|(?<=\w)[\\{{}}](?=\w))+|(?s:.)""",
    regex.VERBOSE,
)
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")


class Simplified(NamedTuple):
    """Text that the model is shown in a plainer spelling, such as "naive" for "naïve"."""

    shown: str
    original: str


class Coverage:
    """Knows which characters a model reads. `reads` is asked once about each."""

    def __init__(self, reads: Callable[[str], bool]) -> None:
        self._reads = reads
        self._known, self._unknown = set(_ALWAYS_KNOWN), set[str]()

    def covers(self, text: str) -> bool:
        if self._known.issuperset(text):
            return True
        for character in set(text) - self._known - self._unknown:
            (self._known if self._reads(character) else self._unknown).add(character)
        return self._known.issuperset(text)

    def protect(self, text: str) -> Iterator[Piece | Simplified]:
        """Yield the text, with each word that the model cannot read protected or simplified."""
        if self.covers(text):
            yield text
            return
        tokens, done = _TOKEN.findall(text), 0
        for place, token in enumerate(tokens):
            if place < done or self.covers(token):
                continue
            simpler = self._simplified(token)
            start, end = (place, place + 1) if simpler else _with_its_number(tokens, place, done)
            yield "".join(tokens[done:start])
            yield simpler or Mark(Kind.PROTECTED, "".join(tokens[start:end]))
            done = end
        yield "".join(tokens[done:])

    def _simplified(self, token: str) -> Simplified | None:
        """A readable spelling of an ordinary word or of punctuation. A name keeps its accents."""
        if token in _PLAINER_PUNCTUATION:
            return Simplified(_PLAINER_PUNCTUATION[token], token)
        spellings = [unicodedata.normalize("NFKC", token)] if token.isalpha() else []
        if token.isalpha() and token.islower():
            spellings.append(regex.sub(r"\p{Mn}", "", unicodedata.normalize("NFKD", token)))
        return next((Simplified(shown, token) for shown in spellings if self.covers(shown)), None)


def _with_its_number(tokens: list[str], place: int, first: int) -> tuple[int, int]:
    """The range of a token, with the number that a sign ("< 5") or a unit ("5 µg") belongs to."""

    def is_number(at: int, gap: int) -> bool:
        is_there = first <= at < len(tokens) and tokens[gap] == " "
        return is_there and bool(_NUMBER.fullmatch(tokens[at]))

    token = tokens[place]
    if len(token) == 1 and not token.isalnum() and is_number(place + 2, place + 1):
        return place, place + 3
    if len(token) <= 3 and is_number(place - 2, place - 1):
        return place - 2, place + 1
    return place, place + 1
