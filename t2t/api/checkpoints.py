"""From a run's checkpoints to a predictor."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from jax.sharding import Mesh

from t2t import devices
from t2t.api import folders
from t2t.blueprint import Blueprint
from t2t.cloud import local_copy
from t2t.config import Config
from t2t.console import notice_once
from t2t.description import Description, averaged_steps
from t2t.errors import UserError
from t2t.files import check_new_folder
from t2t.predictor import Predictor
from t2t.runs import Run
from t2t.training import best
from t2t.training.checkpoints import Checkpoints, newest_readable
from t2t.training.divergence import health_of
from t2t.training.metrics import logged_losses


def of_run(mesh: Mesh, run: Run, checkpoint: int | None) -> Predictor:
    folder = run.folder
    config = run.config()
    if checkpoint is not None:
        return mean_of(run, config, [checkpoint], mesh)
    checkpoints = Checkpoints(run.checkpoints)
    steps = checkpoints.steps()
    if run.has_model:  # It is out of date if the run has gone on, and has got further.
        newest = max(steps, default=0)
        if config.train.keep == "best":
            newest = best.by_score(best.scores_in(checkpoints))
        with local_copy(run.model) as local:
            if max(averaged_steps(local), default=newest) >= newest:
                description = replace(Description.read(local), decode=config.decode)
                base = run.frozen_weights() if description.base else {}
                return folders.read(local, description, base, mesh, config.train.precision)
    if not steps:
        raise UserError(f"{folder} has no checkpoint yet. Let it train, or resume it.")
    steps = without_diverged(run, steps) or steps
    step, model = newest_readable(steps, lambda step: mean_of(run, config, [step], mesh))
    notice_once(f"{folder} has not finished, so this is its newest checkpoint: step {step:,}.")
    return model


def without_diverged(run: Run, steps: Sequence[int]) -> list[int]:
    """Those of the checkpoints at `steps` whose validation was not bad. It names the others."""
    bad = health_of(logged_losses(run, max(steps, default=0))).bad_steps
    if left_out := ", ".join(f"{step:,}" for step in steps if step in bad):
        use = "are left out" if set(steps) - bad else "are all there is"
        notice_once(f"The checkpoints of step {left_out} had a loss far above its best, and {use}.")
    return [step for step in steps if step not in bad]


def mean_of(
    run: Run, config: Config, steps: Sequence[int], mesh: Mesh, skip_damaged: bool = False
) -> Predictor:
    description, frozen = Description.of(config, run.tokenizer()), run.frozen_weights()
    shapes = Blueprint.of(description).shapes
    trained = {name: like for name, like in shapes.items() if name not in frozen}
    steps, parameters = Checkpoints(run.checkpoints).average(steps, trained, skip_damaged)
    return Predictor(description, parameters | frozen, steps, mesh, config.train.precision)


def average(folder: Path, output: Path, last: int | None, steps: Sequence[int]) -> list[int]:
    """Write the mean of a run's `last` checkpoints, or of those of `steps`, as a model folder."""
    run = Run(folder)
    if not run.exists:
        raise UserError(f"{folder} is not a run folder. Only a run has checkpoints to average.")
    check_new_folder(output)
    config, checkpoints = run.config(), Checkpoints(run.checkpoints)
    if not steps:
        steps = checkpoints.last(last or config.train.average_last, config.train.steps)
        steps = steps or checkpoints.steps()[-1:]  # A run that was stopped before its first.
        if len(steps) < (last or 1):
            kept = ", ".join(map(str, steps)) or "none"
            raise UserError(f"{folder} has too few checkpoints to average. It has {kept}.")
        if not (steps := without_diverged(run, steps)):
            raise UserError(f"{folder} has diverged. Name earlier steps with --checkpoint.")
    predictor = mean_of(run, config, sorted(set(steps)), devices.own_mesh())
    folders.write_trained(predictor, config, output)
    return predictor.steps
