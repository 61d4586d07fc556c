"""One update, over any number of devices and micro-batches."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh
from jaxtyping import Array, PRNGKeyArray

from t2t.blueprint import Blueprint, Parameters
from t2t.data.sides import Batch
from t2t.devices import DATA_AXIS, MICRO_BATCH_ROWS, WHOLE, matmul_precision, on_each
from t2t.kernels.random import cheap_key
from t2t.model import Transformer
from t2t.training.loss import Sums

# Sums over a micro-batch, of which "loss" is minimised, and the count to divide them by.
Objective = Callable[[Transformer, Batch, PRNGKeyArray], tuple[Sums, Array]]


class State(NamedTuple):
    parameters: Parameters
    optimizer: optax.OptState


def make_step(
    blueprint: Blueprint,
    objective: Objective,
    optimizer: optax.GradientTransformation,
    mesh: Mesh,
    seed: int,
) -> Callable[[State, Batch, int], tuple[State, dict[str, Array]]]:
    """The compiled `step(state, batch, number)`, which uses up `state`.

    Gradients are summed and divided once, by the count of the whole update. So neither padding,
    nor accumulation, nor the number of devices can change the result.
    """

    @partial(jax.grad, has_aux=True)
    def gradients_of(parameters: Parameters, batch: Batch, key: PRNGKeyArray) -> Any:
        sums, count = objective(blueprint.build(parameters), batch, cheap_key(key))
        return sums["loss"], (sums, count)

    @partial(jax.jit, donate_argnames="state")
    def step(state: State, batch: Batch, number: int) -> tuple[State, dict[str, Array]]:
        key = jax.random.fold_in(jax.random.key(seed), number)
        with matmul_precision(blueprint.dtype):
            gradients, (sums, count) = total(gradients_of, mesh, state.parameters, batch, key)
        gradients = jax.tree.map(lambda gradient: gradient / count, gradients)
        with jax.named_scope("optimizer"):
            updates, moments = optimizer.update(gradients, state.optimizer, state.parameters)
            state = State(optax.apply_updates(state.parameters, updates), moments)
        return state, {**sums, "tokens": count, "gradient_norm": optax.tree.norm(gradients)}

    return step


def total(
    function: Callable[[Parameters, Batch, PRNGKeyArray], Any],
    mesh: Mesh,
    parameters: Parameters,
    batch: Batch,
    key: PRNGKeyArray,
) -> Any:
    """The sum of `function` over all micro-batches. Devices talk once, at the end."""

    def on_one_device(parameters: Parameters, batch: Batch, key: PRNGKeyArray) -> Any:
        key = jax.random.fold_in(key, jax.lax.axis_index(DATA_AXIS))

        @jax.jit  # So that the model is traced once, for both of its uses below.
        def of_micro_batch(index: Array) -> Any:
            micro_batch = jax.tree.map(lambda array: array[index], batch)
            return function(parameters, micro_batch, jax.random.fold_in(key, index))

        def accumulate(sums: Any, index: Array) -> tuple[Any, None]:
            return jax.tree.map(jnp.add, sums, of_micro_batch(index)), None

        indices = jnp.arange(len(batch.source.values))
        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(of_micro_batch, indices[0]))
        sums, _ = jax.lax.scan(accumulate, zeros, indices)
        return jax.lax.psum(sums, DATA_AXIS)

    on_all = on_each(on_one_device, mesh, (WHOLE, MICRO_BATCH_ROWS, WHOLE), WHOLE)
    return on_all(parameters, batch, key)
