"""Early stopping: `train.patience` validations without a better score or a lower loss."""

from t2t.config import TrainConfig
from t2t.runs.best import MetricsByStep, best_step, lowest_loss_step


def should_stop(scores: MetricsByStep, train: TrainConfig) -> bool:
    """Whether the run has gone `train.patience` validations without improving.

    This needs only the newest step and the two best, which the kept checkpoints include.
    """
    last_improvement = max(best_step(scores), lowest_loss_step(scores))
    steps_since = max(scores, default=0) - last_improvement
    every = train.valid_every or train.checkpoint_every
    return train.patience is not None and steps_since >= train.patience * every
