"""What a run takes from its starting model or teacher, and what that costs."""

import json

import pytest

import t2t
from t2t.backends import GPU, Backend, devices, sharding
from t2t.inference import trained_model
from t2t.training import compiling
from tests import toys

SHORT = "train.steps=2", "train.average_last=1"


def counted(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: calls.append(1) or function(*arguments))
    return calls


def test_fine_tuning_on_short_text_keeps_the_input_limit_and_reads_the_weights_once(
    config_file, finished_run, tmp_path, monkeypatch
):
    reads = counted(monkeypatch, trained_model, "read_weights")
    config = t2t.load_config(config_file, *SHORT, f"train.init={finished_run}", "data.max_length=6")
    t2t.train(config, tmp_path / "run")
    stored = json.loads((tmp_path / "run/model/config.json").read_text())
    assert (stored["source"]["max_length"], len(reads)) == (16, 1)


@pytest.mark.slow
def test_a_teacher_is_not_put_on_the_devices_a_second_time(
    config_file, finished_run, tmp_path, monkeypatch
):
    copies = counted(monkeypatch, sharding, "to_devices_read_only")
    settings = f"distill.teacher={finished_run}", "data.valid=null"
    t2t.train(t2t.load_config(config_file, *SHORT, *settings), tmp_path / "run")
    assert len(copies) == 1  # The student's, when it is done.


@pytest.mark.parametrize("key", ["train.init", "distill.teacher"])
def test_prepare_builds_the_store_that_training_uses(
    cli, config_file, finished_run, tmp_path, empty_cache, key
):
    toys.write_corpus(tmp_path / "other", 60, seed=5)
    settings = (
        *SHORT,
        f"{key}={finished_run}",
        "data.train=other",
        "data.valid=null",
        "data.test=null",
    )
    assert cli("prepare", config_file, *settings).status == 0
    assert cli("train", config_file, *settings).status == 0
    assert len(list(empty_cache.glob("stores/*/"))) == 1


def test_mfu_is_not_over_one_if_the_peak_was_measured_on_a_busy_machine(
    config_file, tmp_path, monkeypatch
):
    peaks = iter([1e3])
    monkeypatch.setattr(devices, "peak_flops", lambda mesh, dtype: next(peaks, 1e13))
    t2t.train(t2t.load_config(config_file, *SHORT, "data.valid=null"), tmp_path / "run")
    assert 0 < toys.metrics(tmp_path / "run")[-1]["mfu"] < 0.1


@pytest.mark.parametrize(("device", "memory"), [("l4", 0.75 * 24e9), ("tpu-v5e", 16e9)])
def test_size_plans_the_micro_batch_that_training_takes(cli, monkeypatch, device, memory):
    monkeypatch.setattr(devices, "memory", lambda mesh: memory)
    monkeypatch.setattr(Backend, "of", lambda mesh: GPU)
    taken = compiling.micro_batch_tokens(
        t2t.load_config("big", "train.precision=bf16"), devices.make_mesh(1)
    )
    planned = json.loads(cli("size", "big", "--device", device, "--json").out)["assumptions"]
    assert planned["tokens_at_once"] == taken < 25_000
