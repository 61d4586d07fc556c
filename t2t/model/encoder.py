"""The encoder: the left half of figure 1 (section 3.1)."""

import jax
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from t2t.config import ModelConfig
from t2t.model.attention import AttentionFn, MultiHeadAttention
from t2t.model.feed_forward import FeedForward
from t2t.model.residual import Residual, make_norm
from t2t.model.variants.relative_positions import RelativePositions


class EncoderLayer(nnx.Module):
    def __init__(self, config: ModelConfig, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.self_attention = MultiHeadAttention(config, dtype, rngs)
        self.self_attention_residual = Residual(config)
        self.feed_forward = FeedForward(config, dtype, rngs)
        self.feed_forward_residual = Residual(config)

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
    def __init__(self, config: ModelConfig, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        distinct, _ = config.distinct_layers
        self.layers = nnx.List([EncoderLayer(config, dtype, rngs) for _ in range(distinct)])
        self.repeats = config.encoder_layers // distinct  # In the paper, 1.
        self.norm = make_norm(config) if config.norm == "pre" else None
        is_relative = config.positions == "relative"
        self.positions = RelativePositions(config, False, rngs) if is_relative else None

    @jax.named_scope("encoder")
    def __call__(
        self,
        x: Float[Array, "batch length d_model"],
        attend: AttentionFn,
        rngs: nnx.Rngs | None,
    ) -> Float[Array, "batch length d_model"]:
        for layer in list(self.layers) * self.repeats:
            x = layer(x, attend, rngs=rngs)
        return x if self.norm is None else self.norm(x)
