"""Restoring the letters for which an imported model writes its unknown token.

T5 has no "Ä", so it writes "<unk>nderung". If the source has the word, that gives the letter.
Otherwise it is one of the capitals that the vocabulary has only in lower case, and the model says
which by scoring the translation with each in lower case.
"""

import functools
from collections import Counter
from collections.abc import Iterable

import regex

from t2t.data.tokenizers.pieces import HOLE, decode_with_holes
from t2t.data.tokenizers.protocol import Tokenizer
from t2t.text import languages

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
