"""One decoding step of the Transformer, with a KV cache.

A sentence's beams go through the decoder as the positions of one row, so they share the source's
keys and values.
"""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from t2t.backends.decoding_kernels import ATTENTION, Kernels
from t2t.data.sides import Side
from t2t.decoding import kv_cache, shortlist
from t2t.decoding.search import UNNEEDED, Shortlisted
from t2t.model import Transformer, attention
from t2t.model.attention import (
    AttentionFn,
    KeyValues,
    attention_mask,
    plain_attention,
)
from t2t.model.variants.plugged import PluggedAttention
from t2t.model.weights import only_where


class DecodeState(NamedTuple):
    position: Int[Array, " sentences"]
    room: Bool[Array, "sentences length"]  # Only its shape counts: it bounds the position.
    memories: list[KeyValues]  # For each layer, [sentences heads source d].
    memory_mask: Bool[Array, "sentences 1 source"]
    past: kv_cache.KVCache | kv_cache.LinearAttentionState
    hint: PyTree  # The state of the model's `DecoderHint`, if it has one.
    certain: Int[Array, "sentences 3 length"] | None = None  # Those that a shortlist must have.


def start(
    model: Transformer, source: Side, beams: int, length: int, kernels: Kernels
) -> DecodeState:
    """Encode `source`, one sentence a row, and make room for `length` steps."""

    def in_kernel(queries: Side, keys: Side, causal: bool) -> AttentionFn:
        return partial(kernels.attend, mask=attention_mask(queries, keys, causal))

    is_fast = kernels.has_avx2 and ATTENTION not in kernels.plain_parts
    with only_where(jnp.greater(source.segments, 0)):
        memory = model.encode(source, attention=in_kernel if is_fast else plain_attention)
        memories = model.decoder.cross_attention_kv(memory)
    hint, sentences = model.parts.decoder_hint, len(memory)
    return DecodeState(
        position=jnp.zeros(sentences, jnp.int32),
        room=jnp.zeros((sentences, length), bool),
        memories=memories,
        memory_mask=jnp.greater(source.segments, 0)[:, None],
        past=kv_cache.empty(model.config, sentences, beams, length, memories[0].keys.dtype),
        hint=hint.start(memory, source, beams) if hint else None,
    )


def step(
    model: Transformer,
    cache: DecodeState,
    tokens: Int[Array, "sentences beams"],
    parents: Int[Array, "sentences beams"],
    kernels: Kernels,
    estimator: shortlist.LowRank | None = None,
) -> tuple[Float[Array, "sentences beams vocabulary"] | Shortlisted, DecodeState]:
    """The next token's log-probabilities. With an `estimator`, only a shortlist is scored."""
    needed = parents != UNNEEDED
    beams, length = tokens.shape[1], cache.room.shape[1]
    past = cache.past.next(model.config, cache.position, parents)
    positions = jnp.broadcast_to(cache.position[:, None], tokens.shape)
    x = model.embeddings.embed_target(tokens, positions, rngs=None)
    if hint := model.parts.decoder_hint:
        vectors, hint_state = hint.step(cache.hint, tokens, parents)
        x, cache = x + vectors, cache._replace(hint=hint_state)
    is_fast = kernels.on_cpu and ATTENTION not in kernels.plain_parts
    attend: AttentionFn = kernels.attend if is_fast else attention.scaled_dot_product_attention
    attend_cross, slot_positions = attend, jnp.arange(length * beams)[None] // beams
    plugged, plugged_cross = model.parts.decoder_attention, model.parts.cross_attention
    if isinstance(plugged, PluggedAttention) and isinstance(plugged_cross, PluggedAttention):
        attend = plugged.between(positions, slot_positions)
        attend_cross = plugged_cross.between(positions, jnp.arange(cache.memory_mask.shape[2]))
    elif is_fast and kernels.has_avx2:
        attend = attend_cross = partial(_attend_where, needed, kernels)
    with only_where(needed):
        hidden = model.decoder(
            x,
            (positions[:, :1], slot_positions),
            cache.memories,
            attend_self=past.attend(attend),
            attend_cross=partial(attend_cross, mask=cache.memory_mask),
            update_cache=past.update_cache,
        )
        cache = cache._replace(position=cache.position + 1, past=past)
        if estimator is None or cache.certain is None:
            return kernels.log_softmax(model.embeddings.logits(hidden)), cache
        return shortlist.log_probs(model, hidden, estimator, cache.certain, needed, kernels), cache


def _attend_where(
    needed: Array,
    kernels: Kernels,
    queries: Array,
    keys: Array,
    values: Array,
    mask: Array,
    **options: Any,
) -> Array:
    """Attention in which a hypothesis that is not `needed` reads no key, and so costs nothing."""
    return kernels.attend(queries, keys, values, mask & needed[:, :, None], **options)
