"""A run's finished model: the average of its last checkpoints (section 6.1), or its best one."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from jax.sharding import Mesh

from t2t.config import Config, ScoredSet
from t2t.config.plugin import Plugin
from t2t.data.text import Pair
from t2t.errors import UserError
from t2t.evaluation.scoring import score_text
from t2t.inference import trained_model
from t2t.inference.predictor import Predictor
from t2t.inference.trained_model import (
    TrainedModel,
    average_checkpoints,
    finished_model,
    scores_of,
    without_diverged,
)
from t2t.runs import training_log
from t2t.runs.checkpoints import Checkpoints, CorruptCheckpointError
from t2t.runs.model_folder import ModelMetadata
from t2t.runs.run_folder import Run
from t2t.runtime.cloud import local_copy
from t2t.runtime.console import notice, warn
from t2t.tasks.task import GenerationTask
from t2t.training import hooks
from t2t.training.validation import choose_alpha


def scores_until(
    config: Config, run: Run, plugin: Plugin | None, start: int
) -> training_log.MetricsByStep:
    """The validation metrics of a run that goes on after step `start`."""
    earlier = _earlier_model(config, run, plugin) if config.train.keep == "best" else None
    scores = scores_of(run, earlier.steps if earlier else [])
    return {step: metrics for step, metrics in scores.items() if step <= start}


def finish(
    config: Config,
    run: Run,
    plugin: Plugin | None,
    valid: Sequence[tuple[ScoredSet, Sequence[Pair]]],
    mesh: Mesh,
) -> TrainedModel:
    metadata = ModelMetadata.of(config, run.tokenizer(), plugin)
    choose = _best if config.train.keep == "best" else _average
    model = choose(config, run, metadata, _earlier_model(config, run, plugin))
    has_penalty = isinstance(metadata.task, GenerationTask) and config.decode.beam > 1
    if config.train.choose_alpha and valid and has_penalty:
        alpha = choose_alpha(Predictor(*model, mesh, "auto"), valid)
        decode = config.decode.model_copy(update={"alpha": alpha})
        model = model._replace(metadata=replace(model.metadata, decode=decode))
        stored = run.config()  # Unlike `config`, it has absolute paths.
        train = stored.train.model_copy(update={"choose_alpha": False})
        run.write_config(stored.model_copy(update={"train": train, "decode": decode}))
    trained_model.write_trained(model, config, run.model)
    notice(f"The model is in {run.model}.")
    return model


def _earlier_model(config: Config, run: Run, plugin: Plugin | None) -> TrainedModel | None:
    """The model that an earlier start of this run left in `model/`, if it is intact.

    It is worth keeping, because the checkpoints that it came from may be gone or damaged.
    """
    if run.has_model:
        with contextlib.suppress(UserError), local_copy(run.model) as local:
            return finished_model(run, config, local, plugin)
    return None


def _average(
    config: Config, run: Run, metadata: ModelMetadata, earlier: TrainedModel | None
) -> TrainedModel:
    wanted = config.train.average_last
    steps = Checkpoints(run.checkpoints).last(wanted, config.train.steps)
    steps = without_diverged(run, steps) or steps  # Only train.stop_if_diverged=false leaves none.
    is_current = earlier and earlier.steps[-1:] == [config.train.steps]
    if earlier and is_current and sorted({*steps, *earlier.steps})[-wanted:] == earlier.steps:
        return earlier
    model = average_checkpoints(run, metadata, steps, skip_damaged=True)
    if len(model.steps) < wanted:
        notice(f"The run has {len(model.steps)} of the {wanted} checkpoints to average.")
    return model


def _best(
    config: Config, run: Run, metadata: ModelMetadata, earlier: TrainedModel | None
) -> TrainedModel:
    scores = scores_of(run, earlier.steps if earlier else [])
    if not (step := training_log.best_step(scores)):
        # `train.steps` was lowered to the step of an interruption.
        return _average(config, run, metadata, earlier)
    try:
        model = (
            earlier
            if earlier and earlier.steps == [step]
            else average_checkpoints(run, metadata, [step])
        )
    except CorruptCheckpointError as error:
        if len(scores) == 1:
            raise
        warn(f"{error}\nThe next best is taken.")
        Checkpoints(run.checkpoints).mark_corrupt(step)
        return _best(config, run, metadata, earlier)
    if max(scores) < config.train.steps and hooks.should_stop(scores, config.train):
        notice(
            f"Stopped early, at step {max(scores):,}: validation no longer improves. "
            "A higher train.patience goes on."
        )
    is_plugged, score = (
        training_log.PLUGIN_METRIC in scores[step],
        training_log.score_in(scores[step]),
    )
    metric = "the plug-in's metric at" if is_plugged else metadata.task.metric
    text = score_text(metric, score, scores[step].get("valid_length_ratio"))
    notice(f"The best on validation is step {step:,}, with {text}.")
    return model
