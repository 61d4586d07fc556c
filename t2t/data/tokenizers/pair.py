"""A source and a target that share no vocabulary: words and a tree, or a media file and text."""

import hashlib
from collections.abc import Sequence

from t2t.data.sides import Ragged
from t2t.data.tokenizers.brackets import Brackets
from t2t.data.tokenizers.subword import Tokenizer


class TokenizerPair(Tokenizer):
    """A tokenizer that acts as the target's, and has the source's as `source`."""

    def __init__(self, source: Tokenizer, target: Tokenizer) -> None:
        self._source, self._target = source, target
        self.files = source.files | target.files
        self.sha256 = hashlib.sha256((source.sha256 + target.sha256).encode()).hexdigest()
        for name in "kind", "size", "pieces", "pad_id", "end_id", "unknown_id", "blank_ids":
            setattr(self, name, getattr(target, name))
        self.media, self.input_only_id = source.media, target.input_only_id
        self.grammar = target.grammar_for(source) if isinstance(target, Brackets) else None

    @property
    def source(self) -> Tokenizer:
        return self._source

    @property
    def sides(self) -> tuple[Tokenizer, Tokenizer]:
        return self._source, self._target

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return self._target.encode(texts)

    def encode_by_word(self, texts: Sequence[str]) -> Ragged:
        return self._target.encode_by_word(texts)

    def decode(self, ids: Sequence[int]) -> str:
        return self._target.decode(ids)
