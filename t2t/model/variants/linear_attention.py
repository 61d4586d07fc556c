"""Linear attention (Katharopoulos et al. 2020), which replaces exp(q·k) with f(q)·f(k)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from t2t.data.sides import Side
from t2t.model.attention import AttentionFn, repeat_kv
from t2t.model.variants.blocks import in_blocks, joined

_BLOCK = 64


def features(x: Array) -> Array:
    """The feature map f(x) = elu(x) + 1, in fp32 because it is summed over a whole sequence."""
    return jax.nn.elu(x.astype(jnp.float32)) + 1


def with_ones(values: Array) -> Array:
    """Append a column of 1s, so that a weighted sum also gives the sum of its weights."""
    return jnp.concatenate([values, jnp.ones_like(values[..., :1])], axis=-1).astype(jnp.float32)


def normalised(sums: Array) -> Array:
    return sums[..., :-1] / (sums[..., -1:] + 1e-9)


def linear_attention(queries: Side, keys: Side, causal: bool) -> AttentionFn:
    """Linear self-attention, computed directly within blocks and by running sums between them."""
    size = min(_BLOCK, queries.segments.shape[1])
    segments = in_blocks(jnp.asarray(queries.segments), size, 1)[:, None]
    mask = segments[..., :, None] == segments[..., None, :]
    mask = jnp.tril(mask) if causal else mask

    def attend(
        queries: Float[Array, "batch heads length d_k"],
        keys: Float[Array, "batch kv_heads length d_k"],
        values: Float[Array, "batch kv_heads length d_v"],
        **no_dropout: object,
    ) -> Float[Array, "batch heads length d_v"]:
        _, heads, length, _ = queries.shape
        arrays = features(queries), features(keys), with_ones(values)
        q, k, v = (in_blocks(repeat_kv(x, heads), size, 2) for x in arrays)
        sums = jnp.where(mask, q @ k.mT, 0) @ v + _of_other_blocks(q, k, v, segments, ahead=False)
        if not causal:
            sums += _of_other_blocks(q, k, v, segments, ahead=True)
        return normalised(joined(sums, 2)[:, :, :length]).astype(values.dtype)

    return attend


def _of_other_blocks(q: Array, k: Array, v: Array, segments: Array, ahead: bool) -> Array:
    """Each query's sum over its own sequence in earlier blocks, or with `ahead` in later ones."""
    leaving = segments[..., 0 if ahead else -1]  # The sequence that may go on in the next block.
    block_sums = jnp.where((segments == leaving[..., None])[..., None], k, 0).mT @ v

    def carry_on(before: PyTree, block: PyTree) -> tuple[PyTree, PyTree]:
        (sums, segment), (more, next_segment) = before, block
        goes_on = (segment == next_segment)[..., None, None]
        return (jnp.where(goes_on, sums, 0) + more, next_segment), before

    blocks = jnp.moveaxis(block_sums, 2, 0), jnp.moveaxis(leaving, 2, 0)
    nothing = tuple(jnp.zeros_like(x[0]) for x in blocks)
    _, carried = jax.lax.scan(carry_on, nothing, blocks, reverse=ahead)
    sums, entering = (jnp.moveaxis(x, 0, 2) for x in carried)
    return jnp.where((segments == entering[..., None])[..., None], q @ sums, 0)
