"""Media corpora, as pairs of a file's path and its text or label."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from t2t.config import MediaConfig
from t2t.data.discovery import listed, within
from t2t.data.formats import Block, CorpusFormat, ReadOptions, Row, in_blocks
from t2t.data.text import Pair, normalise
from t2t.errors import UserError
from t2t.runtime.console import notice_once
from t2t.runtime.files import sha256
from t2t.tasks.media.features import Features, listed_in

_ENDINGS = {
    "audio": ".wav .flac .ogg .opus .mp3 .aif .aiff .sph",
    "image": ".png .jpg .jpeg .jfif .webp .bmp .gif .tif .tiff .ppm .pgm .avif",
    "video": ".mp4 .m4v .mov .mkv .webm .avi .mpg .mpeg .ts .ogv .flv .gif .wmv .3gp",
}
_FILES_A_BLOCK = 100


@dataclass(frozen=True)
class MediaFormat(CorpusFormat):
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
        rows = of_folders(path, self.name) if path.is_dir() else of_table(as_text)
        return in_blocks(rows, path, _FILES_A_BLOCK, is_verbatim=True)

    def identities(self, pairs: Iterable[Pair]) -> list[Pair]:
        """The pairs with each file's hash in the place of its path."""
        return [(sha256(Path(path)), text) for path, text in pairs]

    def check(self, blocks: Iterable[Block]) -> None:
        features = Features.of(self.media, self.max_length)
        for block in blocks:
            with self.locating_errors(block):
                features.encode(block.sources)

    def locating_errors(self, block: Block) -> AbstractContextManager[None]:
        return listed_in(block.file, block.lines, block.sources)


def of_table(blocks: Iterable[Block]) -> Iterator[Row]:
    """Read a table of media files and texts. Its paths are relative to the table's folder."""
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
            yield line, str(path), normalise(text)


def of_folders(root: Path, kind: str) -> Iterator[Row]:
    """A file's label is the name of the folder in `root` that holds it."""
    all_files, endings = sorted(within(root)), _ENDINGS[kind].split()
    files = [file for file in all_files if file.suffix.lower() in endings]
    loose = [file for file in files if file.parent == root]
    if loose or not files:
        raise UserError(
            f"{root} has {f'{loose[0].name} in no folder' if loose else f'no {kind} files'}.\n"
            "A corpus has a folder for each class, or is a table of files and their texts."
        )
    if others := sorted(set(all_files).difference(files)):
        notice_once(
            f"{root}: skipping what seems no {kind} file: {listed(file.name for file in others)}."
        )
    for number, file in enumerate(files, 1):
        yield number, str(file), normalise(file.relative_to(root).parts[0])
