"""The input pipeline: making a data loader, and prefetching its batches to the devices."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import numpy as np
from jax.sharding import Mesh

from t2t.backends import Backend, sharding
from t2t.config import TrainConfig
from t2t.data.batches import BatchSampler, DataLoader, Layout, Shape, prefetch
from t2t.data.sides import Batch, Ragged, Side

# When texts to classify are packed into one sequence, each counts as at least this many tokens.
# That limits the number of labels that one packed sequence needs.
_SHORTEST_LABELED_TEXT = 8


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class JoinedBatch:
    """A `Batch` whose six arrays are joined into one, as each transfer to a device costs time."""

    integers: Any
    """[micro-batches, rows, columns]: the target's three arrays, and then the source's."""
    features: Any
    """The source's feature vectors if it is audio or pictures, or None if it is token ids."""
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
        """Return micro-batch number `index`, split back into the six arrays of a `Batch`."""
        integers, middle = self.integers[index], 3 * self.target_width

        def side_by_side(array: jax.Array, width: int) -> list[jax.Array]:
            return [array[:, first : first + width] for first in range(0, array.shape[1], width)]

        features = [] if self.features is None else [self.features[index]]
        source = Side(*features, *side_by_side(integers[:, middle:], self.source_width))
        return Batch(source, Side(*side_by_side(integers[:, :middle], self.target_width)))


def make_data_loader(
    source: Ragged,
    target: Ragged,
    train: TrainConfig,
    mesh: Mesh,
    micro_batch_tokens: int,
    are_alike: bool = True,
    buckets: Sequence[Shape] = (),
) -> DataLoader:
    """Build a data loader that divides each batch among the devices and into micro-batches.

    `are_alike` says that sources and targets are about equally long, as in translation. `buckets`
    fixes the batch shapes in advance.
    """
    packed = train.batching == "packed"
    lengths = source.lengths(), target.lengths()
    if lengths[1].max() == 1 and not are_alike:
        # Targets of one token are a classifier's labels, since any text has an end token too.
        lengths = lengths[0], np.maximum(lengths[0], _SHORTEST_LABELED_TEXT)
    sampler = BatchSampler(*lengths, train.batch_tokens, packed, train.seed, buckets)
    multiple = Backend.of(mesh).token_multiple
    return DataLoader(source, target, sampler, mesh.size, micro_batch_tokens, are_alike, multiple)


def device_batches(batches: DataLoader, numbers: range, mesh: Mesh) -> Iterator[JoinedBatch]:
    """Yield the batches with indices `numbers` on the devices, prefetching while a step runs."""
    device_indices = sharding.local_device_indices(mesh)

    def make(number: int) -> JoinedBatch:
        batch = JoinedBatch.of(batches.share(number, device_indices))
        return sharding.from_process_local(batch, mesh, sharding.MICRO_BATCH_SHARDED)

    return prefetch(make, numbers)
