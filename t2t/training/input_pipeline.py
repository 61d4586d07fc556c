"""The input pipeline: making a data loader, and prefetching its batches to the devices."""

from collections.abc import Iterator, Sequence

import numpy as np
from jax.sharding import Mesh

from t2t.backends import devices, sharding
from t2t.config import TrainConfig
from t2t.data.loader import DataLoader, prefetch
from t2t.data.sampler import BatchSampler, Shape
from t2t.data.sides import Ragged
from t2t.training.joined_batch import JoinedBatch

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
