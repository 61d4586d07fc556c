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
        self,
        config: ModelConfig,
        vocab_size: int,
        start_id: int | None,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
        source_size: int | None = None,
    ) -> None:
        """A `source_size` is that of a source which does not share the vocabulary."""

        def table(rows: int) -> nnx.Param:
            normal = jax.random.normal(rngs.params(), (rows, config.d_model), jnp.float32)
            return nnx.Param(normal * config.d_model**-0.5)

        self.target = table(vocab_size)
        if source_size is None and config.embeddings in ("target", "separate"):
            source_size = vocab_size
        self.source = table(source_size) if source_size else None
        self.output = table(vocab_size) if config.embeddings in ("inputs", "separate") else None
        self.positions = table(config.max_positions) if config.positions == "learned" else None
        self.bias = nnx.Param(jnp.zeros(vocab_size, jnp.float32)) if config.output_bias else None
        self.config = config
        self.start_id = start_id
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
        """Each position, all below `span`, gets the token before it; the first, the start."""
        table = self.target[...]
        start = 0 if self.start_id is None else table[self.start_id][None, None]
        vectors = jnp.where(positions[:, :, None] == 0, start, table[previous_tokens])
        return self._add_positions(vectors, positions, span, rngs)

    @property
    def output_table(self) -> Float[Array, "vocabulary d_model"]:
        return (self.target if self.output is None else self.output)[...]

    def output_layer(
        self, hidden: Float[Array, "*batch d_model"]
    ) -> tuple[Float[Array, "*batch width"], Float[Array, "vocabulary width"]]:
        """The two factors of the logits. A bias is one more column, which meets a column of 1s."""
        table = self.output_table
        if self.config.scale_logits:
            hidden = hidden.astype(jnp.float32) * self.config.d_model**-0.5
        if self.bias is not None:
            hidden = jnp.concatenate([hidden, jnp.ones_like(hidden[..., :1])], axis=-1)
            table = jnp.concatenate([table, self.bias[:, None]], axis=-1)
        return hidden.astype(self.dtype), table

    def logits(self, hidden: Float[Array, "*batch d_model"]) -> Float[Array, "*batch vocabulary"]:
        hidden, table = self.output_layer(hidden)
        return jnp.einsum(
            "...d,vd->...v", hidden, table.astype(self.dtype), preferred_element_type=jnp.float32
        )

    def _add_positions(
        self,
        vectors: Float[Array, "batch length d_model"],
        positions: Int[Array, "batch length"],
        span: int,
        rngs: nnx.Rngs | None,
    ) -> Float[Array, "batch length d_model"]:
        config = self.config
        scale = config.d_model**0.5 if config.scale_embeddings else 1
        vectors *= scale
        if config.positions == "sinusoidal":
            vectors += jnp.asarray(sinusoids(span, config.d_model), jnp.float32)[positions]
        elif self.positions is not None:
            vectors += self.positions[...][positions] * scale
        return dropout(vectors, config.dropout, rngs).astype(self.dtype)
