"""Equation 1 for a CPU, with its gradient written out.

That passes over the scores half as often, and has no product with a transposed left side.
"""

import jax
import jax.numpy as jnp
from jax.lax import optimization_barrier
from jaxtyping import Array, Bool, Float


@jax.custom_vjp
def cpu_attention(
    queries: Float[Array, "batch heads queries d_k"],
    keys: Float[Array, "batch heads keys d_k"],
    values: Float[Array, "batch heads keys d_v"],
    mask: Bool[Array, "batch queries keys"],
) -> Float[Array, "batch heads queries d_v"]:
    """Equation 1 without dropout. It agrees with the plain code at every real token."""
    return _forward(queries, keys, values, mask)[0]


def _forward(
    queries: Array, keys: Array, values: Array, mask: Array
) -> tuple[Array, tuple[Array, ...]]:
    queries = queries * queries.shape[-1] ** -0.5
    scores = jnp.where(mask[:, None], jnp.einsum("bhqd,bhkd->bhqk", queries, keys), -1e30)
    weights = optimization_barrier(jax.nn.softmax(scores))
    heads = weights @ values
    return heads, (queries, keys, values, weights, heads)


def _backward(kept: tuple[Array, ...], of_heads: Array) -> tuple[Array | None, ...]:
    queries, keys, values, weights, heads = kept
    of_weights = jnp.einsum("bhqd,bhkd->bhqk", of_heads, values)
    # This equals the mean of `of_weights` under `weights`.
    mean = (of_heads * heads).sum(axis=-1, keepdims=True)
    of_scores = optimization_barrier(weights * (of_weights - mean))
    of_queries = of_scores @ keys * queries.shape[-1] ** -0.5
    return of_queries, _by_key(of_scores, queries), _by_key(weights, of_heads), None


def _by_key(scores: Array, rows: Array) -> Array:
    """Compute scores^T @ rows as (rows^T @ scores)^T, which does not transpose the scores."""
    return optimization_barrier(optimization_barrier(rows.mT) @ scores).mT


cpu_attention.defvjp(_forward, _backward)
