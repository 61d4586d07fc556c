"""The whole model: figure 1."""

from typing import Any

import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from t2t.config import ModelConfig
from t2t.data.sides import Side
from t2t.model.attention import AttentionFactory, plain_attention
from t2t.model.checks import check_side
from t2t.model.decoder import Decoder
from t2t.model.dropout import dropout
from t2t.model.encoder import Encoder
from t2t.model.parts import LogitsLayer, Parts, parts_for


class Transformer(nnx.Module):
    """An encoder-decoder with fp32 parameters, whose products and activations are in `dtype`.

    It keeps no state besides its parameters: dropout is on in a call that is given `rngs`.
    The decoder starts from the embedding of `start_id`, or without one from a zero vector.
    `parts` replaces the layers that `parts_for(config)` would choose.
    """

    def __init__(
        self,
        config: ModelConfig,
        vocab_size: int,
        *,
        rngs: nnx.Rngs,
        dtype: DTypeLike = jnp.float32,
        start_id: int | None = None,
        parts: Parts | None = None,
    ) -> None:
        self.config = config
        self.parts = parts = parts or parts_for(config)
        # The order in which layers are made decides a seed's weights.
        self.embeddings = parts.embeddings(config, vocab_size, start_id, dtype, rngs)
        self.input_layer: Any = parts.input_layer(dtype, rngs) if parts.input_layer else None
        self.encoder = Encoder(config, parts, dtype, rngs)
        self.decoder = Decoder(config, parts, dtype, rngs)
        self.head: Any = parts.output_layer(dtype) if parts.output_layer else None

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
        if self.input_layer is None:
            check_side(source, "source", self.embeddings.source_size, self.config)
            x = self.embeddings.embed_source(jnp.asarray(source.values), positions, rngs)
        else:
            x = self.input_layer(source, rngs)
        attend = (self.parts.encoder_attention or attention)(source, source, False)
        return self.encoder(x, positions, attend, rngs)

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
        check_side(target, "target", self.embeddings.vocab_size, self.config)
        positions, shifted_right = jnp.asarray(target.positions), jnp.roll(target.values, 1, axis=1)
        x = self.embeddings.embed_target(shifted_right, positions, rngs)
        if hint := self.parts.decoder_hint:
            x += dropout(hint(memory, source, target), self.config.dropout, rngs)
        # Causal: no token sees a later one.
        attend_self = (self.parts.decoder_attention or attention)(target, target, True)
        attend_cross = (self.parts.cross_attention or attention)(target, source, False)
        memories = self.decoder.cross_attention_kv(memory)
        return self.decoder(x, (positions, positions), memories, attend_self, attend_cross, rngs)

    @property
    def output(self) -> LogitsLayer:
        """The layer whose `logits` turns the decoder's vectors into logits."""
        return self.embeddings if self.head is None else self.head
