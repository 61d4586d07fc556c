"""The steps that each variation of a sweep makes in a given time. Run it on a quiet machine.

python -m experiments.sweep_steps FILE --minutes 5

The variations take turns, so a machine whose speed wanders treats them all alike.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from t2t.backends import devices
from t2t.config.spec import ModelSpec
from t2t.data.splits import gather_for_training
from t2t.data.store import prepare
from t2t.runtime.console import muted
from t2t.tools import sweep_plan
from t2t.training import compiling, timing
from t2t.training.input_pipeline import make_data_loader
from t2t.training.plan import plan as plan_run
from t2t.training.trainer import TrainSetup

_ROUNDS, _STEPS = 12, 2


def timer(job: sweep_plan.Job) -> Callable[[], float]:
    """Each call makes a few updates, and gives the seconds of one."""
    run_plan = plan_run(job.config, plugin=job.plugin)
    config = run_plan.config
    mesh = devices.make_mesh(config.train.devices)
    data = prepare(config.data, gather_for_training(config.data))
    model_spec = replace(ModelSpec.of(config, data.tokenizer.size), plugin=run_plan.plugin)
    at_once = compiling.micro_batch_tokens(config, mesh)
    batches = make_data_loader(data.source, data.target, config.train, mesh, at_once)
    setup = TrainSetup(config, model_spec, mesh)
    train = timing.stepper(timing.compile_trainer(setup, batches, range(_STEPS)))

    def seconds() -> float:
        started = time.monotonic()
        train(range(_STEPS))
        return (time.monotonic() - started) / _STEPS

    seconds()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("names", nargs="*", help="Only these variations.")
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--plugin", type=Path, action="append", default=[])
    arguments = parser.parse_args()
    sweep = sweep_plan.read_sweep(arguments.file, Path("runs"), arguments.plugin)
    rows = [row for row in sweep.rows if row.jobs]
    with muted(True):
        timers = {
            row.name: timer(row.jobs[0])
            for row in rows
            if row.name in (arguments.names or [row.name])
        }
    rounds = [{name: seconds() for name, seconds in timers.items()} for _ in range(_ROUNDS)]
    for name in timers:
        each = statistics.median(one[name] for one in rounds)
        print(f"{name}: {each * 1000:.0f} ms a step, {60 * arguments.minutes / each:.0f} steps")


if __name__ == "__main__":
    main()
