"""Saving a model as a new folder: merged with its base, in int8, or in another tool's format."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from t2t.checkpoint.model_folder import INT8
from t2t.compress import int8
from t2t.compress.merge import merged
from t2t.errors import UserError
from t2t.inference.trained_model import TrainedModel
from t2t.interop import directions, family, to_ctranslate2, to_transformers

_FORMATS = {"transformers": to_transformers, "ctranslate2": to_ctranslate2}


def quantize(model: TrainedModel, name: object, output: Path) -> None:
    metadata, weights = model.metadata, model.parameters
    if INT8 in metadata.transforms:
        raise UserError(f"{name} is in int8 already.")
    if not all(np.isfinite(tensor).all() for tensor in weights.values()):
        raise UserError(f"The weights of {name} are not finite: they are damaged or diverged.")
    metadata = replace(metadata, transforms=(*metadata.transforms, INT8))
    metadata.write(output, int8.quantize(weights), model.steps)


def merge(model: TrainedModel, name: object, output: Path) -> None:
    if INT8 in model.metadata.transforms:
        raise UserError(f"{name} is in int8. Merge first, and then quantize.")
    metadata, weights = merged(model.metadata, model.parameters)
    metadata.write(output, weights, model.steps)


def export(model: TrainedModel, name: object, format_name: str, output: Path) -> None:
    metadata, writer = model.metadata, _FORMATS[format_name]
    reasons = writer.unsupported_settings(metadata)
    heads = (metadata.model.heads,)
    reasons += family.unsupported_settings(
        metadata.model, share_layers=(False,), kv_heads=(None, *heads)
    )
    if (kind := metadata.task.tokenizer.kind) != "subwords":
        reasons.append(f"it writes {kind}, and must write subwords")
    if metadata.task.reads_files:
        reasons.append(f"it reads {metadata.task.corpus_format.name}, and must read text")
    for transform in metadata.added_layers:
        remedy = ": `t2t merge` folds it in" if transform.kind == "lora" else ""
        reasons.append(f"transforms holds {transform.kind}{remedy}")
    if INT8 in metadata.transforms:
        reasons.append("transforms holds int8: export the model that was quantized")
    if reasons:
        lines = [
            f"{format_name} cannot express {name}:",
            *(f"  {line}." for line in reasons),
        ]
        raise UserError("\n".join(lines))
    writer.write(metadata, model.parameters, output)
    directions.write(metadata.translation, output)
