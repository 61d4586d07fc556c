"""From a config's corpora to a vocabulary and a store, each made once and kept in the cache."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from random import Random
from typing import Any

from t2t.config import SPLITS, DataConfig
from t2t.console import notice, progress
from t2t.data import corpora, store, tfds
from t2t.data.corpora import Part
from t2t.data.sides import Ragged
from t2t.data.text import Pair
from t2t.data.tokenizer import Tokenizer
from t2t.errors import UserError
from t2t.files import cached, fingerprint

_CHUNK = 20_000
_RECIPE = 1  # Part of the cache's keys: raise it when the same settings give other files.


@dataclass(frozen=True)
class Corpora:
    """The text of a run: the training corpus as files, and the validation pairs."""

    train: list[Part]
    valid: list[Pair]
    digests: dict[str, str]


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
        train=parts["train"],
        valid=corpora.read(parts["valid"]) if data.valid else [],
        digests={split: corpora.digest(files) for split, files in parts.items()},
    )


def prepare(data: DataConfig, text: Corpora, tokenizer: Tokenizer | None = None) -> Prepared:
    """Encode the training corpus, with `tokenizer` or else with one that is learned from it."""
    tokenizer = tokenizer or _vocabulary(data, text)
    dtype = "<u2" if tokenizer.size <= 2**16 else "<i4"

    def encode(folder: Path) -> dict[str, Any]:
        counts: Counter[str] = Counter()
        store.write(folder, _encoded(text.train, tokenizer, data, counts), dtype)
        if not counts["kept"]:
            raise UserError(f"No training pair is left: {_dropped(counts)}.\nRaise that limit.")
        return counts

    limits = data.max_length, data.max_length_ratio
    key = fingerprint(_RECIPE, text.digests["train"], tokenizer.sha256, limits)
    folder, counts = cached(f"stores/{key}", encode)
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


def _vocabulary(data: DataConfig, text: Corpora) -> Tokenizer:
    def learn(folder: Path) -> dict[str, Any]:
        pairs = _sample(text.train, data.vocab_sample)
        notice(f"Learning the vocabulary from {len(pairs):,} pairs.")
        sentences = (sentence for pair in pairs for sentence in pair)
        (folder / "model").write_bytes(Tokenizer.train(sentences, data.vocab_size).model)
        return {}

    key = fingerprint(_RECIPE, text.digests["train"], data.vocab_size, data.vocab_sample)
    folder, _ = cached(f"vocabularies/{key}", learn)
    tokenizer = Tokenizer((folder / "model").read_bytes())
    if tokenizer.size < data.vocab_size:
        notice(
            f"The corpus holds only {tokenizer.size:,} subwords, so the vocabulary shrinks from "
            f"data.vocab_size={data.vocab_size}."
        )
    return tokenizer


def _sample(parts: list[Part], size: int) -> list[Pair]:
    """A reservoir sample: every pair has the same chance, and one pass checks all the files."""
    random = Random(0)
    sample: list[Pair] = []
    for seen, pair in enumerate(pair for part in parts for pair in part if all(pair)):
        if seen < size:
            sample.append(pair)
        elif (slot := int(random.random() * (seen + 1))) < size:
            sample[slot] = pair
    if not sample:
        raise corpora.empty(parts)
    return sample


def _encoded(
    parts: list[Part], tokenizer: Tokenizer, data: DataConfig, counts: Counter[str]
) -> Iterator[dict[str, list[list[int]]]]:
    with progress("Encoding pairs", total=None) as show:
        for part in parts:
            pairs = iter(part)
            while chunk := list(islice(pairs, _CHUNK)):
                kept: dict[str, list[list[int]]] = {"source": [], "target": []}
                sources, targets = map(tokenizer.encode, zip(*chunk, strict=True))
                for source, target in zip(sources, targets, strict=True):
                    verdict = _verdict(len(source), len(target), data)
                    counts[verdict] += 1
                    if verdict == "kept":
                        kept["source"] += [source] * part.weight
                        kept["target"] += [target] * part.weight
                yield kept
                show(counts.total())


def _verdict(source: int, target: int, data: DataConfig) -> str:
    """Whether a pair of these lengths, which count the end token, is kept; or why not."""
    shorter, longer = sorted([source, target])
    if shorter == 1:
        return "with an empty side"
    if longer > data.max_length:
        return f"over data.max_length={data.max_length}"
    if data.max_length_ratio and longer - 1 > data.max_length_ratio * (shorter - 1):
        return f"over data.max_length_ratio={data.max_length_ratio}"
    return "kept"


def _dropped(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {why}" for why, count in counts.items() if why != "kept")
