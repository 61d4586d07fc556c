import gc
import threading
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from t2t.backends import devices, sharding
from t2t.backends.buckets import Buckets
from t2t.backends.decoding_kernels import Kernels
from t2t.config import DecodeConfig, Sampling
from t2t.config.spec import ModelSpec
from t2t.data.sides import Side
from t2t.decoding import compiled, decoder_step, kv_cache
from t2t.decoding.engine import Engine, SearchOptions
from t2t.decoding.scheduler import OfflineScheduler
from t2t.model.weights import build_model, transpose_matrices
from tests import toys

END = 1


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"norm": "pre", "positions": "learned", "embeddings": "separate", "d_k": 3},
        {"positions": "relative", "relative_buckets": 4, "relative_distance": 4, "gated": True},
        {"positions": "relative", "kv_heads": 2, "share_layers": True, "d_k": 32, "d_v": 32},
        toys.MODERN_LAYERS | {"kv_heads": 2, "d_k": 32, "d_v": 32},
        {"attention": "local", "window": 2},
        {"attention": "local", "window": 2, "positions": "rotary"},
        {"attention": "linear", "positions": "rotary"},
        {"attention": "sparse", "window": 1, "global_tokens": 2, "kv_heads": 1},
        {"attention": "linear", "kv_heads": 2, "d_v": 3},
    ],
)
def test_cached_and_uncached_logits_are_equal_while_beams_change_places(change):
    model_spec = ModelSpec(toys.model_config(**change), toys.VOCABULARY)
    model = build_model(model_spec, jax.tree.map(jnp.asarray, toys.jittered(model_spec)))
    sources, beams, length = toys.sentences([5, 2]), 3, 6
    state = jax.jit(lambda: decoder_step.start(model, Side.of(sources), beams, length, Kernels()))()
    step = jax.jit(partial(decoder_step.step, model, kernels=Kernels()))
    uncached = jax.jit(partial(model, Side.of([s for s in sources for _ in range(beams)])))

    random = np.random.default_rng(0)
    prefixes = np.zeros((2, beams, length), np.int32)
    for position in range(length):
        tokens = random.integers(0, toys.VOCABULARY, (2, beams))
        parents = random.integers(0, beams, (2, beams))
        if position:
            prefixes = np.take_along_axis(prefixes, parents[:, :, None], axis=1)
            prefixes[:, :, position - 1] = tokens
        prediction, state = step(state, tokens, parents)
        log_probs = prediction.log_probs(Kernels())
        logits = uncached(Side.of(prefixes.reshape(-1, length).tolist()))[:, position]
        np.testing.assert_allclose(log_probs.reshape(6, -1), jax.nn.log_softmax(logits), atol=1e-5)


@pytest.fixture(scope="module")
def search():
    model_spec = ModelSpec(toys.model_config(encoder_layers=1, decoder_layers=1), toys.VOCABULARY)

    def search(sources, device_count, scale=1, alpha=3.0, sampling=None):
        mesh = devices.make_mesh(device_count)
        weights = {name: tensor * scale for name, tensor in toys.jittered(model_spec).items()}
        placed = [sharding.to_devices(transpose_matrices(weights), mesh)]
        engine = Engine((model_spec,), placed, mesh, END, unusable_ids=(0,), blank_ids=(0, END))
        options = SearchOptions(
            DecodeConfig(beam=3, extra_length=4, alpha=alpha), sampling=sampling
        )
        return [best for best, *_ in engine.search(sources, options)]

    return search


@pytest.mark.parametrize("as_accelerator", [False, True])
def test_a_translation_depends_on_neither_its_neighbours_nor_the_devices(
    search, monkeypatch, as_accelerator
):
    if as_accelerator:  # Its devices work in step, where a CPU's are streams.
        monkeypatch.setattr(Engine, "_streams", 1)
    sources = toys.sentences([3, 40, 7, 1, 33, 12, 2, 9, 30, 4, 5, 6])
    together, alone = search(sources, 8), [search([source], 1)[0] for source in sources]
    assert [found.tokens for found in together] == [found.tokens for found in alone]
    assert [found.score for found in together] == pytest.approx([f.score for f in alone], rel=1e-4)
    assert len({tuple(found.tokens) for found in together}) > 8


@pytest.mark.parametrize("fails_in_main", [False, True])
def test_an_error_in_one_stream_ends_the_others(search, monkeypatch, fails_in_main):
    def step(scheduler):
        if (threading.current_thread() is threading.main_thread()) == fails_in_main:
            raise MemoryError
        return {}  # Such a search would never end by itself.

    monkeypatch.setattr(OfflineScheduler, "step", step)
    with pytest.raises(MemoryError):
        search(toys.sentences([3, 4]), 2)


def test_keys_in_fp16_saturate_and_keep_a_nan():
    found = kv_cache.cast(jnp.array([1e6, -1e6, 0.5, jnp.nan]), jnp.float16)
    np.testing.assert_array_equal(found, [65504, -65504, 0.5, np.nan])


