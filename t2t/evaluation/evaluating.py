"""`t2t eval`: finding a model's test sets, scoring it on them, and saving its translations."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from jax.sharding import Mesh

from t2t import paper
from t2t.backends import devices, multihost
from t2t.config import Config, DecodeConfig, Files, Precision, ScoredSet, held_out, validate
from t2t.config.loading import Override, load_config, parse_overrides
from t2t.config.plugin import PluginLike
from t2t.data import corpora
from t2t.data.corpora import CorpusFile
from t2t.data.formats import ReadOptions
from t2t.data.text import Pair
from t2t.errors import UserError
from t2t.evaluation import scoring
from t2t.evaluation.scoring import Evaluation
from t2t.inference.loading import describe, read
from t2t.inference.predictor import Predictor
from t2t.interop import importing
from t2t.metrics import known_scores, optional_fields, warn_about_length
from t2t.runs import run_corpora
from t2t.runs.model_folder import ModelMetadata
from t2t.runs.run_folder import Run
from t2t.runtime.console import muted, notice
from t2t.runtime.files import fingerprint, locate
from t2t.tasks.task import Task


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
    """The folder in which to save the translations. For a run, the default is under its `eval/`."""
    save: bool = True
    only_first: bool = False
    """Whether to score only a run's first test set, in its first direction."""


@dataclass(frozen=True)
class Lines:
    """A test set given as a file of source lines and one or more parallel files of references."""

    source: Path
    references: Sequence[Path]
    encoding: str | None = None


@dataclass(frozen=True)
class TestSet:
    """The sentence pairs that a model is scored on, from one source language to one target."""

    task: Task
    """The model's task, in the direction of these pairs."""
    pairs: list[Pair]
    digest: str
    key: str
    """The name of the set's folder in a run's `eval/`."""
    title: str
    """What messages call the set."""
    label: str = ""
    """The name that distinguishes this set from the run's other sets, such as "news" or "en-de"."""
    more_references: Sequence[list[str]] = ()
    is_synthetic: bool = False
    is_the_papers: bool = False


@dataclass(frozen=True)
class Report:
    """A model's result on one test set, with what `t2t eval` prints beside it."""

    result: Evaluation
    test_set: TestSet
    steps: list[int]
    decode: DecodeConfig
    published: paper.Published | None
    saved_in: Path | None


@dataclass(frozen=True, repr=False)
class Results:
    """A model's scores on one test set or several.

    `scores` and `outputs` are those of the first set, and its scores are attributes too, as in
    `results.bleu`. `sets` has the scores of every named set and direction.
    """

    reports: list[Report]

    @property
    def scores(self) -> Any:
        return self.reports[0].result.scores

    @property
    def outputs(self) -> list[str]:
        return self.reports[0].result.outputs

    @property
    def sets(self) -> dict[str, Any]:
        labeled = (report for report in self.reports if report.test_set.label)
        return {report.test_set.label: report.result.scores for report in labeled}

    def as_json(self) -> dict[str, Any]:
        first = self.reports[0]
        facts = {"task": first.result.task.name, "steps": first.steps}
        sets = {label: known_scores(scores) for label, scores in self.sets.items()}
        return known_scores(self.scores) | facts | ({"sets": sets} if sets else {})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "reports":
            raise AttributeError(name)
        return getattr(self.scores, name)

    def __repr__(self) -> str:
        return "\n".join(f"{each.test_set.title}: {each.result.scores}" for each in self.reports)


def evaluate(
    model: Path | Predictor, corpus: str | Lines | Files, options: Options | None = None
) -> Results:
    """Score a model on files, or a run on its own "valid" or "test" sets.

    Several hosts share the translating. All get the results, and the first writes the files.
    """
    with multihost.initialize():
        devices.init_mesh(None, is_for_training=False)
        with muted(not multihost.is_leader()):
            return _evaluate(model, corpus, options or Options())


