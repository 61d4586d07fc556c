"""Exporting a model for another tool: checking that the tool can run it, and writing its folder."""

from pathlib import Path

from t2t.config import Config, ModelConfig
from t2t.data.tokenizers.imported import NumberedTokenizer
from t2t.errors import UserError
from t2t.interop import family, to_argos, to_ctranslate2, to_transformers
from t2t.interop.tokenizer_files import DIRECTIONS_FILE
from t2t.parameters import Parameters
from t2t.runs.model_folder import INT8, ModelMetadata
from t2t.runtime.console import notice
from t2t.runtime.files import write_json
from t2t.tasks.task import Task

FORMATS = {"transformers": to_transformers, "ctranslate2": to_ctranslate2, "argos": to_argos}


def check_config_for_transformers(config: Config) -> None:
    """Refuse to train a new model with `export_to`, if its export would be refused."""
    reasons = to_transformers.unsupported_shape(config.model, bool(config.media.kind))
    _refuse("transformers", "the model to be trained", reasons + _shared_weights(config.model))


def _shared_weights(model: ModelConfig) -> list[str]:
    return family.unsupported_settings(model, share_layers=(False,), kv_heads=(None, model.heads))


def check_exportable(metadata: ModelMetadata, format: str, name: object) -> None:
    """Refuse a model that the format cannot express, and list every reason."""
    reasons = FORMATS[format].unsupported_settings(metadata) + _shared_weights(metadata.model)
    if (kind := metadata.task.tokenizer.kind) != "subwords":
        reasons.append(f"it writes {kind}, and must write subwords")
    if any(transform.kind == "adapters" for transform in metadata.added_layers):
        reasons.append("transforms holds adapters, which unlike LoRA cannot be folded into weights")
    if INT8 in metadata.transforms:
        reasons.append("transforms holds int8: export the model that was quantized, with --int8")
    if record := metadata.plugin_record:
        reasons.append(f"it needs the code of the plug-in {record.file}")
    _refuse(format, name, reasons)


def _refuse(format: str, name: object, reasons: list[str]) -> None:
    if reasons:
        lines = [f"{format} cannot express {name}:", *(f"  {line}." for line in reasons)]
        raise UserError("\n".join(lines))


def write_export(
    metadata: ModelMetadata, weights: Parameters, format: str, folder: Path, int8: bool = False
) -> None:
    """Write a model that has passed `check_exportable` into a folder. transformers has no int8."""
    if format == "transformers":
        to_transformers.write(metadata, weights, folder)
    else:
        FORMATS[format].write(metadata, weights, folder, int8)
    _write_directions(metadata.task, folder, has_config=format == "transformers")


def _write_directions(task: Task, folder: Path, has_config: bool) -> None:
    """Write directions.json, which lists the source's prefix tokens for each language pair.

    It is skipped if no pair needs listing, or if transformers' config.json has the prefixes.
    """
    tokenizer, prefixes = task.tokenizer, task.source_prefixes()
    is_in_config = has_config and isinstance(tokenizer, NumberedTokenizer)
    if not task.directions and (is_in_config or not any(prefixes.values())):
        return
    listed = [
        {
            "source": source,
            "target": target,
            "prefix": [tokenizer.source.pieces[token] for token in prefix],
            "target_prefix": [
                tokenizer.pieces[token] for token in tokenizer.framing(source, target).opening
            ],
        }
        for (source, target), prefix in prefixes.items()
    ]
    write_json(folder / DIRECTIONS_FILE, listed)
    notice(
        f"Every source must begin with its direction's prefix, such as "
        f"{' '.join(listed[0]['prefix'])}. {DIRECTIONS_FILE} lists them."
    )
