"""The model folder: `config.json`, `tokenizer/` and `model.safetensors`.

Weights are read and written here a tensor at a time, and the safetensors library only checks a
file's header. Its own reading and writing each take twice the memory of the weights.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import ml_dtypes
import numpy as np
from pydantic import NonNegativeInt, PositiveInt, model_validator
from safetensors import SafetensorError, safe_open

from t2t.config import (
    AdaptConfig,
    BaseConfig,
    Config,
    DecodeConfig,
    ModelConfig,
    TaskName,
    validate,
)
from t2t.config.plugin import COPY_FILE, Plugin, PluginLike, PluginRecord, plugin_for
from t2t.config.spec import ModelSpec
from t2t.data.tokenizers.protocol import Tokenizer
from t2t.errors import UserError
from t2t.runtime.files import is_cloud, read_json, replacing, sha256, write_bytes, write_json
from t2t.tasks.registry import TOKENIZER_FILES, fitted_to, load_tokenizer, task_named
from t2t.tasks.task import Task

CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
TOKENIZER_FOLDER = "tokenizer"
_ALIGNMENT = 64  # XLA uses a host array without copying it if it is aligned to so many bytes.
_TYPES: dict[str, Any] = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": ml_dtypes.bfloat16}
_TYPES |= {"I64": "<i8", "I32": "<i4", "I16": "<i2", "I8": "i1", "U8": "u1", "BOOL": "?"}
_DTYPES = {name: np.dtype(dtype) for name, dtype in _TYPES.items()}


class _StoredSide(BaseConfig):
    """The `source` or `target` entry of `config.json`: language, tokenizer and maximum length."""

    language: str
    """Empty if the language is unknown, or is yet to be chosen from `languages`."""
    languages: tuple[str, ...] = ()
    encoding: Literal["subwords", "words", "labels", "brackets", "features"]
    files: dict[str, str]
    pad_id: NonNegativeInt
    start_id: NonNegativeInt | None
    end_id: NonNegativeInt
    embedding_rows: PositiveInt
    max_length: PositiveInt


class Transform(BaseConfig):
    """A change to the plain model's weights: added adapters or LoRA matrices, or quantization."""

    kind: Literal["adapters", "lora", "int8"]
    width: NonNegativeInt = 0

    @model_validator(mode="after")
    def _has_a_width(self) -> Self:
        if not self.width and self.kind != "int8":
            raise ValueError(f"The transform {self.kind} needs a width")
        return self


INT8 = Transform(kind="int8")


class Base(BaseConfig):
    """Names an adapter's base model, which holds the tensors that the adapter's folder omits."""

    name: str
    sha256: str
    """The hash of only the tensors that the adapter takes from its base."""


class _ConfigJson(BaseConfig):
    """The content of a model folder's `config.json`."""

    format_version: Literal[1]
    task: TaskName
    base: Base | None = None
    model: ModelConfig
    transforms: tuple[Transform, ...]
    source: _StoredSide
    target: _StoredSide
    directions: tuple[tuple[str, str], ...] = ()
    plugin: PluginRecord | None = None
    origin: str | None = None
    decode: DecodeConfig
    prompt_decode: DecodeConfig | None = None


