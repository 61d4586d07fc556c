"""Runs stored by every format version still open whole. Never regenerate these folders."""

import json
import shutil
from pathlib import Path

import pytest

import t2t
from t2t.config import FORMAT_VERSION
from tests import toys


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def stored(request, tmp_path):
    return shutil.copytree(
        Path(__file__).parent / "formats" / f"v{request.param}", tmp_path / "run"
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


def test_the_run_resumes_as_it_did(stored):
    t2t.train(t2t.load_config(stored / "config.yaml", "train.steps=305"), stored)
    expected = json.loads((stored / "expected.json").read_text())
    assert toys.metrics(stored)[-1]["loss"] == pytest.approx(expected["loss_301_to_305"], rel=1e-4)
