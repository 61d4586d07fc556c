"""Telling a run that has diverged, though its loss is finite, from one that only overfits."""

import math
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

VALIDATIONS = 3  # Bad validations in a row that mean divergence. A passing spike is shorter.
# A loss is bad once it exceeds the best by half of that, clipped to these bounds in nats a token.
_SHARE, _LEAST_RISE, _MOST_RISE = 0.5, 0.25, 1.0
_NOISE = 0.1  # A step whose validation loss is within this of the best is good to fork from.


class Diverged(Exception):
    def __init__(self, what: str, last_good_step: int | None = None) -> None:
        """`last_good_step` is None if it is not known when the trouble began."""
        self.what, self.last_good_step = what, last_good_step


class _Losses(NamedTuple):
    """Losses in nats per token. They have no label smoothing, as a fork may change that setting."""

    step: int
    validation: float
    training: float


@dataclass
class Health:
    """Detects divergence: a validation loss far above its best, with a risen training loss.

    Until there has been a sound validation, the lowest training loss stands in for the best.
    """

    last_good_step: int = 0
    bad_steps: set[int] = field(default_factory=set)
    _best: _Losses | None = None
    _lowest_training: _Losses | None = None
    _recent_training: deque[float] = field(default_factory=lambda: deque(maxlen=VALIDATIONS))
    _bad_in_a_row: list[_Losses] = field(default_factory=list)

    def add(self, step: int, metrics: Mapping[str, float]) -> None:
        """Take note of a line of `metrics.jsonl`."""
        training = _nll(metrics, "")
        if math.isfinite(validation := _nll(metrics, "valid_")):
            self._judge(_Losses(step, validation, training))
        self._recent_training.append(training)
        held = max(self._recent_training)  # One line alone may be of unusually easy batches.
        is_lowest = not self._lowest_training or held < self._lowest_training.training
        if is_lowest and len(self._recent_training) == VALIDATIONS:
            self._lowest_training = _Losses(step, held, held)

    def check(self, has_ended: bool = False) -> None:
        """Raise `Diverged` if the run has diverged.

        During training that takes repeated bad validations. If the run `has_ended`, one is enough.
        """
        bad, best = self._bad_in_a_row, self._best or self._lowest_training
        if best and len(bad) >= (1 if has_ended else VALIDATIONS):
            raise Diverged(
                f"The run has diverged. Since step {best.step:,}, its training loss has risen from "
                f"{best.training:,.2f} to {bad[-1].training:,.2f}, and its validation loss is now "
                f"{bad[-1].validation:,.2f}, both without label smoothing.",
                self.last_good_step or None,
            )

    def _judge(self, now: _Losses) -> None:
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


def _nll(metrics: Mapping[str, float], prefix: str) -> float:
    """A line's unsmoothed loss, or NaN. Runs of earlier releases logged only its perplexity."""
    return metrics.get(f"{prefix}nll", math.log(metrics.get(f"{prefix}perplexity", math.nan)))


def health_of(lines: Iterable[Mapping[str, float]]) -> Health:
    """The health of a run whose `metrics.jsonl` has those lines."""
    health = Health()
    for line in lines:
        health.add(int(line["step"]), line)
    return health
