"""Constituency parsing (section 6.3): writing a tokenized sentence's tree as a sequence.

Here are the task, its two vocabularies, and the grammar by which a search writes only balanced
trees. `trees.py` reads and scores trees.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from t2t.config import Config, DataConfig
from t2t.config.spec import InputLayer, ModelSpec, OutputLayer
from t2t.data.formats import CorpusFormat
from t2t.data.sides import Ragged
from t2t.data.text import Pair
from t2t.data.tokenizers.protocol import Tokenizer, TokenizerPair, starts_word
from t2t.data.tokenizers.subword import SentencePieceTokenizer
from t2t.errors import UserError
from t2t.tasks import trees
from t2t.tasks.classification import list_labels
from t2t.tasks.task import Task
from t2t.tasks.trees import CLOSE, OPEN, BracketScores, TreebankFormat, score_trees

_MAX_SUBWORDS = 2048
_USUAL_SYMBOLS = 120  # About as many brackets and tags as the Penn Treebank has.
BRACKETS_FILE = "brackets.json"
_FIRST_OPENING = 3  # The id of the first opening bracket, after the three special tokens.
# The length limit allows this many output symbols for each source token. A word has one tag, and
# seldom more than two brackets.
_SYMBOLS_PER_TOKEN = 3


class Parsing(Task):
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
        brackets = Brackets.learn(tree for _, tree in pairs())
        if BRACKETS_FILE not in tokenizer.files:
            return load_tokenizer(brackets.files[BRACKETS_FILE], tokenizer)
        if new := sorted(set(brackets.pieces).difference(tokenizer.pieces)):
            raise UserError(
                f"{where} has labels that the given model lacks: {list_labels(new)}.\n"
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

    def normalize(self, line: str) -> str:
        return " ".join(trees.words_of(line))

    def encode(
        self, lines: Sequence[str], split: bool = False, first: int = 1
    ) -> list[list[list[int]]]:
        """Encode each line as one source, even if it is longer than any that training saw."""
        encoded = self.tokenizer.source.encode(lines)
        for number, ids in enumerate(encoded, first):
            if len(ids) > _MAX_SUBWORDS:
                raise UserError(
                    f"Line {number:,} has {len(ids):,} subwords, and the most is "
                    f"{_MAX_SUBWORDS:,}.\nPut each sentence on a line of its own."
                )
        return [[ids] if line else [] for line, ids in zip(lines, encoded, strict=True)]

    def check_references(self, references: Sequence[str], where: object) -> None:
        lines = [" ".join(tree.words) for tree in _trees(references)]
        try:
            self.encode(lines)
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
    return [trees.parse_line(line, "The trees", number) for number, line in enumerate(lines, 1)]


def load_tokenizer(file: bytes, subwords: Tokenizer) -> TokenizerPair:
    """Build a parser's tokenizer from its brackets.json (`file`) and its sentences' `subwords`."""
    assert isinstance(subwords, SentencePieceTokenizer)
    source, target = WordPieces(subwords.model), Brackets(file)
    starts = (starts_word(source, n) or n == source.end_id for n in range(source.size))
    grammar = Grammar(len(target.phrases), bytes(starts))
    return TokenizerPair(source, target, OutputLayer(constraint=grammar))


class WordPieces(SentencePieceTokenizer):
    """Subwords for tokenized sentences, in which exactly one piece starts each word."""

    def __init__(self, model: bytes) -> None:
        super().__init__(model)
        self.input_layer = InputLayer(table_rows=self.size)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return super().encode(list(map(_with_plain_spaces, texts)))

    def encode_corpus(self, texts: Sequence[str]) -> Ragged:
        return Ragged.of(self.encode(texts))


def _with_plain_spaces(sentence: str) -> str:
    """Replace Unicode spaces inside words by `_`, or SentencePiece would start new words there."""
    return " ".join("_".join(word.split()) or "_" for word in trees.words_of(sentence))


class Brackets(Tokenizer):
    """The tokenizer of a parser's targets, with a token for each bracket and part-of-speech tag.

    `Grammar` describes the order of the ids.
    """

    kind = "brackets"
    pad_id, end_id, unknown_id = range(_FIRST_OPENING)

    def __init__(self, listed: bytes) -> None:
        self.files = {BRACKETS_FILE: listed}
        self.sha256 = hashlib.sha256(listed).hexdigest()
        self.phrases, tags = (json.loads(listed)[key] for key in ("phrases", "tags"))
        brackets = (side + label for side in (OPEN, CLOSE) for label in self.phrases)
        self.pieces = ["<pad>", "</s>", "<unk>", *brackets, *tags]
        self.size = len(self.pieces)
        self._ids = dict(zip(self.pieces, range(self.size), strict=True))

    @classmethod
    def learn(cls, texts: Iterable[str]) -> "Brackets":
        symbols = sorted({symbol for text in texts for symbol in _symbols(text)})
        phrases = [symbol[1:] for symbol in symbols if symbol[0] == OPEN]
        tags = [symbol for symbol in symbols if symbol[0] not in (OPEN, CLOSE)]
        return cls(json.dumps({"phrases": phrases, "tags": tags}, ensure_ascii=False).encode())

    @property
    def blank_ids(self) -> Sequence[int]:
        return ()

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [
            [*(self._ids.get(symbol, self.unknown_id) for symbol in _symbols(text)), self.end_id]
            for text in texts
        ]

    def decode(self, ids: Sequence[int]) -> str:
        return " ".join(self.pieces[token] for token in ids if token != self.end_id)


def _symbols(text: str) -> list[str]:
    return trees.parse_line(text, "A tree", 1).symbols


@dataclass(frozen=True)
class Grammar:
    """The `OutputConstraint` that makes a parser write balanced trees with one tag for each word.

    A target's ids are, in order: the special tokens, opening brackets, closing brackets and tags.
    The code uses the array API, so that this package needs no JAX.
    """

    phrases: int
    """The number of phrase labels, each of which has an opening and a closing bracket."""
    starts: bytes
    """One byte for each source token id: 1 if the token starts a word or is the end token."""

    @property
    def first_closing(self) -> int:
        return _FIRST_OPENING + self.phrases

    @property
    def first_tag(self) -> int:
        return _FIRST_OPENING + 2 * self.phrases

    @property
    def starts_word(self) -> np.ndarray:
        return np.frombuffer(self.starts, bool)

    def longest_output(self, source_length: int) -> int:
        return _SYMBOLS_PER_TOKEN * source_length

    def start(self, tokens: Any, is_real: Any, limits: Any) -> tuple[Any, Any]:
        """Return each sentence's word count and output length limit, for use in `banned`."""
        starts = tokens.__array_namespace__().asarray(self.starts_word)[tokens] & is_real
        return starts.sum(axis=1) - 1, limits

    def banned(self, history: Any, position: Any, *facts: Any, vocab_size: int, end_id: int) -> Any:
        """Mask the next tokens that cannot lead to a valid tree within the length limit."""
        xp, (words, limits) = history.__array_namespace__(), facts
        places = xp.arange(history.shape[2])[None, None]
        opens, tags = self._is_opening(history), history >= self.first_tag
        closes = (history >= self.first_closing) & ~tags
        depths = xp.cumsum(opens.astype(xp.int32) - closes, axis=2)
        depth = depths[:, :, -1:]
        words_left = words[:, None, None] - tags.sum(axis=2, keepdims=True)
        last_unclosed = xp.where(opens & (depths == depth), places, 0).max(axis=2, keepdims=True)
        innermost = xp.take_along_axis(history, last_unclosed, axis=2)
        just_opened = (opens & (places == position[:, None, None] - 1)).any(axis=2, keepdims=True)
        spare = (limits - position)[:, None, None] - words_left - depth - 1

        tokens = xp.arange(vocab_size)[None, None]
        return ~(
            ((tokens >= self.first_tag) & (words_left > 0))
            | (self._is_opening(tokens) & (words_left > 0) & (spare >= 2))
            | ((tokens == innermost + self.phrases) & (depth > 0) & ~just_opened)
            | ((tokens == end_id) & (words_left == 0) & (depth == 0))
        )

    def _is_opening(self, tokens: Any) -> Any:
        return (tokens >= _FIRST_OPENING) & (tokens < self.first_closing)
