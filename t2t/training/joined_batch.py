"""A batch in the form in which it is sent to the devices."""

from dataclasses import dataclass, field
from typing import Any, Self

import jax
import numpy as np

from t2t.data.loader import Layout
from t2t.data.sides import Batch, Side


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
