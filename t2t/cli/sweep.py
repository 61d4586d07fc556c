import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from t2t.errors import UserError

if TYPE_CHECKING:
    from t2t.sweeps.plan import Job, Sweep

_RESULTS = "table.md", "table.csv", "plot.png"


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
    list_jobs: Annotated[
        bool, Option("--list", help="Only check the sweep, list its jobs and write its tables.")
    ] = False,
) -> None:
    """Train and score variations of a config, and write their table. It resumes if run again.

    Example: t2t sweep experiments/paper/table3.yaml --only "A: 4 heads"
    """
    from t2t.checkpoint.run_folder import RUNS
    from t2t.sweeps import plan, running
    from t2t.sweeps.results import is_done
    from t2t.system import outputs
    from t2t.system.console import notice, visible
    from t2t.system.files import locate

    folder = locate(output) if output else RUNS / file.stem
    whole = plan.read(file, folder)
    chosen = _choose(whole, only, job)
    outputs.check_folder(folder, _RESULTS, _has_tables)
    if list_jobs:
        for number, each in chosen.items():
            state = "done" if is_done(each) else "begun" if each.run.exists() else "waiting"
            print(number, state, visible(str(each)), each.run, sep="\t")
        _write_tables(whole)
        return

    plan.check_corpora(each for each in chosen.values() if not is_done(each))
    if not job:
        importlib.import_module("t2t.sweeps.plot")  # So that a missing extra shows before training.
    failed = []
    for number, each in chosen.items():
        if is_done(each):
            continue
        notice(f"Job {number} of {len(whole.jobs)}: {each}")
        if job:
            running.run_here(each)
        elif running.run_apart(each):
            _write_tables(whole)
        else:
            failed.append(f"  --job {number}: {each}")
    print(_write_tables(whole), end="")
    notice(f"table.md, table.csv and plot.png are in {folder}.")
    if failed:
        notice("\n".join(["These failed, as told above. Run again to retry them:", *failed]))
        raise Exit(1)


def _choose(sweep: "Sweep", only: list[str] | None, job: int | None) -> dict[int, "Job"]:
    jobs = dict(enumerate(sweep.jobs, 1))
    names = dict.fromkeys(each.variation for each in jobs.values())
    if only and job is not None:
        raise UserError("Give either --only or --job.")
    if job is not None and job not in jobs:
        raise UserError(f"There is no job {job}. They count from 1 to {len(jobs)}.")
    if unknown := [name for name in only or () if name not in names]:
        raise UserError(f"There is no variation {unknown[0]!r}. These are: {'; '.join(names)}.")
    return {
        n: each
        for n, each in jobs.items()
        if job in (n, None) and each.variation in (only or names)
    }


def _write_tables(sweep: "Sweep") -> str:
    from t2t.sweeps import plot, table
    from t2t.sweeps.summary import summarise
    from t2t.system import outputs

    summaries = summarise(sweep)
    markdown = table.as_markdown(sweep, summaries)
    contents = markdown.encode(), table.as_csv(summaries), plot.as_png(sweep, summaries)
    outputs.write_in(sweep.folder, dict(zip(_RESULTS, contents, strict=True)), _has_tables)
    return markdown


def _has_tables(folder: Path) -> bool:
    table = folder / "table.csv"
    return table.is_file() and table.read_bytes().startswith(b"variation,seeds,finished,")
