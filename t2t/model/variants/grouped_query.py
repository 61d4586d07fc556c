"""Keys and values that a group of heads shares (Shazeer 2019; Ainslie et al. 2023)."""

import jax.numpy as jnp
from jaxtyping import Array, Float


def repeat_kv(
    shared: Float[Array, "batch kv_heads keys d"], heads: int
) -> Float[Array, "batch heads keys d"]:
    """Repeat each key or value head for its group of neighbouring query heads."""
    return shared if shared.shape[1] == heads else jnp.repeat(shared, heads // shared.shape[1], 1)
