"""Converting a model that transformers saved into a t2t model folder in the cache."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from t2t.config import DecodeConfig, ModelConfig, validate
from t2t.config.spec import InputLayer, ModelSpec
from t2t.errors import UserError
from t2t.interop import bart, directions, family, generation, hub, marian, t5, tensors, whisper
from t2t.runs.model_folder import CONFIG_FILE, ModelMetadata
from t2t.runtime import cache
from t2t.runtime.cloud import local_copy
from t2t.runtime.console import notice_once
from t2t.runtime.files import fingerprint, locate, read_json, sha256
from t2t.tasks.task import Task
from t2t.tasks.translation import Translation

_CACHE_VERSION = 4  # Part of the cache's keys: raise it when the same model gives other files.
_LARGEST_VOCABULARY = 10_000_000
_FAMILIES = {"t5": t5, "mt5": t5, "marian": marian, "whisper": whisper}
_FAMILIES |= dict.fromkeys(["bart", "mbart", "m2m_100"], bart)
_FORCING_FAMILIES = bart, whisper


class _Settings(NamedTuple):
    """All that can be read of a model without its weights."""

    task: Task
    decode: DecodeConfig
    prompt_decode: DecodeConfig | None
    not_followed: dict[str, list[str]]
    """The generation settings that are followed "never", and not "in_translation"."""


def resolve(model: object) -> Path:
    """The folder that MODEL means: itself, or the converted copy of another tool's model."""
    if (name := hub.name_of(model)) is not None:
        return _cached(["hub", name], partial(_convert_from_the_hub, name), name)
    path = locate(str(model))
    if not (path / CONFIG_FILE).is_file():
        return path
    config = read_json(path / CONFIG_FILE)
    if not isinstance(config, dict) or "format_version" in config:
        return path
    _family(config, path)
    files = hub.needed([file.name for file in path.iterdir() if file.is_file()])
    return _cached(
        {name: sha256(path / name) for name in files}, partial(_convert_folder, path), path
    )


def shape_of(model: object) -> ModelSpec | None:
    """Another tool's model as a spec, read without fetching its weights."""
    if (name := hub.name_of(model)) is None:
        file = locate(str(model)) / CONFIG_FILE
    elif converted := cache.find(_entry(["hub", name])):
        with local_copy(converted) as local:
            return ModelMetadata.read(local).spec()
    else:
        file = hub.download(name, _family) / CONFIG_FILE
    config = read_json(file) if file.is_file() else None
    if not isinstance(config, dict) or "format_version" in config:
        return None
    kind = _family(config, model)
    with _explaining(model):
        shape = validate(ModelConfig, kind.read_model(config, {}), f"{model}'s {CONFIG_FILE}")
        source, size = (
            config["vocab_size"],
            config.get("decoder_vocab_size") or config["vocab_size"],
        )
        media = whisper.media_of(config) if kind is whisper else None
        return ModelSpec(
            shape, size, input_layer=InputLayer(source if source != size else 0, media)
        )


def _entry(key: object) -> str:
    return f"models/{fingerprint(_CACHE_VERSION, key)}"


def _cached(key: object, make: Callable[[Path], dict[str, Any]], name: object) -> Path:
    folder, facts = cache.cached(_entry(key), make)
    for key, when in ("never", "t2t"), ("in_translation", "In translation, t2t"):
        if ignored := ", ".join(facts["not_followed"][key]):
            notice_once(f"{when} does not follow these generation settings of {name}: {ignored}.")
    return folder


def _family(config: dict[str, Any], where: object) -> ModuleType:
    kind = config.get("model_type")
    if not isinstance(kind, str) or kind not in _FAMILIES:
        raise UserError(
            f"The model_type of {where} is {kind!r}. t2t reads its own models, and transformers' "
            "T5, Flan-T5, mT5, Marian (OPUS-MT), BART, mBART, M2M-100, NLLB and Whisper."
        )
    classes = config.get("architectures") or []
    if heads := [name for name in classes if "For" in str(name) and "Generation" not in str(name)]:
        raise UserError(f"{where} is a {heads[0]}, and t2t imports only models that write text.")
    return _FAMILIES[kind]


def _convert_from_the_hub(name: str, folder: Path) -> dict[str, Any]:
    theirs = hub.download(name, _family, partial(_read_settings, name=name))
    return _convert(theirs, name, folder, origin=f"{name.partition('@')[0]}@{theirs.name}")


def _convert_folder(path: Path, folder: Path) -> dict[str, Any]:
    with local_copy(path) as local:
        return _convert(local, path, folder)


def _convert(theirs: Path, name: object, folder: Path, origin: str | None = None) -> dict[str, Any]:
    config = read_json(theirs / CONFIG_FILE)
    kind = _family(config, name)
    task, decode, prompt_decode, not_followed = _read_settings(theirs, name)
    stored = tensors.read(theirs)
    with _explaining(name):
        model = validate(ModelConfig, kind.read_model(config, stored), f"{name}'s {CONFIG_FILE}")
        if model.encoder_layers + model.decoder_layers > len(stored):
            raise UserError(f"Its {CONFIG_FILE} has more layers than its weights have tensors.")
    from t2t.model.weights import parameter_shapes  # `shape_of` does without JAX.

    metadata = ModelMetadata(task, model, decode, origin=origin, prompt_decode=prompt_decode)
    shapes = parameter_shapes(metadata.spec())
    metadata.write(folder, family.from_hf(stored, kind.places(model, shapes), shapes, name))
    return {"source": str(name), "not_followed": not_followed}


def _read_settings(theirs: Path, name: object) -> _Settings:
    config = read_json(theirs / CONFIG_FILE)
    kind = _family(config, name)
    with _explaining(name):
        size = max(config["vocab_size"], config.get("decoder_vocab_size") or 0)
        if not 0 < size <= _LARGEST_VOCABULARY:
            raise UserError(f"Its vocab_size is not between 1 and {_LARGEST_VOCABULARY:,}.")
        config = generation.with_settings(config, theirs)
        if kind not in _FORCING_FAMILIES:
            generation.check_unforced(config)
        task = kind.read_task(config, theirs)
        if listed := directions.read(theirs):
            task = replace(task, source_lang="", target_lang="", choices=(), directions=listed)
        followed = generation.SEARCH | getattr(kind, "FOLLOWED", set())
        never = generation.not_followed(config, followed, set(task.tokenizer.unusable_ids))
        not_followed = {"never": never, "in_translation": []}
        if not isinstance(task, Translation):
            return _Settings(task, generation.search_of(config), None, not_followed)
        # A translator keeps t2t's search, as a published limit of length would cut sentences off.
        decode = DecodeConfig()
        not_followed["in_translation"] = generation.differing_search(config, decode)
        is_published = task.tokenizer.takes_prompts and generation.SEARCH & config.keys()
        prompt_decode = generation.search_of(config) if is_published else None
        return _Settings(task, decode, prompt_decode, not_followed)


@contextlib.contextmanager
def _explaining(name: object) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{name} cannot be imported. {error}") from error
    except KeyError as error:
        raise UserError(f"The settings or the vocabulary of {name} lack {error}.") from error
    except (AttributeError, IndexError, RuntimeError, TypeError, ValueError) as error:
        raise UserError(f"The settings or the vocabulary of {name} are damaged: {error}") from error
