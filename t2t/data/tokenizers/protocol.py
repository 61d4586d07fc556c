"""The protocol of all tokenizers, which turn one side of a pair into what the model takes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from t2t.config.spec import InputLayer, OutputLayer
from t2t.data.sides import Ragged
from t2t.errors import UserError

WORD_MARK = "\u2581"  # SentencePiece's sign for the space before a word.
DETECTED = -1
"""In an opening, the place of a language token that the model chooses itself."""


def several(texts: Sequence[str]) -> Sequence[str]:
    """Refuse a lone string, which would be encoded letter by letter."""
    if isinstance(texts, str):
        raise UserError("encode takes a list of texts. For one text, write encode([text])[0].")
    return texts


def as_integers(ids: Sequence[int]) -> list[int]:
    """The ids of a list, or of a NumPy or JAX array."""
    return np.asarray(ids).tolist()


class Framing(NamedTuple):
    """What a search must know of a pretrained model, besides a source's task prefix."""

    closing: tuple[int, ...] = ()
    """The special tokens that follow a source's end token."""
    opening: tuple[int, ...] = ()
    """Every target begins with them. A search is forced to, and leaves them out of its result."""
    language_ids: tuple[int, ...] = ()
    """The tokens among which the model chooses at `DETECTED`."""
    not_first: tuple[int, ...] = ()
    """The tokens that may not come straight after the opening."""
    no_speech_id: int | None = None
    """The token that Whisper predicts in place of its opening if it hears no speech."""
    length_ratio: int = 0
    """An output may always have this many times its source's tokens."""


class Tokenizer(Protocol):
    """A model has one tokenizer, which is its target's and gives the source's as `source`.

    The defaults are those of the paper, where one vocabulary serves both sides.
    """

    kind: str
    """What its tokens are, as a model folder records it: "subwords", "words" and so on."""
    files: Mapping[str, bytes]
    """What a model folder stores of it."""
    sha256: str
    size: int
    pad_id: int
    end_id: int
    unknown_id: int = -1
    has_end_token: bool = True
    start_id: int | None = None
    input_only_id: int | None = None
    """A token that has an embedding, but no place in the model's softmax."""
    pieces: Sequence[str] = ()
    """Each token's spelling."""
    unusable_ids: Sequence[int] = ()
    """The tokens that a search must never write."""
    takes_prompts: bool = False
    """Whether a source may begin with any task prefix, as T5's does."""
    directions: Sequence[tuple[str, str]] = ()
    """The pairs of languages for which it has a task prefix."""
    languages: Sequence[str] = ()
    """The languages for which it has a token, if it is a pretrained model's."""
    marks_source_language: bool = False
    """Whether a source has its own language's token, as in a model from many languages to many."""
    spells_anything: bool = False
    """Whether its subwords are made of bytes, so that no character is foreign to it."""
    most_tokens: int | None = None
    """The most tokens of a target, if that is less than a source may have."""
    input_layer: InputLayer = InputLayer()
    """The layer through which a model reads the sources."""
    output_layer: OutputLayer = OutputLayer()
    """The layer through which a model writes the targets."""

    def __hash__(self) -> int:
        return id(self)

    def __repr__(self) -> str:
        return f"<t2t tokenizer: {self.size:,} {self.kind}>"

    def encode(self, texts: Sequence[str]) -> list[Any]:
        """The ids of each text, with the end token."""

    def decode(self, ids: Sequence[int]) -> str:
        """The text of the ids, on one line."""

    def encode_corpus(self, texts: Sequence[str]) -> Ragged:
        """`encode` for many normalized texts, which a tokenizer may have a faster way to do."""
        return Ragged.of(self.encode(texts))

    @property
    def source(self) -> "Tokenizer":
        return self

    @property
    def sides(self) -> tuple["Tokenizer", "Tokenizer"]:
        """The source's and the target's tokenizer, as a model folder stores them."""
        return self, self

    @property
    def without_head(self) -> "Tokenizer":
        """The part that belongs to the embeddings, which a model for another task can take over."""
        return self

    @property
    def dtype(self) -> str:
        """The dtype in which a store holds what this tokenizer encodes."""
        return "<u2" if self.size <= 2**16 else "<i4"

    @property
    def blank_ids(self) -> Sequence[int]:
        """The tokens that leave no visible text, the end token among them."""
        unsure = (n for n, piece in enumerate(self.pieces) if not piece.lstrip(WORD_MARK).isalnum())
        return [token for token in unsure if not self.decode([token])]

    def task_prefix(self, source_lang: str, target_lang: str) -> list[int]:
        """The tokens before a source that ask for this pair of languages."""
        return []

    def framing(self, source_lang: str, target_lang: str) -> Framing:
        return Framing()

    def in_language(self, target_lang: str) -> "Tokenizer":
        """This tokenizer for targets in one language, if it has to know that by itself."""
        return self
