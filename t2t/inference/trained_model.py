"""A model in host memory, read from a model folder or made from a run's checkpoints.

An adapter's folder holds only the tensors that were trained, and names its base model.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from t2t.config import Config
from t2t.config.plugin import Plugin, PluginLike
from t2t.errors import UserError
from t2t.inference import trained_model
from t2t.model.weights import parameter_shapes, quantize_weights, quantized_shapes
from t2t.parameters import TABLES, Parameters, check_shapes, digest, is_trained
from t2t.runs import training_log
from t2t.runs.checkpoints import Checkpoints, newest_readable
from t2t.runs.model_folder import (
    INT8,
    WEIGHTS_FILE,
    Base,
    ModelMetadata,
    averaged_steps,
    read_weights,
)
from t2t.runs.run_folder import Run
from t2t.runs.training_log import health_of, lines_until, logged_losses
from t2t.runtime import outputs
from t2t.runtime.cloud import local_copy
from t2t.runtime.console import notice_once


class TrainedModel(NamedTuple):
    """A model in host memory. A `Predictor` is a model that has been placed on the devices."""

    metadata: ModelMetadata
    parameters: Parameters
    steps: list[int]
    """The steps of the checkpoints that were averaged to make these weights."""

    def write(self, folder: Path) -> None:
        self.metadata.write(folder, self.parameters, self.steps)

    def quantized(self, name: object) -> "TrainedModel":
        """Return this model in int8. Errors call it `name`."""
        metadata = self.metadata
        if INT8 in metadata.transforms:
            raise UserError(f"{name} is in int8 already.")
        if not all(np.isfinite(tensor).all() for tensor in self.parameters.values()):
            raise UserError(f"The weights of {name} are not finite: they are damaged or diverged.")
        metadata = replace(metadata, transforms=(*metadata.transforms, INT8))
        return TrainedModel(metadata, quantize_weights(self.parameters), self.steps)


def load_model_folder(folder: Path, metadata: ModelMetadata, base: Parameters) -> TrainedModel:
    """Read a model folder. For an adapter, `base` holds the weights of its base model."""
    parameters, shapes = read_weights(folder), parameter_shapes(metadata.spec())
    if metadata.base:
        frozen = {name: base[name] for name in (shapes.keys() - parameters.keys()) & base.keys()}
        if digest(frozen) != metadata.base.sha256:
            raise UserError(
                f"This adapter was trained on another base: {metadata.base.name} does not have "
                "the same weights.\nGive the right one with --base, or in Python base=."
            )
        parameters |= frozen
    shapes = quantized_shapes(shapes) if INT8 in metadata.transforms else shapes
    check_shapes(parameters, shapes, folder / WEIGHTS_FILE)
    return TrainedModel(replace(metadata, base=None), parameters, averaged_steps(folder))


def write_trained(model: TrainedModel, config: Config, folder: Path) -> None:
    """Write the model that `config` trained. For an adapter, the frozen tensors are left out."""
    if not config.adapt.freezes:
        model.write(folder)
        return
    frozen = dict(model.parameters)
    trimmed = {*TABLES, "embeddings.bias"} if config.train.trim_vocabulary else ()
    kept = [name for name in frozen if is_trained(name, config) or name in trimmed]
    trained = {name: frozen.pop(name) for name in kept}
    base = Base(name=str(config.train.init), sha256=digest(frozen))
    replace(model.metadata, base=base).write(folder, trained, model.steps)


def load_run(run: Run, checkpoint: int | None, plugin: PluginLike | None) -> TrainedModel:
    """Read one `checkpoint` of a run, or by default its `model/`.

    If the run has trained on since it wrote `model/`, its newest checkpoint is read.
    """
    config, checkpoints = run.config(), Checkpoints(run.checkpoints)
    metadata = run.metadata(config).with_plugin(plugin, run.folder)
    if checkpoint is not None:
        return average_checkpoints(run, metadata, [checkpoint])
    steps, newest = checkpoints.steps(), max(checkpoints.steps(), default=0)
    if run.has_model:
        with local_copy(run.model) as local:
            averaged = averaged_steps(local)
            if config.train.keep == "best":
                newest = training_log.best_step(scores_of(run, averaged))
            if max(averaged, default=newest) >= newest:
                return finished_model(run, config, local, metadata.plugin)
    if not steps:
        raise UserError(f"{run.folder} has no checkpoint yet. Let it train, or resume it.")
    steps = without_diverged(run, steps) or steps
    step, model = newest_readable(steps, lambda step: average_checkpoints(run, metadata, [step]))
    notice_once(f"{run.folder} has not finished, so this is its newest checkpoint: step {step:,}.")
    return model


def finished_model(run: Run, config: Config, folder: Path, plugin: Plugin | None) -> TrainedModel:
    """Read `folder`, a local copy of the run's `model/`, with the config's decoding settings."""
    stored = ModelMetadata.read(folder).with_plugin(plugin, run.folder)
    task = replace(stored.task, max_length=config.data.input_limit)
    metadata = replace(stored, task=task, decode=config.decode)
    return trained_model.load_model_folder(
        folder, metadata, run.frozen_weights() if stored.base else {}
    )


def scores_of(run: Run, model_steps: Sequence[int]) -> training_log.MetricsByStep:
    """Return the validation metrics of the run's checkpoints, keyed by step.

    `model_steps` are the steps that `model/` was made from. Their metrics come from the log, so
    they are included even if their checkpoints have been deleted.
    """
    lines = lines_until(run, max(model_steps, default=0))[0]
    logged = {step: json.loads(lines[step]) for step in model_steps if step in lines}
    validated = {step: line for step, line in logged.items() if training_log.has_score(line)}
    return validated | training_log.scores_in(Checkpoints(run.checkpoints))


def without_diverged(run: Run, steps: Sequence[int]) -> list[int]:
    """Return `steps` without those at which training had diverged, and tell the user of those."""
    bad = health_of(logged_losses(run, max(steps, default=0))).bad_steps
    if left_out := ", ".join(f"{step:,}" for step in steps if step in bad):
        use = "are left out" if set(steps) - bad else "are all there is"
        notice_once(f"The checkpoints of step {left_out} had a loss far above its best, and {use}.")
    return [step for step in steps if step not in bad]


def average_checkpoints(
    run: Run, metadata: ModelMetadata, steps: Sequence[int], skip_damaged: bool = False
) -> TrainedModel:
    """Return the model made by averaging the weights of the run's checkpoints at `steps`."""
    frozen, shapes = run.frozen_weights(), parameter_shapes(metadata.spec())
    trained = {name: like for name, like in shapes.items() if name not in frozen}
    steps, parameters = Checkpoints(run.checkpoints).average(steps, trained, skip_damaged)
    return TrainedModel(metadata, parameters | frozen, steps)


