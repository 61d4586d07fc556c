import importlib.metadata
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file

import t2t
from t2t.cli import app


def test_eval_scores_the_latest_runs_average_on_every_line_and_saves_it(run, cli, config_file):
    older = shutil.copytree(run, run.parent / "z-older")
    os.utime(older / "metrics.jsonl", (0, 0))
    report = cli("eval").out
    assert report.startswith("runs/toy\nScored the average of steps 200, 250, 300")
    saved = run / "eval" / "test" / "translation.de"
    rescored = cli("score", "--reference", config_file.parent / "test.de", saved, "--json")
    scores = json.loads(cli("eval", "--json").out)
    assert (scores.pop("task"), scores.pop("steps")) == ("translation", [200, 250, 300])
    assert scores.items() < json.loads(rescored.out).items()
    assert scores["lines"] == 37 and scores["bleu"] > 80


def test_eval_of_a_checkpoint_gives_the_score_of_its_validation(run, cli):
    scores = json.loads(cli("eval", run, "--split", "valid", "--checkpoint", 300, "--json").out)
    logged = json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])
    assert (scores["bleu"], scores["lines"]) == (logged["valid_bleu"], 21)
    assert "It has 50, 200, 250, 300" in cli("eval", run, "--checkpoint", 7).err


def test_eval_takes_files_and_settings_for_a_model_folder(run, cli, config_file):
    files = (
        "--source",
        config_file.parent / "valid.en",
        "--reference",
        config_file.parent / "valid.de",
    )
    report = cli("eval", run / "model", "decode.alpha=1", *files).out
    assert "alpha 1.0" in report and report.split()[-2:] == ["lines", "21"]
    assert "Give --source and --reference" in cli("eval", run / "model").err


def test_translate_goes_line_for_line(finished_run, cli, tmp_path):
    text, expected = "\ufeffred dog\r\n\r\n \r\ntwo\u2028cat".encode(), "rot Hund\n\n\nzwei Katze\n"
    assert cli("translate", finished_run, "--from", "en", "--to", "DE", stdin=text).out == expected
    (tmp_path / "in").write_bytes(text)
    assert cli("translate", finished_run, "--input", "in", "--output", "new/out").out == ""
    assert (tmp_path / "new" / "out").read_text() == expected
    assert cli("translate", finished_run) == (0, "", "")
    assert "from en to de only" in cli("translate", finished_run, "--to", "fr").err


def test_a_failed_translate_leaves_the_old_output(finished_run, cli, tmp_path):
    (tmp_path / "out").write_text("old")
    result = cli("translate", finished_run, "--output", "out", stdin=b"dog\n\xff\n")
    assert (result.status, "line 2 is not UTF-8" in result.err) == (2, True)
    assert (tmp_path / "out").read_text() == "old"


def test_average_writes_a_model_folder_and_never_over_one(run, cli, tmp_path):
    assert "steps 250, 300" in cli("average", run, "--last", 2, "--output", "two").out
    pair = [t2t.load(run, checkpoint=step).weights() for step in (250, 300)]
    for name, tensor in load_file(tmp_path / "two" / "model.safetensors").items():
        np.testing.assert_allclose(tensor, (pair[0][name] + pair[1][name]) / 2, atol=1e-6)
    assert t2t.load("two").translate(["big cat"]) == ["groß Katze"]
    assert "exists already" in cli("average", run, "--output", "two").err
    assert "It has 200, 250, 300" in cli("average", run, "--last", 9, "--output", "nine").err


def test_prepare_does_the_data_step_alone(cli, config_file, empty_cache, tmp_path):
    assert cli("prepare", config_file).out.startswith(str(empty_cache / "stores"))
    assert [path.name for path in tmp_path.iterdir()] == ["cache"]


@pytest.mark.parametrize(
    "command",
    ["", "data", "data show", "data stats", *(own.name for own in app.registered_commands)],
)
def test_each_help_has_an_example(cli, command):
    example = cli(*command.split(), "--help").out.split("Example:")[1]
    assert f"t2t {command}" in " ".join(example.split())


def test_eval_keeps_each_variation_apart(run, cli, config_file):
    cli("eval", "decode.alpha=0", "--checkpoint", 250), cli("eval")
    cli(
        "eval",
        "--source",
        config_file.parent / "test.en",
        "--reference",
        config_file.parent / "test.de",
    )
    *folders, of_files = sorted(path.name for path in (run / "eval").iterdir())
    assert folders == ["test", "test-alpha-0-step-250"]
    assert of_files.startswith("test.en-")


def test_eval_reads_its_files_once_so_they_may_be_pipes(run, cli, tmp_path):
    (tmp_path / "reference").write_text("rot Hund\n")
    reading, writing = os.pipe()
    os.write(writing, b"red dog\n")
    os.close(writing)
    result = cli(
        "eval", run, "--source", f"/dev/fd/{reading}", "--reference", "reference", "--json"
    )
    os.close(reading)
    assert json.loads(result.out)["chrf"] == 100


def test_eval_scores_a_test_set_that_was_named_after_training(run, cli):
    record = json.loads((run / "run.json").read_text())
    del record["corpora"]["test"]
    (run / "run.json").write_text(json.dumps(record))
    assert json.loads(cli("eval", run, "--json").out)["lines"] == 37


def test_the_package_runs_as_a_module_and_gives_the_installed_version():
    printed = subprocess.check_output([sys.executable, "-m", "t2t", "--version"], text=True)
    assert printed == f"t2t {importlib.metadata.version('t2t-jax')}\n"
