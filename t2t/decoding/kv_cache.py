"""The KV cache of the decoder's self-attention, and its counterpart for linear attention."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from t2t.config import ModelConfig
from t2t.model.attention import AttentionFn, KeyValues
from t2t.model.variants.long_attention import append_ones, divide_by_total, feature_map


class KVCache(NamedTuple):
    """Keys and values, with one slot for each beam at each step.

    When a search reorders its beams, no slot moves: only the mask of each beam's ancestors changes.
    A slot's index is therefore not its position. With local attention, the cache is a ring buffer.
    """

    layers: list[KeyValues]  # [sentences heads slots d]
    ancestors: Bool[Array, "sentences beams slots"]
    first_slot: Int[Array, " sentences"]  # The first slot that the current step writes.

    def advance(self, config: ModelConfig, position: Array, parents: Array) -> "KVCache":
        """Return the cache for the step at `position`. Each beam inherits its parent's history."""
        _, beams, slots = self.ancestors.shape
        if config.attention != "full":
            kept = config.num_global_tokens
            position = jnp.minimum(position, kept + (position - kept) % (config.window + 1))
        place = jnp.arange(slots)[None, None] - (position * beams)[:, None, None]
        inherited = jnp.take_along_axis(self.ancestors, parents[:, :, None], axis=1)
        is_own = place == jnp.arange(beams)[None, :, None]
        ancestors = jnp.where((place >= 0) & (place < beams), is_own, inherited)
        return KVCache(list(self.layers), ancestors, position * beams)

    def update(self, layer: int, new: KeyValues) -> KeyValues:
        """Store a layer's `new` keys and values in place, and return that layer's whole cache."""
        store = jax.vmap(partial(jax.lax.dynamic_update_slice_in_dim, axis=1))
        self.layers[layer] = jax.tree.map(
            lambda old, new: store(old, cast(new, old.dtype), self.first_slot),
            self.layers[layer],
            new,
        )
        return self.layers[layer]

    def self_attention(self, attend: AttentionFn) -> AttentionFn:
        """Bind a mask to `attend`, so that each beam sees only its own history."""
        return partial(attend, mask=self.ancestors)


class LinearAttentionState(NamedTuple):
    """Linear attention as a recurrent network, whose state is the sum of f(key) times value."""

    layers: list[Float[Array, "sentences heads beams d_k d_v_and_1"]]

    def advance(
        self, config: ModelConfig, position: Array, parents: Array
    ) -> "LinearAttentionState":
        """Return the state for the next step, in which each beam inherits its parent's sums."""
        return LinearAttentionState(
            [jax.vmap(lambda sums, chosen: sums[:, chosen])(x, parents) for x in self.layers]
        )

    def update(self, layer: int, new: KeyValues) -> KeyValues:
        """Add the `new` token to a layer's running sums, and return the sums in place of keys."""
        self.layers[layer] += (
            feature_map(new.keys)[..., :, None] * append_ones(new.values)[..., None, :]
        )
        return KeyValues(self.layers[layer].reshape(*new.keys.shape[:3], -1), new.values)

    def self_attention(self, attend: AttentionFn) -> AttentionFn:
        """Return a replacement for `attend` that reads the running sums instead of keys."""

        def attend_to_sums(
            queries: Array, sums: Array, values: Array, **no_dropout: object
        ) -> Array:
            sentences, heads, beams, d_k = queries.shape
            grouped = feature_map(queries).reshape(sentences, sums.shape[1], -1, beams, d_k)
            weighted = jnp.einsum(
                "shgbk,shbkv->shgbv", grouped, sums.reshape(*sums.shape[:3], d_k, -1)
            )
            return (
                divide_by_total(weighted).reshape(sentences, heads, beams, -1).astype(values.dtype)
            )

        return attend_to_sums


def cast(x: Array, dtype: DTypeLike) -> Array:
    """Convert keys or values to the cache's `dtype`. In fp16 they saturate, and do not overflow."""
    most = float(jnp.finfo(jnp.float16).max)
    return (jnp.clip(x, -most, most) if dtype == jnp.float16 else x).astype(dtype)


def empty_cache(
    config: ModelConfig, sentences: int, beams: int, length: int, dtype: DTypeLike
) -> KVCache | LinearAttentionState:
    """Return an empty cache of the kind that the model's attention needs, for `length` steps."""
    rows, (d_k, d_v) = (sentences, config.num_kv_heads), config.head_widths
    layers = range(config.decoder_layers)
    if config.attention == "linear":
        return LinearAttentionState(
            [jnp.zeros((*rows, beams, d_k, d_v + 1), jnp.float32) for _ in layers]
        )
    if config.attention != "full":
        length = min(length, config.num_global_tokens + config.window + 1)
    slots = length * beams
    return KVCache(
        [KeyValues(*(jnp.zeros((*rows, slots, d), dtype) for d in (d_k, d_v))) for _ in layers],
        jnp.zeros((sentences, beams, slots), bool),
        jnp.zeros(sentences, jnp.int32),
    )
