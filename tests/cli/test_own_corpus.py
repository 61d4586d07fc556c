"""Training without a config, keeping the best, and fine-tuning."""

import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file

import t2t
from t2t.data import splits
from t2t.data.store import prepare
from t2t.data.tokenizers import protocol
from t2t.training.validation import Validation
from tests import toys
from tests.data.writers import as_csv

EN_DE = "--from", "en", "--to", "de"


@pytest.fixture
def table(config_file, tmp_path):
    sides = (
        (config_file.parent / f"train.{side}").read_text().splitlines() for side in EN_DE[1::2]
    )
    as_csv(tmp_path / "words.csv", zip(*sides, strict=True))
    return "words.csv"


@pytest.mark.slow
@pytest.mark.optimized
def test_a_table_becomes_a_model_whose_config_resumes_and_reruns(cli, table, tmp_path):
    command = "train", table, "--from", "English", "--to", "DE", "train.devices=2"
    result = cli(*command, "--minutes", "5")
    run = tmp_path / "runs/words"
    assert result.status == 0 and "too few to learn" in result.err
    assert "on the held-out test set" in result.out
    assert json.loads(cli("eval", "--json").out)["chrf"] > 80
    assert t2t.load_config(run / "config.yaml").data.languages == ("en", "de")
    assert "has made all its" in cli(*command).err
    assert cli("train", run / "config.yaml", "--run", "again").status == 0
    assert toys.weights(tmp_path / "again") == toys.weights(run)
    as_csv(tmp_path / table, [(f"a {number}", f"b {number}") for number in range(50)])
    assert "data.train holds other text" in cli(*command).err


@pytest.mark.slow
def test_fine_tuning_starts_from_the_model_and_shows_its_score(cli, table, finished_run, tmp_path):
    shutil.copytree(finished_run / "model", tmp_path / "start")
    settings = "train.steps=3", "train.lr_scale=0.001", "train.devices=2", "decode.beam=1"
    result = cli("train", table, "--init", "start", *settings)
    assert result.status == 0, result.err
    run = tmp_path / "runs/words-tuned"
    before, after = (load_file(r / "model/model.safetensors") for r in (finished_run, run))
    assert 0 < max(np.abs(after[name] - before[name]).max() for name in before) < 0.01
    scored = "--source", run / "eval/test/source.en", "--reference", run / "eval/test/reference.de"
    bleu = json.loads(cli("eval", "start", "decode.beam=1", "--json", *scored).out)["bleu"]
    assert f"Before fine-tuning: sacreBLEU {bleu:.2f}" in result.out
    clash = cli("train", table, "--init", "start", "model.d_model=64", "--run", "wide")
    assert "model.d_model is 32 there, and 64 here" in clash.err


@pytest.mark.slow
def test_a_new_vocabulary_starts_from_the_subwords_that_spell_it(cli, finished_run, tmp_path):
    as_csv(tmp_path / "new.csv", [(f"dogdog red {n}", f"Hund rot Ω{n}") for n in range(200)])
    settings = "train.steps=2", "train.lr_scale=1e-9", "train.devices=2", "decode.beam=1"
    command = "train", "new.csv", "--init", finished_run, "train.new_vocabulary=true", *settings
    assert "Before fine-tuning" in cli(*command).out
    assert "has made all its" in cli(*command).err
    before, after = t2t.load(finished_run), t2t.load(tmp_path / "runs/new-tuned")
    old, new = (model.metadata.task.tokenizer for model in (before, after))
    old_table, new_table = (model.weights()["embeddings.target"] for model in (before, after))
    for word in "red", "dogdog":
        (token, _), (*spelling, _) = new.encode([word])[0], old.encode([word])[0]
        assert (len(spelling) > 1) == (word == "dogdog")
        assert new_table[token] == pytest.approx(old_table[spelling].mean(axis=0), abs=1e-6)
    text = "Ω7 dogdog ünheard"
    spellings = protocol.spell_with_old_tokens(new, old)
    assert (
        old.decode([part for token in new.encode([text])[0] for part in spellings[token]]) == text
    )


@pytest.mark.slow
def test_fine_tuning_chooses_its_own_alpha_on_a_bounded_validation(cli, table, run, tmp_path):
    """The starting model has an alpha at which all of its translations run on."""
    config = (run / "config.yaml").read_text()
    (run / "config.yaml").write_text(config.replace("alpha: 0.6", "alpha: 30.0"))
    toys.write_corpus(tmp_path / "valid", 400, seed=1)
    settings = "train.steps=2", "train.lr_scale=1e-4", "train.devices=2", "data.clean=[]"
    command = "train", table, "--init", run, "--valid", "valid", "--test", "valid", *settings
    result, tuned = cli(*command), tmp_path / "runs/words-tuned"
    assert "one validation on 50 of the 400 lines" in result.err and "on 50 lines" in result.err
    alpha = float(re.search(r"Chose decode.alpha=([\d.]+)", result.err)[1])
    assert t2t.load(tuned).metadata.decode.alpha == alpha <= 1.4
    assert t2t.load(tuned / "model").metadata.decode.alpha == alpha
    before, after = map(float, re.findall(r"fine-tuning: .* length ratio ([\d.]+)", result.out))
    assert before > 1.5 and after == pytest.approx(1, abs=0.05)
    assert "and alpha 30.0)" in result.out and "lines                400" in result.out
    assert toys.metrics(tuned)[-1]["valid_length_ratio"] == pytest.approx(1, abs=0.05)


