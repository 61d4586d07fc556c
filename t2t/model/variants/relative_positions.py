"""Positions as a bias on attention's scores (Raffel et al. 2020, section 2.1)."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Int

from t2t.config import ModelConfig
from t2t.model.attention import AttentionFn


def distance_buckets(buckets: int, farthest: int) -> Int[np.ndarray, " distances"]:
    """Each distance's bucket. Half the buckets are exact, and the rest grow logarithmically."""
    exact, distances = buckets // 2, np.arange(farthest + 1)
    share = np.log(np.maximum(distances, exact) / exact) / np.log(farthest / exact)
    wide = exact + np.floor(share * (buckets - exact) + 1e-9).astype(int)
    return np.where(distances < exact, distances, np.minimum(wide, buckets - 1))


class RelativePositions(nnx.Module):
    """A learned bias for each head and bucket of distance. All layers of a stack share it."""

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
        """`attend`, with the bias between these positions."""
        each_way = len(self.bias[...]) // (1 if self.causal else 2)
        back = distance_buckets(each_way, self.farthest)
        ahead = np.zeros_like(back) if self.causal else each_way + back
        by_offset = self.bias[...][np.concatenate([back[::-1], ahead[1:]])]
        offsets = jnp.clip(keys[:, None, :] - queries[:, :, None], -self.farthest, self.farthest)
        return partial(attend, bias=by_offset[offsets + self.farthest].transpose(0, 3, 1, 2))
