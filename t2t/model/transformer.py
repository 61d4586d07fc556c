"""The whole model (figure 1), then its two stacks, the encoder and the decoder (section 3.1)."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from t2t.config import ModelConfig
from t2t.data.sides import Side
from t2t.errors import UserError
from t2t.model.attention import (
    AttentionFactory,
    AttentionFn,
    KeyValues,
    MultiHeadAttention,
    plain_attention,
)
from t2t.model.layers import Residual, dropout
from t2t.model.parts import LogitsLayer, Parts, parts_for

# Takes a layer's index and this step's keys and values, and returns those of all steps so far.
UpdateCache = Callable[[int, KeyValues], KeyValues]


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
        # Changing the order in which layers are made would change the weights that a seed gives.
        self.embeddings = parts.embeddings(config, vocab_size, start_id, dtype, rngs)
        self.input_layer: Any = parts.input_layer(dtype, rngs) if parts.input_layer else None
        self.encoder = Encoder(config, parts, dtype, rngs)
        self.decoder = Decoder(config, parts, dtype, rngs)
        self.head: Any = parts.output_layer(dtype) if parts.output_layer else None

    def __call__(
        self, source: Side, target: Side, *, rngs: nnx.Rngs | None = None
    ) -> Float[Array, "batch target vocabulary"]:
        """Return the logits at each position of `target`, given the source and earlier tokens."""
        memory = self.encode(source, rngs=rngs)
        return self.output.logits(self.decode(memory, source, target, rngs=rngs))

    def encode(
        self,
        source: Side,
        *,
        rngs: nnx.Rngs | None = None,
        attention: AttentionFactory = plain_attention,
    ) -> Float[Array, "batch source d_model"]:
        """Run the encoder on `source` and return its output, which the paper calls the memory."""
        positions = jnp.asarray(source.positions)
        if self.input_layer is None:
            _check_range(source, "source", self.embeddings.source_size, self.config)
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
        """Run the decoder on `target` and return its vectors, before the output layer."""
        _check_range(target, "target", self.embeddings.vocab_size, self.config)
        positions, shifted_right = jnp.asarray(target.positions), jnp.roll(target.values, 1, axis=1)
        x = self.embeddings.embed_target(shifted_right, positions, rngs)
        if hint := self.parts.decoder_hint:
            x += dropout(hint(memory, source, target), self.config.dropout, rngs)
        # The decoder's self-attention is causal: no token attends to a later one.
        attend_self = (self.parts.decoder_attention or attention)(target, target, True)
        attend_cross = (self.parts.cross_attention or attention)(target, source, False)
        memories = self.decoder.cross_attention_kv(memory)
        return self.decoder(x, (positions, positions), memories, attend_self, attend_cross, rngs)

    @property
    def output(self) -> LogitsLayer:
        """The layer whose `logits` turns the decoder's vectors into logits."""
        return self.embeddings if self.head is None else self.head


