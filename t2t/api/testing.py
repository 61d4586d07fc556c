"""A trained model's scores on a test set."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from jax.sharding import Mesh

from t2t import devices, evaluation, hosts, paper
from t2t.api import agreement
from t2t.api.loading import load_on
from t2t.config import Config, Corpus, DecodeConfig, Files, held_out, validate
from t2t.console import muted, notice
from t2t.data import corpora, splits
from t2t.data.corpora import Part
from t2t.errors import UserError
from t2t.files import check_writable, fingerprint, locate
from t2t.interop import hub
from t2t.presets import parse_overrides
from t2t.runs import Run
from t2t.scoring import Scores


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
    corpus: str | Part | Files,
    overrides: Sequence[str] = (),
    checkpoint: int | None = None,
    output: Path | None = None,
    languages: tuple[str | None, str | None] = (None, None),
    base: str | None = None,
) -> Report:
    """Score a run or model folder on files, or a run on its own "valid" or "test" corpus.

    Several hosts share the translating. All get the report, and the leader writes the files.
    """
    with hosts.together():
        agreement.on_devices(None)
        with muted(not hosts.is_leader()):
            return _evaluate(folder, corpus, overrides, checkpoint, output, languages, base)


def _evaluate(
    folder: Path,
    corpus: str | Part | Files,
    overrides: Sequence[str],
    checkpoint: int | None,
    output: Path | None,
    languages: tuple[str | None, str | None],
    base: str | None,
) -> Report:
    run = Run(folder)
    config = run.config() if run.exists else None
    changes = _decode_changes(overrides)
    predictor = load_on(_mesh(config), folder, checkpoint, *languages, base)
    task, decode = predictor.description.task, predictor.description.decode
    decode = validate(DecodeConfig, decode.model_dump() | changes, " ".join(overrides))
    predictor.description = replace(predictor.description, decode=decode)

    named: Corpus | None = None
    digest = None
    if isinstance(corpus, Part):
        part = replace(corpus, request=replace(corpus.request, holds=task.tokenizer.holds))
        name, pairs = corpus.files[0].name, corpora.read([part])
    elif isinstance(corpus, Files):
        if not task.source_lang or not task.target_lang:
            raise UserError(f"Give --from and --to, to say which sides of {corpus.path} are meant.")
        parts = corpora.locate(corpus, (task.source_lang, task.target_lang), task.tokenizer.holds)
        name, pairs = parts[0].files[0].name, corpora.read(parts)
    elif config and (named := getattr(config.data, corpus)):
        name, (pairs, digest) = corpus, splits.scored_pairs(config.data, corpus)
        if digest != run.digests().get(corpus):
            notice(f"Warning: the text of data.{corpus} has changed since this run was trained.")
    else:
        raise UserError(f"{folder} names no {corpus} corpus. Give --source and --reference.")
    task.check([reference for _, reference in pairs], name if named is None else f"data.{name}")
    facts = {"the text's hash": fingerprint(pairs), "the model's step": predictor.steps}
    hosts.agree(facts | decode.model_dump(), "Give every host the same command, model and text.")

    if config and not output:  # Each variation gets a folder of its own.
        variation = changes | ({} if checkpoint is None else {"step": checkpoint})
        output = run.eval / "-".join([name, *(f"{k}-{v}" for k, v in variation.items())])
    if output and hosts.is_leader():
        check_writable(output, "Choose another folder for the translations with --output.")
    result = evaluation.evaluate(predictor, pairs)
    if output and hosts.is_leader():
        result.write(output, evaluation.origin_of(predictor, digest))

    published = None
    if config and corpus == "test":
        published = paper.published(config.model_copy(update={"decode": decode}), len(pairs))
    title = named if isinstance(named, str) else name
    if held_out(named) is not None:
        title = f"the held-out {name} set"
    synthetic = corpora.is_synthetic(named)
    return Report(result, title, synthetic, predictor.steps, decode, published, output)


def score_at_start(run: Run, report: Report) -> Scores | None:
    """That of the model that a run was fine-tuned from, on the same text with the same search."""
    config, result = run.config(), report.result
    if not config.train.init or not config.data.is_parallel:
        return None
    if not (init := locate(config.train.init)).exists() and not hub.name_of(init):
        notice(f"{init} is gone, so its score cannot be shown.")
        return None
    with hosts.together(), muted(not hosts.is_leader()):
        start = load_on(_mesh(config), init, checkpoint=None)
        if start.description.task.name != config.task:
            return None
        source, target = config.data.languages
        try:
            start.description.task.tokenizer.request(source, target)
        except UserError:
            notice(f"{init} cannot be asked for {target}, so its score cannot be shown.")
            return None
        task = replace(start.description.task, source_lang=source, target_lang=target)
        start.description = replace(start.description, task=task, decode=report.decode)
        pairs = list(zip(result.sources, result.references, strict=True))
        return evaluation.evaluate(start, pairs).scores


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
