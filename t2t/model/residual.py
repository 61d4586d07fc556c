"""Add & Norm: what surrounds every sub-layer (section 3.1)."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from t2t.config import ModelConfig
from t2t.model.dropout import dropout


class LayerNorm(nnx.Module):
    """Normalize each vector to mean 0 and variance 1, then apply a learned scale and bias.

    It computes in fp32, and returns the dtype that it was given.
    """

    def __init__(self, config: ModelConfig) -> None:
        self.scale = nnx.Param(jnp.ones(config.d_model, jnp.float32))
        self.bias = nnx.Param(jnp.zeros(config.d_model, jnp.float32))
        self.epsilon = config.norm_epsilon

    def __call__(
        self, x: Float[Array, "batch length d_model"]
    ) -> Float[Array, "batch length d_model"]:
        centred = x - x.mean(-1, keepdims=True, dtype=jnp.float32)
        variance = jnp.square(centred).mean(-1, keepdims=True)
        normal = centred * jax.lax.rsqrt(variance + self.epsilon)
        return (normal * self.scale[None, None] + self.bias[None, None]).astype(x.dtype)


class Residual(nnx.Module):
    """LayerNorm(x + Dropout(Sublayer(x))), or with pre-norm x + Dropout(Sublayer(LayerNorm(x)))."""

    def __init__(self, config: ModelConfig, norm: nnx.Module) -> None:
        self.norm: Any = norm
        self.pre_norm = config.norm == "pre"
        self.dropout_rate = config.dropout

    def __call__(
        self,
        x: Float[Array, "batch length d_model"],
        sublayer: Callable[[Array], Array],
        rngs: nnx.Rngs | None,
    ) -> Float[Array, "batch length d_model"]:
        if self.pre_norm:
            return x + dropout(sublayer(self.norm(x)), self.dropout_rate, rngs)
        return self.norm(x + dropout(sublayer(x), self.dropout_rate, rngs))