class EncoderLayer(nnx.Module):
    """Self-attention, and then the feed-forward network, each with its Add & Norm."""

    def __init__(self, config: ModelConfig, parts: Parts, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.self_attention = MultiHeadAttention(config, dtype, rngs)
        self.self_attention_residual = Residual(config, parts.norm(config))
        self.feed_forward: Any = parts.feed_forward(config, parts.activation, dtype, rngs)
        self.feed_forward_residual = Residual(config, parts.norm(config))

    def __call__(
        self,
        x: Float[Array, "batch length d_model"],
        attend: AttentionFn,
        rngs: nnx.Rngs | None,
    ) -> Float[Array, "batch length d_model"]:
        def attend_to_itself(x: Array) -> Array:
            return self.self_attention(x, self.self_attention.project_kv(x), attend, rngs)

        with jax.named_scope("self_attention"):
            x = self.self_attention_residual(x, attend_to_itself, rngs)
        with jax.named_scope("feed_forward"):
            return self.feed_forward_residual(x, lambda x: self.feed_forward(x, rngs), rngs)


class Encoder(nnx.Module):
    """The left half of figure 1: a stack of `EncoderLayer`s, plus a final norm under pre-norm."""

    def __init__(self, config: ModelConfig, parts: Parts, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        distinct, _ = config.distinct_layers
        make_layer: Any = parts.encoder_layer or EncoderLayer
        self.layers = nnx.List([make_layer(config, parts, dtype, rngs) for _ in range(distinct)])
        self.repeats = config.encoder_layers // distinct  # 1, unless layers share weights.
        self.norm: Any = parts.norm(config) if config.norm == "pre" else None
        make_positions = parts.relative_positions
        self.relative_positions: Any = make_positions and make_positions(config, False, rngs)

    @jax.named_scope("encoder")
    def __call__(
        self,
        x: Float[Array, "batch length d_model"],
        positions: Int[Array, "batch length"],
        attend: AttentionFn,
        rngs: nnx.Rngs | None,
    ) -> Float[Array, "batch length d_model"]:
        if self.relative_positions is not None:
            attend = self.relative_positions(attend, positions, positions)
        for layer in list(self.layers) * self.repeats:
            x = layer(x, attend, rngs=rngs)
        return x if self.norm is None else self.norm(x)


class DecoderLayer(nnx.Module):
    """Self-attention, cross-attention and the feed-forward network, each with its Add & Norm."""

    def __init__(self, config: ModelConfig, parts: Parts, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.self_attention = MultiHeadAttention(config, dtype, rngs)
        self.self_attention_residual = Residual(config, parts.norm(config))
        self.cross_attention = MultiHeadAttention(config, dtype, rngs)
        self.cross_attention_residual = Residual(config, parts.norm(config))
        self.feed_forward: Any = parts.feed_forward(config, parts.activation, dtype, rngs)
        self.feed_forward_residual = Residual(config, parts.norm(config))

    def __call__(
        self,
        x: Float[Array, "batch length d_model"],
        memory: KeyValues,
        attend_self: AttentionFn,
        attend_cross: AttentionFn,
        rngs: nnx.Rngs | None,
        update_cache: Callable[[KeyValues], KeyValues],
    ) -> Float[Array, "batch length d_model"]:
        def attend_to_itself(x: Array) -> Array:
            context = update_cache(self.self_attention.project_kv(x))
            return self.self_attention(x, context, attend_self, rngs)

        def attend_to_memory(x: Array) -> Array:
            return self.cross_attention(x, memory, attend_cross, rngs)

        with jax.named_scope("self_attention"):
            x = self.self_attention_residual(x, attend_to_itself, rngs)
        with jax.named_scope("cross_attention"):
            x = self.cross_attention_residual(x, attend_to_memory, rngs)
        with jax.named_scope("feed_forward"):
            return self.feed_forward_residual(x, lambda x: self.feed_forward(x, rngs), rngs)


class Decoder(nnx.Module):
    """The right half of figure 1: a stack of `DecoderLayer`s, plus a final norm under pre-norm."""

    def __init__(self, config: ModelConfig, parts: Parts, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        _, distinct = config.distinct_layers
        make_layer: Any = parts.decoder_layer or DecoderLayer
        self.layers = nnx.List([make_layer(config, parts, dtype, rngs) for _ in range(distinct)])
        self.repeats = config.decoder_layers // distinct  # 1, unless layers share weights.
        self.norm: Any = parts.norm(config) if config.norm == "pre" else None
        make_positions = parts.relative_positions
        self.relative_positions: Any = make_positions and make_positions(config, True, rngs)

    def cross_attention_kv(self, memory: Float[Array, "batch source d_model"]) -> list[KeyValues]:
        """Project the encoder's output to each layer's keys and values for cross-attention."""
        return [layer.cross_attention.project_kv(memory) for layer in self.layers] * self.repeats

    @jax.named_scope("decoder")
    def __call__(
        self,
        x: Float[Array, "batch length d_model"],
        positions: tuple[Array, Array | None],
        memories: Sequence[KeyValues],
        attend_self: AttentionFn,
        attend_cross: AttentionFn,
        rngs: nnx.Rngs | None = None,
        update_cache: UpdateCache = lambda number, context: context,
    ) -> Float[Array, "batch length d_model"]:
        """Run the decoder's layers, on whole targets in training or on one step of a search.

        `positions` has the positions of self-attention's queries, and then those of its keys, or
        None if `update_cache` gives keys that already hold their positions.
        `memories` comes from `cross_attention_kv`. A search passes its KV cache as `update_cache`.
        """
        if self.relative_positions is not None:
            attend_self = self.relative_positions(attend_self, *positions)
        layers = list(self.layers) * self.repeats
        for number, (layer, memory) in enumerate(zip(layers, memories, strict=True)):
            update = partial(update_cache, number)
            x = layer(x, memory, attend_self, attend_cross, rngs=rngs, update_cache=update)
        return x if self.norm is None else self.norm(x)


def _check_range(side: Side, name: str, tokens: int, config: ModelConfig) -> None:
    """Raise a `UserError` for a token id or position out of range, which JAX would clamp.

    Under `jax.jit` the values are unknown, so nothing is checked.
    """
    if any(isinstance(array, jax.core.Tracer) for array in side):
        return
    is_real = np.asarray(side.segments) > 0
    positions = config.max_positions if config.positions == "learned" else 2**31
    limits = {"token id": (side.values, tokens), "position": (side.positions, positions)}
    for what, (array, limit) in limits.items():
        numbers = np.asarray(array)[is_real]
        if len(wrong := numbers[(numbers < 0) | (numbers >= limit)]):
            raise UserError(
                f"The {name} has the {what} {wrong[0]}, and the model takes 0 to {limit - 1:,}."
            )
