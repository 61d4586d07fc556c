"""Root mean square normalisation (Zhang and Sennrich 2019)."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from t2t.config import ModelConfig


class RMSNorm(nnx.Module):
    """Layer norm without the centring and the bias."""

    def __init__(self, config: ModelConfig) -> None:
        self.scale = nnx.Param(jnp.ones(config.d_model, jnp.float32))
        self.epsilon = config.norm_epsilon

    def __call__(
        self, x: Float[Array, "batch length d_model"]
    ) -> Float[Array, "batch length d_model"]:
        wide = x.astype(jnp.float32)
        mean_square = jnp.square(wide).mean(-1, keepdims=True)
        normal = wide * jax.lax.rsqrt(mean_square + self.epsilon)
        return (normal * self.scale[None, None]).astype(x.dtype)
