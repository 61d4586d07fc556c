"""The interface of beam search and sampling: `start`, `advance`, `is_done` and `finish`.

Every leaf of a search's state leads with the sentence axis, and zeros mean a sentence that is done.
So sentences can join and leave between calls, each at a length of its own, and a state grows by
being padded with zeros.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PyTree, Shaped


class Shortlisted(NamedTuple):
    """The log-probabilities of only some tokens, which differ from hypothesis to hypothesis."""

    log_probs: Float[Array, "sentences beams chosen"]
    tokens: Int[Array, "sentences beams chosen"]


# step(state, tokens, parents) -> (log_probs, state). Hypothesis j is now hypothesis parents[j] of
# the call before, followed by tokens[j]. In the first call both mean nothing. A parent of UNNEEDED
# marks a hypothesis that cannot matter any more, for which any distribution will do.
# The log-probabilities are an array over the vocabulary, or for beam search may be `Shortlisted`.
Step = Callable[[PyTree, Array, Array], tuple[Any, PyTree]]
UNNEEDED = -1
State = TypeVar("State")


class Hypotheses(NamedTuple):
    tokens: Int[Array, "sentences beams length"]
    scores: Float[Array, "sentences beams"]  # An unused place has minus infinity.


def repeat(
    extend: Callable[[State], State],
    is_done: Callable[[State], Array],
    state: State,
    steps: ArrayLike,
) -> State:
    """Apply `extend` to the state `steps` times, or until all sentences are finished."""
    return jax.lax.while_loop(
        lambda loop: jnp.less(loop[0], steps) & ~is_done(loop[1]).all(),
        lambda loop: (loop[0] + 1, extend(loop[1])),
        (0, state),
    )[1]


def with_tokens(scored: Array | Shortlisted) -> tuple[Array, Array]:
    """A step's log-probabilities, and the token that each is for, in a shape that broadcasts."""
    if isinstance(scored, Shortlisted):
        return scored
    return scored, jnp.arange(scored.shape[2])[None, None]


def only_end(
    scored: Array | Shortlisted, end_id: int, where: Bool[Array, " sentences"]
) -> Float[Array, "sentences beams tokens"]:
    log_probs, tokens = with_tokens(scored)
    return jnp.where((tokens != end_id) & where[:, None, None], -jnp.inf, log_probs)


def take(
    array: Shaped[Array, "sentences beams *rest"], beams: Int[Array, "sentences chosen"]
) -> Shaped[Array, "sentences chosen *rest"]:
    return jax.vmap(lambda rows, chosen: rows[chosen])(array, beams)


def token_at(
    tokens: Int[Array, "sentences beams length"], position: Int[Array, " sentences"]
) -> Int[Array, "sentences beams"]:
    """Each hypothesis's token at `position`, or 0 if that is before the first."""
    return jnp.where(_is_at(tokens, position), tokens, 0).sum(axis=2)


def with_token(
    tokens: Int[Array, "sentences beams length"],
    position: Int[Array, " sentences"],
    new: Int[Array, "sentences beams"],
) -> Int[Array, "sentences beams length"]:
    return jnp.where(_is_at(tokens, position), new[:, :, None], tokens)


def _is_at(tokens: Array, position: Array) -> Array:
    return jnp.arange(tokens.shape[2])[None, None] == position[:, None, None]
