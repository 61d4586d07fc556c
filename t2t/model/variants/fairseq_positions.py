"""The sinusoids as fairseq computes them, which M2M-100 and NLLB were trained with."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from t2t.model.embeddings import Embeddings

_OFFSET = 2  # fairseq numbers a sentence's positions from the one after its padding's id.


def fairseq_sinusoids(
    positions: Int[Array, "*shape"], d_model: int
) -> Float[Array, "*shape d_model"]:
    """All the sines come before all the cosines, and the last frequency is exactly 1 / 10000."""
    half = d_model // 2
    frequencies = (10_000 ** -(np.arange(half) / max(1, half - 1))).astype(np.float32)
    angles = (positions.reshape(-1, 1) + _OFFSET) * frequencies[None]
    return jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], axis=1).reshape(*positions.shape, -1)


def fairseq_embeddings(*arguments: Any) -> Embeddings:
    embeddings = Embeddings(*arguments)
    embeddings.encode_positions = fairseq_sinusoids
    return embeddings
