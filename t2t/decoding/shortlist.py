"""A vocabulary shortlist that is made from the model's own output layer, for each hypothesis.

As in SVD-softmax (Shim et al. 2017), a low-rank copy of the layer estimates every logit at a
quarter of the cost. Only the tokens with the highest estimates, and the source's, are scored.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from t2t.backends.decoding_kernels import Kernels
from t2t.config import ModelConfig
from t2t.data.sides import Side
from t2t.parameters import SCALES, Parameters

_SIZE = 512  # The tokens in a shortlist.
MAX_REQUIRED_TOKENS = _SIZE // 2
"""A source and prefix with more distinct tokens than this are searched without a shortlist."""
MIN_VOCAB_SIZE = 4096
"""With a smaller vocabulary than this, scoring every token is as fast as a shortlist."""
_SPECIAL_TOKENS = 4  # The number of special tokens at the start of a vocabulary.
_SAMPLE = 4096  # Roughly how many rows of the output layer are sampled for the PCA.


class LowRank(NamedTuple):
    """A low-rank copy of the output layer, from which every logit can be estimated cheaply.

    The logits are about `(hidden @ basis.T + offset) @ table.T * scales`, plus a constant.
    """

    basis: Float[Array, "rank d_model"]
    offset: Float[Array, " rank"]
    table: Int[Array, "vocabulary rank"]
    scales: Float[Array, " vocabulary"]


def fit_low_rank(config: ModelConfig, weights: Parameters) -> PyTree:
    """Fit a low-rank approximation of a model's output layer, and return it as NumPy arrays.

    The hidden state is `unit * gain + shift`, where `unit` is the last norm's normalized vector.
    The fit approximates the map from `unit`, whose variance is about equal in every direction.
    """
    name = "embeddings.output" if "embeddings.output" in weights else "embeddings.target"
    last = f"decoder.{config.distinct_layers[1] - 1}.feed_forward.norm"
    norm = "decoder.norm" if config.norm == "pre" else last
    values = np.asarray(weights[name])

    def vector(name: str, size: int, default: int) -> np.ndarray:
        return np.asarray(weights.get(name, np.full(size, default)), np.float32)

    gain, shift = (vector(f"{norm}.{part}", config.d_model, 0) for part in ("scale", "bias"))
    gain = np.where(abs(gain) < 1e-6, 1e-6, gain)
    scales, bias = vector(name + SCALES, len(values), 1), vector("embeddings.bias", len(values), 0)
    scales = scales * (config.d_model**-0.5 if config.scale_logits else 1)

    def rows(part: slice) -> np.ndarray:
        """Return the matrix that maps `[unit, 1]` to the logits of the tokens in `part`."""
        table = values[part].astype(np.float32) * scales[part, None]
        return np.column_stack([table * gain, table @ shift + bias[part]])

    sample = rows(slice(None, None, max(1, len(values) // _SAMPLE)))
    mean = sample.mean(axis=0)  # The mean row adds the same to every logit, so it can be dropped.
    sample -= mean
    variances, directions = np.linalg.eigh(sample.T @ sample)
    rank = min(32 * -(-config.d_model // 128), len(variances))
    # Both low-rank factors are rounded to int8. To even out their ranges, each is scaled by the
    # square root of a direction's singular value.
    root_sizes = np.maximum(variances[-rank:], 1e-12 * variances[-1] + 1e-30) ** 0.25
    kept = directions[:, -rank:]

    def projected(first: int) -> np.ndarray:
        """Project a block of token rows onto the kept directions, and restore each row's length.

        Without that rescaling, the logit of a rare token would be underestimated, as its row lies
        mostly in the dropped directions.
        """
        centered = rows(slice(first, first + _SAMPLE)) - mean
        projection = centered @ kept
        before, after = (np.linalg.norm(x, axis=1, keepdims=True) for x in (centered, projection))
        return projection * (before / np.maximum(after, 1e-30))

    left = kept * root_sizes
    table = np.concatenate(list(map(projected, range(0, len(values), _SAMPLE)))) / root_sizes
    largest = np.maximum(abs(table).max(axis=1), 1e-30) / 127
    basis = np.ascontiguousarray(left[:-1].T / gain)
    rounded = np.rint(table / largest[:, None]).astype(np.int8)
    return LowRank._make([basis, left[-1] - basis @ shift, rounded, largest])


def required_tokens(source: Side, prefix: Side, end_id: int) -> Int[Array, "sentences 3 length"]:
    """Return the tokens that a sentence's shortlist must contain: special, source and prefix.

    Each row is padded with token 0. That is one of the special tokens, so a shortlist does not
    depend on how much padding there is.
    """
    width = source.values.shape[1]
    ids = jnp.array([[*range(_SPECIAL_TOKENS), end_id]])
    special = jnp.zeros_like(source.values).at[:, : ids.size].set(ids)
    forced = jnp.pad(prefix.values, [(0, 0), (0, width - prefix.values.shape[1])])
    return jnp.stack([special, source.values, forced], axis=1)


def choose_tokens(
    hidden: Float[Array, "sentences beams d_model"],
    estimator: LowRank,
    required: Int[Array, "sentences 3 length"],
    needed: Bool[Array, "sentences beams"],
    kernels: Kernels,
) -> Int[Array, "sentences beams chosen"]:
    """Return each hypothesis's shortlist: the `required` tokens, plus the top estimated logits."""
    rows, is_needed = hidden.reshape(needed.size, -1).astype(jnp.float32), needed.ravel()
    reduced = kernels.product(rows, estimator.basis, None, is_needed) + estimator.offset[None]
    estimates = kernels.product(reduced, estimator.table, estimator.scales, is_needed)
    by_sentence = estimates.reshape(*needed.shape, -1), required.reshape(len(required), -1)
    return kernels.choose_tokens(*by_sentence, _SIZE, needed)
