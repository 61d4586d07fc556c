"""Where training starts: from random weights, a model, the run's newest checkpoint, or a fork."""

import os
import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Self

from t2t.backends import multihost
from t2t.config import Config, differences, role_of
from t2t.config.spec import ModelSpec
from t2t.data.store import Prepared
from t2t.errors import UserError
from t2t.parameters import Parameters
from t2t.runs.checkpoints import Checkpoints, CorruptCheckpointError, disk_needed, newest_readable
from t2t.runs.model_folder import write_weights
from t2t.runs.run_folder import ELSEWHERE, Run, changes_text
from t2t.runs.training_log import lines_until
from t2t.runtime.console import notice, warn
from t2t.runtime.files import check_writable, is_cloud, locate, size_of, write_bytes
from t2t.sizing.parameters import count_parameters, count_trainable
from t2t.tasks.registry import spec_of
from t2t.training.step import TrainState
from t2t.training.trainer import Trainer
from t2t.training.variants import plugins
from t2t.training.variants.fine_tuning import starting_tables, starting_weights

_CLOUD_REMEDY = "Check that the bucket exists, and that this machine's credentials may write to it."


@dataclass(frozen=True)
class Fork:
    parent: Run
    step: int | None

    @classmethod
    def parse(cls, name: str | os.PathLike[str]) -> Self:
        folder, _, step = str(name).rpartition(":")
        if folder and re.fullmatch(r"\d{1,10}", step) and not Run(locate(name)).exists:
            return cls(Run(locate(folder)), int(step))
        return cls(Run(locate(name)), None)

    def facts(self) -> dict[str, str]:
        return {"fork": f"{self.parent.folder}{'' if self.step is None else f':{self.step}'}"}

    def check_settings(self, config: Config, run: Run) -> None:
        if run.folder.resolve() == self.parent.folder.resolve():
            raise UserError(f"{run.folder} cannot be its own fork.\n{ELSEWHERE}")
        if Checkpoints(run.checkpoints).steps():  # The same command resumes the fork.
            if not any(start.get("fork") == self.facts()["fork"] for start in run.starts()):
                raise UserError(f"{run.folder} holds a run that is not this fork.\n{ELSEWHERE}")
            return
        if not self.parent.exists:
            raise UserError(f"{self.parent.folder} is not a run folder. Give --fork RUN[:STEP].")
        changes = {
            key: values
            for key, values in differences(self.parent.config(), config).items()
            if not role_of(key).may_change_in_fork
        }
        if changes:
            lines = changes_text(changes)
            raise UserError("\n".join(["A fork keeps its parent's model and data:", *lines]))
        whole = Checkpoints(self.parent.checkpoints).resumable()
        if not whole or self.step not in (None, *whole):
            raise UserError(
                f"{self.facts()['fork']} is no checkpoint with the optimizer's state. "
                f"These are: {', '.join(map(str, whole)) or 'none'}."
            )
        if (step := self.step or whole[-1]) >= config.train.steps:
            raise UserError(f"The fork would start after step {step:,}. Raise train.steps beyond.")


def check_folder(config: Config, run: Run) -> None:
    """Fail early if the folder holds another run or a later step, or lacks disk space."""
    remedy = "Free some space, or choose another run folder: --run DIR, or RUN=DIR with make."
    check_writable(run.folder, remedy if not is_cloud(run.folder) else _CLOUD_REMEDY)
    run.check_settings(config)
    start = max(Checkpoints(run.checkpoints).steps(), default=0)
    if start > config.train.steps:
        raise UserError(f"{run.folder} is at step {start:,} already. Raise train.steps to that.")
    if run.has_model and not start:
        raise UserError(
            f"{run.folder} holds a model but no checkpoint to resume from.\n{ELSEWHERE}"
        )
    model_spec = spec_of(config)
    count = count_trainable(model_spec)
    frozen = count_parameters(model_spec) - count
    if is_cloud(run.folder):
        check_writable(Path(tempfile.gettempdir()), "Set TMPDIR to a larger disk.", 12 * count)
    else:
        size = (
            disk_needed(count, config.train) + 4 * frozen * (not start) - size_of(run.checkpoints)
        )
        check_writable(run.folder, remedy, size)


