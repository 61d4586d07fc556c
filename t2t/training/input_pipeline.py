"""A batch in the form in which it is sent to the devices.

The input pipeline: making a data loader, and prefetching its batches to the devices.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import numpy as np
from jax.sharding import Mesh

from t2t.backends import devices, sharding
from t2t.config import TrainConfig
from t2t.data.batches import BatchSampler, DataLoader, Layout, Shape, prefetch
from t2t.data.sides import Batch, Ragged, Side


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class JoinedBatch:
    """A `Batch` whose six arrays are joined into one, as each transfer to a device costs time."""

    integers: Any
    """[micro-batches, rows, columns]: the target's three arrays, and then the source's."""
    features: Any
    """The source's values if they are vectors, and not token ids. Otherwise None."""
    source_width: int = field(metadata={"static": True})
    target_width: int = field(metadata={"static": True})

    @classmethod
    def of(cls, batch: Batch) -> Self:
        source, target = batch
        features = source.values if source.values.ndim > source.segments.ndim else None
        arrays = [*target, *(source if features is None else source[1:])]
        widths = source.segments.shape[-1], target.segments.shape[-1]
        return cls(np.concatenate(arrays, axis=-1), features, *widths)

    @property
    def layout(self) -> Layout:
        micro_batches, rows, _ = self.integers.shape
        return Layout(micro_batches, rows, self.source_width, self.target_width)

    def micro_batch(self, index: jax.Array | int) -> Batch:
        integers, middle = self.integers[index], 3 * self.target_width

        def side_by_side(array: jax.Array, width: int) -> list[jax.Array]:
            return [array[:, first : first + width] for first in range(0, array.shape[1], width)]

        features = [] if self.features is None else [self.features[index]]
        source = Side(*features, *side_by_side(integers[:, middle:], self.source_width))
        return Batch(source, Side(*side_by_side(integers[:, :middle], self.target_width)))


_LABEL_ROOM = 8  # A labelled text counts as at least so long, which bounds the labels in a row.


def make_data_loader(
    source: Ragged,
    target: Ragged,
    train: TrainConfig,
    mesh: Mesh,
    micro_batch_tokens: int,
    are_alike: bool = True,
    buckets: Sequence[Shape] = (),
) -> DataLoader:
    packed = train.batching == "packed"
    lengths = source.lengths(), target.lengths()
    if lengths[1].max() == 1 and not are_alike:
        # Only labels are that short, since text has an end token too.
        lengths = lengths[0], np.maximum(lengths[0], _LABEL_ROOM)
    plan = BatchSampler(*lengths, train.batch_tokens, packed, train.seed, buckets)
    return DataLoader(
        source, target, plan, mesh.size, micro_batch_tokens, are_alike, token_multiple(mesh)
    )


def token_multiple(mesh: Mesh) -> int:
    """What a micro-batch's tokens should be a multiple of, so that XLA need not pad them."""
    return 1 if devices.is_cpu(mesh) else 8


def device_batches(batches: DataLoader, numbers: range, mesh: Mesh) -> Iterator[JoinedBatch]:
    """Yield those batches on the devices. The next one is built and sent while the step runs."""
    device_indices = sharding.local_device_indices(mesh)

    def make(number: int) -> JoinedBatch:
        batch = JoinedBatch.of(batches.share(number, device_indices))
        return sharding.from_process_local(batch, mesh, sharding.MICRO_BATCH_SHARDED)

    return prefetch(make, numbers)
