"""A trained model's scores on a test set."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from jax.sharding import Mesh

from t2t import devices, evaluation, hosts, paper
from t2t.api import agreement
from t2t.api.loading import load_on
from t2t.config import Config, DecodeConfig, validate
from t2t.console import muted, notice
from t2t.data import corpora
from t2t.data.corpora import Part
from t2t.errors import UserError
from t2t.files import check_writable, fingerprint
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
    overrides: Sequence[str] = (),
    checkpoint: int | None = None,
    output: Path | None = None,
) -> Report:
    """Score a run or model folder on two files, or a run on its own "valid" or "test" corpus.

    Several hosts share the translating. All get the report, and the leader writes the files.
    """
    with hosts.together():
        agreement.on_devices(None)
        with muted(not hosts.is_leader()):
            return _evaluate(folder, corpus, overrides, checkpoint, output)


def _evaluate(
    folder: Path,
    corpus: str | Part,
    overrides: Sequence[str],
    checkpoint: int | None,
    output: Path | None,
) -> Report:
    run = Run(folder)
    config = run.config() if run.exists else None
    changes = _decode_changes(overrides)
    predictor = load_on(_mesh(config), folder, checkpoint)
    task, decode = predictor.description.task, predictor.description.decode
    decode = validate(DecodeConfig, decode.model_dump() | changes, " ".join(overrides))
    predictor.description = replace(predictor.description, decode=decode)

    named = getattr(config.data, corpus) if config and isinstance(corpus, str) else None
    if isinstance(corpus, Part):
        name, parts = corpus.source.name, [corpus]
    elif config and named:
        name, parts = corpus, corpora.locate(named, config.data)
        if corpora.digest(parts) != run.digests().get(corpus):
            notice(f"Warning: the text of data.{corpus} has changed since this run was trained.")
    else:
        raise UserError(f"{folder} names no {corpus} corpus. Give --source and --reference.")
    pairs = corpora.read(parts)
    facts = {"the text's hash": fingerprint(pairs), "the model's step": predictor.steps}
    hosts.agree(facts | decode.model_dump(), "Give every host the same command, model and text.")

    if config and not output:  # Each variation gets a folder of its own.
        variation = changes | ({} if checkpoint is None else {"step": checkpoint})
        output = run.eval / "-".join([name, *(f"{k}-{v}" for k, v in variation.items())])
    if output and hosts.is_leader():
        check_writable(output, "Choose another folder for the translations with --output.")
    result = evaluation.evaluate(predictor, pairs)
    if output and hosts.is_leader():
        result.write(output, task.source_lang, task.target_lang)

    published = None
    if config and corpus == "test":
        published = paper.published(config.model_copy(update={"decode": decode}), len(pairs))
    title = named if isinstance(named, str) else name
    synthetic = corpora.is_synthetic(named)
    return Report(result, title, synthetic, predictor.steps, decode, published, output)


def _decode_changes(overrides: Sequence[str]) -> dict[str, Any]:
    """`make eval` is given the same SET as `make train`, so other keys are no error."""
    changes = parse_overrides(tuple(overrides)).get("decode", {})
    if ignored := [override for override in overrides if not override.startswith("decode.")]:
        notice(f"Only decode.* changes a score. Ignoring {' '.join(ignored)}.")
    return changes


def _mesh(config: Config | None) -> Mesh:
    """All devices, but no more than the run was given."""
    mesh = devices.make_mesh()
    wanted = config.train.devices if config and hosts.count() == 1 else None
    return devices.make_mesh(wanted) if wanted and wanted < mesh.size else mesh
