"""Ending the process when its devices hang.

A thread that waits in a collective never returns to Python, so neither an exception nor a signal
handler can end the wait. Another thread watches the time, and ends the process on every host.
"""

import contextlib
import functools
import os
import selectors
import signal
import threading
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

import jax
from jaxtyping import PyTree

from t2t.backends import multihost
from t2t.runtime.process import seconds_from

_TICK_SECONDS = 0.25
# Default time limits of a step. With several hosts, a step may wait while the leader writes a
# checkpoint. On a CPU, a step of a large model can take hours.
_ONE_HOST_SECONDS, _SEVERAL_HOSTS_SECONDS, _CPU_SECONDS = 600, 3600, 86_400
_SHARE_AFTER_A_SIGNAL = 1 / 20  # After a signal to stop, the time limit shrinks to this share.


@dataclass(eq=False)
class _Wait:
    """A timed `with` block. `complaint_after(seconds)` returns an error message once it is late."""

    complaint_after: Callable[[float], str | None]
    seconds: float = 0


class _Watchdog:
    """A background thread that times every `_Wait` and records any signal to stop the process."""

    def __init__(self) -> None:
        self.waits: set[_Wait] = set()
        self.longest_wait = 0.0
        self.stop_signals: Collection[int] = ()
        self.stop_signal = 0
        self._signal_reader, self.signal_writer = os.pipe()
        os.set_blocking(self.signal_writer, False)
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        """End the process when a wait is overdue.

        Time is counted in ticks of this loop, so time in which the process is suspended is ignored.
        """
        signals = selectors.DefaultSelector()
        signals.register(self._signal_reader, selectors.EVENT_READ)
        while True:
            if signals.select(_TICK_SECONDS):
                if (number := os.read(self._signal_reader, 1)[0]) in self.stop_signals:
                    self.stop_signal = number
                continue
            for wait in self.waits.copy():
                wait.seconds += _TICK_SECONDS
                if complaint := wait.complaint_after(wait.seconds):
                    multihost.end_all(complaint, 128 + self.stop_signal if self.stop_signal else 2)


_only_watchdog, _starting = functools.cache(_Watchdog), threading.Lock()


def _watchdog() -> _Watchdog:
    with _starting:  # Two threads that call a cached function at once would each start one.
        return _only_watchdog()


@contextlib.contextmanager
def _watched(complaint_after: Callable[[float], str | None]) -> Iterator[_Wait]:
    _watchdog().waits.add(wait := _Wait(complaint_after))
    try:
        yield wait
    finally:
        _watchdog().waits.remove(wait)


def deadline(seconds: float, complaint: str) -> contextlib.AbstractContextManager[object]:
    """End the process on every host, with `complaint`, if the block takes longer than `seconds`."""
    return _watched(lambda waited: complaint if waited > seconds else None)


def step_seconds() -> int:
    """Return the time limit, in seconds, for one training or decoding step on the devices."""
    usual = _SEVERAL_HOSTS_SECONDS if multihost.count() > 1 else _ONE_HOST_SECONDS
    is_cpu = jax.default_backend() == "cpu"
    return seconds_from("T2T_STEP_SECONDS", _CPU_SECONDS if is_cpu else usual)


@contextlib.contextmanager
def waiting_for_devices() -> Iterator[None]:
    """Wrap a wait for one step on the devices, and end the process if the wait takes too long."""
    limit = step_seconds()
    watchdog = _watchdog()

    def complaint_after(waited: float) -> str | None:
        after_signal = max(_SHARE_AFTER_A_SIGNAL * limit, 3 * watchdog.longest_wait)
        if waited <= (min(limit, after_signal) if watchdog.stop_signal else limit):
            return None
        return (
            f"The devices have not finished a step in {waited:.0f} seconds, so they are taken to "
            "hang.\nRun the same command to resume any training from its checkpoint. On "
            "GPUs, NCCL_DEBUG=INFO shows the cause. If steps are that slow, raise T2T_STEP_SECONDS."
        )

    with _watched(complaint_after) as wait:
        yield
    watchdog.longest_wait = max(watchdog.longest_wait, wait.seconds)


def block_until_ready(arrays: PyTree) -> PyTree:
    """`jax.block_until_ready`, with the deadline of a step."""
    with waiting_for_devices():
        return jax.block_until_ready(arrays)


@contextlib.contextmanager
def watching_signals(signals: Collection[int]) -> Iterator[None]:
    """Forward `signals` to the watchdog thread, which sees them even if the main thread hangs."""
    watchdog = _watchdog()
    watchdog.stop_signals, earlier = signals, signal.set_wakeup_fd(watchdog.signal_writer)
    try:
        yield
    finally:
        signal.set_wakeup_fd(earlier)
        watchdog.stop_signals, watchdog.stop_signal = (), 0
