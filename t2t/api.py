"""The public functions that train, evaluate and convert models, and that the commands call.

Each function checks its arguments before it imports JAX, so that a mistake is reported at once.
`t2t/__init__.py` says where the other public names are.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, cast

from t2t.config import Files, Precision, validate
from t2t.config.loading import (
    ConfigLike,
    Override,
    given_settings,
    in_files,
    load_config,
    parse_overrides,
    run_name,
    text_files,
)
from t2t.config.plugin import PluginLike
from t2t.errors import UserError
from t2t.runs.run_folder import RUNS, Run
from t2t.runtime import outputs
from t2t.runtime.files import check_writable, is_path, locate

if TYPE_CHECKING:
    from t2t.data.tokenizers.protocol import Tokenizer
    from t2t.evaluation.evaluating import Lines, Results
    from t2t.inference.predictor import Predictor
    from t2t.training.hooks import Callback
    from t2t.training.training_data import Batches

_Path = str | os.PathLike[str]
_Minutes = float | Literal["auto"] | None


def train(
    config: ConfigLike,
    run: _Path | None = None,
    *,
    fork: _Path | None = None,
    plugin: PluginLike | None = None,
    callbacks: Iterable[Callback] = (),
    minutes: float | Literal["auto"] | None = None,
) -> Predictor:
    """Train a model, or resume its run.

    Args:
        config: Anything that `load_config` takes or returns: a preset, a file or a dictionary.
        run: The run folder, by default `runs/<name>`. If it holds this run, training resumes.
        fork: "RUN" or "RUN:STEP", to start a new run from another run's checkpoint.
        plugin: A Python file that replaces parts of the model or of training.
        callbacks: Functions that are called as `f(step, metrics)` for each line of
            `metrics.jsonl`, on the first host. An exception in a callback ends training.
        minutes: Choose every setting that the config leaves out, so that training takes about
            this long, as the command does for a corpus without a config. "auto" means 60 minutes
            on a CPU, and 720 on accelerators.

    Returns:
        The finished model, as `t2t.load(run)` would give it.

    Example:
        >>> model = t2t.train({"extends": "demo", "train.steps": 500}, "runs/short")
    """
    functions = list(callbacks) if isinstance(callbacks, Iterable) else None
    if functions is None or not all(map(callable, functions)):
        raise UserError("callbacks is a list of functions, each of which takes (step, metrics).")
    if minutes is not None:
        _check_minutes(minutes)
        if fork:
            raise UserError(
                "--fork needs a complete config, and so cannot go with a corpus or --minutes.\n"
                "Give the run's config.yaml, or use --init."
            )
    if not fork:
        config, minutes = _after_baseline(config, run, minutes, plugin)
    if minutes is None:
        settings = load_config(config)
    else:
        from t2t.tools.autoconfig import choose_config

        settings = choose_config(config, run, None if minutes == "auto" else minutes, plugin)

    from t2t.training import run as training
    from t2t.training.plan import Fork

    if settings.export_to and not settings.train.init:
        from t2t.interop.exporting import check_config_for_transformers

        check_config_for_transformers(settings)
    folder = Run.of(settings, run)
    return training.train(settings, folder, Fork.parse(fork) if fork else None, plugin, functions)


def _check_minutes(minutes: object) -> None:
    if minutes != "auto" and not (isinstance(minutes, Real) and 0 < float(minutes) < math.inf):
        raise UserError(f"--minutes is {minutes}. Give a number above 0.")


def _after_baseline(
    config: ConfigLike, run: _Path | None, minutes: _Minutes, plugin: PluginLike | None
) -> tuple[ConfigLike, _Minutes]:
    """If the config back-translates, train its baseline. Return the config and minutes after it."""
    given = given_settings(config)
    if not isinstance(data := given.get("data"), dict) or not data.get("back_translate"):
        return config, minutes

    from t2t.backends import multihost
    from t2t.tools.autoconfig import with_defaults
    from t2t.tools.back_translation import train_baseline
    from t2t.tools.budget import Budget

    def train_stage(settings: ConfigLike, stage: Run, share: float | None) -> None:
        left: _Minutes = "auto" if share and stage.has_begun else share
        train(settings, stage.folder, plugin=plugin, minutes=left)

    settings = load_config(given) if minutes is None else with_defaults(given)
    folder = Run.of(settings, run)
    with multihost.initialize():
        is_timed = minutes is not None and not folder.has_begun
        asked = None if minutes == "auto" else minutes
        budget = Budget.start(asked, settings.train.devices) if is_timed else None
        given = train_baseline(given, settings, folder, budget, train_stage)
        return given, budget.minutes_left if budget else minutes


def distill(
    teacher: _Path,
    config: ConfigLike | Iterable[str] | Iterable[os.PathLike[str]],
    *overrides: Override,
    method: Literal["distributions", "translations", "both"] | None = None,
    run: _Path | None = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
    minutes: float | None = None,
    test: _Path | Mapping[str, Any] | None = None,
    encoding: str | None = None,
    check_languages: bool = True,
    plugin: PluginLike | None = None,
    callbacks: Iterable[Callback] = (),
) -> Predictor:
    """Train the student of a trained model, from plain text or by a config, or resume its run.

    Args:
        teacher: A run folder, a model folder or a Hugging Face name.
        config: Plain text in the source language: a file, a list of sentences, or a list of
            `Path`s. t2t then chooses a student that is fast in greedy int8. Or else the student's
            config, which names a corpus.
        *overrides: Settings such as "model.decoder_layers=1".
        method: With a config, what the student learns from the teacher, by default
            `distill.method`. From plain text it learns the translations.
        run: The run folder, by default `runs/<text's name>` or `runs/<config's name>-distilled`.
        source_lang: The plain text's language, for a teacher that has several.
        target_lang: The language to translate plain text into, for a teacher that has several.
        minutes: The time for translating plain text and training on it, by default 60 on a CPU,
            and 720 on accelerators.
        test: A corpus to score the student of plain text on, by default the teacher's test set.
            Without either, the student is scored against the teacher on held-out text.
        encoding: The encoding of the plain text, if it is not UTF-8.
        check_languages: Whether to refuse plain text that looks like another language.
        plugin: The student's plug-in. If the teacher has a plug-in, it must be the same file.
        callbacks: Functions to call with each line of metrics, as in `train`.

    Returns:
        The finished student.

    Example:
        >>> student = t2t.distill("runs/multi30k", "captions.en", minutes=10)
    """
    if not is_path(teacher):
        raise UserError(
            "A teacher is a folder or a name. Save a loaded model first: .save(folder)."
        )
    if files := text_files(config):
        if method not in (None, "translations"):
            raise UserError(f"From plain text a student learns translations, and not {method}.")
        _check_minutes("auto" if minutes is None else minutes)

        from t2t.backends import multihost
        from t2t.tools.budget import Budget
        from t2t.tools.student import keep_origin, student_settings

        folder = Run(locate(run or RUNS / run_name(files[0])))
        with multihost.initialize():
            count = parse_overrides(overrides).get("train", {}).get("devices")
            budget = Budget.start(minutes, count and int(count))
            settings = student_settings(
                str(teacher),
                files,
                folder,
                budget,
                languages=(source_lang, target_lang),
                test=str(test) if is_path(test) else test,
                encoding=encoding,
                check_languages=check_languages,
                overrides=overrides,
                plugin=plugin,
            )
            left: _Minutes = "auto" if folder.has_begun else budget.minutes_left
        model = train(settings, folder.folder, plugin=plugin, callbacks=callbacks, minutes=left)
        if multihost.is_leader():
            keep_origin(folder)
        return model
    if any([source_lang, target_lang, minutes, test, encoding]):
        raise UserError(
            "--from, --to, --minutes, --test and --encoding go with plain text, and not with a "
            "config.\nSet the config's keys instead, such as train.steps=1000."
        )
    unchecked = {} if check_languages else {"data.check_languages": False}
    given = load_config(cast("ConfigLike", config), *overrides, unchecked)
    distilled = {"distill.teacher": teacher, "distill.method": method or given.distill.method}
    student = load_config(given, distilled | {"name": f"{given.name}-distilled"})
    conflicts = parse_overrides(overrides).get("data", {}).keys() & {"vocab_size", "vocabulary"}
    if conflicts and student.distill.distributions:
        raise UserError(
            f"To learn its teacher's distributions, a student needs the same vocabulary.\n"
            f"Leave out data.{min(conflicts)}, or give --method translations."
        )
    return train(student, run, plugin=plugin, callbacks=callbacks)


def prepare(
    config: ConfigLike,
    *overrides: Override,
    output: _Path | None = None,
    plugin: PluginLike | None = None,
) -> Path:
    """Download, clean and encode a config's data, as training does first.

    Args:
        config: Anything that `load_config` takes.
        *overrides: Settings such as "data.vocab_size=8000".
        output: A folder or bucket to copy the result to, for use as `T2T_DATA` elsewhere.
        plugin: The plug-in that the teacher or the starting model was trained with.

    Returns:
        The folder in the cache that holds the encoded corpus.

    Example:
        >>> t2t.prepare("base", output="gs://my-bucket/wmt14")
    """
    settings = load_config(config, *overrides)
    if output:
        check_writable(locate(output), "Choose another --output.")

    from t2t.data import splits, store

    data, tokenizer = settings.data, None
    if settings.train.init or settings.distill.teacher or data.tokenizer or data.back_translate:
        # A starting model or `data.tokenizer` supplies the vocabulary, or a model translates
        # sentences. Only this branch needs JAX, so its imports are here.
        from t2t.training.plan import plan
        from t2t.training.training_data import read_training_data

        gathered = read_training_data(plan(settings, plugin=plugin))
        data, tokenizer = gathered.config.data, gathered.tokenizer
        corpus, text = gathered.original, gathered.text
    else:
        corpus = text = splits.gather_for_training(data)
    prepared = store.prepare(data, text, tokenizer)
    if output:
        store.export(data, corpus, text, prepared, locate(output))
    return prepared.folder


def batches(
    config: ConfigLike,
    *overrides: Override,
    tokenizer: Tokenizer | None = None,
    plugin: PluginLike | None = None,
) -> Batches:
    """Prepare a config's corpus, and return its batches in the order that training uses.

    Args:
        config: Anything that `load_config` takes.
        *overrides: Settings such as "train.batch_tokens=1000".
        tokenizer: A loaded model's `tokenizer`, to make batches for that model. By default the
            vocabulary is the one that the config would train with.
        plugin: A plug-in whose parts the `initial_model` should have.

    Returns:
        The batches, to iterate over or to index.

    Example:
        >>> source, target = t2t.batches("demo", tokenizer=model.tokenizer)[0]
    """
    if tokenizer is not None and not hasattr(tokenizer, "encode_corpus"):
        raise UserError("tokenizer= takes a model's tokenizer. For a file, set data.tokenizer.")
    settings = load_config(config, *overrides)

    from t2t.training.training_data import make_batches

    return make_batches(settings, tokenizer, plugin)


def evaluate(
    model: _Path | Predictor,
    *overrides: Override,
    split: Literal["valid", "test"] | None = None,
    test: _Path | Mapping[str, Any] | Iterable[Sequence[str]] | None = None,
    source: _Path | None = None,
    reference: _Path | Sequence[_Path] | None = None,
    encoding: str | None = None,
    check_languages: bool = True,
    metrics: Sequence[str] = (),
    output: _Path | None = None,
    checkpoint: int | None = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
    base: _Path | None = None,
    precision: Precision = "auto",
    prompt: str | None = None,
    plugin: PluginLike | None = None,
) -> Results:
    """Run a model on a test set, and score it. The last seven arguments are those of `load`.

    Args:
        model: A loaded model, or anything that `load` takes.
        *overrides: Settings of the search, such as "decode.beam=8".
        split: Which of a run's own corpora to score, by default "test".
        test: Another corpus: a list of (source, reference) pairs, or a name as in `data.test`.
        source: A file of source sentences, which goes with `reference`.
        reference: A file with the reference translations of `source`, or a list of such files.
        encoding: The encoding of the files, if it is not UTF-8.
        check_languages: Whether to refuse text that looks like other languages than the model's.
        metrics: Further metrics to compute: "chrf++", "ter" or both.
        output: A folder for the translations. A run's default is in its `eval/`.

    Returns:
        The scores and the outputs. A run is scored on each of its named sets and directions.

    Example:
        >>> t2t.evaluate("runs/demo", "decode.beam=1", split="valid").bleu
    """
    if (source is None) != (not reference):
        raise UserError("--source and --reference go together. Give both.")
    if source and test is not None:
        raise UserError("Give either --test, or --source and --reference.")
    if split and (source or test is not None):
        raise UserError(
            "--split picks one of the run's own corpora. Leave it out to score --test or --source."
        )
    if split not in (None, "valid", "test"):
        raise UserError(f"split is {split!r}. Give valid or test.")

    from t2t.evaluation import evaluating
    from t2t.evaluation.evaluating import Lines
    from t2t.inference.loading import check_precision
    from t2t.inference.predictor import Predictor

    check_precision(precision)
    corpus: str | Lines | Files = split or "test"
    if source and reference:
        is_one_file = isinstance(reference, str) or not isinstance(reference, Sequence)
        references: Any = [reference] if is_one_file else reference
        corpus = Lines(locate(source), list(map(locate, references)), encoding)
    elif test is not None:
        corpus = _test_corpus(test, encoding)
    options = evaluating.Options(
        overrides=overrides,
        checkpoint=checkpoint,
        source_lang=source_lang,
        target_lang=target_lang,
        base=None if base is None else str(base),
        prompt=prompt,
        precision=precision,
        check_languages=check_languages,
        plugin=plugin,
        metrics=metrics,
        output=locate(output) if output else None,
    )
    return evaluating.evaluate(
        model if isinstance(model, Predictor) else locate(model), corpus, options
    )


def _test_corpus(test: Any, encoding: str | None) -> Lines | Files:
    """Convert `evaluate`'s `test` argument (a path, a dictionary or text pairs) to a corpus."""
    from t2t.evaluation.evaluating import Lines

    if is_path(test):
        return validate(Files, {"path": str(test), "encoding": encoding}, "test=")
    files = test if isinstance(test, Mapping) else in_files(list(test), "test=")
    if "path" in files:
        return validate(Files, files, "test=")
    if not {"source", "target"} <= files.keys():
        raise UserError("As a dictionary, test= has the key path, or source and target.")
    return Lines(locate(files["source"]), [locate(files["target"])], files.get("encoding"))


