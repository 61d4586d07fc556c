"""Checks of a model's inputs. JAX would take the nearest row for an index that is out of range."""

import jax
import numpy as np

from t2t.config import ModelConfig
from t2t.data.sides import Side
from t2t.errors import UserError


def check_side(side: Side, name: str, tokens: int, config: ModelConfig) -> None:
    """Refuse an out-of-range token id or position. Under `jax.jit`, nothing is checked."""
    if any(isinstance(array, jax.core.Tracer) for array in side):
        return
    is_real = np.asarray(side.segments) > 0
    positions = config.max_positions if config.positions == "learned" else 2**31
    limits = {"token id": (side.values, tokens), "position": (side.positions, positions)}
    for what, (array, limit) in limits.items():
        numbers = np.asarray(array)[is_real]
        if len(wrong := numbers[(numbers < 0) | (numbers >= limit)]):
            raise UserError(
                f"The {name} has the {what} {wrong[0]}, and the model takes 0 to {limit - 1:,}."
            )
