"""Whisper's test for a recording without speech (Radford et al. 2022, section 4.5).

Whisper writes words for any sound. They are dropped if it gives its no-speech token a high
probability, and the transcript is doubtful too. The probability alone is also high for short words.
"""

import zlib

import jax.numpy as jnp
import numpy as np

from t2t.config import DecodeConfig
from t2t.decoding.requests import Hypothesis
from t2t.decoding.search import PENALTIES

THRESHOLD = 0.6
_LEAST_MEAN_LOG_PROBABILITY = -1
_MOST_COMPRESSION = 2.4


def is_doubtful(transcript: Hypothesis, opening: int, decode: DecodeConfig) -> bool:
    """Whether a transcript is unlikely, or repeats itself, which makes any text likely."""
    count = len(transcript.tokens) + 1
    penalty = PENALTIES[decode.length_penalty](jnp.array(opening + count), decode.alpha)
    written = np.array(transcript.tokens).astype("<u2").tobytes()
    repeats = len(written) > _MOST_COMPRESSION * len(zlib.compress(written))
    return repeats or transcript.score * float(penalty) / count < _LEAST_MEAN_LOG_PROBABILITY
