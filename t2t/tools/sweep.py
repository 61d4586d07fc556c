"""`t2t.sweep`: train and score named variations of a config, over several seeds.

Each job runs in a process of its own, so that a crash ends only that job and frees its devices.
`sweep_plan` reads the sweep's file, and `sweep_results` writes its tables.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

import t2t
from t2t.config.plugin import Plugin, PluginLike, named_plugins
from t2t.data.workers import end_with
from t2t.errors import Stopped, UserError
from t2t.runs.run_folder import RUNS
from t2t.runtime.console import notice
from t2t.runtime.files import locate
from t2t.tools import sweep_results
from t2t.tools.sweep_plan import Job, Sweep, check_corpora, read_sweep

_STOP_SIGNALS = signal.SIGTERM, signal.SIGHUP, signal.SIGINT
# The code that a child process runs. `multiprocessing` is avoided, because its children would run
# the caller's main script again.
_CHILD_PROGRAM = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    f"from {__name__} import _child_main; _child_main(*pickle.load(sys.stdin.buffer))"
)


@dataclass(frozen=True, repr=False)
class SweepTable:
    """A sweep's results, which print as its table.

    `rows` has a dictionary for each variation, with the columns of `table.csv` in `folder`. `jobs`
    has the jobs that were chosen, by their numbers, and `failed` the numbers of any that failed.
    """

    folder: Path
    rows: list[dict[str, Any]]
    markdown: str
    jobs: dict[int, Job]
    failed: list[int]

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
    """Train and score variations of a config, and write their table. Call it again to resume.

    Args:
        file: A sweep's YAML file, or a dictionary with its keys.
        output: The folder for the runs and the tables, by default `runs/<the file's name>`.
        only: The names of the variations to run, by default all.
        job: Run only the job with this number (from 1), in this process and not in a child.
        plugin: The plug-in that the variations may use, or a list of them.
        train: With `False`, only check the sweep, and write the table of what has finished.

    Returns:
        The table. A job that fails does not stop the others, and is listed in its `failed`.

    Example:
        >>> t2t.sweep({"config": "demo", "grid": {"train.lr_scale": [0.5, 1]}}, "runs/rates")
    """
    source = file if isinstance(file, Mapping) else locate(file)
    name = "sweep" if isinstance(source, Mapping) else source.stem
    plan = read_sweep(source, locate(output) if output else RUNS / name, named_plugins(plugin))
    chosen = _choose_jobs(plan, [only] if isinstance(only, str) else only, job)
    sweep_results.check_folder(plan.folder)
    waiting = {number: each for number, each in chosen.items() if train and each.state != "done"}
    check_corpora(each for each in waiting.values() if each.state == "waiting")
    if not job:
        sweep_results.import_figure()  # Report a missing extra before training, and not after it.
        plugged = [each for each in waiting.values() if each.plugin]
        # Test the plug-ins in a child process, so that this process holds no device the jobs need.
        if plugged and _call_in_child(_try_plugins, plugged):
            raise UserError("A plug-in of the sweep has the fault above. Nothing was trained.")
    failed = []
    for number, each in waiting.items():
        # An earlier job with identical settings may have just finished this job's run.
        if each.state == "done":
            continue
        notice(f"Job {number} of {len(plan.jobs)}: {each}")
        if job:
            _run_job(each)
        elif status := _run_job_in_child(each):
            notice(f"{each} failed, with status {status}. The sweep goes on.")
            failed.append(number)
        else:
            sweep_results.write_tables(plan)
    rows, markdown = sweep_results.write_tables(plan)
    if train:
        notice(f"table.md, table.csv and plot.png are in {plan.folder}.")
    if failed:
        lines = [f"  --job {number}: {chosen[number]}" for number in failed]
        notice("\n".join(["These jobs failed. Run the same command to retry them:", *lines]))
    return SweepTable(plan.folder, rows, markdown, chosen, failed)


def _choose_jobs(plan: Sweep, only: Sequence[str], job: int | None) -> dict[int, Job]:
    """Return the jobs that `only` or `job` select (by default all), keyed by number from 1."""
    jobs = dict(enumerate(plan.jobs, 1))
    names = dict.fromkeys(each.variation for each in jobs.values())
    if only and job is not None:
        raise UserError("Give either --only or --job.")
    if job is not None and job not in jobs:
        raise UserError(f"There is no job {job}. The jobs count from 1 to {len(jobs)}.")

    def rows_of(name: str) -> list[str]:
        """List the table rows of the variation `name`. A variation with a grid has several."""
        return [name] if name in names else [row for row in names if row.startswith(f"{name}, ")]

    if unknown := [name for name in only if not rows_of(name)]:
        raise UserError(f"There is no variation {unknown[0]!r}. Choose from: {'; '.join(names)}.")
    wanted = {row for name in only for row in rows_of(name)} or names
    return {n: each for n, each in jobs.items() if job in (n, None) and each.variation in wanted}


def _run_job(job: Job) -> None:
    """Train or resume a job in this process, and score it."""
    from t2t.backends import multihost
    from t2t.evaluation import evaluating
    from t2t.model.weights import parameter_count

    metadata = t2t.train(job.config, job.run, plugin=job.plugin).metadata
    decode = [{"decode": metadata.decode.model_dump()}]  # Training may have tuned `decode.alpha`.
    options = evaluating.Options(
        decode, plugin=metadata.plugin, output=job.scored_in, only_first=True
    )
    scores = evaluating.evaluate(job.run, job.split, options).scores
    if multihost.is_leader():
        sweep_results.write_result(job, scores, parameter_count(metadata.spec()))


def _run_job_in_child(job: Job) -> int:
    """Run a job in a new process, and return that process's exit status."""
    return _call_in_child(_run_job, job)


def _try_plugins(jobs: Sequence[Job]) -> None:
    """Check every job's plug-in settings, and try each plug-in on the model of one job."""
    from t2t.backends import devices
    from t2t.training.variants import plugins

    devices.local_mesh()
    loaded = {
        job.plugin: (job, Plugin.load(job.plugin, job.config.plugin)) for job in jobs if job.plugin
    }
    for job, plugin in loaded.values():
        plugins.check_plugin(job.config, plugin)


def _call_in_child(function: Callable[[Any], None], argument: object) -> int:
    """Call a function in a new process, and return that process's exit status.

    A stop signal is forwarded to the child so it can save a checkpoint. Then `Stopped` is raised.
    """
    child = subprocess.Popen([sys.executable, "-P", "-c", _CHILD_PROGRAM], stdin=subprocess.PIPE)
    received = []

    def pass_on(number: int, frame: FrameType | None) -> None:
        received.append(number)
        child.terminate()

    can_listen = threading.current_thread() is threading.main_thread()
    listened = [n for n in _STOP_SIGNALS if can_listen and signal.getsignal(n) != signal.SIG_IGN]
    handlers = {number: signal.signal(number, pass_on) for number in listened}
    child.communicate(pickle.dumps(sys.path) + pickle.dumps((os.getpid(), function, argument)))
    for number, handler in handlers.items():
        signal.signal(number, handler)
    if received:
        raise Stopped(128 + received[0])
    return child.returncode


def _child_main(parent: int, function: Callable[[Any], None], argument: object) -> None:
    """Call `function` in the child process of `_call_in_child`, and exit if `parent` dies."""
    end_with(parent)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent gets Ctrl-C too, and forwards it.
    try:
        function(argument)
    except (UserError, OSError) as error:
        notice(f"Error: {error}")
        sys.exit(2)
