"""Importing a model of transformers, from a folder or from the Hugging Face Hub.

It is converted once, into an ordinary t2t model folder in the cache. Nothing else in t2t then needs
to know which family it came from.
"""

import contextlib
import fnmatch
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from t2t.config import DecodeConfig, ModelConfig, validate
from t2t.config.spec import InputLayer, ModelSpec
from t2t.errors import UserError
from t2t.interop import bart, family, generation, marian, t5, tensors, whisper
from t2t.interop.tokenizer_files import DIRECTIONS_FILE
from t2t.runs.model_folder import CONFIG_FILE, ModelMetadata
from t2t.runtime import cache
from t2t.runtime.cloud import local_copy
from t2t.runtime.console import notice, notice_once
from t2t.runtime.files import fingerprint, is_cloud, locate, read_json, sha256
from t2t.tasks.task import Task

_CACHE_VERSION = 4  # Part of the cache's keys. Raise it whenever a conversion's result changes.
_LARGEST_VOCABULARY = 10_000_000
_FAMILIES = {"t5": t5, "mt5": t5, "marian": marian, "whisper": whisper}
_FAMILIES |= dict.fromkeys(["bart", "mbart", "m2m_100"], bart)
_HUB_PREFIX = "hf:"
# The patterns of a model's small files, and those of its weights in each format, best first.
_SETTINGS_FILES = (
    "*config.json",
    "*vocab.json",
    "tokenizer.json",
    "added_tokens.json",
    DIRECTIONS_FILE,
    "special_tokens_map.json",
    "merges.txt",
    "spiece.model",
    "sentencepiece.bpe.model",
    "*.spm",
)
_WEIGHTS_FILES = (
    ("model.safetensors",),
    ("model-*.safetensors", "model.safetensors.index.json"),
    ("pytorch_model.bin",),
    ("pytorch_model-*.bin", "pytorch_model.bin.index.json"),
)


class _Settings(NamedTuple):
    """An imported model's tokenizer, languages and search settings, read without its weights."""

    task: Task
    decode: DecodeConfig
    prompt_decode: DecodeConfig | None
    not_followed: dict[str, list[str]]
    """The generation settings that t2t ignores: always ("never"), or "in_translation" only."""


def hub_name(model: object) -> str | None:
    """Return `model` as a Hugging Face Hub name, with any `@revision`, or None if it is a path.

    `owner/name` is a path if `owner` is a local folder, unless it is written `hf:owner/name`.
    """
    text = str(model)
    if text.startswith(_HUB_PREFIX):
        return text.removeprefix(_HUB_PREFIX)
    is_name = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(@[\w./-]+)?", text) and not is_cloud(locate(text))
    owner = text.split("/")[0]
    return text if is_name and not Path(owner).exists() and owner != "runs" else None


def resolve(model: object) -> Path:
    """Return the t2t folder for a model's name or path, converting a transformers model first."""
    if (name := hub_name(model)) is not None:
        return _convert_once(["hub", name], partial(_convert_from_hub, name), name)
    path = locate(str(model))
    if (config := _read_transformers_config(path)) is None:
        return path
    _family_of(config, path)  # Refuse an unknown family before hashing its weights.
    files = _needed_files(file.name for file in path.iterdir() if file.is_file())
    hashes = {name: sha256(path / name) for name in files}
    return _convert_once(hashes, partial(_convert_folder, path), path)


def licence_of(origin: str) -> str | None:
    """Return the licence that the card of the Hub's model owner/name@commit states, if any."""
    import huggingface_hub as hub

    repository, _, commit = origin.partition("@")
    with contextlib.suppress(Exception):  # The Hub may be out of reach, or the model have no card.
        card = Path(hub.hf_hub_download(repository, "README.md", revision=commit or None))
        facts = hub.metadata_load(card) or {}
        return facts.get("license_name") or facts.get("license")
    return None


def shape_of(model: object) -> ModelSpec | None:
    """Return a transformers model's `ModelSpec` without fetching weights, or None for others."""
    if (name := hub_name(model)) is None:
        folder = locate(str(model))
    elif converted := cache.find(_cache_entry(["hub", name])):
        with local_copy(converted) as local:
            return ModelMetadata.read(local).spec()
    else:
        folder = _download_config(name)
    if (config := _read_transformers_config(folder)) is None:
        return None
    kind = _family_of(config, model)
    with _explaining_errors(model):
        shape = validate(
            ModelConfig, kind.read_model_config(config, {}), f"{model}'s {CONFIG_FILE}"
        )
        source_size = config["vocab_size"]
        size = config.get("decoder_vocab_size") or source_size
        media = whisper.read_media_config(config) if kind is whisper else None
        input_layer = InputLayer(source_size if source_size != size else 0, media)
        return ModelSpec(shape, size, input_layer=input_layer)


