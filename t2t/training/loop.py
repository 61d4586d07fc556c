"""The training loop: one update after another, with hooks between them.

The loop never waits for the step that it has just sent to the devices. Only a hook that saves or
validates does, so in between the devices always have work queued.
"""

import contextlib
import gc
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from t2t.backends import sharding, watchdog
from t2t.training.input_pipeline import device_batches
from t2t.training.step import TrainState
from t2t.training.trainer import Trainer

_THREAD_SWITCH_SECONDS = 1e-4
_STOP_SIGNALS = signal.SIGTERM, signal.SIGHUP, signal.SIGINT
_jitted_max = jax.jit(jnp.max)


@dataclass
class Step:
    """What the hooks are told about a step that has just been sent to the devices."""

    number: int
    state: TrainState
    results: dict[str, jax.Array]
    is_last: bool
    signal: int
    """The number of a signal that asks the run to stop after this step, or 0."""
    metrics: dict[str, float] = field(default_factory=dict)
    """This step's line of `metrics.jsonl`, which the hooks fill in."""
    stops_early: bool = False
    """A hook sets this to end training after this step."""


class Hook(NamedTuple):
    """An action run at each step that is a multiple of one of `periods`, and at the last step."""

    action: Callable[[Step], None]
    periods: Sequence[int]
    on_signal: Literal["run", "skip", "run if due"] = "run"
    """Whether the action runs at a step where a signal such as SIGTERM stops the run."""

    def is_due(self, step: Step) -> bool:
        if step.signal and self.on_signal != "run if due":
            return self.on_signal == "run"
        return step.is_last or any(step.number % period == 0 for period in self.periods)


def run_steps(
    trainer: Trainer,
    state: TrainState,
    start: int,
    hooks: Sequence[Hook],
    preemption: "PreemptionHandler",
) -> tuple[int, int]:
    """Train from `state`, the state after step `start`, until `train.steps` or until stopped.

    Returns the last step that was made, and the number of a signal such as SIGTERM that was
    received, or else 0.
    """
    last, mesh = trainer.setup.config.train.steps, trainer.setup.mesh
    batches = device_batches(trainer.batches, range(start, last), mesh)  # Batches count from 0.
    number, stop_signal = start, 0
    with _without_long_stalls():
        for number, batch in enumerate(batches, start + 1):
            state, results = trainer.update(state, batch, number)
            stop_signal = preemption.poll()
            step = Step(number, state, results, number == last, stop_signal)
            for hook in hooks:
                if hook.is_due(step):
                    hook.action(step)
            if stop_signal or step.stops_early:
                break
    return number, stop_signal or preemption.poll()  # A signal may come in the last validation.


@contextlib.contextmanager
def _without_long_stalls() -> Iterator[None]:
    """Keep Python from holding up the thread that feeds the devices.

    By default, the thread that saves may delay each call to the devices by 5 ms, and the garbage
    collector takes a quarter of a second to look through the objects that compiling has left.
    """
    usual = sys.getswitchinterval()
    sys.setswitchinterval(min(usual, _THREAD_SWITCH_SECONDS))
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
        sys.setswitchinterval(usual)


class PreemptionHandler:
    """Catches SIGTERM, SIGHUP and Ctrl-C, so that all hosts can save and stop at the same step."""

    def __init__(self, mesh: Mesh) -> None:
        self._mesh, self._received = mesh, 0
        self._vote: Any = 0
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # No other thread gets signals.
            self._cleanup.enter_context(watchdog.watching_signals(_STOP_SIGNALS))
            for number in _STOP_SIGNALS:
                # A signal that is ignored, as SIGHUP is under nohup, stays ignored.
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    previous = signal.signal(number, self._receive)
                    self._cleanup.callback(signal.signal, number, previous)
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def poll(self) -> int:
        """Return the number of a stop signal, such as SIGTERM, that any host has received, or 0.

        Several hosts share their signals in a collective. Its result is read one step later, so
        that the loop does not wait for the devices.
        """
        if not self._mesh.is_multi_process:
            return self._received
        local_votes = np.full(len(self._mesh.local_devices), self._received, np.int32)
        votes = sharding.from_process_local(local_votes, self._mesh, sharding.BATCH_SHARDED)
        with watchdog.waiting_for_devices():
            earlier, self._vote = self._vote, _jitted_max(votes)
            return int(earlier)

    def _receive(self, number: int, frame: object) -> None:
        if self._received == number == signal.SIGINT:  # A second Ctrl-C does not wait for a save.
            raise KeyboardInterrupt
        self._received = number