def report(
    *runs: _Path,
    output: _Path | None = None,
    split: Literal["valid", "test"] | None = None,
    plugin: PluginLike | Sequence[PluginLike] | None = None,
) -> Path:
    """Write one HTML file that compares runs: scores, settings, curves, translations, attention.

    Args:
        *runs: The run folders.
        output: The file to write, by default `report.html`.
        split: Which of the runs' corpora to score, by default "test" if all have one.
        plugin: The plug-in that some of the runs were trained with, or a list of them.

    Returns:
        The file's path.

    Example:
        >>> t2t.report("runs/demo", "runs/short", output="report.html")
    """
    if not runs:
        raise UserError("Name at least one run to report on.")
    folders = list(map(locate, runs))
    for folder in folders:
        if not Run(folder).exists:
            problem = "is not a run folder" if folder.exists() else "does not exist"
            raise UserError(f"{folder} {problem}. Only a run has curves to report.")
    file = Path("report.html") if output is None else locate(output)
    if output is None and file.is_file() and b"<title>t2t report" not in file.read_bytes():
        raise UserError(f"{file} exists, and is not a report of t2t. Give --output a file.")
    if file.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"The report is HTML, so {file} should end in .html.")
    outputs.check_file(file)
    split = split or ("test" if all(Run(each).config().data.test for each in folders) else "valid")

    from t2t.tools.report import render_report

    page = render_report(folders, split, plugin)
    with outputs.open_file(file) as writer:
        writer.write(page.encode(errors="replace"))
    return file


