"""Equation 1 in one kernel, which never writes the scores to memory: cuDNN's, and the TPU's.

Both agree with the plain path at real tokens. What they give at padding is finite, and unused.
"""

from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

SPLASH_BLOCK = 128  # Rows must be a multiple of this long.


def cudnn_attention(
    queries: Float[Array, "batch heads queries d"],
    keys: Float[Array, "batch heads keys d"],
    values: Float[Array, "batch heads keys d"],
    mask: Bool[Array, "batch queries keys"],
    implementation: Literal["cudnn", "xla"] = "cudnn",
) -> Float[Array, "batch heads queries d"]:
    # With a mask, cuDNN's gradient takes no odd lengths. On Hopper it gives NaN for a row of very
    # negative scores if the keys number 64 modulo 128 (pytorch#196678). Masked keys avoid both.
    query_length, key_length = (length + length % 2 for length in mask.shape[1:])
    key_length += 8 * (key_length % 128 == 64)

    def padded(x: Array, length: int) -> Array:
        return jnp.pad(x.swapaxes(1, 2), [(0, 0), (0, length - x.shape[2]), (0, 0), (0, 0)])

    mask = jnp.pad(
        mask, [(0, 0), (0, query_length - mask.shape[1]), (0, key_length - mask.shape[2])]
    )
    mask |= ~mask.any(axis=2, keepdims=True)  # A row that sees nothing may give NaN.
    inputs = padded(queries, query_length), padded(keys, key_length), padded(values, key_length)
    heads = jax.nn.dot_product_attention(*inputs, mask=mask[:, None], implementation=implementation)
    return heads[:, : queries.shape[2]].swapaxes(1, 2)


def splash_attention(
    queries: Float[Array, "batch heads queries d_k"],
    keys: Float[Array, "batch heads keys d_k"],
    values: Float[Array, "batch heads keys d_v"],
    segments: tuple[Int[Array, "batch queries"], Int[Array, "batch keys"]],
    causal: bool,
    interpret: bool = False,
) -> Float[Array, "batch heads queries d_v"]:
    """Equation 1 with the TPU's splash attention kernel.

    The causal mask compares indices in the row. That is correct for packed rows too, because each
    segment's tokens are in order.
    """
    from jax.experimental.pallas.ops.tpu import splash_attention as splash  # Slow to import.

    _, heads, length, d_k = queries.shape
    shape = length, keys.shape[2]
    mask = splash.CausalMask(shape) if causal else splash.FullMask(shape)
    q, kv = (next(size for size in (512, 256, SPLASH_BLOCK) if n % size == 0) for n in shape)
    blocks = splash.BlockSizes(q, kv, kv, q, kv, kv, use_fused_bwd_kernel=True)
    kernel = splash.make_splash_mha_single_device(
        splash.MultiHeadMask([mask] * heads), block_sizes=blocks, interpret=interpret
    )
    return jax.vmap(kernel)(queries * d_k**-0.5, keys, values, splash.SegmentIds(*segments))
