"""Initial weights from the corpus's statistics."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import t2t
from t2t.data.sides import Ragged
from t2t.training.variants import corpus_start
from tests import toys

WORDS = 60


def ragged(rows):
    return Ragged(rows.ravel().astype(np.int32), np.arange(0, rows.size + 1, rows.shape[1]))


def test_a_word_starts_nearest_to_its_translation():
    """In this synthetic corpus, word n translates as word WORDS + n, in another order."""
    random = np.random.default_rng(0)
    source = random.integers(0, WORDS, (3000, 6))
    target = random.permuted(source, axis=1) + WORDS
    vectors = corpus_start.word_vectors(ragged(source), ragged(target), 2 * WORDS + 1, 128, seed=0)
    nearest = (vectors[:WORDS] @ vectors[WORDS:].T).argmax(axis=1)
    assert (nearest == np.arange(WORDS)).mean() > 0.95
    assert np.linalg.norm(vectors, axis=1) == pytest.approx([1] * 2 * WORDS + [0], abs=1e-3)


@settings(max_examples=25)
@given(st.integers(1, 20), st.integers(1, 4), st.integers(1, 40), st.integers(1, 300))
def test_any_corpus_and_width_give_finite_vectors_of_at_most_unit_length(
    pairs, length, tokens, width
):
    sides = np.random.default_rng(0).integers(0, tokens, (2, pairs, length))
    vectors = corpus_start.word_vectors(*map(ragged, sides), tokens, width, seed=0)
    assert vectors.shape == (tokens, width)
    assert np.linalg.norm(vectors, axis=1).max() <= 1.001


def test_the_sample_of_40_million_pairs_takes_little_memory():
    pairs, length = 40_000_000, 30
    values = np.zeros(pairs * length, np.uint16)  # Pages that are never written take no memory.
    side = Ragged(values, np.arange(0, pairs * length + 1, length, dtype=np.int32))
    tracemalloc.start()
    source, _ = corpus_start._sample(side, side)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 10_000 < len(source) < 100_000 and peak < 100e6


def first_weights(config_file, *overrides):
    return t2t.batches(t2t.load_config(config_file, *overrides)).initial_model().weights()


def test_the_output_bias_starts_as_the_log_of_each_token_s_count(config_file):
    config = t2t.load_config(config_file, "train.corpus_embeddings=true", "model.output_bias=true")
    batches = t2t.batches(config)
    lines = config_file.with_name("train.de").read_text("utf-8").splitlines()
    counts = np.bincount(np.concatenate(batches.tokenizer.encode(lines)))
    bias = batches.initial_model().weights()["embeddings.bias"][: len(counts)]
    assert np.exp(bias - bias.min()) == pytest.approx(counts + 1, rel=1e-4)


@pytest.mark.parametrize("kv_heads", [1, 2])
def test_cross_attention_starts_as_a_projection_of_what_it_attends_to(config_file, kv_heads):
    weights = first_weights(
        config_file, "train.copying_attention=true", f"model.kv_heads={kv_heads}"
    )
    value, output = (weights[f"decoder.0.cross_attention.{x}.weight"] for x in ("value", "output"))
    through = np.tile(value, 2 // kv_heads) @ output
    kept = 16 * kv_heads
    assert np.linalg.eigvalsh(through) == pytest.approx([0] * (32 - kept) + [1] * kept, abs=0.06)


def test_a_starting_model_s_weights_are_kept(config_file, finished_run):
    start = "train.corpus_embeddings=true", "train.copying_attention=true"
    weights = first_weights(config_file, *start, f"train.init={finished_run}")
    assert {name: np.asarray(x).tobytes() for name, x in weights.items()} == toys.weights(
        finished_run
    )
