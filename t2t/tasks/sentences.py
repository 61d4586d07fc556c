"""A paragraph as sentences, and their translations as a paragraph."""

import re
from collections.abc import Iterable

import sentencex

from t2t import languages

# Chinese and Japanese, with their punctuation. Thai has no space between words, but has one here.
UNSPACED = re.compile("[\u3000-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff]")


def split(paragraph: str, language: str) -> list[str]:
    """A list's "1." stays with its item, and a full stop without a space ends nothing."""
    sentences: list[list[str]] = []
    has_letters = False
    for piece in filter(None, sentencex.segment(languages.code(language), paragraph)):
        own_letters = any(map(str.isalpha, piece))
        if has_letters and own_letters and _is_gap(sentences[-1][-1], piece) or not sentences:
            sentences.append([])
        sentences[-1].append(piece)
        has_letters |= own_letters
    return ["".join(pieces).strip() for pieces in sentences]


def join(sentences: Iterable[str]) -> str:
    pieces: list[str] = []
    for sentence in filter(None, sentences):
        if pieces and not UNSPACED.search(pieces[-1][-1] + sentence[0]):
            pieces.append(" ")
        pieces.append(sentence)
    return "".join(pieces)


def _is_gap(before: str, after: str) -> bool:
    return " " in before[-1] + after[0] or bool(UNSPACED.search(before[-1] + after[0]))
