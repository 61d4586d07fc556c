"""A corpus as token ids, on every core, less the pairs that training cannot use."""

import functools
import threading
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import joblib
import numpy as np

from t2t.config import DataConfig
from t2t.data.corpora import Part
from t2t.data.sides import Ragged
from t2t.data.text import Block
from t2t.data.tokenizer import Tokenizer
from t2t.data.workers import tied_to_this_process

_PAIRS_A_WORKER = 100_000  # Fewer are done before another process would have started.


@functools.lru_cache(maxsize=1)
def _tokenizer(vocabulary: bytes, thread: int) -> Tokenizer:
    """A worker keeps the words that it has seen, and shares them with no other."""
    return Tokenizer(vocabulary)


class Encoded(NamedTuple):
    sides: dict[str, Ragged]
    counts: Counter[str]
    """The pairs that were "kept", and the others by reason."""


def encode(
    parts: list[Part], pairs: int, tokenizer: Tokenizer, data: DataConfig
) -> Iterator[Encoded]:
    """In the corpus's order, with a few blocks of lines in memory at a time."""
    workers = max(1, min(joblib.cpu_count(), pairs // _PAIRS_A_WORKER))
    in_parallel = joblib.Parallel(
        workers,
        return_as="generator",
        batch_size=1,
        idle_worker_timeout=5,
        **tied_to_this_process(),
    )
    return in_parallel(
        joblib.delayed(_encode_block)(block, part.weight, tokenizer.model, data)
        for part in parts
        for block in part.blocks()
    )


def _encode_block(block: Block, weight: int, vocabulary: bytes, data: DataConfig) -> Encoded:
    tokenizer = _tokenizer(vocabulary, threading.get_ident())
    source, target = map(tokenizer.encode_by_word, zip(*block, strict=True))
    shorter, longer = np.sort([source.lengths(), target.lengths()], axis=0)  # With the end token.
    faults = {
        "with an empty side": shorter == 1,
        f"over data.max_length={data.max_length}": longer > data.max_length,
    }
    if ratio := data.max_length_ratio:
        faults[f"over data.max_length_ratio={ratio}"] = longer - 1 > ratio * (shorter - 1)
    counts: Counter[str] = Counter()
    is_kept = np.ones(len(block), bool)
    for reason, has_fault in faults.items():
        counts[reason] = int((is_kept & has_fault).sum())
        is_kept &= ~has_fault
    counts["kept"] = int(is_kept.sum())
    kept = np.repeat(np.flatnonzero(is_kept), weight)
    return Encoded({"source": source.take(kept), "target": target.take(kept)}, counts)
