"""`t2t verify`, which checks numerical results and measures speed on this machine's devices.

This file runs each stage in a process of its own, so that a crash or a hang stops no other stage,
and writes the report. It does not import JAX, which would take the devices from the stages.
"""

import importlib
import json
import math
import os
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from t2t.errors import UserError
from t2t.runtime.files import check_writable, write_bytes

# Maps each stage, in running order, to its module in this package, its function and any arguments.
STAGES = {
    "links": ("correctness", "check_all_reduce"),
    "numbers": ("correctness", "check_train_step"),
    "fast-paths": ("correctness", "check_fast_paths"),
    "resume": ("correctness", "check_resuming"),
    "demo": ("correctness", "check_demo"),
    "base": ("correctness", "check_start_of_base"),
    "train-base": ("speed", "time_training", "base"),
    "train-big": ("speed", "time_training", "big"),
    "decode-base": ("speed", "time_decoding", "base"),
    "decode-big": ("speed", "time_decoding", "big"),
    "peer-base": ("speed", "time_training_beside_pytorch", "base"),
    "peer-big": ("speed", "time_training_beside_pytorch", "big"),
}
_STAGE_PROGRAM = "import sys; from t2t.tools.verify import run_stage; run_stage(*sys.argv[1:])"
_TITLE = "# t2t on this machine"
_FINAL_CLAIM = "Time"  # The `claim` of the report line that marks a stage as completed.
_VERDICTS = {True: "ok", False: "FAILED", None: "measured"}


class Finding(NamedTuple):
    """One line of the report: a check that passed or failed, or a measurement."""

    claim: str
    measured: str
    passed: bool | None = None
    """None for a measurement, which can neither pass nor fail."""
    table: Sequence[Sequence[str]] = ()
    """An optional table of details for the report. Its first row is the header."""


def within(claim: str, error: float, tolerance: float) -> Finding:
    """Return a check result that passes if `error` is at most `tolerance`. NaN fails."""
    return Finding(claim, f"off by {error:.1e}, of {tolerance:g} allowed", bool(error <= tolerance))


def verify(stages: Sequence[str], folder: Path, seconds: float) -> list[str]:
    """Run `stages` (all if empty) for at most `seconds` each. Returns the failed stages' names.

    A stage that is run again replaces its earlier result in `folder`'s report.
    """
    if unknown := [stage for stage in stages if stage not in STAGES]:
        raise UserError(f"{unknown[0]} is not a stage. The stages are: {', '.join(STAGES)}.")
    check_writable(folder, "Choose another --output.")
    report, results = folder / "report.md", folder / "stages"
    if report.exists() and not report.read_bytes().startswith(_TITLE.encode()):
        raise UserError(f"{report} is not a report of t2t verify.\nChoose another --output.")
    results.mkdir(parents=True, exist_ok=True)
    stages = list(dict.fromkeys(stages or STAGES))
    for stage in stages:
        print(f"\n== {stage}", flush=True)
        try:
            _run_in_another_process(stage, results, seconds)
        finally:
            write_bytes(report, _render_report(results).encode())
    return [stage for stage in stages if _verdict(_read_findings(results, stage)) != "passed"]


def run_stage(stage: str, folder_name: str) -> None:
    """Run a stage of `t2t verify` here, appending its results to `<folder_name>/<stage>.jsonl`."""
    (module, function, *arguments), folder = STAGES[stage], Path(folder_name)
    try:
        from t2t.tools.verify.workloads import describe_machine

        _record(describe_machine(), stage, folder)
        run = getattr(importlib.import_module(f"t2t.tools.verify.{module}"), function)
        for finding in run(*arguments):
            _record(finding, stage, folder)
    except Exception as error:
        if not isinstance(error, UserError):
            traceback.print_exc()
        cause = f"{type(error).__name__}: {error}"
        _record(Finding("The stage runs to its end", cause, False), stage, folder)


