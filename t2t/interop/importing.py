"""Converting a model that transformers saved into a t2t model folder in the cache."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from t2t.checkpoint.model_folder import CONFIG_FILE, ModelMetadata, read_stored
from t2t.config import DecodeConfig, ModelConfig, validate
from t2t.config.spec import ModelSpec
from t2t.errors import UserError
from t2t.interop import directions, family, hub, marian, t5, tensors, vocabulary
from t2t.system import cache
from t2t.system.cloud import local_copy
from t2t.system.files import fingerprint, locate, read_json, sha256

_CACHE_VERSION = 2  # Part of the cache's keys: raise it when the same model gives other files.
_LARGEST_VOCABULARY = 10_000_000
_FAMILIES = {"t5": t5, "marian": marian}


def resolve(model: object) -> Path:
    """The folder that MODEL means: itself, or the converted copy of another tool's model."""
    if (name := hub.name_of(model)) is not None:
        return _cached(
            ["hub", name], lambda folder: _convert(hub.download(name, _family), name, folder)
        )
    path = locate(str(model))
    if not (path / CONFIG_FILE).is_file():
        return path
    config = read_json(path / CONFIG_FILE)
    if not isinstance(config, dict) or "format_version" in config:
        return path
    _family(config, path)
    files = hub.needed([file.name for file in path.iterdir() if file.is_file()])
    return _cached({name: sha256(path / name) for name in files}, partial(_convert_folder, path))


def shape_of(model: object) -> tuple[ModelConfig, int] | None:
    """Another tool's model config and vocabulary size, read without fetching its weights."""
    if (name := hub.name_of(model)) is None:
        file = locate(str(model)) / CONFIG_FILE
    elif converted := cache.find(_entry(["hub", name])):
        stored = read_stored(converted)
        return stored.model, stored.source.embedding_rows
    else:
        file = hub.download(name, _family, settings_only=True) / CONFIG_FILE
    config = read_json(file) if file.is_file() else None
    if not isinstance(config, dict) or "format_version" in config:
        return None
    try:
        settings, size = _family(config, model).read_model(config, {}), config["vocab_size"]
    except KeyError as error:
        raise UserError(f"The settings of {model} lack {error}.") from error
    return validate(ModelConfig, settings, f"{model}'s {CONFIG_FILE}"), size


def _entry(key: object) -> str:
    return f"models/{fingerprint(_CACHE_VERSION, key)}"


def _cached(key: object, make: Callable[[Path], dict[str, Any]]) -> Path:
    return cache.cached(_entry(key), make)[0]


def _family(config: dict[str, Any], where: object) -> ModuleType:
    kind = config.get("model_type")
    if not isinstance(kind, str) or kind not in _FAMILIES:
        raise UserError(
            f"The model_type of {where} is {kind!r}. t2t reads its own models, and "
            "transformers' T5, Flan-T5 and Marian (OPUS-MT)."
        )
    return _FAMILIES[kind]


def _convert_folder(path: Path, folder: Path) -> dict[str, Any]:
    with local_copy(path) as local:
        return _convert(local, path, folder)


def _convert(theirs: Path, name: object, folder: Path) -> dict[str, Any]:
    config = read_json(theirs / CONFIG_FILE)
    kind, stored = _family(config, name), tensors.read(theirs)
    try:
        model = validate(ModelConfig, kind.read_model(config, stored), f"{name}'s {CONFIG_FILE}")
        if model.encoder_layers + model.decoder_layers > len(stored):
            raise UserError(f"Its {CONFIG_FILE} has more layers than its weights have tensors.")
        if not 0 < config["vocab_size"] <= _LARGEST_VOCABULARY:
            raise UserError(f"Its vocab_size is not between 1 and {_LARGEST_VOCABULARY:,}.")
        task = kind.read_task(vocabulary.with_generation_ids(config, theirs), theirs)
        if listed := directions.read(theirs):
            task = replace(task, source_lang="", target_lang="", choices=(), directions=listed)
    except UserError as error:
        raise UserError(f"{name} cannot be imported. {error}") from error
    except KeyError as error:
        raise UserError(f"The settings or the vocabulary of {name} lack {error}.") from error
    except (AttributeError, IndexError, RuntimeError, TypeError, ValueError) as error:
        raise UserError(f"The settings or the vocabulary of {name} are damaged: {error}") from error
    from t2t.build import parameter_shapes  # `shape_of` does without JAX.

    shapes = parameter_shapes(ModelSpec(model, task.tokenizer.size))
    parameters = family.from_hf(stored, kind.places(model, shapes), shapes, name)
    ModelMetadata(task, model, DecodeConfig()).write(folder, parameters)
    return {"source": str(name)}
