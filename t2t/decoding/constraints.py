"""Constraints on what a search writes: forced prefixes, banned tokens and required phrases.

`constrain` wraps the step function of any search, to force a prefix and to ban tokens. Required
phrases need `ConstrainedSearch`, which is slower. Most translations have their phrases anyway, so
it is only a second search, for the sentences in whose first translation a phrase is missing.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from t2t.backends.decoding_kernels import ANY_TOKEN, top_k
from t2t.data.tokenizers.protocol import DETECTED
from t2t.decoding.search import (
    UNNEEDED,
    BeamSearch,
    BeamState,
    Hypotheses,
    Prediction,
    Step,
    take_beams,
    token_at,
    with_token,
)

TokenMask = Callable[..., Array]
"""`rule(history, position, *source_facts)` marks the tokens that may not come next.

Its result broadcasts to [sentences, beams, vocabulary].
"""
MIN_CONSTRAINED_BEAM = 4
"""The smallest beam with which `ConstrainedSearch` is run."""
_MAX_PHRASES, _MAX_PHRASE_LENGTH = 8, 16  # For one sentence; the length is in tokens.
_NO_TOKEN = -1


class RuleState(NamedTuple):
    """The state of the step function that `constrain` returns. `inner` is the wrapped step's."""

    position: Int[Array, " sentences"]
    history: Int[Array, "sentences beams length"]
    prefix: Int[Array, "sentences length"]
    prefix_length: Int[Array, " sentences"]
    source_facts: tuple[Array, ...]  # What a task's rule must know about each source.
    inner: PyTree


def start(
    inner: PyTree,
    beams: int,
    prefix: Int[Array, "sentences length"],
    prefix_length: Int[Array, " sentences"],
    source_facts: tuple[Array, ...] = (),
) -> RuleState:
    """Return the initial state for a step function from `constrain`, wrapping the state `inner`."""
    history = jnp.zeros((len(prefix), beams, prefix.shape[1]), jnp.int32)
    position = jnp.zeros_like(prefix_length)
    return RuleState(position, history, prefix, prefix_length, source_facts, inner)


def constrain(
    step: Step,
    rules: Sequence[TokenMask],
    special_tokens: int = 0,
    language_ids: Sequence[int] = (),
) -> Step:
    """Wrap `step`, which bans nothing, to force each output's prefix and then to apply `rules`.

    The first `special_tokens` of a prefix are the model's own, such as a language token, and do not
    count in the score. Where a prefix has `DETECTED`, the likeliest of `language_ids` is forced.
    """

    def constrained(
        state: RuleState,
        tokens: Int[Array, "sentences beams"],
        parents: Int[Array, "sentences beams"],
    ) -> tuple[Prediction, RuleState]:
        position = state.position
        history = with_token(take_beams(state.history, parents), position - 1, tokens)
        prediction, inner = step(state.inner, tokens, parents)
        logits = prediction.logits
        banned = jnp.zeros((*tokens.shape, 1), bool)
        for rule in rules:
            banned |= rule(history, position, *state.source_facts)
        forced = token_at(state.prefix[:, None], position)[:, :, None]
        if language_ids:
            ids = jnp.array(language_ids)
            likeliest = ids[logits[:, :1, ids].argmax(axis=2, keepdims=True)]
            forced = jnp.where(forced == DETECTED, likeliest, forced)
        is_unscored = position < special_tokens if special_tokens else None
        is_forced = position < state.prefix_length
        banned &= ~is_forced[:, None, None]
        only = jnp.where(is_forced, forced[:, 0, 0], ANY_TOKEN)
        state = state._replace(position=position + 1, history=history, inner=inner)
        return Prediction(logits, banned, is_unscored, only), state

    return constrained


def suppress_empty_output(
    end_id: int,
    unusable: Bool[Array, " vocabulary"],
    blank: Bool[Array, " vocabulary"],
    special_tokens: int = 0,
) -> TokenMask:
    """Return a rule that bans the `unusable` tokens everywhere, and prevents an empty output.

    After the `special_tokens`, the first token may not be the end token, and the first two tokens
    may not both be `blank`.
    """

    def rule(history: Array, position: Array, *source_facts: Array) -> Array:
        is_first = (position == special_tokens)[:, None, None]
        is_second = (position == special_tokens + 1)[:, None, None]
        follows_blank = is_second & blank[history[:, :, special_tokens, None]]
        is_end = (np.arange(len(blank)) == end_id)[None, None]
        return unusable[None, None] | (is_first & is_end) | (follows_blank & blank[None, None])

    return rule


