"""A config's corpora: the cleaned training pairs, and the validation and test pairs.

`gather` finds, reads and cleans every corpus. In a multilingual config, each language pair is
cleaned once for both of its directions, so a held-out pair is never trained on in reverse. Later
stages see each direction only as a weighted part of one corpus.
"""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, cycle, islice
from pathlib import Path
from typing import Any

import numpy as np

from t2t.config import DataConfig, ScoredSet, held_out
from t2t.data import cleaning, corpora, language_id
from t2t.data.cleaning import KEPT, VERDICTS, History
from t2t.data.corpora import CorpusFile, data_by_pair
from t2t.data.formats import Block
from t2t.data.text import Pair
from t2t.errors import UserError
from t2t.runtime import cache
from t2t.runtime.console import notice_once
from t2t.runtime.files import MANIFEST, fingerprint, read_json, sha256, write_json

_VERDICTS, _HELD_OUT = "verdicts", "held_out.json"
# Part of the cache keys. Raise it when a code change alters how files are read or cleaned.
_READING_VERSION = 6


@dataclass(frozen=True)
class Cleaned:
    """The cached result of cleaning: for each training pair, `KEPT` or a reason to drop it."""

    folder: Path
    alphabet: int
    sha256: str
    """The hash of the file that says which pairs cleaning keeps."""

    @cached_property
    def verdicts(self) -> np.ndarray:
        return np.memmap(self.folder / _VERDICTS, np.uint8, "r")


@dataclass(frozen=True)
class Splits:
    """The training corpus, which stays in its files, and the validation and test pairs."""

    data: DataConfig
    parts: dict[str, list[CorpusFile]]
    """The files of "train", and of each validation or test set that has files of its own."""
    scored: dict[str, list[Pair]]
    """The pairs of each validation and test set, under the set's key."""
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
            raise corpora.empty_error(self.parts["train"])
        return lines

    @cached_property
    def kept(self) -> int:
        """The number of training pairs that cleaning keeps."""
        return int((self.cleaned.verdicts == KEPT).sum()) if self.cleaned else self.lines

    @cached_property
    def alphabet(self) -> int:
        """The number of different characters in the corpus, or in a sample if it is not cleaned."""
        if self.cleaned:
            return self.cleaned.alphabet
        return len(set(chain.from_iterable(map("".join, self.sample(self.data.vocab_sample)))))

    def blocks(self) -> Iterator[tuple[CorpusFile, Block, np.ndarray]]:
        """Yield (file, block of training pairs, each pair's `KEPT` or reason to drop it)."""
        return _with_verdicts(self.parts["train"], self.cleaned.verdicts if self.cleaned else None)

    def kept_pairs(self) -> Iterator[Pair]:
        for _, block, verdicts in self.blocks():
            yield from map(block.__getitem__, np.flatnonzero(verdicts == KEPT).tolist())

    def sample(self, size: int) -> Iterator[Pair]:
        """Yield one random training pair from each of `size` equal parts of the cleaned corpus."""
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
            raise corpora.empty_error(self.parts["train"])

    def samples_by_direction(self, size: int) -> dict[Pair, list[Pair]]:
        return {self.data.languages: list(self.sample(size))}

    def trained_sentences(self) -> np.ndarray:
        """Return the 32-bit hashes of the training sentences, ignoring case and punctuation."""
        alike = self.surveyed().features["alike"][:, : 2 if self.data.sides_are_alike else 1]
        kept = alike[self.cleaned.verdicts == KEPT] if self.cleaned else alike
        return np.unique(kept.astype(cleaning.SENTENCE_HASH))

    def surveyed(self) -> cleaning.Survey:
        return cleaning.survey(self.parts["train"], *self._survey_settings)

    def cached_entries(self) -> list[Path]:
        """The cache entries of downloading and cleaning, which another machine can reuse."""
        folders = [part.files[0].parent for parts in self.parts.values() for part in parts]
        made = [
            f for f in folders if f.parent.name in ("text", "taught") and (f / MANIFEST).exists()
        ]
        surveyed = cache.find(cleaning.survey_entry(*self._survey_settings))
        return list(filter(None, [*made, surveyed, self.cleaned.folder if self.cleaned else None]))

    @property
    def _survey_settings(self) -> tuple[str, Pair | None]:
        expected = self.data.languages if "language" in self.data.clean else None
        return _read_key(self.parts["train"], self.digests["train"]), expected


