from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import t2t
from t2t.cli.arguments import file_option


def sweep(
    file: Annotated[
        Path, Argument(metavar="FILE", help="A YAML file that names a config and its variations.")
    ],
    output: Annotated[
        str | None,
        Option(
            metavar="DIR",
            help="The folder for the runs and their tables. [default: runs/<FILE's name>]",
        ),
    ] = None,
    only: Annotated[
        list[str] | None, Option(metavar="NAME", help="Run only this variation. May be repeated.")
    ] = None,
    job: Annotated[
        int | None,
        Option(
            metavar="N",
            help="Run only the job with this number, counted from 1, as in a job array.",
        ),
    ] = None,
    plugins: Annotated[
        list[Path] | None,
        file_option("A plug-in that the variations may use. Repeat it for several.", "--plugin"),
    ] = None,
    list_jobs: Annotated[
        bool, Option("--list", help="Only check the sweep, list its jobs and write its tables.")
    ] = False,
) -> None:
    """Train and score variations of a config, and write their table. It resumes if run again.

    Example: t2t sweep experiments/paper/table3.yaml --only "A: 4 heads"
    """
    from t2t.runtime.console import visible
    from t2t.tools.sweeps.results import is_done

    table = t2t.sweep(file, output, only=only or (), job=job, plugin=plugins, train=not list_jobs)
    if list_jobs:
        for number, each in table.jobs.items():
            state = "done" if is_done(each) else "begun" if each.run.exists() else "waiting"
            print(number, state, visible(str(each)), each.run, sep="\t")
        return
    print(table.markdown, end="")
    if table.failed:
        raise Exit(1)
