"""Byte-pair encoding with one vocabulary for both languages (section 5.1)."""

import hashlib
import io
import os
import re
from collections.abc import Iterable, Sequence
from typing import Self

import sentencepiece

from t2t.data.text import normalise
from t2t.errors import UserError

# SentencePiece takes a literal U+2581 for a space. It travels as a character that counts as white
# space, and so cannot otherwise be in normalised text.
_MARK, _MARK_IN_TRANSIT = "\u2581", "\x1f"


class Tokenizer:
    """Decoding returns exactly the normalised text that was encoded, whatever its characters."""

    def __init__(self, model: bytes) -> None:
        self.model = model
        self.sha256 = hashlib.sha256(model).hexdigest()
        self._pieces = sentencepiece.SentencePieceProcessor(model_proto=model)
        self.size: int = self._pieces.get_piece_size()
        self.pad_id: int = self._pieces.pad_id()
        self.end_id: int = self._pieces.eos_id()
        self.unknown_id: int = self._pieces.unk_id()

    @classmethod
    def train(cls, sentences: Iterable[str], size: int) -> Self:
        """At most `size` subwords: fewer if the sentences do not hold as many."""
        model = io.BytesIO()
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=map(_escape, sentences),
                model_writer=model,
                model_type="bpe",
                vocab_size=size,
                hard_vocab_limit=False,
                byte_fallback=True,
                character_coverage=0.9999,
                normalization_rule_name="identity",  # The default would rewrite ½ and ….
                pad_id=0,
                eos_id=1,
                unk_id=2,
                bos_id=-1,
                minloglevel=2,
            )
        except RuntimeError as error:
            needed = re.search(r"smaller than required_chars. \d+ vs (\d+)", str(error))
            if needed:
                raise UserError(
                    f"data.vocab_size is {size:,}, but the corpus's characters alone need "
                    f"{int(needed[1]):,}. Raise it."
                ) from error
            raise UserError(
                f"No vocabulary can be learned from this corpus ({error}).\n"
                "It should have one sentence a line; lines over 4,192 bytes do not count."
            ) from error
        return cls(model.getvalue())

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids of each text, and then the end id."""
        escaped = [_escape(text) for text in texts]
        return self._pieces.encode(escaped, add_eos=True, num_threads=os.cpu_count())

    def decode(self, ids: Sequence[int]) -> str:
        """One line, even if the ids spell a line break in bytes."""
        return normalise(self._pieces.decode(list(ids)).replace(_MARK_IN_TRANSIT, _MARK))

    def starts_word(self, token: int) -> bool:
        return self._pieces.id_to_piece(token).startswith(_MARK)


def _escape(text: str) -> str:
    return normalise(text).replace(_MARK, _MARK_IN_TRANSIT)
