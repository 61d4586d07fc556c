"""Classification: giving a text one of the labels that training saw, scored by accuracy and F1.

A label is a target of one token. So a classifier has translation's tokenized dataset, batches and
loss, and differs only in its output layer.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import mean

from t2t.config import Config, DataConfig
from t2t.config.spec import ModelSpec, OutputLayer
from t2t.data.sides import Source
from t2t.data.text import Pair
from t2t.data.tokenizers.protocol import Tokenizer
from t2t.errors import UserError
from t2t.runtime.console import notice, notice_once
from t2t.tasks.task import Task

LABELS_FILE = "labels.json"
# The most labels that a message lists. A corpus with more labels may have its text and label
# columns swapped.
_FEW_LABELS = 20


@dataclass(frozen=True)
class ClassScores:
    """Accuracy and F1, in percent."""

    accuracy: float
    f1: float
    """Macro F1: the mean of the F1 scores of the classes."""
    f1_by_class: dict[str, float]
    """The F1 of each class that is predicted, or is the right answer, at least once."""
    lines: int

    def rows(self) -> list[tuple[str, float, str]]:
        """Return a (name, value, note) row for each line of scores that `t2t eval` prints."""
        by_class = [("", f1, label) for label, f1 in self.f1_by_class.items()]
        overall = [("accuracy", self.accuracy, ""), ("F1", self.f1, "the mean of the classes':")]
        return overall + by_class


class Classification(Task):
    name, output_name, metric = "classification", "prediction", "accuracy"
    score_names = {"accuracy": "accuracy", "f1": "F1"}

    @classmethod
    def extend_tokenizer(
        cls, tokenizer: Tokenizer, data: DataConfig, pairs: Callable[[], Iterable[Pair]], where: str
    ) -> Tokenizer:
        return Labels(tokenizer, _labels_in(pairs(), where))

    @classmethod
    def assumed_spec(cls, config: Config) -> ModelSpec:
        return replace(super().assumed_spec(config), output_layer=OutputLayer(("yes", "no")))

    def check_student(self, student: Tokenizer, teacher: object) -> None:
        if student.output_layer.labels != self.labels:
            raise UserError(f"{teacher} has other classes than the corpus, so it cannot teach.")
        super().check_student(student, teacher)

    def encode(
        self, lines: Sequence[str], split: bool = False, first: int = 1
    ) -> Sequence[Sequence[Source]]:
        """Tokenize each line as one source, with no task prefix. Cut off and report long lines."""
        encoded, most = self.tokenizer.source.encode(lines), self.max_length
        if too_long := [number for number, ids in enumerate(encoded, first) if len(ids) > most]:
            notice(
                f"Only the first {most} tokens of a line are read. {len(too_long):,} lines have "
                f"more, the first being line {too_long[0]:,}."
            )
        return [
            [[*ids[:-1][: most - 1], ids[-1]]] if line else []
            for line, ids in zip(lines, encoded, strict=True)
        ]

    def render(self, line: str, outputs: Sequence[list[int]]) -> str:
        return "".join(self.labels[label] for (label,) in outputs)

    def check_references(self, references: Sequence[str], where: object) -> None:
        known = set(self.labels)
        for number, label in enumerate(references, 1):
            if label not in known:
                raise UserError(
                    f"Example {number:,} of {where} has the label {label!r}, which training never "
                    f"saw.\nThe classes are {list_labels(self.labels)}."
                )

    def score(
        self, outputs: Sequence[str], references: Sequence[str], tokenize: str | None
    ) -> ClassScores:
        return score_classes(outputs, references)


class Labels(Tokenizer):
    """A classifier's tokenizer. A target is one label's id, and a source is ordinary text."""

    kind = "labels"
    has_end_token = False

    def __init__(self, text: Tokenizer, labels: Sequence[str]) -> None:
        self._text, self.labels = text, tuple(labels)
        listed = json.dumps(self.labels, ensure_ascii=False).encode()
        self.files = {**text.files, LABELS_FILE: listed}
        self.sha256 = hashlib.sha256(text.sha256.encode() + listed).hexdigest()
        self.size, self.start_id = text.size, text.start_id
        self.pad_id, self.end_id = text.pad_id, text.end_id
        self.input_layer, self.output_layer = text.input_layer, OutputLayer(self.labels)
        self._ids = {label: number for number, label in enumerate(self.labels)}

    @property
    def without_head(self) -> Tokenizer:
        return self._text

    @property
    def source(self) -> Tokenizer:
        return self._text.source

    @property
    def sides(self) -> tuple[Tokenizer, Tokenizer]:
        return self._text.sides[0], self

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Return `[label id]` for each text that is a known label, and `[]` for any other text."""
        return [[self._ids[text]] if text in self._ids else [] for text in texts]

    def decode(self, ids: Sequence[int]) -> str:
        return self.labels[ids[0]]


def load_tokenizer(file: bytes, text: Tokenizer) -> Labels:
    return Labels(text, json.loads(file))


def _labels_in(pairs: Iterable[Pair], where: object) -> list[str]:
    """Return a training corpus's sorted labels. Refuse labels that do not look like classes."""
    counts = Counter(label for text, label in pairs if text and label)
    if len(counts) < 2:
        raise UserError(
            f"{where} has only one class: {list_labels(counts)}. A classifier needs two or more."
        )
    if len(counts) > max(_FEW_LABELS, counts.total() / 2):
        raise UserError(
            f"{where} has {len(counts):,} labels for {counts.total():,} texts, such as "
            f"{next(iter(counts))[:60]!r}.\nThe text must come first and the label second. "
            "The corpus's `columns` key chooses other columns."
        )
    first, *others = counts
    if counts[first] == 1 and counts.total() > _FEW_LABELS * len(others):
        raise UserError(
            f"In {where}, only the first row has the label {first!r}, so it may be a header.\n"
            "Name its two columns in data.source_lang and data.target_lang, or remove the row."
        )
    common = ", ".join(f"{label} ({count:,})" for label, count in counts.most_common(_FEW_LABELS))
    notice_once(f"{len(counts):,} classes: {common}{', ...' if len(counts) > _FEW_LABELS else '.'}")
    return sorted(counts)


def list_labels(labels: Iterable[str]) -> str:
    """Return the first few labels as a quoted, comma-separated list for an error message."""
    labels = list(labels)
    return ", ".join(map(repr, labels[:_FEW_LABELS])) + (", ..." if labels[_FEW_LABELS:] else "")


def score_classes(predictions: Sequence[str], references: Sequence[str]) -> ClassScores:
    pairs = zip(predictions, references, strict=True)
    hits = Counter(right for predicted, right in pairs if predicted == right)
    both = Counter([*predictions, *references])
    f1 = {label: 200 * hits[label] / both[label] for label in sorted(both) if label}
    return ClassScores(100 * hits.total() / len(references), mean(f1.values()), f1, len(references))
