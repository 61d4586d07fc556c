"""The public functions that save a model in another form."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from t2t.config.plugin import PluginLike
from t2t.errors import UserError
from t2t.runtime import outputs
from t2t.runtime.files import locate

if TYPE_CHECKING:
    from t2t.inference.predictor import Predictor

_Path = str | os.PathLike[str]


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
