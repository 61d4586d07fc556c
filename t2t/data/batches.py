"""Batching: choosing the pairs of each training update, and building their padded arrays.

`BatchSampler` groups pairs into length buckets (section 5.1) or packs several into a row, and
`DataLoader` lays out their tokens. The pairs of update n depend only on the corpus, the seed and n,
so a checkpoint needs no iterator state and resuming skips nothing. The sampler keeps a few integers
per pair in memory, because a plain permutation is easier to trust than a stateless one.
"""

import math
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from t2t.data.sides import Batch, Ragged, Side, lay_out

# Each bucket costs a compilation. On WMT, each further bucket would save only about 1% of the work.
MOST_BUCKETS = 10
_MOST_DISTINCT_LENGTHS = 1024
# The number of buckets is at most the number of updates in an epoch divided by this.
_UPDATES_PER_BUCKET = 4
# When a packed row has room for fewer than this many average pairs, add the largest pair that fits.
_LAST_PLACE = 1.75
# Buckets are planned from a sample only if an epoch has this many updates. With fewer, rounding
# each bucket's number of updates up would change the size of an update.
_MANY_UPDATES = 1000
T = TypeVar("T")


class Shape(NamedTuple):
    """The rows of a whole batch and the tokens in each row, before division into micro-batches."""

    rows: int
    width: int


class BatchIndices(NamedTuple):
    """The sentence pairs of one batch, as indices into the tokenized dataset."""

    rows: Ragged
    """The indices of the pairs in each row."""
    shape: Shape
    """The padded shape, which many batches share. It may have more rows than `rows` fills."""


class Layout(NamedTuple):
    """The shape of a batch's arrays, [micro_batches, rows, width], for the source and target."""

    micro_batches: int
    rows: int
    source_width: int
    target_width: int

    @property
    def width(self) -> int:
        return max(self.source_width, self.target_width)


class BatchSampler:
    """Chooses the pairs of each batch: `sampler[n]` gives their indices for update n.

    Batches average `batch_tokens` tokens on each side, and every epoch holds each pair once. Pairs
    are assigned to rows once. Rows of equal width form a group: one for each length bucket, or a
    single group if `packed`. Each epoch shuffles each group, cuts it into equal batches, and
    shuffles all the batches together.

    `source` and `target` are every pair's lengths. The buckets are fitted to those lengths, unless
    `buckets` has the result of `buckets_for_sample`.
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
            if buckets:  # Corpus weights below 1 may leave a bucket without a pair.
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
        """Return the tokens in the fullest row of each batch shape, given one side's `lengths`."""
        return [int(np.add.reduceat(lengths[g.values], g.offsets[:-1]).max()) for g in self._groups]

    def _shuffle(self, epoch: int) -> list[tuple[Ragged, np.ndarray, Shape]]:
        # Of NumPy's generators, only RandomState promises the same numbers in every release.
        random = np.random.RandomState([self._seed, epoch])
        updates = []
        for group, count, shape in zip(self._groups, self.counts, self.shapes, strict=True):
            if self._kinds is not None:
                group = Ragged(_swap_equals(self._kinds, random)[group.values], group.offsets)
            order = random.permutation(len(group)).astype(np.int32)
            updates += [(group, rows, shape) for rows in np.array_split(order, count)]
        return [updates[index] for index in random.permutation(len(updates))]


