"""Saving a model as a new folder: averaged, merged with its base, in int8, or for another tool."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from t2t.config.plugin import PluginLike
from t2t.errors import UserError
from t2t.inference import trained_model
from t2t.inference.loading import Model, describe, read
from t2t.inference.predictor import Predictor
from t2t.interop import directions, family, to_ctranslate2, to_transformers
from t2t.model.weights import merge_weights, quantize_weights
from t2t.runs.model_folder import INT8, ModelMetadata
from t2t.runtime import outputs
from t2t.runtime.files import locate

_FORMATS = {"transformers": to_transformers, "ctranslate2": to_ctranslate2}


def average(
    run: str | os.PathLike[str],
    output: str | os.PathLike[str],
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
    """
    trained_model.average(locate(run), locate(output), last, list(checkpoints), plugin)
    return locate(output)


def quantize(
    model: Model | Predictor,
    output: str | os.PathLike[str],
    *,
    source_lang: str | None = None,
    target_lang: str | None = None,
    plugin: PluginLike | None = None,
) -> Path:
    """Save a model in int8: a quarter of the size, with integer matrix products.

    Args:
        model: A loaded model, or anything that `load` takes.
        output: The model folder to make.
        source_lang: The new model's default source language, if it has several.
        target_lang: Its default target language.
        plugin: The plug-in that the model was trained with.

    Returns:
        The new folder's path.
    """
    with outputs.new_folder(locate(output)) as folder:
        metadata, weights, steps = read(model, None, source_lang, target_lang, plugin=plugin)
        if INT8 in metadata.transforms:
            raise UserError(f"{model} is in int8 already.")
        if not all(np.isfinite(tensor).all() for tensor in weights.values()):
            raise UserError(f"The weights of {model} are not finite: they are damaged or diverged.")
        metadata = replace(metadata, transforms=(*metadata.transforms, INT8))
        metadata.write(folder, quantize_weights(weights), steps)
    return locate(output)


def merge(
    model: Model | Predictor,
    output: str | os.PathLike[str],
    *,
    base: Model | None = None,
    plugin: PluginLike | None = None,
) -> Path:
    """Save an adapter and its base as one whole model. LoRA is folded into the weights.

    Args:
        model: A loaded model, or anything that `load` takes.
        output: The model folder to make.
        base: The adapter's base model, if that has moved.
        plugin: The plug-in that the model was trained with.

    Returns:
        The new folder's path.
    """
    with outputs.new_folder(locate(output)) as folder:
        metadata, weights, steps = read(model, base=base, plugin=plugin)
        if INT8 in metadata.transforms:
            raise UserError(f"{model} is in int8. Merge first, and then quantize.")
        metadata, weights = merge_weights(metadata, weights)
        metadata.write(folder, weights, steps)
    return locate(output)


def export(
    model: Model | Predictor,
    output: str | os.PathLike[str],
    *,
    format: Literal["transformers", "ctranslate2"],
) -> Path:
    """Save a model for another tool.

    Args:
        model: A loaded model, or anything that `load` takes.
        output: The folder to make.
        format: The tool that will run the model: "transformers" or "ctranslate2".

    Returns:
        The new folder's path.
    """
    if format not in _FORMATS:
        raise UserError(f"format is {format!r}. Give {' or '.join(_FORMATS)}.")
    with outputs.new_folder(locate(output)) as folder:
        metadata = model.metadata if isinstance(model, Predictor) else describe(model)
        if reasons := _obstacles(metadata, format):
            lines = [f"{format} cannot express {model}:", *(f"  {line}." for line in reasons)]
            raise UserError("\n".join(lines))
        metadata, weights, _ = read(model)
        _FORMATS[format].write(metadata, weights, folder)
        directions.write(metadata.task, folder, has_config=format == "transformers")
    return locate(output)


def _obstacles(metadata: ModelMetadata, format: str) -> list[str]:
    reasons = _FORMATS[format].unsupported_settings(metadata)
    heads = (metadata.model.heads,)
    reasons += family.unsupported_settings(
        metadata.model, share_layers=(False,), kv_heads=(None, *heads)
    )
    if (kind := metadata.task.tokenizer.kind) != "subwords":
        reasons.append(f"it writes {kind}, and must write subwords")
    for transform in metadata.added_layers:
        remedy = ": `t2t merge` folds it in" if transform.kind == "lora" else ""
        reasons.append(f"transforms holds {transform.kind}{remedy}")
    if INT8 in metadata.transforms:
        reasons.append("transforms holds int8: export the model that was quantized")
    if record := metadata.plugin_record:
        reasons.append(f"it needs the code of the plug-in {record.file}")
    return reasons
