"""A plan's updates as arrays, cut for the devices at hand."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from t2t.data.plan import Plan, Shape
from t2t.data.sides import Batch, Ragged, Side, lay_out

T = TypeVar("T")
Layout = tuple[int, int, int]  # Micro-batches, rows, width.
LABEL_ROOM = 8  # A labelled text counts as at least so long, which bounds the labels in a row.


@dataclass(frozen=True)
class Batches:
    """`batches[n]` holds update n in arrays of shape [micro-batches, rows, width].

    The rows divide evenly among the devices. Rows of padding, which weigh nothing, fill up.
    """

    source: Ragged
    target: Ragged
    plan: Plan
    devices: int
    micro_batch_tokens: int
    has_labels: bool = False

    def __getitem__(self, number: int) -> Batch:
        return self.share(number, range(self.devices))

    def share(self, number: int, places: Sequence[int]) -> Batch:
        """The rows of the devices at those ascending places. No other's tokens are read."""
        update = self.plan[number]
        micro_batches, rows, width = self.layout(update.shape)
        grid = np.arange(micro_batches * rows).reshape(micro_batches, self.devices, -1)
        numbers = grid[:, list(places)].ravel()
        own = update.rows.take(numbers[numbers < len(update.rows)])
        row_of_pair = np.repeat(np.arange(len(own)), own.lengths())

        def side(sequences: Ragged, width: int) -> Side:
            flat = lay_out(sequences.take(own.values), row_of_pair, (len(numbers), width))
            return Side(*(array.reshape(micro_batches, -1, width) for array in flat))

        return Batch(
            side(self.source, width), side(self.target, target_width(width, self.has_labels))
        )

    def layout(self, shape: Shape) -> Layout:
        return layout_of(shape, self.devices, self.micro_batch_tokens)

    @property
    def fill(self) -> float:
        """The share of an epoch's cells that real tokens take."""
        layouts = [np.prod(self.layout(shape)) for shape in self.plan.shapes]
        return self.plan.tokens_per_update / np.average(layouts, weights=self.plan.counts)


def target_width(width: int, has_labels: bool) -> int:
    return -(-width // LABEL_ROOM) if has_labels else width


def layout_of(shape: Shape, devices: int, micro_batch_tokens: int) -> Layout:
    """Of the micro-batches that are at least half the largest allowed, the least wasteful."""
    share = -(-shape.rows // devices)
    most = min(share, max(1, micro_batch_tokens // shape.width))
    rows = min(range(most, most // 2, -1), key=lambda rows: -share % rows)
    return -(-share // rows), rows * devices, shape.width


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
