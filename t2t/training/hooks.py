"""Writing the training metrics to `metrics.jsonl`, to TensorBoard, and to the user's callbacks.

Reading the train step's metrics: their means, the speed, and whether they are still finite.

Asynchronous checkpointing: a thread writes the state while training goes on.

`train.profile`: a trace of a few steps, for XProf, TensorBoard or Perfetto.

Early stopping: `train.patience` validations without a better score or a lower loss.
"""

import contextlib
import functools
import json
import math
import re
import textwrap
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import PyTree
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.summary import scalar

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
from t2t.training.step import TrainState
from t2t.training.trainer import MOST_QUEUED, Trainer

Callback = Callable[[int, dict[str, float]], object]


class Log(NamedTuple):
    write: Callable[[int, Mapping[str, float]], None]
    flush: Callable[[], None]
    """Returns once everything written has reached the run folder, which may be in a bucket."""


NO_LOG = Log(lambda step, metrics: None, lambda: None)


@contextlib.contextmanager
def metrics_log(run: Run, start: int, callbacks: Sequence[Callback]) -> Iterator[Log]:
    """Open the logs of a run that goes on after step `start`, and drop the lines of later steps."""
    lines, reached = lines_until(run, start)
    if reached > start:
        notice(f"The run had reached step {reached:,}. Steps after {start:,} will be repeated.")
    checkpoints = Checkpoints(run.checkpoints)

    with appendable(run.folder) as (folder, flush), contextlib.ExitStack() as files:
        local = Run(folder)
        write_bytes(local.metrics_file, b"".join(lines.values()))
        local.tensorboard.mkdir(exist_ok=True)
        # SummaryWriter writes in a thread, whose death on a full disk would hang training.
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
                raise cannot_write(checkpoints, "the metrics", error) from error
            for callback in callbacks:
                callback(step, dict(metrics))

        # A step is saved before it is validated and logged, so a kill may have come in between.
        if start and start not in lines and (saved := checkpoints.manifest(start).get("metrics")):
            write(start, saved)
        yield Log(write, flush)


def _close_quietly(board: EventsWriter) -> None:
    with contextlib.suppress(OSError):  # Every write was flushed, and has reported this already.
        board.close()


_RECENT_STEPS = 100
_QUEUE_SECONDS = 0.2
_RATES_AT_ONCE = 2**14
_SECONDS_BETWEEN_UPDATES = 0.2  # Of the progress line.


