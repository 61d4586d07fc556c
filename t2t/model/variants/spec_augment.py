"""SpecAugment (Park et al. 2019): training hides runs of bands and of frames. No time warping."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from t2t.config import MediaConfig
from t2t.data.sides import Side

_RUNS = 2  # On each axis.


def spec_augment(
    x: Float[Array, "batch length features"], side: Side, media: MediaConfig, rngs: nnx.Rngs
) -> Float[Array, "batch length features"]:
    """Mask each recording of a row separately. Masked values become zero, which is their mean."""
    (batch, length, _), frames, bands = x.shape, media.subsampling, media.mel_bins
    segments, of_each = jnp.asarray(side.segments), jax.vmap(lambda row, numbers: row[numbers])
    lengths = of_each(
        jax.vmap(lambda row: jnp.bincount(row, length=length + 1))(segments), segments
    )

    def is_hidden(places: Array, size: Array | int, widest: Array | int) -> Array:
        drawn = jax.random.uniform(rngs.dropout(), (batch, length + 1, 1, _RUNS, 2))
        wide, early = jnp.unstack(of_each(drawn, segments), axis=-1)
        width = jnp.floor(wide * (widest + 1))
        since = places[..., None] - jnp.floor(early * (size - width + 1))
        return ((since >= 0) & (since < width)).any(axis=-1)

    duration = frames * lengths[:, :, None, None]
    times = frames * jnp.asarray(side.positions)[:, :, None] + jnp.arange(frames)[None, None]
    in_time = is_hidden(times, duration, jnp.floor(media.time_mask * duration))
    in_band = is_hidden(jnp.arange(bands)[None, None], bands, min(media.frequency_mask, bands))
    return jnp.where((in_time[..., None] | in_band[:, :, None]).reshape(x.shape), 0, x)
