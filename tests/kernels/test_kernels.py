import jax
import jax.numpy as jnp
import numpy as np
import pytest

from t2t.kernels.matmul import matmul
from t2t.kernels.projected_loss import projected_cross_entropy
from t2t.kernels.random import cheap_key
from t2t.training.loss import cross_entropy


@pytest.mark.parametrize(("smoothing", "size"), [(0.0, 1), (0.1, 1), (0.1, 30)])
def test_the_projected_loss_gives_the_plain_losses_and_gradients(smoothing, size):
    random = np.random.default_rng(0)
    hidden, table = size * random.normal(size=(9, 8)), random.normal(size=(31, 8))
    labels, weights = jnp.asarray(random.integers(0, 31, 9)), random.normal(size=(2, 9))

    def results(losses):
        def weighted(hidden, table):
            both = jnp.stack(losses(hidden, table))
            return (both * weights).sum(), both

        return jax.tree.leaves(jax.jit(jax.grad(weighted, (0, 1), has_aux=True))(hidden, table))

    fast = results(lambda hidden, table: projected_cross_entropy(hidden, table, labels, smoothing))
    plain = results(lambda hidden, table: cross_entropy(hidden @ table.T, labels, smoothing))
    for one, other in zip(fast, plain, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-4, atol=1e-5 * size)


def test_cheap_masks_have_their_rate_and_no_correlation():
    keys = [cheap_key(jax.random.fold_in(jax.random.key(0), step)) for step in range(4)]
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
        fast, plain = (jacobian(product, (0, 1))(x, weight) for product in (matmul, jnp.matmul))
        for one, other in zip(fast, plain, strict=True):
            np.testing.assert_allclose(one, other, atol=1e-6)
