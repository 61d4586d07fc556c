from random import Random

import jax
import numpy as np
import pytest

from t2t.backends import devices, sharding
from t2t.backends.buckets import ServingBuckets
from t2t.config import DecodeConfig
from t2t.config.spec import ModelSpec
from t2t.decoding.engine import Engine, SearchOptions
from t2t.decoding.scheduler import OnlineScheduler
from t2t.model.weights import build_model, transpose_matrices
from tests import toys


def engine_of(device_count=2, **changes):
    config = toys.model_config(**{"encoder_layers": 1, "decoder_layers": 1} | changes)
    model_spec, mesh = ModelSpec(config, toys.VOCABULARY), devices.make_mesh(device_count)
    weights = toys.jittered(model_spec)
    placed = sharding.to_devices_read_only(transpose_matrices(weights), mesh)
    return Engine((model_spec,), [placed], mesh, 1, [0], [0, 1]), weights


@pytest.mark.parametrize("device_count", [1, 2])
def test_sentences_that_come_and_go_get_a_files_results_and_compile_nothing(device_count, caplog):
    engine, _ = engine_of(device_count)
    options, random = (
        SearchOptions(DecodeConfig(beam=2, alpha=3, extra_length=4), best=2),
        Random(0),
    )
    buckets = ServingBuckets(
        (1, 4), cache_lengths=(8, 16), source_widths=(8, 16), encoder_batch_size=2, steps_per_call=3
    )
    stream = OnlineScheduler(
        engine.static_args(options), engine._dynamic_args_for(options), buckets
    )
    for rehearse in stream.warmup_calls():
        rehearse()

    sources = toys.sentences(random.choices([1, 2, 3, 3, 6, 12], k=80))
    waiting = [engine.request(source, [], options) for source in sources]
    waiting = [(n, own._replace(wanted=1 + n % 2)) for n, own in enumerate(waiting)]
    found, running, shapes = {}, 0, set()
    with jax.log_compiles():
        while waiting or running:
            count = min(random.choice([0, 0, 0, 0, 1, 1, 8]), stream.capacity - running)
            arrivals, waiting = dict(waiting[:count]), waiting[count:]
            if running := running + len(arrivals):
                found |= (done := stream.step(arrivals))
                running -= len(done)
                shapes.add(stream._active.shape)
    assert len(shapes) == 4 and not caplog.records
    for number, expected in enumerate(engine.search(sources, options)):
        tokens, scores, _ = zip(*found[number], strict=True)
        assert list(tokens) == [own.tokens for own in expected[: 1 + number % 2]]
        assert scores[0] == pytest.approx(expected[0].score, abs=1e-5)


@pytest.mark.parametrize("widest", [1, 16, 48, 78, 79, 512])
def test_the_widest_source_has_a_stream(widest):
    engine, _ = engine_of()
    *others, last = engine.online_schedulers(SearchOptions(DecodeConfig()), widest)
    assert last.longest >= widest + 50 and last._buckets.source_widths[-1] >= widest
    assert len(others) == (widest + 50 > 128)


def test_the_attention_shown_is_equation_1_on_the_first_layers_input():
    engine, weights = engine_of(heads=2, encoder_layers=2)
    source, target = toys.sentences([5, 3])
    seen = engine.attention(source, target)
    model = build_model(engine.model_specs[0], jax.tree.map(jax.numpy.asarray, weights))
    x = np.asarray(
        model.embeddings.embed_source(*map(jax.numpy.array, ([source], [[0, 1, 2, 3, 4]])), None)
    )[0]
    name = "encoder.0.self_attention"
    q, k = (
        (x @ weights[f"{name}.{own}.weight"] + weights[f"{name}.{own}.bias"]).reshape(5, 2, 8)
        for own in ("query", "key")
    )
    scores = np.exp(np.einsum("qhd,khd->hqk", q, k) / 8**0.5)
    np.testing.assert_allclose(seen["encoder"][0], scores / scores.sum(2, keepdims=True), atol=1e-5)
    assert [own.shape for own in seen.values()] == [(2, 2, 5, 5), (1, 2, 3, 3), (1, 2, 3, 5)]
    assert not np.triu(seen["decoder"], 1).any()


@pytest.mark.parametrize(
    "change", [{"attention": "linear"}, {"attention": "local", "window": 1, "share_layers": True}]
)
def test_other_kinds_of_attention_show_their_weights_too(change):
    seen = engine_of(encoder_layers=2, kv_heads=1, **change)[0].attention(*toys.sentences([40, 3]))
    np.testing.assert_allclose(seen["encoder"].sum(axis=-1), np.ones((2, 4, 40)), atol=1e-4)
    assert np.triu(seen["encoder"], 2).any() == ("window" not in change)


def test_a_source_has_room_even_if_outputs_are_limited_to_less():
    engine, _ = engine_of()
    options = SearchOptions(DecodeConfig(max_length=20))
    assert max(each.longest for each in engine.online_schedulers(options, widest=100)) >= 100
