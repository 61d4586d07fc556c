"""A predictor's scores on a corpus: the same code for validation and for `t2t eval`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from t2t.data.text import Pair, write_lines
from t2t.predictor import Predictor
from t2t.tasks.task import Task


@dataclass(frozen=True)
class Evaluation:
    task: Task
    sources: list[str]
    references: list[str]
    outputs: list[str]
    scores: Any
    """Of the task's own kind."""

    @property
    def score(self) -> float:
        return getattr(self.scores, self.task.metric.lower())

    def samples(self, count: int = 3) -> str:
        picks = range(0, len(self.sources), -(-len(self.sources) // count))
        return "\n".join(
            f"  source       {self.sources[index]}\n"
            f"  {self.task.output_name:13}{self.outputs[index]}\n"
            f"  reference    {self.references[index]}\n"
            for index in picks
        )

    def write(self, folder: Path) -> None:
        """With the sources and references, since TFDS gives a test set in an order of its own."""
        source_lang, target_lang = self.task.source_lang or "txt", self.task.target_lang or "txt"
        write_lines(folder / f"source.{source_lang}", self.sources)
        write_lines(folder / f"reference.{target_lang}", self.references)
        write_lines(folder / f"{self.task.output_name}.{target_lang}", self.outputs)


def evaluate(predictor: Predictor, pairs: Sequence[Pair]) -> Evaluation:
    sources, references = map(list, zip(*pairs, strict=True))
    outputs = predictor.predict(sources, split=False)
    task, decode = predictor.description.task, predictor.description.decode
    scores = task.score(outputs, references, decode.tokenize)
    return Evaluation(task, sources, references, outputs, scores)