def _read_transformers_config(folder: Path) -> dict[str, Any] | None:
    """Read the folder's config.json. Return None if it is missing or belongs to a t2t model."""
    config = read_json(folder / CONFIG_FILE) if (folder / CONFIG_FILE).is_file() else None
    return config if isinstance(config, dict) and "format_version" not in config else None


def _cache_entry(key: object) -> str:
    return f"models/{fingerprint(_CACHE_VERSION, key)}"


def _convert_once(key: object, convert: Callable[[Path], dict[str, Any]], name: object) -> Path:
    """Return the cached model's folder, running `convert` if needed. Report ignored settings."""
    folder, facts = cache.cached(_cache_entry(key), convert)
    for key, when in ("never", "t2t"), ("in_translation", "In translation, t2t"):
        if ignored := ", ".join(facts["not_followed"][key]):
            notice_once(f"{when} does not follow these generation settings of {name}: {ignored}.")
    return folder


def _family_of(config: dict[str, Any], where: object) -> ModuleType:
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


def _convert_from_hub(name: str, folder: Path) -> dict[str, Any]:
    theirs = _download(name)
    return _convert(theirs, name, folder, origin=f"{name.partition('@')[0]}@{theirs.name}")


def _convert_folder(path: Path, folder: Path) -> dict[str, Any]:
    with local_copy(path) as local:
        return _convert(local, path, folder)


def _convert(theirs: Path, name: object, folder: Path, origin: str | None = None) -> dict[str, Any]:
    """Convert the transformers folder `theirs` into `folder`, and return metadata for the cache."""
    config = read_json(theirs / CONFIG_FILE)
    kind = _family_of(config, name)
    task, decode, prompt_decode, not_followed = _read_settings(theirs, name)
    stored = tensors.read(theirs)
    with _explaining_errors(name):
        model = validate(
            ModelConfig, kind.read_model_config(config, stored), f"{name}'s {CONFIG_FILE}"
        )
        if model.encoder_layers + model.decoder_layers > len(stored):
            raise UserError(f"Its {CONFIG_FILE} has more layers than its weights have tensors.")
    from t2t.model.weights import parameter_shapes  # Late, so that `shape_of` needs no JAX.

    metadata = ModelMetadata(task, model, decode, origin=origin, prompt_decode=prompt_decode)
    shapes = parameter_shapes(metadata.spec())
    mappings = {tensor: kind.tensor_mapping(model, tensor) for tensor in shapes}
    metadata.write(folder, family.convert_tensors(stored, mappings, shapes, name))
    return {"source": str(name), "not_followed": not_followed}


def _read_settings(theirs: Path, name: object) -> _Settings:
    config = read_json(theirs / CONFIG_FILE)
    kind = _family_of(config, name)
    with _explaining_errors(name):
        size = max(config["vocab_size"], config.get("decoder_vocab_size") or 0)
        if not 0 < size <= _LARGEST_VOCABULARY:
            raise UserError(f"Its vocab_size is not between 1 and {_LARGEST_VOCABULARY:,}.")
        config = generation.merge_into_config(config, theirs)
        task = kind.read_task(config, theirs)
        if (theirs / DIRECTIONS_FILE).is_file() and (listed := read_json(theirs / DIRECTIONS_FILE)):
            pairs = tuple((str(each["source"]), str(each["target"])) for each in listed)
            task = replace(task, source_lang="", target_lang="", choices=(), directions=pairs)
        followed = generation.SEARCH.keys() | kind.FOLLOWED_SETTINGS
        never = generation.not_followed(config, followed, set(task.tokenizer.unusable_ids))
        not_followed = {"never": never, "in_translation": []}
        if not task.translates:
            return _Settings(task, generation.read_search(config), None, not_followed)
        # Translation uses t2t's default search settings and not the model's, because the model's
        # published length limit would cut sentences off.
        decode = DecodeConfig()
        not_followed["in_translation"] = generation.differing_search(config, decode)
        is_published = task.tokenizer.takes_prompts and generation.SEARCH.keys() & config.keys()
        prompt_decode = generation.read_search(config) if is_published else None
        return _Settings(task, decode, prompt_decode, not_followed)


