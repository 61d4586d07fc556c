"""Each file of `examples/` is run as a user would run it. The rotary plug-in has its own tests."""

import csv
import importlib.util
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys

import pytest

import t2t
from tests import toys

EXAMPLES = toys.ROOT / "examples"
pytestmark = pytest.mark.slow


def run_example(name, *arguments, folder, offline=False, **environment):
    command = [
        *(toys.unshared("n") if offline else []),
        sys.executable,
        EXAMPLES / name,
        *arguments,
    ]
    return subprocess.check_output(command, cwd=folder, env=os.environ | environment, text=True)


def need(library):
    """Skip without importing the library, as a tracker may call its makers' hosts unasked."""
    if not importlib.util.find_spec(library):
        pytest.skip(f"needs {library}: make setup EXTRAS=examples")


@pytest.mark.optimized
def test_the_minimal_loop_learns_its_task(tmp_path):
    printed = run_example("train_minimal.py", folder=tmp_path)
    assert int(re.search(r"(\d+)% of 32 new", printed)[1]) >= 90


def test_lion_lowers_the_perplexity_on_its_own_schedule(config_file, tmp_path):
    config = t2t.load_config(config_file, "plugin.peak_rate=0.003")
    t2t.train(config, tmp_path / "run", plugin=EXAMPLES / "lion.py")
    last = toys.metrics(tmp_path / "run")[-1]
    assert last["valid_perplexity"] < 6 and last["learning_rate"] < 1e-5


def test_the_rotary_sweep_compares_each_base_with_the_baseline(config_file, tmp_path, cli):
    text = (
        (EXAMPLES / "rotary_sweep.yaml")
        .read_text()
        .replace("config: demo", f"config: {config_file}")
    )
    (tmp_path / "sweep.yaml").write_text(text.replace("800", "100"))
    shutil.copy(EXAMPLES / "rotary.py", tmp_path)
    assert cli("sweep", "sweep.yaml", "--plugin", "rotary.py").status == 0
    rows = list(csv.DictReader((tmp_path / "runs/sweep/table.csv").read_text().splitlines()))
    assert [row["against"] for row in rows] == ["", "sinusoids", "sinusoids"]
    assert len({row["perplexity"] for row in rows}) == 3


def test_probing_finds_the_last_layer_right(finished_run, tmp_path):
    printed = run_example("probe_layers.py", finished_run, folder=tmp_path)
    assert float(re.search(r"layer 1: ([\d.]+)%", printed)[1]) > 85


def test_the_own_loop_improves_a_model_and_saves_it(config_file, tmp_path):
    early = t2t.batches(config_file).initial_model().save(tmp_path / "untrained")
    run_example("own_loop.py", early, config_file, "tuned", folder=tmp_path)
    pair = ["big dog"], ["groß Hund"]
    before, after = (t2t.load(each).score(*pair)[0] for each in (early, tmp_path / "tuned"))
    assert after.log_probability > before.log_probability + 5


def test_mlflow_gets_every_line_of_the_metrics(config_file, tmp_path):
    need("mlflow")
    arguments = "track_mlflow.py", config_file, "train.steps=80"
    run_example(*arguments, folder=tmp_path, offline=True, MLFLOW_TRACKING_URI="sqlite:///store.db")
    with sqlite3.connect(tmp_path / "store.db") as store:
        logged = set(store.execute("select step, key, value from metrics"))
        assert ("train.steps", "80") in set(store.execute("select key, value from params"))
    lines = toys.metrics(tmp_path / "runs/toy")
    assert logged == {(line["step"], *item) for line in lines for item in list(line.items())[1:]}


def test_weights_and_biases_gets_every_line_offline(config_file, tmp_path):
    need("wandb")
    homes = {f"WANDB_{kind}_DIR": str(tmp_path) for kind in ("CACHE", "CONFIG", "DATA")}
    arguments = "track_wandb.py", config_file, "train.steps=80"
    run_example(*arguments, folder=tmp_path, offline=True, WANDB_MODE="offline", **homes)
    (log,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    for line in toys.metrics(tmp_path / "runs/toy"):
        assert json.dumps(line["loss"]).encode() in log.read_bytes()


@pytest.mark.optimized
def test_the_notebook_runs_in_a_kernel_with_a_progress_bar_and_pictures(tmp_path):
    nbclient, nbformat = map(pytest.importorskip, ["nbclient", "nbformat"])
    notebook = nbformat.read(EXAMPLES / "from_equations_to_attention.ipynb", as_version=4)
    bars = []

    class Client(nbclient.NotebookClient):
        def process_message(self, message, *others):
            bars.append(message["content"].get("data", {}).get("text/html", ""))
            return super().process_message(message, *others)

    Client(notebook, timeout=600, resources={"metadata": {"path": str(tmp_path)}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any(bar.startswith("Training <progress") for bar in bars)
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 3
    assert "Der alte Hund sieht eine Katze.\n" in [output.get("text") for output in outputs]