def _run_in_another_process(stage: str, folder: Path, seconds: float) -> None:
    (folder / f"{stage}.jsonl").write_text("")
    # -P keeps the working directory off the path, so the stage runs the same t2t as this process.
    command = [sys.executable, "-P", "-c", _STAGE_PROGRAM, stage, str(folder)]
    began, log, environment = time.monotonic(), folder / f"{stage}.log", _environment_for(stage)
    # Let a train step time out well before the stage's own time limit, so that the stage can report
    # hung devices before it is killed.
    environment.setdefault("T2T_STEP_SECONDS", str(math.ceil(seconds / 3)))
    with (
        log.open("wb") as errors,
        subprocess.Popen(
            command, env=environment, stderr=errors, start_new_session=True
        ) as process,
    ):
        try:
            status = process.wait(seconds)
            fault = f"Its process ended with status {status}." if status else None
        except subprocess.TimeoutExpired:
            fault = f"It was stopped after {seconds:g} seconds. Raise --seconds to allow more."
        finally:
            if process.poll() is None:
                os.killpg(
                    process.pid, signal.SIGKILL
                )  # Killing the group also kills any compilers that the stage started.
    if fault:
        fault += f" {log.name} ends with: {log.read_text(errors='replace')[-600:] or 'nothing'}"
        _record(Finding("The stage runs to its end", fault, False), stage, folder)
    else:
        _record(Finding(_FINAL_CLAIM, f"{time.monotonic() - began:.0f} seconds"), stage, folder)


def _environment_for(stage: str) -> dict[str, str]:
    """Return a stage's environment. It copies the user's, so memory is allocated as in training."""
    environment = dict(os.environ)
    if stage.startswith(("peer-", "decode-")):
        # Allocate GPU memory on demand, as `t2t translate` does, which leaves some for PyTorch.
        environment.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if (platforms := environment.get("JAX_PLATFORMS")) and "cpu" not in platforms:
        environment["JAX_PLATFORMS"] += ",cpu"  # The reference results are computed on the CPU.
    root = str(Path(__file__).parents[3])
    # If t2t runs from a checkout that pip has not installed, tell the stage where to import it.
    if root not in sys.path[1:]:
        paths = root, environment.get("PYTHONPATH")
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    return environment


def _record(finding: Finding, stage: str, folder: Path) -> None:
    """Print `finding` and save it immediately, so that a crash or a timeout cannot lose it."""
    print(f"{_VERDICTS[finding.passed]}: {finding.claim}: {finding.measured}", flush=True)
    with (folder / f"{stage}.jsonl").open("a") as file:
        file.write(json.dumps(finding._asdict()) + "\n")


def _read_findings(folder: Path, stage: str) -> list[Finding]:
    file = folder / f"{stage}.jsonl"
    lines = file.read_text().splitlines() if file.exists() else []
    return [Finding(**json.loads(line)) for line in lines]


def _verdict(findings: list[Finding]) -> str:
    if any(finding.passed is False for finding in findings):
        return "FAILED"
    return (
        "not run"
        if not findings
        else "passed"
        if findings[-1].claim == _FINAL_CLAIM
        else "INTERRUPTED"
    )


def _render_report(folder: Path) -> str:
    lines = [_TITLE, "", "All text is synthetic."]
    for stage in STAGES:
        findings = _read_findings(folder, stage)
        lines += ["", f"## {stage}: {_verdict(findings)}"]
        if findings:
            rows = [[_VERDICTS[each.passed], each.claim, each.measured] for each in findings]
            lines += _render_table([["", "what", "measured"], *rows])
        for finding in findings:
            if finding.table:
                lines += ["", f"### {finding.claim}", *_render_table(finding.table)]
    return "\n".join(lines) + "\n"


def _render_table(rows: Sequence[Sequence[str]]) -> list[str]:
    def cell(text: str) -> str:
        return " ".join(text.split()).replace("|", "\\|").replace("<", "\\<")

    header, *body = (f"| {' | '.join(map(cell, row))} |" for row in rows)
    return ["", header, "|---" * len(rows[0]) + "|", *body]
