"""The two vocabularies of a parser: subwords that keep count of words, and a tree's symbols."""

import hashlib
import json
from collections.abc import Iterable, Sequence

from t2t.data import trees
from t2t.data.grammar import FIRST_OPENING, Grammar
from t2t.data.sides import Ragged
from t2t.data.tokenizers.subword import Tokenizer
from t2t.data.trees import CLOSE, OPEN

BRACKETS_FILE = "brackets.json"


class WordPieces(Tokenizer):
    """Subwords for tokenized sentences, in which exactly one piece starts each word."""

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return super().encode(list(map(_spaced, texts)))

    def encode_by_word(self, texts: Sequence[str]) -> Ragged:
        return Ragged.of(self.encode(texts))


def _spaced(sentence: str) -> str:
    return " ".join("_".join(word.split()) or "_" for word in trees.words_of(sentence))


class Brackets(Tokenizer):
    """Trees as sequences of symbols, numbered as `Grammar` says."""

    kind = "brackets"
    pad_id, end_id, unknown_id = range(FIRST_OPENING)

    def __init__(self, listed: bytes) -> None:
        self.files = {BRACKETS_FILE: listed}
        self.sha256 = hashlib.sha256(listed).hexdigest()
        self._phrases, tags = (json.loads(listed)[key] for key in ("phrases", "tags"))
        brackets = (side + label for side in (OPEN, CLOSE) for label in self._phrases)
        self.pieces = ["<pad>", "</s>", "<unk>", *brackets, *tags]
        self.size, self.blank_ids = len(self.pieces), []
        self._ids = dict(zip(self.pieces, range(self.size), strict=True))

    @classmethod
    def learn(cls, texts: Iterable[str]) -> "Brackets":
        symbols = sorted({symbol for text in texts for symbol in _symbols(text)})
        phrases = [own[1:] for own in symbols if own[0] == OPEN]
        tags = [own for own in symbols if own[0] not in (OPEN, CLOSE)]
        return cls(json.dumps({"phrases": phrases, "tags": tags}, ensure_ascii=False).encode())

    def grammar_for(self, source: Tokenizer) -> Grammar:
        starts = (source.starts_word(n) or n == source.end_id for n in range(source.size))
        return Grammar(len(self._phrases), bytes(starts))

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [
            [*(self._ids.get(symbol, self.unknown_id) for symbol in _symbols(text)), self.end_id]
            for text in texts
        ]

    def encode_by_word(self, texts: Sequence[str]) -> Ragged:
        return Ragged.of(self.encode(texts))

    def decode(self, ids: Sequence[int]) -> str:
        return " ".join(self.pieces[token] for token in ids if token != self.end_id)


def _symbols(text: str) -> list[str]:
    return trees.on_line(text, "A tree", 1).symbols
