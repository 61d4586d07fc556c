"""Which attention a step uses: a fused kernel where one applies, and else equation 1."""

import textwrap
from collections.abc import Collection
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from t2t.config import ModelConfig
from t2t.console import notice
from t2t.data.sides import Side
from t2t.devices import compute_dtype
from t2t.kernels.cpu_attention import cpu_attention
from t2t.kernels.fused_attention import SPLASH_BLOCK, cudnn_attention, splash_attention
from t2t.model.attention import Attend, Attention, attention_mask, plain_attention
from t2t.model.variants.shared_heads import for_each_head

_TOLERANCE = 0.05  # Of the largest value. bf16 rounds to 0.004 of it, and a wrong mask costs 1.


def applies(model: ModelConfig, dtype: Any, device: Any, width: int) -> bool:
    """No kernel has dropout or a bias. A sentence would be mostly padding in the TPU's."""
    d_k, d_v = model.head_widths
    needs_more = model.attention_dropout or model.positions == "relative"
    if needs_more or dtype != compute_dtype("auto", device):
        return False
    if device.platform == "tpu":
        return width % SPLASH_BLOCK == 0
    if device.platform == "cpu":
        return True
    return dtype == jnp.bfloat16 and d_k == d_v and d_k % 8 == 0 and d_k <= 128


def fused_attention(platform: str, widths: Collection[int], **options: Any) -> Attention:
    """The platform's kernel for rows of those widths, and the plain path for any other."""

    def attention(queries: Side, keys: Side, causal: bool) -> Attend:
        if any(side.segments.shape[1] not in widths for side in (queries, keys)):
            return plain_attention(queries, keys, causal)
        if platform == "tpu":
            segments = queries.segments, keys.segments
            kernel: Any = partial(splash_attention, segments=segments, causal=causal, **options)
        else:
            masked: Any = cpu_attention if platform == "cpu" else cudnn_attention
            kernel = partial(masked, mask=attention_mask(queries, keys, causal), **options)

        def attend(queries: Any, *context: Any, **no_dropout: Any) -> Any:
            return kernel(queries, *(for_each_head(x, queries.shape[1]) for x in context))

        return attend

    return attention


def works(attention: Attention, model: ModelConfig, width: int) -> bool:
    """Try it on this very device. Drivers differ, and a wrong kernel must not spoil a long run."""
    d_k, d_v = model.head_widths
    random = np.random.default_rng(0)
    shapes = [(2, model.heads, width, d) for d in (d_k, d_k, d_v, d_v)]
    *inputs, cotangent = (random.normal(size=shape).astype(jnp.bfloat16) for shape in shapes)
    cells = np.tile(np.arange(width), (2, 1))
    segments = np.where(cells < width // 2, 1, 2) * (cells < [[width], [width - 1]])
    side = Side(cells, np.where(segments == 2, cells - width // 2, cells), segments)

    def results(attention: Attention, inputs: Any, cotangent: Any, side: Side) -> list[Any]:
        def real_heads(*arrays: Any) -> Any:
            ways = [attention(side, side, causal) for causal in (False, True)]
            heads = [attend(*arrays, dropout_rate=0.0, rngs=None) for attend in ways]
            return jnp.where(side.segments[:, None, :, None] > 0, sum(heads), 0)

        heads, gradients = jax.vjp(real_heads, *inputs)
        return [x.astype(jnp.float32) for x in (heads, *gradients(cotangent))]

    try:
        fused, plain = (
            jax.device_get(jax.jit(partial(results, way))(inputs, cotangent, side))
            for way in (attention, plain_attention)
        )
        pairs = zip(fused, plain, strict=True)
        if all(abs(one - other).max() <= _TOLERANCE * abs(other).max() for one, other in pairs):
            return True
        cause = "its results differ"
    except Exception as error:  # Those of cuDNN, Mosaic, XLA and JAX itself.
        cause = textwrap.shorten(repr(error), 200)
    notice(f"Rows of {width} tokens use plain attention, as the fused kernel failed: {cause}")
    return False