def _evaluate(named: Path | Predictor, corpus: str | Lines | Files, options: Options) -> Results:
    run = Run(named) if not isinstance(named, Predictor) and Run(named).exists else None
    config = run.config() if run else None
    changes = _decode_changes(options.overrides, run, named)
    model = _load_model(named, config, changes, options)
    task, decode = model.metadata.task, model.metadata.decode
    if options.metrics and task.metric != "BLEU":
        raise UserError(f"chrF++ and TER score translations, and this model is for {task.name}.")
    more_fields = list(optional_fields(options.metrics).values())
    if not isinstance(corpus, str):
        test_sets = [_read_test_set(corpus, task, options.check_languages, named)]
        if not isinstance(named, Predictor) and task.translates:
            run_corpora.warn_if_trained_on(str(named), test_sets[0].pairs, test_sets[0].title)
    elif run and config and config.data.corpora(corpus):
        asked = options.source_lang, options.target_lang
        test_sets = _test_sets_of_run(run, corpus, task, asked, options.only_first)
    else:
        raise UserError(f"{named} names no {corpus} corpus. Give --source and --reference.")

    outputs = []
    for test_set in test_sets:  # Check every set before translating any.
        references = [reference for _, reference in test_set.pairs]
        test_set.task.check_references(references, test_set.title)
        test_set.task.check_metric(references, decode.tokenize)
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
        result = scoring.evaluate(predictor, test_set.pairs, test_set.more_references, more_fields)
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


def _load_model(
    named: Path | Predictor, config: Config | None, changes: dict[str, Any], options: Options
) -> Predictor:
    """Load the model to score, with the languages of `options` and the `decode.*` `changes`."""

    def with_changes(metadata: ModelMetadata) -> ModelMetadata:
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
        model.metadata = with_changes(model.metadata)
        return model
    asked = options.source_lang, options.target_lang, options.base, options.prompt, options.plugin
    metadata, parameters, steps = read(named, options.checkpoint, *asked)
    return Predictor(
        with_changes(metadata),
        parameters,
        steps,
        _mesh_for(config),
        options.precision,
        may_consume=True,
    )


def _folder_name(corpus: str, changes: dict[str, Any], options: Options) -> str:
    """Name the folder for a test set's outputs after `corpus` and any non-default settings."""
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
    """Return the `decode.*` settings among the command line's overrides.

    `make eval` gets the same SET as `make train`, so other keys are ignored. But a key that names
    another corpus to score is an error, as the score would not be of that corpus.
    """
    sections = parse_overrides(overrides)
    for split in {"valid", "test"} & sections.get("data", {}).keys():
        corpus = sections["data"][split]
        if not run or not _is_corpus_of_run(run, split, corpus):
            raise UserError(
                f"data.{split}={corpus} is not the corpus that {model} began with.\n"
                "To score it on other text, give --test CORPUS."
            )
    if ignored := [str(each) for each in overrides if parse_overrides([each]).keys() != {"decode"}]:
        notice(f"Only decode.* changes a score. Ignoring {' '.join(ignored)}.")
    return sections.get("decode", {})


def _is_corpus_of_run(run: Run, split: str, corpus: object) -> bool:
    """Whether a value of `data.valid` or `data.test` is the one in the run's config."""
    data = load_config(run.config_file, {f"data.{split}": corpus}).data
    return corpora.with_absolute_paths(data, split) == getattr(run.config().data, split)


def _mesh_for(config: Config | None) -> Mesh:
    """Return a mesh of all devices, or on one host of at most the run's `train.devices` devices."""
    mesh = devices.make_mesh()
    wanted = config.train.devices if config and multihost.count() == 1 else None
    return devices.make_mesh(wanted) if wanted and wanted < mesh.size else mesh


def _test_sets_of_run(
    run: Run, split: str, task: Task, asked: tuple[str | None, str | None], only_first: bool
) -> list[TestSet]:
    """Return a run's "valid" or "test" sets, in the directions that match the `asked` languages."""
    test_sets = []
    for scored in run_corpora.scored_sets(run, split):
        directed = task.with_languages(*scored.languages, run.folder) if task.directions else task
        if directed.directions and not _has_languages(directed, asked):
            continue
        pairs, digest = run_corpora.scored_pairs(run, scored)
        is_synthetic = corpora.is_synthetic(scored.corpus)
        facts = digest, scored.key, _title(scored), scored.label
        is_the_papers = paper.names_test_set(scored.corpus)
        test_sets.append(
            TestSet(directed, pairs, *facts, is_synthetic=is_synthetic, is_the_papers=is_the_papers)
        )
    if not test_sets:
        raise UserError(f"The {split} corpus of {run.folder} lacks that direction.")
    return test_sets[:1] if only_first else test_sets


