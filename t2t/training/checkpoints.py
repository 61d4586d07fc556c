"""Checkpoints: saving, restoring, keeping, and averaging (section 6.1)."""

import contextlib
import os
import shutil
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

os.environ.setdefault("EPATH_USE_TF", "0")  # Or Orbax imports TensorFlow, where it is installed.

import jax
import numpy as np
import optax
import orbax.checkpoint as ocp

from t2t.blueprint import Parameters
from t2t.config import FORMAT_VERSION
from t2t.errors import UserError
from t2t.files import MANIFEST, read_json, write_json
from t2t.training.step import State

RESUMABLE = 2  # The newest checkpoints keep Adam's state, which is twice the size of the model.
_MOMENTS = "mu", "nu"
_ITEMS = "parameters", "optimizer"


class Checkpoints:
    """A folder for each step, with an Orbax item for each part. Its manifest makes it whole."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()  # As Orbax demands.

    def steps(self) -> list[int]:
        names = (path.parent.name for path in self._folder.glob(f"*/{MANIFEST}"))
        return sorted(int(name) for name in names if name.isdecimal() and name == str(int(name)))

    def save(self, step: int, state: State, scheduled: bool) -> None:
        folder = self._folder / str(step)
        shutil.rmtree(folder, ignore_errors=True)  # What a killed save of this step left.
        moments = {name: optax.tree.get(state.optimizer, name) for name in _MOMENTS}
        with ocp.PyTreeCheckpointer() as checkpointer:
            for item, tree in zip(_ITEMS, (state.parameters, moments), strict=True):
                checkpointer.save(folder / item, tree)
        manifest = {"format_version": FORMAT_VERSION, "step": step, "scheduled": scheduled}
        write_json(folder / MANIFEST, manifest | {"items": _ITEMS})

    def restore(self, step: int, like: State) -> State:
        """The state after `step`, in host memory, so that any number of devices can take it."""
        parameters = self._read(step, "parameters", like.parameters)
        moments = self._read(step, "optimizer", dict.fromkeys(_MOMENTS, like.parameters))
        optimizer = optax.tree.set(like.optimizer, count=np.int32(step), **moments)
        return State(parameters, optimizer)

    def last(self, count: int) -> list[int]:
        """The newest checkpoint and the scheduled ones before it, `count` at most."""
        steps = self.steps()
        scheduled = [step for step in steps[:-1] if self._manifest(step)["scheduled"]]
        return (scheduled + steps[-1:])[-count:]

    def average(self, steps: Sequence[int], like: Parameters) -> Parameters:
        """A running mean, with one checkpoint in memory beside it."""
        mean = {name: np.zeros(tensor.shape, np.float32) for name, tensor in like.items()}
        for count, step in enumerate(steps, 1):
            for name, tensor in self._read(step, "parameters", like).items():
                mean[name] += (tensor - mean[name]) / count
        return mean

    def prune(self, average_last: int) -> None:
        """Keep the newest whole, and the parameters of those that averaging may need."""
        steps = self.steps()
        scheduled = [step for step in steps if self._manifest(step)["scheduled"]]
        for step in steps[:-RESUMABLE]:
            folder, manifest = self._folder / str(step), self._manifest(step)
            if "optimizer" in manifest["items"]:
                write_json(folder / MANIFEST, manifest | {"items": ["parameters"]})
            shutil.rmtree(folder / "optimizer", ignore_errors=True)
            if step not in scheduled[-average_last:]:
                (folder / MANIFEST).unlink()
                shutil.rmtree(folder / "parameters", ignore_errors=True)
                with contextlib.suppress(OSError):  # Files that the user put there stay.
                    folder.rmdir()

    def _manifest(self, step: int) -> dict[str, Any]:
        return read_json(self._folder / str(step) / MANIFEST)

    def _read(self, step: int, item: str, like: Any) -> Any:
        if step not in self.steps():
            kept = ", ".join(map(str, self.steps())) or "none"
            raise UserError(f"{self._folder} has no checkpoint of step {step}. It has {kept}.")
        if item not in self._manifest(step)["items"]:
            raise UserError(
                f"{self._folder / str(step)} was kept for averaging, and cannot resume."
            )
        path = self._folder / str(step) / item
        as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), like)
        try:
            with ocp.PyTreeCheckpointer() as checkpointer:
                return checkpointer.restore(path, ocp.args.PyTreeRestore(like, as_numpy))
        except Exception as error:  # Orbax and TensorStore raise all kinds.
            message = f"{path} cannot be read: {textwrap.shorten(repr(error), 300)}"
            whole = [
                other for other in self.steps() if "optimizer" in self._manifest(other)["items"]
            ]
            if step in whole[1:]:
                message += f"\nIf it is damaged, move {path.parent} away to use the one before it."
            raise UserError(message) from error


def disk_needed(parameter_count: int, checkpoints: int, average_last: int) -> int:
    """Bytes at the peak, which is just after a save, for a run that makes `checkpoints` more."""
    kept = min(checkpoints, max(average_last, RESUMABLE) + 1)
    model = 1 if checkpoints else 0
    return 4 * parameter_count * (kept + 2 * min(checkpoints, RESUMABLE + 1) + model)
