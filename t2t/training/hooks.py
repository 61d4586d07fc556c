"""What happens between updates: logging, saving, profiling, and stopping early.

`run.py` lists the hooks with their periods, and validation is in `validation.py`.
"""

import contextlib
import functools
import json
import math
import re
import shlex
import textwrap
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax

from t2t.backends import devices, multihost, sharding, watchdog
from t2t.config import TrainConfig
from t2t.errors import UserError
from t2t.runs.checkpoints import Checkpoints, delete_old_checkpoints
from t2t.runs.run_folder import Run
from t2t.runs.training_log import (
    Diverged,
    Health,
    MetricsByStep,
    best_step,
    lines_until,
    lowest_loss_step,
    perplexity,
)
from t2t.runtime.cloud import appendable
from t2t.runtime.console import duration, notice, notice_once, warn
from t2t.runtime.files import is_cloud, write_bytes
from t2t.runtime.process import without_module
from t2t.sizing.costs import flops_of_training
from t2t.training.loop import Step
from t2t.training.step import TrainState
from t2t.training.trainer import MOST_QUEUED, Trainer

with without_module("torch"):  # tensorboardX would import it, which takes over a second.
    from tensorboardX.event_file_writer import EventsWriter
    from tensorboardX.proto.event_pb2 import Event, SessionLog
    from tensorboardX.summary import scalar

Callback = Callable[[int, dict[str, float]], object]
"""A user's function, which is called with the step and the metrics of each logged line."""

_QUEUE_SECONDS = 0.2  # How many seconds of train steps to keep queued on the devices.
_PROGRESS_SECONDS = 0.2  # Between updates of the progress line.
_RECENT_STEPS = 100  # The progress line shows the mean loss of so many steps.
_RATES_AT_ONCE = 2**14
_USABLE_MEMORY = 0.9  # The share of a device's memory to count on. The rest is for fragmentation.
_SLOW_SECONDS = 5.0  # Skip a scheduled save if the previous save is still running after this long.
_CLOUD_TRIES, RETRY_SECONDS = 5, 30.0
_STEPS_BEFORE_PROFILE, _PROFILED_STEPS = 10, 5


class Log(NamedTuple):
    """Where a step's metrics go: `metrics.jsonl`, TensorBoard and the user's callbacks."""

    write: Callable[[int, Mapping[str, float]], None]
    flush: Callable[[], None]
    """Returns once everything written has reached the run folder, which may be in a bucket."""


@contextlib.contextmanager
def metrics_log(run: Run, start: int, callbacks: Sequence[Callback]) -> Iterator[Log]:
    """Open the logs of a run that continues after step `start`, dropping later steps' lines.

    Only the first host logs. The other hosts get a log that does nothing.
    """
    if not multihost.is_leader():
        yield Log(lambda step, metrics: None, lambda: None)
        return
    lines, reached = lines_until(run, start)
    if reached > start:
        notice(f"The run had reached step {reached:,}. Steps after {start:,} will be repeated.")
    checkpoints = Checkpoints(run.checkpoints)

    with appendable(run.folder) as (folder, flush), contextlib.ExitStack() as files:
        local = Run(folder)
        write_bytes(local.metrics_file, b"".join(lines.values()))
        local.tensorboard.mkdir(exist_ok=True)
        # Avoid SummaryWriter: a full disk would kill its writing thread, and training would hang.
        board = EventsWriter(str(local.tensorboard.absolute() / "events"))
        files.push(lambda *_: _close_quietly(board))
        board.write_event(Event(step=start + 1, session_log=SessionLog(status=SessionLog.START)))

        def write(step: int, metrics: Mapping[str, float]) -> None:
            try:
                with local.metrics_file.open("a") as file:
                    file.write(json.dumps({"step": step, **metrics}) + "\n")
                for name, value in metrics.items():
                    board.write_event(
                        Event(wall_time=time.time(), step=step, summary=scalar(name, value))
                    )
                board.flush()
            except OSError as error:
                raise _cannot_write(checkpoints, "the metrics", error) from error
            for callback in callbacks:
                callback(step, dict(metrics))

        # A step is saved before it is validated and logged. If the process ended in between, the
        # step's line is recovered from its checkpoint.
        if start and start not in lines and (saved := checkpoints.manifest(start)["metrics"]):
            write(start, saved)
        yield Log(write, flush)


