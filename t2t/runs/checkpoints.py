"""Checkpoints: writing, reading and averaging them (section 6.1), and which ones a run keeps."""

import contextlib
import logging
import textwrap
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, TypeVar, cast

import jax
import numpy as np
from jaxtyping import PyTree

from t2t.config import TrainConfig
from t2t.config.schema import check_format_version
from t2t.errors import UserError
from t2t.parameters import MOMENTS, Parameters
from t2t.runs import migrate, training_log
from t2t.runtime import process
from t2t.runtime.cloud import local_copy, staged
from t2t.runtime.console import warn
from t2t.runtime.files import MANIFEST, is_cloud, read_json, remove_tree, write_bytes, write_json

if TYPE_CHECKING:
    import orbax.checkpoint as ocp

T = TypeVar("T")
State = tuple[Parameters, PyTree]
"""The parameters and the optimizer's state. Checkpoints store only the moments of a built-in
optimizer. A plug-in optimizer's state is a flat dictionary, and is stored whole."""
_ITEMS = "parameters", "optimizer"
_DAMAGED = "damaged.json"
_FORMAT_VERSION = 1  # The format of a checkpoint's manifest.json.
# The optimizer's state is twice the model's size, so only some checkpoints keep it: the newest two,
# and two older ones to fork from after divergence. Counting checkpoints in groups of ten, the older
# ones are the first of each of the last two groups.
_NEWEST, _STRETCH, _STRETCHES = 2, 10, 2


class Manifest(TypedDict):
    """The content of a checkpoint's `manifest.json`."""

    format_version: int
    step: int
    scheduled: bool
    """False for a checkpoint that was saved because the run was interrupted."""
    items: list[str]
    """Which of "parameters" and "optimizer" the checkpoint still has."""
    crc32: dict[str, int | None]
    metrics: dict[str, float]
    for_forks: bool
    """Whether the checkpoint is kept only to fork from, so that averaging leaves it out."""


class CorruptCheckpointError(UserError):
    """Raised when a checkpoint cannot be read, although its save had completed."""


