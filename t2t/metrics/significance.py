"""How much of a score, or of a difference, is the luck of the test set (Koehn 2004)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sacrebleu.significance import PairedTest

from t2t.metrics.scores import Metric

MOST_LINES = 10_000  # sacreBLEU holds all of its 1,000 resamples in memory at once.


class BootstrapResult(NamedTuple):
    margin: float | None = None
    """Half the width of the 95% confidence interval."""
    p_value: float | None = None
    """The p-value of the difference from the first system."""


def bootstrap(
    systems: Sequence[Sequence[str]], references: Sequence[Sequence[str]], measure: Metric
) -> list[BootstrapResult]:
    """sacreBLEU's paired bootstrap, with its fixed seed. Over `MOST_LINES` lines, it is skipped."""
    if len(systems[0]) > MOST_LINES:
        return [BootstrapResult()] * len(systems)
    metric, prepare = measure
    named: Any = [(str(number), prepare(lines)) for number, lines in enumerate(systems)]
    columns: Any = PairedTest(
        named, {"": metric}, list(map(prepare, references)), test_type="bs"
    )()[1]
    _, (first, *others) = columns.values()
    return [
        BootstrapResult(float(first.ci)),
        # Between equal systems no resample differs more, which sacreBLEU takes for significance.
        *(
            BootstrapResult(float(r.ci), 1.0 if r.score == first.score else r.p_value)
            for r in others
        ),
    ]