def average(
    run: _Path,
    output: _Path,
    *,
    last: int | None = None,
    checkpoints: Iterable[int] = (),
    plugin: PluginLike | None = None,
) -> Path:
    """Average a run's checkpoints into a model folder (section 6.1).

    Args:
        run: The run folder.
        output: The model folder to make.
        last: How many of the last checkpoints to average, by default `train.average_last`.
        checkpoints: The steps to average, in place of `last`.
        plugin: The plug-in that the run was trained with.

    Returns:
        The new folder's path.

    Example:
        >>> t2t.average("runs/base", "models/base", last=3)
    """
    from t2t.inference import trained_model

    trained_model.average(locate(run), locate(output), last, list(checkpoints), plugin)
    return locate(output)


def import_model(
    model: _Path, output: _Path, *, source_lang: str | None = None, target_lang: str | None = None
) -> Path:
    """Save `model` as the t2t model folder `output`, without loading it onto a device."""
    with outputs.new_folder(locate(output)) as folder:
        from t2t.inference.loading import read

        read(model, None, source_lang, target_lang).write(folder)
    return locate(output)


def quantize(
    model: _Path | Predictor,
    output: _Path,
    *,
    source_lang: str | None = None,
    target_lang: str | None = None,
    plugin: PluginLike | None = None,
) -> Path:
    """Save a model in int8: a quarter of the size, with integer matrix products.

    Args:
        model: A loaded model, or anything that `load` takes.
        output: The model folder to make.
        source_lang: The new model's default source language, if the model has several.
        target_lang: The new model's default target language, if the model has several.
        plugin: The plug-in that the model was trained with.

    Returns:
        The new folder's path.

    Example:
        >>> small = t2t.load(t2t.quantize("runs/demo", "models/demo-int8"))
    """
    with outputs.new_folder(locate(output)) as folder:
        from t2t.inference.loading import read

        read(model, None, source_lang, target_lang, plugin=plugin).quantized(model).write(folder)
    return locate(output)


