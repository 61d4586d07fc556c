"""The input layer for media: each position's features, projected, with its place on every axis.

For audio a position holds several frames, so this is a convolution whose stride is its width.
"""

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from t2t.config import MediaConfig, ModelConfig
from t2t.data.sides import Side
from t2t.model.dropout import dropout
from t2t.model.embeddings import sinusoids
from t2t.model.linear import Linear
from t2t.model.variants.blocks import coordinates
from t2t.model.variants.spec_augment import spec_augment


class Patches(nnx.Module):
    def __init__(
        self, config: ModelConfig, media: MediaConfig, dtype: DTypeLike, rngs: nnx.Rngs
    ) -> None:
        self.projection = Linear(media.features, config.d_model, dtype, rngs)
        self.config, self.media, self.dtype = config, media, dtype

    @jax.named_scope("patches")
    def __call__(self, side: Side, rngs: nnx.Rngs | None) -> Float[Array, "batch length d_model"]:
        x = jnp.asarray(side.values, jnp.float32)
        if self.media.kind != "audio":
            x = x / 127.5 - 1
        elif rngs is not None:
            x = spec_augment(x, side, self.media, rngs)
        vectors = self.projection(x) + self._places(jnp.asarray(side.positions))
        return dropout(vectors, self.config.dropout, rngs).astype(self.dtype)

    def _places(self, positions: Int[Array, "batch length"]) -> Float[Array, "batch length _"]:
        """Position encodings: the paper's sinusoids for each axis, in equal shares of d_model."""
        axes, d_model = coordinates(positions, self.media.grid), self.config.d_model
        share = d_model // len(axes) // 2 * 2
        spare = jnp.zeros((*positions.shape, d_model - share * len(axes)))
        return jnp.concatenate([*(sinusoids(places, share) for places in axes), spare], axis=-1)
