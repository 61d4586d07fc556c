"""A run's finished model: the average of its last checkpoints (section 6.1), or its best one."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace

from jax.sharding import Mesh

from t2t.backends import multihost
from t2t.config import Config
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
from t2t.training.hooks import EarlyStopping
from t2t.training.plan import RunPlan
from t2t.training.validation import ValidationSet, choose_alpha


def finish(run: Run, plan: RunPlan, valid: Sequence[ValidationSet], mesh: Mesh) -> TrainedModel:
    """Make the finished model from the run's checkpoints, and write it to the run's `model/`."""
    config = plan.config
    metadata = ModelMetadata.of(config, run.tokenizer(), plan.plugin)
    choose = _best_checkpoint if config.train.keep == "best" else _average_of_last
    model = choose(config, run, metadata, _earlier_model(run, plan))
    has_length_penalty = metadata.task.uses_beam_search and config.decode.beam > 1
    if config.train.choose_alpha and valid and has_length_penalty:
        alpha = choose_alpha(Predictor(*model, mesh, "auto"), valid)
        decode = config.decode.model_copy(update={"alpha": alpha})
        model = model._replace(metadata=replace(model.metadata, decode=decode))
        stored = run.config()  # Unlike `config`, the stored config names corpora by absolute paths.
        train = stored.train.model_copy(update={"choose_alpha": False})
        run.write_config(stored.model_copy(update={"train": train, "decode": decode}))
    trained_model.write_trained(model, config, run.model)
    notice(f"The model is in {run.model}.")
    return model


def scores_until(run: Run, plan: RunPlan, start: int) -> training_log.MetricsByStep:
    """Return the validation metrics of each checkpoint up to step `start`, on every host."""

    def read() -> list[tuple[int, Mapping[str, float]]]:
        earlier = _earlier_model(run, plan) if plan.config.train.keep == "best" else None
        return list(scores_of(run, earlier.steps if earlier else []).items())

    return {step: metrics for step, metrics in multihost.broadcast(read) if step <= start}


def _earlier_model(run: Run, plan: RunPlan) -> TrainedModel | None:
    """Load the model that this run wrote to `model/` before it resumed, or return None.

    That model may be needed again, because the checkpoints it was made from may be gone or damaged.
    """
    if run.has_model:
        with contextlib.suppress(UserError), local_copy(run.model) as local:
            return finished_model(run, plan.config, local, plan.plugin)
    return None


def _average_of_last(
    config: Config, run: Run, metadata: ModelMetadata, earlier: TrainedModel | None
) -> TrainedModel:
    """Average the last `train.average_last` checkpoints, or reuse `earlier` if it is that mean."""
    wanted = config.train.average_last
    steps = Checkpoints(run.checkpoints).last(wanted, config.train.steps)
    # With train.stop_if_diverged=false every checkpoint may have diverged. Then all are averaged.
    steps = without_diverged(run, steps) or steps
    is_current = earlier and earlier.steps[-1:] == [config.train.steps]
    if earlier and is_current and sorted({*steps, *earlier.steps})[-wanted:] == earlier.steps:
        return earlier
    model = average_checkpoints(run, metadata, steps, skip_damaged=True)
    if len(model.steps) < wanted:
        notice(f"The run has {len(model.steps)} of the {wanted} checkpoints to average.")
    return model


def _best_checkpoint(
    config: Config, run: Run, metadata: ModelMetadata, earlier: TrainedModel | None
) -> TrainedModel:
    """Return the model of the checkpoint with the best validation score.

    `earlier` is the run's previous finished model, which may be the only copy of that checkpoint.
    """
    scores = scores_of(run, earlier.steps if earlier else [])
    if not (step := training_log.best_step(scores)):
        # No checkpoint has a score if `train.steps` was lowered to the step of an interruption.
        return _average_of_last(config, run, metadata, earlier)
    try:
        model = (
            earlier
            if earlier and earlier.steps == [step]
            else average_checkpoints(run, metadata, [step])
        )
    except CorruptCheckpointError as error:
        if len(scores) == 1:
            raise
        warn(f"{error}\nThe checkpoint with the next best score is used instead.")
        Checkpoints(run.checkpoints).mark_corrupt(step)
        return _best_checkpoint(config, run, metadata, earlier)
    if max(scores) < config.train.steps and EarlyStopping(config.train, scores).has_lost_patience:
        notice(
            f"Stopped early, at step {max(scores):,}: validation no longer improves. "
            "To train on, raise train.patience."
        )
    is_plugged = training_log.PLUGIN_METRIC in scores[step]
    score = training_log.score_in(scores[step])
    metric = "the plug-in's metric at" if is_plugged else metadata.task.metric
    text = score_text(metric, score, scores[step].get("valid_length_ratio"))
    notice(f"The best on validation is step {step:,}, with {text}.")
    return model
