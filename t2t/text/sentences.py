"""Splitting a paragraph into sentences, and joining their translations again."""

import re
from collections.abc import Iterable, Iterator

import sentencex

from t2t.text import languages

_WINDOW = 4000  # Characters.
# Chinese and Japanese, with their punctuation. Thai has no space between words, but has one here.
UNSPACED = re.compile("[\u3000-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff]")


def split(paragraph: str, language: str) -> list[str]:
    """Split a paragraph.

    A list's "1." stays with its item, and a full stop needs a space after it.
    """
    sentences: list[list[str]] = []
    has_letters = False
    for piece in _pieces(paragraph, languages.code(language)):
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


def _pieces(paragraph: str, language: str) -> Iterator[str]:
    """Run sentencex on windows that each start at a sentence, because it takes quadratic time."""
    start = 0
    while start < len(paragraph):
        window = paragraph[start : start + _WINDOW]
        pieces = list(filter(None, sentencex.segment(language, window)))
        if start + len(window) < len(paragraph):
            # The last piece is cut off. If it fills the window, it is cut between words.
            end = window.rfind(pieces.pop()) if pieces[1:] else window.rfind(" ") + 1
            window = window[: end or None]
            pieces = pieces if end and len("".join(pieces)) <= end else [window]
        yield from pieces
        start += len(window)


def _is_gap(before: str, after: str) -> bool:
    return " " in before[-1] + after[0] or bool(UNSPACED.search(before[-1] + after[0]))
