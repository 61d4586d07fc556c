"""The text of a multilingual model: several directions, mixed by temperature sampling.

Each pair of languages is read and cleaned once, and serves both of its directions. So a pair that
is held out is never trained on the other way round.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, cycle, islice
from pathlib import Path

import numpy as np

from t2t.config import DataConfig, held_out
from t2t.data.cleaning import History
from t2t.data.corpora import CorpusFile
from t2t.data.formats.options import Block
from t2t.data.language_pairs import data_by_pair
from t2t.data.splits import Splits, read_splits
from t2t.data.text import Pair
from t2t.errors import UserError
from t2t.runtime.console import notice_once
from t2t.runtime.files import fingerprint


@dataclass(frozen=True)
class MultilingualSplits(Splits):
    by_pair: dict[Pair, Splits]
    """The text of each pair of languages, in the first of its directions."""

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
        """How often an epoch has each pair of a direction. The largest direction has it once."""
        sizes = {direction: self._text_of(direction).kept for direction in self.data.directions}
        largest, power = max(sizes.values()), 1 - 1 / self.data.temperature
        return {direction: (largest / size) ** power for direction, size in sizes.items()}

    @cached_property
    def shares(self) -> dict[Pair, float]:
        """Each direction's share of an epoch's pairs."""
        sizes = {pair: times * self._text_of(pair).kept for pair, times in self.repeats.items()}
        return {direction: size / sum(sizes.values()) for direction, size in sizes.items()}

    def blocks(self) -> Iterator[tuple[CorpusFile, Block, np.ndarray]]:
        """Each direction's blocks. A part's languages and weight are those of its direction."""
        for direction, repeats in self.repeats.items():
            for part, block, verdicts in self._text_of(direction).blocks():
                if direction not in self.by_pair:
                    block = replace(block, sources=block.targets, targets=block.sources)
                request = replace(part.request, languages=direction)
                yield replace(part, request=request, weight=part.weight * repeats), block, verdicts

    def sample(self, size: int) -> Iterator[Pair]:
        return chain.from_iterable(self.samples_by_direction(size).values())

    def samples_by_direction(self, size: int) -> dict[Pair, list[Pair]]:
        """A sample with training's shares, so that a small language gets its share of subwords."""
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


def read_directions(data: DataConfig, history: History) -> MultilingualSplits:
    by_pair = _cleaned_together(data_by_pair(data), history)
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


def _cleaned_together(by_pair: dict[Pair, DataConfig], history: History) -> dict[Pair, Splits]:
    """Read each pair of languages, without the sentences that any other is scored on.

    A corpus in three languages has the same English beside German and beside French, so a sentence
    that is held out of one pair must leave the other too.
    """
    texts: dict[Pair, Splits] = {}

    def read(pair: Pair, held: dict[str, list[Pair]]) -> None:
        others = (text for other, text in texts.items() if other != pair)
        elsewhere = sorted({side for text in others for side in _unseen_sentences(text)})
        texts[pair] = read_splits(by_pair[pair], History(held, history.seen, elsewhere))

    for pair in by_pair:
        suffix = f".{'-'.join(pair)}"
        begun = history.held_out.items()
        read(pair, {key.removesuffix(suffix): held for key, held in begun if key.endswith(suffix)})
    for pair in list(by_pair)[:-1]:  # Only now is it known what the later pairs hold out.
        read(pair, texts[pair].scored)
    return texts


def _unseen_sentences(text: Splits) -> Iterator[str]:
    for key, each in text.data.scored_sets().items():
        if held_out(each.corpus) is not None or "overlap" in text.data.clean:
            yield from chain.from_iterable(text.scored[key])


def _reversed(pairs: list[Pair]) -> list[Pair]:
    return [(target, source) for source, target in pairs]
