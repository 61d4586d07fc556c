"""The data loader, which turns the sampler's batches into arrays for the devices."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from t2t.data.sampler import BatchSampler, Shape
from t2t.data.sides import Batch, Ragged, Side, lay_out

T = TypeVar("T")


class Layout(NamedTuple):
    micro_batches: int
    rows: int
    source_width: int
    target_width: int

    @property
    def width(self) -> int:
        return max(self.source_width, self.target_width)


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
        """The rows of batch `number` for the devices whose ascending indices are `places`.

        Only those rows' tokens are read from disk.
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
    """Divide a batch of `shape` into micro-batches, with rows that the devices share evenly.

    It picks the layout with the least padding, among micro-batches of at least half of
    `micro_batch_tokens`.
    """
    block = token_multiple // math.gcd(token_multiple, shape.width)  # Rows come in such blocks.
    if block * shape.width > micro_batch_tokens:
        block = 1
    share = -(-shape.rows // (devices * block))
    most = min(share, max(1, micro_batch_tokens // (block * shape.width)))
    blocks = min(range(most, most // 2, -1), key=lambda blocks: -share % blocks)
    return Layout(-(-share // blocks), blocks * block * devices, shape.width, shape.width)


def prefetch(make: Callable[[int], T], numbers: Iterable[int], ahead: int = 2) -> Iterator[T]:
    """`map(make, numbers)`, with the next few being made in another thread."""
    with ThreadPoolExecutor(max_workers=1) as worker:
        pending: deque[Future[T]] = deque()
        for number in numbers:
            pending.append(worker.submit(make, number))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
