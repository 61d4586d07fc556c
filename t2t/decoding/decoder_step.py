"""One decoding step of the Transformer, with a KV cache.

A sentence's beams go through the decoder as the positions of one row, so they share the source's
keys and values.
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from t2t.data.sides import Side
from t2t.decoding import kv_cache
from t2t.decoding.search import take
from t2t.kernels.decoding import ATTENTION, Kernels
from t2t.model import Transformer, attention
from t2t.model.attention import (
    AttentionFn,
    KeyValues,
    attention_mask,
    plain_attention,
)
from t2t.model.variants.next_word import Words, words_in
from t2t.model.variants.other_ends import next_word_grammar


class DecodeState(NamedTuple):
    position: Int[Array, " sentences"]
    room: Bool[Array, "sentences length"]  # Only its shape counts: it bounds the position.
    memories: list[KeyValues]  # For each layer, [sentences heads source d].
    memory_mask: Bool[Array, "sentences 1 source"]
    past: kv_cache.KVCache | kv_cache.LinearAttentionState
    words: Words | None  # For `model.next_word`.
    tagged: Int[Array, "sentences beams"] | None


def start(
    model: Transformer, source: Side, beams: int, length: int, kernels: Kernels
) -> DecodeState:
    """Encode `source`, one sentence a row, and make room for `length` steps."""

    def in_kernel(queries: Side, keys: Side, causal: bool) -> AttentionFn:
        return partial(kernels.attend, mask=attention_mask(queries, keys, causal))

    is_fast = kernels.has_avx2 and ATTENTION not in kernels.plain_parts
    memory = model.encode(source, attention=in_kernel if is_fast else plain_attention)
    memories, sentences = model.decoder.cross_attention_kv(memory), len(memory)
    grammar = next_word_grammar(model)
    return DecodeState(
        position=jnp.zeros(sentences, jnp.int32),
        room=jnp.zeros((sentences, length), bool),
        memories=memories,
        memory_mask=jnp.greater(source.segments, 0)[:, None],
        past=kv_cache.empty(model.config, sentences, beams, length, memories[0].keys.dtype),
        words=words_in(memory, source, grammar) if grammar else None,
        tagged=jnp.zeros((sentences, beams), jnp.int32) if grammar else None,
    )


def step(
    model: Transformer,
    cache: DecodeState,
    tokens: Int[Array, "sentences beams"],
    parents: Int[Array, "sentences beams"],
    kernels: Kernels,
) -> tuple[Float[Array, "sentences beams vocabulary"], DecodeState]:
    beams, length = tokens.shape[1], cache.room.shape[1]
    past = cache.past.next(model.config, cache.position, parents)
    positions = jnp.broadcast_to(cache.position[:, None], tokens.shape)
    x = model.embeddings.embed_target(tokens, positions, rngs=None)
    if (grammar := next_word_grammar(model)) and cache.words and cache.tagged is not None:
        tagged = take(cache.tagged, parents) + (tokens >= grammar.first_tag)
        x += cache.words.after(tagged, jnp.ones_like(tagged))
        cache = cache._replace(tagged=tagged)
    is_fast = kernels.on_cpu and ATTENTION not in kernels.plain_parts
    attend: AttentionFn = kernels.attend if is_fast else attention.scaled_dot_product_attention
    attend_self = past.attend(attend)
    if (relative := model.decoder.positions) is not None:
        of_slots = jnp.arange(length * beams)[None] // beams
        attend_self = relative(attend_self, positions[:, :1], of_slots)
    attend_cross = partial(attend, mask=cache.memory_mask)
    hidden = model.decoder(
        x, cache.memories, attend_self, attend_cross, update_cache=past.update_cache
    )
    log_probs = kernels.log_softmax(model.embeddings.logits(hidden))
    return log_probs, cache._replace(position=cache.position + 1, past=past)