@contextlib.contextmanager
def _explaining_errors(name: object) -> Iterator[None]:
    """Turn any error from reading a model's settings into a `UserError` that names the model."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{name} cannot be imported. {error}") from error
    except KeyError as error:
        raise UserError(f"The settings or the vocabulary of {name} lack {error}.") from error
    except (AttributeError, IndexError, RuntimeError, TypeError, ValueError) as error:
        raise UserError(f"The settings or the vocabulary of {name} are damaged: {error}") from error


def _needed_files(names: Iterable[str]) -> list[str]:
    """Select from `names` a model's settings, its vocabulary, and its weights in one format."""
    names = sorted(name for name in names if "/" not in name)
    if "tokenization_small100.py" in names:  # SMaLL-100's config claims to be M2M-100's.
        raise UserError("SMaLL-100 has a tokenizer in code of its own, and t2t runs no such code.")
    weights = next(
        (patterns for patterns in _WEIGHTS_FILES if fnmatch.filter(names, patterns[0])), ()
    )
    return [
        name
        for name in names
        if any(fnmatch.fnmatch(name, p) for p in (*_SETTINGS_FILES, *weights))
    ]


def _download_config(name: str) -> Path:
    """Download a model's config.json, and return its folder, which is named after the commit."""
    import huggingface_hub as hub  # Slow to import, and not needed once a model is converted.
    from huggingface_hub.utils import disable_progress_bars

    if not sys.stderr.isatty():
        disable_progress_bars()
    repository, _, revision = name.partition("@")
    with _explaining_download_errors(name):
        config = Path(hub.hf_hub_download(repository, CONFIG_FILE, revision=revision or None))
        _family_of(read_json(config), name)
    return config.parent


def _download(name: str) -> Path:
    """Download a model and return its folder. Check its settings before fetching the weights."""
    import huggingface_hub as hub

    folder, (repository, _, revision) = _download_config(name), name.partition("@")
    with _explaining_download_errors(name):
        try:
            # List the files here. If snapshot_download failed to list them, it would silently
            # return the cached folder, which may hold only config.json.
            siblings = hub.model_info(repository, revision=revision or None).siblings or []
        except Exception:
            cached = _needed_files(file.name for file in folder.iterdir())
            if not any(file.endswith((".safetensors", ".bin")) for file in cached):
                raise
            # The Hub cannot be reached, but its local cache already has the weights.
            return folder
        notice(f"Fetching {name} from the Hugging Face Hub.")
        files = _needed_files(sibling.rfilename for sibling in siblings)
        settings = [
            file for file in files if any(fnmatch.fnmatch(file, p) for p in _SETTINGS_FILES)
        ]
        for file in settings:
            hub.hf_hub_download(repository, file, revision=folder.name)
        _read_settings(folder, name)
        for file in sorted(set(files).difference(settings)):
            hub.hf_hub_download(repository, file, revision=folder.name)
    return folder


@contextlib.contextmanager
def _explaining_download_errors(name: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # The Hub's client passes on the errors of its HTTP library.
        raise _download_error(error, name) from error


def _download_error(error: BaseException, name: str) -> UserError:
    from huggingface_hub import errors

    causes = [error]
    while cause := causes[-1].__cause__:
        causes.append(cause)
    responses = (getattr(cause, "response", None) for cause in causes)
    status = next((response.status_code for response in responses if response is not None), None)
    if status in (401, 403, 404) or isinstance(error, errors.HFValidationError):
        return UserError(
            f"{name} is no local folder, and the Hugging Face Hub has no such model that you may "
            "read.\nCheck the name and any revision. A private or gated model needs HF_TOKEN."
        )
    if status:
        why = "it has had too many requests" if status == 429 else "it is not working"
        return UserError(
            f"The Hugging Face Hub answered HTTP {status} for {name}: {why}.\n"
            "Run this again later, or give the path of a copy."
        )
    if isinstance(error, errors.LocalEntryNotFoundError | errors.OfflineModeIsEnabled):
        cause_text = str(error.__cause__ or "it is switched off").strip().partition("\n")[0]
        return UserError(
            f"{name} is no local folder and is not cached, and the Hugging Face Hub did not give "
            f"it: {cause_text}\nCheck the name and the network, or give the path of a copy."
        )
    return UserError(f"The download of {name} failed: {error!r}.\nRun this again.")
