"""Protecting the words that a model's vocabulary would damage.

Restoring the letters for which an imported model writes its unknown token.

T5 has no "Ä", so it writes "<unk>nderung". If the source has the word, that gives the letter.
Otherwise it is one of the capitals that the vocabulary has only in lower case, and the model says
which by scoring the translation with each in lower case.
"""

import functools
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import regex

from t2t.data.tokenizers.protocol import HOLE, Tokenizer, decode_with_holes
from t2t.localize.segments import Kind, Mark, Piece
from t2t.text import languages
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


_WORD_WITH_HOLES = regex.compile(rf"\p{{L}}*+{HOLE}[\p{{L}}{HOLE}]*")
_MOST_GUESSES = 3
# T5's languages share one vocabulary, and its scores alone would put a French letter in German.
_ACCENTED = {"de": "äöü", "fr": "àâæçéèêëîïôœùûü", "ro": "ăâîșşțţ"}


def decode(tokenizer: Tokenizer, tokens: list[int], known_texts: Iterable[str]) -> str:
    """The text of the tokens, with `HOLE` for each unknown letter that `known_texts` lack."""
    if tokenizer.unknown_id not in tokens:
        return tokenizer.decode(tokens)
    text = decode_with_holes(tokenizer, tokens)
    words = regex.findall(r"\p{L}+", " ".join(known_texts))
    return " ".join(_WORD_WITH_HOLES.sub(lambda word: _filled(word[0], words), text).split())


def guesses(tokenizer: Tokenizer, text: str, language: str) -> list[str]:
    """The likeliest letters for the first hole in a text, in lower case. There may be none."""
    before, _, after = text.partition(HOLE)
    before, after = regex.search(r"\p{L}*$", before)[0], regex.match(r"\p{L}*", after)[0]
    if before and not (before + after).isupper():  # A capital cannot stand there.
        return []
    letters, spellings = _without_capitals(tokenizer)
    if alphabet := _ACCENTED.get(languages.code(language)):
        letters = [letter for letter in letters if letter in alphabet or letter.isascii()]

    def evidence(letter: str) -> list[int]:
        """How often the subwords have the letter with its next few, from the most to the fewest."""
        return [spellings.count(letter + after[:n].lower()) for n in range(6, 0, -1)]

    return sorted(letters, key=evidence, reverse=True)[:_MOST_GUESSES]


def _filled(word: str, known_words: list[str]) -> str:
    pattern = regex.compile(r"\p{L}".join(map(regex.escape, word.split(HOLE))))
    if word.strip(HOLE) and (known := next(filter(pattern.fullmatch, known_words), None)):
        return known
    # With no letter beside it, or before a capital and small letters, it was a sign.
    return regex.sub(rf"^{HOLE}+(?=$|\p{{Lu}}\p{{Ll}})", "", word)


@functools.lru_cache(maxsize=8)
def _without_capitals(tokenizer: Tokenizer) -> tuple[list[str], str]:
    """The letters whose capitals are in no subword, and all the subwords as one text.

    A capital that fine-tuning has added stands alone, and may not have been learned yet.
    """
    spellings = " ".join(tokenizer.pieces)
    counts = Counter(spellings)
    lower = (sign for sign in sorted(counts) if sign.islower() and len(sign.upper()) == 1)
    return [letter for letter in lower if counts[letter.upper()] <= 1], spellings
