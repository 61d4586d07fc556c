"""`make verify` must fail when it should. CI also rehearses all its stages."""

import subprocess
import sys

import pytest

from experiments.verify import gradients
from tests import toys


@pytest.mark.slow
@pytest.mark.optimized
def test_a_stage_that_fails_or_hangs_stops_no_other_and_all_reach_one_report(tmp_path, monkeypatch):
    def verify(*arguments):
        command = [sys.executable, "-m", "experiments.verify.run", "--output", tmp_path, *arguments]
        return subprocess.run(command, cwd=toys.ROOT, capture_output=True, text=True)

    assert verify("demo", "--seconds=0.01").returncode == 1
    monkeypatch.setenv("JAX_PLATFORMS", "no-such-device")
    done = verify("numbers", "resume")
    assert done.returncode == 1 and "FAILED: numbers, resume." in done.stdout
    report = (tmp_path / "report.md").read_text()
    assert "## demo: FAILED" in report and "stopped after 0.01 seconds" in report
    assert report.count("JAX cannot use this machine's accelerator") == 2
    assert "## train-base: not run" in report


@pytest.mark.slow
@pytest.mark.optimized
def test_the_numbers_stage_notices_a_fast_path_with_a_wrong_gradient(monkeypatch):
    monkeypatch.setattr("t2t.kernels.cpu_attention._by_key", lambda a, b: 0.9 * a.mT @ b)
    loss, together, worst, *_ = gradients.against_the_cpu()
    assert (loss.passed, together.passed, worst.passed) == (True, False, False)
