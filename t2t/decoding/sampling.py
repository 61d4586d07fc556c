"""A search that draws each token at random from the model's distribution."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PyTree, UInt32

from t2t.config import Sampling
from t2t.decoding.beam_search import Penalty, length_penalty
from t2t.decoding.search import UNNEEDED, Hypotheses, Step, only_end, repeat, token_at, with_token


class SamplingState(NamedTuple):
    length: Int[Array, " sentences"]  # Tokens chosen so far.
    limits: Int[Array, " sentences"]  # The most tokens, the end token included.
    seeds: UInt32[Array, " sentences"]
    drawn: Hypotheses  # Scored by log-probability; once ended, over the length penalty.
    is_open: Bool[Array, "sentences samples"]
    model: PyTree  # The step function's own state.


def apply_temperature_top_k_top_p(
    log_probs: Float[Array, "*rows vocabulary"], how: Sampling
) -> Float[Array, "*rows vocabulary"]:
    """Apply the temperature, keep the `top_k` likeliest, and of those the nucleus of `top_p`."""
    logits = (log_probs - log_probs.max(axis=-1, keepdims=True)) / max(how.temperature, 1e-30)
    if not how.top_k and not how.top_p:
        return logits
    size = logits.shape[-1]
    best, _ = jax.lax.top_k(logits, min(how.top_k or size, size))
    if how.top_p:
        shares = jax.nn.softmax(best)
        best = jnp.where(jnp.cumsum(shares, axis=-1) - shares < how.top_p, best, jnp.inf)
    return jnp.where(logits >= best.min(axis=-1, keepdims=True), logits, -jnp.inf)


@dataclass(frozen=True)
class Sampler:
    """Draws `samples` hypotheses for each sentence, and scores them by the unmodified model."""

    step: Step
    end_id: int
    samples: int
    alpha: ArrayLike
    how: Sampling
    penalty: Penalty = length_penalty

    def start(
        self,
        model: PyTree,
        limits: Int[Array, " sentences"],
        width: int,
        seeds: UInt32[Array, " sentences"],
    ) -> SamplingState:
        shape = len(limits), self.samples
        nothing = Hypotheses(jnp.zeros((*shape, width), jnp.int32), jnp.zeros(shape, jnp.float32))
        is_open = jnp.broadcast_to(limits[:, None] > 0, shape)
        return SamplingState(jnp.zeros_like(limits), limits, seeds, nothing, is_open, model)

    def advance(self, state: SamplingState, steps: ArrayLike) -> SamplingState:
        return repeat(self._extend, self.is_done, state, steps)

    def finish(self, state: SamplingState) -> Hypotheses:
        return state.drawn

    def is_done(self, state: SamplingState) -> Bool[Array, " sentences"]:
        return ~state.is_open.any(axis=1) | (state.length >= state.limits)

    def _extend(self, state: SamplingState) -> SamplingState:
        (tokens, scores), length = state.drawn, state.length + 1
        itself = jnp.where(state.is_open, jnp.arange(self.samples)[None], UNNEEDED)
        log_probs, model = self.step(state.model, token_at(tokens, state.length - 1), itself)
        log_probs = only_end(log_probs, self.end_id, where=length >= state.limits)

        def draw(seed: Array, position: Array, logits: Array) -> Array:
            key = jax.random.fold_in(jax.random.key(seed), position)
            return jax.random.categorical(key, logits)

        chosen = jax.vmap(draw)(
            state.seeds, state.length, apply_temperature_top_k_top_p(log_probs, self.how)
        )
        totals = scores + jnp.take_along_axis(log_probs, chosen[:, :, None], axis=2)[:, :, 0]
        ends = chosen == self.end_id
        totals = jnp.where(ends, totals / self.penalty(length, self.alpha)[:, None], totals)
        scores = jnp.where(state.is_open, totals, scores)
        drawn = Hypotheses(with_token(tokens, state.length, chosen), scores)
        return SamplingState(length, state.limits, state.seeds, drawn, state.is_open & ~ends, model)
