"""Constituency parsing (section 6.3): a tokenised sentence to its tree."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from t2t.data import trees
from t2t.errors import UserError
from t2t.tasks.task import GenerationTask

if TYPE_CHECKING:
    from t2t.metrics.brackets import BracketScores

_LONGEST = 2048


class Parsing(GenerationTask):
    name, output_name, metric = "parsing", "parse", "F1"

    def tidy(self, line: str) -> str:
        return " ".join(trees.words_of(line))

    def encode(self, lines: Sequence[str], split: bool, first: int) -> list[list[list[int]]]:
        """Encode each line as one input, even if it is longer than any that training saw."""
        encoded = self.tokenizer.source.encode(lines)
        for number, ids in enumerate(encoded, first):
            if len(ids) > _LONGEST:
                raise UserError(
                    f"Line {number:,} has {len(ids):,} subwords, and the most is {_LONGEST:,}.\n"
                    "Give one sentence a line."
                )
        return [[ids] if line else [] for line, ids in zip(lines, encoded, strict=True)]

    def check(self, references: Sequence[str], where: object) -> None:
        lines = [" ".join(tree.words) for tree in _trees(references)]
        try:
            self.encode(lines, False, 1)
        except UserError as error:
            raise UserError(f"Counting the trees of {where} as lines: {error}") from error

    def render(self, line: str, outputs: Sequence[list[int]]) -> str:
        symbols = [self.tokenizer.pieces[token] for tokens in outputs for token in tokens]
        return str(trees.Tree(symbols, trees.words_of(line))) if line else ""

    def score(
        self, outputs: Sequence[str], references: Sequence[str], tokenize: str | None
    ) -> "BracketScores":
        from t2t.metrics.brackets import score_trees  # Its package is slow to import.

        return score_trees(_trees(outputs), _trees(references))


def _trees(lines: Sequence[str]) -> list[trees.Tree]:
    return [trees.on_line(line, "The trees", number) for number, line in enumerate(lines, 1)]
