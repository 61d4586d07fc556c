"""The position-wise feed-forward network (section 3.3)."""

from collections.abc import Callable
from functools import partial

from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from t2t.config import ModelConfig
from t2t.model.dropout import dropout
from t2t.model.linear import Linear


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
