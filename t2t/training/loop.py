"""The training loop."""

import contextlib
import signal

from t2t import hardware, hosts
from t2t.console import notice, progress
from t2t.data.batches import Batches
from t2t.errors import Stopped, UserError
from t2t.runs import Run
from t2t.sizing.operations import flops_per_token
from t2t.sizing.parameters import Design
from t2t.training import best
from t2t.training.checkpoints import Checkpoints
from t2t.training.feed import feed
from t2t.training.metrics import NO_LOG, metrics_log
from t2t.training.monitor import Diverged, Monitor
from t2t.training.profiling import Profiler
from t2t.training.program import Program
from t2t.training.saving import Saver
from t2t.training.step import State
from t2t.training.stopping import StopRequests
from t2t.training.validation import Validation


def train(
    run: Run,
    program: Program,
    start: int,
    state: State,
    batches: Batches,
    validate: Validation | None,
    scores: best.Scores,
) -> None:
    """From `state`, which is that after step `start`, to `train.steps` or the end of patience."""
    config, mesh, settings = program.config, program.mesh, program.config.train
    steps, leads = range(start + 1, settings.steps + 1), hosts.is_leader()
    numbers = range(start, settings.steps)  # Of the batches, which count from 0.
    valid_every = settings.valid_every or settings.checkpoint_every
    peak, stop, step = hardware.peak_flops(mesh, program.blueprint.dtype), 0, start
    try:
        with (
            StopRequests(mesh) as requests,
            metrics_log(run, start) if leads else contextlib.nullcontext(NO_LOG) as log,
            Saver(Checkpoints(run.checkpoints), settings, log.secure) as saver,
            Profiler(run.profile if settings.profile and leads else None, steps) as profiler,
            progress("Training", settings.steps) as bar,
        ):
            profiler.after(start, state)
            monitor = Monitor(config, _flops_per_token(program, batches), peak, log, bar)
            for step, batch in enumerate(feed(batches, numbers, mesh), start + 1):
                state, results = program.update(state, batch, step)
                monitor.add(step, results)
                profiler.after(step, state)
                saver.check()
                stop = requests.poll()

                is_last = step == settings.steps
                validates = is_last or step % valid_every == 0
                competes = validates and settings.keep == "best"
                saves = stop or is_last or competes or step % settings.checkpoint_every == 0
                if saves or validates:
                    with monitor.pause() as metrics:
                        if validate and competes:  # The checkpoint holds its own score.
                            metrics |= validate(step, state.parameters)
                            scores = {**scores, step: metrics}
                        if saves:  # Otherwise first, as a preempted machine has only seconds left.
                            saver.save(step, state, metrics)
                        if validate and validates and not competes and not stop:
                            metrics |= validate(step, state.parameters)
                if stop or (competes and best.is_hopeless(scores, settings)):
                    break
            stop = stop or requests.poll()  # One may come in the last validation.
    except Diverged as error:
        raise _diverged(run, error.step) from None
    if stop:
        name = signal.Signals(stop).name
        notice(f"Stopped by {name}, with step {step:,} saved. Run the same command to go on.")
        raise Stopped(128 + stop)


def _flops_per_token(program: Program, batches: Batches) -> float:
    blueprint, stride = program.blueprint, max(1, len(batches.source) // 100_000)
    lengths = (
        side.offsets[1::stride] - side.offsets[:-1:stride]
        for side in (batches.source, batches.target)
    )
    flops = flops_per_token(
        Design.of(program.config, blueprint.vocab_size, blueprint.classes), *lengths
    )
    return flops * (2 if program.config.train.r_drop else 1)


def _diverged(run: Run, step: int) -> UserError:
    kept = hosts.from_leader(Checkpoints(run.checkpoints).resumable)
    what = f"The loss or its gradient stopped being finite at step {step:,}."
    change = "a lower train.lr_scale, more train.warmup_steps, or a train.clip_norm"
    if not kept:
        return UserError(
            f"{what} Nothing was saved, so there is nothing to --fork.\n"
            f"Start another run with {change}."
        )
    return UserError(
        f"{what} The checkpoint of step {kept[-1]:,} is kept, but resuming would diverge again.\n"
        f"Start a new run from an earlier one ({', '.join(map(str, kept))}) with {change}:\n"
        f"  t2t train {run.config_file} train.clip_norm=1 "
        f"--fork {run.folder}:{kept[0]} --run {run.folder}-fork"
    )