def merge(
    model: _Path | Predictor,
    output: _Path,
    *,
    base: _Path | None = None,
    plugin: PluginLike | None = None,
) -> Path:
    """Save an adapter and its base model as one model. LoRA is folded into the weights.

    Args:
        model: A loaded model, or anything that `load` takes.
        output: The model folder to make.
        base: The adapter's base model, if it has moved since the adapter was trained.
        plugin: The plug-in that the model was trained with.

    Returns:
        The new folder's path.

    Example:
        >>> t2t.merge("runs/sst2-lora", "models/sst2")
    """
    with outputs.new_folder(locate(output)) as folder:
        from t2t.inference.loading import read
        from t2t.model.weights import merge_weights
        from t2t.runs.model_folder import INT8

        metadata, weights, steps = read(model, base=base, plugin=plugin)
        if INT8 in metadata.transforms:
            raise UserError(f"{model} is in int8. Merge first, and then quantize.")
        metadata, weights = merge_weights(metadata, weights)
        metadata.write(folder, weights, steps)
    return locate(output)


def export(
    model: _Path | Predictor,
    output: _Path,
    *,
    format: Literal["transformers", "ctranslate2", "argos"],
    int8: bool = False,
    source_lang: str | None = None,
    target_lang: str | None = None,
) -> Path:
    """Save a model in the format of another tool, with a model card that shows how to run it.

    If that tool is installed, its translations of a few lines are checked against t2t's.

    Args:
        model: A loaded model, or anything that `load` takes. A run's card says most.
        output: The folder to make.
        format: The tool that will run the model: "transformers", "ctranslate2", or "argos" for
            Argos Translate and LibreTranslate.
        int8: Whether to store the weights in 8 bits, which transformers cannot.
        source_lang: The source language, for a model that has several or records none.
        target_lang: The target language, for a model that has several or records none.

    Returns:
        The new folder's path.

    Example:
        >>> t2t.export("runs/base", "models/base-ct2", format="ctranslate2", int8=True)
    """
    outputs.check_new_folder(locate(output))
    if int8 and format == "transformers":
        raise UserError(
            "transformers has no format for int8. Leave --int8 out, or use ctranslate2."
        )

    from t2t.inference.loading import describe, read
    from t2t.inference.predictor import Predictor
    from t2t.interop import exporting
    from t2t.tools import handover

    if format not in exporting.FORMATS:
        raise UserError(f"format is {format!r}. Give {' or '.join(exporting.FORMATS)}.")
    with outputs.new_folder(locate(output)) as folder:
        metadata = model.metadata if isinstance(model, Predictor) else describe(model)
        task = metadata.task.with_languages(source_lang, target_lang, model)
        exporting.check_exportable(replace(metadata, task=task), format, model)
        name = None if isinstance(model, Predictor) else str(model)
        handover.export(read(model, None, source_lang, target_lang), name, format, int8, folder)
    return locate(output)
