"""The sweeps that come with the project."""

import lzma
import re
from pathlib import Path

import pytest

import t2t
from t2t.config import differences
from t2t.config.spec import ModelSpec
from t2t.sizing.parameters import count_parameters
from t2t.tools import sweep_plan
from tests.toys import ROOT

EXPERIMENTS = ROOT / "experiments"
SWEEPS = [path for path in EXPERIMENTS.rglob("*.yaml") if "variations:" in path.read_text()]


@pytest.mark.parametrize("path", SWEEPS, ids=lambda path: path.stem)
def test_no_two_jobs_of_a_sweep_are_the_same(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("glove").mkdir()
    Path("glove/glove.6B.100d.txt").write_text("the" + " 0.5" * 100 + "\n")
    Path("kyoto").mkdir()
    for language in "ja", "en":
        Path(f"kyoto/train.{language}.xz").write_bytes(lzma.compress(b"Kyoto\n"))
        Path(f"kyoto/valid.{language}").write_text("Kyoto\n")
    plugins = [path.with_name(name) for name in re.findall(r"plugin: (\S+)", path.read_text())]
    jobs = sweep_plan.read_sweep(path, tmp_path, plugins).jobs
    assert len({job.scored_in for job in jobs}) == len(jobs) > 1


def test_a_job_keeps_its_settings_when_training_loads_its_config(tmp_path):
    (job,) = sweep_plan.read_sweep(
        {"config": "demo", "seeds": [7], "grid": {"model.heads": [2]}}, tmp_path
    ).jobs
    assert t2t.load_config(job.config) == job.config and job.config.train.seed == 7


def test_table_2_trains_the_papers_presets_unchanged():
    jobs = sweep_plan.read_sweep(EXPERIMENTS / "paper/table2.yaml", Path("runs")).jobs
    presets = map(t2t.load_config, ["base", "big", "base-enfr", "big-enfr"])
    assert not any(map(differences, presets, (job.config for job in jobs))) and len(jobs) == 4


def test_the_rows_of_table_3_have_the_papers_parameters():
    """Its counts come out with 40,960 subwords, and that of big nearly with 37,000."""
    *rows, big = sweep_plan.read_sweep(EXPERIMENTS / "paper/table3.yaml", Path("runs")).rows
    assert len(rows) == 19
    for row in rows:
        if row.published.parameters:
            count = count_parameters(ModelSpec(row.jobs[0].config.model, 40_960))
            assert round(count, -6) == row.published.parameters, row.name
    assert count_parameters(ModelSpec(big.jobs[0].config.model, 37_000)) == 214_245_376
