import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
import sacrebleu

from t2t.metrics import Scores
from t2t.runs.run_folder import RunRecord, Start
from t2t.tools import sweep_plan, sweep_results
from tests import toys

SWEEP = """
config: toy.yaml
seeds: [0, 1]
variations:
  plain:
    published: {bleu: 25.8}
  wide:
    set: {model.d_ff: 64}
    seeds: [0]
others:
  rival: {bleu: 24.6, flops: 2.3e19}
"""


@pytest.fixture
def sweep(config_file, tmp_path):
    project = shutil.copytree(config_file.parent, tmp_path / "project")
    (project / "sweep.yaml").write_text(SWEEP)
    return project / "sweep.yaml"


@pytest.fixture
def made(monkeypatch, sweep):
    """Stands in for training: a job spoils as many of the references as its seed and width say."""
    made = []

    def run_job(job):
        made.append(str(job))
        config = job.config
        references = (sweep.parent / "valid.de").read_text().splitlines()
        references = [f"{line} und so weiter" for line in references]
        wrong = config.train.seed + (12 if config.model.d_ff == 32 else 0)
        lines = ["falsch"] * wrong + references[wrong:]
        job.scored_in.mkdir(parents=True)
        for name, text in {"translation": lines, "reference": references}.items():
            (job.scored_in / f"{name}.de").write_text("\n".join(text))
        line = json.dumps({"seconds": 30, "flops": 1e12, "valid_perplexity": 4.0})
        (job.run / "metrics.jsonl").write_text(f"{line}\n{line}\n")
        (job.run / "config.yaml").touch()
        start = Start(step=0, devices="a mock", precision="float32")
        empty = dict.fromkeys(["corpora", "pairs", "files", "vocabulary_files"], {})
        record = RunRecord(**empty, vocabulary_sha256="", starts=[start])
        (job.run / "run.json").write_text(record.model_dump_json())
        bleu = sacrebleu.corpus_bleu(lines, [references]).score
        sweep_results.write_result(job, Scores(bleu, 0, 0, "signature", len(lines), 0.9), 2_000_000)
        return 0

    monkeypatch.setattr("t2t.tools.sweep._run_job_in_child", run_job)
    return made


@pytest.fixture
def no_tables(monkeypatch):
    monkeypatch.setattr(sweep_results, "write_tables", lambda sweep: ([], ""))


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def table(folder):
    with (folder / "table.csv").open(newline="") as file:
        return {row["variation"]: row for row in csv.DictReader(file)}


