from functools import partial
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from t2t.backends.decoding_kernels import Kernels
from t2t.config import ModelConfig
from t2t.config.spec import ModelSpec
from t2t.data.sides import Ragged, Side, lay_out
from t2t.decoding import decoder_step
from t2t.model.attention import scaled_dot_product_attention
from t2t.model.variants.long_attention import Window, linear_attention
from t2t.model.weights import build_model
from tests import toys


def packed(rows, width):
    lengths = [length for row in rows for length in row]
    owners = np.repeat(np.arange(len(rows)), list(map(len, rows)))
    return lay_out(Ragged.of([[0] * n for n in lengths]), owners, (len(rows), width))


def mask_by_definition(side, causal, window=None):
    mask = np.zeros((*side.segments.shape, side.segments.shape[1]), bool)
    for row, (positions, segments) in enumerate(zip(side.positions, side.segments, strict=True)):
        grid = window.grid if window else ()
        places = np.stack(np.unravel_index(positions, (10**6, *grid)), axis=1)
        for query, key in product(range(len(positions)), repeat=2):
            mask[row, query, key] = (
                segments[query] == segments[key]
                and (key <= query or not causal)
                and (
                    not window
                    or abs(places[query] - places[key]).max() <= window.radius
                    or min(positions[query], positions[key]) < window.global_tokens
                )
            )
    return mask


def assert_same_with_gradients(attend, expected, side):
    random, (rows, width) = np.random.default_rng(0), side.segments.shape
    shapes = (4, width, 5), (2, width, 5), (2, width, 3), (4, width, 3)
    *inputs, cotangent = (np.float32(random.normal(size=(rows, *shape))) for shape in shapes)
    is_real = side.segments[:, None, :, None] > 0

    def results(attend, *inputs):
        heads, gradients = jax.vjp(attend, *inputs)
        return heads * is_real, *gradients(jnp.asarray(cotangent * is_real))

    ours, theirs = (jax.jit(partial(results, way))(*inputs) for way in (attend, expected))
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(one, other, atol=2e-5)


TEXT = packed([[3, 90, 1, 1, 2, 47], [150], [14, 2, 100], []], 150)
PATCHES = packed([[360], [60, 240]], 365)


@pytest.mark.parametrize(
    "window, side, causal",
    [
        (Window(3), TEXT, False),
        (Window(20), TEXT, True),
        (Window(5, 4), TEXT, False),
        (Window(2, 19), TEXT, False),
        (Window(17, 3), TEXT, True),
        (Window(100, 3), TEXT, False),
        (Window(1, 0, (30,)), PATCHES, False),
        (Window(1, 2, (6, 10)), PATCHES, False),
    ],
)
def test_a_window_equals_dense_attention_under_the_same_mask(window, side, causal):
    mask = jnp.asarray(mask_by_definition(side, causal, window))
    dense = partial(scaled_dot_product_attention, mask=mask)
    assert_same_with_gradients(lambda *qkv: window(side, side, causal)(*qkv), dense, side)


@pytest.mark.parametrize("causal", [False, True])
def test_linear_attention_equals_its_definition(causal):
    mask = mask_by_definition(TEXT, causal)[:, None]

    def quadratic(queries, keys, values):
        keys, values = keys.repeat(2, axis=1), values.repeat(2, axis=1)
        weights = (jax.nn.elu(queries) + 1) @ (jax.nn.elu(keys) + 1).mT * mask
        return weights / weights.sum(axis=-1, keepdims=True) @ values

    assert_same_with_gradients(linear_attention(TEXT, TEXT, causal), quadratic, TEXT)


def test_dropout_on_a_windows_weights_keeps_their_mean():
    side, ones = packed([[150]], 150), jnp.ones((1, 8, 150, 1))
    heads = Window(5, 4)(side, side, False)(ones, ones, ones, 0.5, nnx.Rngs(0))
    assert heads.mean() == pytest.approx(1, abs=0.03) and heads.std() > 0.1


@pytest.mark.parametrize("attention", ["local", "sparse", "linear"])
def test_work_grows_with_the_length_and_the_cache_does_not(attention):
    config = toys.model_config(attention=attention, window=8, encoder_layers=1, decoder_layers=1)
    model_spec = ModelSpec(config, toys.VOCABULARY)
    model = build_model(model_spec, jax.tree.map(jnp.asarray, toys.jittered(model_spec)))

    def operations(length):
        return jax.jit(model.encode).lower(Side.of([[0] * length])).cost_analysis()["flops"]

    def cached(length):
        start = partial(decoder_step.start, model, Side.of([[0]]), 2, length, Kernels())
        return sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(start).cache))

    assert operations(4096) / operations(1024) == pytest.approx(4, rel=0.05)
    assert cached(100) == cached(10_000)


@pytest.mark.parametrize(
    "settings",
    [
        {"attention": "local", "positions": "relative"},
        {"attention": "linear", "attention_dropout": 0.1},
    ],
)
def test_what_needs_all_scores_is_refused(settings):
    with pytest.raises(ValueError, match="attention"):
        ModelConfig(**settings)
