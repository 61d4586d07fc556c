"""Fused kernels for equation 1 in training, and the choice between a kernel and the plain code.

A GPU has cuDNN's kernel and a TPU has splash attention. Neither writes the scores to memory. A CPU
has equation 1 with a hand-written gradient. All agree with the plain code at real tokens, and give
finite, unused values at padding. A kernel is used only where it proves correct and no slower.
"""

import functools
import textwrap
import time
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Literal, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.lax import optimization_barrier
from jax.sharding import Mesh
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int, PyTree

from t2t.backends import Backend, xla_options
from t2t.backends.checking import differing, fast_paths_allowed, split_numbers
from t2t.backends.decoding_kernels import ATTENTION
from t2t.config import Config, ModelConfig
from t2t.data.batches import Layout
from t2t.data.sides import Side
from t2t.runtime.console import notice

# The error that a kernel may have, relative to the largest value of the plain code's result.
# Rounding in bf16 gives an error of 0.004, and a wrong mask an error of about 1.
TOLERANCE = 0.05
_TIE_RATIO = 1.05  # A kernel this much slower than the plain code still wins: it uses less memory.
_MOST_TRIAL_SCORES = 2**26  # Bounds a trial's memory, as plain attention stores every score.
_TIMING_ROUNDS, _CALLS_PER_ROUND = 3, 10
_SPLASH_BLOCK = 128  # Splash attention needs rows whose width is a multiple of this.

_AttentionFactory = Callable[[Side, Side, bool], Callable[..., Array]]


class PaperAttention(Hashable, Protocol):
    """The module `t2t.model.attention`, which callers pass in: `backends/` may not import it."""

    def attention_mask(self, queries: Side, keys: Side, causal: bool) -> Array: ...
    def plain_attention(self, queries: Side, keys: Side, causal: bool) -> Callable[..., Array]: ...
    def repeat_kv(self, x: Array, heads: int) -> Array: ...
    @property
    def scaled_dot_product_attention(self) -> Callable[..., Array]: ...


class Trial(NamedTuple):
    """The error and the timings of a fused kernel against plain attention, forward and backward."""

    error: float
    """The largest difference in any result or gradient, relative to the largest plain value."""
    fused_seconds: float
    plain_seconds: float


# Choosing a kernel


def attention_for(
    paper: PaperAttention, backend: Backend, fused_widths: Collection[int], **options: Any
) -> _AttentionFactory:
    """Return an attention factory that fuses only if the padded lengths are in `fused_widths`."""

    def factory(queries: Side, keys: Side, causal: bool) -> Callable[..., Array]:
        if any(side.segments.shape[1] not in fused_widths for side in (queries, keys)):
            return paper.plain_attention(queries, keys, causal)
        kernel: Callable[..., Array]
        if backend.platform == "tpu":
            segments = queries.segments, keys.segments
            kernel = partial(splash_attention, segments=segments, causal=causal, **options)
        else:
            kernel = cpu_attention if backend.platform == "cpu" else cudnn_attention
            kernel = partial(kernel, mask=paper.attention_mask(queries, keys, causal), **options)

        def attend(queries: Array, *context: Array, **no_dropout: object) -> Array:
            return kernel(queries, *(paper.repeat_kv(x, queries.shape[1]) for x in context))

        return attend

    return factory


