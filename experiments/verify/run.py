"""`make verify`: ten minutes on a new accelerator that check t2t's numbers and measure its speed.

    python -m experiments.verify.run [STAGE ...] [--output DIR]

It downloads nothing, and all its text is synthetic. Each stage is a process of its own, with five
minutes at most, and one that fails does not stop the others. All go into one report, in which a
stage that is run again replaces its earlier result. On a CPU it is a rehearsal, with small sizes.
"""

import argparse
import importlib
import json
import os
import signal
import subprocess
import sys
import time
import traceback
from pathlib import Path
from typing import Any

from experiments.verify.findings import Finding

ROOT = Path(__file__).parents[2]
STAGES = {  # In the order in which they run: the module, its function, and the arguments.
    "numbers": ("gradients", "against_the_cpu"),
    "fast-paths": ("fast_paths", "against_the_plain_ones"),
    "resume": ("runs", "resume"),
    "demo": ("runs", "demo"),
    "base": ("runs", "base"),
    "train-base": ("speed", "training", "base"),
    "train-big": ("speed", "training", "big"),
    "decode-base": ("speed", "decoding", "base"),
    "decode-big": ("speed", "decoding", "big"),
}
_VERDICTS = {True: "ok", False: "FAILED", None: "measured"}


def run_here(stage: str, results: Path) -> None:
    """Append each finding as it is made, so that a crash or a timeout loses none."""
    module, function, *arguments = STAGES[stage]
    with results.open("a", buffering=1) as file:

        def note(finding: Finding) -> None:
            print(f"{_VERDICTS[finding.passed]}: {finding.claim}: {finding.measured}", flush=True)
            file.write(json.dumps(finding._asdict()) + "\n")

        try:
            from experiments.verify import machine

            note(machine.described())
            stages = importlib.import_module(f"experiments.verify.{module}")
            for finding in getattr(stages, function)(*arguments):
                note(finding)
        except Exception as error:
            traceback.print_exc()
            note(Finding("The stage runs to its end", f"{type(error).__name__}: {error}", False))


def run_apart(stage: str, folder: Path, seconds: float) -> None:
    results, began = folder / f"{stage}.jsonl", time.monotonic()
    results.write_text("")
    environment = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"} | dict(os.environ)  # For PyTorch.
    if "cpu" not in environment.get("JAX_PLATFORMS", "cpu") and environment["JAX_PLATFORMS"]:
        environment["JAX_PLATFORMS"] += ",cpu"  # The reference is computed there.
    command = [sys.executable, "-m", __spec__.name, stage, "--results", str(results)]
    with subprocess.Popen(command, cwd=ROOT, env=environment, start_new_session=True) as process:
        try:
            status = process.wait(seconds)
            fault = f"It ended with status {status}." if status else None
        except subprocess.TimeoutExpired:
            fault = f"It was stopped after {seconds:g} seconds."
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)  # With any compilers that it has started.
    last = Finding("Time", f"{time.monotonic() - began:.0f} seconds")
    if fault:
        last = Finding("The stage runs to its end", fault, False)
        print(f"FAILED: {fault}", flush=True)
    with results.open("a") as file:
        file.write(json.dumps(last._asdict()) + "\n")


def findings_in(folder: Path, stage: str) -> list[Finding]:
    file = folder / f"{stage}.jsonl"
    lines = file.read_text().splitlines() if file.exists() else []
    return [Finding(**json.loads(line)) for line in lines]


def has_passed(findings: list[Finding]) -> bool:
    return all(finding.passed is not False for finding in findings)


def report(folder: Path) -> str:
    def cell(text: Any) -> str:
        return " ".join(str(text).split()).replace("|", "\\|").replace("<", "\\<")

    lines = ["# t2t on this machine", "", "All text is synthetic."]
    for stage in STAGES:
        findings = findings_in(folder, stage)
        verdict = "not run" if not findings else "passed" if has_passed(findings) else "FAILED"
        lines += ["", f"## {stage}: {verdict}"]
        if findings:
            lines += ["", "| | what | measured |", "|---|---|---|"]
        for claim, measured, passed in findings:
            lines.append(f"| {_VERDICTS[passed]} | {cell(claim)} | {cell(measured)} |")
    return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=f"Of {', '.join(STAGES)}.")
    parser.add_argument("--output", type=Path, default=Path("runs/verify"), metavar="DIR")
    parser.add_argument("--seconds", type=float, default=300, help="The most for one stage.")
    parser.add_argument("--results", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := [stage for stage in arguments.stages if stage not in STAGES]:
        parser.error(f"{unknown[0]} is not a stage. These are: {', '.join(STAGES)}.")
    if not arguments.seconds > 0:
        parser.error("--seconds must be above 0.")
    if arguments.results and len(arguments.stages) == 1:
        run_here(arguments.stages[0], arguments.results)
        return

    for number in signal.SIGTERM, signal.SIGHUP:  # So that the stage under way is ended too.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    folder, stages = arguments.output.absolute(), arguments.stages or list(STAGES)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"Cannot write to {folder}: {error.strerror}. Choose another --output.")
    for stage in stages:
        print(f"\n== {stage}", flush=True)
        run_apart(stage, folder, arguments.seconds)
        (folder / "report.md").write_text(report(folder), "utf-8")
    failed = [stage for stage in stages if not has_passed(findings_in(folder, stage))]
    outcome = f"FAILED: {', '.join(failed)}." if failed else "Every stage passed."
    print(f"\n{outcome} The report is {folder / 'report.md'}.")
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    main()
