"""Beam search (section 6.1) and sampling, around any function that gives the next token's scores.

A search has the methods `start`, `advance`, `is_done` and `finish`, and knows the model only as a
`Step`. The first axis of every array in its state is the sentence, and a row of zeros is a sentence
that is done. So a scheduler can let sentences join and leave between calls, each at a length of its
own, and can enlarge a state by padding it with zeros.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PyTree, Shaped, UInt32

from t2t.backends.decoding_kernels import ANY_TOKEN, Extensions, Kernels


class Prediction(NamedTuple):
    """A model's logits for each hypothesis's next token, and what the search's rules make of them.

    The rules are kept apart from the logits, so that a kernel can apply them in one pass.
    """

    logits: Float[Array, "sentences beams vocabulary"]
    banned: Bool[ArrayLike, "#sentences #beams #vocabulary"] = np.zeros((1, 1, 1), bool)
    is_unscored: Bool[Array, " sentences"] | None = None
    """Where the one token that is allowed does not count in the score."""
    only: Int[ArrayLike, " #sentences"] = np.full(1, ANY_TOKEN)
    """The only token allowed next, or `ANY_TOKEN`. `banned` still applies to it."""

    def log_probs(self, kernels: Kernels) -> Float[Array, "sentences beams vocabulary"]:
        return self._cost(kernels.allowed_log_probs(self.logits, self.banned, self.only))

    def best_extensions(self, scores: Array, needed: Array, k: int, kernels: Kernels) -> Extensions:
        """Return the `k` best extensions of each sentence's hypotheses, which have `scores`."""

        def score(log_probs: Array) -> Array:
            return scores[:, :, None] + self._cost(log_probs)

        return kernels.best_extensions(self.logits, self.banned, self.only, needed, score, k)

    def ending(self, end_id: int, where: Bool[Array, " sentences"]) -> "Prediction":
        """Return this prediction with only the end token allowed where `where` is True."""
        return self._replace(only=jnp.where(where, end_id, self.only))

    def _cost(self, log_probs: Array) -> Array:
        if self.is_unscored is None:
            return log_probs
        return jnp.where(self.is_unscored[:, None, None] & jnp.isfinite(log_probs), 0, log_probs)


Step = Callable[[PyTree, Array, Array], tuple[Prediction, PyTree]]
"""`step(state, tokens, parents)` returns the prediction of the next token, and the next state.

Hypothesis j is now hypothesis `parents[j]` of the previous call, followed by `tokens[j]`. In the
first call both arguments mean nothing.
"""
UNNEEDED = -1
"""The value in `parents` for a hypothesis that cannot affect the result, and may be skipped."""
_SAMPLING_BLOCK = 128
Penalty = Callable[[Any, Any], Any]
"""A length penalty, as a function of a length and of alpha. Both may be numbers or arrays."""


class Hypotheses(NamedTuple):
    """Several outputs for each sentence, whole or unfinished, with their scores."""

    tokens: Int[Array, "sentences beams length"]
    scores: Float[Array, "sentences beams"]  # Minus infinity where there is no hypothesis.


class BeamState(NamedTuple):
    """The state of a beam search over a batch of sentences."""

    length: Int[Array, " sentences"]  # The number of tokens chosen so far.
    limits: Int[Array, " sentences"]  # The longest output allowed, with its end token.
    wanted: Int[Array, " sentences"]  # How many best hypotheses must be final before stopping.
    alive: Hypotheses  # Scored by log-probability.
    finished: Hypotheses  # Scored by log-probability over the length penalty.
    parents: Int[Array, "sentences beams"]
    model: PyTree  # The step function's own state.


def length_penalty(length: Any, alpha: Any) -> Any:
    """The length penalty of Wu et al. (2016), which the paper uses with alpha = 0.6."""
    return ((5 + length) / 6) ** alpha