def _in_blocks(learning_rate: optax.Schedule) -> Callable[[int], float]:
    """Each step's rate. One call for each step would wait behind the queued train steps."""
    rates = jax.jit(jax.vmap(lambda updates_done: jnp.float32(learning_rate(updates_done))))

    @functools.lru_cache(maxsize=1)
    def rates_of(block: int) -> np.ndarray:
        return np.asarray(rates(block * _RATES_AT_ONCE + np.arange(_RATES_AT_ONCE)))

    return lambda step: float(rates_of((step - 1) // _RATES_AT_ONCE)[(step - 1) % _RATES_AT_ONCE])


class Monitor:
    """Reads and logs each step's metrics late, so that the devices never wait for the host.

    About a fifth of a second of steps stays queued. `flops` is the FLOPs per target token, and
    `peak()` returns the devices' peak FLOP/s.
    """

    def __init__(
        self,
        train: TrainConfig,
        learning_rate: optax.Schedule | None,
        flops: float,
        peak: Callable[[], float],
        log: Log,
        health: Health,
        show: Callable[..., None],
    ) -> None:
        self._train, self._log, self._health, self._show = train, log, health, show
        self._flops, self._peak, self._top_speed = flops, peak, peak() / flops
        self._remeasurements = 3
        self._rate_at = _in_blocks(learning_rate) if learning_rate else None
        self._unread: deque[tuple[int, dict[str, jax.Array]]] = deque()
        self._sums: Counter[str] = Counter()
        self._totals: Counter[str] = Counter()
        self._recent: deque[tuple[float, float]] = deque(maxlen=_RECENT_STEPS)
        self._began = self._clock = self._shown = time.monotonic()

    def add(self, step: int, results: dict[str, Any]) -> None:
        self._unread.append((step, results))
        steps, seconds = self._totals["steps"], self._totals["seconds"]
        queue = min(MOST_QUEUED, int(_QUEUE_SECONDS * steps / seconds)) if seconds else 0
        self._log_all_but(max(1, queue))

    def _log_all_but(self, newest: int) -> None:
        while len(self._unread) > newest:
            if (step := self._read()) % self._train.log_every == 0:
                self._record(step, self._means(step))

    @contextmanager
    def pause(self) -> Iterator[dict[str, float]]:
        """Wait for the last step, and yield its metrics, to which the caller may add.

        The time spent inside does not count as training time.
        """
        self._log_all_but(1)
        step = self._read()
        metrics = self._means(step)
        try:
            yield metrics
        finally:
            self._record(step, metrics)
        self._clock = time.monotonic()

    def report(self) -> None:
        """Print the speed since the start, including the time spent on saving and validating."""
        if steps := self._totals["steps"]:
            seconds = time.monotonic() - self._began
            paused = 1 - self._totals["seconds"] / seconds
            notice(
                f"Made {steps:,.0f} steps in {duration(seconds)}: {self._speed(seconds)}. "
                f"That includes the {paused:.1%} of the time that went to saving and validating."
            )

    def _record(self, step: int, metrics: dict[str, float]) -> None:
        self._log.write(step, metrics)
        self._health.add(step, metrics)

    def _speed(self, seconds: float) -> str:
        speed = self._totals["tokens"] / seconds
        return f"{speed:,.0f} tokens/s, MFU {self._mfu(speed):.0%}"

    def _mfu(self, speed: float) -> float:
        """Model FLOPs utilization.

        A speed above the peak means that the peak must be measured again.
        """
        if speed > self._top_speed and self._remeasurements:
            self._remeasurements -= 1
            self._top_speed = max(self._top_speed, self._peak() / self._flops)
        return min(1.0, speed / self._top_speed)

    def _means(self, step: int) -> dict[str, float]:
        sums, self._sums = self._sums, Counter()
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
            "flops": sums["tokens"] * self._flops,
        }

    def _read(self) -> int:
        """Wait for the oldest unread step, add up its metrics, and return its number."""
        step, on_device = self._unread.popleft()
        with watchdog.waiting_for_devices():
            results = {name: value.item() for name, value in jax.device_get(on_device).items()}
        if not all(map(math.isfinite, results.values())):
            raise Diverged(f"The loss or its gradient stopped being finite at step {step:,}.")
        now = time.monotonic()
        seconds, self._clock = now - self._clock, now
        for sums in self._sums, self._totals:
            sums.update(results | {"steps": 1, "seconds": seconds})
        self._recent.append((results["loss"], results["tokens"]))
        if now - self._shown > _SECONDS_BETWEEN_UPDATES:
            self._shown, elapsed = now, now - self._began
            loss, tokens = map(sum, zip(*self._recent, strict=True))
            left = duration((self._train.steps - step) * elapsed / self._totals["steps"])
            self._show(step, f"loss {loss / tokens:.3f}, {self._speed(elapsed)}, {left} left")
        return step


_USABLE = 0.9  # The share of a device's memory to count on. The rest is for fragmentation.
_SLOW_SECONDS = 5.0  # The loop waits for a save that began less than this long ago.
_CLOUD_TRIES, RETRY_SECONDS = 5, 30.0


class AsyncCheckpointer:
    """Training waits only for a copy of the state on the devices, if they have room for one.

    Another thread fetches that copy to host memory, writes it, and removes old checkpoints.
    """

    def __init__(
        self, checkpoints: Checkpoints, trainer: Trainer, flush_log: Callable[[], None]
    ) -> None:
        self._checkpoints, self._flush_log = checkpoints, flush_log
        self._trainer, self._train = trainer, trainer.config.train
        self._writer = ThreadPoolExecutor(max_workers=1)
        self._pending: Future[None] | None = None
        self._began = 0.0
        self._is_proven = False
        # The hosts' shares of a sharded state are gathered in a collective, which all must join.
        self._needs_all_hosts = self._train.shard and trainer.mesh.is_multi_process
        state_bytes = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(trainer.shapes))
        free_bytes = _USABLE * devices.memory(trainer.mesh) - trainer.bytes_needed
        self._has_room = state_bytes <= free_bytes

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._writer.shutdown()
        self.check()

    def save(
        self, step: int, state: TrainState, metrics: Mapping[str, float], good_step: int
    ) -> None:
        """Start to save `state` in the background, once any earlier save has finished.

        `good_step` is the last step at which the run had not diverged. When old checkpoints are
        removed, one from that step or before is kept, so that a new run can fork from it.
        """
        if not multihost.is_leader() and not self._needs_all_hosts:
            return
        if self._pending:
            self._pending.result()
        on_devices = self._has_room and not self._needs_all_hosts
        # The next step overwrites `state`.
        copy = sharding.snapshot(state) if on_devices else sharding.to_host(state)
        if multihost.is_leader():
            self._began = time.monotonic()
            self._pending = self._writer.submit(self._write, step, [copy], dict(metrics), good_step)

    def should_skip(self, step: int) -> bool:
        """Whether to leave out a scheduled save, because the disk is slower than training.

        The checkpoints that the finished model averages are always waited for.
        """
        train = self._train
        is_averaged = step > train.steps - train.average_last * train.checkpoint_every
        is_busy = self._pending is not None and not self._pending.done()
        is_slow = is_busy and time.monotonic() - self._began > _SLOW_SECONDS
        if not is_slow or is_averaged or self._needs_all_hosts:
            return False
        notice_once(
            "Writing a checkpoint takes longer than training up to the next one, so some are left "
            "out. Those that the finished model averages are all written."
        )
        return True

    def check(self) -> None:
        """Raise the error of a save that has failed."""
        if self._pending and self._pending.done():
            self._pending.result()

    def _write(
        self, step: int, copies: list[TrainState], metrics: Mapping[str, float], good_step: int
    ) -> None:
        # Popping drops the last reference, so the devices get their memory back before the write.
        state = self._trainer.unstacked(jax.device_get(copies.pop()))
        tries = _CLOUD_TRIES if is_cloud(self._checkpoints.folder) else 1
        for tries_left in reversed(range(tries)):
            try:
                self._try(step, state, metrics)
                break
            except Exception as error:  # Orbax, TensorStore and gcsfs raise all kinds.
                with contextlib.suppress(Exception):
                    self._checkpoints.remove(step)
                if not tries_left:
                    what = f"the checkpoint of step {step:,}"
                    raise cannot_write(self._checkpoints, what, error) from error
                warn(f"saving step {step:,} failed ({error!r}). Trying again.")
                time.sleep(RETRY_SECONDS)
        try:
            delete_old_checkpoints(self._checkpoints, self._train, good_step)
        except Exception as error:
            warn(f"old checkpoints stay until the next save ({error!r}).")

    def _try(self, step: int, state: TrainState, metrics: Mapping[str, float]) -> None:
        self._flush_log()
        self._checkpoints.save(step, state, step % self._train.checkpoint_every == 0, metrics)
        if not self._is_proven:  # Better to learn now than in three days that none can be read.
            self._checkpoints.parameters(step, state.parameters)
            self._is_proven = True


