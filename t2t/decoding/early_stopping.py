"""Beam search with transformers' `early_stopping=True`, as bart-large-cnn is published."""

from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array, Bool

from t2t.decoding.beam_search import BeamSearch, BeamState
from t2t.decoding.search import Hypotheses


@dataclass(frozen=True)
class EarlyStoppingSearch(BeamSearch):
    """Only the best `beam` extensions may end, and a sentence is done once `beam` have."""

    def is_done(self, state: BeamState) -> Bool[Array, " sentences"]:
        return super().is_done(state) | _is_full(state)

    def _is_needed(self, state: BeamState) -> Bool[Array, "sentences beams"]:
        # A hypothesis that cannot win still counts towards the `beam` that have ended.
        return jnp.isfinite(state.alive.scores) & ~self.is_done(state)[:, None]

    def _finished(self, state: BeamState, ended: Hypotheses) -> Hypotheses:
        # A sentence that is done goes on being extended while others in its batch are not.
        may_end = (jnp.arange(ended.scores.shape[1]) < self.beam)[None] & ~_is_full(state)[:, None]
        return super()._finished(
            state, ended._replace(scores=jnp.where(may_end, ended.scores, -jnp.inf))
        )


def _is_full(state: BeamState) -> Array:
    return jnp.isfinite(state.finished.scores).all(axis=1)