class Checkpoints:
    """Saves and reads a run's checkpoints: a folder per step, with parameters and optimizer state.

    A checkpoint is complete once its manifest exists. One host writes it, from host memory. So a
    save needs no barrier, cannot half-succeed on several hosts, and opens on any devices. The price
    is that the state must fit a host's memory. Orbax writes to a disk and a bucket gets a copy, so
    that one client serves every file in Cloud Storage.

    Orbax and Optax are imported late, because loading a finished run only lists its checkpoints.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()  # Orbax takes only absolute paths.

    def steps(self) -> list[int]:
        return _steps_of(path.parent for path in self.folder.glob(f"*/{MANIFEST}"))

    def manifests(self) -> dict[int, Manifest]:
        """Return each checkpoint's manifest by its step, leaving out damaged manifests."""
        by_step = {}
        for step in self.steps():
            with contextlib.suppress(CorruptCheckpointError):
                by_step[step] = self.manifest(step)
        return by_step

    def manifest(self, step: int) -> Manifest:
        file = self.folder / str(step) / MANIFEST
        try:
            stored = read_json(file)
        except FileNotFoundError as error:
            kept = ", ".join(map(str, self.steps())) or "none"
            message = f"{self.folder} has no checkpoint of step {step}. It has {kept}."
            raise UserError(message) from error
        except UserError as error:
            raise CorruptCheckpointError(str(error)) from error
        check_format_version(stored, _FORMAT_VERSION, str(file))
        return cast(Manifest, migrate.upgrade_manifest(stored))

    def resumable(self) -> list[int]:
        """Return the steps whose checkpoints still have the optimizer state, and so can resume."""
        parameters_only = [
            step
            for step, manifest in self.manifests().items()
            if "optimizer" not in manifest["items"]
        ]
        return [step for step in self.steps() if step not in parameters_only]

    def last(self, count: int, final_step: int) -> list[int]:
        """Return the steps of the last `count` checkpoints to average.

        They are chosen from the checkpoint of `final_step` and the regularly scheduled ones. Those
        saved on an interruption, or kept only to fork from, are left out.
        """
        return [
            step
            for step, manifest in self.manifests().items()
            if step == final_step or (manifest["scheduled"] and not manifest["for_forks"])
        ][-count:]

    def save(self, step: int, state: State, scheduled: bool, metrics: Mapping[str, float]) -> None:
        import optax

        folder = self.folder / str(step)
        parameters, optimizer_state = state
        if not isinstance(optimizer_state, dict):
            optimizer_state = {name: optax.tree.get(optimizer_state, name) for name in MOMENTS}
        trees = dict(zip(_ITEMS, (parameters, optimizer_state), strict=True))
        self.remove(step)  # A killed save of this step may have left files.
        with staged(folder) as local, _make_checkpointer() as checkpointer:
            for item, tree in trees.items():
                checkpointer.save(local / item, tree)
        manifest = {"format_version": _FORMAT_VERSION, "step": step, "scheduled": scheduled}
        checksums = {item: _checksum(tree) for item, tree in trees.items()}
        write_json(
            folder / MANIFEST, manifest | {"items": _ITEMS, "crc32": checksums, "metrics": metrics}
        )

    def restore(self, step: int, like: State) -> State:
        """Read the parameters and optimizer state saved at `step`, as a pytree matching `like`."""
        import optax

        parameters, optimizer_state = like
        if isinstance(optimizer_state, dict):
            return self.parameters(step, parameters), self._read(step, "optimizer", optimizer_state)
        moments = self._read(step, "optimizer", dict.fromkeys(MOMENTS, parameters))
        optimizer_state = optax.tree.set(optimizer_state, count=np.int32(step), **moments)
        return self.parameters(step, parameters), optimizer_state

    def parameters(self, step: int, like: Parameters) -> Parameters:
        return self._read(step, "parameters", like)

    def average(
        self, steps: Sequence[int], like: Parameters, skip_damaged: bool = False
    ) -> tuple[list[int], Parameters]:
        """Average the checkpoints of `steps`, holding one in memory at a time.

        Returns the steps used, and the mean.
        """
        mean = {name: np.zeros(tensor.shape, np.float32) for name, tensor in like.items()}
        used: list[int] = []
        for step in steps:
            try:
                parameters = self.parameters(step, like)
            except CorruptCheckpointError as error:
                if not skip_damaged or step == steps[-1]:
                    raise
                warn(f"{error}\nThe average leaves out step {step:,}.")
                continue
            used.append(step)
            for name in like:
                mean[name] += (parameters.pop(name) - mean[name]) / len(used)
        return used, mean

    def mark_corrupt(self, step: int) -> None:
        """Mark the checkpoint of `step` as damaged. Its files stay until `step` is saved again."""
        folder = self.folder / str(step)
        write_bytes(folder / _DAMAGED, (folder / MANIFEST).read_bytes())
        (folder / MANIFEST).unlink()

    def remove(self, step: int) -> None:
        """Delete the checkpoint of `step`, but keep any files that the user put in its folder."""
        folder = self.folder / str(step)
        for name in MANIFEST, _DAMAGED:
            (folder / name).unlink(missing_ok=True)
        for item in _ITEMS:
            remove_tree(folder / item)
            remove_tree(folder / f"{item}.orbax-checkpoint-tmp")
        for partial in folder.glob(".*.partial"):
            partial.unlink()
        if not is_cloud(folder):  # On Cloud Storage, this would delete the folder's contents too.
            with contextlib.suppress(OSError):
                folder.rmdir()

    def remove_partial(self) -> None:
        """Delete the files left by a process killed while saving or deleting a checkpoint."""
        manifests, complete = self.manifests(), self.steps()
        for step in _steps_of(self.folder.glob("*")):
            if step in manifests and "optimizer" not in manifests[step]["items"]:
                remove_tree(self.folder / str(step) / "optimizer")
            elif step not in complete and not (self.folder / str(step) / _DAMAGED).exists():
                self.remove(step)

    def _read(self, step: int, item: str, like: PyTree) -> PyTree:
        import orbax.checkpoint as ocp

        manifest, path = self.manifest(step), self.folder / str(step) / item
        if item not in manifest["items"]:
            complete = ", ".join(map(str, self.resumable()))
            raise UserError(
                f"{path.parent} was kept for averaging, and cannot resume. These can: {complete}."
            )
        as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), like)
        with local_copy(path) as local, _make_checkpointer() as checkpointer:
            # The download stays outside this `try`: a failed download does not mean a damaged
            # checkpoint.
            try:
                tree = checkpointer.restore(local, ocp.args.PyTreeRestore(like, as_numpy))
            except (MemoryError, PermissionError):
                raise
            except Exception as error:  # Orbax and TensorStore raise errors of many types.
                cause = textwrap.shorten(repr(error), 200)
                raise CorruptCheckpointError(f"{path} cannot be read: {cause}") from error
        if manifest["crc32"][item] not in (None, _checksum(tree)):
            raise CorruptCheckpointError(f"{path} does not match its checksum.")
        return tree


