"""Encoding a corpus as token ids on all cores, without the pairs that training cannot use."""

import functools
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from t2t.config import DataConfig
from t2t.data.cleaning import KEPT, REASONS
from t2t.data.formats.options import Block
from t2t.data.sides import Ragged
from t2t.data.splits import Splits
from t2t.data.text import Pair
from t2t.data.tokenizers.protocol import Tokenizer
from t2t.data.workers import in_parallel
from t2t.runtime.files import json_line
from t2t.tasks.registry import load_tokenizer, task_of

Files = tuple[tuple[str, bytes], ...]


@functools.lru_cache(maxsize=1)
def _tokenizer(vocabulary: Files, thread: int) -> Tokenizer:
    """One tokenizer for each worker thread, as each keeps a cache of the words it has seen."""
    return load_tokenizer(dict(vocabulary))


class Encoded(NamedTuple):
    sides: dict[str, Ragged]
    counts: Counter[str]
    """The number of pairs that were "kept", and of the dropped ones by their reason."""
    dropped: list[str]
    """The dropped pairs, as lines of JSON."""


def encode(text: Splits, tokenizer: Tokenizer, data: DataConfig) -> Iterator[Encoded]:
    """Encode the corpus in its order, with only a few blocks of lines in memory at a time."""
    files = tuple(tokenizer.files.items())
    jobs = (
        (block, verdicts, part.weight, files, data.in_direction(part.request.languages))
        for part, block, verdicts in text.blocks()
    )
    workers = text.lines // task_of(data).format_of(data).pairs_per_worker
    return in_parallel(_encode_block, jobs, workers)


def encode_pairs(
    pairs: Iterable[Pair], tokenizer: Tokenizer, languages: tuple[str, str]
) -> tuple[Ragged, Ragged]:
    """Encode normalized pairs, with any task prefix and other special tokens."""
    sources, targets = zip(*pairs, strict=True)
    source = tokenizer.source.encode_corpus(sources).prefixed(tokenizer.task_prefix(*languages))
    framing = tokenizer.framing(*languages)
    return source.suffixed(framing.closing), tokenizer.encode_corpus(targets).prefixed(
        framing.opening
    )


def usable_lengths(pairs: Sequence[Pair], tokenizer: Tokenizer, data: DataConfig) -> np.ndarray:
    """[2, pairs]: the source's and the target's length, of each pair that training would keep."""
    if not pairs:
        return np.zeros((2, 0), np.int32)
    sources, targets = zip(*pairs, strict=True)
    block = Block(Path(), range(len(pairs)), sources, targets)
    verdicts = np.full(len(pairs), KEPT)
    sides = _encode_block(block, verdicts, 1, tuple(tokenizer.files.items()), data).sides
    return np.stack([side.lengths() for side in sides.values()])


def dropped_line(block: Block, index: int, reason: str) -> str:
    source, target = block[index]
    place = {"file": str(block.file), "line": block.lines[index]}
    facts = {"source": source, "target": target, "reason": reason} | place
    return json_line(facts)


def _encode_block(
    block: Block, verdicts: np.ndarray, weight: float, vocabulary: Files, data: DataConfig
) -> Encoded:
    tokenizer = _tokenizer(vocabulary, threading.get_ident())
    with task_of(data).format_of(data).locating_errors(block):
        source, target = encode_pairs(block, tokenizer, data.languages)
    framing = tokenizer.framing(*data.languages)
    request = len(tokenizer.task_prefix(*data.languages)) + len(framing.closing)
    opening = len(framing.opening)
    shorter, longer = np.sort([source.lengths() - request, target.lengths() - opening], axis=0)
    longest_target = min(data.max_length, tokenizer.most_tokens or data.max_length)
    is_too_long = (source.lengths() > data.max_length) | (target.lengths() > longest_target)
    empty_source = request + tokenizer.source.has_end_token
    empty_target = opening + tokenizer.has_end_token
    is_empty = (source.lengths() == empty_source) | (target.lengths() == empty_target)
    faults = {
        "empty": (REASONS["empty"], is_empty),
        "max_length": (f"over data.max_length={data.max_length}", is_too_long),
    }
    if ratio := data.max_length_ratio:
        is_lopsided = longer - 1 > ratio * (shorter - 1)
        faults["max_length_ratio"] = f"over data.max_length_ratio={ratio}", is_lopsided
    # Of a weight of 1.5, every second pair is seen twice.
    repeats = np.diff(np.floor(np.arange(len(block) + 1) * weight + 0.5)).astype(int)
    faults["weight"] = "left out by a weight below 1", repeats == 0
    cleaned = {key: (why, verdicts == n) for n, (key, why) in enumerate(REASONS.items(), KEPT + 1)}

    counts: Counter[str] = Counter()
    dropped: dict[int, str] = {}
    is_kept = np.ones(len(block), bool)
    for reason, (why, has_fault) in [*cleaned.items(), *faults.items()]:
        indices = np.flatnonzero(is_kept & has_fault).tolist()
        counts[why] += len(indices)
        dropped |= {index: dropped_line(block, index, reason) for index in indices}
        is_kept &= ~has_fault
    counts["kept"] = int(is_kept.sum())
    kept = np.repeat(np.flatnonzero(is_kept), repeats[is_kept])
    sides = {"source": source.take(kept), "target": target.take(kept)}
    return Encoded(sides, counts, [dropped[index] for index in sorted(dropped)])
