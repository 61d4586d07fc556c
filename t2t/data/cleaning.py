"""Deciding which pairs training leaves out, by the rules of `data.clean` and the held-out sets.

`survey` reads the corpus once, and reduces each pair to hashes, lengths and a language. The rules
are array operations on those features, and give each pair a *verdict*: `KEPT` or a reason to drop
it. The text is not copied: later stages read the user's files along with the verdicts, so each
dropped pair has its file and line.

A saved run may have to choose its held-out pairs again (see `runs/migrate.py`). So a changed rule
must not change which pairs can be held out, or else the rule needs a new name.
"""

import functools
import hashlib
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import regex

from t2t.data import language_id
from t2t.data.corpora import CorpusFile
from t2t.data.formats import Block, CorpusFormat
from t2t.data.text import Pair, is_missing_value, is_mojibake, weighted_length
from t2t.data.workers import in_parallel
from t2t.errors import UserError
from t2t.runtime import cache
from t2t.runtime.console import progress
from t2t.runtime.files import fingerprint
from t2t.text import languages

_PAIR_FEATURES = np.dtype(
    [
        ("exact", "<u8"),  # A hash of the pair.
        ("alike", "<u8", 2),  # A hash of each side, without case, punctuation and spaces.
        ("loose", "<u4", 2),  # Like "alike", but also without digits.
        ("length", "<u2", 2),
        ("language", "u1", 2),
        # Whether a finding of the wrong language may be a false alarm (`may_be_misjudged`).
        ("is_excused", "?"),
        ("has_missing_value", "?"),
        ("has_mojibake", "?"),
    ]
)
# A run records each training sentence as the low 32 bits of its "alike" hash. A collision is
# harmless: it only keeps a new pair from being held out.
SENTENCE_HASH = np.dtype("<u4")
# What the language identifier says of a side, in the feature "language".
UNJUDGED, RIGHT, WRONG, OTHER_SIDES_LANGUAGE = range(4)
# Unicode marks (\p{M}) count as letters, because Hindi and Thai write vowels with them.
_NOT_ALPHANUMERIC = regex.compile(r"[^\p{L}\p{M}\p{N}]+")
_DIGITS = re.compile(r"\d+")
_FEATURES_FILE = "traits"
_BYTES_PER_WORKER = 4_000_000
_LONGEST = 1000  # The most characters in a sentence that the length rule keeps.
# A pair's length ratio is unusual if it is off the corpus's median by over a factor of `_RATIO`.
# `_SLACK` characters are first added to both lengths, so that short pairs are judged leniently.
_RATIO, _SLACK = 2.5, 15
REASONS = {
    "empty": "with an empty side",
    "missing": "with #N/A, NULL or the like in place of text",
    "mojibake": "garbled by a wrong encoding",
    "length": f"with a side of over {_LONGEST:,} characters",
    "copy": "untranslated",
    "language": "in the wrong language",
    "ratio": "with sides of very different lengths",
    "duplicate": "duplicates",
    "overlap": "too like a validation or test pair",
    "valid": "held out for validation",
    "test": "held out for the test",
}
KEPT = 0
VERDICTS = {reason: number for number, reason in enumerate(REASONS, 1)}


@dataclass(frozen=True)
class History:
    """What earlier runs fix for a corpus: which files it has, and which pairs may be held out."""

    held_out: Mapping[str, list[Pair]] = field(default_factory=dict)
    """The pairs that were held out before and stay so. Media files are given by their hashes."""
    seen: np.ndarray = field(default_factory=lambda: np.zeros(0, SENTENCE_HASH))
    """Hashes of the sentences that a starting model or teacher trained on. None is held out."""
    elsewhere: Sequence[str] = ()
    """The validation and test sentences of a multilingual model's other language pairs."""
    files: Mapping[str, Sequence[CorpusFile]] = field(default_factory=dict)
    """The files that a run recorded, keyed like `Splits.parts`. They are not searched for again."""


class Survey(NamedTuple):
    """The hashes, lengths and flags of every pair of a corpus, on which cleaning decides."""

    features: np.ndarray
    ends: list[int]
    """The index at which each file's pairs end."""
    alphabet: int
    """The number of distinct characters in the corpus."""


