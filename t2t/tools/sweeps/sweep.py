"""`t2t.sweep`."""

import importlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from t2t.config.plugin import PluginLike, named_plugins
from t2t.errors import UserError
from t2t.runs.run_folder import RUNS
from t2t.runtime import outputs
from t2t.runtime.console import notice
from t2t.runtime.files import locate
from t2t.tools.sweeps import plan, running, table
from t2t.tools.sweeps.results import is_done
from t2t.tools.sweeps.summary import summarise

_RESULTS = "table.md", "table.csv", "plot.png"


@dataclass(frozen=True, repr=False)
class SweepTable:
    """A sweep's results, which print as its table.

    `rows` has a dictionary for each variation, with the columns of `table.csv` in `folder`. `jobs`
    has the jobs that were chosen, by their numbers, and `failed` the numbers of any that failed.
    """

    folder: Path
    rows: list[dict[str, Any]]
    markdown: str
    jobs: dict[int, plan.Job] = field(default_factory=dict)
    failed: list[int] = field(default_factory=list)

    def __repr__(self) -> str:
        return self.markdown

    _repr_markdown_ = __repr__


def sweep(
    file: str | os.PathLike[str] | Mapping[str, Any],
    output: str | os.PathLike[str] | None = None,
    *,
    only: Sequence[str] = (),
    job: int | None = None,
    plugin: PluginLike | Sequence[PluginLike] | None = None,
    train: bool = True,
) -> SweepTable:
    """Train and score variations of a config, and write their table. It resumes if called again.

    Args:
        file: A sweep's YAML file, or a dictionary with its keys.
        output: The folder for the runs and the tables, by default `runs/<the file's name>`.
        only: The names of the variations to run, by default all.
        job: The number of the one job to run, from 1. It runs in this process, and others do not.
        plugin: The plug-in that the variations may use, or a list of them.
        train: With `False`, only check the sweep, and write the table of what has finished.

    Returns:
        The table. A job that fails does not stop the others, and is listed in it.

    Example:
        >>> t2t.sweep({"config": "demo", "grid": {"train.lr_scale": [0.5, 1]}}, "runs/rates")
    """
    source = file if isinstance(file, Mapping) else locate(file)
    folder = (
        locate(output)
        if output
        else RUNS / ("sweep" if isinstance(source, Mapping) else source.stem)
    )
    whole = plan.read(source, folder, named_plugins(plugin))
    chosen = _choose(whole, [only] if isinstance(only, str) else only, job)
    outputs.check_folder(folder, _RESULTS, _has_tables)
    waiting = {number: each for number, each in chosen.items() if train and not is_done(each)}
    plan.check_corpora(waiting.values())
    if not job:
        importlib.import_module(
            "t2t.tools.sweeps.plot"
        )  # So that a missing extra shows before training.
        running.check_plugins(list(waiting.values()))
    failed = []
    for number, each in waiting.items():
        if is_done(each):  # It has the settings of an earlier job.
            continue
        notice(f"Job {number} of {len(whole.jobs)}: {each}")
        if job:
            running.run_here(each)
        elif running.run_apart(each):
            _write_tables(whole)
        else:
            failed.append(number)
    rows, markdown = _write_tables(whole)
    if train:
        notice(f"table.md, table.csv and plot.png are in {folder}.")
    if failed:
        lines = [f"  --job {number}: {chosen[number]}" for number in failed]
        notice("\n".join(["These failed, as told above. Run again to retry them:", *lines]))
    return SweepTable(folder, rows, markdown, chosen, failed)


def _choose(whole: plan.Sweep, only: Sequence[str], job: int | None) -> dict[int, plan.Job]:
    jobs = dict(enumerate(whole.jobs, 1))
    names = dict.fromkeys(each.variation for each in jobs.values())
    if only and job is not None:
        raise UserError("Give either --only or --job.")
    if job is not None and job not in jobs:
        raise UserError(f"There is no job {job}. They count from 1 to {len(jobs)}.")

    def rows_of(name: str) -> list[str]:
        """A variation with a grid stands for all its rows."""
        return [name] if name in names else [row for row in names if row.startswith(f"{name}, ")]

    if unknown := [name for name in only if not rows_of(name)]:
        raise UserError(f"There is no variation {unknown[0]!r}. These are: {'; '.join(names)}.")
    wanted = {row for name in only for row in rows_of(name)} or names
    return {n: each for n, each in jobs.items() if job in (n, None) and each.variation in wanted}


def _write_tables(whole: plan.Sweep) -> tuple[list[dict[str, Any]], str]:
    from t2t.tools.sweeps import plot

    summaries = summarise(whole)
    markdown = table.as_markdown(whole, summaries)
    contents = markdown.encode(), table.as_csv(summaries), plot.as_png(whole, summaries)
    outputs.write_in(whole.folder, dict(zip(_RESULTS, contents, strict=True)), _has_tables)
    return list(map(table.figures, summaries)), markdown


def _has_tables(folder: Path) -> bool:
    file = folder / "table.csv"
    return file.is_file() and file.read_bytes().startswith(b"variation,seeds,finished,")
