"""The tokenized dataset ("store"): the training corpus as memory-mapped arrays of token ids.

`prepare` learns a vocabulary and encodes the corpus on all cores. Each stage (text, cleaning,
vocabulary, store) is cached under a hash of its inputs and settings, so an interruption loses only
the stage in progress.
"""

import functools
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from t2t.config import DataConfig
from t2t.data import corpora
from t2t.data.cleaning import KEPT, REASONS
from t2t.data.formats import Block
from t2t.data.sides import Ragged
from t2t.data.splits import Splits
from t2t.data.text import Pair
from t2t.data.tokenizers import subword
from t2t.data.tokenizers.protocol import Tokenizer
from t2t.data.tokenizers.subword import SentencePieceTokenizer
from t2t.data.tokenizers.words import Words
from t2t.data.workers import in_parallel
from t2t.errors import UserError
from t2t.runtime import cache
from t2t.runtime.console import notice, notice_once, progress
from t2t.runtime.files import check_writable, fingerprint, json_line
from t2t.tasks.registry import load_tokenizer, task_of

_OFFSET = "<i8"
_TokenizerFiles = tuple[tuple[str, bytes], ...]
_CACHE_VERSION = 3  # Part of the cache keys. Raise it when a code change alters the cached files.
_STORE_BYTES_PER_TEXT_BYTE = 0.7
_SAMPLE_PAIRS = 50_000
_DROPPED, _LENGTHS = "dropped.jsonl", "lengths.npy"


@dataclass(frozen=True)
class Prepared:
    """An encoded training corpus, with its tokenizer and the cache folder that holds it."""

    tokenizer: Tokenizer
    source: Ragged
    target: Ragged
    folder: Path


class _EncodedBlock(NamedTuple):
    sides: dict[str, Ragged]
    counts: Counter[str]
    """The number of kept pairs under the key "kept", and of dropped pairs under each reason."""
    dropped: list[str]
    """The dropped pairs, as lines of JSON."""