def test_the_table_has_means_spreads_significance_and_published_figures(cli, sweep, made, tmp_path):
    result, folder = cli("sweep", sweep), tmp_path / "runs" / "sweep"
    assert result.status == 0 and result.out == (folder / "table.md").read_text()
    one, two, _ = (
        json.loads(job.result_file.read_text())["bleu"]
        for job in sweep_plan.read_sweep(sweep, folder).jobs
    )
    plain, wide, rival = table(folder).values()
    assert float(plain["bleu"]) == pytest.approx((one + two) / 2, abs=1e-3)
    assert float(plain["bleu_deviation"]) == pytest.approx(abs(one - two) / 2**0.5, abs=1e-3)
    assert float(wide["gain"]) == pytest.approx(100 - (one + two) / 2, abs=1e-3)
    assert float(wide["p_value"]) < 0.01 and float(plain["bleu_margin"]) > 1
    assert (plain["published_bleu"], plain["seconds"], plain["p_value"]) == ("25.8", "60", "")
    assert (rival["bleu"], rival["published_flops"]) == ("", "2.3e+19")
    assert (folder / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_the_table_has_the_length_ratio_and_reads_results_without_one(cli, sweep, made, tmp_path):
    folder = tmp_path / "runs" / "sweep"
    assert "| length ratio |" in cli("sweep", sweep).out
    file = sweep_plan.read_sweep(sweep, folder).jobs[0].scored_in / "result.json"
    stored = json.loads(file.read_text())
    del stored["length_ratio"]
    file.write_text(json.dumps(stored))
    assert cli("sweep", sweep).status == 0 and len(made) == 3
    plain, wide, _ = table(folder).values()
    assert (plain["length_ratio"], wide["length_ratio"]) == ("", "0.9") and plain["bleu"]


@pytest.mark.parametrize(
    ("file", "old", "new", "again"),
    [
        ("sweep.yaml", "wide:", "wider:", []),
        ("sweep.yaml", "25.8", "26", []),
        ("sweep.yaml", "64}", "64, train.log_every: 7, model.heads: 2}", []),
        ("sweep.yaml", "64}", "48}", ["wide, seed 0"]),
        ("sweep.yaml", "[0, 1]", "[0, 1, 2]", ["plain, seed 2"]),
        ("sweep.yaml", "64}", "64, decode.beam: 3}", ["wide, seed 0"]),
        ("toy.yaml", "d_ff: 32", "d_ff: 40", ["plain, seed 0", "plain, seed 1"]),
        ("train.de", "Hund", "Dackel", ["plain, seed 0", "plain, seed 1", "wide, seed 0"]),
    ],
)
@pytest.mark.usefixtures("no_tables")
def test_an_edited_sweep_reruns_only_what_changed(cli, sweep, made, file, old, new, again):
    cli("sweep", sweep)
    edit(sweep.with_name(file), old, new)
    assert cli("sweep", sweep).status == 0 and made[3:] == again


def test_another_search_or_a_moved_project_keeps_the_trained_runs(sweep, tmp_path):
    before = sweep_plan.read_sweep(sweep, tmp_path).jobs
    edit(sweep, "64}", "64, decode.beam: 3}")
    after = sweep_plan.read_sweep(
        sweep.parent.rename(tmp_path / "moved") / sweep.name, tmp_path
    ).jobs
    assert [job.run for job in before] == [job.run for job in after]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("model.d_ff", "model.dff", "variation 'wide':\nmodel.dff is not a known key. Did you"),
        ("model.d_ff: 64", "model.heads: 5", "not divisible by model.heads"),
        ("model.d_ff: 64", "data.train: gone", "A file of the corpus is missing"),
        ("model.d_ff: 64", "data.test: {source: test.en, target: valid.de}", "has 37 lines"),
        ("model.d_ff: 64", "data.valid: null", "no data.valid to be scored on"),
        ("model.d_ff: 64", "train.seed: 4", "either seeds or train.seed"),
        ("model.d_ff: 64", "train: {seed: 4}", "either seeds or train.seed"),
        ("model.d_ff: 64", "train.init: ./gone", "no finished model"),
        ("set: {model.d_ff: 64}", "model.d_ff: 64", "A config's keys go under set"),
        ("seeds: [0]", "seeds: [3, 3]", "A seed is given twice"),
        ("seeds: [0]", "against: rival", "no variation 'rival'"),
        ("seeds: [0]", "config: bsae", "Did you mean base?"),
        ("wide:", "plain:", "plain is set twice"),
        (SWEEP, "", "should hold keys and values"),
    ],
)
def test_a_fault_anywhere_is_found_before_the_first_run(cli, sweep, made, old, new, message):
    edit(sweep, old, new)
    result = cli("sweep", sweep)
    assert result.status == 2 and message in result.err and not made


