"""The training loop.

Preemption: SIGTERM, SIGHUP or Ctrl-C makes all hosts save and stop at the same step.
"""

import contextlib
import gc
import shlex
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from t2t.backends import devices, multihost, sharding, watchdog
from t2t.data.batches import DataLoader
from t2t.errors import Stopped, UserError
from t2t.runs import training_log
from t2t.runs.checkpoints import Checkpoints
from t2t.runs.run_folder import Run
from t2t.runs.training_log import Diverged, health_of, logged_losses
from t2t.runtime.console import notice, progress
from t2t.sizing.costs import flops_per_token
from t2t.training import hooks
from t2t.training.hooks import NO_LOG, AsyncCheckpointer, Callback, Monitor, Profiler, metrics_log
from t2t.training.input_pipeline import device_batches
from t2t.training.step import TrainState
from t2t.training.trainer import Trainer
from t2t.training.validation import Validation

_SWITCH_SECONDS = 1e-4


def train(
    run: Run,
    trainer: Trainer,
    start: int,
    state: TrainState,
    batches: DataLoader,
    validate: Validation | None,
    scores: training_log.MetricsByStep,
    callbacks: Sequence[Callback] = (),
) -> None:
    """Train from `state`, the state after step `start`, until `train.steps` or an early stop.

    `scores` holds the metrics of earlier validations, for early stopping. After a signal, this
    saves a checkpoint and raises `Stopped`.
    """
    mesh, settings = trainer.mesh, trainer.config.train
    steps, leads = range(start + 1, settings.steps + 1), multihost.is_leader()
    numbers = range(start, settings.steps)  # Batches count from 0, and steps from 1.
    valid_every = settings.valid_every or settings.checkpoint_every
    peak, stop, step = partial(devices.peak_flops, mesh, trainer.model_spec.dtype), 0, start
    health = health_of(multihost.broadcast(lambda: logged_losses(run, start)))
    try:
        with (
            _without_long_stalls(),
            PreemptionHandler(mesh) as requests,
            metrics_log(run, start, callbacks) if leads else contextlib.nullcontext(NO_LOG) as log,
            AsyncCheckpointer(Checkpoints(run.checkpoints), trainer, log.flush) as checkpointer,
            Profiler(run.profile if settings.profile and leads else None, steps) as profiler,
            progress("Training", settings.steps) as bar,
        ):
            profiler.after(start, state)
            flops = _flops_per_token(trainer, batches)
            rate = trainer.learning_rate if trainer.follows_schedule else None
            monitor = Monitor(settings, rate, flops, peak, log, health, bar)
            for step, batch in enumerate(device_batches(batches, numbers, mesh), start + 1):
                state, results = trainer.update(state, batch, step)
                stop = requests.poll()
                is_last = step == settings.steps
                is_scheduled = step % settings.checkpoint_every == 0
                validates = is_last or step % valid_every == 0
                competes = validates and settings.keep == "best"
                must_save = bool(stop) or is_last or competes
                monitor.add(step, results)
                profiler.after(step, state)
                checkpointer.check()
                if not (must_save or is_scheduled or validates):
                    continue

                with monitor.pause() as metrics:
                    if validate and competes:  # Validate first, to store the score with the save.
                        metrics |= validate(step, state.parameters)
                        scores = {**scores, step: metrics}
                    # Otherwise saving comes first, as a preempted machine has only seconds left.
                    if must_save or (is_scheduled and not checkpointer.should_skip(step)):
                        checkpointer.save(step, state, metrics, health.last_good_step)
                    if validate and not competes and not stop:
                        measure = validate if validates else validate.report_losses
                        metrics |= measure(step, state.parameters)
                if stop or (competes and hooks.should_stop(scores, settings)):
                    break
                if settings.stop_if_diverged:
                    health.check()
            stop = stop or requests.poll()  # A signal may come during the last validation.
        monitor.report()
        if settings.stop_if_diverged and settings.keep == "average" and not stop:
            health.check(has_ended=True)
    except Diverged as error:
        raise _diverged(run, error, trainer) from None
    if stop:
        name = signal.Signals(stop).name
        notice(f"Stopped by {name}, with step {step:,} saved. Run the same command to go on.")
        raise Stopped(128 + stop)