def ban_before(tokens: Sequence[int], until: int, vocab_size: int) -> TokenMask:
    """Return a rule that bans `tokens` before position `until`, as for a minimum output length."""
    is_listed = np.isin(np.arange(vocab_size), tokens)
    return lambda history, position, *source_facts: (
        (position < until)[:, None, None] & is_listed[None, None]
    )


def no_repeat_ngram(n: int, vocab_size: int) -> TokenMask:
    """Return a rule that bans any token that would repeat an n-gram already in the output."""

    def rule(history: Array, position: Array, *source_facts: Array) -> Array:
        sentences, beams, length = history.shape
        places = jnp.arange(length)[None, None]
        # Whether the n - 1 tokens before a place equal the last n - 1 tokens of the hypothesis.
        repeats = (places >= n - 1) & (places < position[:, None, None])
        for back in range(1, min(n, length)):
            last = token_at(history, position - back)[:, :, None]
            repeats &= jnp.roll(history, back, axis=2) == last
        cells = jnp.arange(sentences)[:, None, None], jnp.arange(beams)[None, :, None]
        banned = jnp.zeros((sentences, beams, vocab_size), bool)
        return banned.at[*cells, jnp.where(repeats, history, vocab_size)].set(True, mode="drop")

    return rule


class Phrase(NamedTuple):
    """A sequence of consecutive tokens that an output must contain, such as a glossary's term."""

    tokens: list[int]
    follows: bool = False
    """Whether this phrase must come after the previous phrase in the sentence's list."""


class Phrases(NamedTuple):
    """The phrases that each sentence's output must contain, padded into arrays for a batch."""

    tokens: Int[Array, "sentences phrases tokens"]
    follows: Bool[Array, "sentences phrases"]


class WithPhrases(NamedTuple):
    """The step function's state, the required phrases, and each hypothesis's progress in them."""

    inner: PyTree
    phrases: Phrases
    matched: Int[Array, "sentences beams phrases"]
    """How many of each phrase's tokens are matched. A completed phrase keeps its full count."""


def pad_phrases(phrases: Sequence[Sequence[Phrase]]) -> PyTree:
    """Pad each sentence's phrases into NumPy `Phrases`, dropping overlong and surplus phrases."""
    tokens = np.full((len(phrases), _MAX_PHRASES, _MAX_PHRASE_LENGTH), _NO_TOKEN, np.int32)
    follows = np.zeros(tokens.shape[:2], bool)
    for row, of_sentence in enumerate(phrases):
        fitting = [phrase for phrase in of_sentence if len(phrase.tokens) <= _MAX_PHRASE_LENGTH]
        for place, phrase in enumerate(fitting[:_MAX_PHRASES]):
            tokens[row, place, : len(phrase.tokens)] = phrase.tokens
            follows[row, place] = phrase.follows
    return Phrases._make([tokens, follows])


def with_phrases(inner: PyTree, phrases: Phrases, beam: int) -> WithPhrases:
    """Return the initial `model` state of a `ConstrainedSearch`, with no phrase matched yet."""
    sentences, count = phrases.follows.shape
    return WithPhrases(inner, phrases, jnp.zeros((sentences, beam, count), jnp.int32))