@dataclass(frozen=True)
class ModelMetadata:
    """What a model folder holds besides its weights."""

    task: Task
    model: ModelConfig
    decode: DecodeConfig
    transforms: tuple[Transform, ...] = ()
    base: Base | None = None
    plugin_record: PluginRecord | None = None
    """The plug-in that the model needs, if one replaces any of its parts."""
    plugin: Plugin | None = None
    """The plug-in of `plugin_record`, once the user has named its file and the file has run."""
    origin: str | None = None
    """The Hugging Face model that this one was imported from, as owner/name@commit."""
    prompt_decode: DecodeConfig | None = None
    """A T5's published search settings for prompts. Translation uses `decode`."""

    def with_plugin(self, named: PluginLike | None, model: object) -> Self:
        """Return this metadata with the plug-in `named` loaded, if it is the one `model` needs."""
        return replace(self, plugin=plugin_for(self.plugin_record, named, model))

    @property
    def added_layers(self) -> tuple[Transform, ...]:
        return tuple(transform for transform in self.transforms if transform != INT8)

    def spec(self, dtype: Any = np.float32) -> ModelSpec:
        adapt = AdaptConfig()
        for added in self.added_layers:  # There is at most one, as no model is adapted twice.
            adapt = AdaptConfig(method=added.kind, width=added.width)
        plain = ModelSpec(
            self.model, self.task.tokenizer.size, dtype, adapt=adapt, plugin=self.plugin
        )
        return fitted_to(plain, self.task.tokenizer)

    def for_prediction(self) -> Self:
        """Return the metadata that `predict` uses, which differs only for a T5 that takes prompts.

        Such a model gets its published search settings for prompts, or else greedy search.
        """
        if (task := self.task.for_prediction()) is self.task:
            return self
        decode = self.prompt_decode or DecodeConfig(beam=1)
        limit = {"max_length": decode.max_length or task.max_length}
        return replace(self, task=task, decode=decode.model_copy(update=limit))

    @classmethod
    def of(cls, config: Config, tokenizer: Tokenizer, plugin: Plugin | None = None) -> Self:
        """Return the metadata of the model that `config` trains."""
        data = config.data
        languages = ("", "") if data.directions else data.languages
        task = task_named(config.task, tokenizer)(
            tokenizer, *languages, data.input_limit, directions=data.directions
        )
        task = task.with_languages(None, None, config.name)
        method, width = config.adapt.method, config.adapt.width
        adds_layers = method in ("adapters", "lora")
        added = (Transform.model_validate({"kind": method, "width": width}),) if adds_layers else ()
        metadata = cls(task, config.model, config.decode, added)
        if plugin and plugin.record.changes_model:
            return replace(metadata, plugin_record=plugin.record, plugin=plugin)
        return metadata

    @classmethod
    def read(cls, folder: Path) -> Self:
        file = folder / CONFIG_FILE
        stored = validate(_ConfigJson, read_json(file), str(file))
        source, target = stored.source, stored.target
        tokenizer = read_tokenizer(folder, source.files | target.files)
        pair = source.language, target.language
        task = task_named(stored.task, tokenizer)(
            tokenizer, *pair, source.max_length, target.languages, directions=stored.directions
        )
        metadata = cls(
            task,
            stored.model,
            stored.decode,
            stored.transforms,
            stored.base,
            stored.plugin,
            origin=stored.origin,
            prompt_decode=stored.prompt_decode,
        )
        if metadata._as_config_json() != stored:
            raise UserError(f"The ids or sizes in {file} are not its vocabulary's.")
        return metadata

    def write(self, folder: Path, weights: dict[str, Any], steps: Sequence[int] = ()) -> None:
        """Write a model folder. `config.json` comes last, so a folder that has it is complete."""
        if self.task.prompt is not None:
            raise UserError("A model folder cannot hold a prompt. Load the model without one.")
        write_weights(folder, weights, steps)
        write_tokenizer(folder, self.task.tokenizer)
        if self.plugin:
            write_bytes(folder / COPY_FILE, self.plugin.source)
        config_json = self._as_config_json()
        optional = "base", "directions", "plugin", "origin", "prompt_decode"
        unused = {key for key in optional if not getattr(config_json, key)}
        stored = config_json.model_dump(mode="json", exclude=unused)
        stored["transforms"] = [
            transform.model_dump(exclude_defaults=True) for transform in self.transforms
        ]
        write_json(folder / CONFIG_FILE, stored)

    def __str__(self) -> str:
        task, model = self.task, self.model
        directions = task.all_directions
        named = (
            f"in {len(directions):,} directions"
            if directions[8:]
            else ", ".join(map("-".join, directions))
        )
        facts = [
            " ".join([task.name, named]).strip(),
            f"{model.encoder_layers}+{model.decoder_layers} layers of width {model.d_model}",
            f"{task.tokenizer.size:,} {task.tokenizer.kind}",
            *(transform.kind for transform in self.transforms),
        ]
        return ", ".join(
            facts + ([f"with {self.plugin_record.file}"] if self.plugin_record else [])
        )

    def _as_config_json(self) -> _ConfigJson:
        task = self.task
        languages = task.source_lang, task.target_lang
        sides = zip(task.tokenizer.sides, languages, [(), task.choices], strict=True)
        source, target = (
            _StoredSide(
                language=language,
                languages=choices,
                encoding=tokenizer.kind,
                files=tokenizer_hashes(tokenizer),
                pad_id=tokenizer.pad_id,
                start_id=tokenizer.start_id,
                end_id=tokenizer.end_id,
                embedding_rows=tokenizer.output_layer.head_size or tokenizer.size,
                max_length=self.task.max_length,
            )
            for tokenizer, language, choices in sides
        )
        return _ConfigJson(
            format_version=1,
            task=task.name,
            base=self.base,
            model=self.model,
            transforms=self.transforms,
            source=source,
            target=target,
            directions=task.directions,
            plugin=self.plugin_record,
            origin=self.origin,
            prompt_decode=self.prompt_decode,
            decode=self.decode,
        )


