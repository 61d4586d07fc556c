"""One decoding step without a KV cache: the decoder runs over each whole hypothesis again.

It is slow, but it is training's own pass, so it is right for any plug-in.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from t2t.backends.decoding_kernels import Kernels
from t2t.data.sides import Side
from t2t.decoding.search import take, with_token
from t2t.model import Transformer


class History(NamedTuple):
    position: Int[Array, " sentences"]
    tokens: Int[Array, "sentences beams length"]
    source: Side
    memory: Float[Array, "sentences source d_model"]


def start(model: Transformer, source: Side, beams: int, length: int, kernels: Kernels) -> History:
    memory = model.encode(source)
    tokens = jnp.zeros((len(memory), beams, length), jnp.int32)
    return History(jnp.zeros(len(memory), jnp.int32), tokens, source, memory)


def step(
    model: Transformer,
    history: History,
    tokens: Int[Array, "sentences beams"],
    parents: Int[Array, "sentences beams"],
    kernels: Kernels,
) -> tuple[Float[Array, "sentences beams vocabulary"], History]:
    sentences, beams, length = history.tokens.shape
    written = with_token(take(history.tokens, parents), history.position - 1, tokens)
    position, source, memory = jax.tree.map(
        lambda x: jnp.repeat(x, beams, axis=0), (history.position, history.source, history.memory)
    )
    positions = jnp.broadcast_to(jnp.arange(length), (sentences * beams, length))
    is_real = positions <= position[:, None]
    target = Side(written.reshape(positions.shape), positions * is_real, is_real.astype(jnp.int32))
    hidden = model.decode(memory, source, target)
    last = jnp.take_along_axis(hidden, position[:, None, None], axis=1, mode="clip")
    logits = model.embeddings.logits(last.reshape(sentences, beams, -1))
    return kernels.log_softmax(logits), history._replace(
        position=history.position + 1, tokens=written
    )
