"""Coverage-guided fuzzing of each parser, with atheris (`pip install atheris`).

    python -m experiments.fuzzing.run [PARSER ...] [--seconds 300]

A parser may give a result or a `UserError`. Anything else, 2 GB of memory or 20 seconds for one
input is a finding, which is saved in the working directory.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from experiments.fuzzing.seeds import SEEDS

LIMITS = "-rss_limit_mb=2048", "-malloc_limit_mb=2048", "-timeout=20", "-max_len=8192"


def fuzz(name: str, seconds: int, folder: Path) -> None:
    """In this process, which libFuzzer ends."""
    import atheris

    with atheris.instrument_imports(include=["t2t"]):
        from experiments.fuzzing.parsers import PARSERS
        from t2t.errors import UserError
        from t2t.runtime.console import muted, notice_once

    def one(data: bytes) -> None:
        notice_once.cache_clear()
        try:
            with muted(True), tempfile.TemporaryDirectory(dir=folder) as scratch:
                os.environ["T2T_CACHE"] = f"{scratch}/.cache"
                PARSERS[name](data, Path(scratch))
        except UserError as error:
            str(error).encode(errors="backslashreplace")

    (inputs := folder / "inputs").mkdir()
    for number, seed in enumerate(SEEDS[name]):
        (inputs / str(number)).write_bytes(seed)
    options = f"-max_total_time={seconds}", f"-artifact_prefix={name}-", *LIMITS
    atheris.Setup([sys.argv[0], *options, str(inputs)], one)
    atheris.Fuzz()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parsers", nargs="*", help=f"Of {', '.join(SEEDS)}. By default all.")
    parser.add_argument("--seconds", type=int, default=300)
    parser.add_argument("--here", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.here:
        fuzz(arguments.parsers[0], arguments.seconds, arguments.here)
    print("| parser | inputs | edges covered | findings |\n|---|---|---|---|")
    failures = 0
    for name in arguments.parsers or SEEDS:
        with tempfile.TemporaryDirectory() as folder:
            options = name, f"--seconds={arguments.seconds}", f"--here={folder}"
            command = [sys.executable, "-m", "experiments.fuzzing.run", *options]
            done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        inputs, edges = (re.findall(r"#(\d+)\s.*? cov: (\d+)", done.stderr) or [(0, 0)])[-1]
        failures += bool(done.returncode)
        finding = "see below" if done.returncode else "none"
        print(f"| {name} | {int(inputs):,} | {edges} | {finding} |", flush=True)
        if done.returncode:
            print(done.stdout[-4000:], done.stderr[-500:], file=sys.stderr)
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
