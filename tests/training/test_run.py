"""Whole runs of the toy model: what they write, and how they resume."""

import json
import shutil
import subprocess
import sys
import threading
import time
from dataclasses import replace
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import yaml
from safetensors.numpy import load_file

import t2t
from t2t.backends import CPU, Backend, devices
from t2t.config.spec import ModelSpec
from t2t.data import store
from t2t.runs.checkpoints import Checkpoints
from t2t.runs.run_folder import Run
from t2t.training import hooks, timing
from t2t.training.step import FrozenParams
from t2t.training.trainer import Trainer, TrainSetup
from t2t.training.validation import Validation, ValidationSet
from tests import toys


def weights(run):
    return load_file(run / "model" / "model.safetensors")


def test_a_run_holds_its_config_its_record_and_a_model(finished_run, config_file):
    assert Run(finished_run).config() == t2t.load_config(config_file)
    stored = yaml.safe_load((finished_run / "config.yaml").read_text())
    assert (stored["format_version"], stored["train"]["beta2"]) == (1, 0.98)
    (start,) = json.loads((finished_run / "run.json").read_text())["starts"]
    assert start["devices"].startswith("2 x") and "jax" in start["versions"]
    model = finished_run / "model"
    files = {str(path.relative_to(model)): text for path, text in toys.contents(model).items()}
    assert files.keys() == {"config.json", "model.safetensors", "tokenizer/subwords.model"}
    assert not any(str(config_file.parents[1]).encode() in text for text in files.values())


def test_a_text_run_s_config_says_nothing_of_media(finished_run):
    assert "media" not in yaml.safe_load((finished_run / "config.yaml").read_text())


def test_metrics_show_learning_and_reach_tensorboard(finished_run):
    lines = toys.metrics(finished_run)
    assert [line["step"] for line in lines] == sorted({*range(40, 300, 40), *range(50, 301, 50)})
    assert [line["step"] for line in lines if "valid_bleu" in line] == [150, 300]
    assert [line["step"] for line in lines if "valid_loss" in line] == [*range(50, 301, 50)]
    last = lines[-1]
    assert last["learning_rate"] == pytest.approx(0.5 / (32 * 300) ** 0.5)
    assert last["loss"] < 0.7 * lines[0]["loss"]
    assert 1 < last["valid_perplexity"] < 1.5 < np.exp(last["valid_loss"])  # It is unsmoothed.
    assert last["gradient_norm"] > 0 and last["target_tokens_per_second"] > 0 and last["mfu"] > 0
    (events,) = (finished_run / "tensorboard").iterdir()
    assert events.read_bytes().count(b"gradient_norm") == len(lines)


def test_the_toy_learns_to_translate(config_file, tmp_path):
    """The shared run's rate stays high, so that tests can lengthen it, and its BLEU is noisy."""
    annealed = "train.lr_scale=0.25", "train.decay=linear", "train.decay_fraction=0.5"
    config = t2t.load_config(config_file, *annealed, "model.heads=4", "train.checkpoint_every=300")
    t2t.train(config, tmp_path / "run")
    assert toys.metrics(tmp_path / "run")[-1]["valid_bleu"] > 80


def test_older_checkpoints_are_kept_for_averaging_as_parameters_only(finished_run):
    folder = finished_run / "checkpoints"
    items = sorted(str(path.relative_to(folder)) for path in folder.glob("*/*") if path.is_dir())
    assert items == [
        "200/parameters",
        "250/optimizer",
        "250/parameters",
        "300/optimizer",
        "300/parameters",
        "50/optimizer",  # To fork from.
        "50/parameters",
    ]


def test_the_model_is_the_mean_of_the_last_checkpoints(finished_run):
    singles = [t2t.load(finished_run, checkpoint=step).weights() for step in (200, 250, 300)]
    for name, tensor in weights(finished_run).items():
        assert not np.array_equal(singles[0][name], singles[2][name])
        np.testing.assert_allclose(tensor, np.mean([x[name] for x in singles], axis=0), atol=1e-6)


def test_a_resumed_run_equals_an_unbroken_one_bit_for_bit(finished_run, config_file, cli, tmp_path):
    run = tmp_path / "run"  # Given as a relative path, and stopped between two checkpoints.
    assert cli("train", config_file, "train.steps=230", "--run", "run").status == 0
    # What a kill leaves: an unfinished save, and lines of steps that no checkpoint holds.
    (run / "checkpoints" / "250" / "parameters.orbax-checkpoint-tmp").mkdir(parents=True)
    with (run / "metrics.jsonl").open("a") as file:
        file.write('{"step": 240, "loss": 9}\n{"step": 25')
    shutil.copytree(run / "checkpoints" / "200", run / "checkpoints" / "200 copy")
    (run / "checkpoints" / "150" / "notes.txt").write_text("mine")

    assert "Resuming run after step 230" in cli("train", config_file, "--run", "run").err
    for name, tensor in weights(finished_run).items():
        np.testing.assert_array_equal(weights(run)[name], tensor)
    steps = [line["step"] for line in toys.metrics(run)]
    assert steps == sorted([230, *(line["step"] for line in toys.metrics(finished_run))])
    assert (run / "checkpoints" / "200 copy" / "parameters").is_dir()
    assert (run / "checkpoints" / "150" / "notes.txt").read_text() == "mine"


