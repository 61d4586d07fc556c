"""The whole model: figure 1."""

import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from t2t.config import ModelConfig
from t2t.data.sides import Side
from t2t.model.attention import AttentionFactory, plain_attention
from t2t.model.checks import check_side
from t2t.model.decoder import Decoder
from t2t.model.embeddings import Embeddings
from t2t.model.encoder import Encoder
from t2t.model.variants.class_head import ClassHead
from t2t.model.variants.long_inputs import self_attention


class Transformer(nnx.Module):
    """An encoder-decoder with fp32 parameters, whose products and activations are in `dtype`.

    It keeps no state besides its parameters: dropout is on in a call that is given `rngs`.
    The decoder starts from the embedding of `start_id`, or without one from a zero vector.
    """

    grid: tuple[int, ...] = ()  # The source's further axes, of which text has none.

    def __init__(
        self,
        config: ModelConfig,
        vocab_size: int,
        *,
        rngs: nnx.Rngs,
        dtype: DTypeLike = jnp.float32,
        start_id: int | None = None,
    ) -> None:
        self.config = config
        self.embeddings = Embeddings(config, vocab_size, start_id, dtype, rngs)
        self.encoder = Encoder(config, dtype, rngs)
        self.decoder = Decoder(config, dtype, rngs)

    def __call__(
        self, source: Side, target: Side, *, rngs: nnx.Rngs | None = None
    ) -> Float[Array, "batch target vocabulary"]:
        """The logits of each token of `target`, given the source and the tokens before it."""
        memory = self.encode(source, rngs=rngs)
        return self.output.logits(self.decode(memory, source, target, rngs=rngs))

    def encode(
        self,
        source: Side,
        *,
        rngs: nnx.Rngs | None = None,
        attention: AttentionFactory = plain_attention,
    ) -> Float[Array, "batch source d_model"]:
        """The encoder's output, which the paper calls the memory."""
        positions = jnp.asarray(source.positions)
        x = self.encoder_input(source, rngs)
        attend = self_attention(self.config, attention, self.grid)(source, source, False)
        if self.encoder.positions is not None:
            attend = self.encoder.positions(attend, positions, positions)
        return self.encoder(x, attend, rngs)

    def decode(
        self,
        memory: Float[Array, "batch source d_model"],
        source: Side,
        target: Side,
        *,
        rngs: nnx.Rngs | None = None,
        attention: AttentionFactory = plain_attention,
    ) -> Float[Array, "batch target d_model"]:
        """The decoder's output for each target position, before the output layer."""
        positions = jnp.asarray(target.positions)
        x = self.decoder_input(memory, source, target, rngs)
        # Causal: no token sees a later one.
        attend_self = self_attention(self.config, attention)(target, target, True)
        if self.decoder.positions is not None:
            attend_self = self.decoder.positions(attend_self, positions, positions)
        attend_cross = attention(target, source, False)
        return self.decoder(
            x, self.decoder.cross_attention_kv(memory), attend_self, attend_cross, rngs
        )

    def encoder_input(
        self, source: Side, rngs: nnx.Rngs | None
    ) -> Float[Array, "batch source d_model"]:
        check_side(source, "source", self.embeddings.source_size, self._learned_positions)
        tokens, positions = jnp.asarray(source.values), jnp.asarray(source.positions)
        return self.embeddings.embed_source(tokens, positions, rngs)

    def decoder_input(
        self,
        memory: Float[Array, "batch source d_model"],
        source: Side,
        target: Side,
        rngs: nnx.Rngs | None,
    ) -> Float[Array, "batch target d_model"]:
        check_side(target, "target", self.embeddings.vocab_size, self._learned_positions)
        shifted_right, positions = jnp.roll(target.values, 1, axis=1), jnp.asarray(target.positions)
        return self.embeddings.embed_target(shifted_right, positions, rngs)

    @property
    def output(self) -> Embeddings | ClassHead:
        """The output layer, which turns the decoder's vectors into logits."""
        return self.embeddings

    @property
    def _learned_positions(self) -> int | None:
        return self.config.max_positions if self.config.positions == "learned" else None
