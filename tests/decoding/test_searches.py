from functools import partial
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from t2t.backends.decoding_kernels import Kernels
from t2t.decoding import constraints
from t2t.decoding.search import UNNEEDED, BeamSearch, Prediction, Sampler, _inverse_cdf, ensemble

SIZE, END, LIMIT = 4, 2, 4
PREFIXES = sum(SIZE**length for length in range(LIMIT))


def toy_step(table, state, tokens, parents):
    """A model whose row in `table` depends on the whole prefix, numbered as a tree's nodes are."""
    nodes, started = state
    nodes = jnp.where(started, jnp.take_along_axis(nodes, parents, 1) * SIZE + tokens + 1, 0)
    # What the search says that it does not need gets the most flattering answer possible,
    # which is to end at no cost.
    flattering = jnp.where(jnp.arange(SIZE) == END, 0, -1e4)[None, None]
    logits = jnp.where((parents == UNNEEDED)[:, :, None], flattering, table[nodes])
    return Prediction(logits), (nodes, jnp.ones_like(started))


def toy_state(sentences, beam):
    return jnp.zeros((sentences, beam), int), jnp.zeros((sentences, 1), bool)


@partial(jax.jit, static_argnames=("beam", "best", "at_once"))
def search(table, limits, alpha, beam, best=1, at_once=LIMIT):
    beams = BeamSearch(partial(toy_step, table), END, beam, alpha, best)
    state = beams.start(toy_state(len(limits), beam), limits, LIMIT)
    for _ in range(LIMIT // at_once):
        state = beams.advance(state, at_once)
    return beams.finish(state), state.length[0]


def random_table(seed):
    return np.asarray(
        jax.nn.log_softmax(2 * np.random.default_rng(seed).normal(size=(PREFIXES, 4)))
    )


def brute_force(table, limit, alpha):
    scored = []
    for length in range(limit):
        for prefix in product([token for token in range(SIZE) if token != END], repeat=length):
            node, total = 0, 0.0
            for token in [*prefix, END]:
                node, total = node * SIZE + token + 1, total + table[node, token]
            scored.append((total / ((5 + length + 1) / 6) ** alpha, [*prefix, END]))
    return sorted(scored, reverse=True)


def up_to_end(tokens):
    return tokens[: tokens.tolist().index(END) + 1].tolist()


@given(seed=st.integers(0, 10**6), alpha=st.sampled_from([0.0, 0.6, 1.0, 4.0]))
@pytest.mark.parametrize("best", [1, 3])
def test_a_wide_beam_equals_brute_force(best, seed, alpha):
    table, limits = random_table(seed), [4, 2, 3]
    found, _ = search(table, jnp.array(limits), alpha, beam=27, best=best)
    for tokens, scores, limit in zip(*map(np.asarray, found), limits, strict=True):
        expected = brute_force(table, limit, alpha)[:best]
        assert [up_to_end(row) for row in tokens] == [row for _, row in expected]
        assert scores == pytest.approx([score for score, _ in expected], rel=1e-5)


@given(seed=st.integers(0, 10**6), alpha=st.sampled_from([0.0, 4.0]))
def test_beam_1_is_greedy(seed, alpha):
    table, node, expected = random_table(seed), 0, []
    while END not in expected:
        expected.append(int(table[node].argmax()) if len(expected) < LIMIT - 1 else END)
        node = node * SIZE + expected[-1] + 1
    found, _ = search(table, jnp.array([LIMIT]), alpha, beam=1)
    assert up_to_end(np.asarray(found.tokens[0, 0])) == expected


@given(seed=st.integers(0, 10**6))
def test_advancing_in_parts_changes_nothing(seed):
    arguments = random_table(seed), jnp.array([4, 3]), 0.6
    whole, parts = search(*arguments, beam=2)[0], search(*arguments, beam=2, at_once=2)[0]
    np.testing.assert_array_equal(whole.tokens, parts.tokens)


def test_it_stops_only_once_nothing_alive_can_win():
    table = np.log(np.tile([0.3, 0.05, 0.6, 0.05], (PREFIXES, 1)))
    limits = jnp.array([LIMIT, 0])  # The second sentence is padding.
    assert search(table, limits, 0.6, beam=2)[1] == 1  # log 0.3 / 1.5^0.6 < log 0.6
    assert search(table, limits, 4.0, beam=2)[1] > 1  # log 0.3 / 1.5^4 > log 0.6


@partial(jax.jit, static_argnames=("beam", "rule"))
def constrained(table, prefix, prefix_length, beam, rule):
    step = constraints.constrain(partial(toy_step, table), [rule] if rule else [])
    model = constraints.start(toy_state(1, beam), beam, prefix[None], prefix_length[None])
    beams = BeamSearch(step, END, beam, 0.6, min(beam, 2))
    return beams.finish(beams.advance(beams.start(model, jnp.array([LIMIT]), LIMIT), LIMIT))


def best_under(rule, table, prefix=(), beam=27):
    padded = np.array([*prefix, *[0] * (LIMIT - len(prefix))], np.int32)
    found = constrained(table, padded, np.int32(len(prefix)), beam, rule)
    return [up_to_end(row) for row in np.asarray(found.tokens[0])]


def test_a_model_that_prefers_silence_still_says_something():
    table = jnp.log(jnp.tile(jnp.array([0.3, 0.25, 0.449, 0.001]), (PREFIXES, 1)))
    unusable, blank = jnp.array([1, 0, 0, 0], bool), jnp.array([1, 1, 1, 0], bool)
    assert best_under(constraints.suppress_empty_output(END, unusable, blank), table, beam=1) == [
        [1, 3, END]
    ]


@given(seed=st.integers(0, 10**6), prefix=st.lists(st.sampled_from([0, 1, 3]), max_size=2))
def test_a_prefix_gives_the_best_of_those_that_begin_with_it(seed, prefix):
    table = random_table(seed)
    allowed = [row for _, row in brute_force(table, LIMIT, 0.6) if row[: len(prefix)] == prefix]
    assert best_under(None, table, prefix) == allowed[:2]


NEVER_REPEAT = {n: constraints.no_repeat_ngram(n, SIZE) for n in (1, 2)}


@given(seed=st.integers(0, 10**6))
@pytest.mark.parametrize("n", NEVER_REPEAT)
def test_blocking_gives_the_best_of_those_that_repeat_nothing(n, seed):
    table = random_table(seed).copy()
    table[: 1 + SIZE + SIZE**2, END] -= 8  # Ending early is dear.
    table = np.asarray(jax.nn.log_softmax(table))

    def repeats(row):
        grams = [tuple(row[i : i + n]) for i in range(len(row) - n + 1)]
        return len(set(grams)) < len(grams)

    allowed = [row for _, row in brute_force(table, LIMIT, 0.6) if not repeats(row)]
    assert best_under(NEVER_REPEAT[n], table) == allowed[:2]


def test_an_ensemble_is_the_model_of_the_mean_probabilities():
    tables = [jnp.asarray(random_table(seed)) for seed in (1, 2)]
    step = ensemble([partial(toy_step, table) for table in tables], Kernels())
    beams = BeamSearch(step, END, 27, 0.6, 3)
    state = beams.start([toy_state(1, 27)] * 2, jnp.array([LIMIT]), LIMIT)
    expected = brute_force(np.log(np.exp(tables).mean(axis=0)), LIMIT, 0.6)[:3]
    scores = beams.finish(beams.advance(state, LIMIT)).scores[0]
    assert scores.tolist() == pytest.approx([score for score, _ in expected], rel=1e-5)


@pytest.mark.parametrize(
    ("how", "shares"),
    [
        ({}, [0.4, 0.3, 0.2, 0.1]),
        ({"temperature": 0.5}, [16 / 30, 9 / 30, 4 / 30, 1 / 30]),
        ({"temperature": 1e-3}, [1, 0, 0, 0]),
        ({"top_k": 2}, [4 / 7, 3 / 7, 0, 0]),
        ({"top_p": 0.75}, [4 / 9, 3 / 9, 2 / 9, 0]),
        ({"top_k": 3, "top_p": 0.75}, [4 / 7, 3 / 7, 0, 0]),
    ],
)
def test_tokens_are_drawn_as_often_as_the_settings_say(how, shares):
    table = jnp.log(jnp.tile(jnp.array([0.4, 0.3, 0.2, 0.1]), (PREFIXES, 1)))
    sampler = Sampler(partial(toy_step, table), END, 4000, 0.0, **how)
    start = sampler.start(toy_state(1, 4000), jnp.array([LIMIT]), LIMIT, jnp.zeros(1, jnp.uint32))
    tokens, scores = (np.asarray(array[0]) for array in jax.jit(sampler.advance)(start, 9).drawn)
    assert np.bincount(tokens[:, 0], minlength=SIZE) / 4000 == pytest.approx(shares, abs=0.025)
    assert set(tokens[:, 0]) == set(np.flatnonzero(shares))
    exact = {tuple(row): score for score, row in brute_force(np.asarray(table), LIMIT, 0)}
    assert scores == pytest.approx([exact[tuple(up_to_end(row))] for row in tokens], rel=1e-5)


def test_a_large_vocabulary_gives_each_token_its_share_of_the_draws():
    weights = np.zeros(1000, np.float32)
    weights[[0, 127, 128, 500, 998]] = 1, 2, 3, 1, 1
    shares = np.r_[0, (np.arange(798) + 1.5) / 800, np.nextafter(np.float32(1), 0)]
    drawn = _inverse_cdf(jnp.tile(weights, (800, 1)), jnp.float32(shares))
    assert np.bincount(drawn, minlength=1000).tolist() == (100 * weights).tolist()