@pytest.mark.slow
def test_a_copied_run_resumes_on_other_devices_with_moved_data_and_no_cache(
    run, config_file, tmp_path, empty_cache
):
    moved = shutil.copytree(config_file.parent, tmp_path / "moved") / config_file.name
    changes = (
        "train.steps=302",
        "train.devices=8",
        "train.micro_batch_tokens=16",
        "train.shard=true",
    )
    assert t2t.train(t2t.load_config(moved, *changes), run).steps == [250, 300, 302]
    before, after = toys.metrics(run)[-2:]
    assert after["valid_loss"] == pytest.approx(before["valid_loss"], rel=0.05)


def test_a_finished_run_is_scored_and_not_trained_again(run, config_file, cli):
    before = toys.metrics(run), (run / "model" / "model.safetensors").read_bytes()
    result = cli("train", config_file)
    assert "has made all its 300 steps" in result.err and "sacreBLEU" in result.out
    assert (toys.metrics(run), (run / "model" / "model.safetensors").read_bytes()) == before


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["model.heads=4", "train.seed=1"], "model.heads was 2 and is now 4\n  train.seed was 0"),
        (["data.train=other"], "data.train holds other text"),
        (["train.steps=10"], "is at step 300 already"),
    ],
)
def test_training_never_overwrites_another_run(run, config_file, cli, tmp_path, overrides, cause):
    toys.write_corpus(tmp_path / "other", 100, seed=9)
    before = toys.contents(run)
    result = cli("train", config_file, *overrides)
    assert (result.status, cause in result.err) == (2, True)
    assert toys.contents(run) == before


def test_a_run_whose_preset_has_changed_is_told_how_to_resume(run, config_file, cli):
    assert "give runs/toy/config.yaml as" in cli("train", config_file, "model.dropout=0.3").err
    assert cli("train", "runs/toy/config.yaml", "--run", "runs/toy").status == 0


def test_a_model_whose_checkpoints_were_deleted_is_not_overwritten(run, config_file, cli):
    shutil.rmtree(run / "checkpoints")
    assert "no checkpoint to resume from" in cli("train", config_file).err
    assert cli("eval", run).status == 0


