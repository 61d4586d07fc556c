"""One update, over any number of devices and micro-batches."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, PRNGKeyArray

from t2t.build import ModelSpec
from t2t.data.sides import Batch
from t2t.distributed.devices import DATA_AXIS, matmul_precision
from t2t.distributed.sharding import (
    MICRO_BATCH_SHARDED,
    REPLICATED,
    fsdp_specs,
    shard_map,
    with_sharding_constraint,
)
from t2t.kernels.dropout_rng import fast_dropout_key
from t2t.parameters import Parameters
from t2t.training.joined_batch import JoinedBatch
from t2t.training.loss import LossSums
from t2t.training.stacking import Stacking, Stacks

# From a model, a micro-batch, a key and any `teacher=`: sums, of which "loss" is minimised, and
# the count to divide them by.
Objective = Callable[..., tuple[LossSums, Array]]


class TrainState(NamedTuple):
    """What training changes. On the devices its tensors are stacked; in a checkpoint, named."""

    parameters: Parameters
    """Those that are trained."""
    optimizer: optax.OptState


class FrozenParams(NamedTuple):
    """Weights that a step only reads. They are arguments, or they would be compiled into it."""

    frozen: Parameters
    teacher: Parameters


_NOTHING = FrozenParams({}, {})


def make_train_step(
    model_spec: ModelSpec,
    stacking: Stacking,
    objective: Objective,
    optimizer: optax.GradientTransformation,
    mesh: Mesh,
    seed: int,
    shard: bool = False,
    teacher: ModelSpec | None = None,
) -> jax.stages.Wrapped:
    """The compiled `step(state, batch, number, fixed)`, which uses up `state`.

    Gradients are summed and divided once, by the count of the whole update. So neither padding,
    nor accumulation, nor the number of devices can change the result.
    """
    stack_shapes = jax.eval_shape(stacking.stack, stacking.shapes)
    stack_specs = fsdp_specs(stack_shapes, mesh, shard, stacked=True)

    def on_one_device(specs: Any, stacks: Stacks, fixed: FrozenParams, *data: Any) -> Any:
        @partial(jax.grad, has_aux=True)
        def gradients_of(parameters: Parameters, batch: Batch, key: PRNGKeyArray) -> Any:
            trained, (frozen, theirs) = jax.tree.map(_gather, (parameters, fixed), specs)
            model = model_spec.build(trained | frozen)
            others = {"teacher": teacher.build(theirs)} if teacher else {}
            sums, count = objective(model, batch, fast_dropout_key(key), **others)
            return sums["loss"], (sums, count)

        gradients, others = accumulate(partial(gradients_of, stacking.unstack(stacks)), *data)
        with jax.named_scope("all_reduce"):  # Replicated devices talk only here.
            gradients = stacking.stack(gradients)
            whole = {
                key: stack for key, stack in gradients.items() if stack_specs[key] == REPLICATED
            }
            whole, others = jax.lax.psum((whole, others), DATA_AXIS)
        return gradients | whole, others

    @partial(jax.jit, donate_argnames="state")
    def step(
        state: TrainState, batch: JoinedBatch, number: int, fixed: FrozenParams = _NOTHING
    ) -> Any:
        specs = fsdp_specs((stacking.shapes, fixed), mesh, shard)
        inputs, outputs = (
            (stack_specs, specs[1], MICRO_BATCH_SHARDED, REPLICATED),
            (stack_specs, REPLICATED),
        )
        on_all = shard_map(partial(on_one_device, specs), mesh, inputs, outputs)
        key = jax.random.fold_in(jax.random.key(seed), number)
        with matmul_precision(model_spec.dtype):
            gradients, (sums, count) = on_all(state.parameters, fixed, batch, key)
        with jax.named_scope("optimizer"):
            gradients = jax.tree.map(lambda gradient: gradient / count, gradients)
            updates, moments = optimizer.update(gradients, state.optimizer, state.parameters)
            state = TrainState(optax.apply_updates(state.parameters, updates), moments)
            results = {**sums, "tokens": count, "gradient_norm": optax.tree.norm(gradients)}
        return with_sharding_constraint(
            fsdp_specs(state, mesh, shard, stacked=True), state, mesh
        ), results

    return step


def accumulate(
    function: Callable[[Batch, PRNGKeyArray], Any], batch: JoinedBatch, key: PRNGKeyArray
) -> Any:
    """The sum of `function` over one device's micro-batches."""
    key = jax.random.fold_in(key, jax.lax.axis_index(DATA_AXIS))

    @jax.jit  # So that the model is traced once, for both of its uses below.
    def of_micro_batch(index: Array) -> Any:
        return function(batch.micro_batch(index), jax.random.fold_in(key, index))

    def add(sums: Any, index: Array) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, sums, of_micro_batch(index)), None

    indices = jnp.arange(batch.layout.micro_batches)
    if len(indices) == 1:
        return of_micro_batch(0)
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(of_micro_batch, indices[0]))
    return jax.lax.scan(add, zeros, indices)[0]


def _gather(share: Array, spec: PartitionSpec) -> Array:
    """A whole parameter. Its gradient is summed over the devices, and each keeps its own share."""
    if spec == REPLICATED:
        return share
    return jax.lax.all_gather(share, DATA_AXIS, axis=len(spec) - 1, tiled=True)
