"""The sampled softmax, against the whole one."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from t2t.training.loss import cross_entropy_loss
from t2t.training.objectives import chunked_loss, r_drop
from t2t.training.variants.sampled_softmax import draw_candidates, with_sampled_softmax
from tests import toys
from tests.training.variants.test_r_drop_and_muon import TwoTables

SIZE, COUNT, LABELS = 400, 60, 20
KEYS = partial(jax.random.split, jax.random.key(0))


@jax.jit
def draws(log_weights, labels):
    return jax.vmap(partial(draw_candidates, log_weights, labels, COUNT))(KEYS(500))


@settings(max_examples=20)
@given(st.integers(0, 2**31), st.sampled_from([0, 1, 5, 100]), st.sampled_from([1, 5, SIZE]))
def test_candidates_are_distinct_and_hold_every_label(seed, spread, kinds_of_label):
    random = np.random.default_rng(seed)
    labels = random.integers(0, kinds_of_label, LABELS)
    log_weights = np.float32(spread * random.normal(size=SIZE))
    for tokens, corrections, places in zip(
        *jax.device_get(draws(log_weights, labels)), strict=True
    ):
        drawn = tokens[tokens >= 0]
        assert len(set(drawn)) == len(drawn)
        assert (tokens[places] == labels).all() and not corrections[places].any()
        assert not np.exp(corrections[tokens < 0]).any()


def test_the_denominator_is_right_on_average_and_few_places_stay_unused():
    random = np.random.default_rng(0)
    log_weights, errors = np.float32(random.normal(size=(2, SIZE)) * [[2], [1]])
    odds = np.exp(log_weights + errors)  # One token's logits differ from the batch's mean.
    tokens, corrections, _ = jax.device_get(draws(log_weights, random.integers(0, SIZE, LABELS)))
    estimates = (odds[tokens] * np.exp(corrections)).sum(axis=1)
    assert estimates.mean() == pytest.approx(odds.sum(), rel=0.02)
    assert (tokens >= 0).mean() > 0.95


class WithoutDropout(TwoTables):
    def decode(self, memory, source, target, **_):
        return self.inputs[target.values]


@pytest.mark.parametrize("objective", [cross_entropy_loss, partial(r_drop, weight=3)])
def test_the_mean_loss_and_gradient_are_near_those_of_the_whole_softmax(objective):
    batch, random = jax.tree.map(jnp.asarray, toys.batch()), np.random.default_rng(0)
    tables = [np.float32(0.4 * random.normal(size=(SIZE, 8))) for _ in range(2)]
    whole = partial(objective, smoothing=0.3)

    @partial(jax.jit, static_argnums=0)
    def mean_results(objective):
        def loss(tables, key):
            return objective(WithoutDropout(*tables), batch, key)[0]["loss"]

        results = jax.vmap(partial(jax.value_and_grad(loss), tables))(KEYS(2000))
        return jax.tree.leaves(jax.tree.map(lambda each: each.mean(axis=0), results))

    sampled = jax.device_get(mean_results(with_sampled_softmax(whole, chunked_loss, COUNT)))
    exact = jax.device_get(mean_results(partial(whole, output_loss=chunked_loss)))
    assert sampled[0] != exact[0] and sampled[0] == pytest.approx(exact[0], rel=1e-3)
    for ours, theirs in zip(sampled[1:], exact[1:], strict=True):
        assert np.linalg.norm(ours - theirs) < 0.02 * np.linalg.norm(theirs)
