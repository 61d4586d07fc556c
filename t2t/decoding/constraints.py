"""Wrappers of the step function that rule tokens out."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from t2t.decoding.beam import Step


def never_blank(
    step: Step,
    end_id: int,
    unusable: Bool[Array, " vocabulary"],
    blank: Bool[Array, " vocabulary"],
) -> Step:
    """No `unusable` token, and a visible one among the first two, so text never gives a blank.

    The state becomes (steps taken for each sentence, the inner state).
    """

    def constrained(
        state: tuple[Array, Any],
        tokens: Int[Array, "sentences beams"],
        parents: Int[Array, "sentences beams"],
    ) -> tuple[Float[Array, "sentences beams vocabulary"], tuple[Array, Any]]:
        position, inner = state
        log_probs, inner = step(inner, tokens, parents)
        is_first = (position == 0)[:, None, None]
        follows_blank = ((position == 1)[:, None] & blank[tokens])[:, :, None]
        is_end = (jnp.arange(len(blank)) == end_id)[None, None]
        banned = unusable[None, None] | (is_first & is_end) | (follows_blank & blank[None, None])
        return jnp.where(banned, -jnp.inf, log_probs), (position + 1, inner)

    return constrained
