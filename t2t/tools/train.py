"""`t2t.train` and `t2t.distill`."""

import math
import os
from collections.abc import Iterable
from typing import Literal

from t2t.config import HELD_OUT, RULES, Config
from t2t.config.loading import ConfigLike, Override, load_config, parse_overrides
from t2t.config.plugin import PluginLike
from t2t.errors import UserError
from t2t.inference.predictor import Predictor
from t2t.runs.run_folder import Run
from t2t.runtime.files import is_path
from t2t.tools.autoconfig import choose
from t2t.training import run as training
from t2t.training.hooks import Callback
from t2t.training.resume import Fork


def train(
    config: ConfigLike,
    run: str | os.PathLike[str] | None = None,
    *,
    fork: str | os.PathLike[str] | None = None,
    plugin: PluginLike | None = None,
    callbacks: Iterable[Callback] = (),
    minutes: float | None = None,
) -> Predictor:
    """Train a model, or resume its run.

    Args:
        config: Anything that `load_config` takes or returns: a preset, a file or a dictionary.
        run: The run folder, by default `runs/<name>`. If it holds this run, training resumes.
        fork: "RUN" or "RUN:STEP", to start a new run from another run's checkpoint.
        plugin: A Python file that replaces parts of the model or of training.
        callbacks: Functions that are called as `f(step, metrics)` for each line of
            `metrics.jsonl`, on the first host. An exception in one ends training.
        minutes: Choose every setting that the config leaves out, so that training takes about
            this long, as the command does for a corpus without a config.

    Returns:
        The finished model, as `t2t.load(run)` would give it.

    Example:
        >>> model = t2t.train({"extends": "demo", "train.steps": 500}, "runs/short")
    """
    functions = list(callbacks) if isinstance(callbacks, Iterable) else None
    if functions is None or not all(map(callable, functions)):
        raise UserError("callbacks is a list of functions, each of which takes (step, metrics).")
    settings = load_config(config)
    folder = Run.of(settings, run)
    if minutes is not None:
        if fork or not 0 < minutes < math.inf:
            raise UserError("minutes must be a number above 0, and cannot go with fork.")
        given = settings.model_dump(exclude_unset=True)
        usual = {"data": {"valid": HELD_OUT, "test": HELD_OUT, "clean": RULES}, "train.init": None}
        settings = choose(load_config(usual, given), folder, [given], minutes, plugin)
    return training.train(settings, folder, Fork.parse(fork) if fork else None, plugin, functions)


def distill(
    teacher: str | os.PathLike[str],
    config: ConfigLike,
    *overrides: Override,
    method: Literal["distributions", "translations", "both"] | None = None,
    run: str | os.PathLike[str] | None = None,
    plugin: PluginLike | None = None,
    callbacks: Iterable[Callback] = (),
) -> Predictor:
    """Train a config's model as the student of a trained one, or resume that.

    Args:
        teacher: A run folder, a model folder or a Hugging Face name.
        config: The student's config.
        *overrides: Settings such as "model.decoder_layers=1".
        method: What the student learns from the teacher, by default `distill.method`.
        run: The run folder, by default `runs/<name>-distilled`.
        plugin: The student's plug-in. If the teacher has one, it must be the same file.
        callbacks: As for `train`.

    Returns:
        The finished student.
    """
    student = student_config(teacher, config, *overrides, method=method)
    return train(student, run, plugin=plugin, callbacks=callbacks)


def student_config(
    teacher: str | os.PathLike[str], config: ConfigLike, *overrides: Override, method: str | None
) -> Config:
    if not is_path(teacher):
        raise UserError(
            "A teacher is a folder or a name. Save a loaded model first: .save(folder)."
        )
    given = load_config(config, *overrides)
    distilled = {"distill.teacher": teacher, "distill.method": method or given.distill.method}
    student = load_config(given, distilled | {"name": f"{given.name}-distilled"})
    asked = parse_overrides(overrides).get("data", {}).keys() & {"vocab_size", "vocabulary"}
    if asked and student.distill.distributions:
        raise UserError(
            f"To learn its teacher's distributions, a student needs the same vocabulary.\n"
            f"Leave out data.{min(asked)}, or give --method translations."
        )
    return student
