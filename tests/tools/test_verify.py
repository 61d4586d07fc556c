"""`t2t verify` must fail when it should. CI also rehearses all its stages."""

import subprocess
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

from t2t.tools.verify import correctness, speed
from tests import toys


@pytest.mark.slow
def test_a_stage_that_fails_or_hangs_stops_no_other_and_all_reach_one_report(tmp_path, monkeypatch):
    def verify(*arguments):
        command = [*toys.T2T, "verify", "--output", tmp_path, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert verify("demo", "--seconds=0.01").returncode == 1
    monkeypatch.setenv("JAX_PLATFORMS", "no-such-device")
    done = verify("numbers", "resume")
    assert done.returncode == 1 and "FAILED: numbers, resume." in done.stdout
    report = (tmp_path / "report.md").read_text()
    assert "## demo: FAILED" in report and "stopped after 0.01 seconds" in report
    assert report.count("JAX cannot use this machine's accelerator") == 2
    assert "## train-base: not run" in report


@pytest.mark.slow
def test_the_numbers_stage_notices_a_fast_path_with_a_wrong_gradient(monkeypatch):
    monkeypatch.setattr(
        "t2t.backends.attention_kernels._transposed_matmul", lambda a, b: 0.9 * a.mT @ b
    )
    loss, together, worst, *_ = correctness.check_train_step()
    assert (loss.passed, together.passed, worst.passed) == (True, False, False)


def test_an_interrupted_stage_has_not_passed_and_a_stranger_s_report_stays(cli, monkeypatch):
    def interrupted(stage, folder, seconds):
        (folder / f"{stage}.jsonl").write_text('{"claim": "Devices", "measured": "a card"}\n')
        raise SystemExit(143)

    monkeypatch.setattr("t2t.tools.verify._run_in_another_process", interrupted)
    assert cli("verify", "numbers", "--output", ".").status == 143
    assert "## numbers: INTERRUPTED" in Path("report.md").read_text()
    Path("report.md").write_text("mine")
    assert cli("verify", "--output", ".").status == 2 and Path("report.md").read_text() == "mine"


def test_a_real_profile_ranks_the_kernels_and_says_which_code_they_are_from():
    def layer(_, x):
        with jax.named_scope("wide_product"):
            return jnp.tanh(x @ x)

    work, x = jax.jit(lambda x: jax.lax.fori_loop(0, 3, layer, x)), jnp.ones((700, 700))
    work(x).block_until_ready()
    finding = speed.profile_kernels(lambda: [work(x).block_until_ready() for _ in "ab"], "it", 2)
    _, _, calls, _, _, shape, scope = finding.table[1]
    assert (calls, shape) == ("3", "f32[700,700]") and "wide_product" in scope
    assert not any(row[3].startswith("while") for row in finding.table)


def test_a_simulated_gpu_s_kernels_are_counted_once_and_for_one_device():
    def plane(name):
        return f"""planes {{ name: "{name}"
          lines {{ name: "Stream #13(Compute)"
            events {{ metadata_id: 1 duration_ps: 3000000 }}
            events {{ metadata_id: 2 duration_ps: 1000000
              stats {{ metadata_id: 1 str_value: "command_buffer_2" }} }}
          }}
          lines {{ name: "XLA Modules" events {{ metadata_id: 1 duration_ps: 4000000 }} }}
          event_metadata {{ key: 1 value {{ id: 1 name: "nvjet_gemm" }} }}
          event_metadata {{ key: 2 value {{ id: 2 name: "loop_fusion_3" }} }}
          stat_metadata {{ key: 1 value {{ id: 1 name: "hlo_op" }} }} }}"""

    data = jax.profiler.ProfileData.from_text_proto(plane("/device:GPU:0") + plane("/device:GPU:1"))
    finding = speed.summarize_profile(data, "it", 1, {("", "loop_fusion_3"): ("bf16[8]", "norm")})
    assert finding.table[1:] == [
        ["75.0%", "3", "1", "nvjet_gemm", "", "", ""],
        ["25.0%", "1", "1", "loop_fusion", "", "bf16[8]", "norm"],
    ]
    empty = jax.profiler.ProfileData.from_text_proto('planes { name: "/device:GPU:0" }')
    assert speed.summarize_profile(empty, "it", 1, {}).passed is False
