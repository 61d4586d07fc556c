"""Beam search with the paper's length penalty and stopping rule (section 6.1)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PyTree

from t2t.backends.top_k import top_k
from t2t.decoding.search import (
    UNNEEDED,
    Hypotheses,
    Shortlisted,
    Step,
    only_end,
    repeat,
    take,
    token_at,
    with_token,
)


class BeamState(NamedTuple):
    length: Int[Array, " sentences"]  # Tokens chosen so far.
    limits: Int[Array, " sentences"]  # The most tokens, the end token included.
    wanted: Int[Array, " sentences"]  # How many of the best hypotheses must be settled.
    alive: Hypotheses  # Scored by log-probability.
    finished: Hypotheses  # Scored by log-probability over the length penalty.
    parents: Int[Array, "sentences beams"]
    model: PyTree  # The step function's own state.


Penalty = Callable[[Array, ArrayLike], Array]


def length_penalty(length: Int[Array, "*shape"], alpha: ArrayLike) -> Float[Array, "*shape"]:
    return ((5 + length) / 6) ** alpha


def power_of_length(length: Int[Array, "*shape"], alpha: ArrayLike) -> Float[Array, "*shape"]:
    """transformers' length penalty."""
    return jnp.maximum(length, 1).astype(jnp.float32) ** alpha


PENALTIES: dict[str, Callable[..., Array]] = {"paper": length_penalty, "power": power_of_length}


@dataclass(frozen=True)
class BeamSearch:
    """Finds the `best` best hypotheses of each sentence, keeping `beam` alive."""

    step: Step
    end_id: int
    beam: int
    alpha: ArrayLike
    best: int = 1
    penalty: Penalty = length_penalty

    def start(
        self,
        model: PyTree,
        limits: Int[Array, " sentences"],
        width: int,
        wanted: Int[Array, " sentences"] | None = None,
    ) -> BeamState:
        """The state before the first token, with room for `width`.

        A limit of 0 marks a padding row.
        """
        shape = len(limits), self.beam
        nothing = Hypotheses(jnp.zeros((*shape, width), jnp.int32), jnp.full(shape, -jnp.inf, "f4"))
        alive = nothing._replace(scores=nothing.scores.at[:, 0].set(jnp.where(limits, 0, -jnp.inf)))
        parents = jnp.zeros(shape, jnp.int32)
        wanted = jnp.full_like(limits, self.best) if wanted is None else wanted
        return BeamState(jnp.zeros_like(limits), limits, wanted, alive, nothing, parents, model)

    def advance(self, state: BeamState, steps: ArrayLike) -> BeamState:
        """Extend the hypotheses by `steps` tokens, or until no sentence can improve."""
        return repeat(self._extend, self.is_done, state, steps)

    def finish(self, state: BeamState) -> Hypotheses:
        return Hypotheses(*(array[:, : self.best] for array in state.finished))

    def is_done(self, state: BeamState) -> Bool[Array, " sentences"]:
        return ~self._can_win(state)[:, 0]

    def _can_win(self, state: BeamState) -> Bool[Array, "sentences beams"]:
        """Whether each live hypothesis can still beat the finished ones.

        Log-probabilities only fall, so at best a hypothesis keeps its own up to the length limit.
        """
        at_best = state.alive.scores / self.penalty(state.limits, self.alpha)[:, None]
        better = (at_best[:, :, None] <= state.finished.scores[:, None]).sum(axis=2)
        return (better < state.wanted[:, None]) & (state.length < state.limits)[:, None]

    def _is_needed(self, state: BeamState) -> Bool[Array, "sentences beams"]:
        """Whether a hypothesis can still change the result. The model may skip the others."""
        return self._can_win(state)

    def _extend(self, state: BeamState) -> BeamState:
        length = state.length + 1
        last_tokens = token_at(state.alive.tokens, state.length - 1)
        parents = jnp.where(self._is_needed(state), state.parents, UNNEEDED)
        scored, model = self.step(state.model, last_tokens, parents)
        log_probs = self._end_at_limit(scored, length >= state.limits)
        totals = state.alive.scores[:, :, None] + log_probs

        # At most k of the best 2k extensions end, so k go on. A beam of 1 takes one, and is greedy.
        extensions = 1 if self.beam == 1 else 2 * self.beam
        scores, parents, next_tokens = top_k(totals, extensions)
        if isinstance(scored, Shortlisted):
            next_tokens = jax.vmap(lambda ids, *place: ids[place])(
                scored.tokens, parents, next_tokens
            )
        tokens = with_token(take(state.alive.tokens, parents), state.length, next_tokens)
        ends = next_tokens == self.end_id

        alive_scores, survivors = jax.lax.top_k(jnp.where(ends, -jnp.inf, scores), self.beam)
        alive = Hypotheses(take(tokens, survivors), alive_scores)

        finished = self._finished(state, Hypotheses(tokens, jnp.where(ends, scores, -jnp.inf)))
        parents = take(parents, survivors)
        return BeamState(length, state.limits, state.wanted, alive, finished, parents, model)

    def _end_at_limit(self, scored: Array | Shortlisted, is_last: Array) -> Array:
        """The log-probabilities, with only the end token left where a sentence is at its limit."""
        return only_end(scored, self.end_id, where=is_last)

    def _finished(self, state: BeamState, ended: Hypotheses) -> Hypotheses:
        """The best of the hypotheses that were finished before, and those that have now ended."""
        penalized = ended.scores / self.penalty(state.length + 1, self.alpha)[:, None]
        rivals = jnp.concatenate([state.finished.scores, penalized], axis=1)
        scores, winners = jax.lax.top_k(rivals, self.beam)
        tokens = jnp.concatenate([state.finished.tokens, ended.tokens], axis=1)
        return Hypotheses(take(tokens, winners), scores)
