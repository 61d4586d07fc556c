"""Byte-pair encoding with one vocabulary for both languages (section 5.1)."""

import hashlib
from array import array
from collections.abc import Sequence
from itertools import chain

import numpy as np
import sentencepiece

from t2t.data.sides import Ragged
from t2t.data.text import normalise
from t2t.data.tokenizers.protocol import WORD_MARK, Tokenizer
from t2t.system.machine import cores

# SentencePiece takes a literal U+2581 for a space. It travels as a character that counts as white
# space, and so cannot otherwise be in normalised text.
_IN_TRANSIT = "\x1f"
_WORDS_REMEMBERED = 600_000
SUBWORDS_FILE = "subwords.model"


class SentencePieceTokenizer(Tokenizer):
    """Decoding returns exactly the normalized text that was encoded."""

    kind = "subwords"

    def __init__(self, model: bytes) -> None:
        self.model = model
        self.files = {SUBWORDS_FILE: model}
        self.sha256 = hashlib.sha256(model).hexdigest()
        self._pieces = sentencepiece.SentencePieceProcessor(model_proto=model)
        self.size: int = self._pieces.get_piece_size()
        self.pad_id: int = self._pieces.pad_id()
        self.end_id: int = self._pieces.eos_id()
        self.unknown_id: int = self._pieces.unk_id()
        self._words: dict[str, bytes] = {}
        self.pieces = self._pieces.id_to_piece(list(range(self.size)))
        self.unusable_ids = [self.pad_id, self.unknown_id]

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids of each text, and then the end id."""
        escaped = [escape(text) for text in texts]
        return self._pieces.encode(escaped, add_eos=True, num_threads=cores())

    def encode_corpus(self, texts: Sequence[str]) -> Ragged:
        """A faster `encode` for a normalized corpus.

        No subword spans words, so each word is cached.
        """
        if len(self._words) > _WORDS_REMEMBERED:
            self._words.clear()
        lines = [text.split() for text in texts]
        new = list(set(chain.from_iterable(lines)).difference(self._words))
        escaped = [word.replace(WORD_MARK, _IN_TRANSIT) for word in new]
        encoded = self._pieces.encode(escaped, num_threads=1)
        self._words.update(zip(new, (array("i", ids).tobytes() for ids in encoded), strict=True))
        end = np.int32(self.end_id).tobytes()
        rows = [b"".join(map(self._words.__getitem__, words)) + end for words in lines]
        offsets = np.cumsum([0, *map(len, rows)]) // len(end)
        return Ragged(np.frombuffer(b"".join(rows), np.int32), offsets)

    def decode(self, ids: Sequence[int]) -> str:
        """The text of the ids. It is one line, even if they spell a line break in bytes."""
        return unescape(self._pieces.decode(list(ids)))


def escape(text: str) -> str:
    return normalise(text).replace(WORD_MARK, _IN_TRANSIT)


def unescape(text: str) -> str:
    return normalise(text.replace(_IN_TRANSIT, WORD_MARK))
