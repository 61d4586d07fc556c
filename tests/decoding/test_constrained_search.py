"""The constrained search on a toy model, beside a search of every sequence."""

from functools import partial

import jax
import jax.numpy as jnp
import pytest
from hypothesis import given
from hypothesis import strategies as st

from t2t.decoding.constraints import ConstrainedSearch, Phrase, pad_phrases, with_phrases
from tests.decoding.test_searches import (
    END,
    LIMIT,
    brute_force,
    random_table,
    toy_state,
    toy_step,
    up_to_end,
)

PHRASES = st.lists(
    st.lists(st.sampled_from([0, 1, 3]), min_size=1, max_size=2, unique=True), max_size=2
)


@partial(jax.jit, static_argnames="beam")
def search(table, phrases, beam):
    def step(state, tokens, parents):  # The toy's vocabulary is narrower than a wide beam.
        prediction, state = toy_step(table, state, tokens, parents)
        logits = jnp.pad(prediction.logits, [(0, 0), (0, 0), (0, 60)], constant_values=-jnp.inf)
        return prediction._replace(logits=logits), state

    beams = ConstrainedSearch(step, END, beam, 0.6)
    state = beams.start(with_phrases(toy_state(1, beam), phrases, beam), jnp.array([LIMIT]), LIMIT)
    tokens, scores = beams.finish(beams.advance(state, LIMIT))
    return tokens[0, 0], scores[0, 0]


def has_all(tokens, phrases):
    return all(bytes(phrase) in bytes(tokens) for phrase in phrases)


@given(st.integers(0, 999), PHRASES)
def test_a_beam_with_room_for_all_finds_the_best_sequence_that_has_the_phrases(seed, phrases):
    table = random_table(seed)
    tokens, score = search(table, pad_phrases([list(map(Phrase, phrases))]), beam=27)
    right = [scored for scored in brute_force(table, LIMIT, 0.6) if has_all(scored[1], phrases)]
    if right:
        assert (float(score), up_to_end(tokens)) == (
            pytest.approx(right[0][0], abs=1e-4),
            right[0][1],
        )
    else:
        assert score == -jnp.inf


@given(st.integers(0, 999), PHRASES.filter(lambda phrases: sum(map(len, phrases)) < LIMIT))
def test_the_usual_beam_always_has_the_phrases_if_they_fit(seed, phrases):
    tokens, score = search(random_table(seed), pad_phrases([list(map(Phrase, phrases))]), beam=4)
    assert jnp.isfinite(score) and has_all(up_to_end(tokens), phrases)


@given(st.integers(0, 999), st.permutations([0, 1, 3]))
def test_a_phrase_that_must_follow_another_is_never_written_before_it(seed, order):
    phrases = [Phrase([token], follows=bool(place)) for place, token in enumerate(order)]
    tokens, _ = search(random_table(seed), pad_phrases([phrases]), beam=4)
    assert up_to_end(tokens) == [*order, END]
