"""The sampled softmax (Jean et al. 2015), which computes the logits of only some tokens.

In a small model the output layer takes half of a train step, mostly for tokens that are far too
unlikely to matter. Here each micro-batch has its own candidates: all of its labels, and a sample of
the other tokens. A sampled token's logit is raised by the logarithm of one over its chance of being
drawn, so that the softmax's denominator is right on average.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from t2t.data.sides import Batch
from t2t.model import Transformer
from t2t.training.loss import OutputLoss
from t2t.training.step import Objective

_UNITS = 2**12  # Chances are counted in whole units, and this many units make a chance of 1.
_LOWEST_LOG_WEIGHT = -30.0  # Keeps every token's chance above zero.
_NEWTON_STEPS = 4
_UNUSED_LOGIT = -1e4


class _Candidates(NamedTuple):
    """An output layer for the chunked loss, whose vocabulary is only the candidates."""

    table: Float[Array, "candidates width"]

    def logit_factors(self, hidden: Float[Array, "tokens width"]) -> tuple[Array, Array]:
        return hidden, self.table


def with_sampled_softmax(objective: Objective, chunked_loss: OutputLoss, extra: int) -> Objective:
    """Return `objective` with `chunked_loss` over a candidate for each label, and `extra` more."""

    def sampled(model: Transformer, batch: Batch, key: PRNGKeyArray, **named: Any) -> Any:
        dropout_key, sampling_key = jax.random.split(key)
        count = batch.target.segments.size + extra
        output_loss = partial(_sampled_loss, chunked_loss, count, sampling_key)
        return objective(model, batch, dropout_key, output_loss=output_loss, **named)

    return sampled


def _sampled_loss(
    chunked_loss: OutputLoss,
    count: int,
    key: PRNGKeyArray,
    output_layer: Any,
    hidden: Float[Array, "tokens d_model"],
    labels: Int[Array, " tokens"],
    is_real: Bool[Array, " tokens"],
    smoothing: float,
    **terms: Any,
) -> tuple[Array, Array]:
    factors, table = output_layer.logit_factors(hidden)
    if count >= len(table):
        return chunked_loss(output_layer, hidden, labels, is_real, smoothing, **terms)
    # Tokens are drawn by their mean logit in this micro-batch, which takes only one product.
    typical = (factors * is_real[:, None]).sum(0, jnp.float32) / jnp.maximum(1, is_real.sum())
    log_weights = jax.lax.stop_gradient(table @ typical)
    rows, corrections, places = draw_candidates(log_weights, labels, count, key)
    # The corrections join the product as one more column, like an output bias.
    candidates = _Candidates(jnp.column_stack([table[rows], corrections]))
    with_ones = jnp.pad(factors, [(0, 0), (0, 1)], constant_values=1)
    loss, nll = chunked_loss(candidates, with_ones, places, is_real, 0.0, **terms)
    # Label smoothing needs no sample. It adds a share of the label's lead over the mean logit, and
    # the mean logit is the product with the table's mean row.
    leads = (factors * (table[labels] - table.mean(axis=0, keepdims=True))).sum(axis=1)
    return loss + smoothing * len(table) / (len(table) - 1) * leads.sum(where=is_real), nll


def draw_candidates(
    log_weights: Float[Array, " vocabulary"],
    labels: Int[Array, " tokens"],
    count: int,
    key: PRNGKeyArray,
) -> tuple[Int[Array, " count"], Float[Array, " count"], Int[Array, " tokens"]]:
    """Draw up to `count` distinct tokens, with the labels among them, by systematic sampling.

    Any other token's chance is in proportion to its weight, and at most 1. The chances are laid end
    to end, and a token is drawn if its stretch holds a whole number. That needs no sorting.

    Returns:
        The tokens, minus the logarithm of their chances, and the place of each label among them.
        A place that stays unused gets a correction so low that its logit does not count.
    """
    size = len(log_weights)
    is_label = jnp.zeros(size, bool).at[labels].set(True)
    weights = jnp.exp(jnp.maximum(log_weights - log_weights.max(), _LOWEST_LOG_WEIGHT))
    # Newton's method raises the chances until they add up to nearly `count`, and never to more. One
    # place is kept for rounding, and some for the least chance that every token has.
    wanted, chances = count - 1 - size / _UNITS, is_label.astype(jnp.float32)
    for _ in range(_NEWTON_STEPS):
        is_open = chances < 1
        scale = jnp.maximum(0, wanted - (~is_open).sum()) / weights.sum(where=is_open)
        chances = jnp.where(is_open, jnp.minimum(1, scale * weights), 1)
    # Whole numbers add up without rounding, so no label can be missed.
    units = jnp.ceil(chances * _UNITS).astype(jnp.int32)
    ends = jnp.cumsum(units) + jax.random.randint(key, (), 0, _UNITS)
    places = jnp.where(ends % _UNITS < units, ends // _UNITS - 1, count)
    tokens = jnp.full(count, -1).at[places].set(jnp.arange(size), mode="drop")
    corrections = jnp.where(tokens < 0, _UNUSED_LOGIT, -jnp.log(units[tokens] / _UNITS))
    return tokens, corrections, places[labels]