def restore_or_init(
    run: Run,
    fork: Fork | None,
    trainer: Trainer,
    data: Prepared,
    begin: Callable[[int], None],
) -> tuple[int, TrainState]:
    """Return the step to start after, and the train state at that step.

    Process 0 decides, and calls `begin` with the step. The other hosts read the checkpoint that it
    chose.
    """
    checkpoints = Checkpoints(run.checkpoints)
    start, state = 0, None
    first_weights = cache(
        lambda: trainer.first_weights(given_weights(trainer.config, trainer.model_spec, data))
    )
    if multihost.is_leader():
        if fork and not checkpoints.steps():
            start, state = _from_fork(run, fork, trainer.shapes, begin)
        else:
            start, state = _restore_newest(run, trainer.shapes)
            if not start and (frozen := trainer.split(first_weights())[1]):
                write_weights(run.frozen, frozen)
            begin(start)
        checkpoints.remove_partial()
    start = multihost.broadcast(lambda: start)
    if not start:
        return 0, trainer.first_state(first_weights())
    return start, state or _restore(checkpoints, trainer.shapes, start)


def given_weights(config: Config, model_spec: ModelSpec, data: Prepared) -> Parameters:
    """The weights that a new run takes from `train.init` or `train.vectors`."""
    if config.train.init:
        pretrained = starting_weights(config.train.init, data.tokenizer, model_spec.plugin)
        plugins.check_starting_weights(pretrained, config, model_spec)
        return pretrained
    if config.train.vectors:
        return starting_tables(config.train.vectors, config, model_spec, data)
    return {}


def _restore(checkpoints: Checkpoints, like: TrainState, step: int) -> TrainState:
    return TrainState(*checkpoints.restore(step, like))


def _restore_newest(run: Run, like: TrainState) -> tuple[int, TrainState | None]:
    checkpoints = Checkpoints(run.checkpoints)
    steps = checkpoints.steps()
    if not steps:
        return 0, None
    start, state = 0, None
    try:
        candidates = checkpoints.resumable() or steps
        start, state = newest_readable(candidates, partial(_restore, checkpoints, like))
    except CorruptCheckpointError as error:
        is_first_save = steps[-1] <= run.config().train.checkpoint_every and len(steps) == 1
        if run.has_model or not is_first_save:  # More likely a fault of the disk or the set-up.
            raise UserError(f"No checkpoint of {run.folder} can resume.\n{error}") from error
        warn(f"the only checkpoint is damaged, so the run starts again.\n{error}")
    for step in steps:
        if step > start:
            checkpoints.mark_corrupt(step)
    return start, state


def _from_fork(
    run: Run, fork: Fork, like: TrainState, begin: Callable[[int], None]
) -> tuple[int, TrainState]:
    """Copy the parent's checkpoint, and its metrics up to that step, into the new run."""
    parent_checkpoints = Checkpoints(fork.parent.checkpoints)
    candidates = [fork.step] if fork.step else parent_checkpoints.resumable()
    start, state = newest_readable(candidates, partial(_restore, parent_checkpoints, like))
    notice(f"Forking {fork.parent.folder} after step {start:,}.")
    if frozen := fork.parent.frozen_weights():
        write_weights(run.frozen, frozen)
    begin(start)
    write_bytes(run.metrics_file, b"".join(lines_until(fork.parent, start)[0].values()))
    manifest = parent_checkpoints.manifest(start)
    metrics = manifest.get("metrics", {})
    if _validation_of(run) != _validation_of(fork.parent):  # Its score must not compete.
        metrics = {name: value for name, value in metrics.items() if not name.startswith("valid")}
    Checkpoints(run.checkpoints).save(start, state, manifest["scheduled"], metrics)
    return start, state


def _validation_of(run: Run) -> object:
    """What a run's main validation score is of: the lines of its sets, and any plug-in's metric."""
    config = run.config()
    digests = [run.digests().get(key) for key in config.data.scored_sets("valid")]
    lines = digests, config.train.valid_lines
    record = run.plugin_record()
    if record and "metric" in record.defines:
        return lines, (record.sha256, record.settings)
    return lines, None
