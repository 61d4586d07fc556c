"""Batches for a config and a mesh, on their way to the devices."""

from collections.abc import Iterator

from jax.sharding import Mesh

from t2t import devices
from t2t.config import Config
from t2t.data.batches import Batches, prefetch
from t2t.data.plan import Plan
from t2t.data.sides import Batch, Ragged


def make_batches(
    source: Ragged, target: Ragged, config: Config, mesh: Mesh, packed: bool
) -> Batches:
    train = config.train
    plan = Plan(source.lengths(), target.lengths(), train.batch_tokens, packed, train.seed)
    at_once = train.micro_batch_tokens or devices.micro_batch_tokens(mesh, config.model.d_model)
    return Batches(source, target, plan, mesh.size, at_once)


def feed(batches: Batches, numbers: range, mesh: Mesh) -> Iterator[Batch]:
    """The batches of those numbers. The next is built and sent while the step runs."""
    return prefetch(lambda n: devices.place(batches[n], mesh, devices.MICRO_BATCH_ROWS), numbers)
