"""A tokenizer for a source and a target that share no vocabulary."""

import hashlib
from collections.abc import Sequence

from t2t.config.spec import OutputLayer
from t2t.data.sides import Ragged
from t2t.data.tokenizers.protocol import Framing, Tokenizer


class TokenizerPair(Tokenizer):
    """It acts as the target's tokenizer, and has the source's as `source`."""

    def __init__(
        self, source: Tokenizer, target: Tokenizer, output_layer: OutputLayer | None = None
    ) -> None:
        self._source, self._target = source, target
        self.files = {**source.files, **target.files}
        self.sha256 = hashlib.sha256((source.sha256 + target.sha256).encode()).hexdigest()
        self.kind, self.size, self.pieces = target.kind, target.size, target.pieces
        self.pad_id, self.end_id, self.unknown_id = target.pad_id, target.end_id, target.unknown_id
        self.unusable_ids = sorted(
            {target.pad_id, target.unknown_id, *target.unusable_ids} - {target.end_id}
        )
        self.start_id, self.languages = target.start_id, target.languages
        self.most_tokens = target.most_tokens
        self.input_only_id = target.input_only_id
        self.input_layer = source.input_layer
        self.output_layer = output_layer or target.output_layer

    @property
    def source(self) -> Tokenizer:
        return self._source

    @property
    def sides(self) -> tuple[Tokenizer, Tokenizer]:
        return self._source, self._target

    @property
    def blank_ids(self) -> Sequence[int]:
        return self._target.blank_ids

    def framing(self, source_lang: str, target_lang: str) -> Framing:
        return self._target.framing(source_lang, target_lang)

    def in_language(self, target_lang: str) -> Tokenizer:
        return TokenizerPair(self._source, self._target.in_language(target_lang), self.output_layer)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return self._target.encode(texts)

    def encode_corpus(self, texts: Sequence[str]) -> Ragged:
        return self._target.encode_corpus(texts)

    def decode(self, ids: Sequence[int]) -> str:
        return self._target.decode(ids)
