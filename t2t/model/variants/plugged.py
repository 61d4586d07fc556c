"""A plug-in's functions and layers as the `Parts` of a Transformer."""

import inspect
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool

from t2t.config.plugin import LAYERS, Plugin
from t2t.data.sides import Side
from t2t.model.attention import AttentionFn, attention_mask, repeat_kv
from t2t.model.parts import Parts


@dataclass(frozen=True)
class PluggedAttention:
    """An `AttentionFactory` for a plug-in's `attention`."""

    plugin: Plugin
    kind: str
    """Which of the model's three attentions this is: "encoder", "decoder" or "cross"."""

    def __call__(self, queries: Side, keys: Side, causal: bool) -> AttentionFn:
        attend = self.between(queries.positions, keys.positions)
        return partial(attend, mask=attention_mask(queries, keys, causal))

    def between(self, query_positions: ArrayLike, key_positions: ArrayLike) -> AttentionFn:
        """Return the plug-in's attention function for these positions. The caller passes a mask."""
        function = self.plugin.parts["attention"]

        def attend(
            queries: Array, keys: Array, values: Array, mask: Bool[Array, "..."], **options: Any
        ) -> Array:
            batch, heads, length, _ = queries.shape
            extras = {
                "kind": self.kind,
                "query_positions": jnp.broadcast_to(query_positions, (batch, length)),
                "key_positions": jnp.broadcast_to(key_positions, (batch, keys.shape[2])),
            }
            # Pass only the extras that the plug-in's function names as parameters, so that it can
            # forward its `**options` to `scaled_dot_product_attention`.
            options |= {
                n: x for n, x in extras.items() if n in inspect.signature(function).parameters
            }
            # Unmask all keys for a padding query that has none, as a softmax of only -inf is NaN.
            mask = jnp.broadcast_to(mask, (batch, length, keys.shape[2]))
            mask |= ~mask.any(axis=-1, keepdims=True)
            keys, values = repeat_kv(keys, heads), repeat_kv(values, heads)
            with self.plugin.blamed("attention"):
                result = function(queries, keys, values, mask, **options)
            check_shape(self.plugin, "attention", result, (batch, heads, length, values.shape[3]))
            return result

        return attend


def with_plugin(parts: Parts, plugin: Plugin) -> Parts:
    """Return a copy of `parts` in which the plug-in's layers and functions replace the built-in."""
    layers = {name: plugin.parts[name] for name in LAYERS if name in plugin.parts}
    parts = replace(parts, **layers)
    if "attention" in plugin.parts:
        parts = replace(
            parts,
            encoder_attention=PluggedAttention(plugin, "encoder"),
            decoder_attention=PluggedAttention(plugin, "decoder"),
            cross_attention=PluggedAttention(plugin, "cross"),
        )
    if "positions" in plugin.parts:
        embeddings = partial(parts.embeddings, encode_positions=partial(_encode_positions, plugin))
        parts = replace(parts, embeddings=embeddings)
    return parts


def check_shape(plugin: Plugin, part: str, result: object, shape: tuple[int, ...]) -> None:
    """Raise an error unless `result`, from the plug-in's function or layer `part`, has `shape`."""
    if (actual := getattr(result, "shape", None)) != shape:
        what = type(result).__name__ if actual is None else f"an array of shape {list(actual)}"
        raise plugin.fault(
            part, f"returns {what}, and must return an array of shape {list(shape)}."
        )


def _encode_positions(plugin: Plugin, positions: Array, d_model: int) -> Array:
    with plugin.blamed("positions"):
        vectors = plugin.parts["positions"](positions, d_model)
    check_shape(plugin, "positions", vectors, (*positions.shape, d_model))
    return vectors
