from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from t2t.backends.chunked_cross_entropy import (
    Terms,
    chunked_cross_entropy,
    statistics_in_one_pass,
    statistics_in_two_passes,
    sums_and_gradients,
)
from t2t.backends.training_ops import fast_dropout_key, matmul_with_fast_gradient, relu
from t2t.training.loss import cross_entropy


def example(size):
    random = np.random.default_rng(0)
    hidden, table = size * random.normal(size=(9, 8)), random.normal(size=(31, 8))
    labels, is_real = random.integers(0, 31, 9), np.arange(9) % 4 > 0
    return tuple(map(jnp.asarray, (hidden, table, labels, is_real)))


def plain_sums(hidden, table, labels, is_real, smoothing):
    return tuple(x.sum(where=is_real) for x in cross_entropy(hidden @ table.T, labels, smoothing))


def assert_close(fast, plain, size=1):
    for one, other in zip(jax.tree.leaves(fast), jax.tree.leaves(plain), strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-4, atol=1e-5 * size)


@pytest.mark.parametrize(("smoothing", "size"), [(0.0, 1), (0.1, 1), (0.1, 30)])
def test_the_projected_loss_gives_the_plain_losses_and_gradients(smoothing, size):
    def results(sums):
        def scaled(*arguments):
            loss, nll = sums(*arguments, smoothing)
            return 3 * loss, (loss, nll)

        return jax.jit(jax.grad(scaled, (0, 1), has_aux=True))(*example(size))

    assert_close(results(chunked_cross_entropy), results(plain_sums), size)


@pytest.mark.parametrize("statistics", [statistics_in_one_pass, statistics_in_two_passes])
@pytest.mark.parametrize(
    ("most_tokens", "tile", "size"), [(4, (1, 1), 1), (8, (8, 8), 30), (2048, (8, 128), 1)]
)
def test_chunks_and_a_padded_vocabulary_change_nothing(most_tokens, tile, size, statistics):
    how = {"most_tokens": most_tokens, "tile": tile, "statistics": statistics}
    plain = jax.value_and_grad(plain_sums, (0, 1), has_aux=True)(*example(size), 0.1)
    assert_close(sums_and_gradients(*example(size), terms=Terms(0.1), **how), plain, size)


@pytest.mark.parametrize("statistics", [statistics_in_one_pass, statistics_in_two_passes])
def test_bf16_logits_are_rounded_once_and_summed_in_fp32(statistics):
    random = np.random.default_rng(0)
    hidden, table = (random.normal(size=(n, 8)).astype(jnp.bfloat16) for n in (16, 37_000))
    labels, is_real = jnp.arange(16), jnp.ones(16, bool)
    how = {"terms": Terms(0.1), "most_tokens": 8, "tile": (8, 128), "statistics": statistics}
    sums, _ = jax.jit(partial(sums_and_gradients, **how))(
        hidden, np.float32(table), labels, is_real
    )
    rounded = np.float32((np.float32(hidden) @ np.float32(table).T).astype(jnp.bfloat16))
    assert_close(sums, [x.sum() for x in cross_entropy(rounded, labels, 0.1)])


def test_relu_has_the_value_and_the_gradient_of_jax_s():
    x = jnp.array([-2.0, -0.0, 0.0, 1e-30, 3.0])
    found, expected = (jax.vmap(jax.value_and_grad(f))(x) for f in (relu, jax.nn.relu))
    np.testing.assert_array_equal(found, expected)


def test_the_loss_never_holds_all_of_tokens_x_vocabulary():
    tokens, vocabulary = 32_768, 4000
    shapes = [((tokens, 8), "f4"), ((vocabulary, 8), "f4"), ((tokens,), "i4"), ((tokens,), "?")]
    gradient = jax.grad(partial(chunked_cross_entropy, smoothing=0.1), (0, 1), has_aux=True)
    compiled = jax.jit(gradient).lower(*(jax.ShapeDtypeStruct(*x) for x in shapes)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 4 * tokens * vocabulary / 4


def test_cheap_masks_have_their_rate_and_no_correlation():
    keys = [fast_dropout_key(jax.random.fold_in(jax.random.key(0), step)) for step in range(4)]
    keys = [jax.random.fold_in(key, site) for key in keys for site in range(4)]
    keys += list(jax.random.split(keys[0], 4))
    masks = np.array([jax.random.bernoulli(key, 0.9, (512, 128)).ravel() for key in keys], float)
    noise = masks.shape[1] ** -0.5
    assert abs(masks.mean(axis=1) - 0.9).max() < 4.5 * 0.3 * noise
    neighbours = [np.roll(masks[0], shift) for shift in (1, 2, 64, 128, 4096)]
    correlations = np.corrcoef([*masks, *neighbours])
    assert abs(correlations - np.eye(len(correlations))).max() < 4.5 * noise


def test_matmul_has_the_plain_products_derivatives_in_both_modes():
    random = np.random.default_rng(0)
    x, weight = (jnp.asarray(random.normal(size=shape)) for shape in [(3, 4), (4, 5)])
    for jacobian in jax.jacfwd, jax.jacrev:
        products = matmul_with_fast_gradient, jnp.matmul
        fast, plain = (jacobian(product, (0, 1))(x, weight) for product in products)
        for one, other in zip(fast, plain, strict=True):
            np.testing.assert_allclose(one, other, atol=1e-6)
