"""Positions that act within attention, and not on the embeddings."""

from flax import nnx

from t2t.config import ModelConfig
from t2t.model.variants.relative_positions import RelativePositions
from t2t.model.variants.rotary_positions import RotaryPositions


def attention_positions(
    config: ModelConfig, causal: bool, rngs: nnx.Rngs
) -> RelativePositions | RotaryPositions | None:
    if config.positions == "relative":
        return RelativePositions(config, causal, rngs)
    return RotaryPositions(config) if config.positions == "rotary" else None