def _power_of_length(length: Any, alpha: Any) -> Any:
    """The length penalty of the transformers library. A length of 0 counts as 1."""
    return (1.0 * length + (length == 0)) ** alpha


PENALTIES: dict[str, Penalty] = {"paper": length_penalty, "power": _power_of_length}


@dataclass(frozen=True)
class Search(ABC):
    """The base class of beam search and sampling, which keep `beam` hypotheses per sentence."""

    step: Step
    end_id: int
    beam: int
    alpha: ArrayLike
    kernels: Kernels = field(default=Kernels(), kw_only=True)

    def advance(self, state: PyTree, steps: ArrayLike) -> PyTree:
        """Extend the hypotheses by `steps` tokens, or until every sentence is done."""
        return jax.lax.while_loop(
            lambda loop: jnp.less(loop[0], steps) & ~self.is_done(loop[1]).all(),
            lambda loop: (loop[0] + 1, self._extend(loop[1])),
            (0, state),
        )[1]

    @abstractmethod
    def is_done(self, state: PyTree) -> Bool[Array, " sentences"]: ...

    @abstractmethod
    def _extend(self, state: PyTree) -> PyTree: ...


@dataclass(frozen=True)
class BeamSearch(Search):
    """The paper's beam search. It keeps `beam` hypotheses alive, and returns the top `best`."""

    best: int = 1
    penalty: Penalty = length_penalty

    def start(
        self,
        model: PyTree,
        limits: Int[Array, " sentences"],
        width: int,
        wanted: Int[Array, " sentences"] | None = None,
    ) -> BeamState:
        """Return the state before the first token, for outputs of up to `width` tokens.

        `model` is the step function's first state. A limit of 0 marks a row of padding.
        """
        shape = len(limits), self.beam
        nothing = Hypotheses(jnp.zeros((*shape, width), jnp.int32), jnp.full(shape, -jnp.inf, "f4"))
        alive = nothing._replace(scores=nothing.scores.at[:, 0].set(jnp.where(limits, 0, -jnp.inf)))
        parents = jnp.zeros(shape, jnp.int32)
        wanted = jnp.full_like(limits, self.best) if wanted is None else wanted
        return BeamState(jnp.zeros_like(limits), limits, wanted, alive, nothing, parents, model)

    def finish(self, state: BeamState) -> Hypotheses:
        return Hypotheses(*(array[:, : self.best] for array in state.finished))

    def is_done(self, state: BeamState) -> Bool[Array, " sentences"]:
        return ~self._can_win(state)[:, 0]

    def _can_win(self, state: BeamState) -> Bool[Array, "sentences beams"]:
        """Whether each live hypothesis can still beat the finished ones.

        Log-probabilities only fall, so a hypothesis does best by reaching the length limit, where
        the penalty is largest, with the log-probability that it has now.
        """
        at_best = state.alive.scores / self.penalty(state.limits, self.alpha)[:, None]
        better = (at_best[:, :, None] <= state.finished.scores[:, None]).sum(axis=2)
        return (better < state.wanted[:, None]) & (state.length < state.limits)[:, None]

    def _is_needed(self, state: BeamState) -> Bool[Array, "sentences beams"]:
        """Whether a hypothesis can still change the result. The model may skip the others."""
        return self._can_win(state)

    def _extend(self, state: BeamState) -> BeamState:
        """One step: add a token to each live hypothesis, and keep the best of the extensions."""
        length = state.length + 1
        last_tokens = token_at(state.alive.tokens, state.length - 1)
        needed = self._is_needed(state)
        parents = jnp.where(needed, state.parents, UNNEEDED)
        prediction, model = self.step(state.model, last_tokens, parents)
        prediction = self._end_at_limit(prediction, length >= state.limits)

        # Take twice as many extensions as beams. Each beam has only one extension that ends, so a
        # full beam remains alive. A beam of 1 takes just one extension, which is greedy search.
        extensions = 1 if self.beam == 1 else 2 * self.beam
        scores, parents, next_tokens = prediction.best_extensions(
            state.alive.scores, needed, extensions, self.kernels
        )
        tokens = with_token(take_beams(state.alive.tokens, parents), state.length, next_tokens)
        ends = next_tokens == self.end_id

        alive_scores, survivors = jax.lax.top_k(jnp.where(ends, -jnp.inf, scores), self.beam)
        alive = Hypotheses(take_beams(tokens, survivors), alive_scores)

        finished = self._finished(state, Hypotheses(tokens, jnp.where(ends, scores, -jnp.inf)))
        parents = take_beams(parents, survivors)
        return BeamState(length, state.limits, state.wanted, alive, finished, parents, model)

    def _end_at_limit(self, prediction: Prediction, is_last: Array) -> Prediction:
        return prediction.ending(self.end_id, where=is_last)

    def _finished(self, state: BeamState, ended: Hypotheses) -> Hypotheses:
        """Apply the length penalty to `ended`, merge with `state.finished`, and return the best."""
        penalized = ended.scores / self.penalty(state.length + 1, self.alpha)[:, None]
        rivals = jnp.concatenate([state.finished.scores, penalized], axis=1)
        scores, winners = jax.lax.top_k(rivals, self.beam)
        tokens = jnp.concatenate([state.finished.tokens, ended.tokens], axis=1)
        return Hypotheses(take_beams(tokens, winners), scores)


