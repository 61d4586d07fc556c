"""What a reader is asked for, and what it gives."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from t2t.config import Holds
from t2t.data.text import Pair, normalise

Row = tuple[int, str, str]
"""The line (or row) of the file, the source and the target."""


@dataclass(frozen=True)
class Request:
    languages: Pair
    columns: Pair | None = None
    """Labels to look for in place of the languages, or the numbers of two columns."""
    encoding: str | None = None
    delimiter: str | None = None
    holds: Holds = "text"

    @property
    def is_media(self) -> bool:
        return self.holds not in ("text", "trees")

    @property
    def places(self) -> tuple[int, int] | None:
        """Counted from 0, if the columns are given by number."""
        if self.columns and all(name.isdecimal() and int(name) for name in self.columns):
            return int(self.columns[0]) - 1, int(self.columns[1]) - 1
        return None

    @property
    def wanted(self) -> Pair:
        return self.languages if self.places or not self.columns else self.columns


@dataclass(frozen=True)
class Block:
    """Pairs that are not yet normalised: quick to cut, to count, and to hand to a process."""

    file: Path
    lines: Sequence[int]
    sources: Sequence[str]
    targets: Sequence[str]
    is_verbatim: bool = False
    """Normalising would change a path, or the words of a tree."""

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, index: int) -> Pair:
        tidy = str if self.is_verbatim else normalise
        return tidy(self.sources[index]), tidy(self.targets[index])

    def __iter__(self) -> Iterator[Pair]:
        tidy = str if self.is_verbatim else normalise
        return zip(map(tidy, self.sources), map(tidy, self.targets), strict=True)
