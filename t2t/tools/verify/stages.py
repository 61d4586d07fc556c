"""The stages of `t2t verify`, each in a process of its own, and the report that they fill."""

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

from t2t.errors import UserError
from t2t.runtime.files import check_writable, write_bytes
from t2t.tools.verify.findings import Finding

STAGES = {  # In the order in which they run: the module, its function, and the arguments.
    "links": ("machine", "collective"),
    "numbers": ("gradients", "against_the_cpu"),
    "fast-paths": ("fast_paths", "against_the_plain_ones"),
    "resume": ("runs", "resume"),
    "demo": ("runs", "demo"),
    "base": ("runs", "base"),
    "train-base": ("speed", "training", "base"),
    "train-big": ("speed", "training", "big"),
    "decode-base": ("speed", "decoding", "base"),
    "decode-big": ("speed", "decoding", "big"),
    "peer-base": ("speed", "training_beside_pytorch", "base"),
    "peer-big": ("speed", "training_beside_pytorch", "big"),
}
_TITLE = "# t2t on this machine"
_END = "Time"  # The last finding of a stage that has run to its end.
_VERDICTS = {True: "ok", False: "FAILED", None: "measured"}


def verify(stages: Sequence[str], folder: Path, seconds: float) -> list[str]:
    """Run the stages, by default all, for at most `seconds` each. Returns those that failed.

    A stage that is run again replaces its earlier result in `folder`'s report.
    """
    if unknown := [stage for stage in stages if stage not in STAGES]:
        raise UserError(f"{unknown[0]} is not a stage. These are: {', '.join(STAGES)}.")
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
            write_bytes(report, _report(results).encode())
    return [stage for stage in stages if _verdict(_findings_in(results, stage)) != "passed"]


def run_in_this_process(stage: str, folder: Path) -> None:
    module, function, *arguments = STAGES[stage]
    try:
        _note(importlib.import_module("t2t.tools.verify.machine").describe_machine(), stage, folder)
        run = getattr(importlib.import_module(f"t2t.tools.verify.{module}"), function)
        for finding in run(*arguments):
            _note(finding, stage, folder)
    except Exception as error:
        if not isinstance(error, UserError):
            traceback.print_exc()
        cause = f"{type(error).__name__}: {error}"
        _note(Finding("The stage runs to its end", cause, False), stage, folder)


def _run_in_another_process(stage: str, folder: Path, seconds: float) -> None:
    (folder / f"{stage}.jsonl").write_text("")
    # -P keeps the working directory off the path, so the stage runs the same t2t as this process.
    command = [sys.executable, "-P", "-m", "t2t.tools.verify", stage, str(folder)]
    began, log, environment = time.monotonic(), folder / f"{stage}.log", _environment_for(stage)
    environment.setdefault("T2T_STEP_SECONDS", str(math.ceil(seconds / 3)))  # To name a hang.
    with (
        log.open("wb") as errors,
        subprocess.Popen(
            command, env=environment, stderr=errors, start_new_session=True
        ) as process,
    ):
        try:
            status = process.wait(seconds)
            fault = f"It ended with status {status}." if status else None
        except subprocess.TimeoutExpired:
            fault = f"It was stopped after {seconds:g} seconds. --seconds allows more."
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)  # With any compilers that it has started.
    if fault:
        fault += f" {log.name} ends with: {log.read_text(errors='replace')[-600:] or 'nothing'}"
        _note(Finding("The stage runs to its end", fault, False), stage, folder)
    else:
        _note(Finding(_END, f"{time.monotonic() - began:.0f} seconds"), stage, folder)


def _environment_for(stage: str) -> dict[str, str]:
    """The user's environment, so that a stage allocates memory just as training does."""
    environment = dict(os.environ)
    if stage.startswith(("peer-", "decode-")):  # As `t2t translate` does. It leaves PyTorch room.
        environment.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if (platforms := environment.get("JAX_PLATFORMS")) and "cpu" not in platforms:
        environment["JAX_PLATFORMS"] += ",cpu"  # The reference is computed there.
    root = str(Path(__file__).parents[3])
    if root not in sys.path[1:]:  # It is a checkout that pip has not installed.
        paths = root, environment.get("PYTHONPATH")
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    return environment


def _note(finding: Finding, stage: str, folder: Path) -> None:
    """Print and store a finding at once, so that a crash or a timeout loses none."""
    print(f"{_VERDICTS[finding.passed]}: {finding.claim}: {finding.measured}", flush=True)
    with (folder / f"{stage}.jsonl").open("a") as file:
        file.write(json.dumps(finding._asdict()) + "\n")


def _findings_in(folder: Path, stage: str) -> list[Finding]:
    file = folder / f"{stage}.jsonl"
    lines = file.read_text().splitlines() if file.exists() else []
    return [Finding(**json.loads(line)) for line in lines]


def _verdict(findings: list[Finding]) -> str:
    if any(finding.passed is False for finding in findings):
        return "FAILED"
    return "not run" if not findings else "passed" if findings[-1].claim == _END else "INTERRUPTED"


def _report(folder: Path) -> str:
    lines = [_TITLE, "", "All text is synthetic."]
    for stage in STAGES:
        findings = _findings_in(folder, stage)
        lines += ["", f"## {stage}: {_verdict(findings)}"]
        if findings:
            rows = [[_VERDICTS[each.passed], each.claim, each.measured] for each in findings]
            lines += _table([["", "what", "measured"], *rows])
        for finding in findings:
            if finding.table:
                lines += ["", f"### {finding.claim}", *_table(finding.table)]
    return "\n".join(lines) + "\n"


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    def cell(text: str) -> str:
        return " ".join(text.split()).replace("|", "\\|").replace("<", "\\<")

    header, *body = (f"| {' | '.join(map(cell, row))} |" for row in rows)
    return ["", header, "|---" * len(rows[0]) + "|", *body]