@dataclass(frozen=True)
class MultilingualSplits(Splits):
    """The corpora of several translation directions, mixed by temperature sampling."""

    by_pair: dict[Pair, Splits]
    """The corpora of each language pair, stored once even if both directions are trained."""

    @property
    def key(self) -> str:
        keys = [text.key for text in self.by_pair.values()]
        return fingerprint(keys, self.data.directions, self.data.temperature)

    @cached_property
    def lines(self) -> int:
        return sum(self._text_of(direction).lines for direction in self.data.directions)

    @cached_property
    def kept(self) -> int:
        return sum(self._text_of(direction).kept for direction in self.data.directions)

    @property
    def alphabet(self) -> int:
        return sum(text.alphabet for text in self.by_pair.values())

    @cached_property
    def repeats(self) -> dict[Pair, float]:
        """How often an epoch repeats each direction's pairs. For the largest direction it is 1."""
        sizes = {direction: self._text_of(direction).kept for direction in self.data.directions}
        largest, power = max(sizes.values()), 1 - 1 / self.data.temperature
        return {direction: (largest / size) ** power for direction, size in sizes.items()}

    @cached_property
    def shares(self) -> dict[Pair, float]:
        """Each direction's share of an epoch's pairs."""
        sizes = {pair: times * self._text_of(pair).kept for pair, times in self.repeats.items()}
        return {direction: size / sum(sizes.values()) for direction, size in sizes.items()}

    def blocks(self) -> Iterator[tuple[CorpusFile, Block, np.ndarray]]:
        """Yield (file, block of pairs, their cleaning verdicts) for each direction in turn.

        Each file has the direction's languages, and its weight is multiplied by its `repeats`.
        """
        for direction, repeats in self.repeats.items():
            for part, block, verdicts in self._text_of(direction).blocks():
                if direction not in self.by_pair:
                    block = replace(block, sources=block.targets, targets=block.sources)
                options = replace(part.options, languages=direction)
                yield replace(part, options=options, weight=part.weight * repeats), block, verdicts

    def sample(self, size: int) -> Iterator[Pair]:
        return chain.from_iterable(self.samples_by_direction(size).values())

    def samples_by_direction(self, size: int) -> dict[Pair, list[Pair]]:
        """Sample each direction by its share of training, so small languages get subwords too."""
        samples, size = {}, min(size, self.kept)
        for direction, share in self.shares.items():
            count = max(1, round(share * size))
            pairs = list(islice(cycle(self._text_of(direction).sample(count)), count))
            samples[direction] = pairs if direction in self.by_pair else _reversed(pairs)
        return samples

    def trained_sentences(self) -> np.ndarray:
        hashes = [text.trained_sentences() for text in self.by_pair.values()]
        return np.unique(np.concatenate(hashes))

    def cached_entries(self) -> list[Path]:
        return [entry for text in self.by_pair.values() for entry in text.cached_entries()]

    def _text_of(self, direction: Pair) -> Splits:
        return self.by_pair.get(direction) or self.by_pair[direction[1], direction[0]]


def gather(data: DataConfig, history: History | None = None) -> Splits:
    """Find or fetch every corpus, and clean the training pairs."""
    return (_read_directions if data.directions else _read_direction)(data, history or History())


def gather_for_training(data: DataConfig, history: History | None = None) -> Splits:
    """Find and clean the corpora as `gather` does, but fail if no training pair is left."""
    text = gather(data, history)
    if not text.kept:
        raise UserError("Cleaning leaves no training pair.\n`t2t data stats` shows why.")
    return text


def scored_pairs(data: DataConfig, scored: ScoredSet) -> tuple[list[Pair], str]:
    """Return a validation or test set's pairs and their hash.

    The training corpus is read only if the set is held out of it, or the config is multilingual.
    """
    if held_out(scored.corpus) is not None or data.directions:
        text = gather(data)
        if scored.key not in text.scored:
            raise UserError(f"data.{scored.split} has no pairs for {scored.label}.")
        return text.scored[scored.key], text.digests[scored.key]
    parts = corpora.locate(scored.corpus, corpora.read_options(data, scored.split))
    return corpora.read(parts), corpora.digest(parts)


