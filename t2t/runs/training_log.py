"""Reading a run's logged metrics: which step scored best, and whether the run has diverged.

`metrics.jsonl` has a line for each logged step. A kill or a full disk may have truncated a line.
"""

import contextlib
import json
import math
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from t2t.runs import migrate
from t2t.runs.run_folder import Run
from t2t.tasks.registry import TASKS
from t2t.tasks.task import Task

if TYPE_CHECKING:
    from t2t.runs.checkpoints import Checkpoints

PLUGIN_METRIC = "valid_metric"
MetricsByStep = Mapping[int, Mapping[str, float]]
"""The metrics of each step that was validated."""
_BAD_VALIDATIONS = 3  # So many bad validations in a row are divergence, and fewer are a spike.
# A validation loss is bad if it exceeds the best loss by a margin of `_SHARE` times the best loss.
# The margin is kept between `_LEAST_RISE` and `_MOST_RISE`, in nats per token.
_SHARE, _LEAST_RISE, _MOST_RISE = 0.5, 0.25, 1.0
_NOISE = 0.1  # A step whose validation loss is within this of the best is good to fork from.


def lines_until(run: Run, step: int) -> tuple[dict[int, bytes], int]:
    """Return `{step: line}` of `metrics.jsonl` up to `step`, and the last step in the whole log."""
    lines = {}
    for line in run.metrics_file.read_bytes().splitlines(True) if run.metrics_file.exists() else []:
        # Skip a line that a kill or a full disk cut short.
        with contextlib.suppress(ValueError, KeyError):
            lines[json.loads(line)["step"]] = line.rstrip() + b"\n"
    return {key: line for key, line in lines.items() if key <= step}, max(lines, default=0)


def logged_losses(run: Run, step: int) -> list[dict[str, float]]:
    """Return the unsmoothed training and validation losses that were logged up to `step`."""
    lines = map(migrate.upgrade_log_line, map(json.loads, lines_until(run, step)[0].values()))
    keys = "step", "nll", "valid_nll"
    return [{key: line[key] for key in keys if key in line} for line in lines if "nll" in line]


def perplexity(nll: float) -> float:
    """Return exp(`nll`), capped so that a diverging run's perplexity stays within fp32."""
    return math.exp(min(nll, 80))


def perplexity_text(value: float) -> str:
    return "over a million" if value > 1e6 else f"{value:,.2f}"


def scores_in(checkpoints: "Checkpoints") -> dict[int, Mapping[str, float]]:
    """Return the metrics of each checkpoint that was validated, by its step."""
    by_step = {step: manifest["metrics"] for step, manifest in checkpoints.manifests().items()}
    return {step: metrics for step, metrics in by_step.items() if "valid_loss" in metrics}


def has_score(metrics: Mapping[str, float]) -> bool:
    """Whether the metrics include a task's validation score, and not only losses."""
    return any(key in metrics for key in map(key_of, TASKS))


def score_in(metrics: Mapping[str, float]) -> float:
    """Return the validation score in `metrics`: a plug-in's, or else the task's, such as BLEU."""
    return next(metrics[key] for key in (PLUGIN_METRIC, *map(key_of, TASKS)) if key in metrics)


def _signed_score(metrics: Mapping[str, float]) -> float:
    """Return the validation score, negated if it is an error rate, so that higher is better."""
    counts_errors = any(task.lower_is_better and key_of(task) in metrics for task in TASKS)
    return (
        -score_in(metrics) if counts_errors and PLUGIN_METRIC not in metrics else score_in(metrics)
    )


def key_of(task: type[Task]) -> str:
    """Return the key under which a task's main validation score is logged, such as "valid_bleu"."""
    return f"valid_{task.metric.lower()}"


def best_step(scores: MetricsByStep) -> int:
    """Return the best-scoring step, or 0. The loss breaks ties, as early BLEU is often zero."""
    return max(
        scores, key=lambda s: (_signed_score(scores[s]), -scores[s]["valid_loss"]), default=0
    )


def lowest_loss_step(scores: MetricsByStep) -> int:
    return min(scores, key=lambda step: scores[step]["valid_loss"], default=0)


class Diverged(Exception):
    """Training has diverged, or a loss is no longer finite."""

    def __init__(self, what: str, last_good_step: int | None = None) -> None:
        """`last_good_step` is the last step before the divergence began, or None if unknown."""
        self.what, self.last_good_step = what, last_good_step


class _Losses(NamedTuple):
    """Losses in nats per token. They have no label smoothing, as a fork may change that setting."""

    step: int
    validation: float
    training: float


@dataclass
class Health:
    """Detects divergence: a validation loss far above its best, while the training loss rises too.

    A run that only overfits has no rise in its training loss. Until there has been a good
    validation, the lowest training loss stands in for the best validation loss.
    """

    last_good_step: int = 0
    bad_steps: set[int] = field(default_factory=set)
    _best: _Losses | None = None
    _lowest_training: _Losses | None = None
    _recent_training: deque[float] = field(default_factory=lambda: deque(maxlen=_BAD_VALIDATIONS))
    _bad_in_a_row: list[_Losses] = field(default_factory=list)

    def add(self, step: int, metrics: Mapping[str, float]) -> None:
        """Update the divergence check with the losses in one line of `metrics.jsonl`."""
        training = metrics.get("nll", math.nan)
        if math.isfinite(validation := metrics.get("valid_nll", math.nan)):
            self._judge_validation(_Losses(step, validation, training))
        self._recent_training.append(training)
        # Take the highest recent loss, because a single low one may come from unusually easy
        # batches.
        held = max(self._recent_training)
        is_lowest = not self._lowest_training or held < self._lowest_training.training
        if is_lowest and len(self._recent_training) == _BAD_VALIDATIONS:
            self._lowest_training = _Losses(step, held, held)

    def check(self, has_ended: bool = False) -> None:
        """Raise `Diverged` if the run has diverged.

        During training that takes repeated bad validations. If the run `has_ended`, one is enough.
        """
        bad, best = self._bad_in_a_row, self._best or self._lowest_training
        if best and len(bad) >= (1 if has_ended else _BAD_VALIDATIONS):
            raise Diverged(
                f"The run has diverged. Since step {best.step:,}, its training loss has risen from "
                f"{best.training:,.2f} to {bad[-1].training:,.2f}, and its validation loss is now "
                f"{bad[-1].validation:,.2f}, both without label smoothing.",
                self.last_good_step or None,
            )

    def _judge_validation(self, now: _Losses) -> None:
        if best := self._best or self._lowest_training:
            margin = min(max(_SHARE * best.validation, _LEAST_RISE), _MOST_RISE)
            training_margin = margin / 2 if self._best else _MOST_RISE
            has_risen = now.validation > best.validation + margin
            if has_risen and now.training > best.training + training_margin:
                self.bad_steps.add(now.step)
                self._bad_in_a_row.append(now)
                return
        self._bad_in_a_row.clear()
        if not self._best or now.validation < self._best.validation:
            self._best = now
        if now.validation <= self._best.validation + _NOISE:
            self.last_good_step = now.step


def health_of(lines: Iterable[Mapping[str, float]]) -> Health:
    """Return a divergence detector, `Health`, that has been fed `lines` from `logged_losses`."""
    health = Health()
    for line in lines:
        health.add(int(line["step"]), line)
    return health
