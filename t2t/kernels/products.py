"""Products with a matrix that is stored as (outputs, inputs), as decoding keeps its weights."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int8

_FEW_ROWS = 8
_as_written = jax.lax.optimization_barrier  # Or XLA folds the transposes back into the product.


@partial(jax.jit, static_argnames="on_cpu")  # Layers of one shape are traced once.
def float_product(
    x: Float[Array, "rows inputs"], weight: Float[Array, "outputs inputs"], on_cpu: bool
) -> Float[Array, "rows outputs"]:
    if on_cpu and len(x) <= _FEW_ROWS:
        # The CPU's routine repacks its right side on every call, so let that be the small one.
        return _as_written(_dot(weight, _as_written(x.T), 0, jnp.float32)).T
    return _dot(x, weight, 1, jnp.float32)


@jax.jit
def int8_product(
    x: Float[Array, "rows inputs"],
    weight: Int8[Array, "outputs inputs"],
    scales: Float[Array, " outputs"],
) -> Float[Array, "rows outputs"]:
    """Each row of `x` is rounded on a scale of its own, so that rows do not affect each other."""
    x = x.astype(jnp.float32)
    own = jnp.maximum(jnp.abs(x).max(axis=1, keepdims=True), 1e-30) / 127
    rounded = jnp.round(x * (1 / own)).astype(jnp.int8)
    return _dot(rounded, weight, 1, jnp.int32).astype(jnp.float32) * own * scales[None]


@jax.jit
def attend_with_few_queries(
    queries: Float[Array, "batch heads queries d_k"],
    keys: Float[Array, "batch heads keys d_k"],
    values: Float[Array, "batch heads keys d_v"],
    mask: Bool[Array, "batch #queries keys"],
    bias: Float[Array, "batch heads #queries keys"] | None = None,
    **no_dropout: Any,
) -> Float[Array, "batch heads queries d_v"]:
    """Equation 1 on a CPU, with the keys on the left of their product."""
    columns = _as_written(queries.swapaxes(2, 3) * queries.shape[3] ** -0.5)
    scores = jnp.einsum("bhkd,bhdq->bhkq", keys, columns, preferred_element_type=jnp.float32)
    scores = _as_written(scores).swapaxes(2, 3)
    scores = jnp.where(mask[:, None], scores if bias is None else scores + bias, -1e30)
    return jnp.einsum("bhqk,bhkd->bhqd", jax.nn.softmax(scores).astype(values.dtype), values)


def _dot(left: Array, right: Array, axis: int, dtype: Any) -> Array:
    return jax.lax.dot_general(left, right, (((1,), (axis,)), ((), ())), None, dtype)
