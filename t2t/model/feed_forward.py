"""The position-wise feed-forward network (section 3.3)."""

import jax
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from t2t.config import ModelConfig
from t2t.model.dropout import dropout
from t2t.model.projection import Projection


class FeedForward(nnx.Module):
    """max(0, xW_1 + b_1) W_2 + b_2 (equation 2)."""

    def __init__(self, config: ModelConfig, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.inner = Projection(config.d_model, config.d_ff, dtype, rngs)
        self.outer = Projection(config.d_ff, config.d_model, dtype, rngs)
        self.dropout_rate = config.activation_dropout

    def __call__(
        self, x: Float[Array, "batch length d_model"], rngs: nnx.Rngs | None = None
    ) -> Float[Array, "batch length d_model"]:
        return self.outer(dropout(jax.nn.relu(self.inner(x)), self.dropout_rate, rngs))
