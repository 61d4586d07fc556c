"""Byte-pair encoding with one vocabulary for both languages (section 5.1)."""

import hashlib
import re
from array import array
from collections.abc import Sequence
from functools import cached_property
from itertools import chain

import numpy as np
import sentencepiece

from t2t.config import Holds, MediaConfig
from t2t.data.grammar import Grammar
from t2t.data.sides import Ragged
from t2t.data.text import normalise
from t2t.system.machine import cores

# SentencePiece takes a literal U+2581 for a space. It travels as a character that counts as white
# space, and so cannot otherwise be in normalised text.
WORD_MARK, _IN_TRANSIT = "\u2581", "\x1f"
_WORDS_REMEMBERED = 600_000
SUBWORDS_FILE = "subwords.model"


class Tokenizer:
    """A SentencePiece tokenizer. Decoding returns exactly the normalized text that was encoded."""

    kind = "subwords"
    start_id: int | None = None
    input_only_id: int | None = None
    """A token that has an embedding, but no place in the model's softmax."""
    takes_prompts = False
    """Whether a source may begin with any task prefix, as T5's does."""
    directions: Sequence[tuple[str, str]] = ()
    """The pairs of languages for which it has a task prefix."""
    labels: tuple[str, ...] = ()
    """The classes, if the targets are labels."""
    grammar: Grammar | None = None
    """The grammar, if the targets are trees."""
    media: MediaConfig | None = None
    """How to read the sources, if they are media files."""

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

    @property
    def source(self) -> "Tokenizer":
        """The source's tokenizer, which in an imported model may differ from the target's."""
        return self

    @property
    def text(self) -> "Tokenizer":
        """This tokenizer without any labels."""
        return self

    @property
    def sides(self) -> tuple["Tokenizer", "Tokenizer"]:
        """The source's and the target's tokenizer, as a model folder stores them."""
        return self, self

    @property
    def holds(self) -> Holds:
        """What this tokenizer's corpora hold: text, trees, or a kind of media."""
        return "trees" if self.grammar else (self.media and self.media.kind) or "text"

    @property
    def dtype(self) -> str:
        """The dtype in which a store holds what this tokenizer encodes."""
        return "<u2" if self.size <= 2**16 else "<i4"

    @cached_property
    def pieces(self) -> list[str]:
        """Each token's spelling."""
        return self._pieces.id_to_piece(list(range(self.size)))

    @property
    def unusable_ids(self) -> list[int]:
        return [self.pad_id, self.unknown_id]

    @cached_property
    def blank_ids(self) -> list[int]:
        """The tokens that leave no visible text, the end token among them."""
        unsure = (n for n, piece in enumerate(self.pieces) if not piece.lstrip(WORD_MARK).isalnum())
        return [token for token in unsure if not self.decode([token])]

    def request(self, source_lang: str, target_lang: str) -> list[int]:
        """The task prefix: the tokens before a source that ask for this pair of languages."""
        return []

    def prefix(self, text: str) -> list[int]:
        """The tokens of a text that is to stand before a source, without an end token."""
        return self.source.encode([text])[0][:-1]

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids of each text, and then the end id."""
        escaped = [escape(text) for text in texts]
        return self._pieces.encode(escaped, add_eos=True, num_threads=cores())

    def encode_by_word(self, texts: Sequence[str]) -> Ragged:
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

    def spellings_in(self, other: "Tokenizer") -> list[list[int]]:
        """For each token, the ids of `other` that spell it, by greedy longest match."""
        ids = {piece: token for token, piece in enumerate(other.pieces)}

        def spell(piece: str) -> list[int]:
            if not piece:
                return []
            for end in range(len(piece), 0, -1):
                if piece[:end] in ids:
                    return [ids[piece[:end]], *spell(piece[end:])]
            in_bytes = (ids.get(f"<0x{byte:02X}>", other.unknown_id) for byte in piece[0].encode())
            return [*in_bytes, *spell(piece[1:])]

        return list(map(spell, self.pieces))

    def starts_word(self, token: int) -> bool:
        return self.pieces[token].startswith(WORD_MARK)

    def starts_character(self, token: int) -> bool:
        """Whether a token starts a character. Only the later bytes of a byte fallback do not."""
        return not re.fullmatch("<0x[89AB].>", self.pieces[token])


def escape(text: str) -> str:
    return normalise(text).replace(WORD_MARK, _IN_TRANSIT)


def unescape(text: str) -> str:
    return normalise(text.replace(_IN_TRANSIT, WORD_MARK))
