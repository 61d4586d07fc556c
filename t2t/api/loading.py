"""From a run folder or a model folder to a predictor."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from jax.sharding import Mesh

from t2t import devices
from t2t.blueprint import Blueprint
from t2t.cloud import local_copy
from t2t.config import Config
from t2t.console import notice_once
from t2t.description import CONFIG_FILE, Description, averaged_steps
from t2t.errors import UserError
from t2t.files import check_writable, locate
from t2t.predictor import Predictor
from t2t.runs import Run
from t2t.training import best
from t2t.training.checkpoints import Checkpoints, newest_readable


def load(model: str | os.PathLike[str], *, checkpoint: int | None = None) -> Predictor:
    """The model in a run folder or a model folder; or the checkpoint of one step of a run."""
    return load_on(_own_mesh(), locate(model), checkpoint)


def load_on(mesh: Mesh, folder: Path, checkpoint: int | None) -> Predictor:
    run = Run(folder)
    if not run.exists:
        if not (folder / CONFIG_FILE).is_file():
            raise _not_a_model(folder)
        if checkpoint is not None:
            raise UserError(f"{folder} is a model folder. Only a run folder has checkpoints.")
        with local_copy(folder) as local:
            return Predictor.read(local, Description.read(local), mesh, "auto")

    config = run.config()
    if checkpoint is not None:
        return mean_of(run, config, [checkpoint], mesh)
    checkpoints = Checkpoints(run.checkpoints)
    steps = checkpoints.steps()
    if run.has_model:  # It is out of date if the run has gone on, and has got further.
        newest = max(steps, default=0)
        if config.train.keep == "best":
            newest = best.by_bleu(best.scores_in(checkpoints))
        with local_copy(run.model) as local:
            if max(averaged_steps(local), default=newest) >= newest:
                description = replace(Description.read(local), decode=config.decode)
                return Predictor.read(local, description, mesh, config.train.precision)
    if not steps:
        raise UserError(f"{folder} has no checkpoint yet. Let it train, or resume it.")
    step, model = newest_readable(steps, lambda step: mean_of(run, config, [step], mesh))
    notice_once(f"{folder} has not finished, so this is its newest checkpoint: step {step:,}.")
    return model


def mean_of(
    run: Run, config: Config, steps: Sequence[int], mesh: Mesh, skip_damaged: bool = False
) -> Predictor:
    tokenizer = run.tokenizer()
    shapes = Blueprint(config.model, tokenizer.size).shapes
    steps, parameters = Checkpoints(run.checkpoints).average(steps, shapes, skip_damaged)
    return Predictor(
        Description.of(config, tokenizer), parameters, steps, mesh, config.train.precision
    )


def average(folder: Path, output: Path, last: int | None, steps: Sequence[int]) -> list[int]:
    """Write the mean of a run's `last` checkpoints, or of those of `steps`, as a model folder."""
    run = Run(folder)
    if not run.exists:
        raise UserError(f"{folder} is not a run folder. Only a run has checkpoints to average.")
    if output.is_file() or any(output.glob("*")):
        raise UserError(f"{output} exists already. Give --output a new folder.")
    check_writable(output, "Choose another --output.")
    config, checkpoints = run.config(), Checkpoints(run.checkpoints)
    if not steps:
        steps = checkpoints.last(last or config.train.average_last, config.train.steps)
        steps = steps or checkpoints.steps()[-1:]  # A run that was stopped before its first.
        if len(steps) < (last or 1):
            kept = ", ".join(map(str, steps)) or "none"
            raise UserError(f"{folder} has too few checkpoints to average. It has {kept}.")
    predictor = mean_of(run, config, sorted(set(steps)), _own_mesh())
    predictor.write(output)
    return predictor.steps


def _own_mesh() -> Mesh:
    return devices.mesh_of(devices.make_mesh().local_devices)


def _not_a_model(folder: Path) -> UserError:
    runs = [str(path) for path in sorted(folder.parent.glob("*")) if Run(path).exists]
    problem = "is neither a run folder nor a model folder" if folder.exists() else "does not exist"
    return UserError(f"{folder} {problem}." + (f"\nRuns there: {', '.join(runs)}." if runs else ""))
