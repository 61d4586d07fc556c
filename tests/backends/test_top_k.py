import jax
import numpy as np
import pytest

from t2t.backends.decoding_kernels import top_k


@pytest.mark.parametrize("columns", [5, 128, 129, 256, 300, 1500])
@pytest.mark.parametrize("k", [1, 8])
def test_the_largest_few_are_those_that_sorting_finds(columns, k):
    x = np.random.default_rng(columns).normal(size=(6, 3, columns)).astype(np.float32)
    x[0, :, -20:] += 9  # Around the last block, which overlaps the one before it.
    x[1, :, max(0, columns - 128) :][:, :4] += 9
    x[2, 1:] = -np.inf
    values, parts, places = jax.jit(top_k, static_argnums=1)(x, k)
    expected = -np.sort(-x.reshape(6, -1))[:, :k]
    np.testing.assert_array_equal(values, expected)
    is_real = np.isfinite(expected)
    np.testing.assert_array_equal(
        x[np.arange(6)[:, None], parts, places][is_real], expected[is_real]
    )
