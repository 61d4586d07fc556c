"""Choosing the attention for training: a fused kernel where it is correct and faster."""

import functools
import textwrap
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import Mesh
from jax.typing import DTypeLike
from jaxtyping import Array, PyTree

from t2t.backends.checking import differing, fast_paths_allowed, split_numbers
from t2t.backends.compiler_options import compiler_options
from t2t.backends.cpu_attention import cpu_attention
from t2t.backends.decoding_kernels import ATTENTION
from t2t.backends.devices import compute_dtype, is_cpu
from t2t.backends.fused_attention import SPLASH_BLOCK, cudnn_attention, splash_attention
from t2t.config import Config, ModelConfig
from t2t.data.batches import Layout
from t2t.data.sides import Side
from t2t.model import attention
from t2t.model.attention import (
    AttentionFactory,
    AttentionFn,
    attention_mask,
    plain_attention,
    repeat_kv,
)
from t2t.runtime.console import notice

# Relative to the largest value. Rounding in bf16 costs 0.004, and a wrong mask about 1.
TOLERANCE = 0.05
_NOISE = 1.05  # The kernel wins a tie within this ratio of times, as it needs less memory.
_MOST_SCORES = 2**26  # The most scores in a trial, as the plain path writes them all to memory.
_ROUNDS, _CALLS = 3, 10


class Trial(NamedTuple):
    """Attention's forward and backward pass on a device, with a kernel and without."""

    error: float
    """The largest difference in any result or gradient, relative to the largest plain value."""
    fused_seconds: float
    plain_seconds: float


