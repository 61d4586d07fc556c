"""A plan's updates as arrays, cut for the devices at hand."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from t2t.data.plan import Plan, Shape
from t2t.data.sides import Batch, Ragged, Side, lay_out

T = TypeVar("T")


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

    def __getitem__(self, number: int) -> Batch:
        update = self.plan[number]
        micro_batches, rows, width = self.layout(update.shape)
        row_of_pair = np.repeat(np.arange(len(update.rows)), update.rows.lengths())

        def side(sequences: Ragged) -> Side:
            chosen = sequences.take(update.rows.values)
            flat = lay_out(chosen, row_of_pair, (micro_batches * rows, width))
            return Side(*(array.reshape(micro_batches, rows, width) for array in flat))

        return Batch(side(self.source), side(self.target))

    def layout(self, shape: Shape) -> tuple[int, int, int]:
        """Of the micro-batches that are at least half the largest allowed, the least wasteful."""
        share = -(-shape.rows // self.devices)
        most = min(share, max(1, self.micro_batch_tokens // shape.width))
        rows = min(range(most, most // 2, -1), key=lambda rows: -share % rows)
        return -(-share // rows), rows * self.devices, shape.width

    @property
    def fill(self) -> float:
        """The share of an epoch's cells that real tokens take."""
        layouts = [np.prod(self.layout(shape)) for shape in self.plan.shapes]
        return self.plan.tokens_per_update / np.average(layouts, weights=self.plan.counts)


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
