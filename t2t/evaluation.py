"""A predictor's scores on a corpus, as `t2t eval` reports them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from t2t.data.text import Pair, write_lines
from t2t.files import read_json, write_json
from t2t.predictor import Predictor
from t2t.tasks.task import Task

_ORIGIN = "origin.json"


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

    def samples(self) -> str:
        return samples(self.task, self.sources, self.outputs, self.references)

    def write(self, folder: Path, origin: dict[str, Any]) -> None:
        """With the sources and references, as a test set may be held out or come from TFDS."""
        (folder / _ORIGIN).unlink(missing_ok=True)
        texts = self.sources, self.references, self.outputs
        for name, lines in zip(_file_names(self.task), texts, strict=True):
            write_lines(folder / name, lines)
        write_json(folder / _ORIGIN, origin)


def samples(task: Task, sources: list[str], outputs: list[str], references: list[str]) -> str:
    """Three examples, spread over the corpus."""
    return "\n".join(
        f"  source       {sources[index]}\n"
        f"  {task.output_name:13}{outputs[index]}\n"
        f"  reference    {references[index]}\n"
        for index in range(0, len(sources), -(-len(sources) // 3))
    )


def evaluate(predictor: Predictor, pairs: Sequence[Pair]) -> Evaluation:
    sources, references = map(list, zip(*pairs, strict=True))
    return _scored(predictor, sources, references, predictor.predict(sources, split=False))


def origin_of(predictor: Predictor, corpus_digest: str | None) -> dict[str, Any]:
    """What decides a run's outputs."""
    decode = predictor.description.decode.model_dump()
    return {"steps": predictor.steps, "decode": decode, "corpus": corpus_digest}


def saved(predictor: Predictor, folder: Path, origin: dict[str, Any]) -> Evaluation | None:
    """What `write` left in `folder`, if that is what evaluating again would give."""
    files = [folder / name for name in (_ORIGIN, *_file_names(predictor.description.task))]
    if not all(file.is_file() for file in files) or read_json(files[0]) != origin:
        return None
    return _scored(predictor, *(file.read_bytes().decode().split("\n")[:-1] for file in files[1:]))


def _file_names(task: Task) -> list[str]:
    source, target = task.source_lang or "txt", task.target_lang or "txt"
    return [f"source.{source}", f"reference.{target}", f"{task.output_name}.{target}"]


def _scored(
    predictor: Predictor, sources: list[str], references: list[str], outputs: list[str]
) -> Evaluation:
    task, decode = predictor.description.task, predictor.description.decode
    scores = task.score(outputs, references, decode.tokenize)
    return Evaluation(task, sources, references, outputs, scores)
