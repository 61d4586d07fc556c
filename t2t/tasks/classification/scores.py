"""Accuracy and F1, in percent."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mean


@dataclass(frozen=True)
class ClassScores:
    accuracy: float
    f1: float
    """The mean over the classes (macro F1)."""
    f1_by_class: dict[str, float]
    """The F1 of each class that is predicted, or is the right answer, at least once."""
    lines: int

    def rows(self) -> list[tuple[str, float, str]]:
        """The name, value and note of each line that `t2t eval` prints."""
        by_class = [("", f1, label) for label, f1 in self.f1_by_class.items()]
        overall = [("accuracy", self.accuracy, ""), ("F1", self.f1, "the mean of the classes':")]
        return overall + by_class


def score_classes(predictions: Sequence[str], references: Sequence[str]) -> ClassScores:
    pairs = zip(predictions, references, strict=True)
    hits = Counter(right for predicted, right in pairs if predicted == right)
    both = Counter([*predictions, *references])
    f1 = {label: 200 * hits[label] / both[label] for label in sorted(both) if label}
    return ClassScores(100 * hits.total() / len(references), mean(f1.values()), f1, len(references))