def newest_readable(steps: Sequence[int], read: Callable[[int], T]) -> tuple[int, T]:
    """Call `read` on the newest of `steps` that is not damaged, and return the step and the result.

    If all are damaged, the oldest one's error is raised.
    """
    for step in reversed(steps[1:]):
        try:
            return step, read(step)
        except CorruptCheckpointError as error:
            warn(
                f"the checkpoint of step {step:,} is damaged, "
                f"so the one before it is used.\n{error}"
            )
    return steps[0], read(steps[0])


def _steps_of(folders: Iterable[Path]) -> list[int]:
    names = (folder.name for folder in folders)
    return sorted(int(name) for name in names if name.isdecimal() and name == str(int(name)))


def _checksum(tree: PyTree) -> int:
    checksum = 0
    for tensor in jax.tree.leaves(tree):
        checksum = zlib.crc32(np.ascontiguousarray(tensor).view(np.uint8).data, checksum)
    return checksum


def _make_checkpointer() -> "ocp.Checkpointer":
    """Return an Orbax checkpointer that, unlike the default, does not wait for the other hosts."""
    import orbax.checkpoint as ocp

    process.keep_from_tensorflow()
    # Silence Orbax's log. Nothing is lost, because Orbax also raises each error that it logs.
    logging.getLogger("absl").setLevel(logging.CRITICAL)
    here = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=here, active_processes={here})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def retention_policy(
    scheduled: Mapping[int, bool], train: TrainConfig
) -> tuple[set[int], set[int]]:
    """Return the steps to keep with their optimizer state, and those to keep only for averaging.

    `scheduled` maps each checkpoint's step to False if an interruption saved it, and else to True.
    """
    steps = sorted(scheduled)
    regular = [step for step in steps if scheduled[step]]
    firsts = {step // (_STRETCH * train.checkpoint_every): step for step in reversed(regular)}
    resumable = {*steps[-_NEWEST:], *sorted(firsts.values())[-_STRETCHES:]}
    return resumable, set(regular[-train.average_last :]) - resumable


def delete_old_checkpoints(checkpoints: Checkpoints, train: TrainConfig, good_step: int) -> None:
    """Delete the checkpoints that the run no longer needs, or drop only their optimizer state.

    `good_step` is the last step before any sign of divergence. The newest checkpoint up to that
    step keeps its optimizer state.
    """
    manifests = checkpoints.manifests()
    resumable, parameters_only = retention_policy(
        {step: manifest["scheduled"] for step, manifest in manifests.items()}, train
    )
    good = [
        s
        for s, manifest in manifests.items()
        if s <= good_step and "optimizer" in manifest["items"]
    ]
    resumable |= set(good[-1:])
    parameters_only -= resumable
    if train.keep == "best":
        scores = training_log.scores_in(checkpoints)
        parameters_only |= {
            training_log.best_step(scores),
            training_log.lowest_loss_step(scores),
        } - resumable
    recent = checkpoints.last(max(train.average_last, _NEWEST), train.steps)
    for step, manifest in manifests.items():
        folder = checkpoints.folder / str(step)
        if step not in resumable | parameters_only:
            checkpoints.remove(step)
        elif step in parameters_only and "optimizer" in manifest["items"]:
            write_json(folder / MANIFEST, {**manifest, "items": ["parameters"]})
            remove_tree(folder / "optimizer")
        elif step < min(recent, default=0) and not manifest["for_forks"]:
            write_json(folder / MANIFEST, {**manifest, "for_forks": True})


def disk_needed(parameter_count: int, train: TrainConfig) -> int:
    """Return the run's peak disk use in bytes: checkpoints after a save, plus the final model."""
    saves = -(-train.steps // train.checkpoint_every)
    # Interruptions may add `_NEWEST` checkpoints. The `+ 2` is for the checkpoint that is being
    # written, and for the last checkpoint from before any divergence.
    resumable = min(saves + _NEWEST, _NEWEST + 2 + _STRETCHES)
    parameters_only = min(saves, train.average_last) - 1 + 2 * (train.keep == "best")
    return 4 * parameter_count * (3 * resumable + parameters_only + 1)
