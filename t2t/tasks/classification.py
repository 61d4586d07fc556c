"""Classification: a text or a media file to one of the labels that training saw."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from t2t.data.tokenizers.classes import listing
from t2t.errors import UserError
from t2t.system.console import notice
from t2t.tasks.media import read_files
from t2t.tasks.task import Task

if TYPE_CHECKING:
    from t2t.metrics.classes import ClassScores


class Classification(Task):
    name, output_name, metric = "classification", "prediction", "accuracy"

    def encode(self, lines: Sequence[str], first: int = 1) -> list[list[int]]:
        """Encode lines without a task prefix, cut to the model's length.

        `first` is the first's number.
        """
        if self.tokenizer.media:
            return read_files(self.tokenizer, lines, first)
        encoded, most = self.tokenizer.source.encode(lines), self.max_length
        if too_long := [number for number, ids in enumerate(encoded, first) if len(ids) > most]:
            notice(
                f"Only the first {most} tokens of a line are read. {len(too_long):,} lines have "
                f"more, the first being line {too_long[0]:,}."
            )
        return [[*ids[:-1][: most - 1], ids[-1]] for ids in encoded]

    def probabilities(self, line: str, log_probs: np.ndarray) -> dict[str, float]:
        """Each label's probability. A blank line gets none."""
        own = zip(self.tokenizer.labels, np.exp(log_probs).tolist(), strict=True)
        return dict(own) if line else {}

    @staticmethod
    def likeliest(probabilities: dict[str, float]) -> str:
        return max(probabilities, key=probabilities.__getitem__, default="")

    def check(self, references: Sequence[str], where: object) -> None:
        known = set(self.tokenizer.labels)
        for number, label in enumerate(references, 1):
            if label not in known:
                raise UserError(
                    f"Example {number:,} of {where} has the label {label!r}, which training never "
                    f"saw.\nThe classes are {listing(self.tokenizer.labels)}."
                )

    def score(
        self, outputs: Sequence[str], references: Sequence[str], tokenize: str | None
    ) -> "ClassScores":
        from t2t.metrics.classes import score_classes  # Its package is slow to import.

        return score_classes(outputs, references)
