import math
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from t2t import load_config
from t2t.data.batches import BatchSampler, row_tokens
from t2t.data.tokenizers import subword
from t2t.tools import autoconfig, autoconfig_rules
from tests import toys
from tests.toys import ROOT


def corpus(pairs, length, starting_weights=None):
    lengths, size = np.full(10, length), autoconfig_rules.vocab_size(pairs, 100, 512)
    return autoconfig_rules.CorpusStats(pairs, size, lengths, lengths, 2000, 2000, starting_weights)


def test_wmt14_on_the_paper_s_budget_gets_the_paper_s_base_model():
    wmt = corpus(4_500_000, 30)
    shape = autoconfig_rules.model_shape(wmt, flops=3.3e18)  # Table 2.
    assert (shape["encoder_layers"], shape["d_model"], shape["d_ff"]) == (6, 512, 2048)
    assert wmt.vocab_size == 37_000
    assert autoconfig_rules.batch_tokens(100_000 * 25_000, 8 * 250) == pytest.approx(
        25_000, rel=0.75
    )
    warmup = autoconfig_rules.warmup_steps(100_000)
    assert autoconfig_rules.lr_scale(wmt, "adam", 512, warmup) == pytest.approx(1, abs=0.5)


@pytest.mark.parametrize(
    "name", ["multi30k", "base-modern", "big-modern", ROOT / "experiments/kyoto/best.yaml"]
)
def test_training_from_nothing_gets_the_optimizer_and_rate_of_the_presets(name):
    preset, text = load_config(name), corpus(30_000, 15)
    optimizer = autoconfig_rules.optimizer(text)
    rate = autoconfig_rules.lr_scale(
        text, optimizer, preset.model.d_model, preset.train.warmup_steps
    )
    assert optimizer == preset.train.optimizer
    assert rate == pytest.approx(preset.train.lr_scale, rel=0.1)


def test_the_model_grows_with_the_corpus_and_with_the_budget():
    widths = [
        autoconfig_rules.model_shape(corpus(pairs, 25), flops)["d_model"]
        for pairs, flops in [(500, 1e20), (10**5, 1e20), (10**8, 1e20), (10**8, 1e15)]
    ]
    assert widths == [64, 256, 1024, 128]


@pytest.mark.parametrize(
    ("pairs", "flops", "smallest", "largest"),
    [
        (440_000, 2e14, 5000, 8000),
        (440_000, 1e17, 12_000, 20_000),
        (4_500_000, 3.3e18, 37_000, 37_000),
    ],
)
def test_the_vocabulary_suits_the_model_that_the_budget_affords(pairs, flops, smallest, largest):
    width = autoconfig_rules.likely_width(pairs, 100, flops)
    size, lengths = autoconfig_rules.vocab_size(pairs, 100, width), np.full(10, 30)
    assert smallest <= size <= largest
    text = autoconfig_rules.CorpusStats(pairs, size, lengths, lengths, 2000, 2000, None)
    assert autoconfig_rules.model_shape(text, flops)["d_model"] == width


@pytest.mark.parametrize(("pairs", "d_model"), [(20, 64), (440_000, 8)])
def test_a_tiny_corpus_or_model_gets_a_vocabulary_that_holds_its_alphabet(pairs, d_model):
    letters = [chr(0x4E00 + number) for number in range(500)]
    size = autoconfig_rules.vocab_size(pairs, len(letters), d_model)
    tokenizer = subword.learn(letters, size)
    assert max(map(len, tokenizer.encode(letters))) <= 3  # A space, the letter and the end.


@pytest.mark.parametrize("tokens", [5e5, 1e6, 2e6, 3e6, 1e7])
def test_the_batch_fills_whole_rows_on_every_device(tokens):
    source, target = np.random.RandomState(0).randint(10, 60, (2, 5000))
    row, devices = row_tokens(source[:2000], target[:2000]), 4
    plan = BatchSampler(
        source, target, autoconfig_rules.batch_tokens(tokens, row * devices), packed=True, seed=0
    )
    rows = devices * math.ceil(plan.shapes[0].rows / devices)
    assert plan.tokens_per_update / (rows * row) > 0.95


def test_fine_tuning_is_the_gentler_the_smaller_the_corpus_is_beside_the_model():
    def share(pairs):
        tuning, afresh = corpus(pairs, 25, starting_weights=63_000_000), corpus(pairs, 25)
        return autoconfig_rules.lr_scale(tuning, "adam", 512, 100) / autoconfig_rules.lr_scale(
            afresh, "adam", 512, 100
        )

    assert [share(n) for n in (100, 630_000, 10**7)] == pytest.approx([0.1, 0.5, 1], rel=0.05)