def test_a_missing_extra_is_named_before_the_first_run(cli, sweep, made, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    assert "make setup EXTRAS=plots" in cli("sweep", sweep).err and not made


def test_jobs_can_be_listed_and_chosen(cli, sweep, made, no_tables):
    assert cli("sweep", sweep, "--only", "wide").status == 0 and made == ["wide, seed 0"]
    listed = [line.split("\t")[:3] for line in cli("sweep", sweep, "--list").out.splitlines()]
    assert listed[1:] == [["2", "waiting", "plain, seed 1"], ["3", "done", "wide, seed 0"]]
    for choice, message in (["--job", 0], "from 1 to 3"), (["--only", "x"], "plain; wide"):
        result = cli("sweep", sweep, *choice)
        assert result.status == 2 and message in result.err


def test_a_name_stays_text_in_tables_plots_and_paths(cli, sweep, made, tmp_path):
    edit(sweep, "wide:", r'"=1|<b>$\\frac$ ../..":')
    result, folder = cli("sweep", sweep, "--output", "out"), tmp_path / "out"
    assert r"| =1\|\<b\>\$\\frac\$ ../.. |" in result.out
    assert r"'=1|<b>$\frac$ ../.." in table(folder)
    assert len(list(folder.glob("runs/*/run.json"))) == 3


@pytest.mark.slow
def test_real_runs_survive_a_failure_and_a_signal(cli, sweep, finished_run, tmp_path):
    diverges = "{train.lr_scale: 1e30}"
    sweep.write_text(f"config: toy.yaml\nvariations:\n  wild: {{set: {diverges}}}\n  plain:\n")
    folder = tmp_path / "runs" / "sweep"
    with subprocess.Popen([*toys.T2T, "sweep", sweep, "--only", "plain"]) as process:
        while process.poll() is None and not any(folder.glob("runs/*/checkpoints/*/manifest.json")):
            time.sleep(0.05)
        os.kill(process.pid, signal.SIGTERM)
    assert process.returncode == 128 + signal.SIGTERM
    assert "2\tbegun" in cli("sweep", sweep, "--list").out

    result = cli("sweep", sweep)
    assert result.status == 1 and "--job 1: wild, seed 0" in result.err
    (run,) = folder.glob("runs/plain-*")
    assert toys.weights(run) == toys.weights(finished_run)
    scores = json.loads(cli("eval", finished_run, "--split=valid", "--output=out", "--json").out)
    wild, plain = table(folder).values()
    assert wild["finished"] == "0" and float(plain["bleu"]) == pytest.approx(
        scores["bleu"], abs=1e-3
    )
    assert "stopped being finite" in cli("sweep", sweep, "--job", 1).err


@pytest.mark.parametrize("change", ["train.valid_every: 50", "decode.beam: 1"])
def test_what_decides_the_best_checkpoint_gets_a_run_of_its_own(sweep, tmp_path, change):
    variations = f"variations: {{one: , two: {{set: {{{change}}}}}}}"
    for keep, runs in ("best", 2), ("average", 1):
        sweep.write_text(f"config: toy.yaml\nset: {{train.keep: {keep}}}\n{variations}")
        assert len({job.run for job in sweep_plan.read_sweep(sweep, tmp_path).jobs}) == runs


def test_a_grid_crosses_the_variations_and_compares_them_at_the_same_point(sweep, tmp_path):
    sweep.write_text(
        "config: toy.yaml\ngrid: {train.lr_scale: [1, 2]}\n"
        "variations: {plain: null, wide: {grid: {model.d_ff: [48, 64]}}}"
    )
    rows = sweep_plan.read_sweep(sweep, tmp_path).rows
    assert {row.name: row.against for row in rows} == {
        "plain, lr_scale=1": "plain, lr_scale=1",
        "plain, lr_scale=2": "plain, lr_scale=1",
        "wide, lr_scale=1, d_ff=48": "plain, lr_scale=1",
        "wide, lr_scale=1, d_ff=64": "plain, lr_scale=1",
        "wide, lr_scale=2, d_ff=48": "plain, lr_scale=2",
        "wide, lr_scale=2, d_ff=64": "plain, lr_scale=2",
    }
    config = rows[4].jobs[0].config
    assert (config.train.lr_scale, config.model.d_ff) == (2, 48)


def test_a_sweeps_file_chooses_among_the_named_plugins_and_loads_none(cli, sweep, tmp_path):
    plugin = sweep.with_name("idea.py")
    plugin.write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit(sweep, "    seeds: [0]", "    plugin: idea.py")
    result = cli("sweep", sweep)
    assert result.status == 2 and f"give --plugin {plugin}" in result.err
    before = sweep_plan.read_sweep(sweep, tmp_path, [plugin]).jobs
    assert not (tmp_path / "ran").exists()
    plugin.write_text("def loss(): ...")
    after = sweep_plan.read_sweep(sweep, tmp_path, [plugin]).jobs
    assert [old.run == new.run for old, new in zip(before, after, strict=True)] == [True] * 2 + [
        False
    ] * 2


@pytest.mark.slow
def test_a_faulty_plugin_stops_a_sweep_before_its_first_job(cli, sweep, made):
    sweep.with_name("idea.py").write_text("def loss(): ...")
    edit(sweep, "    seeds: [0]", "    plugin: idea.py")
    assert cli("sweep", sweep, "--plugin", sweep.with_name("idea.py")).status == 2 and not made
