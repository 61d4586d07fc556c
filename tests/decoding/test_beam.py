from functools import partial
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from t2t.decoding.beam import BeamSearch
from t2t.decoding.constraints import never_blank

SIZE, END, LIMIT = 4, 2, 4
PREFIXES = sum(SIZE**length for length in range(LIMIT))


def toy_step(table, state, tokens, parents):
    """A model whose row in `table` depends on the whole prefix, numbered as a tree's nodes are."""
    nodes, started = state
    nodes = jnp.where(started, jnp.take_along_axis(nodes, parents, 1) * SIZE + tokens + 1, 0)
    return table[nodes], (nodes, jnp.ones_like(started))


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


def test_a_model_that_prefers_silence_still_says_something():
    table = jnp.log(jnp.tile(jnp.array([0.3, 0.25, 0.449, 0.001]), (PREFIXES, 1)))
    unusable, blank = jnp.array([1, 0, 0, 0], bool), jnp.array([1, 1, 1, 0], bool)
    beams = BeamSearch(never_blank(partial(toy_step, table), END, unusable, blank), END, 1, 0.6)
    state = beams.start((jnp.zeros(1, int), toy_state(1, 1)), jnp.array([LIMIT]), LIMIT)
    found = beams.finish(beams.advance(state, LIMIT))
    assert up_to_end(np.asarray(found.tokens[0, 0])) == [1, 3, END]