def identities(pairs: list[Pair], data: DataConfig) -> list[Pair]:
    """Return the pairs in the form that is compared and hashed: media files become hashes."""
    return corpora.format_of(data).identities(pairs)


def _read_direction(data: DataConfig, history: History) -> Splits:
    """Find or fetch the corpora of one direction, and clean the training pairs.

    Local files are checked first, as a download may take hours.
    """
    sets = data.scored_sets()
    held = {each.split: each for each in sets.values() if held_out(each.corpus) is not None}
    named = {"train": (data.train, corpora.read_options(data))} | {
        key: (each.corpus, corpora.read_options(data, each.split))
        for key, each in sets.items()
        if each not in held.values()
    }
    to_locate = [corpus for key, corpus in named.items() if key not in history.files]
    if any(corpora.must_fetch(*corpus) for corpus in to_locate):
        for corpus in to_locate:
            corpora.check_readable(corpora.local_parts(*corpus))
    corpora.check_fetchable([corpus for corpus, _ in to_locate], data.languages)
    parts = {key: list(history.files.get(key) or corpora.locate(*named[key])) for key in named}
    scored = {key: corpora.read(parts[key]) for key in parts if key != "train"}
    digests = {key: corpora.digest(files) for key, files in parts.items()}
    corpus_format = corpora.format_of(data)
    for key in scored:
        corpus_format.check(block for part in parts[key] for block in part.blocks())
    text = Splits(data, parts, scored, digests, None)
    if not data.clean and not held and not history.elsewhere:
        return text

    for language in data.languages if "language" in data.clean else ():
        if not language_id.classes_of(language):
            notice_once(f"The language check does not know {language}, and skips it.")
    unseen = identities([pair for pairs in scored.values() for pair in pairs], data)
    hold_out = {split: held_out(each.corpus) or 0 for split, each in held.items()}
    fixed = {
        s: history.held_out[each.key] for s, each in held.items() if each.key in history.held_out
    }
    history = replace(history, held_out=fixed)
    seen = fingerprint(zlib.crc32(history.seen.data), len(history.seen), *history.elsewhere)
    rules = data.languages, data.sides_are_alike, sorted(data.clean), hold_out, fixed, seen
    # If sources are paths, the cache entry is valid only while the files stay where they are.
    paths = [path for part in parts["train"] if corpus_format.names_files for path, _ in part]
    folder, facts = cache.cached(
        f"cleaned/{fingerprint(text.key, digests, rules, paths)}",
        lambda folder: _clean(folder, text, unseen, hold_out, history),
    )
    for split, pairs in read_json(folder / _HELD_OUT).items():
        key = held[split].key
        scored[key] = list(map(tuple, pairs))
        digests[key] = fingerprint(identities(scored[key], data))
    return replace(text, cleaned=Cleaned(folder, facts["alphabet"], facts["sha256"]))


def _clean(
    folder: Path, text: Splits, unseen: list[Pair], hold_out: dict[str, int], history: History
) -> dict[str, Any]:
    """Clean the training corpus, and write each pair's verdict and the held-out sets to `folder`.

    Returns the number of distinct characters and the hash of the verdicts, for the cache to store.
    """
    data, parts, surveyed = text.data, text.parts["train"], text.surveyed()
    if not surveyed.features["length"].all(axis=1).any():
        raise corpora.empty_error(parts)
    sides = 2 if data.sides_are_alike else 1
    verdicts = cleaning.filter_pairs(surveyed, parts, data.clean, unseen, hold_out, sides, history)
    # Media files may have moved, so their held-out pairs are found again by content.
    fixed = {} if corpora.format_of(data).names_files else dict(history.held_out)
    held: dict[str, list[Pair]] = {split: [] for split in hold_out if split not in fixed}
    for _, block, block_verdicts in _with_verdicts(parts, verdicts) if held else ():
        for split, pairs in held.items():
            pairs += [
                block[index] for index in np.flatnonzero(block_verdicts == VERDICTS[split]).tolist()
            ]
    (folder / _VERDICTS).write_bytes(verdicts.tobytes())
    write_json(folder / _HELD_OUT, held | fixed)
    return {"alphabet": surveyed.alphabet, "sha256": sha256(folder / _VERDICTS)}


