import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import t2t
from t2t.config import ModelConfig
from t2t.config.spec import ModelSpec
from t2t.data.sides import Ragged, Side, lay_out
from t2t.model.attention import scaled_dot_product_attention
from t2t.model.embeddings import sinusoids
from t2t.model.layers import dropout
from t2t.model.variants.later_layers import RotaryPositions
from t2t.model.weights import build_model, init_parameters, parameter_shapes
from t2t.sizing.parameters import count_parameters
from tests import toys


def logits(source, target, config=None, dtype=jnp.float32, seed=None):
    model_spec = ModelSpec(config or toys.model_config(), toys.VOCABULARY, dtype)

    def call(parameters):
        rngs = None if seed is None else nnx.Rngs(seed)
        return build_model(model_spec, parameters)(source, target, rngs=rngs)

    with jax.checking_leaks():
        return np.asarray(jax.jit(call)(toys.jittered(model_spec)))


@pytest.mark.parametrize(("preset", "count"), [("base", 63_082_496), ("big", 214_245_376)])
def test_presets_have_the_parameters_of_the_closed_form(preset, count):
    config = t2t.load_config(preset)
    assert count_parameters(ModelSpec(config.model, config.data.vocab_size)) == count


@pytest.mark.parametrize(
    ("change", "millions"),
    [
        ({}, 65),
        ({"d_k": 16}, 58),
        ({"d_k": 32}, 60),
        ({"encoder_layers": 2, "decoder_layers": 2}, 36),
        ({"d_model": 256}, 28),
        ({"d_ff": 4096}, 90),
    ],
)
def test_variations_have_the_parameters_of_table_3(change, millions):
    assert round(count_parameters(ModelSpec(ModelConfig(**change), 40_960)) / 1e6) == millions


@pytest.mark.parametrize(
    ("change", "more"),
    [
        ({"embeddings": "target"}, 23 * 16),
        ({"embeddings": "separate"}, 2 * 23 * 16),
        ({"positions": "learned", "max_positions": 10}, 10 * 16),
        ({"norm": "pre"}, 4 * 16),
    ],
)
def test_each_option_adds_its_tensors_and_uses_them(change, more):
    plain, varied = (ModelSpec(toys.model_config(**x), toys.VOCABULARY) for x in ({}, change))
    assert count_parameters(varied) - count_parameters(plain) == more
    gradient = jax.jit(jax.grad(lambda p: jnp.square(build_model(varied, p)(*toys.batch())).sum()))
    gradients = gradient(toys.jittered(varied))
    assert all(
        gradients[name].any()
        for name in parameter_shapes(varied).keys() - parameter_shapes(plain).keys()
    )


def test_attention_is_equation_1():
    queries = jnp.array([[[[1.0, 0, 1, 0]]]])
    keys = jnp.array([[[[1.0, 0, 1, 0], [0, 1, 0, 1], [9, 9, 9, 9]]]])
    values = jnp.array([[[[10.0], [20], [999]]]])
    result = scaled_dot_product_attention(queries, keys, values, jnp.array([[[1, 1, 0]]], bool))
    assert result.item() == pytest.approx((10 * math.e + 20) / (math.e + 1))  # Scores 2/2 and 0.


def test_sinusoids_interleave_sine_and_cosine():
    expected = [math.sin(7), math.cos(7), math.sin(0.07), math.cos(0.07)]
    assert np.asarray(sinusoids(jnp.array(7), 4)) == pytest.approx(expected, abs=1e-6)


def test_weights_start_as_the_authors_code_draws_them():
    config = ModelConfig(encoder_layers=1, decoder_layers=1, d_model=128, d_ff=512)
    weights = init_parameters(ModelSpec(config, 500), seed=0)
    assert weights["embeddings.target"].std() == pytest.approx(128**-0.5, rel=0.02)
    fans = {"self_attention.query": 512, "self_attention.output": 256, "feed_forward.inner": 640}
    for name, fan in fans.items():
        assert weights[f"encoder.0.{name}.weight"].max() == pytest.approx(
            (6 / fan) ** 0.5, rel=0.01
        )


def test_a_position_sees_only_the_tokens_before_it():
    source = Side.of([[1, 2, 3]] * 2)
    one, other = logits(source, Side.of([[4, 5, 6, 7], [4, 5, 9, 9]]))
    np.testing.assert_allclose(one[:3], other[:3], atol=1e-5)
    assert abs(one[3] - other[3]).max() > 1e-3


