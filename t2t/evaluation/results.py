"""What `t2t.evaluate` returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from t2t import paper
from t2t.config import DecodeConfig
from t2t.evaluation.scoring import Evaluation
from t2t.evaluation.test_sets import TestSet
from t2t.metrics.scores import known_scores


@dataclass(frozen=True)
class Report:
    """The result on one test set."""

    result: Evaluation
    test_set: TestSet
    steps: list[int]
    decode: DecodeConfig
    published: paper.Published | None
    saved_in: Path | None


@dataclass(frozen=True, repr=False)
class Results:
    """A model's scores on one test set or several.

    `scores` and `outputs` are those of the first set, and its scores are attributes too, as in
    `results.bleu`. `sets` has the scores of every named set and direction.
    """

    reports: list[Report]

    @property
    def scores(self) -> Any:
        return self.reports[0].result.scores

    @property
    def outputs(self) -> list[str]:
        return self.reports[0].result.outputs

    @property
    def sets(self) -> dict[str, Any]:
        labelled = (report for report in self.reports if report.test_set.label)
        return {report.test_set.label: report.result.scores for report in labelled}

    def as_json(self) -> dict[str, Any]:
        first = self.reports[0]
        facts = {"task": first.result.task.name, "steps": first.steps}
        sets = {label: known_scores(scores) for label, scores in self.sets.items()}
        return known_scores(self.scores) | facts | ({"sets": sets} if sets else {})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "reports":
            raise AttributeError(name)
        return getattr(self.scores, name)

    def __repr__(self) -> str:
        return "\n".join(f"{each.test_set.title}: {each.result.scores}" for each in self.reports)
