"""Whisper's input layer (Radford et al. 2022): two convolutions over a window of log-mel frames."""

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from t2t.config import MediaConfig, ModelConfig
from t2t.data.sides import Side
from t2t.model.dropout import dropout
from t2t.model.embeddings import sinusoids
from t2t.model.linear import Linear
from t2t.model.variants.activations import gelu
from t2t.model.variants.spec_augment import spec_augment

WIDTH = 3


class Convolutions(nnx.Module):
    """Each is a `Linear` over three neighbouring frames. A row holds one window."""

    def __init__(
        self, config: ModelConfig, media: MediaConfig, dtype: DTypeLike, rngs: nnx.Rngs
    ) -> None:
        self.first = Linear(WIDTH * media.mel_bins, config.d_model, dtype, rngs)
        self.second = Linear(WIDTH * config.d_model, config.d_model, dtype, rngs)
        self.positions = nnx.Param(sinusoids(jnp.arange(media.window), config.d_model))
        self.config, self.media, self.dtype = config, media, dtype

    @jax.named_scope("convolutions")
    def __call__(self, side: Side, rngs: nnx.Rngs | None) -> Float[Array, "batch length d_model"]:
        x = jnp.asarray(side.values, jnp.float32)
        if rngs is not None and (self.media.time_mask or self.media.frequency_mask):
            x = spec_augment(x, side, self.media, rngs)
        frames = x.reshape(len(x), -1, self.media.mel_bins)
        x = gelu(self.second(_neighbours(gelu(self.first(_neighbours(frames, 1))), 2)))
        return dropout(x + self.positions[...][side.positions], self.config.dropout, rngs).astype(
            self.dtype
        )


def _neighbours(x: Float[Array, "batch frames width"], stride: int) -> Array:
    """Every `stride`-th frame, between the frame before it and the one after it."""
    padded, frames = jnp.pad(x, [(0, 0), (1, 1), (0, 0)]), x.shape[1]
    return jnp.concatenate([padded[:, n : n + frames : stride] for n in range(WIDTH)], axis=-1)
