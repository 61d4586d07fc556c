"""From a config's corpora to a vocabulary and a store.

Each stage (text, vocabulary, store) is an entry of the cache, so an interruption costs only one.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from t2t import cache
from t2t.config import SPLITS, DataConfig
from t2t.console import notice, progress
from t2t.data import corpora, encoding, store, subwords, tfds
from t2t.data.corpora import Part
from t2t.data.sides import Ragged
from t2t.data.text import Pair
from t2t.data.tokenizer import Tokenizer
from t2t.errors import UserError
from t2t.files import MANIFEST, check_writable, fingerprint

_RECIPE = 2  # Part of the cache's keys: raise it when the same settings give other files.
_STORE_BYTES_A_TEXT_BYTE = 0.7


@dataclass(frozen=True)
class Corpora:
    """The text of a run: each split as files, and the validation pairs."""

    parts: dict[str, list[Part]]
    valid: list[Pair]
    digests: dict[str, str]

    @cached_property
    def training_lines(self) -> int:
        parts = self.parts["train"]
        if not (lines := sum(block.checked_length() for part in parts for block in part.blocks())):
            raise corpora.empty(parts)
        return lines


@dataclass(frozen=True)
class Prepared:
    tokenizer: Tokenizer
    source: Ragged
    target: Ragged
    folder: Path


def gather(data: DataConfig) -> Corpora:
    """Find or fetch every corpus. Local files are checked first, as a download may take hours."""
    splits = {split: corpus for split in SPLITS if (corpus := getattr(data, split))}
    will_fetch = any(corpora.must_fetch(corpus, data) for corpus in splits.values())
    for split, corpus in splits.items():
        if will_fetch or split != "train":  # Otherwise the next step reads it anyway.
            corpora.check(corpora.local_parts(corpus, data))
    from_tfds = [name for corpus in splits.values() for name in corpora.tfds_names(corpus)]
    tfds.check(from_tfds, (data.source_lang, data.target_lang))
    parts = {split: corpora.locate(corpus, data) for split, corpus in splits.items()}
    return Corpora(
        parts,
        valid=corpora.read(parts["valid"]) if data.valid else [],
        digests={split: corpora.digest(files) for split, files in parts.items()},
    )


def vocabulary(data: DataConfig, text: Corpora) -> Tokenizer:
    def learn(folder: Path) -> dict[str, Any]:
        _check_room(text)
        pairs = _sample(text.parts["train"], text.training_lines, data.vocab_sample)
        size = min(text.training_lines, data.vocab_sample)
        notice(f"Learning the vocabulary from {size:,} pairs.")
        sentences = (sentence for pair in pairs for sentence in pair)
        (folder / "model").write_bytes(subwords.learn(sentences, data.vocab_size).model)
        return {}

    folder, _ = cache.cached(_vocabulary_entry(data, text), learn)
    tokenizer = Tokenizer((folder / "model").read_bytes())
    if tokenizer.size < data.vocab_size:
        notice(
            f"The corpus holds only {tokenizer.size:,} subwords, so the vocabulary shrinks from "
            f"data.vocab_size={data.vocab_size}."
        )
    return tokenizer


def prepare(data: DataConfig, text: Corpora, tokenizer: Tokenizer | None = None) -> Prepared:
    """Encode the training corpus, with `tokenizer` or else with one that is learned from it."""
    tokenizer = tokenizer or vocabulary(data, text)
    dtype = "<u2" if tokenizer.size <= 2**16 else "<i4"

    def encode(folder: Path) -> dict[str, Any]:
        _check_room(text)
        counts: Counter[str] = Counter()
        store.write(folder, _encoded(text, tokenizer, data, counts), dtype)
        if not counts["kept"]:
            raise UserError(f"No training pair is left: {_dropped(counts)}.\nRaise that limit.")
        return counts

    limits = data.max_length, data.max_length_ratio
    key = fingerprint(_RECIPE, text.digests["train"], tokenizer.sha256, limits)
    folder, counts = cache.cached(f"stores/{key}", encode)
    source, target = (store.read(folder, side, dtype) for side in ("source", "target"))

    notice(
        f"Training data: {len(source):,} pairs, {len(source.values):,} {data.source_lang} and "
        f"{len(target.values):,} {data.target_lang} tokens, {tokenizer.size:,} subwords."
    )
    if dropped := _dropped(counts):
        notice(f"Dropped {dropped}.")
    for index in sorted({0, len(source) // 2}):
        for language, side in (data.source_lang, source), (data.target_lang, target):
            ids = side.values[side.offsets[index] : side.offsets[index + 1]]
            notice(f"  {language}: {tokenizer.decode(ids.tolist())}")
    return Prepared(tokenizer, source, target, folder)


def export(data: DataConfig, text: Corpora, prepared: Prepared, root: Path) -> None:
    """Copy the three stages to `root`. The user's own text files stay where they are."""
    texts = [part.source.parent for parts in text.parts.values() for part in parts]
    fetched = [
        entry for entry in texts if entry.parent.name == "text" and (entry / MANIFEST).exists()
    ]
    for entry in filter(
        None, [*fetched, cache.find(_vocabulary_entry(data, text)), prepared.folder]
    ):
        cache.export(entry, root)


def _vocabulary_entry(data: DataConfig, text: Corpora) -> str:
    key = fingerprint(_RECIPE, text.digests["train"], data.vocab_size, data.vocab_sample)
    return f"vocabularies/{key}"


def _check_room(text: Corpora) -> None:
    parts = text.parts["train"]
    size = sum(p.weight * file.stat().st_size for p in parts for file in (p.source, p.target))
    check_writable(cache.cache_root(), cache.ELSEWHERE, int(size * _STORE_BYTES_A_TEXT_BYTE))


def _sample(parts: list[Part], lines: int, size: int) -> Iterator[Pair]:
    """One pair, drawn at random, from each of `size` equal stretches of the corpus."""
    size = min(size, lines)
    bounds = np.arange(size + 1) * lines // size
    chosen = np.random.RandomState(0).randint(bounds[:-1], bounds[1:])
    first, has_text = 0, False
    for block in (block for part in parts for block in part.blocks()):
        start, end = np.searchsorted(chosen, [first, first + len(block)])
        for pair in filter(all, map(block.__getitem__, (chosen[start:end] - first).tolist())):
            has_text = True
            yield pair
        first += len(block)
    if not has_text:
        raise corpora.empty(parts)


def _encoded(
    text: Corpora, tokenizer: Tokenizer, data: DataConfig, counts: Counter[str]
) -> Iterator[dict[str, Ragged]]:
    with progress("Encoding pairs", text.training_lines) as show:
        for block in encoding.encode(text.parts["train"], text.training_lines, tokenizer, data):
            counts.update(block.counts)
            yield block.sides
            show(counts.total())


def _dropped(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {why}" for why, count in counts.items() if count and why != "kept")
