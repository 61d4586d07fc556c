"""What each release stored still opens, resumes and is scored. Never regenerate these folders.

Each folder of `tests/formats` is a run on synthetic text, as its release wrote it, except that its
paths were made relative and its TensorBoard files deleted. `expected.json` has what that release
gave for the run. The run of cec6ff7 holds pairs out of a table without a header, whose columns that
release told apart by their language: the source is the second.
"""

import json
import shutil
from pathlib import Path

import pytest

import t2t
from tests import toys

FORMATS = Path(__file__).parents[1] / "formats"
# For each stored run: its last step, and the step of the checkpoint in `expected.json`.
STEPS = {"v1": (300, 100), "cec6ff7": (120, 120)}
V1_LOSS_WITHOUT_DROPOUT = 0.9107864  # Of steps 301 to 305, from commit 058c8d5.


def copy_of(name, tmp_path):
    return shutil.copytree(FORMATS / name, tmp_path / name)


@pytest.fixture(params=STEPS)
def stored(request, tmp_path):
    return copy_of(request.param, tmp_path)


def expected_of(run):
    return json.loads((run / "expected.json").read_text())


def five_more_steps(run, *overrides):
    """The run's config with five more steps, and the key of their loss in `expected.json`."""
    last = STEPS[run.name][0]
    config = t2t.load_config(run / "config.yaml", f"train.steps={last + 5}", *overrides)
    return config, f"loss_{last + 1}_to_{last + 5}"


def test_the_model_and_a_checkpoint_give_what_they_gave(stored):
    expected, checkpoint = expected_of(stored), t2t.load(stored, checkpoint=STEPS[stored.name][1])
    for name, model in {"model": t2t.load(stored / "model"), "checkpoint": checkpoint}.items():
        ((best, *_),) = model.candidates([expected["source"]])
        assert [best.text, best.score] == [
            expected[name][0],
            pytest.approx(expected[name][1], 1e-3),
        ]


def test_the_stored_pairs_get_the_scores_that_they_got_without_the_corpus(tmp_path):
    run = copy_of("cec6ff7", tmp_path)
    shutil.rmtree(run / "corpus")
    results, expected = t2t.evaluate(run), expected_of(run)
    assert results.outputs == expected["test_translations"]
    for name, scores in expected["test_scores"].items():
        assert {key: getattr(results.sets[name], key) for key in scores} == pytest.approx(scores)


@pytest.mark.slow
def test_the_run_resumes_with_about_the_loss_that_it_had(stored):
    """A later release may draw other dropout masks."""
    config, key = five_more_steps(stored)
    t2t.train(config, stored)
    assert toys.metrics(stored)[-1]["loss"] == pytest.approx(expected_of(stored)[key], rel=0.02)


def test_without_dropout_a_fork_goes_on_as_in_the_release_that_stored_the_run(stored, tmp_path):
    config, key = five_more_steps(stored, "model.dropout=0")
    t2t.train(config, tmp_path / "fork", fork=stored)
    expected = expected_of(stored).get(f"{key}_without_dropout", V1_LOSS_WITHOUT_DROPOUT)
    assert toys.metrics(tmp_path / "fork")[-1]["loss"] == pytest.approx(expected, rel=1e-5)
