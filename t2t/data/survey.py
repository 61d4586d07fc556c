"""One pass over a corpus, which boils each pair down to the few numbers that cleaning needs."""

import functools
import hashlib
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import regex

from t2t import languages
from t2t.console import progress
from t2t.data.corpora import Part, by_content
from t2t.data.readers.request import Block
from t2t.data.text import Pair
from t2t.data.workers import in_parallel

TRAITS = np.dtype(
    [
        ("exact", "<u8"),  # A hash of the pair.
        ("alike", "<u8", 2),  # Of each side, without case, punctuation and spaces.
        ("loose", "<u4", 2),  # The same, without digits too.
        ("length", "<u2", 2),
        ("language", "u1", 2),
    ]
)
UNJUDGED, RIGHT, WRONG, OTHER_SIDES = range(4)

_NOT_ALPHANUMERIC = regex.compile(r"[^\p{L}\p{M}\p{N}]+")  # Hindi's and Thai's vowels are marks.
_DIGITS = re.compile(r"\d+")
_DENSE = re.compile("[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")  # Each is about three letters.
_SHORTEST_JUDGED, _UNLIKELY = 20, 0.01
# The model's classes that it cannot be trusted to tell apart.
_KIN = [
    {"zh", "wuu", "yue"},
    {"no", "nn", "da"},
    {"bs", "hr", "sr"},
    {"id", "ms"},
    {"ar", "ary", "arz"},
]
_BYTES_A_WORKER = 4_000_000


class Survey(NamedTuple):
    traits: np.ndarray
    ends: list[int]
    """Where each part's pairs end."""
    alphabet: int
    """How many different characters there are."""


def survey(parts: list[Part], expected: Pair | None) -> Survey:
    """`expected` are the languages to check, if any."""
    size = sum(file.stat().st_size for part in parts for file in part.files)
    jobs = (
        (index, block, expected, part.request.is_media)
        for index, part in enumerate(parts)
        for block in part.blocks()
    )
    traits, counts, alphabet = bytearray(), [0] * len(parts), set()
    with progress("Checking pairs", None) as show:
        for index, some, characters in in_parallel(_of_block, jobs, size // _BYTES_A_WORKER):
            traits += some.tobytes()
            counts[index] += len(some)
            alphabet |= characters
            show(len(traits) // TRAITS.itemsize)
    return Survey(np.frombuffer(traits, TRAITS), np.cumsum(counts).tolist(), len(alphabet))


def traits_of(pairs: Iterable[Pair], expected: Pair | None = None) -> np.ndarray:
    def of_pair(pair: Pair) -> tuple[Any, ...]:
        alike = [_NOT_ALPHANUMERIC.sub("", side.casefold()) or side for side in pair]
        loose = [_hash(_DIGITS.sub("", key) or key) >> 32 for key in alike]
        lengths = [min(_length(side), 2**16 - 1) for side in pair]
        verdicts = [
            _language(pair[side], expected[side], expected[1 - side])
            if expected and lengths[side] >= _SHORTEST_JUDGED
            else UNJUDGED
            for side in (0, 1)
        ]
        return _hash("\n".join(pair)), list(map(_hash, alike)), loose, lengths, verdicts

    return np.array(list(map(of_pair, pairs)), TRAITS)


def _of_block(
    index: int, block: Block, expected: Pair | None, is_media: bool
) -> tuple[int, np.ndarray, set[str]]:
    traits = traits_of(by_content(block) if is_media else block, expected)
    return index, traits, set("".join([*block.sources, *block.targets]))


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())


def _length(text: str) -> int:
    return len(text) if text.isascii() else len(text) + 2 * len(_DENSE.findall(text))


@functools.cache
def classes_of(language: str) -> frozenset[str]:
    """The model's classes that count as this language: none, if it does not know it."""
    if not languages.parse(language):
        return frozenset()
    code = languages.code(language)
    own = {label for label in languages.identifier().labels if languages.code(label) == code}
    return frozenset(own.union(*(kin for kin in _KIN if kin & own)))


def _language(text: str, language: str, other_language: str) -> int:
    if not (classes := classes_of(language)):
        return UNJUDGED
    likeliest, _ = languages.identifier().classify(text := text[: languages.SAMPLE])
    if likeliest in classes:
        return RIGHT
    ranked = languages.identifier().rank(text)
    if sum(chance for label, chance in ranked if label in classes) > _UNLIKELY:
        return UNJUDGED
    return OTHER_SIDES if likeliest in classes_of(other_language) else WRONG
