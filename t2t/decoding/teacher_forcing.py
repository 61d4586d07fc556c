"""Teacher forcing: one pass over given pairs, for each token's probability and its attention."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from t2t.backends import jit_for_decoding, sharding
from t2t.data.sides import Batch
from t2t.decoding import search
from t2t.decoding.compiled import StaticArgs, models_of
from t2t.errors import UserError
from t2t.model import Transformer
from t2t.model.attention import (
    AttentionFn,
    KeyValues,
    MultiHeadAttention,
    scaled_dot_product_attention,
)
from t2t.parameters import Parameters

KINDS = "encoder", "decoder", "cross"


@jit_for_decoding(static_argnames="static_args")
def score_pairs(
    static_args: StaticArgs, weights: list[Parameters], batch: Batch
) -> Float[Array, "pairs target"]:
    """The log-probability of each target token."""

    def on_one_device(weights: list[Parameters], batch: Batch) -> Array:
        return search.mean([_log_probs(model, batch) for model in models_of(static_args, weights)])

    specs = sharding.REPLICATED, sharding.BATCH_SHARDED
    return sharding.shard_map(on_one_device, static_args.mesh, specs, sharding.BATCH_SHARDED)(
        weights, batch
    )


@jit_for_decoding(static_argnames="static_args")
def classify(
    static_args: StaticArgs, weights: list[Parameters], batch: Batch
) -> Float[Array, "rows classes"]:
    """Each source's log-probability of each class. A classifier's target has one position."""

    def on_one_device(weights: list[Parameters], batch: Batch) -> Array:
        logits = [model(*batch)[:, 0] for model in models_of(static_args, weights)]
        return search.mean(list(map(jax.nn.log_softmax, logits)))

    specs = sharding.REPLICATED, sharding.BATCH_SHARDED
    return sharding.shard_map(on_one_device, static_args.mesh, specs, sharding.BATCH_SHARDED)(
        weights, batch
    )


@jit_for_decoding(static_argnames=("static_args", "kinds"))
def attention(
    static_args: StaticArgs, weights: list[Parameters], batch: Batch, kinds: tuple[str, ...] = KINDS
) -> dict[str, Array]:
    """The attention weights of each kind, as [pairs, layers, heads, queries, keys]."""

    def on_one_device(weights: list[Parameters], batch: Batch) -> dict[str, Array]:
        model = models_of(static_args, weights)[0]
        seen = _watch(model, kinds)
        model(*batch)
        if not all(seen.values()):
            raise UserError("The layers of this model's plug-in show no attention weights.")
        return {kind: jnp.stack(seen[kind], axis=1) for kind in kinds}

    specs = sharding.REPLICATED, sharding.BATCH_SHARDED
    return sharding.shard_map(on_one_device, static_args.mesh, specs, sharding.BATCH_SHARDED)(
        weights, batch
    )


def _log_probs(model: Transformer, batch: Batch) -> Array:
    log_probs = jax.nn.log_softmax(model(*batch))
    return jnp.take_along_axis(log_probs, batch.target.values[:, :, None], axis=2)[:, :, 0]


def _watch(model: Transformer, kinds: tuple[str, ...]) -> dict[str, list[Array]]:
    """Make those attention layers record their weights, in the lists that are returned."""
    seen: dict[str, list[Array]] = {kind: [] for kind in kinds}
    places: Any = [(layer, "self_attention", "encoder") for layer in model.encoder.layers]
    places += [(layer, "self_attention", "decoder") for layer in model.decoder.layers]
    places += [(layer, "cross_attention", "cross") for layer in model.decoder.layers]
    for layer, name, kind in places:
        if kind in kinds and isinstance(getattr(layer, name, None), MultiHeadAttention):
            setattr(layer, name, _Watched(getattr(layer, name), seen[kind].append))
    return seen


class _Watched:
    def __init__(self, plain: MultiHeadAttention, record: Callable[[Array], None]) -> None:
        self.plain, self.record = plain, record

    def __getattr__(self, name: str) -> Any:
        return getattr(self.plain, name)

    def __call__(
        self, x: Array, context: KeyValues, attend: AttentionFn, rngs: None = None
    ) -> Array:
        def watched(queries: Array, keys: Array, values: Array, **options: object) -> Array:
            length = keys.shape[2]  # With the identity for values, attention gives its weights.
            identity = jnp.broadcast_to(jnp.eye(length), (*keys.shape[:3], length))
            try:
                self.record(attend(queries, keys, identity, **options))
            except UserError:  # A plug-in's function needs values of their true width.
                everywhere = jnp.ones((len(keys), 1, length), bool)
                mask = getattr(attend, "keywords", {}).get("mask", everywhere)
                self.record(scaled_dot_product_attention(queries, keys, identity, mask))
            return attend(queries, keys, values, **options)

        return self.plain(x, context, watched)
