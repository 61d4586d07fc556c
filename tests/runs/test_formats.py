"""Runs stored by every format version still open whole. Never regenerate these folders."""

import json
import shutil
from pathlib import Path

import pytest

import t2t
from t2t.config import FORMAT_VERSION
from tests import toys

LOSS_WITHOUT_DROPOUT = {1: 0.9107864}  # Of steps 301 to 305, from commit 058c8d5.


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def stored(request, tmp_path):
    return shutil.copytree(
        Path(__file__).parents[1] / "formats" / f"v{request.param}", tmp_path / "run"
    )


def test_the_model_and_a_checkpoint_give_what_they_gave(stored):
    expected = json.loads((stored / "expected.json").read_text())
    models = {"model": t2t.load(stored / "model"), "checkpoint": t2t.load(stored, checkpoint=100)}
    for name, model in models.items():
        ((best, *_),) = model.candidates([expected["source"]])
        assert [best.text, best.score] == [
            expected[name][0],
            pytest.approx(expected[name][1], 1e-3),
        ]


@pytest.mark.slow
def test_the_run_resumes_with_about_the_loss_that_it_had(stored):
    """A later release may draw other dropout masks."""
    t2t.train(t2t.load_config(stored / "config.yaml", "train.steps=305"), stored)
    expected = json.loads((stored / "expected.json").read_text())
    assert toys.metrics(stored)[-1]["loss"] == pytest.approx(expected["loss_301_to_305"], rel=0.02)


def test_without_dropout_it_goes_on_as_the_release_that_stored_it_did(stored, tmp_path):
    config = t2t.load_config(stored / "config.yaml", "train.steps=305", "model.dropout=0")
    t2t.train(config, tmp_path / "fork", fork=stored)
    expected = LOSS_WITHOUT_DROPOUT[config.format_version]
    assert toys.metrics(tmp_path / "fork")[-1]["loss"] == pytest.approx(expected, rel=1e-5)