def _with_verdicts(
    parts: list[CorpusFile], verdicts: np.ndarray | None
) -> Iterator[tuple[CorpusFile, Block, np.ndarray]]:
    first = 0
    for part in parts:
        for block in part.blocks():
            remaining = np.zeros(len(block), np.uint8) if verdicts is None else verdicts[first:]
            yield part, block, np.array(remaining[: len(block)])
            first += len(block)


def _read_key(parts: list[CorpusFile], digest: str) -> str:
    """Return a cache key for a corpus's pairs before cleaning."""
    options = parts[0].options
    return fingerprint(
        _READING_VERSION, digest, options.languages, options.check_languages, options.format.name
    )


def _read_directions(data: DataConfig, history: History) -> MultilingualSplits:
    """Find or fetch the corpora of a multilingual config, and clean the training pairs."""
    files = {key: list(parts) for key, parts in history.files.items() if key == "train"}
    for key, each in data.scored_sets().items():
        if key in history.files and each.languages in data.language_pairs:
            plain_key = each._replace(is_one_of_directions=False).key
            files[plain_key] = [*files.get(plain_key, []), *history.files[key]]
    by_pair = _clean_together(data_by_pair(data, files), replace(history, files=files))
    if empty := [pair for pair, text in by_pair.items() if not text.kept]:
        raise UserError(f"Cleaning leaves no training pair in {' and '.join(empty[0])}.")
    parts = {"train": [part for text in by_pair.values() for part in text.parts["train"]]}
    digests = {"train": fingerprint([text.digests["train"] for text in by_pair.values()])}
    scored = {}
    for key, each in data.scored_sets().items():
        source, target = each.languages
        text = by_pair.get((source, target)) or by_pair[target, source]
        if (inner := each._replace(is_one_of_directions=False).key) in text.scored:
            pairs = text.scored[inner]
            scored[key] = pairs if each.languages in by_pair else _reversed(pairs)
            digests[key] = text.digests[inner]
            parts |= {key: text.parts[inner]} if inner in text.parts else {}
    whole = MultilingualSplits(data, parts, scored, digests, None, by_pair)
    shares = (f"{' to '.join(pair)} {share:.0%}" for pair, share in whole.shares.items())
    notice_once(f"Directions, with their shares of the pairs: {', '.join(shares)}.")
    return whole


def _clean_together(by_pair: dict[Pair, DataConfig], history: History) -> dict[Pair, Splits]:
    """Clean each language pair's corpus, dropping sentences that any language pair is scored on.

    In a corpus of three languages, one English sentence has both a German and a French translation.
    If it is held out of English-German, it must be dropped from English-French too.
    """
    texts: dict[Pair, Splits] = {}

    def read(pair: Pair, held: dict[str, list[Pair]]) -> None:
        others = (text for other, text in texts.items() if other != pair)
        elsewhere = sorted({side for text in others for side in _unseen_sentences(text)})
        files = {
            key: [part for part in parts if part.options.languages == pair]
            for key, parts in history.files.items()
        }
        texts[pair] = _read_direction(by_pair[pair], History(held, history.seen, elsewhere, files))

    for pair in by_pair:
        suffix = f".{'-'.join(pair)}"
        earlier = history.held_out.items()
        read(
            pair, {key.removesuffix(suffix): held for key, held in earlier if key.endswith(suffix)}
        )
    for pair in list(by_pair)[:-1]:
        # Clean the earlier language pairs again, to drop the sentences that later ones held out.
        read(pair, texts[pair].scored)
    return texts


def _unseen_sentences(text: Splits) -> Iterator[str]:
    """The validation and test sentences that training must not see."""
    for key, each in text.data.scored_sets().items():
        if held_out(each.corpus) is not None or "overlap" in text.data.clean:
            yield from chain.from_iterable(text.scored[key])


def _reversed(pairs: list[Pair]) -> list[Pair]:
    return [(target, source) for source, target in pairs]
