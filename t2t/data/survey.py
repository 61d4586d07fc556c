"""One pass over a corpus, which reduces each pair to the few numbers that cleaning needs."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import regex

from t2t.data import language_id
from t2t.data.corpora import CorpusFile
from t2t.data.corpus_format import CorpusFormat
from t2t.data.damage import is_missing_value, is_mojibake
from t2t.data.formats.options import Block
from t2t.data.text import Pair, weighted_length
from t2t.data.workers import in_parallel
from t2t.runtime import cache
from t2t.runtime.console import progress
from t2t.runtime.files import fingerprint

PAIR_FEATURES = np.dtype(
    [
        ("exact", "<u8"),  # A hash of the pair.
        ("alike", "<u8", 2),  # Of each side, without case, punctuation and spaces.
        ("loose", "<u4", 2),  # The same, without digits too.
        ("length", "<u2", 2),
        ("language", "u1", 2),
        ("is_excused", "?"),  # No side looks like another language without a harmless reason.
        ("has_missing_value", "?"),
        ("has_mojibake", "?"),
    ]
)
SENTENCE_HASH = np.dtype("<u4")  # The low half of "alike". A collision only costs a candidate.
UNJUDGED, RIGHT, WRONG, OTHER_SIDES = range(4)

_NOT_ALPHANUMERIC = regex.compile(r"[^\p{L}\p{M}\p{N}]+")  # Hindi's and Thai's vowels are marks.
_DIGITS = re.compile(r"\d+")
_TRAITS_FILE = "traits"
_BYTES_A_WORKER = 4_000_000


class Survey(NamedTuple):
    traits: np.ndarray
    ends: list[int]
    """The index at which each file's pairs end."""
    alphabet: int
    """How many different characters there are."""


def survey(parts: list[CorpusFile], key: str, expected: Pair | None) -> Survey:
    """Survey a corpus, or find it in the cache under `key`.

    `expected` has any languages to check.
    """

    def make(folder: Path) -> dict[str, Any]:
        traits, ends, alphabet = _survey(parts, expected)
        traits.tofile(folder / _TRAITS_FILE)
        return {"ends": ends, "alphabet": alphabet}

    folder, facts = cache.cached(entry_of(key, expected), make)
    return Survey(
        np.fromfile(folder / _TRAITS_FILE, PAIR_FEATURES), facts["ends"], facts["alphabet"]
    )


def entry_of(key: str, expected: Pair | None) -> str:
    return f"surveys/{fingerprint(key, expected)}"


def _survey(parts: list[CorpusFile], expected: Pair | None) -> Survey:
    size = sum(file.stat().st_size for part in parts for file in part.files)
    jobs = (
        (index, block, expected, part.request.format)
        for index, part in enumerate(parts)
        for block in part.blocks()
    )
    traits, counts, alphabet = bytearray(), [0] * len(parts), set()
    with progress("Checking pairs", None) as show:
        for index, some, characters in in_parallel(_of_block, jobs, size // _BYTES_A_WORKER):
            traits += some.tobytes()
            counts[index] += len(some)
            alphabet |= characters
            show(len(traits) // PAIR_FEATURES.itemsize)
    return Survey(np.frombuffer(traits, PAIR_FEATURES), np.cumsum(counts).tolist(), len(alphabet))


def pair_features(pairs: Iterable[Pair], expected: Pair | None = None) -> np.ndarray:
    def of_pair(pair: Pair) -> tuple[object, ...]:
        alike = [_NOT_ALPHANUMERIC.sub("", side.casefold()) or side for side in pair]
        loose = [_hash(_DIGITS.sub("", key) or key) >> 32 for key in alike]
        lengths = [min(weighted_length(side), 2**16 - 1) for side in pair]
        verdicts = [
            _language(pair[side], expected[side], expected[1 - side])
            if expected and lengths[side] >= language_id.SHORTEST_JUDGED
            else UNJUDGED
            for side in (0, 1)
        ]
        is_excused = all(
            language_id.may_be_misjudged(
                pair[side], expected[side], pair[1 - side], expected[1 - side]
            )
            for side in (0, 1)
            if expected and verdicts[side] >= WRONG
        )
        exact = _hash("\n".join(pair))
        is_missing = is_missing_value(*pair) or is_missing_value(*pair[::-1])
        damage = is_missing, any(map(is_mojibake, pair))
        return exact, list(map(_hash, alike)), loose, lengths, verdicts, is_excused, *damage

    return np.array(list(map(of_pair, pairs)), PAIR_FEATURES)


def _of_block(
    index: int, block: Block, expected: Pair | None, corpus_format: CorpusFormat
) -> tuple[int, np.ndarray, set[str]]:
    traits = pair_features(corpus_format.identities(block), expected)
    return index, traits, set("".join([*block.sources, *block.targets]))


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())


def _language(text: str, language: str, other_language: str) -> int:
    if not (label := language_id.judge(text, language)):
        return UNJUDGED
    if label in language_id.classes_of(language):
        return RIGHT
    return OTHER_SIDES if label in language_id.classes_of(other_language) else WRONG
