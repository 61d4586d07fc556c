"""Handling characters that a model's vocabulary lacks, in the model's input and output.

A source word with such a character is copied untranslated, or is given a plainer spelling.

In the output, the model writes its unknown token: T5 has no "Ä", so it writes "<unk>nderung". Such
a missing letter is a *hole*. It is copied from the source if the source has the same word.
Otherwise the model's scores choose among the capitals that the vocabulary has only in lower case.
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
from t2t.localize.segments import Kind, Piece, Protected
from t2t.text import languages
from t2t.text.sentences import UNSPACED_RANGES

# These characters always count as known: any model has learned them, even if its vocabulary spells
# some of them in bytes.
_ALWAYS_KNOWN = set(f"{string.ascii_letters}{string.digits} .,;:!?'\"()-")
_PLAINER = {"'": "‘’‚‛‹›ʼ", '"': "“”„‟«»", "-": "‐‑‒–—―", "...": "…"}
_PLAINER_PUNCTUATION = {mark: plain for plain, marks in _PLAINER.items() for mark in marks}
# Matches the unit that is kept or replaced as a whole: a run of letters, digits and symbols, or
# else one character. Scripts without spaces go character by character.
_TOKEN = regex.compile(
    rf"""(?=[{UNSPACED_RANGES}\p{{Line_Break=Complex_Context}}])\X
    |(?:[^\s\p{{P}}{UNSPACED_RANGES}]|(?<=\d)[.,](?=\d)|(?<=\w)[\\{{}}](?=\w))+|(?s:.)""",
    regex.VERBOSE,
)
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_WORD_WITH_HOLES = regex.compile(rf"\p{{L}}*+{HOLE}[\p{{L}}{HOLE}]*")
_MOST_GUESSES = 3
# For each target language, the accented letters whose capitals may replace an unknown token.
# Without this limit, T5 would put French letters into German words.
_ACCENTED = {"de": "äöü", "fr": "àâæçéèêëîïôœùûü", "ro": "ăâîșşțţ"}


class Simplified(NamedTuple):
    """Text that the model is shown in a plainer spelling, such as "naive" for "naïve"."""

    shown: str
    original: str


class Coverage:
    """Tells which text a vocabulary can spell. `reads` tests one character, and is cached."""

    def __init__(self, reads: Callable[[str], bool]) -> None:
        self._reads = functools.cache(reads)

    def covers(self, text: str) -> bool:
        return all(map(self._reads, set(text) - _ALWAYS_KNOWN))

    def protect(self, text: str) -> Iterator[Piece | Simplified]:
        """Yield `text` in pieces, respelling or protecting each word that the vocabulary lacks."""
        if self.covers(text):
            yield text
            return
        tokens, done = _TOKEN.findall(text), 0
        for place, token in enumerate(tokens):
            if place < done or self.covers(token):
                continue
            simpler = self._simplify(token)
            start, end = (place, place + 1) if simpler else _range_with_number(tokens, place, done)
            yield "".join(tokens[done:start])
            yield simpler or Protected(Kind.WORD, "".join(tokens[start:end]))
            done = end
        yield "".join(tokens[done:])

    def _simplify(self, token: str) -> Simplified | None:
        """Respell `token` in characters that the vocabulary has, or return None if that fails.

        Accents are dropped only from lower-case words.
        """
        if token in _PLAINER_PUNCTUATION:
            return Simplified(_PLAINER_PUNCTUATION[token], token)
        spellings = [unicodedata.normalize("NFKC", token)] if token.isalpha() else []
        if token.isalpha() and token.islower():
            spellings.append(regex.sub(r"\p{Mn}", "", unicodedata.normalize("NFKD", token)))
        return next((Simplified(shown, token) for shown in spellings if self.covers(shown)), None)


def _range_with_number(tokens: list[str], place: int, first: int) -> tuple[int, int]:
    """Return the index range of `tokens[place]`, with an adjacent number as in "< 5" or "5 µg"."""

    def is_number(at: int, gap: int) -> bool:
        is_there = first <= at < len(tokens) and tokens[gap] == " "
        return is_there and bool(_NUMBER.fullmatch(tokens[at]))

    token = tokens[place]
    if len(token) == 1 and not token.isalnum() and is_number(place + 2, place + 1):
        return place, place + 3
    if len(token) <= 3 and is_number(place - 2, place - 1):
        return place - 2, place + 1
    return place, place + 1


def decode_copying_letters(
    tokenizer: Tokenizer, tokens: list[int], known_texts: Iterable[str]
) -> str:
    """Decode `tokens`. A letter written as <unk> is copied from the same word in `known_texts`."""
    if tokenizer.unknown_id not in tokens:
        return tokenizer.decode(tokens)
    text = decode_with_holes(tokenizer, tokens)
    words = regex.findall(r"\p{L}+", " ".join(known_texts))
    return " ".join(_WORD_WITH_HOLES.sub(lambda word: _fill_word(word[0], words), text).split())


def guess_letters(tokenizer: Tokenizer, text: str, language: str) -> list[str]:
    """Return up to three lower-case letters whose capitals might be the first `HOLE` in `text`."""
    before, _, after = text.partition(HOLE)
    before, after = regex.search(r"\p{L}*$", before)[0], regex.match(r"\p{L}*", after)[0]
    # Only capitals are guessed, and a letter missing inside a word is one only in all-caps text.
    if before and not (before + after).isupper():
        return []
    letters, spellings = _letters_without_capitals(tokenizer)
    if alphabet := _ACCENTED.get(languages.code(language)):
        letters = [letter for letter in letters if letter in alphabet or letter.isascii()]

    def evidence(letter: str) -> list[int]:
        """Count how often the subwords have `letter` before the text that follows the hole.

        There is one count for each length of that text, from 6 letters down to 1, so that longer
        matches rank first.
        """
        return [spellings.count(letter + after[:n].lower()) for n in range(6, 0, -1)]

    return sorted(letters, key=evidence, reverse=True)[:_MOST_GUESSES]


def _fill_word(word: str, known_words: list[str]) -> str:
    pattern = regex.compile(r"\p{L}".join(map(regex.escape, word.split(HOLE))))
    if word.strip(HOLE) and (known := next(filter(pattern.fullmatch, known_words), None)):
        return known
    # An unknown token that stands alone, or before a capitalized word, was a symbol. Drop it.
    return regex.sub(rf"^{HOLE}+(?=$|\p{{Lu}}\p{{Ll}})", "", word)


@functools.lru_cache(maxsize=8)
def _letters_without_capitals(tokenizer: Tokenizer) -> tuple[list[str], str]:
    """Return the letters that the vocabulary has only in lower case, and all its subwords joined.

    A capital that occurs once counts as missing: fine-tuning added it, and may not have trained it.
    """
    spellings = " ".join(tokenizer.pieces)
    counts = Counter(spellings)
    lower = (letter for letter in sorted(counts) if letter.islower() and len(letter.upper()) == 1)
    return [letter for letter in lower if counts[letter.upper()] <= 1], spellings