def cannot_write(checkpoints: Checkpoints, what: str, error: Exception) -> UserError:
    if re.search("No space left|ENOSPC|quota exceeded", str(error)):
        cause, remedy = "the disk is full", "Free some space, or move the run folder,"
    else:
        cause, remedy = textwrap.shorten(repr(error), 300), "Mend that"
    whole = 0
    with contextlib.suppress(Exception):  # The folder may be out of reach altogether.
        whole = max(checkpoints.steps(), default=0)
    return UserError(
        f"Cannot write {what} in {checkpoints.folder.parent}: {cause}.\n{remedy} and run the same "
        f"command. It goes on from the last whole checkpoint{f': step {whole:,}' if whole else ''}."
    )


_SKIPPED, _TRACED = 10, 5


def trace(folder: Path | str) -> contextlib.AbstractContextManager[object]:
    """A context whose work on the devices is profiled into `folder`."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0  # Python's own calls would bury the model's operations.
    return jax.profiler.trace(folder, profiler_options=options)


class Profiler(contextlib.ExitStack):
    """Traces five of `steps` into `folder`, after skipping up to ten.

    Without a folder it does nothing.
    """

    def __init__(self, folder: Path | None, steps: range) -> None:
        super().__init__()
        self._folder = folder
        self._traced = steps[: _SKIPPED + _TRACED][-_TRACED:]

    def after(self, step: int, state: PyTree) -> None:
        if not self._folder or not self._traced:
            return
        if step + 1 == self._traced[0]:
            watchdog.block_until_ready(state)
            local, _ = self.enter_context(appendable(self._folder))
            self.enter_context(trace(local))
        elif step == self._traced[-1]:
            watchdog.block_until_ready(state)
            self.close()
            notice(f"Steps {self._traced[0]} to {step} are traced in {self._folder}.")


def should_stop(scores: MetricsByStep, train: TrainConfig) -> bool:
    """Whether the run has gone `train.patience` validations without improving.

    This needs only the newest step and the two best, which the kept checkpoints include.
    """
    last_improvement = max(best_step(scores), lowest_loss_step(scores))
    steps_since = max(scores, default=0) - last_improvement
    every = train.valid_every or train.checkpoint_every
    return train.patience is not None and steps_since >= train.patience * every
