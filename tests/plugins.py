"""Plug-ins for the tests, as their source text."""

import textwrap

HEAD = """import jax
import jax.numpy as jnp
import optax
from flax import nnx

import t2t
from t2t.model import *
"""
# Every part, written out again without calling the built-in one where that is possible.
RESTATED = """
def attention(queries, keys, values, mask, dropout_rate, rngs):
    scores = queries @ keys.swapaxes(-1, -2) / queries.shape[-1] ** 0.5
    return jax.nn.softmax(jnp.where(mask[:, None], scores, -jnp.inf)) @ values

def positions(positions, d_model):
    rates = 10_000 ** -(jnp.arange(d_model) // 2 * 2 / d_model)
    angles = positions[..., None] * rates[None, None]
    return jnp.where(jnp.arange(d_model)[None, None] % 2 == 0, jnp.sin(angles), jnp.cos(angles))

class norm(nnx.Module):
    def __init__(self, config):
        self.scale = nnx.Param(jnp.ones(config.d_model))
        self.bias = nnx.Param(jnp.zeros(config.d_model))

    def __call__(self, x):
        normal = (x - x.mean(-1, keepdims=True)) / jnp.sqrt(x.var(-1, keepdims=True) + 1e-6)
        return normal * self.scale[None, None] + self.bias[None, None]

class feed_forward(FeedForward):
    def __call__(self, x, rngs=None):
        return self.outer(jnp.maximum(0, self.inner(x)))

class encoder_layer(EncoderLayer): ...
class decoder_layer(DecoderLayer): ...

def loss(logits, labels, smoothing):
    is_label = jax.nn.one_hot(labels, logits.shape[1])
    wanted = is_label * (1 - smoothing) + (1 - is_label) * smoothing / (logits.shape[1] - 1)
    return [optax.softmax_cross_entropy(logits, target) for target in (wanted, is_label)]

def schedule(train, d_model):
    return lambda done: train.lr_scale * d_model**-0.5 * jnp.minimum(
        (done + 1.0) ** -0.5, (done + 1.0) * train.warmup_steps**-1.5
    )

def optimizer(train, learning_rate):
    return optax.adam(learning_rate, train.beta1, train.beta2, train.epsilon)

def metric(outputs, references):
    return t2t.score(outputs, references).bleu
"""
# It mixes each position with the one before, which a KV cache does not hold, and has a vector
# named `weight`. The gate starts at zero, so an untrained model hides both.
CONVOLUTION = """
class feed_forward(FeedForward):
    def __init__(self, config, activation, dtype, rngs):
        super().__init__(config, activation, dtype, rngs)
        self.weight = nnx.Param(jnp.zeros(config.d_model))

    def __call__(self, x, rngs=None):
        before = jnp.pad(x, [(0, 0), (1, 0), (0, 0)])[:, :-1]
        return super().__call__(x + self.weight[None, None] * before, rngs)
"""
# It numbers the keys by their place in the row, which only differs from the cache's far back.
WINDOW = """
def attention(queries, keys, values, mask, kind, **options):
    if kind == "decoder":
        distance = jnp.arange(queries.shape[2])[:, None] - jnp.arange(keys.shape[2])[None]
        mask &= abs(distance)[None] < 100
    return scaled_dot_product_attention(queries, keys, values, mask, **options)
"""


def write(folder, body, name="idea.py"):
    path = folder / name
    path.write_text(HEAD + textwrap.dedent(body))
    return path


def line_of(path, text):
    return next(n for n, line in enumerate(path.read_text().splitlines(), 1) if text in line)
