"""The output projection fused with the label-smoothed cross-entropy, in chunks of tokens.

Each chunk's gradient is computed by hand in the forward pass, so no logits are kept for the
backward pass or computed twice. `t2t.training.loss.cross_entropy` defines the loss.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from t2t.sizing.costs import LOSS_CHUNK

# An accelerator multiplies fastest when the tokens and the vocabulary are multiples of these sizes.
_TILE = 8, 128
_LOWEST = -1e30  # Stands for minus infinity, which would give NaN when subtracted from itself.

# f(masked, logits) gives, for each token, the largest masked logit, the sum of exp(masked logit -
# largest), and the sum of the logits. The mask hides the columns that pad the vocabulary.
Statistics = Callable[[Array, Array], tuple[Array, Array, Array]]


class Terms(NamedTuple):
    """The weights of the loss's terms: label smoothing, R-Drop and distillation."""

    smoothing: float
    r_drop_weight: float = 0.0
    teacher_weight: float = 0.0


class TeacherOutput(NamedTuple):
    """A teacher's hidden states and output table, whose product is its logits."""

    hidden: Float[Array, "tokens width"]
    table: Float[Array, "vocabulary width"]


def chunked_cross_entropy(
    hidden: Float[Array, "tokens d_model"],
    table: Float[Array, "vocabulary d_model"],
    labels: Int[Array, " tokens"],
    is_real: Bool[Array, " tokens"],
    smoothing: float,
    r_drop_weight: float = 0.0,
    teacher: TeacherOutput | None = None,
    teacher_weight: float = 0.0,
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """Return the loss and NLL of `cross_entropy(hidden @ table.T, ...)`, summed over real tokens.

    Logits are stored in the type of `hidden`, and summed in fp32. Only the loss has a gradient.
    For R-Drop, tokens 2i and 2i + 1 are twins, the same token under two dropout masks, and the loss
    gains `r_drop_weight` times their KL divergence. For distillation, a share `teacher_weight` of
    the target distribution is the `teacher`'s.
    """
    terms = Terms(smoothing, r_drop_weight, teacher_weight)
    loss, nll = _sums(terms, hidden, table, labels, is_real, teacher)
    return loss, jax.lax.stop_gradient(nll)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _sums(terms: Terms, *arrays: PyTree) -> tuple[Array, Array]:
    return _forward(terms, *arrays)[0]


def _forward(
    terms: Terms, hidden: Array, *others: PyTree
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    run = partial(sums_and_gradients, terms=terms, most_tokens=LOSS_CHUNK[hidden.dtype.itemsize])
    tile_on_cpu = 2 if terms.r_drop_weight else 1, 1  # Keep R-Drop's token pairs in one chunk.
    on_cpu = partial(run, tile=tile_on_cpu, statistics=statistics_in_two_passes)
    elsewhere = partial(run, tile=_TILE, statistics=statistics_in_one_pass)
    return jax.lax.platform_dependent(hidden, *others, cpu=on_cpu, default=elsewhere)


def _backward(
    terms: Terms, gradients: tuple[Array, Array], cotangents: tuple[Array, Array]
) -> tuple[Array | None, ...]:
    return *((cotangents[0] * x).astype(x.dtype) for x in gradients), None, None, None


_sums.defvjp(_forward, _backward)


def sums_and_gradients(
    hidden: Array,
    table: Array,
    labels: Array,
    is_real: Array,
    teacher: TeacherOutput | None = None,
    *,
    terms: Terms,
    most_tokens: int,
    tile: tuple[int, int],
    statistics: Statistics,
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """Return the summed (loss, NLL), and the loss's gradients for `hidden` and `table`.

    A chunk has about `most_tokens` tokens. Tokens and vocabulary are padded to multiples of `tile`.
    """
    tokens, vocabulary = len(hidden), len(table)
    chunks = -(-tokens // most_tokens)
    rows = tile[0] * -(-tokens // (chunks * tile[0]))
    padded = _pad(table.astype(hidden.dtype), vocabulary + -vocabulary % tile[1])

    def cut(array: Array) -> Array:
        return _pad(array, chunks * rows).reshape(chunks, rows, *array.shape[1:])

    def add_chunk(totals: list[Array], chunk: PyTree) -> tuple[list[Array], Array]:
        *arrays, teacher_hidden = chunk
        teacher_probs = (
            _teacher_probabilities(teacher_hidden, teacher.table, len(padded)) if teacher else None
        )
        *sums, d_hidden = _chunk_loss_and_gradients(
            padded, vocabulary, terms, statistics, teacher_probs, *arrays
        )
        return jax.tree.map(jnp.add, totals, sums), d_hidden

    zeros = [jnp.float32(0), jnp.float32(0), jnp.zeros(padded.shape, table.dtype)]
    pieces = cut(hidden), cut(labels), cut(is_real), teacher and cut(teacher.hidden)
    (loss, nll, d_table), d_hidden = jax.lax.scan(add_chunk, zeros, pieces, unroll=chunks == 1)
    return (loss, nll), (d_hidden.reshape(chunks * rows, -1)[:tokens], d_table[:vocabulary])


def statistics_in_two_passes(masked: Array, logits: Array) -> tuple[Array, Array, Array]:
    """Return each row's maximum, sum of exp(logit - maximum), and sum of logits. Best on a CPU."""
    peak = masked.max(axis=1)
    return peak, jnp.exp(masked - peak[:, None]).sum(axis=1), logits.sum(axis=1)


def statistics_in_one_pass(masked: Array, logits: Array) -> tuple[Array, Array, Array]:
    """Compute the softmax's `Statistics` in one pass (Milakov and Gimelshein 2018)."""

    def join(left: tuple[Array, ...], right: tuple[Array, ...]) -> tuple[Array, Array, Array]:
        (left_peak, left_sum, left_total), (right_peak, right_sum, right_total) = left, right
        # Applies to the sum with the lower peak.
        rescale = jnp.exp(-jnp.abs(left_peak - right_peak))
        partition = jnp.where(
            left_peak > right_peak, left_sum + right_sum * rescale, left_sum * rescale + right_sum
        )
        return jnp.maximum(left_peak, right_peak), partition, left_total + right_total

    of_nothing = jnp.float32(_LOWEST), jnp.float32(0), jnp.float32(0)
    return jax.lax.reduce((masked, jnp.ones_like(masked), logits), of_nothing, join, [1])


def _teacher_probabilities(hidden: Array, table: Array, columns: int) -> Array:
    logits = jnp.einsum(
        "td,vd->tv", hidden, table.astype(hidden.dtype), preferred_element_type=jnp.float32
    )
    probabilities = jax.nn.softmax(jax.lax.optimization_barrier(logits))
    return jnp.pad(probabilities, [(0, 0), (0, columns - len(table))])


def _chunk_loss_and_gradients(
    table: Array,
    vocabulary: int,
    terms: Terms,
    statistics: Statistics,
    teacher_probs: Array | None,
    hidden: Array,
    labels: Array,
    is_real: Array,
) -> tuple[Array, Array, Array, Array]:
    """Return one chunk's summed loss and NLL, and the loss's gradients for `table` and `hidden`."""
    smoothing = terms.smoothing
    # Without the barrier, XLA repeats this matrix product for each use of the logits.
    stored = jax.lax.optimization_barrier(jnp.einsum("td,vd->tv", hidden, table))
    logits = stored.astype(jnp.float32)
    ids = jnp.arange(len(table))[None]
    masked = jnp.where(ids < vocabulary, logits, _LOWEST) if vocabulary < len(table) else logits
    peak, partition, total = statistics(masked, logits)  # Padded columns add 0 to the total.
    odds = jnp.exp(masked - peak[:, None])
    log_partition = peak + jnp.log(partition)
    right = jnp.take_along_axis(stored, labels[:, None], axis=1)[:, 0].astype(jnp.float32)
    others = (total - right) / (vocabulary - 1)
    loss = log_partition - (1 - smoothing) * right - smoothing * others

    # The cross-entropy's gradient for the logits is the softmax minus the target distribution.
    wanted = jnp.where(ids == labels[:, None], 1 - smoothing, smoothing / (vocabulary - 1))
    if teacher_probs is not None:
        loss += terms.teacher_weight * (log_partition - (teacher_probs * logits).sum(axis=1) - loss)
        wanted += terms.teacher_weight * (teacher_probs - wanted)
    d_logits = odds * (is_real / partition)[:, None] - wanted * is_real[:, None]
    if terms.r_drop_weight:
        divergence, d_divergence = _divergence(logits, odds / partition[:, None])
        loss += terms.r_drop_weight * divergence
        d_logits += terms.r_drop_weight * is_real[:, None] * d_divergence
    d_logits = d_logits.astype(hidden.dtype)
    d_table = jnp.einsum("tv,td->vd", d_logits, hidden, preferred_element_type=jnp.float32)
    nll = log_partition - right
    return loss.sum(where=is_real), nll.sum(where=is_real), d_table, d_logits @ table


def _divergence(logits: Array, probabilities: Array) -> tuple[Array, Array]:
    """Return each row's share of R-Drop's KL(P, Q) + KL(Q, P), and the gradient for the logits.

    Rows 2i and 2i + 1 hold P and Q, the same token under two dropout masks. The divergence is the
    sum of (P - Q)(log P - log Q), in which logits can replace the logarithms.
    """

    def of_twin(array: Array) -> Array:
        return array.reshape(len(array) // 2, 2, -1)[:, ::-1].reshape(array.shape)

    gap = logits - of_twin(logits)
    mean_gap = (probabilities * gap).sum(axis=1)
    return mean_gap, probabilities * (gap - mean_gap[:, None] + 1) - of_twin(probabilities)


def _pad(array: Array, rows: int) -> Array:
    return jnp.pad(array, [(0, rows - len(array))] + [(0, 0)] * (array.ndim - 1))
