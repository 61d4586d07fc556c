"""The linear map from which attention and the feed-forward networks are built."""

import math

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from t2t.backends.matmul import matmul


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
        # With two axes, XLA needs no transposes.
        rows = x.reshape(-1, x.shape[-1]).astype(self.dtype)
        y = matmul(rows, self.weight[...].astype(self.dtype))
        if self.bias is not None:  # Broadcast before the cast, so its gradient is summed in fp32.
            y += jnp.broadcast_to(self.bias[...], y.shape).astype(self.dtype)
        return y.reshape(*x.shape[:-1], -1)