@dataclass(frozen=True)
class DataLoader:
    """`loader[n]` is batch n, in arrays of shape [micro-batches, rows, width].

    Rows of padding, which add nothing to the loss, make the rows divide evenly among the devices.
    """

    source: Ragged
    target: Ragged
    plan: BatchSampler
    devices: int
    micro_batch_tokens: int
    are_alike: bool = True
    """Whether both sides are text, and so share a width. Otherwise each has its own."""
    token_multiple: int = 1
    """A device's micro-batch of text holds a multiple of this many tokens."""

    def __getitem__(self, number: int) -> Batch:
        return self.share(number, range(self.devices))

    def share(self, number: int, places: Sequence[int]) -> Batch:
        """Return the rows of batch `number` that belong to some of the devices.

        `places` has those devices' indices, in ascending order. Only their rows are read from disk.
        """
        update = self.plan[number]
        micro_batches, rows, *widths = self.layout(update.shape)
        grid = np.arange(micro_batches * rows).reshape(micro_batches, self.devices, -1)
        numbers = grid[:, list(places)].ravel()
        local_rows = update.rows.take(numbers[numbers < len(update.rows)])
        row_of_pair = np.repeat(np.arange(len(local_rows)), local_rows.lengths())

        def side(sequences: Ragged, width: int) -> Side:
            flat = lay_out(sequences.take(local_rows.values), row_of_pair, (len(numbers), width))
            return Side(*(x.reshape(micro_batches, -1, *x.shape[1:]) for x in flat))

        return Batch(*map(side, (self.source, self.target), widths))

    def layout(self, shape: Shape) -> Layout:
        """Return the micro-batch count, rows and widths of the arrays for a batch of `shape`."""
        whole = layout_of(shape, self.devices, self.micro_batch_tokens, self.token_multiple)
        return whole if self.are_alike else Layout(*whole[:2], *self._widths[shape])

    @property
    def fill(self) -> float:
        """The share of an epoch's positions that hold real tokens, and not padding."""
        layouts = map(self.layout, self.plan.shapes)
        cells = [layout.micro_batches * layout.rows * sum(layout[2:]) for layout in layouts]
        return (len(self.source.values) + len(self.target.values)) / np.dot(cells, self.plan.counts)

    @property
    def most_tokens(self) -> int:
        """The most tokens in any micro-batch on one device, including padding."""
        layouts = map(self.layout, self.plan.shapes)
        return max(layout.rows // self.devices * layout.width for layout in layouts)

    @cached_property
    def _widths(self) -> dict[Shape, tuple[int, int]]:
        source, target = (self.plan.widest(side.lengths()) for side in (self.source, self.target))
        return {shape: (source[n], target[n]) for n, shape in enumerate(self.plan.shapes)}


def layout_of(
    shape: Shape, devices: int, micro_batch_tokens: int, token_multiple: int = 1
) -> Layout:
    """Divide a batch of `shape` into micro-batches whose rows divide evenly among the devices.

    Returns the layout with the least padding among those that give each device between half and all
    of `micro_batch_tokens`, or as near to that as the batch allows.
    """
    # The fewest rows whose tokens add up to a multiple of `token_multiple`.
    block = token_multiple // math.gcd(token_multiple, shape.width)
    if block * shape.width > micro_batch_tokens:
        block = 1
    share = -(-shape.rows // (devices * block))
    most = min(share, max(1, micro_batch_tokens // (block * shape.width)))
    blocks = min(range(most, most // 2, -1), key=lambda blocks: -share % blocks)
    return Layout(-(-share // blocks), blocks * block * devices, shape.width, shape.width)


def prefetch(make: Callable[[int], T], numbers: Iterable[int], ahead: int = 2) -> Iterator[T]:
    """Yield `make(n)` for each number, computing the next `ahead` results in another thread."""
    with ThreadPoolExecutor(max_workers=1) as worker:
        pending: deque[Future[T]] = deque()
        for number in numbers:
            pending.append(worker.submit(make, number))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def bucket_widths(source: np.ndarray, target: np.ndarray, batch_tokens: float) -> list[int]:
    """Return the ascending widths of the length buckets that minimize padding.

    `source` and `target` are every pair's lengths, and a pair goes to the narrowest bucket that it
    fits. Dynamic programming chooses the widths so that each bucket has enough pairs for one batch.
    """
    longer = _round_up(np.maximum(source, target))
    counts = np.bincount(longer)
    widths = np.flatnonzero(counts)
    pairs = np.cumsum([0, *counts[widths]])
    tokens = np.cumsum([0, *np.bincount(longer, source + target)[widths] / 2])

    # cost[i, j]: the tokens, including padding, of one bucket that merges widths[i:j].
    cost = (pairs[None] - pairs[:, None]) * np.array([0.0, *widths])[None]
    cost[tokens[None] - tokens[:, None] < min(batch_tokens, tokens[-1])] = np.inf
    np.fill_diagonal(cost, 0)  # A bucket may stay unused.

    best, starts = cost[0], []
    for _ in range(min(MOST_BUCKETS, int(tokens[-1] / batch_tokens / _UPDATES_PER_BUCKET)) - 1):
        totals = best[:, None] + cost
        best = totals.min(axis=0)
        starts.append(totals.argmin(axis=0))
    ends = [len(widths)]
    for start in reversed(starts):
        ends.append(start[ends[-1]])
    return sorted({int(widths[end - 1]) for end in ends if end})


def buckets_for_sample(
    source: np.ndarray, target: np.ndarray, share: float, batch_tokens: int, max_length: int
) -> list[Shape]:
    """Return a large corpus's bucket shapes, from the lengths of a random `share` of its pairs.

    This lets the train step compile while the corpus is being encoded. The result is empty if the
    corpus is small, or if no sampled pair is longer than half of `max_length`.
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


def pack(source: np.ndarray, target: np.ndarray, width: int) -> Ragged:
    """Pack pairs into rows of `width` tokens, and return the indices of each row's pairs.

    `source` and `target` are every pair's lengths. A pair's *kind* is its two lengths. One row is
    planned from the counts of the kinds, and that plan is repeated until one of its kinds runs out.
    So the planning time grows with the number of kinds and not with the corpus.
    """
    if (step := _length_step(width)) > 1:
        # Lengths are rounded up to the planning step, but never beyond the row's width.
        width //= step
        source, target = (np.minimum(-(-side // step), width) for side in (source, target))
    kinds = source * (width + 1) + target
    by_kind = np.argsort(kinds, kind="stable").astype(np.int32)
    remaining = np.bincount(kinds, minlength=(width + 1) ** 2).reshape(width + 1, width + 1)
    next_pair = remaining.cumsum().reshape(remaining.shape) - remaining  # Indices into `by_kind`.
    sizes = np.add.outer(np.arange(width + 1), np.arange(width + 1))

    blocks = []
    while remaining.any():
        row = _fill_row(remaining.copy(), sizes)
        repeats = min(remaining[kind] // times for kind, times in Counter(row).items())
        columns = []
        for kind in row:
            columns.append(by_kind[next_pair[kind] : next_pair[kind] + repeats])
            next_pair[kind] += repeats
            remaining[kind] -= repeats
        blocks.append(np.stack(columns, axis=1))
    lengths = np.repeat([block.shape[1] for block in blocks], [len(block) for block in blocks])
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    return Ragged(np.concatenate([block.ravel() for block in blocks]), offsets)


def row_tokens(source: np.ndarray, target: np.ndarray) -> float:
    """Return the mean number of tokens per side in a packed row, given every pair's lengths."""
    rows = pack(source, target, _packing_width(np.maximum(source, target)))
    return float(source.sum() + target.sum()) / 2 / len(rows)


def _fill_row(remaining: np.ndarray, sizes: np.ndarray) -> list[tuple[int, int]]:
    """Choose the (source, target) lengths of the pairs in one packed row.

    The largest pair comes first, then the most common ones, and last the largest that still fits.
    Always taking the largest would use up the short pairs, which later rows need for their gaps.
    """
    typical = np.vdot(remaining, sizes) / remaining.sum()
    row: list[tuple[int, int]] = []
    while remaining.any():
        if row and sizes[-1, -1] >= _LAST_PLACE * typical:
            best = remaining.argmax()
        else:
            best = np.where(remaining > 0, sizes, 0).argmax()
        source, target = divmod(int(best), remaining.shape[1])
        row.append((source, target))
        remaining[source, target] -= 1
        room = np.s_[: remaining.shape[0] - source, : remaining.shape[1] - target]
        remaining, sizes = remaining[room], sizes[room]
    return row


def _packing_width(longer: np.ndarray) -> int:
    """Return a packed row's width: a multiple of 8 that fits any pair, and 3 average pairs.

    `longer` has the length of each pair's longer sentence.
    """
    return 8 * int(np.ceil(max(longer.max(), 3 * longer.mean()) / 8))


def _swap_equals(kinds: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """Return a random permutation that swaps only pairs of equal lengths, so packed rows fit.

    `kinds` has a number for each pair, which identifies its source and target lengths.
    """
    shuffled = random.permutation(len(kinds)).astype(np.int32)
    swapped = np.empty_like(shuffled)
    swapped[np.argsort(kinds, kind="stable")] = shuffled[np.argsort(kinds[shuffled], kind="stable")]
    return swapped


def _round_up(lengths: np.ndarray) -> np.ndarray:
    """Round lengths up to multiples of 8, which accelerators handle without a copy.

    Lengths under 32 are only rounded up to even numbers, which cuDNN needs. Rounding such short
    lengths to multiples of 8 would add too much padding.
    """
    return lengths + -lengths % np.where(
        lengths < 32, 2, 8 * _length_step(int(lengths.max()) // 8 + 1)
    )


def _length_step(width: int) -> int:
    """Return the multiple to which lengths are rounded up when planning rows of `width` tokens.

    Planning takes time quadratic in the number of distinct lengths, so that number is bounded.
    """
    return -(-width // _MOST_DISTINCT_LENGTHS)