@contextlib.contextmanager
def _without_long_stalls() -> Iterator[None]:
    """Keep Python from holding up the thread that feeds the devices.

    By default, the thread that saves may delay each call to the devices by 5 ms, and the garbage
    collector takes a quarter of a second to look through the objects that compiling has left.
    """
    usual = sys.getswitchinterval()
    sys.setswitchinterval(min(usual, _SWITCH_SECONDS))
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
        sys.setswitchinterval(usual)


def _flops_per_token(trainer: Trainer, batches: DataLoader) -> float:
    model_spec, stride = trainer.model_spec, max(1, len(batches.source) // 100_000)
    lengths = (
        side.offsets[1::stride] - side.offsets[:-1:stride]
        for side in (batches.source, batches.target)
    )
    flops = flops_per_token(model_spec, *lengths)
    return flops * (2 if trainer.config.train.r_drop else 1)


def _diverged(run: Run, error: Diverged, trainer: Trainer) -> UserError:
    kept = multihost.broadcast(Checkpoints(run.checkpoints).resumable)
    change = "a lower train.lr_scale, more train.warmup_steps, or a train.clip_norm"
    if error.last_good_step is None:  # Trouble starts long before a loss is NaN.
        good, advice = kept, ""
        if trainer.fused_widths and not devices.is_cpu(trainer.mesh):
            advice = (
                "\nThe device's attention kernel may be at fault. To rule that out, first run the "
                "same command with train.fused_attention=false."
            )
    else:
        good = [step for step in kept if step <= error.last_good_step]
        advice = "\nTo go on with this run all the same, set train.stop_if_diverged=false."
    if not good:
        return UserError(
            f"{error.what} Nothing was saved before that, so there is nothing to --fork.\n"
            f"Start another run with {change}.{advice}"
        )
    start = good[0] if error.last_good_step is None else good[-1]
    command = ["t2t", "train", str(run.config_file), "train.clip_norm=1"]
    command += [f"train.lr_scale={run.config().train.lr_scale / 2:g}"]
    command += ["--fork", f"{run.folder}:{start}", "--run", f"{run.folder}-fork"]
    if plugin := trainer.model_spec.plugin:
        command += ["--plugin", str(plugin.path)]
    return UserError(
        f"{error.what} The checkpoint of step {good[-1]:,} is kept, but resuming would diverge "
        f"again.{advice}\nStart a new run from one of those kept ({', '.join(map(str, good))}) "
        f"with {change}:\n  {shlex.join(command)}"
    )


_SIGNALS = signal.SIGTERM, signal.SIGHUP, signal.SIGINT


class PreemptionHandler:
    def __init__(self, mesh: Mesh) -> None:
        self._mesh, self._heard = mesh, 0
        self._vote: Any = 0
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # No other gets signals.
            self._cleanup.enter_context(watchdog.watching_signals(_SIGNALS))
            for number in _SIGNALS:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):  # As under nohup.
                    self._cleanup.callback(signal.signal, number, signal.signal(number, self._hear))
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def poll(self) -> int:
        """The number of the signal that any host has received, or 0.

        Several hosts compare notes in a collective, whose result is read one step later.
        """
        if not self._mesh.is_multi_process:
            return self._heard
        local_votes = np.full(len(self._mesh.local_devices), self._heard, np.int32)
        votes = sharding.from_process_local(local_votes, self._mesh, sharding.BATCH_SHARDED)
        with watchdog.waiting_for_devices():
            earlier, self._vote = self._vote, _highest(votes)
            return int(earlier)

    def _hear(self, number: int, frame: object) -> None:
        if self._heard == number == signal.SIGINT:  # Twice: the user will not wait.
            raise KeyboardInterrupt
        self._heard = number


_highest = jax.jit(jnp.max)
