"""The model folder, and a model but for its weights: `config.json` and `tokenizer/`."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import NonNegativeInt, PositiveInt
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from t2t.config import Config, DecodeConfig, ModelConfig, Section, validate
from t2t.data.imported_tokenizer import IMPORTED_FILES, tokenizer_of
from t2t.data.tokenizer import SUBWORDS_FILE, Tokenizer
from t2t.errors import UserError
from t2t.files import read_json, sha256, write_bytes, write_json
from t2t.tasks.translation import Translation

CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
TOKENIZER_FOLDER = "tokenizer"


class _Encoding(Section):
    language: str
    """Empty if it is unknown, or is yet to be chosen from `languages`."""
    languages: tuple[str, ...] = ()
    encoding: Literal["subwords"]
    files: dict[str, str]
    pad_id: NonNegativeInt
    start_id: NonNegativeInt | None
    end_id: NonNegativeInt
    embedding_rows: PositiveInt
    max_length: PositiveInt


class Transform(Section):
    kind: Literal["int8"]


INT8 = Transform(kind="int8")


class _Stored(Section):
    format_version: Literal[1]
    task: Literal["translation"]
    model: ModelConfig
    transforms: tuple[Transform, ...]
    source: _Encoding
    target: _Encoding
    decode: DecodeConfig


@dataclass(frozen=True)
class Description:
    task: Translation
    model: ModelConfig
    decode: DecodeConfig
    transforms: tuple[Transform, ...] = ()

    @classmethod
    def of(cls, config: Config, tokenizer: Tokenizer) -> Self:
        data = config.data
        task = Translation(tokenizer, data.source_lang, data.target_lang, data.max_length)
        return cls(task, config.model, config.decode)

    @classmethod
    def read(cls, folder: Path) -> Self:
        stored = validate(_Stored, read_json(folder / CONFIG_FILE), str(folder / CONFIG_FILE))
        source, target = stored.source, stored.target
        tokenizer = read_tokenizer(folder, target.files)
        pair = source.language, target.language
        task = Translation(tokenizer, *pair, source.max_length, target.languages)
        description = cls(task, stored.model, stored.decode, stored.transforms)
        if description._stored() != stored:
            raise UserError(f"The ids or sizes in {folder / CONFIG_FILE} are not its vocabulary's.")
        return description

    def write(self, folder: Path, weights: dict[str, Any], steps: Sequence[int] = ()) -> None:
        """A model folder. `config.json` comes last: a folder that has it is whole."""
        # The steps travel with the weights, so that one rename replaces both.
        metadata = {"steps": " ".join(map(str, steps))}
        in_order = {name: np.ascontiguousarray(tensor) for name, tensor in weights.items()}
        write_bytes(folder / WEIGHTS_FILE, save(in_order, metadata))
        write_tokenizer(folder, self.task.tokenizer)
        write_json(folder / CONFIG_FILE, self._stored().model_dump(mode="json"))

    def _stored(self) -> _Stored:
        task, tokenizer = self.task, self.task.tokenizer
        source, target = (
            _Encoding(
                language=language,
                languages=choices,
                encoding="subwords",
                files=tokenizer_hashes(tokenizer),
                pad_id=tokenizer.pad_id,
                start_id=tokenizer.start_id,
                end_id=tokenizer.end_id,
                embedding_rows=tokenizer.size,
                max_length=self.task.max_length,
            )
            for language, choices in [(task.source_lang, ()), (task.target_lang, task.choices)]
        )
        return _Stored(
            format_version=1,
            task="translation",
            model=self.model,
            transforms=self.transforms,
            source=source,
            target=target,
            decode=self.decode,
        )


@contextmanager
def open_weights(folder: Path) -> Iterator[Any]:
    path = folder / WEIGHTS_FILE
    try:
        with safe_open(path, "numpy") as file:
            yield file
    except (OSError, SafetensorError) as error:
        raise UserError(f"{path} is missing or damaged: {error}.\nCopy it again.") from error


def averaged_steps(folder: Path) -> list[int]:
    """The checkpoints whose mean a model folder holds."""
    with open_weights(folder) as file:
        return [int(step) for step in (file.metadata() or {}).get("steps", "").split()]


def tokenizer_hashes(tokenizer: Tokenizer) -> dict[str, str]:
    return {
        f"{TOKENIZER_FOLDER}/{name}": hashlib.sha256(content).hexdigest()
        for name, content in tokenizer.files.items()
    }


def write_tokenizer(folder: Path, tokenizer: Tokenizer) -> None:
    for name, content in tokenizer.files.items():
        write_bytes(folder / TOKENIZER_FOLDER / name, content)


def read_tokenizer(folder: Path, hashes: Mapping[str, str]) -> Tokenizer:
    files = {}
    for name in IMPORTED_FILES if len(hashes) > 1 else [SUBWORDS_FILE]:
        path = folder / TOKENIZER_FOLDER / name
        if not path.is_file() or sha256(path) != hashes.get(f"{TOKENIZER_FOLDER}/{name}"):
            raise UserError(
                f"{path} is missing, or is not the vocabulary that this model was trained with.\n"
                "Copy the whole folder again."
            )
        files[name] = path.read_bytes()
    return tokenizer_of(files)
