"""Running each job in its own process, so that a crash ends only that job and frees its devices."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

from t2t.config.plugin import Plugin
from t2t.data.workers import end_with
from t2t.errors import Stopped, UserError
from t2t.runs.run_folder import Run
from t2t.runtime.console import notice
from t2t.tools.sweeps import results
from t2t.tools.sweeps.plan import Job

_STOPS = signal.SIGTERM, signal.SIGHUP, signal.SIGINT
# multiprocessing would run the caller's script again in each child.
_CHILD = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    f"import {__name__} as running; running.as_child(*pickle.load(sys.stdin.buffer))"
)


def run_here(job: Job) -> None:
    """Train or resume a job in this process, and score it."""
    from t2t.backends import multihost
    from t2t.evaluation import evaluating
    from t2t.model.weights import parameter_count
    from t2t.training import run

    metadata = run.train(job.config, Run(job.run), plugin=job.plugin).metadata
    decode = [{"decode": metadata.decode.model_dump()}]  # The run may have chosen its alpha.
    options = evaluating.Options(
        decode, plugin=metadata.plugin, output=job.scored_in, only_first=True
    )
    scores = evaluating.evaluate(job.run, job.split, options).scores
    if multihost.is_leader():
        results.record(job, scores, parameter_count(metadata.spec()))


def run_apart(job: Job) -> bool:
    """Run a job in a child process, and return whether it succeeded."""
    if status := _in_a_child(run_here, job):
        notice(f"{job} failed, with status {status}. The sweep goes on.")
    return not status


def check_plugins(jobs: Sequence[Job]) -> None:
    """Try the plug-ins before the first job, in a child, so that this process takes no device."""
    if (plugged := [job for job in jobs if job.plugin]) and _in_a_child(_try_plugins, plugged):
        raise UserError("A plug-in of the sweep is at fault, as told above. Nothing was trained.")


def as_child(parent: int, function: Callable[[Any], None], argument: object) -> None:
    end_with(parent)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent hears Ctrl-C too, and passes it on.
    try:
        function(argument)
    except (UserError, OSError) as error:
        notice(f"Error: {error}")
        sys.exit(2)


def _try_plugins(jobs: Sequence[Job]) -> None:
    """Check the settings of every job, and try each file on one job's model."""
    from t2t.backends import devices
    from t2t.training.variants import plugins

    devices.local_mesh()
    loaded = {
        job.plugin: (job, Plugin.load(job.plugin, job.config.plugin)) for job in jobs if job.plugin
    }
    for job, plugin in loaded.values():
        plugins.checked(job.config, plugin)


def _in_a_child(function: Callable[[Any], None], argument: object) -> int:
    """Call a function in a new process, and return its status.

    A signal lets a run save, and then ends the sweep.
    """
    child = subprocess.Popen([sys.executable, "-P", "-c", _CHILD], stdin=subprocess.PIPE)
    heard = []

    def pass_on(number: int, frame: FrameType | None) -> None:
        heard.append(number)
        child.terminate()

    can_listen = threading.current_thread() is threading.main_thread()
    listened = [n for n in _STOPS if can_listen and signal.getsignal(n) != signal.SIG_IGN]
    handlers = {number: signal.signal(number, pass_on) for number in listened}
    child.communicate(pickle.dumps(sys.path) + pickle.dumps((os.getpid(), function, argument)))
    for number, handler in handlers.items():
        signal.signal(number, handler)
    if heard:
        raise Stopped(128 + heard[0])
    return child.returncode
