"""Positions as rotations of queries and keys (Su et al. 2021)."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from t2t.config import ModelConfig
from t2t.model.attention import Attend


class RotaryPositions(nnx.Module):
    """Turns the plane of a head's elements i and i + d_k / 2 by pos / 10000^(2i / d_k).

    The product of a query and a key then depends on their distance, and not on their places.
    """

    def __init__(self, config: ModelConfig) -> None:
        self.d_k = config.head_widths[0]

    def __call__(
        self, attend: Attend, queries: Int[Array, "batch queries"], keys: Int[Array, "#batch keys"]
    ) -> Attend:
        """`attend`, between these positions."""
        of_queries, of_keys = self._turns(queries), self._turns(keys)

        def turned(q: Array, k: Array, v: Array, **options: Any) -> Array:
            return attend(_rotate(q, *of_queries), _rotate(k, *of_keys), v, **options)

        return turned

    def _turns(self, positions: Int[Array, "batch length"]) -> tuple[Array, Array]:
        speeds = np.float32(10_000 ** -(np.arange(0, self.d_k, 2) / self.d_k))
        angles = positions[:, None, :, None] * speeds[None, None, None]
        # Without the barrier, XLA computes them anew for every head of every layer.
        return jax.lax.optimization_barrier((jnp.cos(angles), jnp.sin(angles)))


def _rotate(
    x: Float[Array, "batch heads length d_k"], cos: Array, sin: Array
) -> Float[Array, "batch heads length d_k"]:
    first, second = jnp.split(x, 2, axis=-1)
    turned = jnp.concatenate([first * cos - second * sin, first * sin + second * cos], axis=-1)
    return turned.astype(x.dtype)
