"""Dropout (section 5.4)."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float


def dropout(
    x: Float[Array, "*shape"], rate: float, rngs: nnx.Rngs | None
) -> Float[Array, "*shape"]:
    """Zero a share `rate` of `x` and scale up the rest. Without `rngs`, return `x` as it is."""
    if rngs is None or rate == 0:
        return x
    keep = jax.random.bernoulli(rngs.dropout(), 1 - rate, x.shape)
    scaled = x.astype(jnp.float32) * (1 / (1 - rate))  # bf16 would round the factor.
    return jnp.where(keep, scaled, 0).astype(x.dtype)
