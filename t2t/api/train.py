"""The public functions that train a model, or prepare its data."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, cast

from t2t.config import TrainConfig, validate
from t2t.config.loading import (
    ConfigLike,
    Override,
    given_settings,
    load_config,
    parse_overrides,
    run_name,
    text_files,
)
from t2t.config.plugin import PluginLike
from t2t.errors import UserError
from t2t.runs.run_folder import RUNS, Run
from t2t.runtime.files import check_writable, is_path, locate

if TYPE_CHECKING:
    from t2t.data.tokenizers.protocol import Tokenizer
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
            count = validate(TrainConfig, {"devices": count}, "train").devices
            budget = Budget.start(minutes, count)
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