def prepare(data: DataConfig, text: Splits, tokenizer: Tokenizer | None = None) -> Prepared:
    """Encode the training corpus, with `tokenizer` or else with one that is learned from it."""
    tokenizer = tokenizer or vocabulary(data, text)
    sides = tokenizer.sides
    dtypes = {"source": sides[0].dtype, "target": sides[1].dtype}

    def encode(folder: Path) -> dict[str, Any]:
        _check_disk_space(text)
        counts: Counter[str] = Counter()
        write(folder, _encode_corpus(text, tokenizer, data, counts, folder / _DROPPED), dtypes)
        if not counts["kept"]:
            raise UserError(
                f"No training pair is left: {_describe_dropped(counts)}.\nRaise that limit."
            )
        return counts

    folder, counts = cache.cached(f"stores/{_store_key(data, text, tokenizer)}", encode)
    source = read(folder, "source", dtypes["source"], tokenizer.input_layer.zeros().shape)
    target = read(folder, "target", dtypes["target"])

    names = data.side_names
    notice(
        f"Training data: {len(source):,} pairs, {len(source.values):,} {names[0]} and "
        f"{len(target.values):,} {names[1]} tokens"
        + "".join(f", {sides[n].size:,} {sides[n].kind}" for n in data.text_sides[:1])
        + "."
    )
    if dropped := _describe_dropped(counts):
        notice(f"Dropped {dropped}.\nThey are listed in {folder / _DROPPED}.")
    for index in sorted({0, len(source) // 2}):
        for language, side, side_tokenizer in zip(names, (source, target), sides, strict=True):
            ids = side.values[side.offsets[index] : side.offsets[index + 1]]
            notice(f"  {language}: {side_tokenizer.decode(ids.tolist())}")
    return Prepared(tokenizer, source, target, folder)


def vocabulary(data: DataConfig, text: Splits) -> Tokenizer:
    """Learn a vocabulary from the training corpus, or find it in the cache."""
    is_words = data.vocabulary == "words"
    if not data.text_sides:
        return extend_for_task(Words.learn([], data.vocab_size), data, text)
    # Leave room in the vocabulary for a token for each target language.
    size = data.vocab_size - len({target for _, target in data.directions})

    def learn(folder: Path) -> dict[str, Any]:
        _check_disk_space(text)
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
    """Return the tokenizer extended with the tokens that the task needs, such as class labels."""
    where = ", ".join(map(str, text.parts["train"]))
    return task_of(data).extend_tokenizer(tokenizer.without_head, data, text.kept_pairs, where)


def sample_lengths(
    data: DataConfig, text: Splits, tokenizer: Tokenizer
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the source and target lengths of a corpus sample, and the fraction sampled.

    A small corpus is quick to encode, so it is not sampled and the fraction is 0.
    """

    def measure(folder: Path) -> dict[str, Any]:
        is_large = data.sides_are_alike and text.kept > _SAMPLE_PAIRS
        pairs = list(text.sample(_SAMPLE_PAIRS)) if is_large else []
        np.save(folder / _LENGTHS, _usable_lengths(pairs, tokenizer, data))
        return {"share": len(pairs) / text.kept}

    folder, facts = cache.cached(f"samples/{_store_key(data, text, tokenizer)}", measure)
    source, target = np.load(folder / _LENGTHS)
    return source, target, facts["share"]


def export(data: DataConfig, corpus: Splits, text: Splits, prepared: Prepared, root: Path) -> None:
    """Copy the cached results of data preparation to `root`, for another machine to reuse.

    `text` is `corpus` itself, or a teacher's translations of it. The user's files are not copied.
    """
    read = [*corpus.cached_entries(), *text.cached_entries()]
    learned = cache.find(_vocabulary_entry(data, text))
    sample_lengths(data, text, prepared.tokenizer)
    sampled = cache.find(f"samples/{prepared.folder.name}")
    for entry in filter(None, [*read, learned, sampled, prepared.folder]):
        cache.export(entry, root)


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


def write(folder: Path, chunks: Iterable[Mapping[str, Ragged]], dtypes: Mapping[str, str]) -> None:
    """Write ragged arrays to `folder`. Each chunk maps array names to sequences to append."""
    with ExitStack() as stack:
        files = {}
        for chunk in chunks:
            for name, ragged in chunk.items():
                if name not in files:
                    files[name] = [stack.enter_context(p.open("wb")) for p in _paths(folder, name)]
                    files[name][1].write(np.zeros(1, _OFFSET).tobytes())
                values, offsets = files[name]
                before = values.tell() // np.dtype((dtypes[name], ragged.values.shape[1:])).itemsize
                values.write(ragged.values.astype(dtypes[name]).tobytes())
                offsets.write((before + ragged.offsets[1:]).astype(_OFFSET).tobytes())


def read(folder: Path, name: str, dtype: str, features: tuple[int, ...] = ()) -> Ragged:
    """Memory-map the ragged array called `name` that `write` saved in `folder`."""
    values, offsets = _paths(folder, name)
    return Ragged(
        np.memmap(values, dtype, "r").reshape(-1, *features), np.memmap(offsets, _OFFSET, "r")
    )


def _paths(folder: Path, name: str) -> tuple[Path, Path]:
    return folder / f"{name}.values", folder / f"{name}.offsets"


def _encode_corpus(
    text: Splits, tokenizer: Tokenizer, data: DataConfig, counts: Counter[str], listing: Path
) -> Iterator[dict[str, Ragged]]:
    """Yield the corpus's token ids in order, with only a few blocks in memory at a time.

    Kept and dropped pairs are counted in `counts`. Dropped pairs are written to the file `listing`.
    """
    files = tuple(tokenizer.files.items())
    jobs = (
        (block, verdicts, part.weight, files, data.in_direction(part.options.languages))
        for part, block, verdicts in text.blocks()
    )
    workers = text.lines // corpora.format_of(data).pairs_per_worker
    with progress("Encoding pairs", text.lines) as show, listing.open("wb") as dropped:
        for block in in_parallel(_encode_block, jobs, workers):
            counts.update(block.counts)
            dropped.writelines(f"{line}\n".encode() for line in block.dropped)
            yield block.sides
            show(counts.total())


def _encode_block(
    block: Block, verdicts: np.ndarray, weight: float, vocabulary: _TokenizerFiles, data: DataConfig
) -> _EncodedBlock:
    """Encode a block of pairs in a worker process, dropping those that training cannot use."""
    tokenizer = _load_tokenizer(vocabulary, threading.get_ident())
    with corpora.format_of(data).locating_errors(block):
        source, target = encode_pairs(block, tokenizer, data.languages)
    framing = tokenizer.framing(*data.languages)
    # The numbers of special tokens, such as a task prefix, that are added to each side.
    source_extra = len(tokenizer.task_prefix(*data.languages)) + len(framing.closing)
    target_extra = len(framing.opening)
    shorter, longer = np.sort(
        [source.lengths() - source_extra, target.lengths() - target_extra], axis=0
    )
    longest_target = min(data.max_length, tokenizer.most_tokens or data.max_length)
    is_too_long = (source.lengths() > data.max_length) | (target.lengths() > longest_target)
    empty_source = source_extra + tokenizer.source.has_end_token
    empty_target = target_extra + tokenizer.has_end_token
    is_empty = (source.lengths() == empty_source) | (target.lengths() == empty_target)
    faults = {
        "empty": (REASONS["empty"], is_empty),
        "max_length": (f"over data.max_length={data.max_length}", is_too_long),
    }
    if ratio := data.max_length_ratio:
        is_lopsided = longer - 1 > ratio * (shorter - 1)
        faults["max_length_ratio"] = f"over data.max_length_ratio={ratio}", is_lopsided
    # With a weight of 1.5, every second pair is stored twice.
    repeats = np.diff(np.floor(np.arange(len(block) + 1) * weight + 0.5)).astype(int)
    faults["weight"] = "left out by a weight below 1", repeats == 0
    cleaned = {key: (why, verdicts == n) for n, (key, why) in enumerate(REASONS.items(), KEPT + 1)}

    counts: Counter[str] = Counter()
    dropped: dict[int, str] = {}
    is_kept = np.ones(len(block), bool)
    for reason, (why, has_fault) in [*cleaned.items(), *faults.items()]:
        indices = np.flatnonzero(is_kept & has_fault).tolist()
        counts[why] += len(indices)
        dropped |= {index: json_line(block.describe(index, reason=reason)) for index in indices}
        is_kept &= ~has_fault
    counts["kept"] = int(is_kept.sum())
    kept = np.repeat(np.flatnonzero(is_kept), repeats[is_kept])
    sides = {"source": source.take(kept), "target": target.take(kept)}
    return _EncodedBlock(sides, counts, [dropped[index] for index in sorted(dropped)])


@functools.lru_cache(maxsize=1)
def _load_tokenizer(vocabulary: _TokenizerFiles, thread: int) -> Tokenizer:
    """Load a tokenizer for each worker `thread`, so that threads do not share its word cache."""
    return load_tokenizer(dict(vocabulary))


def _usable_lengths(pairs: Sequence[Pair], tokenizer: Tokenizer, data: DataConfig) -> np.ndarray:
    """Return the token lengths of the pairs that training would keep, with shape [2, pairs]."""
    if not pairs:
        return np.zeros((2, 0), np.int32)
    sources, targets = zip(*pairs, strict=True)
    block = Block(Path(), range(len(pairs)), sources, targets)
    verdicts = np.full(len(pairs), KEPT)
    sides = _encode_block(block, verdicts, 1, tuple(tokenizer.files.items()), data).sides
    return np.stack([side.lengths() for side in sides.values()])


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


def _check_disk_space(text: Splits) -> None:
    parts = text.parts["train"]
    size = sum(p.weight * file.stat().st_size for p in parts for file in p.files)
    check_writable(cache.cache_root(), cache.ELSEWHERE, int(size * _STORE_BYTES_PER_TEXT_BYTE))


def _describe_dropped(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {why}" for why, count in counts.items() if count and why != "kept")
