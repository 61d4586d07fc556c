"""Beam search as transformers does it, for the models that were published with its settings."""

from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array, Bool

from t2t.decoding.beam_search import BeamSearch, BeamState
from t2t.decoding.search import Hypotheses, Shortlisted


@dataclass(frozen=True)
class TransformersSearch(BeamSearch):
    """It keeps the same hypotheses alive as the paper's search, and differs in how they end.

    Only the best `beam` extensions may end, and ending at the length limit costs nothing. Once
    `beam` hypotheses have ended, the search stops if no live one beats the worst of them at its
    present length. With `early_stopping` it stops in any case.
    """

    early_stopping: bool = False

    def _is_needed(self, state: BeamState) -> Bool[Array, "sentences beams"]:
        # A hypothesis that cannot win still counts towards the `beam` that have ended.
        return jnp.isfinite(state.alive.scores) & ~self.is_done(state)[:, None]

    def _extend(self, state: BeamState) -> BeamState:
        state = super()._extend(state)
        worst = state.finished.scores[:, -1]
        at_present = state.alive.scores[:, 0] / self.penalty(state.length, self.alpha)
        stops = jnp.isfinite(worst) & (self.early_stopping | (at_present <= worst))
        # A sentence that has stopped is still extended while others in its batch go on.
        scores = jnp.where(stops[:, None], -jnp.inf, state.alive.scores)
        return state._replace(alive=state.alive._replace(scores=scores))

    def _end_at_limit(self, scored: Array | Shortlisted, is_last: Array) -> Array:
        log_probs = super()._end_at_limit(scored, is_last)
        return jnp.where(is_last[:, None, None] & jnp.isfinite(log_probs), 0, log_probs)

    def _finished(self, state: BeamState, ended: Hypotheses) -> Hypotheses:
        may_end = (jnp.arange(ended.scores.shape[1]) < self.beam)[None]
        return super()._finished(
            state, ended._replace(scores=jnp.where(may_end, ended.scores, -jnp.inf))
        )
