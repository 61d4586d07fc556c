import signal
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option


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
    from t2t.tools.verify import stages as all_stages

    for number in signal.SIGTERM, signal.SIGHUP:  # So that the stage under way is ended too.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    failed = all_stages.verify(stages or [], output.absolute(), seconds)
    outcome = f"FAILED: {', '.join(failed)}." if failed else "Every stage passed."
    print(f"\n{outcome} The report is {output / 'report.md'}.")
    raise Exit(1 if failed else 0)
