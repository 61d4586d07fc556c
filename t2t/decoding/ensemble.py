"""Several models as one, by the mean of their probabilities."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from t2t.decoding.search import Step


def mean(log_probs: Sequence[Any]) -> Any:
    """The log of the mean probability. One model's result, even a shortlist, stays as it is."""
    if len(log_probs) == 1:
        return log_probs[0]
    return jax.nn.logsumexp(jnp.stack(log_probs), axis=0) - math.log(len(log_probs))


def ensemble(steps: Sequence[Step]) -> Step:
    """A step function that averages those of the members. Its state is a list of theirs."""

    def step(states: list[PyTree], tokens: Array, parents: Array) -> tuple[Any, list[PyTree]]:
        results = [
            member_step(state, tokens, parents)
            for member_step, state in zip(steps, states, strict=True)
        ]
        return mean([log_probs for log_probs, _ in results]), [state for _, state in results]

    return step
