"""Preparing a config's corpora: learning a vocabulary, and encoding them into a store on disk.

The store holds the training pairs as token ids (see `store.py`). Each stage (text, cleaning,
vocabulary, store) is cached separately, so an interruption loses only the stage in progress.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from t2t.config import DataConfig
from t2t.data import encoding, store
from t2t.data.sides import Ragged
from t2t.data.splits import Splits
from t2t.data.tokenizers import subword
from t2t.data.tokenizers.protocol import Tokenizer
from t2t.data.tokenizers.subword import SentencePieceTokenizer
from t2t.data.tokenizers.words import Words
from t2t.errors import UserError
from t2t.runtime import cache
from t2t.runtime.console import notice, notice_once, progress
from t2t.runtime.files import check_writable, fingerprint
from t2t.tasks.registry import task_of

_CACHE_VERSION = 3  # Part of the cache's keys: raise it when the same settings give other files.
_STORE_BYTES_A_TEXT_BYTE = 0.7
_SAMPLE_PAIRS = 50_000
_DROPPED, _LENGTHS = "dropped.jsonl", "lengths.npy"


@dataclass(frozen=True)
class Prepared:
    tokenizer: Tokenizer
    source: Ragged
    target: Ragged
    folder: Path


def vocabulary(data: DataConfig, text: Splits) -> Tokenizer:
    """Learn a vocabulary from the training corpus, or find it in the cache."""
    is_words = data.vocabulary == "words"
    if not data.text_sides:
        return extend_for_task(Words.learn([], data.vocab_size), data, text)
    size = data.vocab_size - len({target for _, target in data.directions})  # Language tokens.

    def learn(folder: Path) -> dict[str, Any]:
        _check_room(text)
        notice(f"Learning the vocabulary from {min(text.kept, data.vocab_sample):,} pairs.")
        pairs, sides = text.sample(data.vocab_sample), data.text_sides
        sentences = (pair[side] for pair in pairs for side in sides)
        if is_words:
            (file,) = Words.learn(sentences, size).files.values()
        else:
            method = "unigram" if data.vocabulary == "unigram" else "bpe"
            file = subword.learn(sentences, size, method).model
        (folder / "model").write_bytes(file)
        return {}

    folder, _ = cache.cached(_vocabulary_entry(data, text), learn)
    tokenizer = (Words if is_words else SentencePieceTokenizer)((folder / "model").read_bytes())
    if tokenizer.size < size:
        notice_once(
            f"The corpus holds only {tokenizer.size:,} {tokenizer.kind}, so the vocabulary "
            f"shrinks from data.vocab_size={data.vocab_size}."
        )
    return extend_for_task(tokenizer, data, text)


def extend_for_task(tokenizer: Tokenizer, data: DataConfig, text: Splits) -> Tokenizer:
    """Have the task add to a tokenizer of text whatever else the corpus holds."""
    where = ", ".join(map(str, text.parts["train"]))
    return task_of(data).extend_tokenizer(tokenizer.without_head, data, text.kept_pairs, where)


def prepare(data: DataConfig, text: Splits, tokenizer: Tokenizer | None = None) -> Prepared:
    """Encode the training corpus, with `tokenizer` or else with one that is learned from it."""
    tokenizer = tokenizer or vocabulary(data, text)
    sides = tokenizer.sides
    dtypes = {"source": sides[0].dtype, "target": sides[1].dtype}

    def encode(folder: Path) -> dict[str, Any]:
        _check_room(text)
        counts: Counter[str] = Counter()
        store.write(folder, _encoded(text, tokenizer, data, counts, folder / _DROPPED), dtypes)
        if not counts["kept"]:
            raise UserError(f"No training pair is left: {_dropped(counts)}.\nRaise that limit.")
        return counts

    folder, counts = cache.cached(f"stores/{_store_key(data, text, tokenizer)}", encode)
    source = store.read(folder, "source", dtypes["source"], tokenizer.input_layer.zeros().shape)
    target = store.read(folder, "target", dtypes["target"])

    names = data.side_names
    notice(
        f"Training data: {len(source):,} pairs, {len(source.values):,} {names[0]} and "
        f"{len(target.values):,} {names[1]} tokens"
        + "".join(f", {sides[n].size:,} {sides[n].kind}" for n in data.text_sides[:1])
        + "."
    )
    if dropped := _dropped(counts):
        notice(f"Dropped {dropped}.\nThey are listed in {folder / _DROPPED}.")
    for index in sorted({0, len(source) // 2}):
        for language, side, side_tokenizer in zip(names, (source, target), sides, strict=True):
            ids = side.values[side.offsets[index] : side.offsets[index + 1]]
            notice(f"  {language}: {side_tokenizer.decode(ids.tolist())}")
    return Prepared(tokenizer, source, target, folder)


def sample_lengths(
    data: DataConfig, text: Splits, tokenizer: Tokenizer
) -> tuple[np.ndarray, np.ndarray, float]:
    """The source and target lengths of a sample of the corpus, and the fraction that was sampled.

    A small corpus is quick to encode, so it is not sampled and the fraction is 0.
    """

    def measure(folder: Path) -> dict[str, Any]:
        is_large = data.sides_are_alike and text.kept > _SAMPLE_PAIRS
        pairs = list(text.sample(_SAMPLE_PAIRS)) if is_large else []
        np.save(folder / _LENGTHS, encoding.usable_lengths(pairs, tokenizer, data))
        return {"share": len(pairs) / text.kept}

    folder, facts = cache.cached(f"samples/{_store_key(data, text, tokenizer)}", measure)
    source, target = np.load(folder / _LENGTHS)
    return source, target, facts["share"]


def export(data: DataConfig, corpus: Splits, text: Splits, prepared: Prepared, root: Path) -> None:
    """Copy the stages to `root`. `text` is the corpus, or a teacher's translations of it.

    The user's own text files stay where they are.
    """
    read = [*corpus.cached_entries(), *text.cached_entries()]
    learned = cache.find(_vocabulary_entry(data, text))
    sample_lengths(data, text, prepared.tokenizer)
    sampled = cache.find(f"samples/{prepared.folder.name}")
    for entry in filter(None, [*read, learned, sampled, prepared.folder]):
        cache.export(entry, root)


def _store_key(data: DataConfig, text: Splits, tokenizer: Tokenizer) -> str:
    special = (
        (*tokenizer.task_prefix(*pair), *tokenizer.framing(*pair).opening)
        for pair in data.directions or [data.languages]
    )
    limits = data.max_length, data.max_length_ratio, *chain.from_iterable(special)
    return fingerprint(_CACHE_VERSION, text.key, tokenizer.sha256, limits)


def _vocabulary_entry(data: DataConfig, text: Splits) -> str:
    is_usual = data.vocabulary == "subwords" and data.is_parallel
    kind = () if is_usual else (data.vocabulary, data.text_sides)
    key = fingerprint(_CACHE_VERSION, text.key, data.vocab_size, data.vocab_sample, *kind)
    return f"vocabularies/{key}"


def _check_room(text: Splits) -> None:
    parts = text.parts["train"]
    size = sum(p.weight * file.stat().st_size for p in parts for file in p.files)
    check_writable(cache.cache_root(), cache.ELSEWHERE, int(size * _STORE_BYTES_A_TEXT_BYTE))


def _encoded(
    text: Splits, tokenizer: Tokenizer, data: DataConfig, counts: Counter[str], listing: Path
) -> Iterator[dict[str, Ragged]]:
    with progress("Encoding pairs", text.lines) as show, listing.open("wb") as dropped:
        for block in encoding.encode(text, tokenizer, data):
            counts.update(block.counts)
            dropped.writelines(f"{line}\n".encode() for line in block.dropped)
            yield block.sides
            show(counts.total())


def _dropped(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {why}" for why, count in counts.items() if count and why != "kept")
