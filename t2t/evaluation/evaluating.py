"""`t2t eval`: finding a model's test set, scoring the model on it, and saving the translations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from jax.sharding import Mesh

from t2t import paper
from t2t.checkpoint import run_corpora
from t2t.checkpoint.run_folder import Run
from t2t.config import Config, Corpus, DecodeConfig, Files, Precision, held_out, validate
from t2t.config.loading import parse_overrides
from t2t.data import corpora
from t2t.data.corpora import CorpusFile
from t2t.data.readers.options import ReadOptions
from t2t.data.text import Pair
from t2t.distributed import devices, multihost, startup
from t2t.errors import UserError
from t2t.evaluation import scoring
from t2t.inference.loading import describe, read
from t2t.inference.predictor import Predictor
from t2t.interop import hub
from t2t.metrics import Scores
from t2t.system.console import muted, notice
from t2t.system.files import fingerprint, locate
from t2t.tasks.task import Task
from t2t.tasks.translation import Translation


@dataclass(frozen=True)
class Report:
    result: scoring.Evaluation
    corpus: str
    is_synthetic: bool
    steps: list[int]
    decode: DecodeConfig
    published: paper.Published | None
    saved_in: Path | None


@dataclass(frozen=True)
class Lines:
    """A test set as a file of sources, and a file for each of their references."""

    source: Path
    references: Sequence[Path]
    encoding: str | None = None


@dataclass(frozen=True)
class Options:
    """The flags of `t2t eval`."""

    overrides: Sequence[str] = ()
    checkpoint: int | None = None
    source_lang: str | None = None
    target_lang: str | None = None
    base: str | None = None
    prompt: str | None = None
    precision: Precision = "auto"
    check_languages: bool = True
    output: Path | None = None
    """The folder for the translations. A run's default is in its `eval/`."""
    save: bool = True


def evaluate(folder: Path, corpus: str | Lines | Files, options: Options | None = None) -> Report:
    """Score a run or model folder on files, or a run on its own "valid" or "test" corpus.

    Several hosts share the translating. All get the report, and the leader writes the files.
    """
    with multihost.initialize():
        startup.init_mesh(None)
        with muted(not multihost.is_leader()):
            return _evaluate(folder, corpus, options or Options())


def _evaluate(folder: Path, corpus: str | Lines | Files, options: Options) -> Report:
    run = Run(folder)
    config = run.config() if run.exists else None
    changes = _decode_changes(options.overrides, run)
    asked = options.source_lang, options.target_lang, options.base, options.prompt
    metadata, parameters, steps = read(folder, options.checkpoint, *asked)
    settings = metadata.decode.model_dump() | changes
    decode = validate(DecodeConfig, settings, " ".join(options.overrides))
    task, metadata = metadata.task, replace(metadata, decode=decode)

    named: Corpus | None = None
    if not isinstance(corpus, str):
        name, pairs, more = _read_files(corpus, task, options.check_languages, folder)
        digest = fingerprint(pairs, more)
    elif config and (named := getattr(config.data, corpus)):
        name, (pairs, digest), more = corpus, run_corpora.scored_pairs(run, corpus), []
    else:
        raise UserError(f"{folder} names no {corpus} corpus. Give --source and --reference.")
    references = [reference for _, reference in pairs]
    task.check(references, name if named is None else f"data.{name}")
    task.check_metric(references, decode.tokenize)
    facts = {"the text's hash": fingerprint(pairs, more), "the model's step": steps}
    multihost.assert_equal(
        facts | decode.model_dump(), "Give every host the same command, model and text."
    )

    output = options.output
    if config and not output and options.save:
        output = run.eval / _folder_name(
            name if named else f"{name}-{digest[:8]}", changes, options
        )
    if output and multihost.is_leader():
        inputs = [corpus.source, *corpus.references] if isinstance(corpus, Lines) else []
        scoring.check_folder(output, task, len(more), inputs)
    predictor = Predictor(metadata, parameters, steps, _mesh(config), options.precision)
    result = scoring.evaluate(predictor, pairs, more)
    if output and multihost.is_leader():
        result.write(output, scoring.origin_of(predictor, digest))

    published = None
    if config and corpus == "test":
        published = paper.published(config.model_copy(update={"decode": decode}), len(pairs))
    title = name
    if held_out(named) is not None:
        title = f"the held-out {name} set"
    elif named:  # A file may have changed since, and a published data set cannot.
        is_published = isinstance(named, str) and not Path(named).is_absolute()
        title = str(named) if is_published else f"the run's {name} set"
    synthetic = corpora.is_synthetic(named)
    return Report(result, title, synthetic, predictor.steps, decode, published, output)