def filter_pairs(
    surveyed: Survey,
    parts: list[CorpusFile],
    rules: Collection[str],
    unseen: list[Pair],
    hold_out: Mapping[str, int],
    sides: int,
    history: History,
) -> np.ndarray:
    """Return a verdict for each pair: `KEPT`, or the code of the first reason to drop the pair.

    `unseen` holds the validation and test pairs from other files. `hold_out` has the size of each
    split to take from this corpus, where 0 means an automatic size. `sides` is 2, or 1 to compare
    only the sources for overlap, as when the targets are labels.
    """
    features = surveyed.features
    verdicts = np.zeros(len(features), np.uint8)
    lengths, alike = features["length"], features["alike"][:, :sides]
    source, target = map(languages.code, parts[0].options.languages)

    def drop(reason: str, is_faulty: np.ndarray) -> None:
        verdicts[is_faulty & (verdicts == KEPT)] = VERDICTS[reason]

    drop("empty", lengths.min(axis=1) == 0)
    if "missing" in rules:
        drop("missing", features["has_missing_value"])
    if "mojibake" in rules:
        drop("mojibake", features["has_mojibake"])
    if "length" in rules:
        drop("length", lengths.max(axis=1) > _LONGEST)
    # Within one language (en-US to en-GB), a target may rightly be a copy of its source.
    if "copy" in rules and source != target:
        drop("copy", alike[:, 0] == alike[:, 1])
    # A pair that looks foreign but may be misjudged is trained on. It is never held out, and does
    # not count towards the typical ratio of lengths.
    is_suspect = np.zeros(len(features), bool)
    if "language" in rules:
        for part, start, end in zip(parts, [0, *surveyed.ends], surveyed.ends, strict=False):
            is_kept = verdicts[start:end] == KEPT
            is_suspect[start:end] = _is_in_wrong_language(
                features["language"][start:end], is_kept, part
            )
        drop("language", is_suspect & ~features["is_excused"])
    if "ratio" in rules and (is_typical := (verdicts == KEPT) & ~is_suspect).any():
        drop("ratio", _has_unusual_ratio(lengths.astype(np.float32), is_typical))
    if "duplicate" in rules:
        drop("duplicate", ~_is_first(features["exact"]))
    if "overlap" in rules:
        drop("overlap", _shares_a_side(alike, pair_features(unseen)["alike"]))
    elsewhere = pair_features((text, text) for text in history.elsewhere)["alike"]
    is_scored_elsewhere = _shares_a_side(alike, elsewhere)
    if not hold_out:
        drop("overlap", is_scored_elsewhere)
        return verdicts
    is_candidate = (verdicts == KEPT) & ~is_suspect & _is_first(features["exact"])
    fixed = {split: pair_features(pairs) for split, pairs in history.held_out.items()}
    for split, held in fixed.items():
        verdicts[is_candidate & np.isin(features["exact"], held["exact"])] = VERDICTS[split]
    for held in fixed.values():
        drop("overlap", _shares_a_side(alike, held["alike"]))
    if sizes := {split: size for split, size in hold_out.items() if split not in fixed}:
        is_new = ~np.isin(alike.astype(SENTENCE_HASH), history.seen).max(axis=1)
        is_left = is_candidate & (verdicts == KEPT)
        drawn = _hold_out(features, is_left, is_new, is_scored_elsewhere, sizes, sides)
        for split, chosen in drawn.items():
            verdicts[chosen] = VERDICTS[split]
            drop("overlap", _shares_a_side(alike, alike[chosen]))
    drop("overlap", is_scored_elsewhere)
    return verdicts


def survey(parts: list[CorpusFile], key: str, expected: Pair | None) -> Survey:
    """Compute the features of a corpus's pairs, or find them in the cache under `key`.

    The sides' languages are identified only if `expected` names the languages to check for.
    """

    def make(folder: Path) -> dict[str, Any]:
        workers = sum(f.stat().st_size for part in parts for f in part.files) // _BYTES_PER_WORKER
        jobs = (
            (index, block, expected, part.options.format)
            for index, part in enumerate(parts)
            for block in part.blocks()
        )
        counts, alphabet = [0] * len(parts), set()
        with (folder / _FEATURES_FILE).open("wb") as file, progress("Checking pairs", None) as show:
            for index, features, characters in in_parallel(_survey_block, jobs, workers):
                file.write(features.tobytes())
                counts[index] += len(features)
                alphabet |= characters
                show(sum(counts))
        return {"ends": np.cumsum(counts).tolist(), "alphabet": len(alphabet)}

    folder, facts = cache.cached(survey_entry(key, expected), make)
    features = np.fromfile(folder / _FEATURES_FILE, _PAIR_FEATURES)
    return Survey(features, facts["ends"], facts["alphabet"])


def survey_entry(key: str, expected: Pair | None) -> str:
    """Return the name of the cache entry that `survey` writes."""
    return f"surveys/{fingerprint(key, expected)}"


def letters_and_digits(text: str) -> str:
    """Return `text` without case, punctuation and spaces, as sentences are compared."""
    return _NOT_ALPHANUMERIC.sub("", text.casefold())


