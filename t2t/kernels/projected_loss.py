"""The output projection and the smoothed cross-entropy in one, with the gradient written out.

Automatic differentiation passes over the tokens x vocabulary matrix about ten times; this takes
four. `t2t.training.loss.cross_entropy` is the definition.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def projected_cross_entropy(
    hidden: Float[Array, "tokens d_model"],
    table: Float[Array, "vocabulary d_model"],
    labels: Int[Array, " tokens"],
    smoothing: float,
) -> tuple[Float[Array, " tokens"], Float[Array, " tokens"]]:
    """`cross_entropy(hidden @ table.T, labels, smoothing)`, with fp32 logits."""
    return _forward(hidden, table, labels, smoothing)[0]


def _forward(hidden: Array, table: Array, labels: Array, smoothing: float) -> Any:
    logits = jnp.einsum("td,vd->tv", hidden, table, preferred_element_type=jnp.float32)
    logits = jax.lax.optimization_barrier(logits)  # Or XLA multiplies anew for each of its uses.
    peak = logits.max(axis=1)
    odds = jnp.exp(logits - peak[:, None])
    partition = odds.sum(axis=1)
    log_partition = peak + jnp.log(partition)
    right = jnp.take_along_axis(logits, labels[:, None], axis=1)[:, 0]
    others = (logits.sum(axis=1) - right) / (len(table) - 1)
    loss = log_partition - (1 - smoothing) * right - smoothing * others
    return (loss, log_partition - right), (hidden, table, labels, odds, partition)


def _backward(smoothing: float, kept: Any, cotangents: tuple[Array, Array]) -> Any:
    """The gradient of a cross-entropy by its logits is the softmax less the wanted distribution."""
    hidden, table, labels, odds, partition = kept
    of_loss, of_nll = cotangents
    is_right = labels[:, None] == jnp.arange(len(table))[None]
    wanted = jnp.where(
        is_right,
        (of_loss * (1 - smoothing) + of_nll)[:, None],
        (of_loss * smoothing / (len(table) - 1))[:, None],
    )
    of_logits = (odds * ((of_loss + of_nll) / partition)[:, None] - wanted).astype(hidden.dtype)
    return of_logits @ table, jnp.einsum("tv,td->vd", of_logits, hidden), None


projected_cross_entropy.defvjp(_forward, _backward)
