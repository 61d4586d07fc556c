"""A trained model's scores on a test set."""

from dataclasses import dataclass, replace
from pathlib import Path

from t2t import devices, evaluation, paper
from t2t.api.loading import load_on
from t2t.config import DecodeConfig, validate
from t2t.console import notice
from t2t.data import corpora
from t2t.data.corpora import Part
from t2t.errors import UserError
from t2t.files import check_writable
from t2t.presets import parse_overrides
from t2t.runs import Run


@dataclass(frozen=True)
class Report:
    result: evaluation.Evaluation
    corpus: str
    is_synthetic: bool
    steps: list[int]
    decode: DecodeConfig
    published: paper.Published | None
    saved_in: Path | None


def evaluate(
    folder: Path,
    corpus: str | Part,
    overrides: tuple[str, ...] = (),
    checkpoint: int | None = None,
    output: Path | None = None,
) -> Report:
    """Score a run or model folder on two files, or a run on its own "valid" or "test" corpus."""
    run = Run(folder)
    config = run.config() if run.exists else None
    settings = parse_overrides(overrides)
    if ignored := [override for override in overrides if not override.startswith("decode.")]:
        notice(f"Only decode.* changes a score. Ignoring {' '.join(ignored)}.")
    mesh = devices.make_mesh()
    if config and config.train.devices and config.train.devices < mesh.size:
        mesh = devices.make_mesh(config.train.devices)
    precision = config.train.precision if config else "auto"
    predictor = load_on(mesh, folder, checkpoint, precision)
    decode = predictor.description.decode.model_dump() | settings.get("decode", {})
    predictor.description = replace(
        predictor.description, decode=validate(DecodeConfig, decode, " ".join(overrides))
    )

    named = getattr(config.data, corpus) if config and isinstance(corpus, str) else None
    if isinstance(corpus, Part):
        name, pairs = corpus.source.stem, corpora.read([corpus])
    elif config and named:
        name, pairs = corpus, corpora.read(corpora.locate(named, config.data))
    else:
        raise UserError(f"{folder} names no {corpus} corpus. Give --source and --reference.")
    if output is None and config:
        output = run.eval / (name if checkpoint is None else f"{name}-step-{checkpoint}")
    if output:
        check_writable(output, "Choose another folder for the translations with --output.")

    result = evaluation.evaluate(predictor, pairs)
    if output:
        task = predictor.description.task
        result.write(output, task.source_lang, task.target_lang)
    published = None
    if config and corpus == "test":
        scored = config.model_copy(update={"decode": predictor.description.decode})
        published = paper.published(scored, len(pairs))
    return Report(
        result=result,
        corpus=named if isinstance(named, str) else name,
        is_synthetic=corpora.is_synthetic(named),
        steps=predictor.steps,
        decode=predictor.description.decode,
        published=published,
        saved_in=output,
    )