@dataclass(frozen=True)
class TransformersSearch(BeamSearch):
    """Beam search as the transformers library does it, for models published with its settings.

    It keeps the same hypotheses alive as the paper's search, and differs in how they end.
    Only the best `beam` extensions may end, and ending at the length limit costs nothing. Once
    `beam` hypotheses have ended, the search stops if no live one beats the worst of them at its
    present length. With `early_stopping` it stops in any case.
    """

    early_stopping: bool = False

    def _is_needed(self, state: BeamState) -> Bool[Array, "sentences beams"]:
        # Even a hypothesis that cannot win is needed, as the search stops by how many have ended.
        return jnp.isfinite(state.alive.scores) & ~self.is_done(state)[:, None]

    def _extend(self, state: BeamState) -> BeamState:
        state = super()._extend(state)
        worst = state.finished.scores[:, -1]
        at_present = state.alive.scores[:, 0] / self.penalty(state.length, self.alpha)
        stops = jnp.isfinite(worst) & (self.early_stopping | (at_present <= worst))
        # Discard a stopped sentence's live hypotheses, or they would go on with the rest of the
        # batch, and could change its result.
        scores = jnp.where(stops[:, None], -jnp.inf, state.alive.scores)
        return state._replace(alive=state.alive._replace(scores=scores))

    def _end_at_limit(self, prediction: Prediction, is_last: Array) -> Prediction:
        is_unscored = (
            is_last if prediction.is_unscored is None else is_last | prediction.is_unscored
        )
        return super()._end_at_limit(prediction, is_last)._replace(is_unscored=is_unscored)

    def _finished(self, state: BeamState, ended: Hypotheses) -> Hypotheses:
        may_end = (jnp.arange(ended.scores.shape[1]) < self.beam)[None]
        scores = jnp.where(may_end, ended.scores, -jnp.inf)
        return super()._finished(state, ended._replace(scores=scores))


class SamplingState(NamedTuple):
    """The state of sampling over a batch of sentences."""

    length: Int[Array, " sentences"]  # The number of tokens chosen so far.
    limits: Int[Array, " sentences"]  # The longest output allowed, with its end token.
    seeds: UInt32[Array, " sentences"]
    drawn: Hypotheses  # Scored by log-probability; once ended, over the length penalty.
    is_open: Bool[Array, "sentences samples"]  # Whether a sample has not yet ended.
    model: PyTree  # The step function's own state.


