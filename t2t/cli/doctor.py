"""The commands that examine a machine: `t2t doctor` and `t2t verify`."""

import signal
import sys
import textwrap
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from t2t.cli.arguments import Overrides

_TOPIC_WIDTH = 13


def doctor(
    config: Annotated[
        str | None, Argument(metavar="[CONFIG]", help="A preset's name, or a YAML file.")
    ] = None,
    overrides: Overrides = None,
    run: Annotated[
        str | None, Option(metavar="DIR", help="The run folder to check. [default: runs/<name>]")
    ] = None,
) -> None:
    """Show devices, versions and disk.

    With CONFIG, also say whether the data can be downloaded, whether the model fits in memory, and
    how long training takes.

    Example: t2t doctor big
    """
    from t2t.config.loading import load_config

    settings = load_config(config, *overrides or []) if config else None

    from t2t.backends import multihost
    from t2t.runs.run_folder import Run
    from t2t.runtime.files import locate
    from t2t.tools.doctor import diagnose

    folder = Run.of(settings, run) if settings else Run(locate(run)) if run else None
    with multihost.initialize():
        for topic, finding in diagnose(settings, folder):
            print(
                topic.ljust(_TOPIC_WIDTH) + textwrap.indent(finding, " " * _TOPIC_WIDTH).lstrip(),
                flush=True,
            )


def verify(
    stages: Annotated[
        list[str] | None,
        Argument(
            metavar="[STAGE]...",
            help="Any of links, numbers, fast-paths, resume, demo, base, and train-, decode- or "
            "peer- with base or big. [default: all]",
        ),
    ] = None,
    output: Annotated[Path, Option(metavar="DIR", help="The folder for the report.")] = Path(
        "runs/verify"
    ),
    seconds: Annotated[float, Option(min=0.01, help="The time limit of each stage.")] = 300,
) -> None:
    """Check the numbers and measure the speed on this machine's accelerator, in about ten minutes.

    It downloads nothing. On a CPU it is a rehearsal with small sizes. If a stage fails, the
    status is 1.

    Example: t2t verify numbers train-base
    """
    from t2t.tools.verify import verify as run_stages

    # Turn SIGTERM and SIGHUP into SystemExit, so that cleanup kills the running stage's subprocess.
    for number in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    failed = run_stages(stages or [], output.absolute(), seconds)
    outcome = f"FAILED: {', '.join(failed)}." if failed else "Every stage passed."
    print(f"\n{outcome} The report is {output / 'report.md'}.")
    raise Exit(1 if failed else 0)