def _read_files(
    corpus: Lines | Files, task: Task, check_languages: bool, model: Path
) -> tuple[str, list[Pair], list[list[str]]]:
    """Read a test set, and return its name, its pairs, and any further references."""
    languages = task.source_lang, task.target_lang
    request = ReadOptions(
        languages, format=task.corpus_format, split="test", check_languages=check_languages
    )
    if isinstance(corpus, Files):
        if not all(languages):
            raise UserError(f"Give --from and --to, to say which sides of {corpus.path} are meant.")
        parts = corpora.locate(corpus, request)
        return parts[0].files[0].name, corpora.read(parts), []
    if corpus.references[1:] and not isinstance(task, Translation):
        raise UserError(f"{model} is for {task.name}, which takes one --reference.")
    request = replace(request, encoding=corpus.encoding)
    if not corpus.references[1:]:
        pairs, more = corpora.read([CorpusFile((corpus.source, *corpus.references), request)]), []
    else:
        paths = [corpus.source, *corpus.references]
        sources, references, *more = corpora.line_for_line(paths, corpus.encoding)
        pairs = list(zip(sources, references, strict=True))
    for file, references in zip(
        corpus.references, [[pair[1] for pair in pairs], *more], strict=True
    ):
        sides = [(source, text) for (source, _), text in zip(pairs, references, strict=True)]
        corpora.check_languages(CorpusFile((corpus.source, file), request), sides)
    return corpus.source.name, pairs, more


def _folder_name(corpus: str, changes: dict[str, Any], options: Options) -> str:
    """A folder's name that differs for each test set and for each way of scoring it."""
    variation = changes | {
        "step": options.checkpoint,
        "precision": None if options.precision == "auto" else options.precision,
        "prompt": None if options.prompt is None else fingerprint(options.prompt)[:8],
    }
    named = (f"{key}-{value}" for key, value in variation.items() if key in changes or value)
    return "-".join([corpus, *named])


def score_at_start(run: Run, report: Report) -> Scores | None:
    """Score the model that a run was fine-tuned from, on the report's text and with its search."""
    config, result = run.config(), report.result
    if not config.train.init or not config.data.is_parallel:
        return None
    if not (init := locate(config.train.init)).exists() and not hub.name_of(init):
        notice(f"{init} is gone, so its score cannot be shown.")
        return None
    with multihost.initialize(), muted(not multihost.is_leader()):
        start = describe(init)
        if start.task.name != config.task:
            return None
        source, target = config.data.languages
        try:
            start.task.tokenizer.task_prefix(source, target)
        except UserError:
            notice(f"{init} cannot be asked for {target}, so its score cannot be shown.")
            return None
        start, parameters, steps = read(init)
        task = replace(start.task, source_lang=source, target_lang=target)
        start = replace(start, task=task, decode=report.decode)
        pairs = list(zip(result.sources, result.references, strict=True))
        return scoring.evaluate(
            Predictor(start, parameters, steps, _mesh(config), "auto"), pairs
        ).scores


def _decode_changes(overrides: Sequence[str], run: Run) -> dict[str, Any]:
    """The `decode.*` settings among the overrides.

    `make eval` gets the same SET as `make train`, so other keys are ignored. But a key that names
    another corpus to score is an error, as the score would not be of that corpus.
    """
    for split in "valid", "test":
        settings = [text for text in overrides if text.startswith(f"data.{split}=")]
        if settings and not (run.exists and _names_its_own(run, split, settings)):
            raise UserError(
                f"{settings[0]} is not the corpus that {run.folder} began with.\n"
                "To score it on other text, give --test CORPUS."
            )
    if ignored := [override for override in overrides if not override.startswith("decode.")]:
        notice(f"Only decode.* changes a score. Ignoring {' '.join(ignored)}.")
    return parse_overrides(tuple(overrides)).get("decode", {})


def _names_its_own(run: Run, split: str, settings: list[str]) -> bool:
    data = run.config(*settings).data
    return corpora.pinned(data, split) == getattr(run.config().data, split)


def _mesh(config: Config | None) -> Mesh:
    """A mesh of all devices, but of no more than the run trained on."""
    mesh = devices.make_mesh()
    wanted = config.train.devices if config and multihost.count() == 1 else None
    return devices.make_mesh(wanted) if wanted and wanted < mesh.size else mesh