def _read_test_set(
    corpus: Lines | Files, task: Task, check_languages: bool, model: object
) -> TestSet:
    """Read a test set from files that the user names."""
    languages = task.source_lang, task.target_lang
    read_options = ReadOptions(
        languages, format=task.corpus_format, split="test", check_languages=check_languages
    )
    more: list[list[str]] = []
    if isinstance(corpus, Files):
        if not all(languages):
            raise UserError(f"Give --from and --to, to say which sides of {corpus.path} are meant.")
        parts = corpora.locate(corpus, read_options)
        name, pairs = parts[0].files[0].name, corpora.read(parts)
        # Name a TFDS corpus by its path, because the files of all TFDS corpora have one name.
        if parts[0].is_from_tfds:
            name = re.sub(r"[^\w-]+", "-", corpus.path).strip("-")
    else:
        task.check_reference_count(len(corpus.references), model)
        name, (pairs, more) = corpus.source.name, _read_lines(corpus, read_options)
    digest = fingerprint(pairs, more)
    key, is_the_papers = f"{name}-{digest[:8]}", paper.names_test_set(corpus)
    return TestSet(
        task, pairs, digest, key, name, more_references=more, is_the_papers=is_the_papers
    )


def _read_lines(corpus: Lines, read_options: ReadOptions) -> tuple[list[Pair], list[list[str]]]:
    """Read a test set's files. Return its (source, first reference) pairs and other references."""
    read_options = replace(read_options, encoding=corpus.encoding)
    if not corpus.references[1:]:
        pairs, more = (
            corpora.read([CorpusFile((corpus.source, *corpus.references), read_options)]),
            [],
        )
    else:
        paths = [corpus.source, *corpus.references]
        sources, references, *more = corpora.read_aligned(paths, corpus.encoding)
        pairs = list(zip(sources, references, strict=True))
    for file, references in zip(
        corpus.references, [[pair[1] for pair in pairs], *more], strict=True
    ):
        sides = [(source, text) for (source, _), text in zip(pairs, references, strict=True)]
        corpora.check_languages(CorpusFile((corpus.source, file), read_options), sides)
    return pairs, more


def _has_languages(task: Task, asked: tuple[str | None, str | None]) -> bool:
    """Whether `task` has the `asked` (source, target) languages. None matches any language."""
    directed = task.with_languages(*asked, "The model")
    return (directed.source_lang, directed.target_lang) == (task.source_lang, task.target_lang)


def _title(scored: ScoredSet) -> str:
    corpus = scored.corpus
    if held_out(corpus) is not None:
        title = f"the held-out {scored.split} set"
    elif isinstance(corpus, str) and not Path(corpus).is_absolute():
        # Show a corpus's name but never a file's path: the file may have changed since the run
        # stored its pairs.
        title = corpus
    else:
        title = f"the run's {scored.split} set"
    return f"{title} ({scored.label})" if scored.label else title


@dataclass(frozen=True)
class Baseline:
    """The scores of a run's starting model or teacher, and the search settings that gave them."""

    scores: Any
    decode: DecodeConfig


def score_baseline(
    name: str, run: Run, report: Report, plugin: PluginLike | None
) -> Baseline | None:
    """Score the model `name` on the test set of `report`. Return None if it cannot do that task.

    It decodes with the run's search settings, but keeps any length penalty that was set for it.
    """
    config, result = run.config(), report.result
    if not (path := locate(name)).exists() and not importing.hub_name(path):
        notice(f"{path} is gone, so its score cannot be shown.")
        return None
    with multihost.initialize(), muted(not multihost.is_leader()):
        if (task := describe(path).task).name != config.task:
            return None
        writes_any_text = config.data.is_parallel or config.media.has_windows
        if not writes_any_text and task.tokenizer.sha256 != result.task.tokenizer.sha256:
            # A classifier or parser with other labels than the run's cannot be compared with it.
            return None
        source, target = result.task.source_lang, result.task.target_lang
        try:
            tokenizer = task.tokenizer.in_language(config.media.language or target)
            tokenizer.task_prefix(source, target), tokenizer.framing(source, target)
        except UserError:
            notice(
                f"{path} cannot be asked for {source} to {target}, so its score cannot be shown."
            )
            return None
        metadata, parameters, steps = read(path, plugin=plugin)
        task = replace(
            task, tokenizer=tokenizer, source_lang=source, target_lang=target, directions=()
        )
        own_penalty = metadata.decode.model_dump(include={"alpha", "length_penalty"})
        decode = report.decode.model_copy(update=own_penalty)
        metadata, mesh = replace(metadata, task=task, decode=decode), _mesh_for(config)
        model = Predictor(metadata, parameters, steps, mesh, "auto", may_consume=True)
        return Baseline(scoring.evaluate(model, report.test_set.pairs).scores, decode)
