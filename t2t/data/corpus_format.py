"""What the two sides of a corpus are. The default is text, and a task may bring another format."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from t2t.data.text import Pair

if TYPE_CHECKING:
    from t2t.data.formats.options import Block, ReadOptions


@dataclass(frozen=True)
class CorpusFormat:
    is_text: ClassVar[bool] = True
    """Whether files are paired and checked by their languages, and folders cut into splits."""
    names_files: ClassVar[bool] = False
    """Whether a source is the path of a file, which may move or change apart from the corpus."""
    pairs_per_worker: ClassVar[int] = 100_000
    """Fewer pairs than this are encoded before another process would have started."""

    @property
    def name(self) -> str:
        return "text"

    def blocks(
        self, files: tuple[Path, ...], options: "ReadOptions", as_text: Iterator["Block"]
    ) -> Iterator["Block"]:
        """The pairs in `files`. `as_text` is what the readers of text would make of them."""
        return as_text

    def identities(self, pairs: Iterable[Pair]) -> list[Pair]:
        """The values by which pairs are compared. For text, those are the pairs themselves."""
        return list(pairs)

    def check(self, blocks: Iterable["Block"]) -> None:
        """Fail now on a validation or test pair that could not be encoded later."""

    def locating_errors(self, block: "Block") -> AbstractContextManager[None]:
        """A context in which an error from encoding the block gets the line that caused it."""
        return nullcontext()
