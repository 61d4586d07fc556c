"""A model's outputs and scores on a list of pairs, and the folder in which they are saved."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from t2t.data.text import Pair
from t2t.inference.predictor import Predictor
from t2t.metrics import bleu_and_length_ratio, measures
from t2t.parameters import digest
from t2t.runs import migrate
from t2t.runtime import outputs
from t2t.runtime.files import fingerprint, json_line, read_json
from t2t.tasks.task import Task

_ORIGIN = "origin.json"


@dataclass(frozen=True)
class Evaluation:
    """A model's outputs for a test set, and their scores."""

    task: Task
    sources: list[str]
    references: list[str]
    outputs: list[str]
    scores: Any
    """The task's dataclass of scores, such as `Scores` for translation."""
    more_references: Sequence[list[str]] = ()

    @property
    def score(self) -> float:
        return getattr(self.scores, self.task.metric.lower())

    def samples(self) -> str:
        return samples(self.task, self.sources, self.outputs, self.references)

    def write(self, folder: Path, origin: dict[str, Any]) -> None:
        """Save the outputs in `folder`, with `origin`, which records what produced them.

        The sources and references are saved too, because they may exist in no other file.
        """
        texts = self.sources, self.references, self.outputs, *self.more_references
        names = _file_names(self.task, len(self.more_references))
        files = {
            name: "".join(f"{line}\n" for line in lines).encode(errors="surrogateescape")
            for name, lines in zip(names, texts, strict=True)
        }
        # With this hash, `saved` can reject files that were later edited or only partly rewritten.
        origin = origin | {"files": _hash_of(files.values())}
        files[_ORIGIN] = json_line(origin, indent=2).encode() + b"\n"
        migrate.add_receipts(folder, files)
        outputs.write_in(folder, files)


def check_folder(
    folder: Path, task: Task, more_references: int = 0, inputs: Sequence[Path] = ()
) -> None:
    """Raise a `UserError` if saving outputs in `folder` would replace a user's file or an input."""
    names = [*_file_names(task, more_references), _ORIGIN]
    migrate.add_receipts(folder, names)
    outputs.check_folder(folder, names)
    for name in names if inputs else ():
        outputs.check_file(folder / name, *inputs)


def samples(task: Task, sources: list[str], outputs: list[str], references: list[str]) -> str:
    """Format up to three evenly spaced sources with their outputs and references, for printing."""
    return "\n".join(
        f"  source       {sources[index]}\n"
        f"  {task.output_name:13}{outputs[index]}\n"
        f"  reference    {references[index]}\n"
        for index in range(0, len(sources), -(-len(sources) // 3))
    )


def evaluate(
    predictor: Predictor,
    pairs: Sequence[Pair],
    more_references: Sequence[list[str]] = (),
    optional_fields: Sequence[str] = (),
) -> Evaluation:
    """Decode and score the pairs as they are, with no sentence splitting or placeholder handling.

    `optional_fields` are the further fields of `Scores` to compute, such as "ter".
    """
    task, (sources, references) = predictor.metadata.task, map(list, zip(*pairs, strict=True))
    answers = predictor.predict(sources, split=False, raw=True)
    streams: Any = [references, *more_references]
    tokenize = predictor.metadata.decode.tokenize
    scores = task.score(answers, streams if more_references else references, tokenize)
    for field in optional_fields:
        metric = measures(task.target_lang or None, tokenize, references)[field]
        scores = replace(scores, **{field: metric.score(answers, streams).score})
    return Evaluation(task, sources, references, answers, scores, more_references)


def validation_scores(
    task: Task, outputs: Sequence[str], references: Sequence[str], tokenize: str | None
) -> dict[str, float]:
    """Return the task's main score, and its length ratio if it has one, keyed by field name."""
    if task.metric == "BLEU":
        return bleu_and_length_ratio(outputs, references, task.target_lang or None, tokenize)
    scores, fields = (
        task.score(outputs, references, tokenize),
        (task.metric.lower(), "length_ratio"),
    )
    return {field: getattr(scores, field) for field in fields if hasattr(scores, field)}


def score_text(metric: str, score: float, length_ratio: float | None) -> str:
    ratio = "" if length_ratio is None else f" (length ratio {length_ratio:.2f})"
    return f"{metric} {score:.2f}{ratio}"


def origin_of(predictor: Predictor, corpus_digest: str | None) -> dict[str, Any]:
    """Return everything that determines a model's outputs, to tell if saved ones can be reused."""
    task = predictor.metadata.task
    reading = task.tokenizer.sha256, task.max_length, task.target_lang, task.prompt
    return {
        "steps": predictor.steps,
        "decode": predictor.metadata.decode.model_dump(),
        "corpus": corpus_digest,
        "precision": predictor.engine.model_specs[0].dtype.__name__,
        "model": fingerprint(*map(digest, predictor.weights_of_members()), reading),
    }


def saved(predictor: Predictor, folder: Path, origin: dict[str, Any]) -> Evaluation | None:
    """Load and score the outputs saved in `folder`, or return None unless they match `origin`."""
    task = predictor.metadata.task
    files = [folder / name for name in _file_names(task)]
    if not all(file.is_file() for file in (*files, folder / _ORIGIN)):
        return None
    contents = [file.read_bytes() for file in files]
    if read_json(folder / _ORIGIN) != origin | {"files": _hash_of(contents)}:
        return None
    texts = (content.decode(errors="surrogateescape").split("\n")[:-1] for content in contents)
    sources, references, answers = texts
    scores = task.score(answers, references, predictor.metadata.decode.tokenize)
    return Evaluation(task, sources, references, answers, scores)


def _file_names(task: Task, more_references: int = 0) -> list[str]:
    source, target = (
        re.sub(r"[^\w.-]", "-", side) or "txt" for side in (task.source_lang, task.target_lang)
    )
    further = [f"reference-{number + 2}.{target}" for number in range(more_references)]
    return [f"source.{source}", f"reference.{target}", f"{task.output_name}.{target}", *further]


def _hash_of(contents: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\0".join(contents)).hexdigest()
