"""Running each job in its own process, so that a crash ends only that job and frees its devices."""

import multiprocessing
import signal
import sys
from types import FrameType
from typing import Any

from t2t.data.workers import end_with
from t2t.errors import Stopped, UserError
from t2t.sizing.parameters import count_parameters
from t2t.sweeps import results
from t2t.sweeps.plan import Job
from t2t.system.console import notice

_STOPS = signal.SIGTERM, signal.SIGHUP, signal.SIGINT


def run_here(job: Job) -> None:
    """Train or resume a job in this process, and score it."""
    from t2t.distributed import multihost
    from t2t.evaluation import evaluating
    from t2t.training import train

    metadata = train.train(job.config, job.run).metadata
    decode = [f"decode.{key}={'null' if v is None else v}" for key, v in job.config.decode]
    options = evaluating.Options(decode, output=job.scored_in, only_first=True)
    scores = evaluating.evaluate(job.run, job.split, options).scores
    if multihost.is_leader():
        model_spec = metadata.spec()
        results.record(job, scores, count_parameters(model_spec))


def run_apart(job: Job) -> bool:
    """Run a job in a child process, and return whether it succeeded.

    A signal lets the run save, and then ends the sweep.
    """
    spawn = multiprocessing.get_context("spawn")
    child = spawn.Process(target=_run_as_child, args=(job,))
    heard = []

    def pass_on(number: int, frame: FrameType | None) -> None:
        heard.append(number)
        child.terminate()

    child.start()
    listened = [number for number in _STOPS if signal.getsignal(number) != signal.SIG_IGN]
    handlers = {number: signal.signal(number, pass_on) for number in listened}
    child.join()
    for number, handler in handlers.items():
        signal.signal(number, handler)
    if heard:
        raise Stopped(128 + heard[0])
    if child.exitcode:
        notice(f"{job} failed, with status {child.exitcode}. The sweep goes on.")
    return not child.exitcode


def _run_as_child(job: Job) -> None:
    parent: Any = multiprocessing.parent_process()
    end_with(parent.pid)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent hears Ctrl-C too, and passes it on.
    try:
        run_here(job)
    except (UserError, OSError) as error:
        notice(f"Error: {error}")
        sys.exit(2)
