"""One `Transformer` serves training and decoding, whatever the type of its weights."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from t2t.backends import devices
from t2t.backends.decoding_kernels import Kernels
from t2t.config.plugin import Plugin
from t2t.config.spec import ModelSpec
from t2t.data.sides import Side
from t2t.model.matmul import with_needed_rows
from t2t.model.weights import (
    build_decoding_model,
    build_model,
    dequantize_weights,
    lay_out_for_decoding,
    quantize_weights,
)
from tests import plugins, toys

CONFIG = toys.model_config(encoder_layers=1, decoder_layers=1, d_model=32, d_ff=64)
SPEC = ModelSpec(CONFIG, toys.VOCABULARY)
READS_ITS_MATRICES = """
class feed_forward(FeedForward):
    def __call__(self, x, rngs=None):
        return jnp.maximum(0, x @ self.inner.weight) @ self.outer.weight[...]
"""


def decoding_model(model_spec, weights):
    placed = jax.device_put(lay_out_for_decoding(weights, jnp.float32))
    return build_decoding_model(model_spec, placed, Kernels.of(devices.make_mesh(1)))


@pytest.mark.parametrize("is_int8", [False, True])
def test_a_decoding_weight_reads_as_the_plain_matrix(is_int8):
    def read(matrix):
        return matrix[...], matrix[3], matrix[:, 2], matrix.T, matrix / 2

    def read_in_model():
        model = decoding_model(SPEC, quantize_weights(weights) if is_int8 else weights)
        return read(model.encoder.layers[0].feed_forward.inner.weight), read(
            model.embeddings.target
        )

    weights, names = (
        toys.jittered(SPEC),
        ["encoder.0.feed_forward.inner.weight", "embeddings.target"],
    )
    for name, readings in zip(names, jax.jit(read_in_model)(), strict=True):
        rounding = is_int8 * abs(weights[name]).max() / 250
        for found, expected in zip(readings, read(weights[name]), strict=True):
            np.testing.assert_allclose(found, expected, atol=rounding)


def test_a_plugins_layer_that_reads_its_matrices_gets_them_from_an_int8_model(tmp_path):
    plugin = Plugin.load(plugins.write(tmp_path, READS_ITS_MATRICES))
    model_spec = ModelSpec(CONFIG, toys.VOCABULARY, plugin=plugin)
    small, source = quantize_weights(toys.jittered(model_spec)), Side.of([[3, 4, 1]])
    plain = build_model(model_spec, jax.device_put(dequantize_weights(small)))
    found, expected = jax.jit(
        lambda: [model.encode(source) for model in (decoding_model(model_spec, small), plain)]
    )()
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_only_the_copy_with_a_mask_skips_rows_and_the_needed_rows_keep_their_values():
    if not Kernels.of(devices.make_mesh(1)).has_avx2:
        pytest.skip("needs an x86 CPU and g++")
    model, hidden = decoding_model(SPEC, toys.jittered(SPEC)), jnp.ones((1, 3, 32))
    masked = with_needed_rows(model, jnp.array([[True, False, True]]))
    some, every = (np.array(each.output.logits(hidden)[0]) for each in (masked, model))
    np.testing.assert_array_equal(some[[0, 2]], every[[0, 2]])
    assert every[1].all() and not some[1].any()
