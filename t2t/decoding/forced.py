"""Given pairs through the model in one pass: each token's probability, and where it attends."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from t2t import devices
from t2t.data.sides import Batch, Side
from t2t.decoding import ensemble
from t2t.decoding.programs import Job, models_of
from t2t.model import Transformer
from t2t.model.attention import Attend, plain_attention
from t2t.parameters import Parameters


class Reading(NamedTuple):
    log_probs: Any  # [pairs, target]
    attention: Any  # [pairs, target, source]: that which bears on each target token.


@partial(jax.jit, static_argnames="job")
def read(job: Job, weights: list[Parameters], batch: Batch) -> Reading:
    def on_one_device(weights: list[Parameters], batch: Batch) -> Reading:
        readings = [_read(model, batch) for model in models_of(job, weights)]
        log_probs, attention = zip(*readings, strict=True)
        return Reading(ensemble.mean(log_probs), jnp.stack(attention).mean(axis=0))

    specs = devices.WHOLE, devices.ROWS
    return devices.on_each(on_one_device, job.mesh, specs, devices.ROWS)(weights, batch)


@partial(jax.jit, static_argnames="job")
def classify(job: Job, weights: list[Parameters], batch: Batch) -> Float[Array, "rows classes"]:
    """Log-probabilities, at the one position of each target."""

    def on_one_device(weights: list[Parameters], batch: Batch) -> Array:
        logits = [model(*batch)[:, 0] for model in models_of(job, weights)]
        return ensemble.mean(list(map(jax.nn.log_softmax, logits)))

    specs = devices.WHOLE, devices.ROWS
    return devices.on_each(on_one_device, job.mesh, specs, devices.ROWS)(weights, batch)


def _read(model: Transformer, batch: Batch) -> Reading:
    source, target = batch
    layers: list[Float[Array, "pairs target source"]] = []

    def watched(queries: Side, keys: Side, causal: bool) -> Attend:
        attend = plain_attention(queries, keys, causal)
        if causal:
            return attend

        def attend_across(queries: Array, keys: Array, values: Array, **options: Any) -> Array:
            length = keys.shape[2]  # With the identity for values, attention gives its weights.
            identity = jnp.broadcast_to(jnp.eye(length), (*keys.shape[:3], length))
            layers.append(attend(queries, keys, identity, **options).mean(axis=1))
            return attend(queries, keys, values, **options)

        return attend_across

    hidden = model.decode(model.encode(source), source, target, attention=watched)
    log_probs = jax.nn.log_softmax(model.embeddings.logits(hidden))
    right = jnp.take_along_axis(log_probs, target.values[:, :, None], axis=2)[:, :, 0]
    return Reading(right, _aligning(layers))


def _aligning(layers: list[Array]) -> Array:
    return layers[max(0, len(layers) - 2)]
