"""The two vocabularies of a parser: subwords that keep count of words, and a tree's symbols."""

import hashlib
import json
from collections.abc import Iterable, Sequence

from t2t.config.spec import InputLayer, OutputLayer
from t2t.data.sides import Ragged
from t2t.data.tokenizers.protocol import Tokenizer, TokenizerPair, starts_word
from t2t.data.tokenizers.subword import SentencePieceTokenizer
from t2t.tasks.parsing import trees
from t2t.tasks.parsing.grammar import FIRST_OPENING, Grammar
from t2t.tasks.parsing.trees import CLOSE, OPEN

BRACKETS_FILE = "brackets.json"


def load(file: bytes, subwords: Tokenizer) -> TokenizerPair:
    """A parser's tokenizer, from the list of its symbols and the subwords of its sentences."""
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
        return super().encode(list(map(_spaced, texts)))

    def encode_corpus(self, texts: Sequence[str]) -> Ragged:
        return Ragged.of(self.encode(texts))


def _spaced(sentence: str) -> str:
    return " ".join("_".join(word.split()) or "_" for word in trees.words_of(sentence))


class Brackets(Tokenizer):
    """The tokenizer of a parser's targets, with a token for each bracket and part-of-speech tag.

    `Grammar` describes the order of the ids.
    """

    kind = "brackets"
    pad_id, end_id, unknown_id = range(FIRST_OPENING)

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
    return trees.on_line(text, "A tree", 1).symbols
