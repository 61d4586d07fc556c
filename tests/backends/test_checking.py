"""The paper's code is the code that runs: an edit of it takes effect, though it has a fast path."""

import itertools

import pytest

import t2t
from t2t.backends.cpu import build
from t2t.model import attention, layers
from t2t.model.embeddings import Embeddings
from t2t.model.layers import LayerNorm, Linear
from t2t.model.matmul import DecodingScale
from t2t.training import loss
from tests import toys

SOURCES = ["red dog runs", "two big cat", "cat runs"]
ONE_STEP = "train.steps=1", "train.average_last=1", "data.valid=null", "data.test=null"
# Each edit: what it changes, and the fast path that must then step aside with a notice, if any.
EDITS = {
    "equation 1": (attention, "scaled_dot_product_attention", "attention (equation 1)"),
    "the norm": (LayerNorm, "__call__", None),
    "the linear layer": (Linear, "__call__", None),
    "the output layer": (Embeddings, "logits", "the loss or the output layer"),
}
_UNUSED_NGRAM_SIZES = itertools.count(100)


def translate_afresh(model):
    """Translate with a harmless setting that is new, so that JAX traces the model's code again."""
    return t2t.load(model).translate(SOURCES, no_repeat=next(_UNUSED_NGRAM_SIZES))


def needs_the_norms_kernel():
    if not build.is_available():
        pytest.skip("needs an x86 CPU and g++")


def edit_the_norms_formula(monkeypatch, edit):
    """Apply `edit` to the result of the formula, as if below the line that calls the kernel."""
    unedited = layers.normalize

    def normalize(x, scale, epsilon, center):
        result = unedited(x, scale, epsilon, center)
        return result if isinstance(scale, DecodingScale) else edit(result)

    monkeypatch.setattr(layers, "normalize", normalize)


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
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_changes_the_training_loss_and_the_translations(
    edit, first_loss, unedited, finished_run, monkeypatch, capsys
):
    owner, name, fast_path = EDITS[edit]
    multiply_result(monkeypatch, owner, name, factor=0)
    assert first_loss() > unedited[0] + 0.5
    assert translate_afresh(finished_run) != unedited[1]
    errors = capsys.readouterr().err
    assert (
        f"The code of {fast_path} no longer" in errors if fast_path else "no longer" not in errors
    )


@pytest.mark.slow
def test_an_edit_that_reads_the_linear_layers_matrix_works_in_int8(
    unedited, finished_run, tmp_path, monkeypatch
):
    small = t2t.quantize(finished_run, tmp_path / "int8")
    monkeypatch.setattr(Linear, "__call__", lambda self, x: x @ self.weight + self.bias[None, None])
    assert translate_afresh(small) == unedited[1]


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
    monkeypatch.setattr("t2t.training.objectives.chunked_cross_entropy", None)
    monkeypatch.setattr("t2t.backends.attention_kernels.cpu_attention", None)
    for kernel in "attend", "_normalize", "product":
        monkeypatch.setattr(f"t2t.backends.cpu.kernels.CpuKernels.{kernel}", None)
    assert first_loss() == pytest.approx(unedited[0], rel=1e-5)
    assert t2t.load(finished_run).translate(SOURCES) == unedited[1]


def test_an_int8_model_translates_without_fast_paths(cli, finished_run, monkeypatch):
    assert cli("quantize", finished_run, "--output", "int8").status == 0
    monkeypatch.setenv("T2T_FAST_PATHS", "off")
    assert t2t.load("int8").translate(["red dog"]) == ["rot Hund"]


@pytest.mark.slow
def test_an_edit_of_the_formula_that_the_norms_kernel_replaces_changes_the_translations(
    unedited, finished_run, monkeypatch
):
    edit_the_norms_formula(monkeypatch, lambda result: 0 * result)
    assert translate_afresh(finished_run) != unedited[1]


def test_doctor_lists_the_fast_paths_and_sees_a_slight_edit(cli, monkeypatch):
    needs_the_norms_kernel()
    result = cli("doctor")
    fast_paths = "attention (equation 1)", "the norm", "int8 weights", "the chunked loss"
    assert all(name in result.out for name in fast_paths) and not result.err
    edit_the_norms_formula(monkeypatch, lambda result: 1.001 * result)
    listed = cli("doctor").out
    assert "the norm" not in listed and "int8 weights" in listed


def test_an_edit_that_needs_the_real_model_s_size_only_loses_its_fast_path(cli, monkeypatch):
    needs_the_norms_kernel()
    edit_the_norms_formula(monkeypatch, lambda result: result.reshape(-1, 512))
    result = cli("doctor")
    assert result.status == 0 and "the norm" not in result.out and "the norm" in result.err


def test_a_misspelled_setting_is_refused(cli, monkeypatch):
    monkeypatch.setenv("T2T_FAST_PATHS", "false")
    result = cli("doctor")
    assert result.status == 2 and "on or off" in result.err
