"""Attention (section 3.2)."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from t2t.config import ModelConfig
from t2t.data.sides import Side
from t2t.model.layers import Linear, dropout

# attend(Q, K, V, dropout_rate=..., rngs=...): equation 1 with its mask already bound. Layers are
# given this function, so a fused kernel or the KV cache can replace it without changing a layer.
AttentionFn = Callable[..., Array]
# Makes an `AttentionFn` from the positions and segments (`Side`) of the queries, those of the keys,
# and `causal`.
AttentionFactory = Callable[[Side, Side, bool], AttentionFn]


def attention_mask(queries: Side, keys: Side, causal: bool) -> Bool[Array, "batch queries keys"]:
    """Return a mask of the keys that each query may attend to (section 3.2.3).

    A query attends only to keys of its own sentence pair, and if `causal` to none at a later
    position. Padding counts as a separate sentence, so one rule covers padded and packed rows.
    """
    mask = jnp.equal(queries.segments[:, :, None], keys.segments[:, None, :])
    if causal:
        mask &= queries.positions[:, :, None] >= keys.positions[:, None, :]
    return mask


def scaled_dot_product_attention(
    queries: Float[Array, "batch heads queries d_k"],
    keys: Float[Array, "batch kv_heads keys d_k"],
    values: Float[Array, "batch kv_heads keys d_v"],
    mask: Bool[Array, "batch #queries keys"],
    dropout_rate: float = 0.0,
    rngs: nnx.Rngs | None = None,
    bias: Float[Array, "batch heads #queries keys"] | None = None,
) -> Float[Array, "batch heads queries d_v"]:
    """Return softmax(QK^T / sqrt(d_k) + bias) V (equation 1). `bias` is for relative positions."""
    _, heads, _, d_k = queries.shape
    keys, values = repeat_kv(keys, heads), repeat_kv(values, heads)
    scores = jnp.einsum("bhqd,bhkd->bhqk", queries, keys, preferred_element_type=jnp.float32)
    scores = scores * d_k**-0.5 if bias is None else scores * d_k**-0.5 + bias
    scores = jnp.where(mask[:, None], scores, -1e30)  # -inf would make padding NaN.
    weights = dropout(jax.nn.softmax(scores), dropout_rate, rngs)
    return jnp.einsum("bhqk,bhkd->bhqd", weights.astype(values.dtype), values)


def repeat_kv(
    x: Float[Array, "batch kv_heads keys d"], heads: int
) -> Float[Array, "batch heads keys d"]:
    """Repeat each key or value head for the query heads that share it (grouped-query attention)."""
    return x if x.shape[1] == heads else jnp.repeat(x, heads // x.shape[1], axis=1)


def plain_attention(queries: Side, keys: Side, causal: bool) -> AttentionFn:
    """Return equation 1 with the mask for `queries` and `keys` bound. This is the default."""
    return partial(scaled_dot_product_attention, mask=attention_mask(queries, keys, causal))


class KeyValues(NamedTuple):
    """Projected keys and values, which decoding keeps in its KV cache."""

    keys: Float[Array, "batch kv_heads keys d_k"]
    values: Float[Array, "batch kv_heads keys d_v"]


class MultiHeadAttention(nnx.Module):
    """Concat(head_1, ..., head_h) W^O, where head_i = Attention(QW_i^Q, KW_i^K, VW_i^V) (3.2.2)."""

    def __init__(self, config: ModelConfig, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        d_model, heads, kv_heads = config.d_model, config.heads, config.num_kv_heads
        self.d_k, self.d_v = config.head_widths  # In the paper, both are d_model / heads.
        self.dropout_rate = config.attention_dropout
        # Q, K and V are initialized with the fan-out that they would have as one fused matrix.
        qkv_width = heads * (2 * self.d_k + self.d_v)
        projection = partial(Linear, dtype=dtype, rngs=rngs, bias=config.bias)
        self.query = projection(d_model, heads * self.d_k, fan_out=qkv_width)
        self.key = projection(d_model, kv_heads * self.d_k, fan_out=qkv_width)
        self.value = projection(d_model, kv_heads * self.d_v, fan_out=qkv_width)
        self.output = projection(heads * self.d_v, d_model)

    def project_kv(self, x: Float[Array, "batch keys d_model"]) -> KeyValues:
        """Project `x` to keys and values. This is a separate method so decoding can cache them."""
        return KeyValues(_split_heads(self.key(x), self.d_k), _split_heads(self.value(x), self.d_v))

    def __call__(
        self,
        x: Float[Array, "batch queries d_model"],
        context: KeyValues,
        attend: AttentionFn,
        rngs: nnx.Rngs | None = None,
    ) -> Float[Array, "batch queries d_model"]:
        queries = _split_heads(self.query(x), self.d_k)
        heads = attend(queries, *context, dropout_rate=self.dropout_rate, rngs=rngs)
        return self.output(heads.swapaxes(1, 2).reshape(*x.shape[:2], -1))


def _split_heads(
    x: Float[Array, "batch length width"], d: int
) -> Float[Array, "batch heads length d"]:
    return x.reshape(*x.shape[:2], -1, d).swapaxes(1, 2)
