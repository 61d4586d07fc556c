"""`train.keep=best`: which checkpoint scored best, and when to give up hope of a better."""

from collections.abc import Mapping

from t2t.config import TrainConfig
from t2t.description import TASKS
from t2t.tasks.task import Task
from t2t.training.checkpoints import Checkpoints

Scores = Mapping[int, Mapping[str, float]]
"""The metrics of validated steps."""


def scores_in(checkpoints: Checkpoints) -> dict[int, Mapping[str, float]]:
    found = {step: about.get("metrics", {}) for step, about in checkpoints.manifests().items()}
    return {step: metrics for step, metrics in found.items() if "valid_loss" in metrics}


def has_score(metrics: Mapping[str, float]) -> bool:
    return any(key in metrics for key in map(key_of, TASKS.values()))


def score_in(metrics: Mapping[str, float]) -> float:
    """The task's own metric."""
    return next(metrics[key] for key in map(key_of, TASKS.values()) if key in metrics)


def merit(metrics: Mapping[str, float]) -> float:
    """That, or its negative if it counts errors."""
    counts_errors = any(task.lower_is_better and key_of(task) in metrics for task in TASKS.values())
    return -score_in(metrics) if counts_errors else score_in(metrics)


def key_of(task: type[Task]) -> str:
    return f"valid_{task.metric.lower()}"


def by_score(scores: Scores) -> int:
    """The step, or 0. The loss decides a tie, as a young model's BLEU is often zero."""
    return max(scores, key=lambda s: (merit(scores[s]), -scores[s]["valid_loss"]), default=0)


def by_loss(scores: Scores) -> int:
    return min(scores, key=lambda step: scores[step]["valid_loss"], default=0)


def is_hopeless(scores: Scores, train: TrainConfig) -> bool:
    """It takes only the newest step and the two best, so the kept checkpoints can tell."""
    since = max(scores, default=0) - max(by_score(scores), by_loss(scores))
    every = train.valid_every or train.checkpoint_every
    return train.patience is not None and since >= train.patience * every
