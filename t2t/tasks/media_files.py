"""Media files as a model's sources: the tokenizer that reads them, and corpora that list them.

`audio.py` and `images.py` decode the files. They need the extra `media`, so they are imported only
when a file is read.
"""

import hashlib
import importlib
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, BinaryIO

import numpy as np

from t2t.config import MediaConfig
from t2t.config.spec import InputLayer
from t2t.data.discovery import files_within, list_of
from t2t.data.formats import Block, CorpusFormat, ReadOptions, Row, in_blocks
from t2t.data.text import Pair, normalize
from t2t.data.tokenizers.protocol import Tokenizer, TokenizerPair
from t2t.errors import UnreadableFile, UserError, needs_extra
from t2t.runtime.console import notice_once
from t2t.runtime.files import sha256

MAX_PIXELS = 80_000_000  # The limit for an image or a video's frame, before it is scaled.
FEATURES_FILE = "features.json"
_ENDINGS = {
    "audio": ".wav .flac .ogg .opus .mp3 .aif .aiff .sph",
    "image": ".png .jpg .jpeg .jfif .webp .bmp .gif .tif .tiff .ppm .pgm .avif",
    "video": ".mp4 .m4v .mov .mkv .webm .avi .mpg .mpeg .ts .ogv .flv .gif .wmv .3gp",
}
_FILES_PER_BLOCK = 100


class Features(Tokenizer):
    """A media model's source tokenizer, which turns a file's path into feature vectors, not ids."""

    kind = "features"
    pad_id = end_id = 0
    has_end_token = False

    def __init__(self, settings: bytes) -> None:
        self.files = {FEATURES_FILE: settings}
        self.sha256 = hashlib.sha256(settings).hexdigest()
        stored = json.loads(settings)
        self.max_length, self.media = stored["max_length"], MediaConfig(**stored["media"])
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
        """Read each path's file as [positions, features]. An empty path gives an empty array."""
        nothing = np.zeros((0, self.size), self.dtype)
        return [self._read(path) if path else nothing for path in texts]

    def windows(self, path: str) -> list[np.ndarray]:
        """Read a file as a list of feature arrays: one for each Whisper window, or else one."""
        if not path or not self.media.has_windows:
            return [self._read(path)] if path else []
        with self._opened(path) as file:
            return import_reader("audio").read_whisper_windows(file, self.media)

    def decode(self, ids: Sequence[int]) -> str:
        return f"{len(ids):,} positions of {self.size:,} numbers"

    def _read(self, path: str) -> np.ndarray:
        with self._opened(path) as file:
            reader = import_reader(self.media.kind)
            if self.media.has_windows:  # Whisper's features are not cast to `dtype`, to stay exact.
                return reader.read_whisper_window(file, self.media)
            # One of read_audio, read_image and read_video.
            read = getattr(reader, f"read_{self.media.kind}")
            return read(file, self.media, self.max_length).astype(self.dtype)

    @contextmanager
    def _opened(self, path: str) -> Iterator[BinaryIO]:
        import_reader(self.media.kind)  # Outside `try`, so a missing package is not a file error.
        try:
            with Path(path).expanduser().open("rb") as file:
                yield file
        except OverLimit as error:
            raise _BadFile(f"{path} {error}.", path) from error
        except Exception as error:  # Each codec raises exceptions of its own.
            why = getattr(error, "error_string", None) or getattr(error, "strerror", None) or error
            cause = f"{path} cannot be read as {self.media.kind}: {str(why).rstrip('.')}."
            raise _BadFile(cause, path) from error