def average(
    folder: Path, output: Path, last: int | None, steps: Sequence[int], plugin: PluginLike | None
) -> list[int]:
    """Average a run's `last` checkpoints, or those at `steps`, into `output`. Return the steps."""
    if last is not None and (steps or last < 1):
        raise UserError("Give --last or --checkpoint, not both. --last counts from 1.")
    run = Run(folder)
    if not run.exists:
        raise UserError(f"{folder} is not a run folder. Only a run has checkpoints to average.")
    outputs.check_new_folder(output)
    config, checkpoints = run.config(), Checkpoints(run.checkpoints)
    metadata = run.metadata(config).with_plugin(plugin, folder)
    if not steps:
        steps = checkpoints.last(last or config.train.average_last, config.train.steps)
        # If the run was stopped before its first scheduled checkpoint, use the one saved at the
        # stop.
        steps = steps or checkpoints.steps()[-1:]
        if len(steps) < (last or 1):
            kept = ", ".join(map(str, steps)) or "none"
            raise UserError(f"{folder} has too few checkpoints to average. It has {kept}.")
        if not (steps := without_diverged(run, steps)):
            raise UserError(f"{folder} has diverged. Name earlier steps with --checkpoint.")
    model = average_checkpoints(run, metadata, sorted(set(steps)))
    with outputs.new_folder(output) as folder:
        trained_model.write_trained(model, config, folder)
    return model.steps
