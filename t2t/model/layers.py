"""The layers around attention: Add & Norm (section 3.1), the feed-forward network (section 3.3),
the linear layer from which both sub-layers are built, and dropout (section 5.4).
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from t2t.config import ModelConfig
from t2t.model.matmul import DecodingScale, matmul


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
        scaled = normalize(x, self.scale, self.epsilon, center=True)
        return (scaled + self.bias[None, None]).astype(x.dtype)


def normalize(
    x: Float[Array, "batch length d_model"], scale: nnx.Param, epsilon: float, center: bool
) -> Float[Array, "batch length d_model"]:
    """Return scale * (x - mean) / sqrt(variance + epsilon) in fp32. Unless `center`, mean = 0."""
    if isinstance(scale, DecodingScale):
        # Decoding's fast path. It is used only if `checked_kernels` finds it equal to the code
        # below.
        return scale.kernel(x, epsilon, center) * scale[None, None]
    centered = x - x.mean(-1, keepdims=True, dtype=jnp.float32) if center else x.astype(jnp.float32)
    variance = jnp.square(centered).mean(-1, keepdims=True)
    return centered * jax.lax.rsqrt(variance + epsilon) * scale[None, None]


class FeedForward(nnx.Module):
    """max(0, xW_1 + b_1) W_2 + b_2 (equation 2), or another activation, which may be gated."""

    def __init__(
        self,
        config: ModelConfig,
        activation: Callable[[Array], Array],
        dtype: DTypeLike,
        rngs: nnx.Rngs,
    ) -> None:
        projection = partial(Linear, dtype=dtype, rngs=rngs, bias=config.bias)
        self.inner = projection(config.d_model, config.d_ff)
        self.outer = projection(config.d_ff, config.d_model)
        self.gate = projection(config.d_model, config.d_ff) if config.gated else None
        self.activation = activation
        self.dropout_rate = config.activation_dropout

    def __call__(
        self, x: Float[Array, "batch length d_model"], rngs: nnx.Rngs | None = None
    ) -> Float[Array, "batch length d_model"]:
        hidden = self.activation(self.inner(x))
        if self.gate is not None:
            hidden *= self.gate(x)
        return self.outer(dropout(hidden, self.dropout_rate, rngs))


class Linear(nnx.Module):
    """xW + b, computed in `dtype` from fp32 parameters.

    W starts Glorot-uniform. `fan_out`, if given, replaces `outputs` in Glorot's formula.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
        bias: bool = True,
        fan_out: int = 0,
    ) -> None:
        limit = math.sqrt(6 / (inputs + (fan_out or outputs)))
        self.weight = nnx.Param(
            jax.random.uniform(rngs.params(), (inputs, outputs), jnp.float32, -limit, limit)
        )
        self.bias = nnx.Param(jnp.zeros(outputs, jnp.float32)) if bias else None
        self.dtype = dtype

    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        y = matmul(x, self.weight, self.dtype)
        if self.bias is not None:  # Broadcast before the cast, so its gradient is summed in fp32.
            y += jnp.broadcast_to(self.bias[...], y.shape).astype(y.dtype)
        return y.reshape(*x.shape[:-1], -1).astype(self.dtype)


def dropout(
    x: Float[Array, "*shape"], rate: float, rngs: nnx.Rngs | None
) -> Float[Array, "*shape"]:
    """Zero a random fraction `rate` of `x` and scale up the rest. Without `rngs`, do nothing."""
    if rngs is None or rate == 0:
        return x
    keep = jax.random.bernoulli(rngs.dropout(), 1 - rate, x.shape)
    scaled = x.astype(jnp.float32) * (1 / (1 - rate))  # bf16 would round the factor.
    return jnp.where(keep, scaled, 0).astype(x.dtype)