@dataclass(frozen=True)
class MediaFormat(CorpusFormat):
    """Reads a table or a folder of media as pairs of a file's path and its text or label."""

    is_text, names_files, pairs_per_worker = False, True, 2000
    media: MediaConfig
    max_length: int

    @property
    def name(self) -> str:
        return str(self.media.kind)

    def blocks(
        self, files: tuple[Path, ...], options: ReadOptions, as_text: Iterator[Block]
    ) -> Iterator[Block]:
        path = files[0]
        rows = _rows_of_folders(path, self.name) if path.is_dir() else _rows_of_table(as_text)
        return in_blocks(rows, path, _FILES_PER_BLOCK, is_verbatim=True)

    def identities(self, pairs: Iterable[Pair]) -> list[Pair]:
        """Return the pairs with each file's path replaced by the SHA-256 of the file's content."""
        return [(sha256(Path(path)), text) for path, text in pairs]

    def check(self, blocks: Iterable[Block]) -> None:
        features = Features.of(self.media, self.max_length)
        for block in blocks:
            with self.locating_errors(block):
                features.encode(block.sources)

    def locating_errors(self, block: Block) -> AbstractContextManager[None]:
        return locating_bad_files(block.file, block.lines, block.sources)


class OverLimit(Exception):
    """A media file is too long or too large. The file's name is later put before the message."""


def too_long(seconds: float) -> OverLimit:
    return OverLimit(
        f"is longer than {seconds:g} seconds, which is the most that data.max_length allows.\n"
        "Cut it, or train with a higher limit"
    )


def check_pixels(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise too_large()


def too_large() -> OverLimit:
    return OverLimit(f"has over {MAX_PIXELS:,} pixels, which is the limit.\nScale it down")


class _BadFile(UserError):
    """A media file cannot be read. `locating_bad_files` adds the line that named it."""

    def __init__(self, message: str, path: str = "") -> None:
        super().__init__(message)
        self.path = path


@contextmanager
def locating_bad_files(
    table: Path | None, lines: Sequence[int], paths: Sequence[str]
) -> Iterator[None]:
    """Add to an unreadable-file error the number of the line that holds the file's path.

    `lines` are the line numbers of `paths`, in the file `table`, or in the input if that is None.
    """
    try:
        yield
    except _BadFile as error:
        if table and table.is_dir():
            raise
        place = f"{table}, line" if table else "Line"
        line = lines[paths.index(error.path)]
        raise UnreadableFile(f"{place} {line:,}: {error}", line) from error


def import_reader(kind: str | None) -> ModuleType:
    """Import and return the module that decodes `kind`: `audio`, or `images` (also for videos)."""
    with needs_extra("media", f"Reading {kind} files"):
        return importlib.import_module("t2t.tasks.audio" if kind == "audio" else "t2t.tasks.images")


def load_tokenizer(file: bytes, target: Tokenizer) -> TokenizerPair:
    return TokenizerPair(Features(file), target)


def _rows_of_table(blocks: Iterable[Block]) -> Iterator[Row]:
    """Yield (line number, path, text) for a table's rows. Paths start from the table's folder."""
    for block in blocks:
        for line, name, text in zip(block.lines, block.sources, block.targets, strict=True):
            if not name.strip() and not text.strip():
                continue
            path = block.file.absolute().parent / Path(name.strip().replace("\\", "/")).expanduser()
            if not path.is_file():
                raise UserError(
                    f"{block.file}, line {line:,}: the file {path} is missing.\n"
                    "A path starts from the table's folder, in the column that data.source_lang "
                    "names."
                )
            yield line, str(path), normalize(text)


def _rows_of_folders(root: Path, kind: str) -> Iterator[Row]:
    """Yield (number, path, label) for each media file. The label is its subfolder of `root`."""
    all_files, endings = sorted(files_within(root)), _ENDINGS[kind].split()
    files = [file for file in all_files if file.suffix.lower() in endings]
    loose = [file for file in files if file.parent == root]
    if loose or not files:
        fault = f"{loose[0].name} outside any subfolder" if loose else f"no {kind} files"
        raise UserError(
            f"{root} has {fault}.\n"
            "A corpus has a folder for each class, or is a table of files and their texts."
        )
    if others := sorted(set(all_files).difference(files)):
        names = list_of(file.name for file in others)
        notice_once(f"{root}: skipping files that seem not to be {kind}: {names}.")
    for number, file in enumerate(files, 1):
        yield number, str(file), normalize(file.relative_to(root).parts[0])
