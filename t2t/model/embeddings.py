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
from t2t.model.matmul import matmul

_IMPOSSIBLE_LOGIT = -1e9  # After the softmax, its probability is exactly 0.


class Embeddings(nnx.Module):
    """The source and target embeddings and the output layer. In the paper they share one table.

    One module holds all three, so that sharing a table needs no reference between modules.

    Args:
        start_id: The token from which the decoder starts, or None for a zero vector.
        source_size: The size of the source's vocabulary, if that is not the target's.
        input_only_id: A token that is never predicted, such as Marian's padding.
        encode_positions: A function to use in place of `sinusoids`.
        is_output_layer: False for a classifier, whose logits come from another layer.
    """

    def __init__(
        self,
        config: ModelConfig,
        vocab_size: int,
        start_id: int | None,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
        *,
        source_size: int | None = None,
        input_only_id: int | None = None,
        encode_positions: Callable[[Array, int], Array] | None = None,
        is_output_layer: bool = True,
    ) -> None:
        def table(rows: int) -> nnx.Param:
            normal = jax.random.normal(rngs.params(), (rows, config.d_model), jnp.float32)
            return nnx.Param(normal * config.d_model**-0.5)

        self.target = table(vocab_size)
        if source_size is None and config.embeddings in ("target", "separate"):
            source_size = vocab_size
        self.source = table(source_size) if source_size else None
        # A classifier does not use this table, but still draws it, so that the later layers get the
        # same random keys as in a model that keeps it.
        output = table(vocab_size) if config.embeddings in ("inputs", "separate") else None
        self.output = output if is_output_layer else None
        self.positions = table(config.max_positions) if config.positions == "learned" else None
        self.source_positions = table(config.max_positions) if config.separate_positions else None
        self.source_norm = LayerNorm(config) if config.embedding_norm else None
        self.target_norm = LayerNorm(config) if config.embedding_norm else None
        has_bias = config.output_bias and is_output_layer
        self.bias = nnx.Param(jnp.zeros(vocab_size, jnp.float32)) if has_bias else None
        self.vocab_size, self.source_size = vocab_size, source_size or vocab_size
        self.start_id, self.input_only_id = start_id, input_only_id
        self.encode_positions = encode_positions
        self.config, self.dtype = config, dtype

    @jax.named_scope("embeddings")
    def embed_source(
        self,
        tokens: Int[Array, "batch length"],
        positions: Int[Array, "batch length"],
        rngs: nnx.Rngs | None,
    ) -> Float[Array, "batch length d_model"]:
        table = self.target if self.source is None else self.source
        learned = self.positions if self.source_positions is None else self.source_positions
        return self._add_positions(table[tokens], positions, learned, self.source_norm, rngs)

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
        start = 0 if self.start_id is None else self.target[self.start_id][None, None]
        vectors = jnp.where(positions[:, :, None] == 0, start, self.target[previous_tokens])
        return self._add_positions(vectors, positions, self.positions, self.target_norm, rngs)

    def logits(self, hidden: Float[Array, "*batch d_model"]) -> Float[Array, "*batch vocabulary"]:
        """The output layer: the logits of the next token, from the decoder's output."""
        logits = matmul(self._scale(hidden), self._output_table, self.dtype, transpose=True)
        if self.bias is not None:
            logits += jnp.broadcast_to(self.bias[...], logits.shape)
        logits = logits.reshape(*hidden.shape[:-1], -1)
        if self.input_only_id is None:
            return logits
        return logits.at[..., self.input_only_id].set(_IMPOSSIBLE_LOGIT)

    def logit_factors(
        self, hidden: Float[Array, "*batch d_model"]
    ) -> tuple[Float[Array, "*batch width"], Float[Array, "vocabulary width"]]:
        """Return hidden states and a table such that `hidden @ table.T` is the logits.

        The chunked loss multiplies them itself. A bias is appended to the table as a column, and a
        column of 1s to the hidden states. The table omits the row of `input_only_id`.
        """
        hidden, table = self._scale(hidden), self._output_table[...]
        if self.bias is not None:
            hidden = jnp.concatenate([hidden, jnp.ones_like(hidden[..., :1])], axis=-1)
            table = jnp.concatenate([table, self.bias[:, None]], axis=-1)
        if self.input_only_id is not None:
            table = jnp.delete(table, self.input_only_id, axis=0)
        return hidden.astype(self.dtype), table

    def output_rows(self, tokens: Int[Array, "*batch"]) -> Int[Array, "*batch"]:
        """Return each token's row index in the table that `logit_factors` returns."""
        return tokens if self.input_only_id is None else tokens - (tokens >= self.input_only_id)

    @property
    def _output_table(self) -> nnx.Param:
        return self.target if self.output is None else self.output

    def _scale(self, hidden: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        """Divide the decoder's output by sqrt(d_model) if `scale_logits` is set, as in T5."""
        if not self.config.scale_logits:
            return hidden
        return hidden.astype(jnp.float32) * self.config.d_model**-0.5

    def _add_positions(
        self,
        vectors: Float[Array, "batch length d_model"],
        positions: Int[Array, "batch length"],
        learned: nnx.Param | None,
        norm: Callable[[Array], Array] | None,
        rngs: nnx.Rngs | None,
    ) -> Float[Array, "batch length d_model"]:
        """Multiply the embeddings by sqrt(d_model), add position encodings, and apply dropout."""
        config = self.config
        scale = config.d_model**0.5 if config.scale_embeddings else 1
        vectors *= scale
        if config.positions == "sinusoidal" or self.encode_positions:
            vectors += (self.encode_positions or sinusoids)(positions, config.d_model)
        elif learned is not None:
            vectors += learned[positions] * scale
        vectors = vectors if norm is None else norm(vectors)
        return dropout(vectors, config.dropout, rngs).astype(self.dtype)


def sinusoids(positions: Int[Array, "*shape"], d_model: int) -> Float[Array, "*shape d_model"]:
    """PE(pos, 2i) = sin(pos / 10000^(2i / d_model)), and PE(pos, 2i + 1) is its cosine."""
    frequencies = 1 / 10_000 ** (np.arange(d_model) // 2 * 2 / d_model)
    # In fp32, the large angle of a far position would lose its last digits. So angles are integers,
    # in units of 2^-32 of a turn, which drop whole turns as they overflow.
    units_per_position = np.rint(frequencies / (2 * np.pi) * 2**32).astype(np.uint32)
    phases = (np.arange(d_model) % 2 * 2**30).astype(np.uint32)  # cos(x) = sin(x + a quarter turn)
    units = positions.reshape(-1, 1).astype(jnp.uint32) * units_per_position[None] + phases[None]
    angles = units.astype(jnp.int32).astype(jnp.float32) * np.float32(2 * np.pi / 2**32)
    return jnp.sin(angles).reshape(*positions.shape, d_model)
