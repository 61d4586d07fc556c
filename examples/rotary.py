"""Rotary positions (Su et al. 2021) in place of the paper's sinusoids, as a plug-in.

The key `model.positions=rotary` does the same. This file shows how a plug-in would add them.

t2t train demo --plugin examples/rotary.py plugin.base=1000
"""

import jax.numpy as jnp

import t2t
from t2t.model import scaled_dot_product_attention

settings = t2t.plugin_settings(base=10_000.0)


def positions(positions, d_model):
    """Add nothing to the embeddings."""
    return jnp.zeros((*positions.shape, d_model))


def rotate(x, positions):
    """Turn each pair of features by an angle that grows with the position."""
    half = x.shape[-1] // 2
    frequencies = settings.base ** (-jnp.arange(half) / half)
    angles = positions[:, None, :, None] * frequencies[None, None, None]
    cos, sin, a, b = jnp.cos(angles), jnp.sin(angles), x[..., :half], x[..., half:]
    return jnp.concatenate([a * cos - b * sin, a * sin + b * cos], axis=-1).astype(x.dtype)


def attention(queries, keys, values, mask, kind, query_positions, key_positions, **options):
    """Equation 1, whose scores in self-attention now depend on the distance between two tokens."""
    if kind != "cross":
        queries, keys = rotate(queries, query_positions), rotate(keys, key_positions)
    return scaled_dot_product_attention(queries, keys, values, mask, **options)
