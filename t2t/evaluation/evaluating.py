"""`t2t eval`: scoring a model on its test sets, and saving the translations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from jax.sharding import Mesh

from t2t import paper
from t2t.backends import devices, multihost, startup
from t2t.config import Config, DecodeConfig, Files, Precision, validate
from t2t.config.loading import Override, load_config, parse_overrides
from t2t.config.plugin import PluginLike
from t2t.data import corpora
from t2t.errors import UserError
from t2t.evaluation import scoring
from t2t.evaluation.results import Report, Results
from t2t.evaluation.test_sets import Lines, read_test_set, test_sets_of
from t2t.inference.loading import read
from t2t.inference.predictor import Predictor
from t2t.metrics.scores import warn_about_length
from t2t.runs.model_folder import ModelMetadata
from t2t.runs.run_folder import Run
from t2t.runtime.console import muted, notice
from t2t.runtime.files import fingerprint


@dataclass(frozen=True)
class Options:
    """The flags of `t2t eval`."""

    overrides: Sequence[Override] = ()
    checkpoint: int | None = None
    source_lang: str | None = None
    target_lang: str | None = None
    base: str | None = None
    prompt: str | None = None
    precision: Precision = "auto"
    check_languages: bool = True
    plugin: PluginLike | None = None
    metrics: Sequence[str] = ()
    output: Path | None = None
    """The folder for the translations. A run's default is in its `eval/`."""
    save: bool = True
    only_first: bool = False
    """Whether to score only the first of a run's sets and directions."""


def evaluate(
    model: Path | Predictor, corpus: str | Lines | Files, options: Options | None = None
) -> Results:
    """Score a model on files, or a run on its own "valid" or "test" sets.

    Several hosts share the translating. All get the results, and the leader writes the files.
    """
    with multihost.initialize():
        startup.init_mesh(None, is_for_training=False)
        with muted(not multihost.is_leader()):
            return _evaluate(model, corpus, options or Options())


def _evaluate(named: Path | Predictor, corpus: str | Lines | Files, options: Options) -> Results:
    run = Run(named) if not isinstance(named, Predictor) and Run(named).exists else None
    config = run.config() if run else None
    changes = _decode_changes(options.overrides, run, named)
    model = _model(named, config, changes, options)
    task, decode = model.metadata.task, model.metadata.decode
    more_metrics = scoring.checked_metrics(options.metrics, task)
    if not isinstance(corpus, str):
        test_sets = [read_test_set(corpus, task, options.check_languages, named)]
    elif run and config and config.data.corpora(corpus):
        asked = options.source_lang, options.target_lang
        test_sets = test_sets_of(run, corpus, task, asked, options.only_first)
    else:
        raise UserError(f"{named} names no {corpus} corpus. Give --source and --reference.")

    outputs = []
    for test_set in test_sets:
        test_set.check(decode)
        facts = {"the text's hash": fingerprint(test_set.pairs, test_set.more_references)}
        multihost.assert_equal(
            facts | {"the model's step": model.steps} | decode.model_dump(),
            "Give every host the same command, model and text.",
        )
        output = options.output
        if output and test_sets[1:]:
            output /= test_set.label
        elif run and not output and options.save:
            output = run.eval / _folder_name(test_set.key, changes, options)
        if output and multihost.is_leader():
            inputs = [corpus.source, *corpus.references] if isinstance(corpus, Lines) else []
            scoring.check_folder(output, test_set.task, len(test_set.more_references), inputs)
        outputs.append(output)

    reports = []
    for test_set, output in zip(test_sets, outputs, strict=True):
        predictor = model.with_languages(test_set.task.source_lang, test_set.task.target_lang)
        result = scoring.evaluate(predictor, test_set.pairs, test_set.more_references)
        result = result.with_metrics(more_metrics)
        if (ratio := getattr(result.scores, "length_ratio", None)) is not None:
            what = f"On {test_set.title}, the {task.output_name}s"
            warn_about_length(ratio, what, "the references")
        if output and multihost.is_leader():
            result.write(output, scoring.origin_of(predictor, test_set.digest))
        published = None
        if config and corpus == "test":
            decoded_so = config.model_copy(update={"decode": decode})
            published = paper.published(decoded_so, len(test_set.pairs))
        reports.append(Report(result, test_set, model.steps, decode, published, output))
    return Results(reports)


def _model(
    named: Path | Predictor, config: Config | None, changes: dict[str, Any], options: Options
) -> Predictor:
    """The model to score, with the options' languages and `decode.*` settings."""

    def changed(metadata: ModelMetadata) -> ModelMetadata:
        settings = metadata.decode.model_dump() | changes
        where = " ".join(map(str, options.overrides))
        return replace(metadata, decode=validate(DecodeConfig, settings, where))

    if isinstance(named, Predictor):
        for_loading = options.checkpoint, options.base, options.prompt
        if for_loading != (None, None, None) or options.precision != "auto":
            raise UserError(
                "checkpoint, base, prompt and precision go to t2t.load, for this model."
            )
        model = named.with_languages(options.source_lang, options.target_lang)
        model.metadata = changed(model.metadata)
        return model
    asked = options.source_lang, options.target_lang, options.base, options.prompt, options.plugin
    metadata, parameters, steps = read(named, options.checkpoint, *asked)
    return Predictor(
        changed(metadata), parameters, steps, mesh_for(config), options.precision, may_consume=True
    )


def _folder_name(corpus: str, changes: dict[str, Any], options: Options) -> str:
    """A folder's name that differs for each test set and for each way of scoring it."""
    variation = changes | {
        "step": options.checkpoint,
        "precision": None if options.precision == "auto" else options.precision,
        "prompt": None if options.prompt is None else fingerprint(options.prompt)[:8],
    }
    named = (f"{key}-{value}" for key, value in variation.items() if key in changes or value)
    return "-".join([corpus, *named])


def _decode_changes(
    overrides: Sequence[Override], run: Run | None, model: object
) -> dict[str, Any]:
    """The `decode.*` settings among the overrides.

    `make eval` gets the same SET as `make train`, so other keys are ignored. But a key that names
    another corpus to score is an error, as the score would not be of that corpus.
    """
    sections = parse_overrides(overrides)
    for split in {"valid", "test"} & sections.get("data", {}).keys():
        corpus = sections["data"][split]
        if not run or not _is_its_own(run, split, corpus):
            raise UserError(
                f"data.{split}={corpus} is not the corpus that {model} began with.\n"
                "To score it on other text, give --test CORPUS."
            )
    if ignored := [str(each) for each in overrides if parse_overrides([each]).keys() != {"decode"}]:
        notice(f"Only decode.* changes a score. Ignoring {' '.join(ignored)}.")
    return sections.get("decode", {})


def _is_its_own(run: Run, split: str, corpus: object) -> bool:
    data = load_config(run.config_file, {f"data.{split}": corpus}).data
    return corpora.pinned(data, split) == getattr(run.config().data, split)


def mesh_for(config: Config | None) -> Mesh:
    """A mesh of all devices, but of no more than the run trained on."""
    mesh = devices.make_mesh()
    wanted = config.train.devices if config and multihost.count() == 1 else None
    return devices.make_mesh(wanted) if wanted and wanted < mesh.size else mesh
