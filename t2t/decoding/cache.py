"""The Transformer as a step function, with a cache of keys and values.

A sentence's beams go through the decoder as the positions of one row, so they share the source's
keys and values. The cache has a slot for every beam of every step, and is never reordered: when
beams change places, only the mask of each beam's ancestors does.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from t2t.data.sides import Side
from t2t.kernels.decoding import Kernels
from t2t.model import Transformer
from t2t.model.attention import (
    Attend,
    Attention,
    Context,
    attention_mask,
    plain_attention,
    scaled_dot_product_attention,
)


class Cache(NamedTuple):
    position: Int[Array, " sentences"]
    memories: list[Context]  # For each layer, [sentences heads source d].
    memory_mask: Bool[Array, "sentences 1 source"]
    past: list[Context]  # For each layer, [sentences heads slots d].
    ancestors: Bool[Array, "sentences beams slots"]


def start(model: Transformer, source: Side, beams: int, length: int, kernels: Kernels) -> Cache:
    """Encode `source`, one sentence a row, and make room for `length` steps."""
    attend = partial(kernels.attend, mask=attention_mask(source, source, causal=False))
    attention: Attention = (lambda *_: attend) if kernels.has_avx2 else plain_attention
    memories = model.decoder.read(model.encode(source, attention=attention))
    sentences, slots = len(source.values), length * beams

    def empty(like: Array) -> Array:
        return jnp.zeros((*like.shape[:2], slots, like.shape[3]), like.dtype)

    return Cache(
        position=jnp.zeros(sentences, jnp.int32),
        memories=memories,
        memory_mask=jnp.greater(source.segments, 0)[:, None],
        past=jax.tree.map(empty, memories),
        ancestors=jnp.zeros((sentences, beams, slots), bool),
    )


def step(
    model: Transformer,
    cache: Cache,
    tokens: Int[Array, "sentences beams"],
    parents: Int[Array, "sentences beams"],
    kernels: Kernels,
) -> tuple[Float[Array, "sentences beams vocabulary"], Cache]:
    _, beams, slots = cache.ancestors.shape
    first_slot = cache.position * beams
    own_slot = (
        jnp.arange(slots)[None, None] == (first_slot[:, None] + jnp.arange(beams)[None])[..., None]
    )
    ancestors = jnp.take_along_axis(cache.ancestors, parents[:, :, None], axis=1) | own_slot
    past = list(cache.past)

    def store(old: Array, new: Array) -> Array:
        return jax.vmap(partial(jax.lax.dynamic_update_slice_in_dim, axis=1))(old, new, first_slot)

    def recall(layer: int, new: Context) -> Context:
        past[layer] = jax.tree.map(store, past[layer], new)
        return past[layer]

    positions = jnp.broadcast_to(cache.position[:, None], tokens.shape)
    x = model.embeddings.embed_target(tokens, positions, slots // beams, rngs=None)
    attend: Attend = kernels.attend if kernels.on_cpu else scaled_dot_product_attention
    attend_back: Attend = partial(attend, mask=ancestors)
    if (relative := model.decoder.positions) is not None:
        attend_back = relative(attend_back, positions[:, :1], jnp.arange(slots)[None] // beams)
    attend_across = partial(attend, mask=cache.memory_mask)
    hidden = model.decoder(x, cache.memories, attend_back, attend_across, recall=recall)
    log_probs = kernels.log_softmax(model.embeddings.logits(hidden))
    return log_probs, cache._replace(position=cache.position + 1, past=past, ancestors=ancestors)
