"""The batch sampler. The pairs of batch n are a pure function of the corpus, the seed and n."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from t2t.data.buckets import bucket_widths
from t2t.data.packing import pack
from t2t.data.sides import Ragged

# With fewer updates in an epoch, rounding each bucket's count up would change their size.
_MANY_UPDATES = 1000


class Shape(NamedTuple):
    rows: int
    width: int


class BatchIndices(NamedTuple):
    rows: Ragged
    """The indices of the pairs in each row."""
    shape: Shape
    """The batch's shape. Many batches share it, so it may have a row to spare."""


class BatchSampler:
    """Every epoch holds each pair once, in updates that average `batch_tokens` tokens a side.

    Pairs are put into rows once, and the rows into groups of one width: a group for each bucket,
    or a single one of packed rows. An epoch shuffles each group, cuts it into equal updates, and
    shuffles the updates of all groups together.

    The buckets suit the lengths at hand, unless `buckets` gives those of `buckets_for_sample`.
    """

    def __init__(
        self,
        source: np.ndarray,
        target: np.ndarray,
        batch_tokens: int,
        packed: bool,
        seed: int,
        buckets: Sequence[Shape] = (),
    ) -> None:
        self._seed = seed
        longer = np.maximum(source, target)
        if packed:
            widths = [_packing_width(longer)]
            self._groups = [pack(source, target, widths[0])]
            self._kinds: np.ndarray | None = source * np.int64(widths[0] + 1) + target
        else:
            if buckets:  # Weights below 1 may leave one without a pair.
                used = np.unique(np.searchsorted([bucket.width for bucket in buckets], longer))
                buckets = [buckets[number] for number in used]
            widths = [bucket.width for bucket in buckets]
            widths = widths or bucket_widths(source, target, batch_tokens)
            numbers = np.searchsorted(widths, longer)
            members = [np.flatnonzero(numbers == i).astype(np.int32) for i in range(len(widths))]
            self._groups = [Ragged(m, np.arange(len(m) + 1, dtype=np.int32)) for m in members]
            self._kinds = None

        tokens = [(source[g.values].sum() + target[g.values].sum()) / 2 for g in self._groups]
        # Rounding the running total keeps the groups' rounding errors from adding up.
        counts = np.diff(np.round(np.cumsum([0, *tokens]) / batch_tokens))
        sizes = np.array([len(group) for group in self._groups])
        fewest = np.ceil(sizes / [bucket.rows for bucket in buckets]) if buckets else 1
        self.counts = np.clip(counts, fewest, sizes).astype(int)
        self.shapes = list(buckets) or [
            Shape(-(-len(group) // int(count)), width)
            for group, count, width in zip(self._groups, self.counts, widths, strict=True)
        ]
        self.updates_per_epoch = int(self.counts.sum())
        self.tokens_per_update = float(sum(tokens)) / self.updates_per_epoch
        self._epoch: tuple[int, list[tuple[Ragged, np.ndarray, Shape]]] = (-1, [])

    def __getitem__(self, number: int) -> BatchIndices:
        epoch, index = divmod(number, self.updates_per_epoch)
        if self._epoch[0] != epoch:
            self._epoch = epoch, self._shuffle(epoch)
        group, rows, shape = self._epoch[1][index]
        return BatchIndices(group.take(rows), shape)

    def widest(self, lengths: np.ndarray) -> list[int]:
        """For each batch shape, the most tokens that one side's `lengths` add up to in a row."""
        return [int(np.add.reduceat(lengths[g.values], g.offsets[:-1]).max()) for g in self._groups]

    def _shuffle(self, epoch: int) -> list[tuple[Ragged, np.ndarray, Shape]]:
        # NumPy promises the same numbers in every release for RandomState alone.
        random = np.random.RandomState([self._seed, epoch])
        updates = []
        for group, count, shape in zip(self._groups, self.counts, self.shapes, strict=True):
            if self._kinds is not None:
                group = Ragged(_swap_equals(self._kinds, random)[group.values], group.offsets)
            order = random.permutation(len(group)).astype(np.int32)
            updates += [(group, rows, shape) for rows in np.array_split(order, count)]
        return [updates[index] for index in random.permutation(len(updates))]


def buckets_for_sample(
    source: np.ndarray, target: np.ndarray, share: float, batch_tokens: int, max_length: int
) -> list[Shape]:
    """A large corpus's buckets, from the lengths of a random `share` of its pairs.

    They are known before the corpus is encoded, so the step can be compiled meanwhile. There are
    none if the corpus is small, or if its longest pair may be far shorter than `max_length`.
    """
    tokens = (source + target) / 2
    if not share or tokens.sum() / share < _MANY_UPDATES * batch_tokens:
        return []
    longer = np.maximum(source, target)
    if 2 * longer.max() <= max_length:
        return []
    source, target = np.append(source, max_length), np.append(target, max_length)
    widths = bucket_widths(source, target, batch_tokens * share)
    numbers = np.searchsorted(widths, longer)
    return [
        Shape(math.ceil(batch_tokens / tokens[numbers == number].mean()), width)
        for number, width in enumerate(widths[: numbers.max()] + widths[-1:])
    ]


def row_tokens(source: np.ndarray, target: np.ndarray) -> float:
    """The tokens on each side of an average packed row, given every pair's lengths."""
    rows = pack(source, target, _packing_width(np.maximum(source, target)))
    return float(source.sum() + target.sum()) / 2 / len(rows)


def _packing_width(longer: np.ndarray) -> int:
    """The width of packed rows: a multiple of 8 that fits the longest pair and 3 average ones."""
    return 8 * int(np.ceil(max(longer.max(), 3 * longer.mean()) / 8))


def _swap_equals(kinds: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """A permutation that only swaps pairs of equal lengths, so that packed rows still fit."""
    shuffled = random.permutation(len(kinds)).astype(np.int32)
    swapped = np.empty_like(shuffled)
    swapped[np.argsort(kinds, kind="stable")] = shuffled[np.argsort(kinds[shuffled], kind="stable")]
    return swapped