def test_the_alpha_with_the_best_validation_score_is_kept(cli, run, config_file):
    result = cli("train", config_file, "train.choose_alpha=true", "decode.alpha=30")
    tried = re.findall(r"  alpha ([\d.]+): BLEU ([\d.]+)", result.err)
    stored = t2t.load_config(run / "config.yaml")
    assert float(dict(tried)[str(stored.decode.alpha)]) == max(float(bleu) for _, bleu in tried)
    assert stored.decode.alpha <= 1.4 and not stored.train.choose_alpha


def test_a_short_run_that_fails_is_advised_to_train_for_longer(cli, config_file, run):
    settings = "train.steps=2", "train.warmup_steps=1", "train.lr_scale=5", "train.average_last=1"
    result = cli("train", config_file, "--init", run, *settings, "--run", "short")
    assert "sacreBLEU is worse by" in result.out and "only 2 steps" in result.out
    assert "lr_scale" not in result.out + result.err


def test_corpora_mix_by_weight(config_file, tmp_path):
    for name, word in ("a", "red"), ("b", "dog"):
        as_csv(tmp_path / f"{name}.csv", [(word, toys.WORDS[word])] * 100)
    parts = f"[{{path: {tmp_path}/a.csv, weight: 2.5}}, {{path: {tmp_path}/b.csv, weight: 0.3}}]"
    data = t2t.load_config(config_file, f"data.train={parts}").data
    store = prepare(data, splits.gather(data))
    text = store.tokenizer.decode(store.source.values.tolist())
    assert (text.count("red"), text.count("dog")) == (250, 30)


def test_training_stops_early_and_keeps_the_best(config_file, tmp_path, monkeypatch):
    def scripted(self, step, parameters):
        bleu = {50: 5, 100: 9}.get(step, 7)
        return {"valid_loss": 10 - bleu, "valid_perplexity": 1, "valid_bleu": bleu}

    monkeypatch.setattr(Validation, "__call__", scripted)
    settings = "train.keep=best", "train.patience=2", "train.valid_every=50"
    for _ in "trained", "resumed":
        model = t2t.train(t2t.load_config(config_file, *settings), tmp_path / "run")
        assert toys.metrics(tmp_path / "run")[-1]["step"] == 200
        assert model.steps == t2t.load(tmp_path / "run").steps == [100]


def test_a_config_is_told_from_a_corpus_by_its_content(cli, tmp_path):
    (tmp_path / "mine.json").write_text('{"extends": "demo", "train": {"step": 1}}')
    assert "Did you mean train.steps" in cli("train", "mine.json").err


def test_eval_reads_any_form(cli, finished_run, tmp_path):
    (tmp_path / "test.csv").write_bytes("German;English\ngroß Hund;big dog\n".encode("cp1252"))
    arguments = "--test", "test.csv", "--encoding", "cp1252", "--output", "out", "--json"
    assert json.loads(cli("eval", finished_run, *arguments).out)["chrf"] == 100


def test_data_show_prints_the_pairs_without_jax(tmp_path):
    (tmp_path / "a.csv").write_text("Our words,Their words\n=1+1,süß\n,\n", "utf-8")
    code = "import sys, t2t.cli; sys.modules['jax'] = None; t2t.cli.main()"
    arguments = "data", "show", tmp_path / "a.csv", "--from", "Their words", "--to", "Our words"
    printed = subprocess.check_output([sys.executable, "-c", code, *arguments])
    assert json.loads(printed) == {"source": "süß", "target": "=1+1"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Name a config or a corpus"),
        (["words.csv"], "with --from and --to"),
        (["nothing.csv", *EN_DE], "missing"),
        (["words.csv", "--from", "en", "--to", "fr"], "does not have both en and fr"),
        (["words.csv", *EN_DE, "--minutes", "0"], "above 0"),
        (["words.csv", *EN_DE, "--weight", "1", "--weight", "2"], "once for each"),
        (["words.csv", *EN_DE, "--columns", "1"], "Give two"),
        (["words.csv", *EN_DE, "--init", "nothing"], "nothing does not exist"),
        (["words.csv", *EN_DE, "--valid", "held-out:5000"], "too few to hold out"),
        (["--source", "words.csv"], "go together"),
        (["demo", "--minutes", "3"], "demo is a config"),
    ],
)
def test_a_mistake_ends_before_anything_is_written(cli, table, tmp_path, arguments, message):
    result = cli("train", *arguments)
    assert result.status == 2 and message in result.err
    assert not list(tmp_path.glob("runs/*/*"))
