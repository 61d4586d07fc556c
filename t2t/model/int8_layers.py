"""Flax layers that compute as an int8 model decodes, from fp32 weights that can be trained.

Both factors of a product are rounded. The gradient is that of the product without rounding: the
straight-through estimator of quantization-aware training.
"""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from t2t.backends.decoding_kernels import Kernels
from t2t.model import Transformer
from t2t.model.embeddings import Embeddings
from t2t.model.layers import Linear


class Int8Linear(Linear):
    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        y = _rounded_product(x, self.weight[...].T)
        return (y if self.bias is None else y + jnp.broadcast_to(self.bias[...], y.shape)).astype(
            self.dtype
        )


class Int8Embeddings(Embeddings):
    def logits(self, hidden: Float[Array, "*batch d_model"]) -> Float[Array, "*batch vocabulary"]:
        if self.config.scale_logits:
            hidden = hidden.astype(jnp.float32) * self.config.d_model**-0.5
        logits = _rounded_product(hidden, self.output_table)
        if self.bias is not None:
            logits += jnp.broadcast_to(self.bias[...], logits.shape)
        return self._without_input_only(logits)


def round_linear_layers(model: Transformer) -> None:
    for _, module in nnx.iter_modules(model):
        if type(module) is Linear:
            module.__class__ = Int8Linear


def round_output_layer(model: Transformer) -> None:
    model.embeddings.__class__ = Int8Embeddings


def _rounded_product(
    x: Float[Array, "*batch inputs"], weight: Float[Array, "outputs inputs"]
) -> Float[Array, "*batch outputs"]:
    rows = x.reshape(-1, x.shape[-1]).astype(jnp.float32)
    fixed_rows, fixed_weight = jax.lax.stop_gradient((rows, weight))
    largest = jnp.abs(fixed_weight).max(axis=1)
    scales = jnp.where(largest == 0, 1, largest / 127)
    integers = jnp.round(fixed_weight / scales[:, None]).astype(jnp.int8)
    exact = rows @ weight.T
    y = Kernels().int8_product(fixed_rows, integers, scales) + (
        exact - jax.lax.stop_gradient(exact)
    )
    return y.reshape(*x.shape[:-1], -1)