def test_rotary_positions_multiply_each_plane_by_a_complex_phase():
    config = toys.model_config(positions="rotary", rotary_base=100, d_k=4)
    rotary = RotaryPositions(config, causal=False, rngs=nnx.Rngs(0))
    x, positions = jnp.float32([[[[1, 2, 3, 4]]]]), jnp.array([[7]])
    queries, keys, values = rotary(lambda *each: each, positions, positions)(x, x, x)
    planes = np.array([1 + 3j, 2 + 4j]) * np.exp(7j * np.array([1, 0.1]))  # Su et al., equation 12.
    for rotated in queries, keys:
        assert np.ravel(rotated) == pytest.approx([*planes.real, *planes.imag], rel=1e-5)
    assert values is x


@pytest.mark.parametrize("change", [{"d_k": 3, "d_v": 5}, toys.MODERN_LAYERS])
def test_neither_padding_nor_packing_changes_the_logits(change):
    config = toys.model_config(**change)
    sides = toys.sentences([5, 2, 7]), toys.sentences([3, 6, 1], 1)
    apart = logits(*toys.batch(), config)[toys.batch().target.segments > 0]
    packed = [lay_out(Ragged.of(side), np.zeros(3, int), (2, 20)) for side in sides]
    together = logits(*packed, config)
    np.testing.assert_allclose(together[0, :10], apart, atol=1e-5)
    assert np.isfinite(together).all()  # The second row is all padding.


@pytest.mark.parametrize("site", ["dropout", "attention_dropout", "activation_dropout"])
def test_each_dropout_acts_only_when_given_rngs(site):
    config = toys.model_config(encoder_layers=1, decoder_layers=1, **{"dropout": 0, site: 0.5})
    without = config.model_copy(update={site: 0.0})
    plain = logits(*toys.batch(), config)
    np.testing.assert_array_equal(plain, logits(*toys.batch(), without, seed=0))
    assert abs(plain - logits(*toys.batch(), config, seed=0)).max() > 0.01


def test_dropout_keeps_the_mean():
    dropped = dropout(jnp.ones(100_000), 0.25, nnx.Rngs(0))
    assert (dropped == 0).mean() == pytest.approx(0.25, abs=0.005)
    assert dropped.mean() == pytest.approx(1, abs=0.01)


def test_bf16_is_for_the_products_alone():
    model_spec = ModelSpec(toys.model_config(), toys.VOCABULARY, jnp.bfloat16)
    lowered = jax.jit(lambda p: build_model(model_spec, p)(*toys.batch())).lower(
        parameter_shapes(model_spec)
    )

    def input_types(operation):
        return set(
            re.findall(rf"stablehlo.{operation} .*? : \(?tensor<[\dx]+(\w+)>", lowered.as_text())
        )

    assert input_types("dot_general") == {"bf16"}
    assert input_types("exponential") == input_types("rsqrt") == {"f32"}
    assert all(
        x.dtype == jnp.float32 for x in [*parameter_shapes(model_spec).values(), lowered.out_info]
    )
    exact, rounded = logits(*toys.batch()), logits(*toys.batch(), dtype=jnp.bfloat16)
    assert 0 < abs(exact - rounded).max() < 0.1


def test_it_trains_in_a_users_own_loop():
    config = t2t.load_config("demo", "model.encoder_layers=1", "model.decoder_layers=1").model
    model = t2t.model.Transformer(config, vocab_size=20, rngs=nnx.Rngs(0))
    optimizer = nnx.Optimizer(model, optax.adam(3e-3), wrt=nnx.Param)
    source, target = t2t.model.Side.of([[3, 4, 1], [5, 1]]), t2t.model.Side.of([[6, 1], [7, 8, 1]])

    @nnx.jit
    def step(model, optimizer, rngs):
        def loss(model, rngs):
            logits = model(source, target, rngs=rngs)
            losses = optax.softmax_cross_entropy_with_integer_labels(logits, target.values)
            return losses.mean(where=target.segments > 0)

        value, gradients = nnx.value_and_grad(loss)(model, rngs)
        optimizer.update(model, gradients)
        return value

    rngs = nnx.Rngs(1)
    losses = [step(model, optimizer, rngs) for _ in range(30)]
    assert losses[-1] < 0.05 * losses[0]
