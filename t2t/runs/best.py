"""`train.keep=best`: which checkpoint scored best on the validation set."""

from collections.abc import Mapping

from t2t.runs.checkpoints import Checkpoints
from t2t.tasks.registry import TASKS
from t2t.tasks.task import Task

PLUGIN_METRIC = "valid_metric"
MetricsByStep = Mapping[int, Mapping[str, float]]
"""The metrics of validated steps."""


def scores_in(checkpoints: Checkpoints) -> dict[int, Mapping[str, float]]:
    by_step = {
        step: manifest.get("metrics", {}) for step, manifest in checkpoints.manifests().items()
    }
    return {step: metrics for step, metrics in by_step.items() if "valid_loss" in metrics}


def has_score(metrics: Mapping[str, float]) -> bool:
    return any(key in metrics for key in map(key_of, TASKS))


def score_in(metrics: Mapping[str, float]) -> float:
    """A plug-in's validation metric, or else the task's main one, such as BLEU."""
    return next(metrics[key] for key in (PLUGIN_METRIC, *map(key_of, TASKS)) if key in metrics)


def signed_score(metrics: Mapping[str, float]) -> float:
    """`score_in`, negated if it is an error rate, so that higher is better."""
    counts_errors = any(task.lower_is_better and key_of(task) in metrics for task in TASKS)
    return (
        -score_in(metrics) if counts_errors and PLUGIN_METRIC not in metrics else score_in(metrics)
    )


def key_of(task: type[Task]) -> str:
    return f"valid_{task.metric.lower()}"


def best_step(scores: MetricsByStep) -> int:
    """The step with the best score, or 0. The loss breaks a tie, as early BLEU is often zero."""
    return max(scores, key=lambda s: (signed_score(scores[s]), -scores[s]["valid_loss"]), default=0)


def lowest_loss_step(scores: MetricsByStep) -> int:
    return min(scores, key=lambda step: scores[step]["valid_loss"], default=0)
