"""Collectives that hang or fail on one host, between its simulated devices."""

import os
import subprocess
import sys

import jax
import pytest

from t2t.runs.checkpoints import Checkpoints
from tests import toys


def hanging(moment, *arguments, **environment):
    command = [sys.executable, "-m", "tests.backends.hanging", moment, *map(str, arguments)]
    options = {"cwd": toys.ROOT, "env": os.environ | environment, "timeout": 200}
    return subprocess.run(command, capture_output=True, text=True, **options)


def test_devices_that_cannot_talk_end_the_command_before_any_download(empty_cache, tmp_path):
    arguments = "train", "base", "train.devices=2", "--run", tmp_path / "run"
    done = hanging("start", *arguments, T2T_JOIN_SECONDS="8")
    assert done.returncode == 2 and "cannot talk to each other" in done.stderr, done.stderr
    assert "NCCL_DEBUG=INFO" in done.stderr and "Traceback" not in done.stderr
    assert not empty_cache.exists() and not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("moment", "limit", "status"),
    [
        ("step", "10", 2),
        pytest.param("search", "10", 2, marks=pytest.mark.slow),
        pytest.param("step and signal", "300", 143, marks=pytest.mark.slow),
    ],
)
def test_a_collective_that_hangs_on_one_host_ends_the_run(run, config_file, moment, limit, status):
    """After a signal, the limit is a twentieth. The whole of it would exceed this test's."""
    arguments = "train", config_file, "train.steps=310", "--run", run
    done = hanging(moment, *arguments, T2T_STEP_SECONDS=limit)
    assert done.returncode == status and "taken to hang" in done.stderr, done.stderr
    assert Checkpoints(run / "checkpoints").resumable()[-1] == (310 if moment == "search" else 300)


@pytest.mark.parametrize("fault", ["simulated: NCCL error", "a wrong result"])
def test_a_collective_that_fails_or_errs_is_named(cli, monkeypatch, empty_cache, fault):
    def psum(values, axis_name):
        if "NCCL" in fault:
            raise jax.errors.JaxRuntimeError(fault)
        return values

    monkeypatch.setattr(jax.lax, "psum", psum)
    result = cli("train", "base")
    assert result.status == 2 and "cannot talk to each other" in result.err and fault in result.err
    assert not empty_cache.exists()
