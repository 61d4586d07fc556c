"""A classifier's output layer. A class is a target of one token, so translation's loss applies."""

import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int


class ClassHead(nnx.Module):
    """A linear layer that starts at zero, so that every class is equally likely at first."""

    input_only_id = None  # Every class can be predicted.

    def __init__(self, d_model: int, classes: int, dtype: DTypeLike) -> None:
        self.classes = nnx.Param(jnp.zeros((classes, d_model), jnp.float32))
        self.bias = nnx.Param(jnp.zeros(classes, jnp.float32))
        self.dtype = dtype

    def logit_factors(
        self, hidden: Float[Array, "*batch d_model"]
    ) -> tuple[Float[Array, "*batch width"], Float[Array, "classes width"]]:
        """The two factors of the logits, as `Embeddings` gives them."""
        hidden = jnp.concatenate([hidden, jnp.ones_like(hidden[..., :1])], axis=-1)
        return hidden.astype(self.dtype), jnp.column_stack([self.classes[...], self.bias[...]])

    def logits(self, hidden: Float[Array, "*batch d_model"]) -> Float[Array, "*batch classes"]:
        hidden, table = self.logit_factors(hidden)
        return hidden.astype(jnp.float32) @ table.T

    def output_rows(self, labels: Int[Array, "*batch"]) -> Int[Array, "*batch"]:
        return labels
