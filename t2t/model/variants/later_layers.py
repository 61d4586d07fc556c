"""Layers from models after the paper: smooth activations, RMS norm, and three kinds of positions.

`parts_for` chooses among them by a config's keys.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from t2t.config import ModelConfig
from t2t.model.attention import AttentionFn, KeyValues
from t2t.model.layers import normalize

_FAIRSEQ_FIRST_POSITION = 2  # fairseq numbers positions from its padding token's id plus one.


def gelu(x: Array) -> Array:
    """The exact GELU. `jax.nn.gelu` would use the complementary error function, which is slower."""
    return (0.5 * x * (1 + jax.lax.erf(x.astype("float32") * 0.5**0.5))).astype(x.dtype)


SMOOTH_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": gelu,
    "gelu_tanh": partial(jax.nn.gelu, approximate=True),
    "swish": jax.nn.silu,
}


class RMSNorm(nnx.Module):
    """Layer norm without the centering and the bias (Zhang and Sennrich 2019)."""

    def __init__(self, config: ModelConfig) -> None:
        self.scale = nnx.Param(jnp.ones(config.d_model, jnp.float32))
        self.epsilon = config.norm_epsilon

    def __call__(
        self, x: Float[Array, "batch length d_model"]
    ) -> Float[Array, "batch length d_model"]:
        return normalize(x, self.scale, self.epsilon, center=False).astype(x.dtype)


def _distance_buckets(buckets: int, farthest: int) -> Int[np.ndarray, " distances"]:
    """Return the relative-position bucket of each distance from 0 to `farthest`.

    Half of the buckets hold one distance each, and the others grow logarithmically.
    """
    exact, distances = buckets // 2, np.arange(farthest + 1)
    share = np.log(np.maximum(distances, exact) / exact) / np.log(farthest / exact)
    wide = exact + np.floor(share * (buckets - exact) + 1e-9).astype(int)
    return np.where(distances < exact, distances, np.minimum(wide, buckets - 1))


class RelativePositions(nnx.Module):
    """Positions as a bias on attention's scores (Raffel et al. 2020, section 2.1).

    A bias is learned for each head and bucket of distance, and all layers of a stack share it.
    """

    def __init__(self, config: ModelConfig, causal: bool, rngs: nnx.Rngs) -> None:
        shape = config.relative_buckets, config.heads
        self.bias = nnx.Param(jax.random.normal(rngs.params(), shape) * config.d_model**-0.5)
        self.farthest = config.relative_distance
        self.causal = causal

    def __call__(
        self,
        attend: AttentionFn,
        queries: Int[Array, "batch queries"],
        keys: Int[Array, "#batch keys"],
    ) -> AttentionFn:
        """Return `attend` with its `bias` bound, given the positions of the queries and keys."""
        each_way = len(self.bias[...]) // (1 if self.causal else 2)
        back = _distance_buckets(each_way, self.farthest)
        ahead = np.zeros_like(back) if self.causal else each_way + back
        by_offset = self.bias[...][np.concatenate([back[::-1], ahead[1:]])]
        offsets = jnp.clip(keys[:, None, :] - queries[:, :, None], -self.farthest, self.farthest)
        return partial(attend, bias=by_offset[offsets + self.farthest].transpose(0, 3, 1, 2))


class RotaryPositions(nnx.Module):
    """Positions as a rotation of self-attention's queries and keys (Su et al. 2021).

    Features i and i + d_k / 2 form a plane, which turns by an angle in proportion to the position.
    A query's score for a key then depends only on their distance. The layer has no parameters.
    """

    def __init__(self, config: ModelConfig, causal: bool, rngs: nnx.Rngs) -> None:
        self.planes, self.base = config.head_widths[0] // 2, config.rotary_base

    def __call__(
        self,
        attend: AttentionFn,
        queries: Int[Array, "batch queries"],
        keys: Int[Array, "#batch keys"] | None,
    ) -> AttentionFn:
        """Return `attend` for these positions. `keys` is None if the keys are rotated already."""
        rotate_queries = self._rotation(queries)
        rotate_keys = (lambda x: x) if keys is None else self._rotation(keys)
        return lambda q, k, v, **options: attend(rotate_queries(q), rotate_keys(k), v, **options)

    def rotate_keys(self, new: KeyValues, positions: Int[Array, "batch 1"]) -> KeyValues:
        """Rotate a decoding step's keys before they are cached, so that each is rotated once."""
        return new._replace(keys=self._rotation(positions)(new.keys))

    def _rotation(self, positions: Int[Array, "batch length"]) -> Callable[[Array], Array]:
        frequencies = (self.base ** -(np.arange(self.planes) / self.planes)).astype(np.float32)
        angles = positions[:, None, :, None] * frequencies[None, None, None]
        cos, sin = jnp.cos(angles), jnp.sin(angles)
        cos, sin = jnp.concatenate([cos, cos], axis=-1), jnp.concatenate([-sin, sin], axis=-1)
        return lambda x: (x * cos + jnp.roll(x, self.planes, axis=-1) * sin).astype(x.dtype)


def fairseq_sinusoids(
    positions: Int[Array, "*shape"], d_model: int
) -> Float[Array, "*shape d_model"]:
    """Return fairseq's sinusoidal position encodings, with which M2M-100 and NLLB were trained.

    All the sines come before all the cosines, and the last frequency is exactly 1 / 10000.
    """
    half = d_model // 2
    frequencies = (10_000 ** -(np.arange(half) / max(1, half - 1))).astype(np.float32)
    angles = (positions.reshape(-1, 1) + _FAIRSEQ_FIRST_POSITION) * frequencies[None]
    return jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], axis=1).reshape(*positions.shape, -1)
