"""The options that every corpus reader takes, and the rows and blocks that it yields."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from t2t.data import language_id
from t2t.data.corpus_format import CorpusFormat
from t2t.data.text import Pair, normalise
from t2t.errors import UserError

Row = tuple[int, str, str]
"""The line (or row) of the file, the source and the target."""


class OtherContent(UserError):
    """A file is not a corpus in the two languages. In a folder, it is skipped and listed."""


@dataclass(frozen=True)
class ReadOptions:
    languages: Pair
    columns: Pair | None = None
    """Labels to look for in place of the languages, or the numbers of two columns."""
    encoding: str | None = None
    delimiter: str | None = None
    format: CorpusFormat = CorpusFormat()
    split: str = "train"
    """Which of a folder's splits is read, if it has several."""
    check_languages: bool = True
    is_among_others: bool = False
    """Whether the file was found in a folder, and so may not be a corpus at all."""

    @property
    def asks_the_text(self) -> bool:
        """Whether the language identifier decides where nothing names the languages."""
        is_left_open = self.check_languages and self.format.is_text and not self.places
        return is_left_open and language_id.can_tell_apart(self.wanted)

    @property
    def places(self) -> tuple[int, int] | None:
        """The two columns' indices from 0, if they were given by number."""
        if self.columns and all(re.fullmatch(r"0*[1-9]\d{0,5}", name) for name in self.columns):
            return int(self.columns[0]) - 1, int(self.columns[1]) - 1
        return None

    @property
    def wanted(self) -> Pair:
        return self.languages if self.places or not self.columns else self.columns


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
        tidy = str if self.is_verbatim else normalise
        return tidy(self.sources[index]), tidy(self.targets[index])

    def __iter__(self) -> Iterator[Pair]:
        tidy = str if self.is_verbatim else normalise
        return zip(map(tidy, self.sources), map(tidy, self.targets), strict=True)


def in_blocks(rows: Iterator[Row], path: Path, size: int, is_verbatim: bool) -> Iterator[Block]:
    while some := list(islice(rows, size)):
        lines, sources, targets = zip(*some, strict=True)
        yield Block(path, lines, sources, targets, is_verbatim)
