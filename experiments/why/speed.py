"""A layer of self-attention beside an LSTM and additive attention, forward and backward."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from experiments.why import small
from t2t.config import ModelConfig
from t2t.data.sides import Side
from t2t.model.attention import MultiHeadAttention, plain_attention

_TOKENS, _LENGTHS, _ROUNDS = 1024, [16, 32, 64, 128, 256, 512, 1024], 5
_LONGEST_ADDITIVE = 256  # It holds tokens x length x d_model numbers at once.
_MODEL = ModelConfig()


def additive(queries: jax.Array, keys: jax.Array, values: jax.Array, **_: object) -> jax.Array:
    """v . tanh(q + k) (Bahdanau et al. 2015) in each head, with a fixed v."""
    v = jnp.linspace(-1, 1, queries.shape[-1])
    return jax.nn.softmax(jnp.tanh(queries[:, :, :, None] + keys[:, :, None]) @ v) @ values


def timer(kind: str, length: int) -> Callable[[], float]:
    rngs, width = nnx.Rngs(0), _MODEL.d_model
    side = Side.of([[0] * length] * (_TOKENS // length))
    layer: Any
    if kind == "LSTM":
        layer = nnx.RNN(nnx.OptimizedLSTMCell(width, width, rngs=rngs), rngs=False)
        carry = (jnp.zeros((len(side.values), width)),) * 2

        def call(layer: Any, x: jax.Array) -> jax.Array:
            return layer(x, initial_carry=carry)
    else:
        layer = MultiHeadAttention(_MODEL, jnp.float32, rngs)
        attend = additive if kind == "additive attention" else plain_attention(side, side, False)

        def call(layer: Any, x: jax.Array) -> jax.Array:
            return layer(x, layer.project_kv(x), attend)

    graph, weights = nnx.split(layer)
    x = jax.random.normal(rngs(), (*side.values.shape, width))
    gradient = jax.jit(
        jax.grad(lambda w, x: jnp.square(call(nnx.merge(graph, w), x)).sum(), (0, 1))
    )

    def seconds() -> float:
        started = time.monotonic()
        jax.block_until_ready(gradient(weights, x))
        return time.monotonic() - started

    seconds()
    return seconds


def run() -> None:
    kinds = {"self-attention": _LENGTHS, "LSTM": _LENGTHS}
    kinds["additive attention"] = [length for length in _LENGTHS if length <= _LONGEST_ADDITIVE]
    timers = {(kind, length): timer(kind, length) for kind in kinds for length in kinds[kind]}
    rounds = [{case: seconds() for case, seconds in timers.items()} for _ in range(_ROUNDS)]
    figure, (panel,) = small.panels(1)
    for kind, lengths in kinds.items():
        speeds = [round(_TOKENS / statistics.median(r[kind, n] for r in rounds)) for n in lengths]
        panel.loglog(lengths, speeds, "o-", label=kind)
        print(f"{kind}: {dict(zip(lengths, speeds, strict=True))} tokens a second")
    panel.set(xlabel=f"sentence length, in batches of {_TOKENS:,} tokens", ylabel="tokens a second")
    panel.legend()
    small.save(figure, "speed")
