"""Teacher forcing: one pass over given pairs, for each token's probability and its attention."""

from collections.abc import Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from t2t.data.sides import Batch, Side
from t2t.decoding.compiled import StaticArgs, build_models, on_each_device
from t2t.decoding.search import mean_probability
from t2t.errors import UserError
from t2t.model import Transformer
from t2t.model.attention import AttentionFactory, AttentionFn, plain_attention
from t2t.model.matmul import with_needed_rows
from t2t.parameters import Parameters

ATTENTION_KINDS = "encoder", "decoder", "cross"


@on_each_device()
def score_pairs(
    static_args: StaticArgs, weights: list[Parameters], batch: Batch
) -> Float[Array, "pairs target"]:
    """Return the log-probability of each target token, given the source and earlier tokens."""
    models = _models_for(static_args, weights, batch)
    labels = batch.target.values[:, :, None]
    log_probs = (static_args.kernels.log_softmax(model(*batch)) for model in models)
    return mean_probability([jnp.take_along_axis(x, labels, 2)[:, :, 0] for x in log_probs])


@on_each_device()
def classify(
    static_args: StaticArgs, weights: list[Parameters], batch: Batch
) -> Float[Array, "rows classes"]:
    """Return each source's log-probability of each class, read at the first target position."""
    models = build_models(static_args, weights)
    return mean_probability([jax.nn.log_softmax(model(*batch)[:, 0]) for model in models])


@on_each_device()
def attention(static_args: StaticArgs, weights: list[Parameters], batch: Batch) -> dict[str, Array]:
    return _attention(static_args, weights, batch, ATTENTION_KINDS)


@on_each_device()
def cross_attention(static_args: StaticArgs, weights: list[Parameters], batch: Batch) -> Array:
    return _attention(static_args, weights, batch, ["cross"])["cross"]


def _models_for(
    static_args: StaticArgs, weights: list[Parameters], batch: Batch
) -> list[Transformer]:
    """Build models that may skip what is padding in both sides, which must have the same width."""
    is_real = (batch.source.segments > 0) | (batch.target.segments > 0)
    return [with_needed_rows(model, is_real) for model in build_models(static_args, weights)]


def _attention(
    static_args: StaticArgs, weights: list[Parameters], batch: Batch, kinds: Sequence[str]
) -> dict[str, Array]:
    """Return the first model's attention weights by kind: [pairs, layers, heads, queries, keys]."""
    model = _models_for(static_args, weights, batch)[0]
    recorded: dict[str, list[Array]] = {kind: [] for kind in kinds}
    for kind in kinds:
        part = f"{kind}_attention"
        factory = _recording(getattr(model.parts, part) or plain_attention, recorded[kind])
        model.parts = replace(model.parts, **{part: factory})  # type: ignore[arg-type]
    model(*batch)
    if not all(recorded.values()):
        raise UserError(
            "This model has no attention weights to show, because a layer of its plug-in "
            "never calls the `attend` function that it is given."
        )
    return {kind: jnp.stack(recorded[kind], axis=1) for kind in kinds}


def _recording(factory: AttentionFactory, recorded: list[Array]) -> AttentionFactory:
    """Wrap `factory` so that each attention call also appends its weights to `recorded`.

    Given the identity matrix as its values, any attention returns its weights. So alignments and
    pictures need no code in the model.
    """

    def recording_factory(query_side: Side, key_side: Side, causal: bool) -> AttentionFn:
        attend = factory(query_side, key_side, causal)

        def record_and_attend(
            queries: Array, keys: Array, values: Array, **options: object
        ) -> Array:
            length = keys.shape[2]
            identity = jnp.broadcast_to(jnp.eye(length), (*keys.shape[:3], length))
            try:
                recorded.append(attend(queries, keys, identity, **options))
            except UserError:  # A plug-in's attention may reject the identity matrix as values.
                equation_1 = plain_attention(query_side, key_side, causal)
                recorded.append(equation_1(queries, keys, identity))
            return attend(queries, keys, values, **options)

        return record_and_attend

    return recording_factory