def _close_quietly(board: EventsWriter) -> None:
    # Every write was flushed, so an error in closing has been reported already.
    with contextlib.suppress(OSError):
        board.close()


class Monitor:
    """Reads each step's results, logs their means and the speed, and detects a NaN loss.

    Results are read about a fifth of a second late, so that the devices never wait for the host.
    """

    def __init__(
        self, trainer: Trainer, log: Log, health: Health, show_progress: Callable[..., None]
    ) -> None:
        setup = trainer.setup
        self._train, self._log, self._health = setup.config.train, log, health
        self._show_progress = show_progress
        self._flops_per_token = _flops_per_token(trainer)
        self._peak_flops = functools.partial(devices.peak_flops, setup.mesh, setup.model_spec.dtype)
        self._top_speed, self._remeasurements = self._peak_flops() / self._flops_per_token, 3
        self._rate_at = _tabulate(setup.learning_rate) if setup.learning_rate else None
        self._unread: deque[tuple[int, dict[str, jax.Array]]] = deque()
        self._since_last_line: Counter[str] = Counter()
        self._totals: Counter[str] = Counter()
        self._recent: deque[tuple[float, float]] = deque(maxlen=_RECENT_STEPS)
        self._began = self._clock = self._shown = time.monotonic()

    def add(self, step: Step) -> None:
        """Queue the results of `step`, read older results, and log every `log_every` steps."""
        self._unread.append((step.number, step.results))
        steps, seconds = self._totals["steps"], self._totals["seconds"]
        queued = min(MOST_QUEUED, int(_QUEUE_SECONDS * steps / seconds)) if seconds else 0
        self._read_all_but(max(1, queued))

    def pause(self, step: Step) -> None:
        """Wait for `step` to finish, and put mean metrics into `step.metrics` for later hooks."""
        self._read_all_but(1)
        step.metrics |= self._take_means(self._read_oldest())

    def resume(self, step: Step) -> None:
        """Log `step.metrics`. The time since `pause` does not count as training time."""
        self._record(step.number, step.metrics)
        self._clock = time.monotonic()

    def report_speed(self) -> None:
        """Print the speed since the start, including the time spent on saving and validating."""
        if steps := self._totals["steps"]:
            seconds = time.monotonic() - self._began
            paused = 1 - self._totals["seconds"] / seconds
            notice(
                f"Made {steps:,.0f} steps in {duration(seconds)}: {self._speed_text(seconds)}. "
                f"That includes the {paused:.1%} of the time that went to saving and validating."
            )

    def _read_all_but(self, newest: int) -> None:
        while len(self._unread) > newest:
            if (step := self._read_oldest()) % self._train.log_every == 0:
                self._record(step, self._take_means(step))

    def _read_oldest(self) -> int:
        """Wait for the oldest unread step, add its results to the sums, and return its number."""
        step, on_device = self._unread.popleft()
        with watchdog.waiting_for_devices():
            results = {name: value.item() for name, value in jax.device_get(on_device).items()}
        if not all(map(math.isfinite, results.values())):
            raise Diverged(f"The loss or its gradient stopped being finite at step {step:,}.")
        now = time.monotonic()
        seconds, self._clock = now - self._clock, now
        for sums in self._since_last_line, self._totals:
            sums.update(results | {"steps": 1, "seconds": seconds})
        self._recent.append((results["loss"], results["tokens"]))
        if now - self._shown > _PROGRESS_SECONDS:
            self._shown, elapsed = now, now - self._began
            loss, tokens = map(sum, zip(*self._recent, strict=True))
            left = duration((self._train.steps - step) * elapsed / self._totals["steps"])
            speed = self._speed_text(elapsed)
            self._show_progress(step, f"loss {loss / tokens:.3f}, {speed}, {left} left")
        return step

    def _take_means(self, step: int) -> dict[str, float]:
        """Return the mean metrics of the steps since the last logged line, and reset the sums."""
        sums, self._since_last_line = self._since_last_line, Counter()
        speed = sums["tokens"] / sums["seconds"]
        return {
            "loss": sums["loss"] / sums["tokens"],
            "nll": sums["nll"] / sums["tokens"],
            "perplexity": perplexity(sums["nll"] / sums["tokens"]),
            "gradient_norm": sums["gradient_norm"] / sums["steps"],
            **({"learning_rate": self._rate_at(step)} if self._rate_at else {}),
            "target_tokens_per_second": speed,
            "mfu": self._mfu(speed),
            "seconds": sums["seconds"],
            "flops": sums["tokens"] * self._flops_per_token,
        }

    def _record(self, step: int, metrics: dict[str, float]) -> None:
        self._log.write(step, metrics)
        self._health.add(step, metrics)

    def _speed_text(self, seconds: float) -> str:
        speed = self._totals["tokens"] / seconds
        return f"{speed:,.0f} tokens/s, MFU {self._mfu(speed):.0%}"

    def _mfu(self, speed: float) -> float:
        """Return the model FLOPs utilization (MFU) of training at `speed` tokens a second.

        If training beats the devices' measured peak, the peak is measured again, up to three times.
        """
        if speed > self._top_speed and self._remeasurements:
            self._remeasurements -= 1
            self._top_speed = max(self._top_speed, self._peak_flops() / self._flops_per_token)
        return min(1.0, speed / self._top_speed)


