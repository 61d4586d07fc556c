"""Adapters and LoRA on the toy model."""

import json
import shutil

import numpy as np
import optax
import pytest
from safetensors.numpy import load_file

import t2t
from t2t.backends import devices
from t2t.config import AdaptConfig
from t2t.config.spec import ModelSpec
from t2t.model.weights import init_parameters
from t2t.training.trainer import TrainSetup
from tests import toys

SOURCES, TARGETS = ["red dog runs", "two cat"], ["rot Hund läuft", "zwei Hund"]


@pytest.fixture(scope="module", params=["adapters", "lora"])
def adapted(request, tune):
    return tune(f"adapt.method={request.param}", "adapt.width=4")


def scores(*model, **options):
    return [own.log_probability for own in t2t.load(*model, **options).score(SOURCES, TARGETS)]


@pytest.mark.parametrize("kind", ["adapters", "lora"])
def test_added_layers_start_as_the_identity(kind):
    plain = ModelSpec(toys.model_config(), toys.VOCABULARY)
    larger = ModelSpec(plain.config, toys.VOCABULARY, adapt=AdaptConfig(method=kind, width=3))
    weights = toys.jittered(plain)
    logits = toys.logits(larger, init_parameters(larger, 0) | weights)
    np.testing.assert_allclose(logits, toys.logits(plain, weights), atol=1e-6)


def test_frozen_weights_stay_bit_for_bit_and_all_others_move(adapted, finished_run):
    before, after = t2t.load(finished_run).weights(), t2t.load(adapted).weights()
    same = {name for name in before if before[name].tobytes() == after[name].tobytes()}
    assert same == {name for name in before if ".norm." not in name}
    assert all(after[name].any() for name in after.keys() - before.keys())
    assert load_file(adapted / "model/model.safetensors").keys() == after.keys() - same


def test_only_what_trains_has_optimizer_state(adapted):
    config = t2t.load_config(adapted / "config.yaml")
    setup = TrainSetup(config, ModelSpec.of(config, 330), devices.make_mesh(1))
    moments = optax.tree.get(setup.shapes.optimizer, "mu")
    assert moments.keys() == load_file(adapted / "model/model.safetensors").keys()


def test_a_merged_model_equals_the_unmerged_and_needs_no_base(cli, adapted, finished_run, tmp_path):
    assert cli("merge", adapted / "model", "--output", "whole").status == 0
    assert scores("whole") == pytest.approx(scores(adapted), abs=1e-4)
    assert scores("whole") != pytest.approx(scores(finished_run), abs=1e-2)
    stored = json.loads((tmp_path / "whole/config.json").read_text())
    is_lora = t2t.load_config(adapted / "config.yaml").adapt.method == "lora"
    assert "base" not in stored and len(stored["transforms"]) == (not is_lora)
    assert (
        load_file("whole/model.safetensors").keys() == toys.weights(finished_run).keys()
    ) == is_lora
    for model, output in ("whole", "merged"), (adapted, "direct"):
        exported = cli("export", model, "--format", "transformers", "--output", output)
        assert ("holds adapters" in exported.err) != is_lora
    if is_lora:
        merged, direct = (tmp_path / name / "model.safetensors" for name in ("merged", "direct"))
        assert direct.read_bytes() == merged.read_bytes()


def test_an_adapted_model_composes_with_int8(cli, adapted):
    assert cli("quantize", adapted / "model", "--output", "small").status == 0
    assert scores("small") == pytest.approx(scores(adapted), abs=0.3)


def test_an_adapter_takes_its_own_base_wherever_that_is_and_no_other(
    cli, adapted, finished_run, tmp_path
):
    shutil.copytree(finished_run / "model", tmp_path / "moved")
    assert scores(adapted / "model", base="moved") == scores(adapted)
    cli("average", finished_run, "--checkpoint", 200, "--output", "other")
    result = cli("translate", adapted / "model", "--base", "other", stdin=b"dog\n")
    assert result.status == 2 and "trained on another base" in result.err
    result = cli("predict", adapted / "model", "--base", "./gone", stdin=b"dog\n")
    assert result.status == 2 and "its base does not load" in result.err


@pytest.mark.slow
def test_a_run_resumes_exactly_without_its_base(config_file, finished_run, tmp_path):
    base = shutil.copytree(finished_run / "model", tmp_path / "base")
    own = f"train.init={base}", "adapt.method=adapters", "adapt.width=4", "data.valid=null"

    def train(steps, name, **fork):
        settings = *own, f"train.steps={steps}", "train.average_last=1", "train.shard=true"
        t2t.train(t2t.load_config(config_file, *settings), tmp_path / name, **fork)
        return toys.weights(tmp_path / name)

    unbroken, _ = train(8, "unbroken"), train(4, "broken")
    shutil.rmtree(base)
    assert train(8, "fork", fork=tmp_path / "broken") == train(8, "broken") == unbroken


@pytest.mark.parametrize(
    ("setting", "cause"),
    [("adapt.method=lora", "needs a model to adapt"), ("adapt.method=head", "classification")],
)
def test_a_method_that_cannot_apply_is_refused(cli, config_file, setting, cause):
    result = cli("train", config_file, setting)
    assert result.status == 2 and cause in result.err
