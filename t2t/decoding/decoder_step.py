"""The Transformer as a search's step function: encode the source, then predict one token at a time.

`start` and `step` keep a KV cache. A sentence's beams go through the decoder as the positions of
one row, so they share the source's keys and values. A plug-in that cannot use a cache begins with
`start_uncached`, and `step` then goes without one.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int, PyTree

from t2t.backends.decoding_kernels import Kernels
from t2t.data.sides import Side
from t2t.decoding import kv_cache
from t2t.decoding.search import UNNEEDED, Prediction, take_beams, with_token
from t2t.model import Transformer, attention
from t2t.model.attention import AttentionFn, KeyValues, attention_mask
from t2t.model.matmul import with_needed_rows
from t2t.model.variants.later_layers import RotaryPositions
from t2t.model.variants.plugged import PluggedAttention


class CachedState(NamedTuple):
    """What `step` keeps between the steps of a search."""

    position: Int[Array, " sentences"]
    # A dummy array, whose shape records how many steps the cache has room for.
    capacity: Bool[Array, "sentences length"]
    memories: list[KeyValues]  # The source's keys and values for each layer's cross-attention.
    memory_mask: Bool[Array, "sentences 1 source"]
    cache: kv_cache.KVCache | kv_cache.LinearAttentionState
    hint: PyTree  # The state of the model's `decoder_hint`, if it has one.


class UncachedState(NamedTuple):
    """What `step` keeps between the steps of a search without a KV cache."""

    position: Int[Array, " sentences"]
    tokens: Int[Array, "sentences beams length"]
    source: Side
    memory: Float[Array, "sentences source d_model"]


def start(
    model: Transformer,
    source: Side,
    beams: int,
    length: int,
    kernels: Kernels,
    cache_dtype: DTypeLike | None = None,
) -> CachedState:
    """Encode `source`, one sentence per row, and return a state with a cache for `length` steps.

    Keys and values are kept in `cache_dtype`, or by default in the model's dtype.
    """

    def encoder_attention(queries: Side, keys: Side, causal: bool) -> AttentionFn:
        attend = kernels.attention() or attention.scaled_dot_product_attention
        return partial(attend, mask=attention_mask(queries, keys, causal))

    is_real = jnp.greater(source.segments, 0)
    model = with_needed_rows(model, is_real)
    memory = model.encode(source, attention=encoder_attention)
    memories = model.decoder.cross_attention_kv(memory)
    if cache_dtype:
        memories = jax.tree.map(partial(kv_cache.cast, dtype=cache_dtype), memories)
    hint, sentences = model.parts.decoder_hint, len(memory)
    return CachedState(
        position=jnp.zeros(sentences, jnp.int32),
        capacity=jnp.zeros((sentences, length), bool),
        memories=memories,
        memory_mask=is_real[:, None],
        cache=kv_cache.empty_cache(model.config, sentences, beams, length, memories[0].keys.dtype),
        hint=hint.start(memory, source, beams) if hint else None,
    )


def step(
    model: Transformer,
    state: CachedState | UncachedState,
    tokens: Int[Array, "sentences beams"],
    parents: Int[Array, "sentences beams"],
    kernels: Kernels,
) -> tuple[Prediction, PyTree]:
    """Run one decoder step, and return the next token's logits and the new state.

    `tokens` and `parents` are as in `search.Step`.
    """
    if isinstance(state, UncachedState):
        return _step_uncached(model, state, tokens, parents)
    needed = parents != UNNEEDED
    model = with_needed_rows(model, needed)
    beams, length = tokens.shape[1], state.capacity.shape[1]
    cache = state.cache.advance(model.config, state.position, parents)
    positions = jnp.broadcast_to(state.position[:, None], tokens.shape)
    slot_positions = jnp.arange(length * beams)[None] // beams

    x = model.embeddings.embed_target(tokens, positions, rngs=None)
    if hint := model.parts.decoder_hint:
        vectors, hint_state = hint.step(state.hint, tokens, parents)
        x, state = x + vectors, state._replace(hint=hint_state)

    plugged, plugged_cross = model.parts.decoder_attention, model.parts.cross_attention
    if isinstance(plugged, PluggedAttention) and isinstance(plugged_cross, PluggedAttention):
        attend = plugged.between(positions, slot_positions)
        attend_cross = plugged_cross.between(positions, jnp.arange(state.memory_mask.shape[2]))
    else:
        attend = kernels.attention(needed) or attention.scaled_dot_product_attention
        attend_cross = attend

    relative = model.decoder.relative_positions
    rotary = relative if isinstance(relative, RotaryPositions) else None

    def update_cache(layer: int, new: KeyValues) -> KeyValues:
        return cache.update(layer, rotary.rotate_keys(new, positions[:, :1]) if rotary else new)

    hidden = model.decoder(
        x,
        (positions[:, :1], None if rotary else slot_positions),
        state.memories,
        attend_self=cache.self_attention(attend),
        attend_cross=partial(attend_cross, mask=state.memory_mask),
        update_cache=update_cache,
    )

    state = state._replace(position=state.position + 1, cache=cache)
    return Prediction(model.embeddings.logits(hidden)), state


def start_uncached(model: Transformer, source: Side, beams: int, length: int) -> UncachedState:
    """Encode `source`, and return a state for decoding up to `length` tokens without a KV cache."""
    memory = model.encode(source)
    tokens = jnp.zeros((len(memory), beams, length), jnp.int32)
    return UncachedState(jnp.zeros(len(memory), jnp.int32), tokens, source, memory)


def _step_uncached(
    model: Transformer, state: UncachedState, tokens: Array, parents: Array
) -> tuple[Prediction, UncachedState]:
    """Return the next token's logits and the state, by decoding each whole hypothesis anew.

    That is slow, but it is the pass that training makes, so it is right for any plug-in.
    """
    sentences, beams, length = state.tokens.shape
    written = with_token(take_beams(state.tokens, parents), state.position - 1, tokens)
    position, source, memory = jax.tree.map(
        lambda x: jnp.repeat(x, beams, axis=0), (state.position, state.source, state.memory)
    )
    positions = jnp.broadcast_to(jnp.arange(length), (sentences * beams, length))
    is_real = positions <= position[:, None]
    target = Side(written.reshape(positions.shape), positions * is_real, is_real.astype(jnp.int32))
    hidden = model.decode(memory, source, target)
    last = jnp.take_along_axis(hidden, position[:, None, None], axis=1, mode="clip")
    logits = model.embeddings.logits(last.reshape(sentences, beams, -1))
    return Prediction(logits), state._replace(position=state.position + 1, tokens=written)
