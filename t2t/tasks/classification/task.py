"""The task of giving a text one of the labels that training saw."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from t2t.config import Config, DataConfig
from t2t.config.spec import ModelSpec, OutputLayer
from t2t.data.text import Pair
from t2t.data.tokenizers.protocol import Tokenizer
from t2t.errors import UserError
from t2t.runtime.console import notice
from t2t.tasks.classification.labels import Labels, labels_in, listing
from t2t.tasks.classification.scores import ClassScores, score_classes
from t2t.tasks.task import Task


class Classification(Task):
    name, output_name, metric = "classification", "prediction", "accuracy"
    score_names = {"accuracy": "accuracy", "f1": "F1"}

    @classmethod
    def extend_tokenizer(
        cls, tokenizer: Tokenizer, data: DataConfig, pairs: Callable[[], Iterable[Pair]], where: str
    ) -> Tokenizer:
        return Labels(tokenizer, labels_in(pairs(), where))

    @classmethod
    def assumed_spec(cls, config: Config) -> ModelSpec:
        return replace(super().assumed_spec(config), output_layer=OutputLayer(("yes", "no")))

    @property
    def labels(self) -> tuple[str, ...]:
        return self.tokenizer.output_layer.labels

    def check_student(self, student: Tokenizer, teacher: object) -> None:
        if student.output_layer.labels != self.labels:
            raise UserError(f"{teacher} has other classes than the corpus, so it cannot teach.")
        super().check_student(student, teacher)

    def encode(self, lines: Sequence[str], first: int = 1) -> list[list[int]]:
        """Encode lines without a task prefix, truncated to the model's length.

        `first` is the line number of `lines[0]`, for messages.
        """
        encoded, most = self.tokenizer.source.encode(lines), self.max_length
        if too_long := [number for number, ids in enumerate(encoded, first) if len(ids) > most]:
            notice(
                f"Only the first {most} tokens of a line are read. {len(too_long):,} lines have "
                f"more, the first being line {too_long[0]:,}."
            )
        return [[*ids[:-1][: most - 1], ids[-1]] for ids in encoded]

    def probabilities(self, line: str, log_probs: np.ndarray) -> dict[str, float]:
        """Each label's probability. A blank line gets none."""
        pairs = zip(self.labels, np.exp(log_probs).tolist(), strict=True)
        return dict(pairs) if line else {}

    @staticmethod
    def likeliest(probabilities: dict[str, float]) -> str:
        return max(probabilities, key=probabilities.__getitem__, default="")

    def check(self, references: Sequence[str], where: object) -> None:
        known = set(self.labels)
        for number, label in enumerate(references, 1):
            if label not in known:
                raise UserError(
                    f"Example {number:,} of {where} has the label {label!r}, which training never "
                    f"saw.\nThe classes are {listing(self.labels)}."
                )

    def score(
        self, outputs: Sequence[str], references: Sequence[str], tokenize: str | None
    ) -> ClassScores:
        return score_classes(outputs, references)