@dataclass(frozen=True)
class ConstrainedSearch(BeamSearch):
    """Beam search in which a hypothesis may end only when it contains all its sentence's phrases.

    As in Post and Vilar's dynamic beam allocation (2018), the beam mixes hypotheses that have
    matched different numbers of phrase tokens. Each slot of the beam takes the best hypothesis by
    score plus a reward per matched token, and each slot has a different reward. The first slot's is
    zero. The second's is so large that some hypothesis always completes the phrases. The state's
    `model` is a `WithPhrases`. If no output can hold all phrases, nothing is found.
    """

    def _extend(self, state: BeamState) -> BeamState:
        inner, (phrases, follows), matched = state.model
        length, sentences = state.length + 1, len(phrases)
        last_tokens = token_at(state.alive.tokens, state.length - 1)
        parents = jnp.where(self.is_done(state)[:, None], UNNEEDED, state.parents)
        prediction, inner = self.step(inner, last_tokens, parents)
        log_probs = self._end_at_limit(prediction, length >= state.limits).log_probs(self.kernels)
        awaited = _next_phrase_tokens(phrases, matched)

        next_tokens, log_probs = self._extensions(log_probs, awaited)
        scores = (state.alive.scores[:, :, None] + log_probs).reshape(sentences, -1)
        matched = _update_matches(phrases, matched, awaited, next_tokens)
        matched = matched.reshape(sentences, -1, phrases.shape[1])
        is_met = matched == (phrases != _NO_TOKEN).sum(axis=2)[:, None]
        is_too_early = follows[:, None, 1:] & is_met[:, :, 1:] & ~is_met[:, :, :-1]
        scores = jnp.where(is_too_early.any(axis=2), -jnp.inf, scores)
        parents = jnp.arange(scores.shape[1]) // next_tokens.shape[2]
        parents = jnp.broadcast_to(parents[None], scores.shape)
        next_tokens = next_tokens.reshape(sentences, -1)
        tokens = with_token(take_beams(state.alive.tokens, parents), state.length, next_tokens)
        ends = next_tokens == self.end_id

        may_end = ends & take_beams((awaited == _NO_TOKEN).all(axis=2), parents)
        finished = self._finished(state, Hypotheses(tokens, jnp.where(may_end, scores, -jnp.inf)))
        alive_scores, survivors = self._allocate(jnp.where(ends, -jnp.inf, scores), matched.sum(2))
        alive = Hypotheses(take_beams(tokens, survivors), alive_scores)
        model = WithPhrases(inner, state.model.phrases, take_beams(matched, survivors))
        parents = take_beams(parents, survivors)
        return BeamState(length, state.limits, state.wanted, alive, finished, parents, model)

    def _extensions(
        self,
        log_probs: Float[Array, "sentences beams vocabulary"],
        awaited: Int[Array, "sentences beams phrases"],
    ) -> tuple[Int[Array, "sentences beams tried"], Float[Array, "sentences beams tried"]]:
        """Return each hypothesis's candidate next tokens, and their log-probabilities.

        The candidates are the likeliest tokens, the end token, and the next token of each phrase.
        """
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
        """Return the scores and indices of the candidates that form the next beam.

        They are ranked by score plus a reward for `progress`, the number of phrase tokens matched.
        """

        def choose(scores: Array, reward: Array) -> tuple[Array, tuple[Array, Array]]:
            best = (scores + reward * progress).argmax(axis=1)
            is_best = jnp.arange(scores.shape[1])[None] == best[:, None]
            best_scores = take_beams(scores, best[:, None])[:, 0]
            return jnp.where(is_best, -jnp.inf, scores), (best_scores, best)

        rewards = jnp.array([0, 1000, *np.geomspace(2, 6, self.beam - 2)], np.float32)
        chosen_scores, chosen = jax.lax.scan(choose, scores, rewards)[1]
        return chosen_scores.T, chosen.T


def _next_phrase_tokens(
    phrases: Int[Array, "sentences phrases tokens"], matched: Int[Array, "sentences beams phrases"]
) -> Int[Array, "sentences beams phrases"]:
    """Return the token that continues each phrase, or `_NO_TOKEN` for a completed phrase."""
    ended = jnp.pad(phrases, [(0, 0), (0, 0), (0, 1)], constant_values=_NO_TOKEN)
    return jnp.take_along_axis(ended[:, None], matched[..., None], axis=3)[..., 0]


def _update_matches(
    phrases: Int[Array, "sentences phrases tokens"],
    matched: Int[Array, "sentences beams phrases"],
    awaited: Int[Array, "sentences beams phrases"],
    tokens: Int[Array, "sentences beams tried"],
) -> Int[Array, "sentences beams tried phrases"]:
    """Return each phrase's count of matched tokens after each candidate. A mismatch restarts it."""
    tokens, matched, awaited = tokens[..., None], matched[:, :, None], awaited[:, :, None]
    anew = (tokens == phrases[:, None, None, :, 0]).astype(jnp.int32)
    return jnp.where(awaited == _NO_TOKEN, matched, jnp.where(tokens == awaited, matched + 1, anew))