def test_a_second_process_is_refused_until_the_first_is_killed(run, config_file, cli):
    code = (
        "import sys, pathlib; from t2t.runs.run_folder import Run\n"
        "with Run(pathlib.Path(sys.argv[1])).locked(): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, run], **pipes) as holder:
        holder.stdout.readline()
        assert "Another process is training" in cli("train", config_file).err
        holder.kill()
    assert cli("train", config_file).status == 0


def test_validation_shows_samples_and_warns_of_collapse(run, config_file, cli, monkeypatch):
    toys.scale_at_step(monkeypatch, 301, "decoder.norm.scale", 0)
    result = cli("train", config_file, "train.steps=301")
    assert "translation  " in result.err
    assert "nearly all sentences get the same translation" in result.err


@pytest.mark.slow
def test_bf16_learns_too_and_stores_fp32(config_file, tmp_path):
    t2t.train(t2t.load_config(config_file, "train.precision=bf16"), tmp_path / "run")
    assert toys.metrics(tmp_path / "run")[-1]["valid_bleu"] > 80
    assert {str(tensor.dtype) for tensor in weights(tmp_path / "run").values()} == {"float32"}


def test_a_validation_out_of_memory_names_the_setting_and_loses_no_step(
    run, config_file, cli, monkeypatch
):
    def fail(*arguments):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: simulated")

    monkeypatch.setattr(Validation, "__call__", fail)
    assert "train.micro_batch_tokens" in cli("train", config_file, "train.steps=301").err
    assert Checkpoints(run / "checkpoints").steps()[-1] == 301


def test_validation_gives_eval_s_bleu_without_taking_the_other_scores(
    run, config_file, cli, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr("sacrebleu.metrics.CHRF.corpus_score", None)
        patch.setattr("t2t.metrics.tokenize_like_paper", pytest.fail)
        t2t.train(t2t.load_config(config_file, "train.steps=301"), run)
    scores = json.loads(cli("eval", run, "--split=valid", "--checkpoint=301", "--json").out)
    assert toys.metrics(run)[-1]["valid_bleu"] == scores["bleu"]


def test_the_speed_at_the_end_includes_the_pauses(run, config_file, cli, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(hooks, "time", SimpleNamespace(monotonic=lambda: now[0], time=time.time))
    toys.at_step(monkeypatch, 301, lambda _: now.append(now.pop() + 30))
    monkeypatch.setattr(Validation, "__call__", lambda *_: now.append(now.pop() + 10) or {})
    printed = cli("train", config_file, "train.steps=302").err
    speed = toys.metrics(run)[-1]["target_tokens_per_second"] * 30 / 40
    assert f"Made 2 steps in 0:00:40: {speed:,.0f} tokens/s" in printed and "the 25.0%" in printed


@pytest.mark.slow
def test_a_large_corpus_s_step_compiles_while_it_is_encoded(
    config_file, tmp_path, empty_cache, monkeypatch
):
    events, encode = [], store.prepare
    compile_step, has_begun = TrainSetup.compile, threading.Event()

    def watched_compilation(self, layout, kernels):
        events.append(layout)
        has_begun.set()
        return compile_step(self, layout, kernels)

    def watched_encoding(*arguments):
        assert has_begun.wait(timeout=60)
        return encode(*arguments)

    monkeypatch.setattr(TrainSetup, "compile", watched_compilation)
    monkeypatch.setattr(store, "prepare", watched_encoding)
    monkeypatch.setattr("t2t.data.store._SAMPLE_PAIRS", 500)
    monkeypatch.setattr("t2t.data.batches._MANY_UPDATES", 10)
    monkeypatch.setattr("t2t.data.batches.MOST_BUCKETS", 2)
    settings = "train.batching=buckets", "data.max_length=6", "data.valid=", "train.steps=100"
    t2t.train(t2t.load_config(config_file, *settings), tmp_path / "run")
    assert len(events) == len(set(events)) == 2  # None had to be compiled again.


@pytest.mark.slow
def test_warming_up_compiles_all_that_validation_needs(finished_run, config_file, monkeypatch):
    config, model = t2t.load_config(config_file), t2t.load(finished_run)
    monkeypatch.setattr(Backend, "of", lambda mesh: replace(CPU, leaves_host_idle=True))
    setup = TrainSetup(config, ModelSpec.of(config, model.tokenizer.size), devices.make_mesh(3))
    sets = [ValidationSet(config.data.scored_sets()["valid"], ["big dog"] * 7, ["groß Hund"] * 7)]
    batches = timing.synthetic(config, setup.mesh, 64, tokens=64, length=4, width=4)
    valid = Validation(setup, FrozenParams({}, {}), model.metadata, sets, batches)
    valid.warm_up(setup.first_state().parameters)
    stacks = setup.place_parameters(model.weights())
    monkeypatch.setattr("jax._src.compiler.compile_or_get_cached", None)
    assert valid(1, stacks)["valid_perplexity"] < 2


def test_checkpoints_without_their_record_are_not_taken_over(run, config_file, cli):
    (run / "run.json").unlink()
    assert "is not a run" in cli("train", config_file).err


def test_a_profile_names_the_model_s_parts(run, config_file):
    t2t.train(t2t.load_config(config_file, "train.steps=303", "train.profile=true"), run)
    (trace,) = run.glob("profile/**/*.xplane.pb")
    for name in "encoder", "cross_attention", "feed_forward", "loss", "optimizer":
        assert name.encode() in trace.read_bytes()


def test_results_are_read_only_once_the_next_step_is_under_way(run, config_file, monkeypatch):
    update, sent, read = Trainer.update, [], []

    class Result:
        def __init__(self, value, step):
            self.value, self.step = value, step

        def __array__(self, *_, **__):
            read.append((self.step, sent[-1]))
            return np.asarray(self.value)

    def watched(self, state, batch, step):
        sent.append(step)
        state, results = update(self, state, batch, step)
        return state, results | {"loss": Result(results["loss"], step)}

    monkeypatch.setattr(Trainer, "update", watched)
    t2t.train(t2t.load_config(config_file, "train.steps=304", "train.log_every=1"), run)
    assert [step for step, _ in read] == [301, 302, 303, 304]
    assert all(newest > step for step, newest in read[:-1])


@pytest.mark.slow
def test_compiled_programs_are_kept_and_a_truncated_one_does_no_harm(
    run, config_file, empty_cache, monkeypatch
):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.3")
    monkeypatch.setenv("JAX_EXPLAIN_CACHE_MISSES", "1")
    code = "import sys, t2t; t2t.train(t2t.load_config(*sys.argv[2:]), sys.argv[1])"

    def train(steps):
        command = [sys.executable, "-c", code, run, config_file, f"train.steps={steps}"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stderr

    miss = "PERSISTENT COMPILATION CACHE MISS for 'jit_train_step'"
    assert miss in train(301)
    for entry in empty_cache.glob("compiled/jaxlib-*/jit_sums*"):
        entry.write_bytes(b"cut short")
    again = train(302)
    assert miss not in again and "prefer-no-" not in again