def choose_kernels(
    paper: PaperAttention,
    config: Config,
    mesh: Mesh,
    layouts: Sequence[Layout],
    earlier: Mapping[str, str],
) -> dict[str, str]:
    """Choose "fused" or "plain" attention for each row width that the backend's kernel supports.

    A vendor's kernel is timed at the narrowest, middle and widest width, and other widths copy the
    choice of the nearest of these. One wrong result rules the kernel out at all widths. `earlier`
    holds a resumed run's previous choices, which are kept so that timing noise cannot change them.
    """
    model, backend = config.model, Backend.of(mesh)
    dtype = backend.compute_dtype(config.train.precision)
    rows = {width: layout.rows // mesh.size for layout in layouts for width in layout[2:]}
    widths = [width for width in sorted(rows) if is_supported(model, dtype, backend, width)]
    if not config.train.fused_attention or not widths or not kernels_match_equation_1(paper):
        return {}
    if not backend.has_vendor_attention:
        return dict.fromkeys(map(str, widths), "fused")
    tried = widths_to_try(widths)
    is_faster = _race(paper, model, mesh, tuple({width: rows[width] for width in tried}.items()))

    def choice(width: int) -> str:
        if (kernel := earlier.get(str(width))) in ("fused", "plain"):
            return kernel
        return "fused" if is_faster[min(tried, key=lambda other: abs(other - width))] else "plain"

    return {str(width): choice(width) for width in widths} if is_faster else {}


def is_supported(model: ModelConfig, dtype: DTypeLike, backend: Backend, width: int) -> bool:
    """Whether the backend's kernel can compute this model's attention on rows of `width` tokens.

    No kernel supports attention dropout, or the bias of relative positions.
    """
    d_k, d_v = model.head_widths
    has_dropout_or_bias = model.attention_dropout or model.positions == "relative"
    if has_dropout_or_bias or dtype != backend.compute_dtype("auto"):
        return False
    if backend.platform == "tpu":
        return width % _SPLASH_BLOCK == 0
    if backend.platform == "cpu":
        return True
    return dtype == jnp.bfloat16 and d_k == d_v and d_k % 8 == 0 and d_k <= 128


def kernels_match_equation_1(paper: PaperAttention) -> bool:
    """Whether fast paths are on, and the kernels agree with `scaled_dot_product_attention`.

    They may disagree if a user has edited that function.
    """
    return fast_paths_allowed() and _matches_cpu_kernel(paper.scaled_dot_product_attention)


@functools.cache
def _matches_cpu_kernel(equation_1: Callable[..., Array]) -> bool:
    """Compare equation 1 and its gradient with `cpu_attention`, in fp32.

    `cpu_attention` is plain JAX that runs on any device, so here it represents all three kernels.
    """
    length = 112

    def compare(numbers: Array) -> tuple[object, object]:
        *inputs, cotangent = split_numbers(2 * numbers, *[(1, 2, length, 8)] * 4)
        mask = jnp.tri(length, dtype=bool)[None]

        def with_gradients(attend: Callable[..., Array], **options: object) -> object:
            heads, gradients = jax.vjp(partial(attend, mask=mask, **options), *inputs)
            return heads, gradients(cotangent)

        return with_gradients(cpu_attention), with_gradients(equation_1, rngs=nnx.Rngs(dropout=0))

    return not differing({ATTENTION: compare}, "training")


# Testing a vendor's kernel on the device: drivers differ, and a fault would spoil a long run


def widths_to_try(widths: Sequence[int]) -> tuple[int, int, int]:
    return widths[0], widths[len(widths) // 2], widths[-1]


@functools.cache
def _race(
    paper: PaperAttention,
    model: ModelConfig,
    mesh: Mesh,
    widths_and_rows: tuple[tuple[int, int], ...],
) -> dict[int, bool]:
    """Map each width to whether the fused kernel is fast enough. Return {} if the kernel fails."""
    try:
        results = run_trials(paper, model, mesh, dict(widths_and_rows))
        if all(trial.error <= TOLERANCE for trial in results.values()):
            ratios = {width: t.plain_seconds / t.fused_seconds for width, t in results.items()}
            speeds = ", ".join(f"{ratio:.2f} at {width} tokens" for width, ratio in ratios.items())
            notice(f"The speed of fused attention, as a multiple of plain attention's: {speeds}.")
            return {width: ratio * _TIE_RATIO >= 1 for width, ratio in ratios.items()}
        cause = "its results differ"
    except Exception as error:  # cuDNN, Mosaic, XLA and JAX each raise their own types.
        cause = textwrap.shorten(repr(error), 200)
    notice(f"Using plain attention, as the fused kernel failed: {cause}")
    return {}


def run_trials(
    paper: PaperAttention, model: ModelConfig, mesh: Mesh, rows_by_width: Mapping[int, int]
) -> dict[int, Trial]:
    """Compare and time the kernel and the plain code at each width, on this host's first device.

    Nothing is timed until everything has been compiled.
    """
    fused = attention_for(paper, Backend.of(mesh), rows_by_width)
    examples = {
        width: jax.device_put(example_for_trial(model, rows, width), mesh.local_devices[0])
        for width, rows in rows_by_width.items()
    }
    with ThreadPoolExecutor() as workers:
        jobs = {
            width: [
                workers.submit(lower_trial(factory, *example).compile, xla_options(mesh))
                for factory in (fused, paper.plain_attention)
            ]
            for width, example in examples.items()
        }
    results = {}
    for width, example in examples.items():
        programs = [partial(job.result(), *example) for job in jobs[width]]
        pairs = zip(*(map(np.float32, program()) for program in programs), strict=True)
        error = np.max([abs(ours - plain).max() / abs(plain).max() for ours, plain in pairs])
        extremes = jobs[width][0].result()(*_with_very_negative_scores(*example))
        if not all(np.isfinite(np.float32(result)).all() for result in extremes):
            error = np.inf
        rounds = [[_time_call(program) for program in programs] for _ in range(_TIMING_ROUNDS)]
        results[width] = Trial(float(error), *np.min(rounds, axis=0).tolist())
    return results


def lower_trial(
    factory: _AttentionFactory, inputs: PyTree, cotangent: PyTree, side: Side
) -> jax.stages.Lowered:
    """Lower a forward and backward pass of attention, on arrays of [rows, width, heads, d]."""

    def heads_and_gradients(inputs: list[Array], cotangent: Array, side: Side) -> list[Array]:
        def heads_at_real_tokens(*arrays: Array) -> Array:
            by_head = [array.swapaxes(1, 2) for array in arrays]
            attends = [factory(side, side, causal) for causal in (False, True)]
            heads: Any = sum(attend(*by_head, dropout_rate=0.0, rngs=None) for attend in attends)
            return jnp.where(side.segments[:, :, None, None] > 0, heads.swapaxes(1, 2), 0)

        heads, gradients = jax.vjp(heads_at_real_tokens, *inputs)
        return [heads, *gradients(cotangent)]

    return jax.jit(heads_and_gradients).lower(inputs, cotangent, side)


def example_for_trial(
    model: ModelConfig, rows: int, width: int
) -> tuple[list[np.ndarray], np.ndarray, Side]:
    """Return random Q, K and V, a random output gradient, and the tokens' positions and segments.

    Each row packs two sentences, and every other row ends in padding, so that masks are tested.
    """
    d_k, d_v = model.head_widths
    copies = max(1, min(rows, _MOST_TRIAL_SCORES // (model.heads * width**2)) // 2)
    random = np.random.default_rng(0)
    shapes = [(2, width, model.heads, d) for d in (d_k, d_k, d_v, d_v)]
    *inputs, cotangent = (random.normal(size=shape).astype(jnp.bfloat16) for shape in shapes)
    cells = np.tile(np.arange(width), (2, 1))
    segments = np.where(cells < width // 2, 1, 2) * (cells < [[width], [width - 1]])
    side = Side(cells, np.where(segments == 2, cells - width // 2, cells), segments)
    return jax.tree.map(lambda two: np.concatenate([two] * copies), (inputs, cotangent, side))


def _with_very_negative_scores(inputs: list[Array], *rest: PyTree) -> tuple[PyTree, ...]:
    """Return a trial's inputs, changed so that all attention scores of row 0 are near -120.

    There exp(-score) overflows fp32, and cuDNN has given NaN gradients. Random inputs never score
    so low. These scores round too coarsely to compare, so a trial checks only for finite results.
    """
    queries, keys, values = map(np.array, inputs)
    queries[0, ..., 0], keys[0, ..., 0] = 1, -120 * queries.shape[-1] ** 0.5
    return jax.device_put([queries, keys, values], inputs[0].sharding), *rest


def _time_call(program: Callable[[], object]) -> float:
    started = time.perf_counter()
    for _ in range(_CALLS_PER_ROUND):
        results = program()
    jax.block_until_ready(results)
    return (time.perf_counter() - started) / _CALLS_PER_ROUND


# The kernels


def cudnn_attention(
    queries: Float[Array, "batch heads queries d"],
    keys: Float[Array, "batch heads keys d"],
    values: Float[Array, "batch heads keys d"],
    mask: Bool[Array, "batch queries keys"],
    implementation: Literal["cudnn", "xla"] = "cudnn",
) -> Float[Array, "batch heads queries d"]:
    """Compute equation 1 with cuDNN's kernel, after padding the inputs to lengths it supports.

    With a mask, cuDNN's gradient takes no odd lengths. On Hopper it also gives NaN for a row of
    very negative scores if the keys number 64 modulo 128 (pytorch#196678).
    """
    query_length, key_length = (length + length % 2 for length in mask.shape[1:])
    key_length += 8 * (key_length % 128 == 64)

    def pad(x: Array, length: int) -> Array:
        return jnp.pad(x.swapaxes(1, 2), [(0, 0), (0, length - x.shape[2]), (0, 0), (0, 0)])

    mask = jnp.pad(
        mask, [(0, 0), (0, query_length - mask.shape[1]), (0, key_length - mask.shape[2])]
    )
    mask |= ~mask.any(axis=2, keepdims=True)  # A query that sees no key may give NaN.
    inputs = pad(queries, query_length), pad(keys, key_length), pad(values, key_length)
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
    q, kv = (next(size for size in (512, 256, _SPLASH_BLOCK) if n % size == 0) for n in shape)
    blocks = splash.BlockSizes(q, kv, kv, q, kv, kv, use_fused_bwd_kernel=True)
    kernel = splash.make_splash_mha_single_device(
        splash.MultiHeadMask([mask] * heads), block_sizes=blocks, interpret=interpret
    )
    return jax.vmap(kernel)(queries * d_k**-0.5, keys, values, splash.SegmentIds(*segments))


@jax.custom_vjp
def cpu_attention(
    queries: Float[Array, "batch heads queries d_k"],
    keys: Float[Array, "batch heads keys d_k"],
    values: Float[Array, "batch heads keys d_v"],
    mask: Bool[Array, "batch queries keys"],
) -> Float[Array, "batch heads queries d_v"]:
    """Equation 1 without dropout, with a hand-written gradient that is faster on a CPU.

    The gradient passes over the scores half as often as JAX's own. It also has no matrix product
    with a transposed left operand, for which XLA's CPU routine is slow.
    """
    return _cpu_forward(queries, keys, values, mask)[0]


def _cpu_forward(
    queries: Array, keys: Array, values: Array, mask: Array
) -> tuple[Array, tuple[Array, ...]]:
    queries = queries * queries.shape[-1] ** -0.5
    scores = jnp.where(mask[:, None], jnp.einsum("bhqd,bhkd->bhqk", queries, keys), -1e30)
    weights = optimization_barrier(jax.nn.softmax(scores))
    heads = weights @ values
    return heads, (queries, keys, values, weights, heads)


def _cpu_backward(residuals: tuple[Array, ...], d_heads: Array) -> tuple[Array | None, ...]:
    queries, keys, values, weights, heads = residuals
    d_weights = jnp.einsum("bhqd,bhkd->bhqk", d_heads, values)
    # The softmax's gradient needs the mean of `d_weights` under `weights`, which equals this sum.
    mean = (d_heads * heads).sum(axis=-1, keepdims=True)
    d_scores = optimization_barrier(weights * (d_weights - mean))
    d_queries = d_scores @ keys * queries.shape[-1] ** -0.5
    return (
        d_queries,
        _transposed_matmul(d_scores, queries),
        _transposed_matmul(weights, d_heads),
        None,
    )


def _transposed_matmul(scores: Array, rows: Array) -> Array:
    """Compute scores^T @ rows as (rows^T @ scores)^T, to avoid transposing the large `scores`."""
    return optimization_barrier(optimization_barrier(rows.mT) @ scores).mT


cpu_attention.defvjp(_cpu_forward, _cpu_backward)
