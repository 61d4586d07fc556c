"""The text of a run: the training pairs with cleaning's verdicts, and the pairs to score on."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from t2t.config import SPLITS, DataConfig, held_out
from t2t.data import cleaning, corpora, language_id, survey
from t2t.data.cleaning import KEPT, VERDICTS, History
from t2t.data.corpora import CorpusFile
from t2t.data.readers.options import Block
from t2t.data.text import Pair
from t2t.errors import UserError
from t2t.system import cache
from t2t.system.console import notice_once
from t2t.system.files import MANIFEST, fingerprint, read_json, sha256, write_json

_VERDICTS, _HELD_OUT = "verdicts", "held_out.json"
_READING = 2  # Part of the cache's keys: raise it when the same files are read as other pairs.


@dataclass(frozen=True)
class Cleaned:
    folder: Path
    alphabet: int
    sha256: str
    """The hash of the verdicts."""

    @cached_property
    def verdicts(self) -> np.ndarray:
        return np.memmap(self.folder / _VERDICTS, np.uint8, "r")


@dataclass(frozen=True)
class Splits:
    parts: dict[str, list[CorpusFile]]
    scored: dict[str, list[Pair]]
    """The validation and the test pairs, where there are any."""
    digests: dict[str, str]
    cleaned: Cleaned | None

    @property
    def key(self) -> str:
        """A cache key for the training pairs that cleaning has kept."""
        read = _read_key(self.parts["train"], self.digests["train"])
        return fingerprint(read, self.cleaned.sha256) if self.cleaned else read

    @cached_property
    def lines(self) -> int:
        """The number of pairs in the training corpus, before cleaning."""
        if self.cleaned:
            return len(self.cleaned.verdicts)
        if not (lines := sum(len(block) for _, block, _ in self.blocks())):
            raise corpora.empty(self.parts["train"])
        return lines

    @cached_property
    def kept(self) -> int:
        return int((self.cleaned.verdicts == KEPT).sum()) if self.cleaned else self.lines

    def blocks(self) -> Iterator[tuple[CorpusFile, Block, np.ndarray]]:
        """The training corpus, with a verdict on each pair."""
        return _judged(self.parts["train"], self.cleaned.verdicts if self.cleaned else None)

    def kept_pairs(self) -> Iterator[Pair]:
        for _, block, verdicts in self.blocks():
            yield from map(block.__getitem__, np.flatnonzero(verdicts == KEPT).tolist())

    def sample(self, size: int) -> Iterator[Pair]:
        """One kept pair, drawn at random, from each of `size` equal stretches of the corpus."""
        size = min(size, self.kept)
        bounds = np.arange(size + 1) * self.kept // size
        chosen = np.random.RandomState(0).randint(bounds[:-1], bounds[1:])
        first, has_text = 0, False
        for _, block, verdicts in self.blocks():
            kept = np.flatnonzero(verdicts == KEPT)
            start, end = np.searchsorted(chosen, [first, first + len(kept)])
            for pair in filter(all, map(block.__getitem__, kept[chosen[start:end] - first])):
                has_text = True
                yield pair
            first += len(kept)
        if not has_text:
            raise corpora.empty(self.parts["train"])


def gather(data: DataConfig, history: History | None = None) -> Splits:
    """Find or fetch every corpus. Local files are checked first, as a download may take hours."""
    history = history or History()
    named = {split: corpus for split in SPLITS if (corpus := getattr(data, split))}
    hold_out = {split: size for split in named if (size := held_out(named[split])) is not None}
    requests = {split: corpora.request_for(data, split) for split in named if split not in hold_out}
    if any(corpora.must_fetch(named[split], request) for split, request in requests.items()):
        for split, request in requests.items():
            corpora.check(corpora.local_parts(named[split], request))
    corpora.check_fetchable([named[split] for split in requests], data.languages)
    parts = {split: corpora.locate(named[split], request) for split, request in requests.items()}
    scored = {split: corpora.read(parts[split]) for split in parts if split != "train"}
    digests = {split: corpora.digest(files) for split, files in parts.items()}
    corpus_format = corpora.format_of(data)
    for split in scored:
        corpus_format.check(block for part in parts[split] for block in part.blocks())
    if not data.clean and not hold_out:
        return Splits(parts, scored, digests, None)

    for language in data.languages if "language" in data.clean else ():
        if not language_id.classes_of(language):
            notice_once(f"The language check does not know {language}, and skips it.")
    unseen = identities([pair for pairs in scored.values() for pair in pairs], data)
    text = Splits(parts, scored, digests, None)
    seen = fingerprint(zlib.crc32(history.seen.data), len(history.seen))
    rules = data.languages, data.is_parallel, sorted(data.clean), hold_out, history.held_out, seen
    # If sources are paths, the entry serves only while the files stay where they are.
    paths = (
        [path for part in parts["train"] for path, _ in part] if corpus_format.names_files else []
    )
    folder, facts = cache.cached(
        f"cleaned/{fingerprint(text.key, digests, rules, paths)}",
        lambda folder: _clean(folder, text, data, unseen, hold_out, history),
    )
    for split, pairs in read_json(folder / _HELD_OUT).items():
        scored[split] = list(map(tuple, pairs))
        digests[split] = fingerprint(identities(scored[split], data))
    return replace(text, cleaned=Cleaned(folder, facts["alphabet"], facts["sha256"]))


def gather_for_training(data: DataConfig, history: History | None = None) -> Splits:
    text = gather(data, history)
    if not text.kept:
        raise UserError("Cleaning leaves no training pair.\n`t2t data stats` shows why.")
    return text


def scored_pairs(data: DataConfig, split: str) -> tuple[list[Pair], str]:
    """The validation or test pairs and their digest, without the training corpus if possible."""
    corpus = getattr(data, split)
    if held_out(corpus) is not None:
        text = gather(data)
        return text.scored[split], text.digests[split]
    parts = corpora.locate(corpus, corpora.request_for(data, split))
    return corpora.read(parts), corpora.digest(parts)


def ever_held_out(split: str) -> Iterator[list[Pair]]:
    """The pairs of each corpus that the cache has held out for this split."""
    for file in cache.cache_root().glob(f"cleaned/*/{_HELD_OUT}"):
        yield list(map(tuple, read_json(file).get(split, [])))


def identities(pairs: list[Pair], data: DataConfig) -> list[Pair]:
    return corpora.format_of(data).identities(pairs)


def trained_sentences(text: Splits, data: DataConfig) -> np.ndarray:
    """A short hash of each sentence that is left for training, whatever its case or punctuation."""
    alike = survey_of(text, data).traits["alike"][:, : 2 if data.is_parallel else 1]
    kept = alike[text.cleaned.verdicts == KEPT] if text.cleaned else alike
    return np.unique(kept.astype(survey.SENTENCE_HASH))


def survey_of(text: Splits, data: DataConfig) -> survey.Survey:
    return survey.survey(text.parts["train"], *_survey_settings(text, data))


def cached_entries(text: Splits, data: DataConfig) -> list[Path]:
    """The stages of reading and cleaning that another machine would otherwise repeat."""
    folders = [part.files[0].parent for parts in text.parts.values() for part in parts]
    made = [f for f in folders if f.parent.name in ("text", "taught") and (f / MANIFEST).exists()]
    surveyed = cache.find(survey.entry_of(*_survey_settings(text, data)))
    return list(filter(None, [*made, surveyed, text.cleaned.folder if text.cleaned else None]))


def _survey_settings(text: Splits, data: DataConfig) -> tuple[str, Pair | None]:
    expected = data.languages if "language" in data.clean else None
    return _read_key(text.parts["train"], text.digests["train"]), expected


def _read_key(parts: list[CorpusFile], digest: str) -> str:
    """A cache key for the pairs as they are read."""
    request = parts[0].request
    return fingerprint(
        _READING, digest, request.languages, request.check_languages, request.format.name
    )


def _judged(
    parts: list[CorpusFile], verdicts: np.ndarray | None
) -> Iterator[tuple[CorpusFile, Block, np.ndarray]]:
    first = 0
    for part in parts:
        for block in part.blocks():
            remaining = np.zeros(len(block), np.uint8) if verdicts is None else verdicts[first:]
            yield part, block, np.array(remaining[: len(block)])
            first += len(block)


def _clean(
    folder: Path,
    text: Splits,
    data: DataConfig,
    unseen: list[Pair],
    hold_out: dict[str, int],
    history: History,
) -> dict[str, Any]:
    parts, surveyed = text.parts["train"], survey_of(text, data)
    if not surveyed.traits["length"].all(axis=1).any():
        raise corpora.empty(parts)
    sides = 2 if data.is_parallel else 1
    verdicts = cleaning.filter_pairs(surveyed, parts, data.clean, unseen, hold_out, sides, history)
    # Files may have moved, so pairs that name them are found again by their content.
    fixed = {} if corpora.format_of(data).names_files else dict(history.held_out)
    held: dict[str, list[Pair]] = {split: [] for split in hold_out if split not in fixed}
    for _, block, block_verdicts in _judged(parts, verdicts) if held else ():
        for split, pairs in held.items():
            pairs += [
                block[index] for index in np.flatnonzero(block_verdicts == VERDICTS[split]).tolist()
            ]
    (folder / _VERDICTS).write_bytes(verdicts.tobytes())
    write_json(folder / _HELD_OUT, held | fixed)
    return {"alphabet": surveyed.alphabet, "sha256": sha256(folder / _VERDICTS)}