@dataclass(frozen=True)
class Sampler(Search):
    """A search that draws `beam` hypotheses for each sentence at random, a token at a time.

    Their scores are the model's own, without the temperature or the cuts of `top_k` and `top_p`.
    """

    temperature: ArrayLike = 1.0
    top_k: int | None = None
    top_p: float | None = None
    penalty: Penalty = length_penalty

    def start(
        self,
        model: PyTree,
        limits: Int[Array, " sentences"],
        width: int,
        seeds: UInt32[Array, " sentences"],
    ) -> SamplingState:
        shape = len(limits), self.beam
        nothing = Hypotheses(jnp.zeros((*shape, width), jnp.int32), jnp.zeros(shape, jnp.float32))
        is_open = jnp.broadcast_to(limits[:, None] > 0, shape)
        return SamplingState(jnp.zeros_like(limits), limits, seeds, nothing, is_open, model)

    def finish(self, state: SamplingState) -> Hypotheses:
        return state.drawn

    def is_done(self, state: SamplingState) -> Bool[Array, " sentences"]:
        return ~state.is_open.any(axis=1) | (state.length >= state.limits)

    def _extend(self, state: SamplingState) -> SamplingState:
        (tokens, scores), length = state.drawn, state.length + 1
        itself = jnp.where(state.is_open, jnp.arange(self.beam)[None], UNNEEDED)
        prediction, model = self.step(state.model, token_at(tokens, state.length - 1), itself)
        log_probs = prediction.ending(self.end_id, length >= state.limits).log_probs(self.kernels)

        def uniform(seed: Array, position: Array) -> Array:
            key = jax.random.fold_in(jax.random.key(seed), position)
            return jax.random.uniform(key, (self.beam,))

        chosen = _inverse_cdf(
            self._weights(log_probs), jax.vmap(uniform)(state.seeds, state.length)
        )
        totals = scores + jnp.take_along_axis(log_probs, chosen[:, :, None], axis=2)[:, :, 0]
        ends = chosen == self.end_id
        totals = jnp.where(ends, totals / self.penalty(length, self.alpha)[:, None], totals)
        scores = jnp.where(state.is_open, totals, scores)
        drawn = Hypotheses(with_token(tokens, state.length, chosen), scores)
        return SamplingState(length, state.limits, state.seeds, drawn, state.is_open & ~ends, model)

    def _weights(
        self, log_probs: Float[Array, "*rows vocabulary"]
    ) -> Float[Array, "*rows vocabulary"]:
        """Return the weights to draw by, after the temperature, `top_k` and then `top_p`."""
        logits = log_probs - log_probs.max(axis=-1, keepdims=True)
        weights = jnp.exp(logits / jnp.clip(self.temperature, 1e-30, 1e30))
        rivals = weights
        if self.top_k:  # Go by the logits, as a high temperature can round all weights to 1.
            best, tokens = jax.lax.top_k(logits, min(self.top_k, logits.shape[-1]))
            rivals = jnp.take_along_axis(weights, tokens, axis=-1)
            weights = jnp.where(logits >= best.min(axis=-1, keepdims=True), weights, 0)
        if self.top_p:
            weights = jnp.where(weights >= _least_of_nucleus(rivals, self.top_p), weights, 0)
        return weights


def _least_of_nucleus(
    weights: Float[Array, "*rows vocabulary"], share: float
) -> Float[Array, "*rows 1"]:
    """Return the smallest of the largest `weights` that together have `share` of the total.

    Sorting a vocabulary is slow, so this finds that weight one bit at a time. Floats from 0 to 1
    have 30 bits that vary, and are in the same order as those bits.
    """
    goal = share * weights.sum(axis=-1, keepdims=True)
    as_float = partial(jax.lax.bitcast_convert_type, new_dtype=jnp.float32)

    def try_bit(number: Array, bits: Array) -> Array:
        higher = bits | (1 << (29 - number))
        kept = jnp.where(weights >= as_float(higher), weights, 0).sum(axis=-1, keepdims=True)
        return jnp.where(kept >= goal, higher, bits)

    return as_float(jax.lax.fori_loop(0, 30, try_bit, jnp.zeros(goal.shape, jnp.int32)))