def pair_features(pairs: Iterable[Pair], expected: Pair | None = None) -> np.ndarray:
    """Return a record for each pair, with the hashes, lengths and flags that cleaning needs."""

    def of_pair(pair: Pair) -> tuple[object, ...]:
        alike = [letters_and_digits(side) or side for side in pair]
        loose = [_hash(_DIGITS.sub("", key) or key) >> 32 for key in alike]
        lengths = [min(weighted_length(side), 2**16 - 1) for side in pair]
        verdicts = [
            _judge_language(pair[side], expected[side], expected[1 - side])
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

    return np.array(list(map(of_pair, pairs)), _PAIR_FEATURES)


def _survey_block(
    index: int, block: Block, expected: Pair | None, corpus_format: CorpusFormat
) -> tuple[int, np.ndarray, set[str]]:
    features = pair_features(corpus_format.identities(block), expected)
    return index, features, set("".join([*block.sources, *block.targets]))


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())


@functools.lru_cache(maxsize=1)  # Plain text has the same sentence on both sides.
def _judge_language(text: str, language: str, other_language: str) -> int:
    if not (label := language_id.identify(text, language)):
        return UNJUDGED
    if label in language_id.classes_of(language):
        return RIGHT
    return OTHER_SIDES_LANGUAGE if label in language_id.classes_of(other_language) else WRONG


def _is_in_wrong_language(
    wrong_sides: np.ndarray, is_kept: np.ndarray, part: CorpusFile
) -> np.ndarray:
    """Return a mask of the pairs of one file that have a side in the wrong language.

    If most of a side looks wrong, the stated language or the identifier is at fault. That raises an
    error, unless the language check is off, in which case that side is ignored.
    """
    is_wrong, judged = wrong_sides >= WRONG, (wrong_sides[is_kept] >= RIGHT).sum(axis=0)
    is_swapped = (
        2 * (wrong_sides[is_kept] == OTHER_SIDES_LANGUAGE).sum(axis=0) > np.maximum(judged, 10)
    ).all()
    if is_swapped and part.options.check_languages:
        raise language_id.swapped_sides(part, part.options.languages)
    for side, language in enumerate(part.options.languages):
        if 2 * is_wrong[is_kept, side].sum() > max(judged[side], 10):
            if part.options.check_languages:
                raise language_id.wrong_language(part, language, "another language")
            is_wrong[:, side] = False
    return is_wrong[:, 0] | is_wrong[:, 1]


def _has_unusual_ratio(lengths: np.ndarray, is_typical: np.ndarray) -> np.ndarray:
    """Return a mask of the pairs whose length ratio is far from the corpus's median ratio."""
    source, target = lengths.T
    target = target / np.median(target[is_typical] / source[is_typical])
    return np.abs(np.log((target + _SLACK) / (source + _SLACK))) > np.log(_RATIO)


def _is_first(hashes: np.ndarray) -> np.ndarray:
    is_first = np.zeros(len(hashes), bool)
    is_first[np.unique(hashes, return_index=True)[1]] = True
    return is_first


def _shares_a_side(keys: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return a mask of the pairs whose source or target hash is on that side in `others`."""
    return np.any(
        [np.isin(side_keys, others[:, side]) for side, side_keys in enumerate(keys.T)], axis=0
    )


def _hold_out(
    features: np.ndarray,
    is_candidate: np.ndarray,
    is_new: np.ndarray,
    is_preferred: np.ndarray,
    sizes: Mapping[str, int],
    sides: int,
) -> dict[str, np.ndarray]:
    """Return the indices of the pairs to hold out for each split in `sizes`.

    Only `is_new` candidates are chosen: `is_preferred` ones first, then those with the fewest
    near-duplicates. Ties are broken by hash.
    """
    kept = np.flatnonzero(is_candidate)
    new = int(is_new[kept].sum())
    automatic = int(np.clip(len(kept) // 50, min(100, max(1, len(kept) // 10)), 2000))
    automatic = max(1, min(automatic, (new - sum(sizes.values())) // len(sizes)))
    sizes = {split: size or automatic for split, size in sizes.items()}
    if sum(sizes.values()) >= len(kept):
        raise UserError(
            f"The corpus has {len(kept):,} usable pairs: too few to hold out "
            f"{sum(sizes.values()):,} and train.\n`t2t data stats` shows what is dropped, and why."
        )
    if sum(sizes.values()) > new:
        raise UserError(
            f"The starting model or the teacher has trained on all but {new:,} of the corpus's "
            f"pairs, which are too few to hold out {sum(sizes.values()):,}.\nGive pairs that it "
            "has not seen to --valid and --test (in a config, data.valid and data.test)."
        )
    look_alikes = np.zeros(len(kept), np.int64)
    for keys in features["loose"][kept, :sides].T:
        _, group, members = np.unique(keys, return_inverse=True, return_counts=True)
        look_alikes = np.maximum(look_alikes, members[group])
    order = np.lexsort([features["exact"][kept], look_alikes, ~is_preferred[kept], ~is_new[kept]])
    chosen = kept[order[: sum(sizes.values())]]
    chosen = chosen[np.argsort(features["exact"][chosen])]
    return dict(zip(sizes, np.split(chosen, np.cumsum(list(sizes.values()))), strict=False))
