"""Beam search with the paper's length penalty and stopping rule (section 6.1)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

# step(state, tokens, parents) -> (log_probs, state). Hypothesis j is now hypothesis parents[j] of
# the call before, followed by tokens[j]. In the first call both are zeros, and mean nothing.
Step = Callable[[Any, Array, Array], tuple[Array, Any]]


class Hypotheses(NamedTuple):
    tokens: Int[Array, "sentences beams length"]
    scores: Float[Array, "sentences beams"]  # Best first. An unused place has minus infinity.


class Search(NamedTuple):
    length: Int[Array, " sentences"]  # Tokens chosen so far; the same for all.
    limits: Int[Array, " sentences"]  # The most tokens, the end token included.
    alive: Hypotheses  # Scored by log-probability.
    finished: Hypotheses  # Scored by log-probability over the length penalty.
    parents: Int[Array, "sentences beams"]
    model: Any  # The step function's own state.


def length_penalty(length: Int[Array, "*shape"], alpha: Any) -> Float[Array, "*shape"]:
    return ((5 + length) / 6) ** alpha


@dataclass(frozen=True)
class BeamSearch:
    """Finds the `best` best hypotheses of each sentence, keeping `beam` alive."""

    step: Step
    end_id: int
    beam: int
    alpha: Any
    best: int = 1

    def start(self, model: Any, limits: Int[Array, " sentences"], width: int) -> Search:
        """No limit may exceed `width`. A sentence with a limit of 0 is padding."""
        shape = len(limits), self.beam
        nothing = Hypotheses(jnp.zeros((*shape, width), jnp.int32), jnp.full(shape, -jnp.inf, "f4"))
        alive = nothing._replace(scores=nothing.scores.at[:, 0].set(jnp.where(limits, 0, -jnp.inf)))
        parents = jnp.zeros(shape, jnp.int32)
        return Search(jnp.zeros_like(limits), limits, alive, nothing, parents, model)

    def advance(self, search: Search, steps: int) -> Search:
        """Go on for `steps` tokens, or until no sentence can do better."""
        last = search.length[0] + steps

        def is_worthwhile(search: Search) -> Bool[Array, ""]:
            return (search.length[0] < last) & ~self.is_done(search).all()

        return jax.lax.while_loop(is_worthwhile, self._extend, search)

    def finish(self, search: Search) -> Hypotheses:
        return Hypotheses(*(array[:, : self.best] for array in search.finished))

    def is_done(self, search: Search) -> Bool[Array, " sentences"]:
        """Log-probabilities only fall, so at best a hypothesis keeps its own up to the limit."""
        at_best = search.alive.scores[:, 0] / length_penalty(search.limits, self.alpha)
        return at_best <= search.finished.scores[:, self.best - 1]

    def _extend(self, search: Search) -> Search:
        position, length = search.length[0], search.length + 1
        last_tokens = search.alive.tokens[:, :, jnp.maximum(position - 1, 0)]
        log_probs, model = self.step(search.model, last_tokens, search.parents)
        sentences, _, vocab_size = log_probs.shape

        is_end = jnp.arange(vocab_size)[None, None] == self.end_id
        is_allowed = is_end | (length < search.limits)[:, None, None]
        totals = jnp.where(is_allowed, search.alive.scores[:, :, None] + log_probs, -jnp.inf)

        # Of the best 2k at most k end, so k go on. With one extension alone, the search is greedy.
        extensions = 1 if self.beam == 1 else 2 * self.beam
        scores, choices = jax.lax.top_k(totals.reshape(sentences, -1), extensions)
        parents, next_tokens = jnp.divmod(choices, vocab_size)
        tokens = _take(search.alive.tokens, parents).at[:, :, position].set(next_tokens)
        ends = next_tokens == self.end_id

        alive_scores, survivors = jax.lax.top_k(jnp.where(ends, -jnp.inf, scores), self.beam)
        alive = Hypotheses(_take(tokens, survivors), alive_scores)

        ended = jnp.where(ends, scores / length_penalty(length, self.alpha)[:, None], -jnp.inf)
        rivals = jnp.concatenate([search.finished.scores, ended], axis=1)
        finished_scores, winners = jax.lax.top_k(rivals, self.beam)
        finished_tokens = _take(jnp.concatenate([search.finished.tokens, tokens], axis=1), winners)
        finished = Hypotheses(finished_tokens, finished_scores)
        return Search(length, search.limits, alive, finished, _take(parents, survivors), model)


def _take(
    array: Int[Array, "sentences beams *rest"], beams: Int[Array, "sentences chosen"]
) -> Int[Array, "sentences chosen *rest"]:
    return jax.vmap(lambda rows, chosen: rows[chosen])(array, beams)
