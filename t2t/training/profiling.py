"""`train.profile`: a trace of a few steps, for XProf, TensorBoard or Perfetto."""

import contextlib
from pathlib import Path

import jax
from jaxtyping import PyTree

from t2t.backends import watchdog
from t2t.runtime.cloud import appendable
from t2t.runtime.console import notice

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
