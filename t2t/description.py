"""A model but for its weights: `config.json` and `tokenizer/` of a model folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import NonNegativeInt, PositiveInt
from safetensors import SafetensorError, safe_open

from t2t.config import Config, DecodeConfig, ModelConfig, Section, validate
from t2t.data.tokenizer import Tokenizer
from t2t.errors import UserError
from t2t.files import read_json, sha256, write_bytes, write_json
from t2t.tasks.translation import Translation

CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
TOKENIZER_FILE = "tokenizer/subwords.model"


class _Encoding(Section):
    language: str
    encoding: Literal["subwords"]
    files: dict[str, str]
    pad_id: NonNegativeInt
    start_id: None
    end_id: NonNegativeInt
    embedding_rows: PositiveInt
    max_length: PositiveInt


class _Stored(Section):
    format_version: Literal[1]
    task: Literal["translation"]
    model: ModelConfig
    transforms: tuple[()]
    source: _Encoding
    target: _Encoding
    decode: DecodeConfig


@dataclass(frozen=True)
class Description:
    task: Translation
    model: ModelConfig
    decode: DecodeConfig

    @classmethod
    def of(cls, config: Config, tokenizer: Tokenizer) -> Self:
        data = config.data
        task = Translation(tokenizer, data.source_lang, data.target_lang, data.max_length)
        return cls(task, config.model, config.decode)

    @classmethod
    def read(cls, folder: Path) -> Self:
        stored = validate(_Stored, read_json(folder / CONFIG_FILE), str(folder / CONFIG_FILE))
        source, target = stored.source, stored.target
        tokenizer = read_tokenizer(folder, target.files.get(TOKENIZER_FILE))
        task = Translation(tokenizer, source.language, target.language, source.max_length)
        description = cls(task, stored.model, stored.decode)
        if description._stored() != stored:
            raise UserError(f"The ids or sizes in {folder / CONFIG_FILE} are not its vocabulary's.")
        return description

    def write(self, folder: Path) -> None:
        """`config.json` comes last: a folder that has it is whole."""
        write_bytes(folder / TOKENIZER_FILE, self.task.tokenizer.model)
        write_json(folder / CONFIG_FILE, self._stored().model_dump(mode="json"))

    def _stored(self) -> _Stored:
        tokenizer = self.task.tokenizer
        source, target = (
            _Encoding(
                language=language,
                encoding="subwords",
                files={TOKENIZER_FILE: tokenizer.sha256},
                pad_id=tokenizer.pad_id,
                start_id=None,
                end_id=tokenizer.end_id,
                embedding_rows=tokenizer.size,
                max_length=self.task.max_length,
            )
            for language in (self.task.source_lang, self.task.target_lang)
        )
        return _Stored(
            format_version=1,
            task="translation",
            model=self.model,
            transforms=(),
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


def read_tokenizer(folder: Path, expected_sha256: str | None) -> Tokenizer:
    path = folder / TOKENIZER_FILE
    if not path.is_file() or sha256(path) != expected_sha256:
        raise UserError(
            f"{path} is missing, or is not the vocabulary that this model was trained with.\n"
            "Copy the whole folder again."
        )
    return Tokenizer(path.read_bytes())
