"""Treebanks, as pairs of a tokenised sentence and its tree on one line."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from t2t.data.formats import Block, CorpusFormat, ReadOptions, Row, in_blocks
from t2t.errors import UserError
from t2t.runtime.streams import raw_lines
from t2t.tasks.parsing import trees

_TREES_A_BLOCK = 10_000


class TreebankFormat(CorpusFormat):
    is_text = False

    @property
    def name(self) -> str:
        return "trees"

    def blocks(
        self, files: tuple[Path, ...], options: ReadOptions, as_text: Iterator[Block]
    ) -> Iterator[Block]:
        rows = of_lines(as_text, files[1]) if files[1:] else read(files[0], options)
        return in_blocks(rows, files[0], _TREES_A_BLOCK, is_verbatim=True)


def read(path: Path, request: ReadOptions) -> Iterator[Row]:
    for line, tree in trees.read(raw_lines(path, request.encoding), path):
        yield line, " ".join(tree.words), str(tree)


def of_lines(blocks: Iterable[Block], path: Path) -> Iterator[Row]:
    """Read a treebank from a file of sentences, and `path`, which has a tree on each line."""
    for block in blocks:
        for line, sentence, text in zip(block.lines, block.sources, block.targets, strict=True):
            words, tree = trees.words_of(sentence), trees.on_line(text, path, line)
            if len(words) != len(tree.words):
                raise UserError(
                    f"{path}, line {line:,}: the tree has {len(tree.words)} words, but that line "
                    f"of {block.file} has {len(words)}."
                )
            if words:
                yield line, " ".join(words), str(tree)
