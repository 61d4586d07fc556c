"""How one update is spread over the devices: gradient accumulation, data parallelism and FSDP.

One step serves any number of devices. Each device scans over its micro-batches and sums their
gradients, and one all-reduce then joins the devices. To make that all-reduce and the optimizer
cheap, the train state holds a model's hundreds of tensors as a dozen stacks.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, PRNGKeyArray, PyTree

from t2t.backends import sharding
from t2t.backends.sharding import DATA_AXIS, MICRO_BATCH_SHARDED, REPLICATED, Tree
from t2t.data.sides import Batch
from t2t.parameters import Parameters
from t2t.training.input_pipeline import JoinedBatch

Stacks = dict[str, Any]
"""Arrays of shape [tensors, ...], each under a name such as "encoder.512x2048.weight"."""
LossFn = Callable[[Parameters, PyTree, Batch, PRNGKeyArray], tuple[Array, PyTree]]
"""`loss_fn(parameters, frozen, micro_batch, key)` returns the loss, and other sums to report."""


class Stacking:
    """Groups tensors into stacked arrays, by their shape, their kind and their part of the model.

    Every array costs an accelerator a kernel launch for each operation on it, and costs the host
    time in every dispatch. The model and the checkpoints still see the tensors one by one.

    The encoder and the decoder have separate stacks, so that the decoder's gradients can be
    all-reduced while the encoder's are still being computed.

    A tensor of more than `largest` elements gets a stack to itself, so it need not be copied.
    """

    def __init__(
        self, shapes: Mapping[str, jax.ShapeDtypeStruct], largest: float = math.inf
    ) -> None:
        members = defaultdict(list)
        for name, tensor in sorted(shapes.items()):
            part, size = name.partition(".")[0], "x".join(map(str, tensor.shape))
            kind = "weight" if is_projection(name) else "other"
            members[name if tensor.size > largest else f"{part}.{size}.{kind}"].append(name)
        self.shapes = dict(shapes)
        self.members: dict[str, list[str]] = dict(members)

    def stack(self, tensors: Parameters) -> Stacks:
        """Stack each group of named tensors into one array. NumPy arrays stay in host memory."""
        is_on_host = all(isinstance(tensor, np.ndarray) for tensor in tensors.values())
        stack = np.stack if is_on_host else jnp.stack
        return {key: stack([tensors[n] for n in names]) for key, names in self.members.items()}

    def unstack(self, stacks: Stacks) -> Parameters:
        """Split stacked arrays back into named tensors. NumPy stacks give views, not copies."""
        return {
            name: stacks[key][index]
            for key, names in self.members.items()
            for index, name in enumerate(names)
        }


def is_projection(name: str) -> bool:
    """Return whether `name` names a linear layer's weight matrix, or a stack of such matrices."""
    return name.endswith(".weight")


@dataclass(frozen=True)
class DataParallel:
    """Data parallelism, in which each device takes some rows of the batch.

    With `shard` (FSDP), each device also stores only a part of each matrix.
    """

    mesh: Mesh
    stacking: Stacking
    shard: bool

    def sum_gradients(
        self, loss_fn: LossFn, stacks: Stacks, frozen: PyTree, batch: JoinedBatch, key: PRNGKeyArray
    ) -> tuple[Stacks, PyTree]:
        """Return the gradient and auxiliary results of `loss_fn`, summed over the whole batch."""
        stack_specs = sharding.fsdp_specs(stacks, self.mesh, self.shard, stacked=True)
        specs = sharding.fsdp_specs((self.stacking.shapes, frozen), self.mesh, self.shard)

        def on_one_device(
            stacks: Stacks, frozen: PyTree, *batch_and_key: PyTree
        ) -> tuple[Stacks, PyTree]:
            def loss_of_shards(shards: Parameters, *arguments: PyTree) -> tuple[Array, PyTree]:
                return loss_fn(*jax.tree.map(_all_gather, (shards, frozen), specs), *arguments)

            gradient_fn = jax.grad(loss_of_shards, has_aux=True)
            gradient_fn = partial(gradient_fn, self.stacking.unstack(stacks))
            gradients, sums = accumulate(gradient_fn, *batch_and_key)
            with jax.named_scope("all_reduce"):  # Without FSDP, devices communicate only here.
                gradients = self.stacking.stack(gradients)
                replicated = {
                    name: stack
                    for name, stack in gradients.items()
                    if stack_specs[name] == REPLICATED
                }
                replicated, sums = jax.lax.psum((replicated, sums), DATA_AXIS)
            return gradients | replicated, sums

        in_specs = stack_specs, specs[1], MICRO_BATCH_SHARDED, REPLICATED
        out_specs = stack_specs, REPLICATED
        on_all_devices = sharding.shard_map(on_one_device, self.mesh, in_specs, out_specs)
        return on_all_devices(stacks, frozen, batch, key)

    def constrain_sharding(self, state: Tree) -> Tree:
        """Shard the updated `state` like the input state, so it reuses the donated buffers."""
        specs = sharding.fsdp_specs(state, self.mesh, self.shard, stacked=True)
        return sharding.with_sharding_constraint(specs, state, self.mesh)


def accumulate(
    function: Callable[[Batch, PRNGKeyArray], Tree], batch: JoinedBatch, key: PRNGKeyArray
) -> Tree:
    """Sum `function` over one device's micro-batches, with a different random key for each."""
    key = jax.random.fold_in(key, jax.lax.axis_index(DATA_AXIS))

    @jax.jit  # With jit, the model is traced once for both `eval_shape` and `scan` below.
    def of_micro_batch(index: Array) -> Tree:
        return function(batch.micro_batch(index), jax.random.fold_in(key, index))

    def add(sums: Tree, index: Array) -> tuple[Tree, None]:
        return jax.tree.map(jnp.add, sums, of_micro_batch(index)), None

    indices = jnp.arange(batch.layout.micro_batches)
    if len(indices) == 1:
        return of_micro_batch(0)
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(of_micro_batch, indices[0]))
    return jax.lax.scan(add, zeros, indices)[0]


def _all_gather(shard: Array, spec: PartitionSpec) -> Array:
    """All-gather a sharded parameter. The backward pass sums its gradient and shards it again."""
    if spec == REPLICATED:
        return shard
    return jax.lax.all_gather(shard, DATA_AXIS, axis=len(spec) - 1, tiled=True)
