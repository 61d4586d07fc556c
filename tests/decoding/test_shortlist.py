import jax
import numpy as np
import pytest

import t2t
from t2t.backends import devices, sharding
from t2t.config import DecodeConfig
from t2t.config.spec import ModelSpec
from t2t.decoding import shortlist
from t2t.decoding.engine import Engine, SearchOptions
from t2t.model.weights import build_model, quantize_weights, transpose_matrices
from tests import toys

END, SIZE = 1, 5000
SHAPE = {"encoder_layers": 1, "decoder_layers": 1, "d_model": 64, "heads": 2}
SPEC = ModelSpec(toys.model_config(**SHAPE, embeddings="separate", output_bias=True), SIZE)
DECODE = DecodeConfig(beam=2, extra_length=3)
WHOLE, SHORT = SearchOptions(DECODE), SearchOptions(DECODE, shortlist=True)
SOURCES = np.random.default_rng(0).integers(2, SIZE, (5, 6)).tolist()


def of_low_rank(model_spec):
    """Weights whose output layer has a rank of 8, so that a shortlist misses nothing likely."""
    weights, random = toys.jittered(model_spec), np.random.default_rng(1)
    table = random.normal(size=(SIZE, 8)) @ random.normal(size=(8, 64)) / 3
    name = "embeddings.output" if "embeddings.output" in weights else "embeddings.target"
    return weights | {name: np.float32(table)}


def engine_of(weights):
    mesh = devices.make_mesh(1)
    return Engine(
        (SPEC,), [sharding.to_devices(transpose_matrices(weights), mesh)], mesh, END, (), ()
    )


@pytest.mark.parametrize(
    "change", [{"output_bias": True, "scale_logits": True}, {"norm": "pre", "norm_kind": "rms"}]
)
def test_the_estimates_of_a_low_rank_layer_are_its_logits_but_for_a_constant(change):
    model_spec = ModelSpec(toys.model_config(**SHAPE, **change), SIZE)
    weights, hidden = of_low_rank(model_spec), np.random.default_rng(2).normal(size=(5, 64))
    logits = np.array(
        build_model(model_spec, jax.device_put(weights)).output.logits(jax.numpy.float32(hidden))
    )
    basis, offset, table, scales = shortlist.fit_low_rank(
        model_spec.config, transpose_matrices(weights)
    )
    errors = (hidden @ basis.T + offset) @ table.T * scales - logits
    assert errors.std(axis=1).max() < 0.02 * logits.std()


@pytest.mark.parametrize("is_int8", [False, True])
def test_a_shortlist_that_misses_nothing_likely_gives_the_whole_vocabularys_result(is_int8):
    weights = of_low_rank(SPEC)
    engine = engine_of(quantize_weights(weights) if is_int8 else weights)
    for (short,), (whole,) in zip(
        *(engine.search(SOURCES, o) for o in (SHORT, WHOLE)), strict=True
    ):
        assert short.tokens == whole.tokens
        assert -1e-4 < short.score - whole.score < 0.1  # The other tokens share what is left.


def test_a_source_token_is_scored_however_low_its_estimate(monkeypatch):
    weights = of_low_rank(SPEC)
    favourite = SOURCES[0][3]
    estimator = shortlist.fit_low_rank(
        SPEC.config, transpose_matrices(weights | {"embeddings.bias": bias(favourite, -99)})
    )
    monkeypatch.setattr(shortlist, "fit_low_rank", lambda *_: estimator)
    engine = engine_of(weights | {"embeddings.bias": bias(favourite, 99)})
    (own,), *others = engine.search(SOURCES, SHORT)
    assert set(own.tokens) == {favourite}
    assert not any(favourite in other.tokens for (other,) in others)


def bias(token, value):
    return np.float32(np.arange(SIZE) == token) * value


def test_a_prefix_is_kept_and_a_result_does_not_depend_on_its_neighbours():
    engine, prefixes = engine_of(toys.jittered(SPEC)), [[5, 2999], [], [7], [], []]
    together = engine.search(SOURCES, SHORT, prefixes)
    alone = engine.search([SOURCES[0], *[list(range(2, 42))] * 4], SHORT, prefixes)
    assert together[0][0].tokens[:2] == [5, 2999]
    assert alone[0][0].tokens == together[0][0].tokens
    assert alone[0][0].score == pytest.approx(together[0][0].score, rel=1e-5)


def test_a_source_of_too_many_tokens_is_searched_in_the_whole_vocabulary(monkeypatch):
    monkeypatch.setattr(shortlist, "MAX_REQUIRED_TOKENS", 5)
    engine = engine_of(toys.jittered(SPEC))
    assert engine.search(SOURCES, SHORT) == engine.search(SOURCES, WHOLE)


def test_a_small_vocabulary_is_scored_whole_and_what_cannot_work_is_refused(cli, finished_run):
    assert cli("translate", finished_run, "--shortlist", stdin=b"big dog").out == "groß Hund\n"
    assert (
        "does not work with sampling"
        in cli("translate", finished_run, "--shortlist", "--sample").err
    )
    with pytest.raises(t2t.UserError, match="does not work with an ensemble"):
        t2t.load(finished_run, finished_run).translate(["dog"], shortlist=True)
