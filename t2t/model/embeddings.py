"""From tokens to vectors and back: embeddings (section 3.4) and positions (section 3.5)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from t2t.config import ModelConfig
from t2t.model.layers import LayerNorm, dropout

NEVER = -1e9  # A logit whose probability is exactly 0.


def sinusoids(positions: Int[Array, "*shape"], d_model: int) -> Float[Array, "*shape d_model"]:
    """PE(pos, 2i) = sin(pos / 10000^(2i / d_model)), and PE(pos, 2i + 1) is its cosine."""
    frequencies = 1 / 10_000 ** (np.arange(d_model) // 2 * 2 / d_model)
    # In fp32 a far position's angle would lose its digits. So angles are counted in 2^32 parts of
    # a turn, in integers that drop whole turns as they overflow. A cosine is a quarter turn ahead.
    parts_a_step = np.rint(frequencies / (2 * np.pi) * 2**32).astype(np.uint32)
    head_start = (np.arange(d_model) % 2 * 2**30).astype(np.uint32)
    parts = positions.reshape(-1, 1).astype(jnp.uint32) * parts_a_step[None] + head_start[None]
    angles = parts.astype(jnp.int32).astype(jnp.float32) * np.float32(2 * np.pi / 2**32)
    return jnp.sin(angles).reshape(*positions.shape, d_model)


class Embeddings(nnx.Module):
    """The source and target embeddings and the output layer. In the paper they share one table."""

    input_only_id: int | None = None
    """A token that is never predicted, and so takes no part in the softmax: Marian's padding."""
    encode_positions: Callable[[Array, int], Array] | None = None
    """Takes the place of `sinusoids`."""

    def __init__(
        self,
        config: ModelConfig,
        vocab_size: int,
        start_id: int | None,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
        source_size: int | None = None,
    ) -> None:
        """`source_size` is the size of the source's vocabulary, if that is not the target's."""

        def table(rows: int) -> nnx.Param:
            normal = jax.random.normal(rngs.params(), (rows, config.d_model), jnp.float32)
            return nnx.Param(normal * config.d_model**-0.5)

        self.target = table(vocab_size)
        if source_size is None and config.embeddings in ("target", "separate"):
            source_size = vocab_size
        self.source = table(source_size) if source_size else None
        self.output = table(vocab_size) if config.embeddings in ("inputs", "separate") else None
        self.positions = table(config.max_positions) if config.positions == "learned" else None
        self.source_positions = table(config.max_positions) if config.separate_positions else None
        self.source_norm = LayerNorm(config) if config.embedding_norm else None
        self.target_norm = LayerNorm(config) if config.embedding_norm else None
        self.bias = nnx.Param(jnp.zeros(vocab_size, jnp.float32)) if config.output_bias else None
        self.vocab_size, self.source_size = vocab_size, source_size or vocab_size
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
        learned = self.positions if self.source_positions is None else self.source_positions
        return self._add_positions(table[...][tokens], positions, learned, self.source_norm, rngs)

    @jax.named_scope("embeddings")
    def embed_target(
        self,
        previous_tokens: Int[Array, "batch length"],
        positions: Int[Array, "batch length"],
        rngs: nnx.Rngs | None,
    ) -> Float[Array, "batch length d_model"]:
        """Embed the target shifted right, so that each position gets the previous token.

        Position 0 gets the embedding of `start_id`, or without one a zero vector.
        """
        table = self.target[...]
        start = 0 if self.start_id is None else table[self.start_id][None, None]
        vectors = jnp.where(positions[:, :, None] == 0, start, table[previous_tokens])
        return self._add_positions(vectors, positions, self.positions, self.target_norm, rngs)

    @property
    def output_table(self) -> Float[Array, "vocabulary d_model"]:
        return (self.target if self.output is None else self.output)[...]

    def logit_factors(
        self, hidden: Float[Array, "*batch d_model"]
    ) -> tuple[Float[Array, "*batch width"], Float[Array, "vocabulary width"]]:
        """The hidden states and the table whose product is the logits, for the chunked loss.

        The table lacks the row of `input_only_id`.
        """
        hidden, table = self._factors(hidden)
        if self.input_only_id is not None:
            table = jnp.delete(table, self.input_only_id, axis=0)
        return hidden, table

    def output_rows(self, tokens: Int[Array, "*batch"]) -> Int[Array, "*batch"]:
        """Each token's row in the table of `logit_factors`."""
        return tokens if self.input_only_id is None else tokens - (tokens >= self.input_only_id)

    def logits(self, hidden: Float[Array, "*batch d_model"]) -> Float[Array, "*batch vocabulary"]:
        hidden, table = self._factors(hidden)
        logits = jnp.einsum(
            "...d,vd->...v", hidden, table.astype(self.dtype), preferred_element_type=jnp.float32
        )
        return self._without_input_only(logits)

    def _without_input_only(self, logits: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        return (
            logits if self.input_only_id is None else logits.at[..., self.input_only_id].set(NEVER)
        )

    def _factors(
        self, hidden: Float[Array, "*batch d_model"]
    ) -> tuple[Float[Array, "*batch width"], Float[Array, "vocabulary width"]]:
        """The two factors of the logits. A bias is an extra column, which meets a column of 1s."""
        table = self.output_table
        if self.config.scale_logits:
            hidden = hidden.astype(jnp.float32) * self.config.d_model**-0.5
        if self.bias is not None:
            hidden = jnp.concatenate([hidden, jnp.ones_like(hidden[..., :1])], axis=-1)
            table = jnp.concatenate([table, self.bias[:, None]], axis=-1)
        return hidden.astype(self.dtype), table

    def _add_positions(
        self,
        vectors: Float[Array, "batch length d_model"],
        positions: Int[Array, "batch length"],
        learned: nnx.Param | None,
        norm: Callable[[Array], Array] | None,
        rngs: nnx.Rngs | None,
    ) -> Float[Array, "batch length d_model"]:
        config = self.config
        scale = config.d_model**0.5 if config.scale_embeddings else 1
        vectors *= scale
        if config.positions == "sinusoidal" or self.encode_positions:
            vectors += (self.encode_positions or sinusoids)(positions, config.d_model)
        elif learned is not None:
            vectors += learned[...][positions] * scale
        vectors = vectors if norm is None else norm(vectors)
        return dropout(vectors, config.dropout, rngs).astype(self.dtype)