def _inverse_cdf(
    weights: Float[Array, "*rows vocabulary"], shares: Float[Array, "*rows"]
) -> Int[Array, "*rows"]:
    """Return the token at which the running sum of `weights` passes a share of their total.

    A uniform random share thus samples a token, with one random number for each row.
    It finds a block of tokens first, as a running sum over the whole vocabulary is slow.
    """

    def locate(weights: Array, shares: Array) -> tuple[Array, Array]:
        sums, places = jnp.cumsum(weights, axis=-1), jnp.arange(weights.shape[-1])
        goal = shares[..., None] * sums[..., -1:]
        # Whatever the rounding, this never chooses a place whose weight is 0.
        is_reached = (weights > 0) & (sums - weights <= goal)
        first = (weights > 0).argmax(axis=-1, keepdims=True)
        place = jnp.where(is_reached, places.reshape(*[1] * shares.ndim, -1), first).max(axis=-1)
        end, own = (jnp.take_along_axis(x, place[..., None], axis=-1) for x in (sums, weights))
        return place, (1 - (end - goal) / own)[..., 0]

    padding = [(0, 0)] * shares.ndim + [(0, -weights.shape[-1] % _SAMPLING_BLOCK)]
    blocks = jnp.pad(weights, padding).reshape(*shares.shape, -1, _SAMPLING_BLOCK)
    block, share_within = locate(blocks.sum(axis=-1), shares)
    within = jnp.take_along_axis(blocks, block[..., None, None], axis=-2)[..., 0, :]
    return block * _SAMPLING_BLOCK + locate(within, share_within)[0]


def mean_probability(log_probs: Sequence[Array]) -> Array:
    """Return the log of an ensemble's mean probability. A single model's values pass unchanged."""
    if len(log_probs) == 1:
        return log_probs[0]
    return jax.nn.logsumexp(jnp.stack(log_probs), axis=0) - math.log(len(log_probs))


def ensemble(steps: Sequence[Step], kernels: Kernels) -> Step:
    """Combine several models' step functions into one, whose state is the list of their states."""

    def step(states: list[PyTree], tokens: Array, parents: Array) -> tuple[Prediction, PyTree]:
        members = zip(steps, states, strict=True)
        results = [member_step(state, tokens, parents) for member_step, state in members]
        (prediction, *others), new_states = zip(*results, strict=True)
        if others:
            log_probs = [each.log_probs(kernels) for each in (prediction, *others)]
            prediction = Prediction(mean_probability(log_probs))
        return prediction, list(new_states)

    return step


def take_beams(
    array: Shaped[Array, "sentences beams *rest"], beams: Int[Array, "sentences chosen"]
) -> Shaped[Array, "sentences chosen *rest"]:
    """Gather the entries of `array` at the indices `beams`, separately for each sentence."""
    return jax.vmap(lambda rows, chosen: rows[chosen])(array, beams)


def token_at(
    tokens: Int[Array, "sentences beams length"], position: Int[Array, " sentences"]
) -> Int[Array, "sentences beams"]:
    """Return each hypothesis's token at `position`, or 0 if the position is negative."""
    return jnp.where(_is_at(tokens, position), tokens, 0).sum(axis=2)


def with_token(
    tokens: Int[Array, "sentences beams length"],
    position: Int[Array, " sentences"],
    new: Int[Array, "sentences beams"],
) -> Int[Array, "sentences beams length"]:
    """Return `tokens` with each hypothesis's `new` token written at its sentence's `position`."""
    return jnp.where(_is_at(tokens, position), new[:, :, None], tokens)


def _is_at(tokens: Array, position: Array) -> Array:
    return jnp.arange(tokens.shape[2])[None, None] == position[:, None, None]
