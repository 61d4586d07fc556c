"""Reading a corpus's file, in any format, as a stream of sentence pairs.

A flag, a header, a file's name or its markup says which text is the source and which the target. A
reader that could only guess from the text raises `Ambiguous`. Each family of formats has a module,
which is imported with its library only when a file needs it.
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
    """The file is no corpus in the wanted languages. A search of a folder skips such a file."""


class Ambiguous(UserError):
    """A file's layout could only be guessed, so the message suggests a flag that settles it."""

    def __init__(self, message: str, **suggestion: Any) -> None:
        super().__init__(message)
        self.suggestion = suggestion
        """The fields of `ReadOptions` that the suggested flag would set."""


@dataclass(frozen=True)
class Block:
    """Consecutive sentence pairs of one file, which are normalized only when they are accessed.

    Late normalization makes a block cheap to slice, to count, and to send to a worker process.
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
        """Return the record of pair `index` for the list of dropped pairs.

        It has the pair's text, file and line, and any extra fields in `facts`, such as the reason.
        """
        source, target = self[index]
        place = {"file": str(self.file), "line": self.lines[index]}
        return {"source": source, "target": target, **facts, **place}


@dataclass(frozen=True)
class CorpusFormat:
    """How to read and compare a corpus's pairs. This class is for text, and tasks subclass it."""

    is_text: ClassVar[bool] = True
    """Whether the corpus is text, whose files are matched by language and sorted into splits."""
    names_files: ClassVar[bool] = False
    """Whether each source is the path of a file, such as a recording, that may move or change."""
    pairs_per_worker: ClassVar[int] = 100_000
    """The fewest pairs for which it pays to start another encoding process."""

    @property
    def name(self) -> str:
        return "text"

    def blocks(
        self, files: tuple[Path, ...], options: "ReadOptions", as_text: Iterator[Block]
    ) -> Iterator[Block]:
        """Return blocks of the pairs in `files`.

        `as_text` lazily yields the blocks of the files read as text, which a subclass may ignore.
        """
        return as_text

    def identities(self, pairs: Iterable[Pair]) -> list[Pair]:
        """Return the values by which pairs are compared and hashed. Text is returned as it is."""
        return list(pairs)

    def check(self, blocks: Iterable[Block]) -> None:
        """Fail early if a validation or test pair cannot be encoded. Text needs no check."""

    def locating_errors(self, block: Block) -> AbstractContextManager[None]:
        """Return a context manager that adds the line number to errors from encoding `block`."""
        return nullcontext()


@dataclass(frozen=True)
class ReadOptions:
    """What the user's flags or config say about how a corpus's files are to be read."""

    languages: Pair
    columns: Pair | None = None
    """The source's and the target's column, as header names or as numbers from 1."""
    encoding: str | None = None
    delimiter: str | None = None
    format: CorpusFormat = CorpusFormat()
    split: str = "train"
    """Which of a folder's splits is read, if it has several."""
    check_languages: bool = True
    needs_header: bool = False
    """Whether a table counts as a corpus only if it has a header, as when found in a folder."""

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
    """Read blocks of pairs from one file, or from a source file and a target file."""
    return options.format.blocks(files, options, _text_blocks(files, options, _BLOCK_LINES))


def sample(files: tuple[Path, ...], options: ReadOptions) -> list[Pair]:
    """Return the first pairs of a text corpus, at most `SAMPLE` of them."""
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