@pytest.fixture
def choose(tmp_path):
    """Choose settings for 200 synthetic pairs of so many words."""

    def choose(words, *overrides, minutes=None):
        letters = np.random.default_rng(0).choice(list("abcdefghijklmnop"), (2, 200, words, 4))
        for language, side in zip(["en", "de"], letters, strict=True):
            lines = (" ".join(map("".join, line)) for line in side)
            (tmp_path / f"a.{language}").write_text("\n".join(lines))
        data = {"train": tmp_path / "a", "source_lang": "en", "target_lang": "de"}
        data |= {"valid": "held-out:2", "test": None, "clean": [], "check_languages": False}
        config = load_config({"data": data}, *overrides)
        return autoconfig.choose_config(config, tmp_path / "run", minutes)

    return choose


def test_paragraphs_are_not_dropped_as_too_long(choose):
    assert choose(150, "train.steps=10").data.max_length > 2 * 150


@pytest.mark.parametrize(("d_model", "d_ff", "heads"), [(32, 44, 4), (256, 704, 4), (512, 1408, 8)])
def test_the_other_widths_follow_the_user_s_d_model(choose, d_model, d_ff, heads):
    model = choose(10, f"model.d_model={d_model}", "train.steps=10").model
    assert (model.d_model, model.d_ff, model.heads) == (d_model, d_ff, heads)


def test_a_new_model_gets_the_layers_and_the_start_of_the_multi30k_preset(choose):
    preset, chosen = load_config("multi30k"), choose(10, "model.d_model=128", "train.steps=1000")
    others = {"encoder_layers", "decoder_layers", "dropout"}
    assert chosen.model.model_dump(exclude=others) == preset.model.model_dump(exclude=others)
    assert chosen.train.corpus_embeddings and chosen.train.copying_attention


def test_the_chosen_layers_make_way_for_the_user_s_settings(choose):
    odd_heads = "model.d_model=100", "model.heads=4"
    model = choose(10, *odd_heads, "model.gated=false", "train.steps=10").model
    assert (model.positions, model.activation, model.d_ff) == ("sinusoidal", "relu", 200)
    assert choose(10, "model.d_ff=300", "train.steps=10").model.d_ff == 300
    model = choose(10, "model.d_ff=300", "export_to=transformers", "train.steps=10").model
    assert (model.positions, model.gated, model.d_ff) == ("sinusoidal", False, 300)


def test_only_a_large_output_layer_is_sampled():
    small, base = (load_config(name).model for name in ("multi30k", "base-modern"))
    assert (
        autoconfig_rules.new_model_training(corpus(30_000, 15), small, "muon")["sampled_softmax"]
        > 0
    )
    wmt = corpus(4_500_000, 30)
    assert "sampled_softmax" not in autoconfig_rules.new_model_training(wmt, base, "muon")


def test_the_user_s_steps_decide_the_validations_and_the_dropout(choose):
    within_an_epoch = choose(10, "train.steps=10", "train.batch_tokens=100")
    assert (within_an_epoch.train.checkpoint_every, within_an_epoch.model.dropout) == (10, 0)
    assert choose(10, "train.steps=2", "train.batch_tokens=1000000").model.dropout == 0


def test_a_budget_that_covers_little_of_the_corpus_is_announced(choose, monkeypatch, caplog):
    """The devices are taken to train on 10 tokens a second."""
    monkeypatch.setattr(autoconfig._Chooser, "_time_steps", lambda *_: (10.0, 0.0))
    monkeypatch.setattr("t2t.backends.devices.peak_flops", lambda *_: 1e7)
    with caplog.at_level("INFO", "t2t"):
        choose(10, minutes=1)
    assert re.search(r"The run covers \d+% of an epoch of the 198 training pairs", caplog.text)
    assert "will never see most of the corpus" in caplog.text


def test_only_an_alpha_that_the_user_has_not_set_is_chosen(choose):
    assert choose(10, "train.steps=10").train.choose_alpha
    assert not choose(10, "train.steps=10", "decode.alpha=0.8").train.choose_alpha


def test_a_folders_own_split_is_used_and_a_missing_split_is_held_out(tmp_path):
    (folder := tmp_path / "corpus").mkdir()
    for split, pairs in ("train", 300), ("valid", 20):
        toys.write_corpus(folder / split, pairs, seed=pairs)
    data = {"train": folder, "source_lang": "en", "target_lang": "de"}
    settings = {"data": data, "train.keep": "best", "train.steps": 10}
    config = autoconfig.choose_config(settings, tmp_path / "run", None)
    assert (config.data.valid, config.data.test) == (str(folder), "held-out")


@given(st.integers(1, 10**9), st.integers(2, 256), st.floats(0, 12))
def test_any_corpus_and_budget_give_usable_settings(pairs, length, magnitude):
    text, affordable = corpus(pairs, length), 10**magnitude
    tokens = autoconfig_rules.training_tokens(text, affordable)
    steps = autoconfig_rules.steps(
        text, tokens, batch := autoconfig_rules.batch_tokens(tokens, 2 * length)
    )
    assert 0 < tokens <= affordable
    assert 1 <= autoconfig_rules.warmup_steps(steps) < steps
    assert 0 <= autoconfig_rules.dropout(text, steps * batch) <= 0.3
    assert math.isclose(steps * batch, tokens, rel_tol=0.1, abs_tol=3 * batch)
