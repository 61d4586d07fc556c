"""The importance of heads and feed-forward units, measured by their effect on the loss."""

from collections.abc import Sequence
from functools import partial

import jax
import numpy as np

from t2t.config.spec import ModelSpec
from t2t.data.sides import Batch
from t2t.model.weights import build_model
from t2t.parameters import Parameters
from t2t.tools.pruning import Importance
from t2t.training.loss import cross_entropy_loss

_LAST_PROJECTIONS = ".output.weight", ".outer.weight"


def mean_loss(model_spec: ModelSpec, parameters: Parameters, batches: Sequence[Batch]) -> float:
    parameters = jax.device_put(parameters)
    loss, count = np.sum([_loss(model_spec, parameters, batch) for batch in batches], axis=0)
    return float(loss / count)


def importance(
    model_spec: ModelSpec, parameters: Parameters, batches: Sequence[Batch]
) -> Importance:
    """How much the loss changes, to first order, without a head or a unit (Michel et al. 2019)."""
    parameters = jax.device_put(parameters)
    each = [jax.device_get(_changes(model_spec, parameters, batch)) for batch in batches]
    return {
        name: np.abs([batch_scores[name] for batch_scores in each]).mean(axis=0) + 1e-20
        for name in each[0]
    }


@partial(jax.jit, static_argnames="model_spec")
def _loss(
    model_spec: ModelSpec, parameters: Parameters, batch: Batch
) -> tuple[jax.Array, jax.Array]:
    sums, count = cross_entropy_loss(build_model(model_spec, parameters), batch, None, smoothing=0)
    return sums["loss"], count


@partial(jax.jit, static_argnames="model_spec")
def _changes(model_spec: ModelSpec, parameters: Parameters, batch: Batch) -> Importance:
    """Each head's and unit's first-order effect.

    Removing one zeroes its rows of the last linear layer.
    """
    last = {name: x for name, x in parameters.items() if name.endswith(_LAST_PROJECTIONS)}
    gradients = jax.grad(lambda changed: _loss(model_spec, parameters | changed, batch)[0])(last)
    changes = {}
    for name, weight in last.items():
        members = model_spec.config.heads if "attention" in name else len(weight)
        changes[name.rsplit(".", 2)[0]] = (
            (gradients[name] * weight).reshape(members, -1).sum(axis=1)
        )
    return changes
