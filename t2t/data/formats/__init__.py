"""Reading a corpus's file, in any format, as a stream of sentence pairs.

A flag, a header, a file's name or its markup says which text is the source and which the target.
Where only statistics could decide, a reader raises `Ambiguous`. Each family of formats has a
module, which is imported with its library only when a file needs it.
"""

import importlib
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

from t2t.data.text import Pair, normalize
from t2t.errors import UserError
from t2t.runtime.streams import ending

# The module that reads a file with both sides, by the file's suffix.
FORMATS = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".txt"], "tables"),
    **dict.fromkeys([".xlsx", ".xlsm"], "excel"),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], "json_records"),
    **dict.fromkeys([".parquet"], "parquet"),
    **dict.fromkeys([".tmx", ".xlf", ".xliff", ".sdlxliff", ".mqxliff", ".xml"], "tmx_xliff"),
}
SGML = ".sgm", ".sgml"
DEEPEST = 256  # The most levels of nesting in JSON. libxml2 has the same limit for XML.
SAMPLE = 1000  # The number of rows at a file's start in which its layout is checked.
_BLOCK_LINES = 10_000

Row = tuple[int, str, str]
"""A pair's line (or row) number in its file, its source and its target."""


class OtherContent(UserError):
    """A file is not a corpus in the two languages. In a folder, it is skipped and listed."""


class Ambiguous(UserError):
    """Nothing but its text says how a file is to be read, so the message names a flag to give."""

    def __init__(self, message: str, **suggestion: Any) -> None:
        super().__init__(message)
        self.suggestion = suggestion
        """The fields of `ReadOptions` that the suggested flag would set."""


@dataclass(frozen=True)
class Block:
    """Consecutive sentence pairs of one file, which are normalized only when they are accessed.

    That makes a block cheap to slice, to count, and to send to a worker process.
    """

    file: Path
    lines: Sequence[int]
    sources: Sequence[str]
    targets: Sequence[str]
    is_verbatim: bool = False
    """Whether to skip normalizing, for a format whose sides are not plain text."""

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, index: int) -> Pair:
        tidy = str if self.is_verbatim else normalize
        return tidy(self.sources[index]), tidy(self.targets[index])

    def __iter__(self) -> Iterator[Pair]:
        tidy = str if self.is_verbatim else normalize
        return zip(map(tidy, self.sources), map(tidy, self.targets), strict=True)

    def describe(self, index: int, **facts: str) -> dict[str, Any]:
        """A pair with any further `facts`, its file and its line, as JSON shows a dropped pair."""
        source, target = self[index]
        place = {"file": str(self.file), "line": self.lines[index]}
        return {"source": source, "target": target, **facts, **place}


@dataclass(frozen=True)
class CorpusFormat:
    """What the two sides of a corpus are. This class is for text, and a task may subclass it."""

    is_text: ClassVar[bool] = True
    """Whether files are paired and checked by their languages, and folders cut into splits."""
    names_files: ClassVar[bool] = False
    """Whether a source is the path of a file, which may move or change apart from the corpus."""
    pairs_per_worker: ClassVar[int] = 100_000
    """Encoding starts one process for this many pairs, as fewer would not repay its start."""

    @property
    def name(self) -> str:
        return "text"

    def blocks(
        self, files: tuple[Path, ...], options: "ReadOptions", as_text: Iterator[Block]
    ) -> Iterator[Block]:
        """The pairs in `files`. `as_text` lazily yields what the readers of text find there."""
        return as_text

    def identities(self, pairs: Iterable[Pair]) -> list[Pair]:
        """The values by which pairs are compared. For text, those are the pairs themselves."""
        return list(pairs)

    def check(self, blocks: Iterable[Block]) -> None:
        """Fail now on a validation or test pair that could not be encoded later."""

    def locating_errors(self, block: Block) -> AbstractContextManager[None]:
        """A context in which an error from encoding the block gets the line that caused it."""
        return nullcontext()


@dataclass(frozen=True)
class ReadOptions:
    """What the user's flags or config say about how a corpus's files are to be read."""

    languages: Pair
    columns: Pair | None = None
    """Labels to look for in place of the languages, or the numbers of two columns."""
    encoding: str | None = None
    delimiter: str | None = None
    format: CorpusFormat = CorpusFormat()
    split: str = "train"
    """Which of a folder's splits is read, if it has several."""
    check_languages: bool = True
    needs_header: bool = False
    """Whether a table was found in a folder, where only its header can say that it is a corpus."""

    @property
    def places(self) -> tuple[int, int] | None:
        """The two columns' indices from 0, if they were given by number."""
        if self.columns and all(re.fullmatch(r"0*[1-9]\d{0,5}", name) for name in self.columns):
            return int(self.columns[0]) - 1, int(self.columns[1]) - 1
        return None

    @property
    def wanted(self) -> Pair:
        """The labels to look for in a header: the given columns' names, or else the languages."""
        return self.languages if self.places or not self.columns else self.columns


def blocks(files: tuple[Path, ...], options: ReadOptions) -> Iterator[Block]:
    """The pairs in one file, or in a file for each side."""
    return options.format.blocks(files, options, _text_blocks(files, options, _BLOCK_LINES))


def sample(files: tuple[Path, ...], options: ReadOptions) -> list[Pair]:
    """The first pairs of a corpus of text."""
    return list(next(_text_blocks(files, options, SAMPLE), ()))


def in_blocks(rows: Iterator[Row], path: Path, size: int, is_verbatim: bool) -> Iterator[Block]:
    """Group the rows of the file at `path` into blocks of `size` pairs."""
    while some := list(islice(rows, size)):
        lines, sources, targets = zip(*some, strict=True)
        yield Block(path, lines, sources, targets, is_verbatim)


def _text_blocks(files: tuple[Path, ...], options: ReadOptions, size: int) -> Iterator[Block]:
    path = files[0]
    if len(files) == 2:
        yield from importlib.import_module(f"{__name__}.aligned").read(*files, options, size)
    elif ending(path) in FORMATS or options.delimiter:
        reader = importlib.import_module(f"{__name__}.{FORMATS.get(ending(path), 'tables')}")
        yield from in_blocks(reader.read(path, options), path, size, is_verbatim=False)
    else:
        raise UserError(
            f"{path} has no known ending. These are read: {', '.join(FORMATS)}.\nFor delimited "
            "text, give --delimiter. For a file in each language, give --source and --target."
        )
