"""The decoder: the right half of figure 1 (section 3.1)."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from t2t.config import ModelConfig
from t2t.model.attention import AttentionFn, KeyValues, MultiHeadAttention
from t2t.model.parts import Parts
from t2t.model.residual import Residual

# Given a layer's number and its new keys and values, returns them with those of earlier steps.
UpdateCache = Callable[[int, KeyValues], KeyValues]


class DecoderLayer(nnx.Module):
    """An encoder's layer, with attention over the encoder's output between its two sub-layers."""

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
    def __init__(self, config: ModelConfig, parts: Parts, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        _, distinct = config.distinct_layers
        make_layer: Any = parts.decoder_layer or DecoderLayer
        self.layers = nnx.List([make_layer(config, parts, dtype, rngs) for _ in range(distinct)])
        self.repeats = config.decoder_layers // distinct  # In the paper, 1.
        self.norm: Any = parts.norm(config) if config.norm == "pre" else None
        self.position_bias: Any = parts.position_bias and parts.position_bias(config, True, rngs)

    def cross_attention_kv(self, memory: Float[Array, "batch source d_model"]) -> list[KeyValues]:
        """Project the encoder's output to each layer's keys and values for cross-attention."""
        return [layer.cross_attention.project_kv(memory) for layer in self.layers] * self.repeats

    @jax.named_scope("decoder")
    def __call__(
        self,
        x: Float[Array, "batch length d_model"],
        positions: tuple[Array, Array],
        memories: Sequence[KeyValues],
        attend_self: AttentionFn,
        attend_cross: AttentionFn,
        rngs: nnx.Rngs | None = None,
        update_cache: UpdateCache = lambda number, context: context,
    ) -> Float[Array, "batch length d_model"]:
        """The one pass through the decoder, for training and for a step of the search alike.

        `positions` are those of self-attention's queries and of its keys.
        """
        if self.position_bias is not None:
            attend_self = self.position_bias(attend_self, *positions)
        layers = list(self.layers) * self.repeats
        for number, (layer, memory) in enumerate(zip(layers, memories, strict=True)):
            x = layer(
                x,
                memory,
                attend_self,
                attend_cross,
                rngs=rngs,
                update_cache=partial(update_cache, number),
            )
        return x if self.norm is None else self.norm(x)