def write_weights(folder: Path, weights: Mapping[str, Any], steps: Sequence[int] = ()) -> None:
    # The averaged checkpoints' steps go in the weights' file, so one atomic rename updates both.
    metadata = {"steps": " ".join(map(str, steps))}
    write_tensors(folder / WEIGHTS_FILE, weights, metadata)


def read_weights(folder: Path) -> dict[str, Any]:
    with _report_damage(folder / WEIGHTS_FILE) as path:
        return dict(read_tensors(path))


def averaged_steps(folder: Path) -> list[int]:
    """Return the steps of the checkpoints that were averaged to make a model folder's weights."""
    with _report_damage(folder / WEIGHTS_FILE) as path:
        return [int(step) for step in _read_file_metadata(path).get("steps", "").split()]


@contextmanager
def _report_damage(path: Path) -> Iterator[Path]:
    try:
        yield path
    except (OSError, SafetensorError) as error:
        raise UserError(f"{path} is missing or damaged: {error}.\nCopy it again.") from error


def tokenizer_hashes(tokenizer: Tokenizer) -> dict[str, str]:
    return {
        f"{TOKENIZER_FOLDER}/{name}": hashlib.sha256(content).hexdigest()
        for name, content in tokenizer.files.items()
    }


def write_tokenizer(folder: Path, tokenizer: Tokenizer) -> None:
    for name, content in tokenizer.files.items():
        write_bytes(folder / TOKENIZER_FOLDER / name, content)


def read_tokenizer(folder: Path, hashes: Mapping[str, str]) -> Tokenizer:
    """Load the tokenizer of a run or model folder, and check its files against `hashes`."""
    files = {}
    for name in [
        listed for listed in TOKENIZER_FILES if f"{TOKENIZER_FOLDER}/{listed}" in hashes
    ] or TOKENIZER_FILES[:1]:
        path = folder / TOKENIZER_FOLDER / name
        if not path.is_file() or sha256(path) != hashes.get(f"{TOKENIZER_FOLDER}/{name}"):
            raise UserError(
                f"{path} is missing, or is not the vocabulary that this model was trained with.\n"
                "Copy the whole folder again."
            )
        files[name] = path.read_bytes()
    return load_tokenizer(files)


def _read_file_metadata(path: Path) -> dict[str, str]:
    """Read a safetensors file's metadata. A bad file raises `OSError` or `SafetensorError`."""
    with safe_open(path, "numpy") as file:
        return file.metadata() or {}


def read_tensors(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each tensor of a safetensors file, with its name."""
    _read_file_metadata(path)
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        header.pop("__metadata__", None)
        start = file.tell()
        for name, about in sorted(header.items()):
            if about["dtype"] not in _DTYPES:
                raise OSError(f"{name} is of the type {about['dtype']}, which t2t does not read")
            first, end = about["data_offsets"]
            buffer = np.empty(end - first + _ALIGNMENT, np.uint8)
            content = buffer[-buffer.ctypes.data % _ALIGNMENT :][: end - first]
            file.seek(start + first)
            file.readinto(content.data)
            yield name, content.view(_DTYPES[about["dtype"]]).reshape(about["shape"])


def write_tensors(path: Path, tensors: Mapping[str, Any], metadata: Mapping[str, str]) -> None:
    """Write a safetensors file, completely or not at all. The tensors need not be contiguous."""
    names = sorted(tensors, key=lambda name: (-tensors[name].dtype.itemsize, name))
    header: dict[str, Any] = {"__metadata__": dict(metadata)}
    kinds, done = {dtype: name for name, dtype in _DTYPES.items()}, 0
    for name in names:
        tensor = tensors[name]
        offsets = [done, done := done + tensor.nbytes]
        header[name] = {
            "dtype": kinds[tensor.dtype],
            "shape": tensor.shape,
            "data_offsets": offsets,
        }
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") if is_cloud(path) else replacing(path) as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for name in names:
            file.write(np.ascontiguousarray(tensors[name]).reshape(-1).view(np.uint8).data)