def choose(
    config: Config, mesh: Mesh, layouts: Sequence[Layout], earlier: Mapping[str, str]
) -> dict[str, str]:
    """For each row width that this host's kernel can take, "fused" or "plain": the faster one.

    An accelerator's kernel is tried at the narrowest, the middle and the widest width, and every
    other width follows the nearest of those. One wrong result rules the kernel out altogether.
    A width keeps the choice of the run's `earlier` starts, so that timing noise cannot change it.
    """
    model, device = config.model, mesh.local_devices[0]
    dtype = compute_dtype(config.train.precision, device)
    rows = {width: layout.rows // mesh.size for layout in layouts for width in layout[2:]}
    widths = [width for width in sorted(rows) if is_supported(model, dtype, device, width)]
    if not config.train.fused_attention or not widths or not may_replace_equation_1():
        return {}
    if is_cpu(mesh):  # It has no driver to go wrong.
        return dict.fromkeys(map(str, widths), "fused")
    tried = widths_to_try(widths)
    is_faster = _verdicts(model, mesh, tuple({width: rows[width] for width in tried}.items()))

    def choice(width: int) -> str:
        if (kernel := earlier.get(str(width))) in ("fused", "plain"):
            return kernel
        return "fused" if is_faster[min(tried, key=lambda other: abs(other - width))] else "plain"

    return {str(width): choice(width) for width in widths} if is_faster else {}


def may_replace_equation_1() -> bool:
    """Whether `scaled_dot_product_attention` still computes what the kernels compute."""
    return fast_paths_allowed() and _matches_reference(attention.scaled_dot_product_attention)


@functools.cache
def _matches_reference(equation_1: AttentionFn) -> bool:
    """Compare equation 1 and its gradient with the CPU's kernel, in fp32.

    That kernel runs on any device, so it stands for all the kernels here.
    """
    length = 112

    def compare(numbers: Array) -> tuple[object, object]:
        *inputs, cotangent = split_numbers(2 * numbers, *[(1, 2, length, 8)] * 4)
        mask = jnp.tri(length, dtype=bool)[None]

        def with_gradients(attend: AttentionFn, **options: object) -> object:
            heads, gradients = jax.vjp(partial(attend, mask=mask, **options), *inputs)
            return heads, gradients(cotangent)

        return with_gradients(cpu_attention), with_gradients(equation_1, rngs=nnx.Rngs(dropout=0))

    return not differing({ATTENTION: compare}, "training")


def widths_to_try(widths: Sequence[int]) -> tuple[int, int, int]:
    return widths[0], widths[len(widths) // 2], widths[-1]


@functools.cache
def _verdicts(
    model: ModelConfig, mesh: Mesh, widths_and_rows: tuple[tuple[int, int], ...]
) -> dict[int, bool]:
    """For each width, whether the kernel is as fast as plain attention. Empty if it is wrong.

    Drivers differ, and a wrong or slow kernel must not spoil a long run.
    """
    sizes = dict(widths_and_rows)
    kernel = fused_attention(mesh.local_devices[0].platform, sizes)
    try:
        results = trials(kernel, model, mesh, sizes)
        if all(trial.error <= TOLERANCE for trial in results.values()):
            ratios = {width: t.plain_seconds / t.fused_seconds for width, t in results.items()}
            speeds = ", ".join(f"{ratio:.2f} at {width} tokens" for width, ratio in ratios.items())
            notice(f"The speed of fused attention, as a multiple of the plain one's: {speeds}.")
            return {width: ratio * _NOISE >= 1 for width, ratio in ratios.items()}
        cause = "its results differ"
    except Exception as error:  # Those of cuDNN, Mosaic, XLA and JAX itself.
        cause = textwrap.shorten(repr(error), 200)
    notice(f"Using plain attention, as the fused kernel failed: {cause}")
    return {}


def is_supported(model: ModelConfig, dtype: DTypeLike, device: jax.Device, width: int) -> bool:
    """Whether the device's kernel can compute this model's attention on rows of `width`.

    No kernel supports attention dropout or a bias. The TPU's needs whole blocks.
    """
    d_k, d_v = model.head_widths
    needs_more = model.attention_dropout or model.positions == "relative"
    if needs_more or dtype != compute_dtype("auto", device):
        return False
    if device.platform == "tpu":
        return width % SPLASH_BLOCK == 0
    if device.platform == "cpu":
        return True
    return dtype == jnp.bfloat16 and d_k == d_v and d_k % 8 == 0 and d_k <= 128


def fused_attention(platform: str, widths: Collection[int], **options: Any) -> AttentionFactory:
    """Attention that uses the platform's kernel for rows of those widths, and else equation 1."""

    def factory(queries: Side, keys: Side, causal: bool) -> AttentionFn:
        if any(side.segments.shape[1] not in widths for side in (queries, keys)):
            return plain_attention(queries, keys, causal)
        if platform == "tpu":
            segments = queries.segments, keys.segments
            kernel: Callable[..., Array] = partial(
                splash_attention, segments=segments, causal=causal, **options
            )
        else:
            masked: Callable[..., Array] = cpu_attention if platform == "cpu" else cudnn_attention
            kernel = partial(masked, mask=attention_mask(queries, keys, causal), **options)

        def attend(queries: Array, *context: Array, **no_dropout: object) -> Array:
            return kernel(queries, *(repeat_kv(x, queries.shape[1]) for x in context))

        return attend

    return factory


def trials(
    kernel: AttentionFactory, model: ModelConfig, mesh: Mesh, rows: dict[int, int]
) -> dict[int, Trial]:
    """Compare and time the kernel at each width in `rows`, on this host's first device.

    Nothing is timed until everything has been compiled.
    """
    examples = {
        width: jax.device_put(example_for_trial(model, count, width), mesh.local_devices[0])
        for width, count in rows.items()
    }
    with ThreadPoolExecutor() as workers:
        jobs = {
            width: [
                workers.submit(lower_trial(way, *example).compile, compiler_options(mesh))
                for way in (kernel, plain_attention)
            ]
            for width, example in examples.items()
        }
    results = {}
    for width, example in examples.items():
        programs = [partial(job.result(), *example) for job in jobs[width]]
        pairs = zip(*(map(np.float32, program()) for program in programs), strict=True)
        error = np.max([abs(fused - plain).max() / abs(plain).max() for fused, plain in pairs])
        extremes = jobs[width][0].result()(*_with_very_negative_scores(*example))
        if not all(np.isfinite(np.float32(result)).all() for result in extremes):
            error = np.inf
        rounds = [[_seconds(program) for program in programs] for _ in range(_ROUNDS)]
        results[width] = Trial(float(error), *np.min(rounds, axis=0).tolist())
    return results


def lower_trial(
    factory: AttentionFactory, inputs: PyTree, cotangent: PyTree, side: Side
) -> jax.stages.Lowered:
    """Lower a forward and backward pass of attention, on arrays of [rows, width, heads, d]."""

    def heads_and_gradients(inputs: list[Array], cotangent: Array, side: Side) -> list[Array]:
        def real_heads(*arrays: Array) -> Array:
            by_head = [array.swapaxes(1, 2) for array in arrays]
            ways = [factory(side, side, causal) for causal in (False, True)]
            heads: Any = sum(attend(*by_head, dropout_rate=0.0, rngs=None) for attend in ways)
            return jnp.where(side.segments[:, :, None, None] > 0, heads.swapaxes(1, 2), 0)

        heads, gradients = jax.vjp(real_heads, *inputs)
        return [heads, *gradients(cotangent)]

    return jax.jit(heads_and_gradients).lower(inputs, cotangent, side)


def example_for_trial(
    model: ModelConfig, rows: int, width: int
) -> tuple[list[np.ndarray], np.ndarray, Side]:
    """Random inputs with two sentences in each row. Every second row ends in padding."""
    d_k, d_v = model.head_widths
    copies = max(1, min(rows, _MOST_SCORES // (model.heads * width**2)) // 2)
    random = np.random.default_rng(0)
    shapes = [(2, width, model.heads, d) for d in (d_k, d_k, d_v, d_v)]
    *inputs, cotangent = (random.normal(size=shape).astype(jnp.bfloat16) for shape in shapes)
    cells = np.tile(np.arange(width), (2, 1))
    segments = np.where(cells < width // 2, 1, 2) * (cells < [[width], [width - 1]])
    side = Side(cells, np.where(segments == 2, cells - width // 2, cells), segments)
    return jax.tree.map(lambda two: np.concatenate([two] * copies), (inputs, cotangent, side))


def _with_very_negative_scores(inputs: list[Array], *rest: PyTree) -> tuple[PyTree, ...]:
    """The example with every score of its first row near -120, where exp(-score) overflows fp32.

    cuDNN has given NaN gradients for such rows, which random inputs never produce. They round too
    coarsely to be compared, so a trial asks only that the results be finite.
    """
    queries, keys, values = map(np.array, inputs)
    queries[0, ..., 0], keys[0, ..., 0] = 1, -120 * queries.shape[-1] ** 0.5
    return jax.device_put([queries, keys, values], inputs[0].sharding), *rest


def _seconds(program: Callable[[], object]) -> float:
    started = time.perf_counter()
    for _ in range(_CALLS):
        results = program()
    jax.block_until_ready(results)
    return (time.perf_counter() - started) / _CALLS