def test_output_ends_at_the_inputs_length_plus_the_extra(search):
    found = search(toys.sentences([3, 10]), 8, alpha=20.0)
    assert [len(best.tokens) + 1 for best in found] == [3 + 4, 10 + 4]


def test_other_weights_lengths_and_alphas_compile_nothing_again(search, monkeypatch):
    search(toys.sentences([3]), 1)
    monkeypatch.setattr(compiled, "_search", None)  # Tracing would call it.
    assert search(toys.sentences([20]), 1, scale=2, alpha=0.1)


def test_another_temperature_takes_effect_and_compiles_nothing_again(search, monkeypatch):
    sources = toys.sentences([9, 5])
    hot = search(sources, 1, sampling=Sampling(temperature=5))
    monkeypatch.setattr(compiled, "_search", None)
    cold = [search(sources, 1, sampling=Sampling(temperature=1e-6, seed=n)) for n in (0, 1)]
    assert cold[0] == cold[1] != hot


def test_a_long_file_gets_the_translations_of_a_short_one(search):
    """So many sentences are encoded in narrower shapes, and take over rows that longer ones had."""
    sources = toys.sentences([3, 20, 7, 15, 16, 17])
    few, many = search(sources, 1, alpha=0.6), search(sources * 260, 1, alpha=0.6)
    assert [found.tokens for found in many] == [found.tokens for found in few] * 260


@pytest.mark.parametrize("as_accelerator", [False, True])
def test_sentences_keep_their_scores_while_they_come_go_and_grow(monkeypatch, as_accelerator):
    """Four rows for 14 sentences, in the shapes of a large model, against the uncached one."""
    if as_accelerator:
        monkeypatch.setattr(Kernels, "of", lambda mesh: Kernels())
    config = toys.model_config(encoder_layers=1, decoder_layers=1, d_model=32, heads=1)
    model_spec, mesh = ModelSpec(config, toys.VOCABULARY), devices.make_mesh(1)
    shapes = Buckets(3, 12, 1000, steps_per_call=3, shortest=8, half_step_buckets=True)
    monkeypatch.setattr(Buckets, "of", lambda *_: shapes)
    weights, sources = toys.jittered(model_spec), toys.sentences([7, 3, 8, 2, 5, 1, 6] * 2)
    engine = Engine(
        (model_spec,), [sharding.to_devices(transpose_matrices(weights), mesh)], mesh, END, (), ()
    )
    found = [
        own[0]
        for own in engine.search(
            sources, SearchOptions(DecodeConfig(beam=3, alpha=9, extra_length=4))
        )
    ]

    targets = Side.of([[*best.tokens, END] for best in found])
    logits = jax.jit(lambda own: build_model(model_spec, own)(Side.of(sources), targets))(weights)
    right = np.take_along_axis(jax.nn.log_softmax(logits), targets.values[:, :, None], axis=2)
    lengths = targets.segments.sum(axis=1)
    expected = (right[:, :, 0] * targets.segments).sum(axis=1) / ((5 + lengths) / 6) ** 9
    assert [best.score for best in found] == pytest.approx(expected.tolist(), rel=1e-4)
    assert lengths.max() > 8


@pytest.mark.parametrize("as_accelerator", [False, True])
def test_a_sentence_that_is_not_finite_spoils_none_that_takes_its_row(monkeypatch, as_accelerator):
    if as_accelerator:
        monkeypatch.setattr(Kernels, "of", lambda mesh: Kernels())
    layers = {"encoder_layers": 1, "decoder_layers": 1, "embeddings": "separate"}
    config = toys.model_config(**layers, d_model=32, heads=1)
    model_spec, mesh = ModelSpec(config, toys.VOCABULARY), devices.make_mesh(1)
    shapes = Buckets(1, 1, 1000, steps_per_call=3, shortest=8, skips_unused_cache=True)
    monkeypatch.setattr(Buckets, "of", lambda *_: shapes)
    weights = {name: np.array(tensor) for name, tensor in toys.jittered(model_spec).items()}
    weights["embeddings.source"][5] = np.nan
    placed = [sharding.to_devices(transpose_matrices(weights), mesh)]
    engine = Engine((model_spec,), placed, mesh, END, (), ())
    options = SearchOptions(DecodeConfig(beam=1, extra_length=4))
    spoiled, healthy = engine.search([[5] * 12 + [END], [4, END]], options)
    assert not spoiled and len(healthy) == 1


def test_a_search_frees_its_kv_cache_without_the_garbage_collector():
    """Training freezes the collector, so a cycle would keep that memory for the whole run."""
    model_spec, mesh = ModelSpec(toys.model_config(), toys.VOCABULARY), devices.make_mesh(1)
    weights = sharding.to_devices(transpose_matrices(toys.jittered(model_spec)), mesh)
    engine = Engine((model_spec,), [weights], mesh, END, (), ())
    search = partial(engine.search, toys.sentences([4, 2]), SearchOptions(DecodeConfig(beam=2)))
    search()
    gc.collect()
    gc.disable()
    try:
        before = len(jax.live_arrays())
        search()
        assert len(jax.live_arrays()) == before
    finally:
        gc.enable()
