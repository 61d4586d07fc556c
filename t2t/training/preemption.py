"""Preemption: SIGTERM, SIGHUP or Ctrl-C makes all hosts save and stop at the same step."""

import contextlib
import signal
import threading
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from t2t.backends import sharding, watchdog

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
