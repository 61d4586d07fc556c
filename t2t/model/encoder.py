"""The encoder: the left half of figure 1 (section 3.1)."""

from typing import Any

import jax
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from t2t.config import ModelConfig
from t2t.model.attention import AttentionFn, MultiHeadAttention
from t2t.model.parts import Parts
from t2t.model.residual import Residual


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
    def __init__(self, config: ModelConfig, parts: Parts, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        distinct, _ = config.distinct_layers
        make_layer: Any = parts.encoder_layer or EncoderLayer
        self.layers = nnx.List([make_layer(config, parts, dtype, rngs) for _ in range(distinct)])
        self.repeats = config.encoder_layers // distinct  # In the paper, 1.
        self.norm: Any = parts.norm(config) if config.norm == "pre" else None
        self.position_bias: Any = parts.position_bias and parts.position_bias(config, False, rngs)

    @jax.named_scope("encoder")
    def __call__(
        self,
        x: Float[Array, "batch length d_model"],
        positions: Int[Array, "batch length"],
        attend: AttentionFn,
        rngs: nnx.Rngs | None,
    ) -> Float[Array, "batch length d_model"]:
        if self.position_bias is not None:
            attend = self.position_bias(attend, positions, positions)
        for layer in list(self.layers) * self.repeats:
            x = layer(x, attend, rngs=rngs)
        return x if self.norm is None else self.norm(x)
