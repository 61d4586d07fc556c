"""What a pair's logits depend on, found by giving a model the same pairs in other surroundings."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array

from t2t.config.spec import ModelSpec
from t2t.data.sides import Batch, Ragged, Side, lay_out
from t2t.model.weights import build_model, trial_parameters
from t2t.parameters import Parameters

# For each row: the lengths of its pair, and of the pair that is packed before it.
_SOURCES, _TARGETS = (5, 9, 3, 8, 6, 9, 7), (4, 8, 6, 7, 9, 8, 9)
_BEFORE = (3, 1, 4, 2, 6, 5, 3)
_SOURCE_WIDTH, _TARGET_WIDTH, _WIDER = 19, 17, 23
_TOLERANCE = 2e-4  # Relative to the largest logit. Rounding costs about 1e-6.

_Sentences = list[list[int]]


class Findings(NamedTuple):
    is_not_finite: bool
    sees_ahead: bool
    sees_padding: bool
    depends_on_packing: bool


def findings_of(model_spec: ModelSpec) -> Findings:
    config, size, random = model_spec.config, model_spec.vocab_size, np.random.default_rng(0)
    longest = config.max_positions if config.positions == "learned" else _WIDER
    sources, targets, sources_before, targets_before = (
        [random.integers(size, size=min(length, longest)).tolist() for length in lengths]
        for lengths in (_SOURCES, _TARGETS, _BEFORE, _BEFORE[::-1])
    )
    usual = Batch(_side(_SOURCE_WIDTH, sources), _side(_TARGET_WIDTH, targets))
    # Row n's target changes from position n on. The logits up to that position must stay.
    changed = [
        [*ids[:n], *((token + 1) % size for token in ids[n:])] for n, ids in enumerate(targets)
    ]
    ahead = usual._replace(target=_side(_TARGET_WIDTH, changed))
    # Some of these sources fill their rows, so their targets' padding has nothing to attend to.
    reordered = Batch(Side.of(sources[:0:-1]), Side.of(targets[:0:-1], _WIDER))
    packed = Batch(
        _side(_SOURCE_WIDTH, sources_before, sources), _side(_TARGET_WIDTH, targets_before, targets)
    )

    @jax.jit
    def logits(parameters: Parameters, batch: Batch) -> Array:
        return build_model(model_spec, parameters)(*batch)

    def loss(parameters: Parameters, batch: Batch) -> Array:
        with_dropout = build_model(model_spec, parameters)(*batch, rngs=nnx.Rngs(dropout=0))
        return jnp.square(with_dropout).mean(where=batch.target.segments[..., None] > 0)

    def by_row(batch: Batch, segment: int = 1) -> list[np.ndarray]:
        rows = np.asarray(logits(parameters, batch))
        return [
            row[cells == segment] for row, cells in zip(rows, batch.target.segments, strict=True)
        ]

    def differ(ones: list[np.ndarray], others: list[np.ndarray]) -> bool:
        one, other = np.concatenate(ones), np.concatenate(others)
        return not abs(one - other).max() <= _TOLERANCE * abs(one).max()

    def earlier(rows: list[np.ndarray]) -> list[np.ndarray]:
        return [row[: n + 1] for n, row in enumerate(rows)]

    assert model_spec.plugin
    with model_spec.plugin.blamed(), jax.default_matmul_precision("highest"):
        parameters = trial_parameters(model_spec)
        gradients = jax.device_get(jax.jit(jax.grad(loss))(parameters, reordered))
        expected = by_row(usual)
        return Findings(
            is_not_finite=not all(np.isfinite(x).all() for x in (*expected, *gradients.values())),
            sees_ahead=differ(earlier(expected), earlier(by_row(ahead))),
            sees_padding=differ(expected[:0:-1], by_row(reordered)),
            depends_on_packing=differ(expected, by_row(packed, segment=2)),
        )


def _side(width: int, *columns: _Sentences) -> Side:
    """A side whose row n holds sentence n of each column, one after the other."""
    in_order = [sentence for row in zip(*columns, strict=True) for sentence in row]
    rows = len(columns[0])
    return lay_out(Ragged.of(in_order), np.repeat(np.arange(rows), len(columns)), (rows, width))
