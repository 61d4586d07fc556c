"""Beam search with lexical constraints: a hypothesis may end only when it has all its phrases.

As in Post and Vilar's dynamic beam allocation (2018), the beam is shared among hypotheses that are
more and less far along with their phrases. Here each place in the beam goes to the best hypothesis
by its score plus a reward for each token of a phrase, and the places differ in that reward. The
first has none, and one has so much that a hypothesis with every phrase always exists.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from t2t.backends.top_k import top_k
from t2t.decoding.beam_search import BeamSearch, BeamState
from t2t.decoding.search import Hypotheses, only_end, take, token_at, with_token

MOST_PHRASES, LONGEST_PHRASE = 8, 16
LEAST_BEAM = 4
_NO_TOKEN = -1


class Phrase(NamedTuple):
    tokens: list[int]
    follows: bool = False
    """Whether it must not be written before the phrase that is listed before it."""


class Phrases(NamedTuple):
    """The phrases of a batch of sentences."""

    tokens: Int[Array, "sentences phrases tokens"]
    follows: Bool[Array, "sentences phrases"]


class WithPhrases(NamedTuple):
    """The step function's state, and what each sentence must contain."""

    inner: PyTree
    phrases: Phrases
    matched: Int[Array, "sentences beams phrases"]
    """How many of a phrase's tokens a hypothesis ends with, or all of them once it has had it."""


def padded(phrases: Sequence[Sequence[Phrase]]) -> PyTree:
    """Each sentence's phrases as `Phrases` in host memory. Any that do not fit are left out."""
    tokens = np.full((len(phrases), MOST_PHRASES, LONGEST_PHRASE), _NO_TOKEN, np.int32)
    follows = np.zeros(tokens.shape[:2], bool)
    for row, of_sentence in enumerate(phrases):
        fitting = [phrase for phrase in of_sentence if len(phrase.tokens) <= LONGEST_PHRASE]
        for place, phrase in enumerate(fitting[:MOST_PHRASES]):
            tokens[row, place, : len(phrase.tokens)] = phrase.tokens
            follows[row, place] = phrase.follows
    return Phrases._make([tokens, follows])


def with_phrases(inner: PyTree, phrases: Phrases, beam: int) -> WithPhrases:
    sentences, count = phrases.follows.shape
    return WithPhrases(inner, phrases, jnp.zeros((sentences, beam, count), jnp.int32))


@dataclass(frozen=True)
class ConstrainedSearch(BeamSearch):
    """Its state's `model` is `WithPhrases`. If the phrases cannot all be had, it finds nothing."""

    def _extend(self, state: BeamState) -> BeamState:
        inner, (phrases, follows), matched = state.model
        length, sentences = state.length + 1, len(phrases)
        last_tokens = token_at(state.alive.tokens, state.length - 1)
        log_probs, inner = self.step(inner, last_tokens, state.parents)
        log_probs = only_end(log_probs, self.end_id, where=length >= state.limits)
        awaited = _awaited(phrases, matched)

        next_tokens, log_probs = self._extensions(log_probs, awaited)
        scores = (state.alive.scores[:, :, None] + log_probs).reshape(sentences, -1)
        matched = _advanced(phrases, matched, awaited, next_tokens)
        matched = matched.reshape(sentences, -1, phrases.shape[1])
        is_met = matched == (phrases != _NO_TOKEN).sum(axis=2)[:, None]
        is_too_early = follows[:, None, 1:] & is_met[:, :, 1:] & ~is_met[:, :, :-1]
        scores = jnp.where(is_too_early.any(axis=2), -jnp.inf, scores)
        parents = jnp.arange(scores.shape[1]) // next_tokens.shape[2]
        parents = jnp.broadcast_to(parents[None], scores.shape)
        next_tokens = next_tokens.reshape(sentences, -1)
        tokens = with_token(take(state.alive.tokens, parents), state.length, next_tokens)
        ends = next_tokens == self.end_id

        may_end = ends & take((awaited == _NO_TOKEN).all(axis=2), parents)
        finished = self._finished(state, Hypotheses(tokens, jnp.where(may_end, scores, -jnp.inf)))
        alive_scores, survivors = self._allocate(jnp.where(ends, -jnp.inf, scores), matched.sum(2))
        alive = Hypotheses(take(tokens, survivors), alive_scores)
        model = WithPhrases(inner, state.model.phrases, take(matched, survivors))
        parents = take(parents, survivors)
        return BeamState(length, state.limits, state.wanted, alive, finished, parents, model)

    def _extensions(
        self,
        log_probs: Float[Array, "sentences beams vocabulary"],
        awaited: Int[Array, "sentences beams phrases"],
    ) -> tuple[Int[Array, "sentences beams tried"], Float[Array, "sentences beams tried"]]:
        """Each hypothesis's likeliest next tokens, the end token, and those of its phrases."""
        sentences, beams, size = log_probs.shape
        likeliest = top_k(log_probs.reshape(-1, 1, size), beams)[2].reshape(sentences, beams, -1)
        end = jnp.full((sentences, beams, 1), self.end_id)
        others = jnp.where(awaited == _NO_TOKEN, self.end_id, awaited)
        tokens = jnp.concatenate([likeliest, end, others], axis=2)
        is_repeated = jnp.tril(tokens[..., :, None] == tokens[..., None, :], k=-1).any(axis=3)
        return tokens, jnp.where(is_repeated, -jnp.inf, jnp.take_along_axis(log_probs, tokens, 2))

    def _allocate(
        self, scores: Float[Array, "sentences tried"], progress: Int[Array, "sentences tried"]
    ) -> tuple[Float[Array, "sentences beams"], Int[Array, "sentences beams"]]:
        """Fill the beam place by place. Returns the scores and the indices of those chosen."""

        def choose(scores: Array, reward: Array) -> tuple[Array, tuple[Array, Array]]:
            best = (scores + reward * progress).argmax(axis=1)
            is_best = jnp.arange(scores.shape[1])[None] == best[:, None]
            return jnp.where(is_best, -jnp.inf, scores), (take(scores, best[:, None])[:, 0], best)

        rewards = jnp.array([0, 1000, *np.geomspace(2, 6, self.beam - 2)], np.float32)
        chosen_scores, chosen = jax.lax.scan(choose, scores, rewards)[1]
        return chosen_scores.T, chosen.T


def _awaited(
    phrases: Int[Array, "sentences phrases tokens"], matched: Int[Array, "sentences beams phrases"]
) -> Int[Array, "sentences beams phrases"]:
    """The next token of each phrase, or `_NO_TOKEN` if the hypothesis has all of it."""
    ended = jnp.pad(phrases, [(0, 0), (0, 0), (0, 1)], constant_values=_NO_TOKEN)
    return jnp.take_along_axis(ended[:, None], matched[..., None], axis=3)[..., 0]


def _advanced(
    phrases: Int[Array, "sentences phrases tokens"],
    matched: Int[Array, "sentences beams phrases"],
    awaited: Int[Array, "sentences beams phrases"],
    tokens: Int[Array, "sentences beams tried"],
) -> Int[Array, "sentences beams tried phrases"]:
    """`matched` after each of the tokens. A phrase that is broken off starts again."""
    tokens, matched, awaited = tokens[..., None], matched[:, :, None], awaited[:, :, None]
    anew = (tokens == phrases[:, None, None, :, 0]).astype(jnp.int32)
    return jnp.where(awaited == _NO_TOKEN, matched, jnp.where(tokens == awaited, matched + 1, anew))
