"""A finite loss that has gone wrong for good, beside spikes and overfitting."""

import math
import re
import shlex

import pytest

import t2t
from t2t.runs.checkpoints import Checkpoints
from t2t.runs.training_log import Diverged, Health
from tests import toys

# The training and the validation loss at each validation, in nats, and the last good one of them.
CURVES = {
    "collapse": ([5, 3, 2, 7, 7, 7], [5.2, 3.1, 2.1, 7.2, 7.1, 7.1], 3),
    "early collapse": ([6, 5.2, 7, 7, 7], [6.1, 5.4, 7.1, 7.1, 7.2], 2),
    "slow rise": ([2, 2.4, 2.9, 3.4, 4, 4.6], [2, 2.4, 2.9, 3.4, 4, 4.6], 1),
    "a classifier that guesses": ([0.2, 0.69, 0.69, 0.7], [0.3, 0.69, 0.7, 0.69], 1),
    "spikes": ([2, 7, 7, 2, 6, 6, 1.9], [2, 7, 7, 2.1, 6, 6, 2], None),
    "overfitting": ([3, 2, 1, 0.3, 0.1, 0.05], [3.2, 2.6, 3, 4.5, 6, 7], None),
    "a classifier that overfits": ([0.01, 0.03, 0.02, 0.05], [0.3, 0.8, 0.9, 1.2], None),
    "a fork with a higher rate": ([1.2, 1.6, 1.6, 1.5], [1.3, 1.7, 1.7, 1.6], None),
    "collapse before any validation": ([6, 5, 4, 4, 7, 7, 7], [*[math.nan] * 4, 7, 7, 7], 0),
    "overfitting before any validation": (
        [1, 0.2, 0.1, 0.1, 0.2, 0.1],
        [*[math.nan] * 3, 6, 6, 6],
        None,
    ),
    "a validation that is not a number": ([2, 2, 2, 2], [math.nan, 2, 2, 2], None),
}


@pytest.mark.parametrize("name", CURVES)
def test_only_a_lasting_rise_of_both_losses_is_divergence(name):
    training, valid, expected = CURVES[name]
    health, found = Health(), None
    try:
        for step, losses in enumerate(zip(training, valid, strict=True), 1):
            health.add(step, dict(zip(("nll", "valid_nll"), losses, strict=True)))
            health.check()
    except Diverged as error:
        assert step == len(valid)
        found = error.last_good_step or 0
    assert found == expected


@pytest.mark.slow
def test_a_diverged_run_stops_and_its_command_forks_a_checkpoint_from_before(
    run, config_file, cli, monkeypatch, tmp_path
):
    """Its validations are so rare that the usual checkpoints for forks would all be too late."""
    settings = "train.checkpoint_every=1", "train.valid_every=10", "train.steps=500"
    monkeypatch.setattr("t2t.training.validation.Validation.add_losses", lambda *_: None)
    with monkeypatch.context() as patch:
        toys.scale_at_step(patch, 315, "decoder.norm.scale", -1)
        result = cli("train", config_file, *settings)
    assert result.status == 2 and "The run has diverged" in result.err
    assert toys.metrics(run)[-1]["step"] == 340
    assert Checkpoints(run / "checkpoints").resumable() == [310, 330, 339, 340]

    command = shlex.split(result.err.splitlines()[-1])
    assert "runs/toy:310" in command and "train.lr_scale=0.25" in command
    assert cli(*command[1:], "train.steps=312").status == 0
    assert toys.metrics(tmp_path / "runs/toy-fork")[-1]["valid_bleu"] > 80

    assert "The run has diverged" in cli("train", config_file, *settings).err
    go_on = "train.steps=343", "train.stop_if_diverged=false"
    assert cli("train", config_file, *go_on).status == 0


@pytest.mark.slow
def test_a_checkpoint_in_a_spike_is_left_out_of_the_average(run, config_file, monkeypatch):
    for step in 320, 321:  # The second undoes the first.
        toys.scale_at_step(monkeypatch, step, "decoder.norm.scale", -1)
    settings = "train.checkpoint_every=20", "train.log_every=1", "train.steps=340"
    assert t2t.train(t2t.load_config(config_file, *settings), run).steps == [300, 340]


def test_a_divergence_gives_its_true_loss_and_a_command_with_the_plugin(
    config_file, cli, monkeypatch, tmp_path
):
    (tmp_path / "mine.py").write_text("def metric(outputs, references):\n    return 1.0\n")
    toys.scale_at_step(monkeypatch, 51, "decoder.norm.scale", -1000)
    result = cli("train", config_file, "train.steps=52", "--plugin", "mine.py")
    loss = re.search(r"validation loss is now ([\d,.]+\d)", result.err)[1].replace(",", "")
    assert float(loss) == pytest.approx(toys.metrics(tmp_path / "runs/toy")[-1]["valid_loss"], 0.1)
    assert float(loss) > 100 and "perplexity over a million" in result.err
    assert shlex.split(result.err.splitlines()[-1])[-2:] == ["--plugin", "mine.py"]


def test_a_run_that_ends_diverged_writes_no_model(run, config_file, cli, monkeypatch):
    before = toys.weights(run)
    toys.scale_at_step(monkeypatch, 301, "decoder.norm.scale", -1)
    result = cli("train", config_file, "train.steps=302")
    assert result.status == 2 and "--fork runs/toy:300" in result.err
    assert toys.weights(run) == before
    assert "average of steps 250, 300" in cli("average", run, "--output=mean").out
    assert "has diverged" in cli("average", run, "--last=1", "--output=last").err
    translated = cli("translate", run, stdin=b"big dog")
    assert translated.out == "groß Hund\n" and "step 302 had a loss far above" in translated.err
