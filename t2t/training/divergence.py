"""Telling a run that has diverged, though its loss is finite, from one that only overfits."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

VALIDATIONS = 3  # In a row. A spike from which training recovers is shorter.
# A rise counts from half the best loss on, but within these bounds, in nats a token.
_SHARE, _LEAST_RISE, _MOST_RISE = 0.5, 0.25, 1.0
_NOISE = 0.1  # A step whose validation loss is within this of the best is good to fork from.


class Diverged(Exception):
    def __init__(self, what: str, last_good_step: int | None = None) -> None:
        """`last_good_step` is None if it is not known when the trouble began."""
        self.what, self.last_good_step = what, last_good_step


@dataclass
class Health:
    """Follows the validation loss, without label smoothing so that a fork may change that.

    In overfitting, it rises while the training loss falls. In divergence, both rise.
    """

    last_good_step: int = 0
    bad_steps: set[int] = field(default_factory=set)
    _best: Mapping[str, float] | None = None
    _best_step: int = 0
    _bad_in_a_row: list[Mapping[str, float]] = field(default_factory=list)

    def add(self, step: int, metrics: Mapping[str, float]) -> None:
        """Take note of a line of `metrics.jsonl`."""
        if not math.isfinite(metrics.get("valid_perplexity", math.nan)):
            return
        if self._best is None or metrics["valid_perplexity"] < self._best["valid_perplexity"]:
            self._best, self._best_step = dict(metrics), step
        valid_rise, training_rise = (
            math.log(metrics[key] / self._best[key]) for key in ("valid_perplexity", "perplexity")
        )
        best_loss = math.log(self._best["valid_perplexity"])
        margin = min(max(_SHARE * best_loss, _LEAST_RISE), _MOST_RISE)
        if valid_rise <= _NOISE:
            self.last_good_step = step
        if valid_rise > margin and training_rise > margin / 2:
            self.bad_steps.add(step)
            self._bad_in_a_row.append(dict(metrics))
        else:
            self._bad_in_a_row.clear()

    def check(self, has_ended: bool = False) -> None:
        """Raise `Diverged` if it has. A run that `has_ended` has no steps left to recover in."""
        bad = self._bad_in_a_row
        if self._best and len(bad) >= (1 if has_ended else VALIDATIONS):
            raise Diverged(
                "The run has diverged. Its validation perplexity was "
                f"{self._best['valid_perplexity']:,.2f} at step {self._best_step:,} and is now "
                f"{bad[-1]['valid_perplexity']:,.2f}, and the training loss has risen too.",
                self.last_good_step,
            )


def health_of(lines: Iterable[Mapping[str, float]]) -> Health:
    """Of a run whose `metrics.jsonl` has those lines."""
    health = Health()
    for line in lines:
        health.add(int(line["step"]), line)
    return health
