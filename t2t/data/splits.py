"""The text of a run: the training pairs with cleaning's verdicts, and the pairs to score on."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from t2t import cache
from t2t.config import SPLITS, DataConfig, held_out
from t2t.console import notice_once
from t2t.data import cleaning, corpora, survey
from t2t.data.cleaning import KEPT, VERDICTS
from t2t.data.corpora import Part
from t2t.data.media.features import Features, listed_in
from t2t.data.readers.request import Block
from t2t.data.text import Pair
from t2t.errors import UserError
from t2t.files import fingerprint, read_json, write_json

_VERDICTS, _HELD_OUT = "verdicts", "held_out.json"


@dataclass(frozen=True)
class Cleaned:
    folder: Path
    alphabet: int

    @cached_property
    def verdicts(self) -> np.ndarray:
        return np.memmap(self.folder / _VERDICTS, np.uint8, "r")


@dataclass(frozen=True)
class Splits:
    parts: dict[str, list[Part]]
    scored: dict[str, list[Pair]]
    """The validation and the test pairs, where there are any."""
    digests: dict[str, str]
    cleaned: Cleaned | None

    @property
    def key(self) -> str:
        """Names the training pairs that are left."""
        return self.cleaned.folder.name if self.cleaned else self.digests["train"]

    @cached_property
    def lines(self) -> int:
        """Of the training corpus, as read."""
        if self.cleaned:
            return len(self.cleaned.verdicts)
        if not (lines := sum(len(block) for _, block, _ in self.blocks())):
            raise corpora.empty(self.parts["train"])
        return lines

    @cached_property
    def kept(self) -> int:
        return int((self.cleaned.verdicts == KEPT).sum()) if self.cleaned else self.lines

    def blocks(self) -> Iterator[tuple[Part, Block, np.ndarray]]:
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


def gather(data: DataConfig) -> Splits:
    """Find or fetch every corpus. Local files are checked first, as a download may take hours."""
    reading = data.languages, data.holds
    named = {split: corpus for split in SPLITS if (corpus := getattr(data, split))}
    hold_out = {split: size for split in named if (size := held_out(named[split])) is not None}
    named = {split: corpus for split, corpus in named.items() if split not in hold_out}
    if any(corpora.must_fetch(corpus, *reading) for corpus in named.values()):
        for corpus in named.values():
            corpora.check(corpora.local_parts(corpus, *reading))
    corpora.check_fetchable(named.values(), data.languages)
    parts = {split: corpora.locate(corpus, *reading) for split, corpus in named.items()}
    scored = {split: corpora.read(parts[split]) for split in parts if split != "train"}
    digests = {split: corpora.digest(files) for split, files in parts.items()}
    for split in scored if data.media else ():
        _check_files(parts[split], data)
    if not data.clean and not hold_out:
        return Splits(parts, scored, digests, None)

    named_by = corpora.by_content if data.media else list
    unseen = named_by(pair for pairs in scored.values() for pair in pairs)
    kind = ["labels"] if data.has_labels else []
    if data.media:  # The entry holds paths, so it serves only while the files stay where they are.
        kind = [fingerprint([path for part in parts["train"] for path, _ in part])]
    key = fingerprint(digests, data.languages, sorted(data.clean), hold_out, *kind)
    folder, facts = cache.cached(
        f"cleaned/{key}", lambda folder: _clean(folder, parts["train"], data, unseen, hold_out)
    )
    for warning in facts["warnings"]:
        notice_once(warning)
    for split, pairs in read_json(folder / _HELD_OUT).items():
        scored[split], digests[split] = list(map(tuple, pairs)), fingerprint(named_by(pairs))
    return Splits(parts, scored, digests, Cleaned(folder, facts["alphabet"]))


def gather_for_training(data: DataConfig) -> Splits:
    text = gather(data)
    if not text.kept:
        raise UserError("Cleaning leaves no training pair.\n`t2t data stats` shows why.")
    return text


def scored_pairs(data: DataConfig, split: str) -> tuple[list[Pair], str]:
    """The validation or test pairs and their digest, without the training corpus if possible."""
    corpus = getattr(data, split)
    if held_out(corpus) is not None:
        text = gather(data)
        return text.scored[split], text.digests[split]
    parts = corpora.locate(corpus, data.languages, data.holds)
    return corpora.read(parts), corpora.digest(parts)


def _check_files(parts: list[Part], data: DataConfig) -> None:
    """Now, and not when they are first scored. Those for training are read as they are stored."""
    assert data.media
    features = Features.of(data.media, data.max_length)
    for block in (block for part in parts for block in part.blocks()):
        with listed_in(block.file, block.lines, block.sources):
            features.encode(block.sources)


def _judged(
    parts: list[Part], verdicts: np.ndarray | None
) -> Iterator[tuple[Part, Block, np.ndarray]]:
    first = 0
    for part in parts:
        for block in part.blocks():
            own = np.zeros(len(block), np.uint8) if verdicts is None else verdicts[first:]
            yield part, block, np.array(own[: len(block)])
            first += len(block)


def _clean(
    folder: Path, parts: list[Part], data: DataConfig, unseen: list[Pair], hold_out: dict[str, int]
) -> dict[str, Any]:
    found = survey.survey(parts, data.languages if "language" in data.clean else None)
    if not found.traits["length"].all(axis=1).any():
        raise corpora.empty(parts)
    sides = 2 if data.is_parallel else 1
    verdicts, warnings = cleaning.judge(found, parts, data.clean, unseen, hold_out, sides)
    if "language" in data.clean:
        unknown = [language for language in data.languages if not survey.classes_of(language)]
        warnings += [f"The language check does not know {name}, and skips it." for name in unknown]
    held: dict[str, list[Pair]] = {split: [] for split in hold_out}
    for _, block, own in _judged(parts, verdicts) if hold_out else ():
        for split, pairs in held.items():
            pairs += [block[index] for index in np.flatnonzero(own == VERDICTS[split]).tolist()]
    (folder / _VERDICTS).write_bytes(verdicts.tobytes())
    write_json(folder / _HELD_OUT, held)
    return {"alphabet": found.alphabet, "warnings": warnings}