def _flops_per_token(trainer: Trainer) -> float:
    """Estimate the FLOPs of training on one target token, from the lengths of sampled pairs."""
    setup, batches = trainer.setup, trainer.batches
    stride = max(1, len(batches.source) // 100_000)
    lengths = (
        side.offsets[1::stride] - side.offsets[:-1:stride]
        for side in (batches.source, batches.target)
    )
    return flops_of_training(setup.model_spec, setup.config, batches.most_tokens, *lengths)


def _tabulate(learning_rate: optax.Schedule) -> Callable[[int], float]:
    """Return a function that looks up a step's learning rate in a table computed in blocks.

    Computing each rate separately would have to wait behind the train steps queued on the device.
    """
    rates = jax.jit(jax.vmap(lambda updates_done: jnp.float32(learning_rate(updates_done))))

    @functools.lru_cache(maxsize=1)
    def rates_of(block: int) -> np.ndarray:
        return np.asarray(rates(block * _RATES_AT_ONCE + np.arange(_RATES_AT_ONCE)))

    return lambda step: float(rates_of((step - 1) // _RATES_AT_ONCE)[(step - 1) % _RATES_AT_ONCE])


class AsyncCheckpointer:
    """Saves checkpoints in a background thread, and deletes old ones.

    Training waits only while the state is copied: on the devices if they have room for a copy, and
    otherwise to host memory. The first host alone writes, so a save needs no barrier and cannot
    succeed on only some hosts. Leaving the context waits for the last save.
    """

    def __init__(self, run: Run, trainer: Trainer, log: Log, health: Health) -> None:
        self._checkpoints, self._log, self._health = Checkpoints(run.checkpoints), log, health
        self._setup, self._train = trainer.setup, trainer.setup.config.train
        self._writer = ThreadPoolExecutor(max_workers=1)
        self._pending: Future[None] | None = None
        self._pending_since = 0.0
        self._has_read_one_back = False
        # The hosts' shares of a sharded state are gathered in a collective, which all must join.
        self._needs_all_hosts = self._train.shard and self._setup.mesh.is_multi_process
        state_bytes = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(self._setup.shapes))
        free_bytes = _USABLE_MEMORY * devices.memory(self._setup.mesh) - trainer.bytes_needed
        self._copies_on_devices = state_bytes <= free_bytes and not self._needs_all_hosts

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._writer.shutdown()
        self.raise_if_failed()

    def save(self, step: Step) -> None:
        """Start to save the step's state and metrics, once any earlier save has finished."""
        if not multihost.is_leader() and not self._needs_all_hosts:
            return
        is_busy = self._pending and not self._pending.done()
        is_slow = is_busy and time.monotonic() - self._pending_since > _SLOW_SECONDS
        if is_slow and not self._is_indispensable(step):
            notice_once(
                "Writing a checkpoint takes longer than training up to the next one, so some are "
                "left out. Those that the finished model averages are all written."
            )
            return
        if self._pending:
            self._pending.result()
        # The state must be copied, because the next train step overwrites it.
        copy = (sharding.snapshot if self._copies_on_devices else sharding.to_host)(step.state)
        if multihost.is_leader():
            self._pending_since = time.monotonic()
            self._pending = self._writer.submit(
                self._write, step.number, [copy], dict(step.metrics), self._health.last_good_step
            )

    def raise_if_failed(self, step: Step | None = None) -> None:
        """Raise the error of a background save that has failed."""
        if self._pending and self._pending.done():
            self._pending.result()

    def _is_indispensable(self, step: Step) -> bool:
        """Return whether a checkpoint must be saved at `step`, however slow the disk is.

        It must if a signal stops the run there, if the finished model may be made from that
        checkpoint, or if all hosts have to gather the state together.
        """
        train = self._train
        is_averaged = step.number > train.steps - train.average_last * train.checkpoint_every
        may_be_best = "valid_loss" in step.metrics
        return bool(step.signal) or is_averaged or may_be_best or self._needs_all_hosts

    def _write(
        self, step: int, copies: list[TrainState], metrics: Mapping[str, float], good_step: int
    ) -> None:
        """Write a checkpoint, and delete old ones.

        `good_step` is the last step at which the run had not diverged. One checkpoint from that
        step or before is kept, so that a new run can fork from it.
        """
        # Popping drops the last reference, so the devices get their memory back before the write.
        state = self._setup.unstacked(jax.device_get(copies.pop()))
        tries = _CLOUD_TRIES if is_cloud(self._checkpoints.folder) else 1
        for tries_left in reversed(range(tries)):
            try:
                self._write_once(step, state, metrics)
                break
            except Exception as error:  # Orbax, TensorStore and gcsfs raise many types of error.
                with contextlib.suppress(Exception):
                    self._checkpoints.remove(step)
                if not tries_left:
                    what = f"the checkpoint of step {step:,}"
                    raise _cannot_write(self._checkpoints, what, error) from error
                warn(f"saving step {step:,} failed ({error!r}). Trying again.")
                time.sleep(RETRY_SECONDS)
        try:
            delete_old_checkpoints(self._checkpoints, self._train, good_step)
        except Exception as error:
            warn(f"old checkpoints could not be deleted, and stay until the next save ({error!r}).")

    def _write_once(self, step: int, state: TrainState, metrics: Mapping[str, float]) -> None:
        self._log.flush()
        self._checkpoints.save(step, state, step % self._train.checkpoint_every == 0, metrics)
        # Read the first checkpoint back, so that unreadable saves are noticed now and not days on.
        if not self._has_read_one_back:
            self._checkpoints.parameters(step, state.parameters)
            self._has_read_one_back = True


def _cannot_write(checkpoints: Checkpoints, what: str, error: Exception) -> UserError:
    if re.search("No space left|ENOSPC|quota exceeded", str(error)):
        cause, remedy = "the disk is full", "Free some disk space or move the run folder"
    else:
        cause, remedy = textwrap.shorten(repr(error), 300), "Remove the cause of that error"
    newest = 0
    with contextlib.suppress(Exception):  # The folder may be out of reach altogether.
        newest = max(checkpoints.steps(), default=0)
    return UserError(
        f"Cannot write {what} in {checkpoints.folder.parent}: {cause}.\n{remedy}, then run the "
        "same command to resume from the last complete "
        f"checkpoint{f': step {newest:,}' if newest else ''}."
    )


class Profiler(contextlib.ExitStack):
    """With `train.profile`, traces five steps into the run's `profile/`, after up to ten others."""

    def __init__(self, run: Run, train: TrainConfig, start: int, state: TrainState) -> None:
        """`state` is the train state after step `start`, from which training continues."""
        super().__init__()
        is_on = train.profile and multihost.is_leader()
        steps = range(start + 1, train.steps + 1) if is_on else range(0)
        self._folder = run.profile
        self._traced = steps[: _STEPS_BEFORE_PROFILE + _PROFILED_STEPS][-_PROFILED_STEPS:]
        if start + 1 in self._traced:
            self._begin(state)

    def begin_or_end(self, step: Step) -> None:
        """Start the trace just before the first traced step, and write it after the last."""
        if not self._traced:
            return
        if step.number + 1 == self._traced[0]:
            self._begin(step.state)
        elif step.number == self._traced[-1]:
            watchdog.block_until_ready(step.state)
            self.close()
            notice(f"Steps {self._traced[0]} to {step.number} are traced in {self._folder}.")

    def _begin(self, state: TrainState) -> None:
        watchdog.block_until_ready(state)
        local, _ = self.enter_context(appendable(self._folder))
        self.enter_context(trace(local))


def trace(folder: Path | str) -> contextlib.AbstractContextManager[object]:
    """Return a context manager that profiles device work into `folder`, for XProf or Perfetto."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0  # Python's own calls would bury the model's operations.
    return jax.profiler.trace(folder, profiler_options=options)


class EarlyStopping:
    """Stops a run after `train.patience` validations without a better score or a lower loss."""

    def __init__(self, train: TrainConfig, earlier_scores: MetricsByStep) -> None:
        """`earlier_scores` are past validations: at least the newest, best and lowest-loss ones."""
        self._train, self._scores = train, dict(earlier_scores)

    def check(self, step: Step) -> None:
        """Record the validation metrics of `step`, and stop the run if `train.patience` is up."""
        self._scores[step.number] = step.metrics
        step.stops_early = self.has_lost_patience

    @property
    def has_lost_patience(self) -> bool:
        train, scores = self._train, self._scores
        if train.patience is None:
            return False
        last_improvement = max(best_step(scores), lowest_loss_step(scores))
        steps_since = max(scores, default=0) - last_improvement
        return steps_since >= train.patience * (train.valid_every or train.checkpoint_every)


def check_divergence(health: Health, step: Step) -> None:
    """Raise `Diverged` if the losses stay far above their best, unless stopping early anyway."""
    if not step.stops_early:
        health.check()


@contextlib.contextmanager
def explaining_divergence(run: Run, trainer: Trainer) -> Iterator[None]:
    """Turn `Diverged` into a `UserError` with the command to fork from an earlier checkpoint."""
    try:
        yield
    except Diverged as error:
        raise UserError(_divergence_advice(run, trainer, error)) from None


def _divergence_advice(run: Run, trainer: Trainer, error: Diverged) -> str:
    kept = multihost.broadcast(Checkpoints(run.checkpoints).resumable)
    change = "a lower train.lr_scale, more train.warmup_steps, or a train.clip_norm"
    if error.last_good_step is None:
        good, advice = kept, ""
        if trainer.kernels.fused_widths and trainer.setup.backend.has_vendor_attention:
            advice = (
                "\nThe device's attention kernel may be at fault. To rule that out, first run the "
                "same command with train.fused_attention=false."
            )
    else:
        good = [step for step in kept if step <= error.last_good_step]
        advice = "\nTo go on with this run all the same, set train.stop_if_diverged=false."
    if not good:
        return (
            f"{error.what} Nothing was saved before that, so there is nothing to --fork.\n"
            f"Start another run with {change}.{advice}"
        )
    # Trouble starts long before a loss is NaN, so if no step is known to be good, suggest forking
    # from the oldest checkpoint.
    start = good[0] if error.last_good_step is None else good[-1]
    command = ["t2t", "train", str(run.config_file), "train.clip_norm=1"]
    command += [f"train.lr_scale={trainer.setup.config.train.lr_scale / 2:g}"]
    command += ["--fork", f"{run.folder}:{start}", "--run", f"{run.folder}-fork"]
    if plugin := trainer.setup.model_spec.plugin:
        command += ["--plugin", str(plugin.path)]
    return (
        f"{error.what} The checkpoint of step {good[-1]:,} is kept, but resuming would diverge "
        f"again.{advice}\nStart a new run from one of those kept ({', '.join(map(str, good))}) "
        f"with {change}:\n  {shlex.join(command)}"
    )
