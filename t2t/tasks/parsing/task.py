"""The task of writing a tokenized sentence's tree."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from t2t.config import Config, DataConfig
from t2t.config.spec import InputLayer, ModelSpec, OutputLayer
from t2t.data.formats import CorpusFormat
from t2t.data.text import Pair
from t2t.data.tokenizers.protocol import Tokenizer
from t2t.errors import UserError
from t2t.tasks.classification.labels import listing
from t2t.tasks.parsing import tokenizers, trees
from t2t.tasks.parsing.grammar import Grammar
from t2t.tasks.parsing.scores import BracketScores, score_trees
from t2t.tasks.parsing.treebanks import TreebankFormat
from t2t.tasks.task import GenerationTask

_LONGEST = 2048
_USUAL_SYMBOLS = 120  # About as many as the Penn Treebank has.


class Parsing(GenerationTask):
    name, output_name, metric = "parsing", "parse", "F1"
    score_names = {"f1": "F1", "f1_up_to_40": "F1 up to 40 words", "exact_match": "exact"}

    @classmethod
    def format_of(cls, data: DataConfig) -> CorpusFormat:
        return TreebankFormat()

    @property
    def corpus_format(self) -> CorpusFormat:
        return TreebankFormat()

    @classmethod
    def extend_tokenizer(
        cls, tokenizer: Tokenizer, data: DataConfig, pairs: Callable[[], Iterable[Pair]], where: str
    ) -> Tokenizer:
        brackets = tokenizers.Brackets.learn(tree for _, tree in pairs())
        if tokenizers.BRACKETS_FILE not in tokenizer.files:
            return tokenizers.load(brackets.files[tokenizers.BRACKETS_FILE], tokenizer)
        if new := sorted(set(brackets.pieces).difference(tokenizer.pieces)):
            raise UserError(
                f"{where} has labels that the given model lacks: {listing(new)}.\n"
                "Set train.new_vocabulary=true."
            )
        return tokenizer

    @classmethod
    def assumed_spec(cls, config: Config) -> ModelSpec:
        subwords = config.data.vocab_size
        return replace(
            ModelSpec.of(config, _USUAL_SYMBOLS),
            input_layer=InputLayer(table_rows=subwords),
            output_layer=OutputLayer(constraint=Grammar(phrases=1, starts=b"\1" * subwords)),
        )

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
    ) -> BracketScores:
        return score_trees(_trees(outputs), _trees(references))


def _trees(lines: Sequence[str]) -> list[trees.Tree]:
    return [trees.on_line(line, "The trees", number) for number, line in enumerate(lines, 1)]
