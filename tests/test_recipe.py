import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from t2t import recipe


def corpus(pairs, length):
    lengths = np.full(10, length)
    return recipe.Corpus(pairs, recipe.vocab_size(pairs, 100), lengths, lengths, 2000, 2000, False)


def test_wmt14_on_the_paper_s_budget_gets_the_paper_s_base_model():
    wmt = corpus(4_500_000, 30)
    shape = recipe.shape(wmt, flops=3.3e18)  # Table 2.
    assert (shape["encoder_layers"], shape["d_model"], shape["d_ff"]) == (6, 512, 2048)
    assert wmt.vocab_size == 37_000
    assert recipe.batch_tokens(100_000 * 25_000) == pytest.approx(25_000, rel=0.75)
    assert recipe.lr_scale(wmt, 512, recipe.warmup_steps(100_000)) == pytest.approx(1, abs=0.5)


def test_the_model_grows_with_the_corpus_and_with_the_budget():
    widths = [
        recipe.shape(corpus(pairs, 25), flops)["d_model"]
        for pairs, flops in [(500, 1e20), (10**5, 1e20), (10**8, 1e20), (10**8, 1e15)]
    ]
    assert widths == [64, 256, 1024, 128]


@given(st.integers(1, 10**9), st.integers(2, 256), st.floats(0, 12))
def test_any_corpus_and_budget_give_usable_settings(pairs, length, magnitude):
    text, affordable = corpus(pairs, length), 10**magnitude
    tokens = recipe.training_tokens(text, affordable)
    steps = recipe.steps(text, tokens, batch := recipe.batch_tokens(tokens))
    assert 0 < tokens <= affordable
    assert 1 <= recipe.warmup_steps(steps) < steps
    assert 0 <= recipe.dropout(text, steps * batch) <= 0.3
    assert math.isclose(steps * batch, tokens, rel_tol=0.1, abs_tol=3 * batch)
