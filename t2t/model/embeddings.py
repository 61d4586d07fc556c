"""From tokens to vectors and back: embeddings (section 3.4) and positions (section 3.5)."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from t2t.config import ModelConfig
from t2t.model.dropout import dropout


def sinusoids(length: int, d_model: int) -> Float[np.ndarray, "length d_model"]:
    """PE(pos, 2i) = sin(pos / 10000^(2i / d_model)), and PE(pos, 2i + 1) is its cosine."""
    angles = np.arange(length)[:, None] / 10_000 ** (np.arange(0, d_model, 2) / d_model)
    return np.stack([np.sin(angles), np.cos(angles)], axis=-1).reshape(length, d_model)


class Embeddings(nnx.Module):
    """The model's two input layers and its output layer. In the paper they share one table."""

    def __init__(
        self, config: ModelConfig, vocab_size: int, dtype: DTypeLike, rngs: nnx.Rngs
    ) -> None:
        def table(rows: int) -> nnx.Param:
            normal = jax.random.normal(rngs.params(), (rows, config.d_model), jnp.float32)
            return nnx.Param(normal * config.d_model**-0.5)

        self.target = table(vocab_size)
        self.source = table(vocab_size) if config.embeddings != "shared" else None
        self.output = table(vocab_size) if config.embeddings == "separate" else None
        self.positions = table(config.max_positions) if config.positions == "learned" else None
        self.d_model = config.d_model
        self.dropout_rate = config.dropout
        self.dtype = dtype

    @jax.named_scope("embeddings")
    def embed_source(
        self,
        tokens: Int[Array, "batch length"],
        positions: Int[Array, "batch length"],
        rngs: nnx.Rngs | None,
    ) -> Float[Array, "batch length d_model"]:
        table = self.target if self.source is None else self.source
        return self._add_positions(table[...][tokens], positions, tokens.shape[1], rngs)

    @jax.named_scope("embeddings")
    def embed_target(
        self,
        previous_tokens: Int[Array, "batch length"],
        positions: Int[Array, "batch length"],
        span: int,
        rngs: nnx.Rngs | None,
    ) -> Float[Array, "batch length d_model"]:
        """Each position, all below `span`, gets the token before it; the first, a zero vector."""
        vectors = jnp.where(positions[:, :, None] == 0, 0, self.target[...][previous_tokens])
        return self._add_positions(vectors, positions, span, rngs)

    @property
    def output_table(self) -> Float[Array, "vocabulary d_model"]:
        return (self.target if self.output is None else self.output)[...]

    def logits(self, hidden: Float[Array, "*batch d_model"]) -> Float[Array, "*batch vocabulary"]:
        return jnp.einsum(
            "...d,vd->...v",
            hidden.astype(self.dtype),
            self.output_table.astype(self.dtype),
            preferred_element_type=jnp.float32,
        )

    def _add_positions(
        self,
        vectors: Float[Array, "batch length d_model"],
        positions: Int[Array, "batch length"],
        span: int,
        rngs: nnx.Rngs | None,
    ) -> Float[Array, "batch length d_model"]:
        scale = self.d_model**0.5
        if self.positions is None:
            encodings = jnp.asarray(sinusoids(span, self.d_model), jnp.float32)[positions]
        else:
            encodings = self.positions[...][positions] * scale
        return dropout(vectors * scale + encodings, self.dropout_rate, rngs)
