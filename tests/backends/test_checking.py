"""The paper's code is the code that runs: an edit of it takes effect, though it has a fast path."""

import pytest

import t2t
from t2t.model import attention
from t2t.model.embeddings import Embeddings
from t2t.model.layers import LayerNorm, Linear
from t2t.training import loss
from tests import toys

SOURCES = ["red dog runs", "two big cat", "cat runs"]
ONE_STEP = "train.steps=1", "train.average_last=1", "data.valid=null", "data.test=null"
PARTS = {
    "attention (equation 1)": (attention, "scaled_dot_product_attention"),
    "the norm": (LayerNorm, "__call__"),
    "the linear layer": (Linear, "__call__"),
    "the output layer": (Embeddings, "logits"),
}


def multiply_result(monkeypatch, owner, name, factor):
    plain = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **kwargs: factor * plain(*args, **kwargs))


@pytest.fixture(scope="module")
def first_loss(config_file, finished_run, tmp_path_factory):
    """Returns the loss of one more training step of the toy model."""

    def first_loss():
        folder = tmp_path_factory.mktemp("edited") / "run"
        t2t.train(t2t.load_config(config_file, *ONE_STEP, f"train.init={finished_run}"), folder)
        return toys.metrics(folder)[0]["loss"]

    return first_loss


@pytest.fixture(scope="module")
def unedited(first_loss, finished_run):
    return first_loss(), t2t.load(finished_run).translate(SOURCES)


@pytest.mark.slow
@pytest.mark.parametrize("part", PARTS)
def test_an_edit_changes_the_training_loss_and_the_translations(
    part, first_loss, unedited, finished_run, monkeypatch, capsys
):
    multiply_result(monkeypatch, *PARTS[part], factor=0)
    assert first_loss() > unedited[0] + 0.5
    assert t2t.load(finished_run).translate(SOURCES) != unedited[1]
    assert f"The code of {part} no longer gives" in capsys.readouterr().err


@pytest.mark.slow
def test_an_edit_of_the_loss_changes_the_training_loss(first_loss, unedited, monkeypatch):
    plain = loss.cross_entropy
    monkeypatch.setattr(loss, "cross_entropy", lambda *args: tuple(2 * x for x in plain(*args)))
    assert first_loss() == pytest.approx(2 * unedited[0], rel=1e-4)


@pytest.mark.slow
def test_without_fast_paths_the_numbers_are_the_same(
    first_loss, unedited, finished_run, monkeypatch
):
    monkeypatch.setenv("T2T_FAST_PATHS", "off")
    monkeypatch.setattr(loss, "chunked_cross_entropy", None)
    monkeypatch.setattr("t2t.backends.attention_kernels.cpu_attention", None)
    for kernel in "attend", "normalize", "float_product":
        monkeypatch.setattr(f"t2t.backends.decoding_kernels.Kernels.{kernel}", None)
    assert first_loss() == pytest.approx(unedited[0], rel=1e-5)
    assert t2t.load(finished_run).translate(SOURCES) == unedited[1]


def test_an_int8_model_translates_without_fast_paths(cli, finished_run, monkeypatch):
    assert cli("quantize", finished_run, "--output", "int8").status == 0
    monkeypatch.setenv("T2T_FAST_PATHS", "off")
    assert t2t.load("int8").translate(["red dog"]) == ["rot Hund"]


def test_doctor_lists_the_fast_paths_and_sees_a_slight_edit(cli, monkeypatch):
    result = cli("doctor")
    assert all(part in result.out for part in [*PARTS, "the chunked loss"]) and not result.err
    multiply_result(monkeypatch, LayerNorm, "__call__", factor=1.001)
    listed = cli("doctor").out
    assert "the norm" not in listed and "the linear layer" in listed


def test_an_edit_that_needs_the_real_model_s_size_only_loses_its_fast_path(cli, monkeypatch):
    monkeypatch.setattr(LayerNorm, "__call__", lambda self, x: x.reshape(-1, 512))
    result = cli("doctor")
    assert result.status == 0 and "the norm" not in result.out and "the norm" in result.err


def test_a_misspelled_setting_is_refused(cli, monkeypatch):
    monkeypatch.setenv("T2T_FAST_PATHS", "false")
    result = cli("doctor")
    assert result.status == 2 and "on or off" in result.err
