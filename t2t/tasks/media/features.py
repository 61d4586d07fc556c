"""`Features`, which takes the tokenizer's place when the sources are paths of media files."""

import hashlib
import importlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, BinaryIO

import numpy as np

from t2t.config import MediaConfig
from t2t.config.spec import InputLayer
from t2t.data.tokenizers.protocol import Tokenizer, TokenizerPair
from t2t.errors import UnreadableFile, UserError, needs_extra
from t2t.tasks.media.limits import OverLimit

FEATURES_FILE = "features.json"


class BadFile(UserError):
    def __init__(self, message: str, path: str = "") -> None:
        super().__init__(message)
        self.path = path


@contextmanager
def listed_in(table: Path | None, lines: Sequence[int], paths: Sequence[str]) -> Iterator[None]:
    """Add the corpus's file and line to an error about a media file. A folder has no lines."""
    try:
        yield
    except BadFile as error:
        if table and table.is_dir():
            raise
        place = f"{table}, line" if table else "Line"
        line = lines[paths.index(error.path)]
        raise UnreadableFile(f"{place} {line:,}: {error}", line) from error


def library(kind: str | None) -> ModuleType:
    """The module that reads that kind of file."""
    with needs_extra("media", f"Reading {kind} files"):
        return importlib.import_module(f"{__package__}.{kind}")


def load(file: bytes, target: Tokenizer) -> TokenizerPair:
    return TokenizerPair(Features(file), target)


class Features(Tokenizer):
    kind = "features"
    pad_id = end_id = 0
    has_end_token = False

    def __init__(self, settings: bytes) -> None:
        self.files = {FEATURES_FILE: settings}
        self.sha256 = hashlib.sha256(settings).hexdigest()
        stored = json.loads(settings)
        self.most, self.media = stored["max_length"], MediaConfig(**stored["media"])
        self.size, self.input_layer = self.media.features, InputLayer(media=self.media)

    @classmethod
    def of(cls, media: MediaConfig, max_length: int) -> "Features":
        unused = {"language"} if media.has_windows else {"language", "front_end", "window"}
        settings = {"media": media.model_dump(exclude=unused), "max_length": max_length}
        return cls(json.dumps(settings, indent=2).encode())

    @property
    def dtype(self) -> str:
        return self.media.dtype

    def encode(self, texts: Sequence[str]) -> list[Any]:
        """For each path, an array of [positions, features]. An empty path has no positions."""
        nothing = np.zeros((0, self.size), self.dtype)
        return [self._read(path) if path else nothing for path in texts]

    def windows(self, path: str) -> list[np.ndarray]:
        """A file as the model's inputs. A recording that is longer than a window has several."""
        if not path or not self.media.has_windows:
            return [self._read(path)] if path else []
        with self._opened(path) as file:
            return library("whisper_audio").windows(file, self.media)

    def decode(self, ids: Sequence[int]) -> str:
        return f"{len(ids):,} positions of {self.size:,} numbers"

    def _read(self, path: str) -> np.ndarray:
        with self._opened(path) as file:
            if self.media.has_windows:  # Only the store rounds these, as the model is not ours.
                return library("whisper_audio").read(file, self.media)
            return library(self.media.kind).read(file, self.media, self.most).astype(self.dtype)

    @contextmanager
    def _opened(self, path: str) -> Iterator[BinaryIO]:
        library(self.media.kind)  # A missing extra is not the file's fault.
        try:
            with Path(path).expanduser().open("rb") as file:
                yield file
        except OverLimit as error:
            raise BadFile(f"{path} {error}.", path) from error
        except Exception as error:  # Each codec raises exceptions of its own.
            why = getattr(error, "error_string", None) or getattr(error, "strerror", None) or error
            cause = f"{path} cannot be read as {self.media.kind}: {str(why).rstrip('.')}."
            raise BadFile(cause, path) from error
