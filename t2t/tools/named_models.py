"""Finding the shape that `t2t size` counts, for a preset, a config, a run or a model. No JAX."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from t2t.config import SMALLEST_VOCABULARY, Config
from t2t.config.loading import (
    ConfigLike,
    Override,
    configure,
    is_config,
    load_config,
    parse_overrides,
)
from t2t.config.plugin import LAYERS, PluginRecord
from t2t.config.spec import ModelSpec, OutputLayer
from t2t.errors import UserError
from t2t.interop import hub
from t2t.interop.importing import shape_of
from t2t.runs.model_folder import CONFIG_FILE, ModelMetadata
from t2t.runs.run_folder import Run, not_a_model
from t2t.runtime.files import locate
from t2t.tasks.registry import spec_of

_NO_DATA = {"source_lang": "source", "target_lang": "target", "train": "none"}


def config_and_spec(model: ConfigLike, overrides: Sequence[Override]) -> tuple[Config, ModelSpec]:
    """The config and the model that `model` stands for.

    A model folder gets `base`'s training settings.
    """
    name = "the config" if isinstance(model, Config | Mapping) else str(model)
    is_model = hub.name_of(name) or locate(name).is_dir() or "/" in name
    known: ModelSpec | None = None
    if is_config(name) or not is_model:
        config = load_config(model, *overrides)
        settings = config.model_dump(exclude_unset=True)
        if config.train.init:
            start, start_spec = _of_model(config.train.init)
            settings["model"] = start["model"] | settings.get("model", {})
            if "media" in start:
                settings["media"] = start["media"] | settings.get("media", {})
                settings["data"] |= {"max_length": start["data"]["max_length"]} | settings["data"]
            if not config.train.new_vocabulary:
                known = replace(start_spec, output_layer=OutputLayer())
    else:
        settings, known = _of_model(name)
    if known:
        settings["data"]["vocab_size"] = max(SMALLEST_VOCABULARY, known.text_vocab_size)
    config = configure(settings, overrides, name)

    # What the task would have to assume is taken from the model, unless it is overridden.
    model_spec = spec_of(config)
    if known and "vocab_size" not in parse_overrides(overrides).get("data", {}):
        model_spec = replace(model_spec, vocab_size=known.vocab_size)
        is_apart = config.model.embeddings in ("target", "separate")
        if known.input_layer.table_rows and is_apart and not model_spec.input_layer.media:
            model_spec = replace(model_spec, input_layer=known.input_layer)
    if known and known.output_layer.head_size and model_spec.output_layer.head_size:
        model_spec = replace(model_spec, output_layer=known.output_layer)
    return config, model_spec


def _of_model(name: str) -> tuple[dict[str, Any], ModelSpec]:
    folder = locate(name)
    if imported := shape_of(name):
        settings: dict[str, Any] = {"data": dict(_NO_DATA), "model": imported.config.model_dump()}
        if media := imported.input_layer.media:
            settings |= {"task": "transcription", "media": media.model_dump()}
            settings["data"]["max_length"] = media.window
        elif imported.config.positions == "learned":
            settings["data"]["max_length"] = min(256, imported.config.max_positions)
        return settings, imported
    if (run := Run(folder)).exists:
        _refuse_own_layers(name, run.plugin_record())
        return run.config().model_dump(), spec_of(run.config(), run.tokenizer())
    if not (folder / CONFIG_FILE).is_file():
        raise not_a_model(folder)
    metadata = ModelMetadata.read(folder)
    _refuse_own_layers(name, metadata.plugin_record)
    model_spec = metadata.spec()
    settings = metadata.task.config_keys | {
        "model": metadata.model.model_dump(),
        "decode": metadata.decode.model_dump(),
        "data": _NO_DATA | {"max_length": max(2, metadata.task.max_length)},
        "adapt": model_spec.adapt.model_dump(),
    }
    if metadata.base and not metadata.added_layers:
        settings["adapt"] = {"method": "head"}
    return settings, model_spec


def _refuse_own_layers(name: str, record: PluginRecord | None) -> None:
    if record and record.defines_any(*LAYERS):
        raise UserError(
            f"{name} has layers from the plug-in {record.file}, and the formulas know only the "
            "built-in ones.\nTraining prints its number of parameters, and so does print(model)."
        )
