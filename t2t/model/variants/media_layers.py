"""The input layers for audio, images and video, and SpecAugment, which masks audio in training."""

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from t2t.config import MediaConfig, ModelConfig
from t2t.data.sides import Side
from t2t.model.embeddings import sinusoids
from t2t.model.layers import Linear, dropout
from t2t.model.variants.later_layers import gelu
from t2t.model.variants.long_attention import coordinates

_KERNEL_WIDTH = 3  # The frames that each of Whisper's convolutions reads at once.
_MASKS_PER_AXIS = 2  # The number of spans that SpecAugment masks in time, and in frequency.


class Patches(nnx.Module):
    """The input layer for media: a projection of each patch, plus its position on every axis.

    For audio a patch holds several frames, so this is a convolution whose stride is its width.
    """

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
        vectors = self.projection(x) + self._position_encodings(jnp.asarray(side.positions))
        return dropout(vectors, self.config.dropout, rngs).astype(self.dtype)

    def _position_encodings(
        self, positions: Int[Array, "batch length"]
    ) -> Float[Array, "batch length _"]:
        """Concatenate the paper's sinusoids for each grid axis, dividing d_model among the axes."""
        axes, d_model = coordinates(positions, self.media.grid), self.config.d_model
        share = d_model // len(axes) // 2 * 2
        spare = jnp.zeros((*positions.shape, d_model - share * len(axes)))
        return jnp.concatenate([*(sinusoids(places, share) for places in axes), spare], axis=-1)


class Convolutions(nnx.Module):
    """Whisper's input layer (Radford et al. 2022): two convolutions over log-mel frames.

    Each convolution is a `Linear` over three neighboring frames. A row holds one window of audio.
    """

    def __init__(
        self, config: ModelConfig, media: MediaConfig, dtype: DTypeLike, rngs: nnx.Rngs
    ) -> None:
        self.first = Linear(_KERNEL_WIDTH * media.mel_bins, config.d_model, dtype, rngs)
        self.second = Linear(_KERNEL_WIDTH * config.d_model, config.d_model, dtype, rngs)
        self.positions = nnx.Param(sinusoids(jnp.arange(media.window), config.d_model))
        self.config, self.media, self.dtype = config, media, dtype

    @jax.named_scope("convolutions")
    def __call__(self, side: Side, rngs: nnx.Rngs | None) -> Float[Array, "batch length d_model"]:
        x = jnp.asarray(side.values, jnp.float32)
        if rngs is not None and (self.media.time_mask or self.media.frequency_mask):
            x = spec_augment(x, side, self.media, rngs)
        frames = x.reshape(len(x), -1, self.media.mel_bins)
        x = gelu(self.second(_with_neighbors(gelu(self.first(_with_neighbors(frames, 1))), 2)))
        return dropout(x + self.positions[...][side.positions], self.config.dropout, rngs).astype(
            self.dtype
        )


def _with_neighbors(x: Float[Array, "batch frames width"], stride: int) -> Array:
    """Return every `stride`-th frame, concatenated with the frames before and after it."""
    padded, frames = jnp.pad(x, [(0, 0), (1, 1), (0, 0)]), x.shape[1]
    return jnp.concatenate(
        [padded[:, n : n + frames : stride] for n in range(_KERNEL_WIDTH)], axis=-1
    )


def spec_augment(
    x: Float[Array, "batch length features"], side: Side, media: MediaConfig, rngs: nnx.Rngs
) -> Float[Array, "batch length features"]:
    """SpecAugment (Park et al. 2019) without time warping: mask random spans of frames and bands.

    Each recording of a packed row has its own masks. Masked values become 0, which is their mean.
    """
    (batch, length, _), frames, bands = x.shape, media.subsampling, media.mel_bins
    segments, by_segment = jnp.asarray(side.segments), jax.vmap(lambda row, numbers: row[numbers])
    lengths = by_segment(
        jax.vmap(lambda row: jnp.bincount(row, length=length + 1))(segments), segments
    )

    def is_masked(places: Array, size: Array | int, widest: Array | int) -> Array:
        drawn = jax.random.uniform(rngs.dropout(), (batch, length + 1, 1, _MASKS_PER_AXIS, 2))
        wide, early = jnp.unstack(by_segment(drawn, segments), axis=-1)
        width = jnp.floor(wide * (widest + 1))
        since = places[..., None] - jnp.floor(early * (size - width + 1))
        return ((since >= 0) & (since < width)).any(axis=-1)

    duration = frames * lengths[:, :, None, None]
    times = frames * jnp.asarray(side.positions)[:, :, None] + jnp.arange(frames)[None, None]
    in_time = is_masked(times, duration, jnp.floor(media.time_mask * duration))
    in_band = is_masked(jnp.arange(bands)[None, None], bands, min(media.frequency_mask, bands))
    return jnp.where((in_time[..., None] | in_band[:, :, None]).reshape(x.shape), 0, x)
