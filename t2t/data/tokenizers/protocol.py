"""The tokenizer interface, `TokenizerPair`, and helpers that inspect a token's spelling."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple, Protocol

import numpy as np

from t2t.config.spec import InputLayer, OutputLayer
from t2t.data.sides import Ragged
from t2t.errors import UserError

WORD_MARK = "\u2581"  # SentencePiece's sign for the space before a word.
DETECTED = -1
"""The placeholder in `Framing.opening` for a language token that the model chooses itself."""
HOLE = "\ufffd"
"""The character that marks an unknown token in decoded text."""


class Framing(NamedTuple):
    """The special tokens that a pretrained model expects around a source and before a target."""

    closing: tuple[int, ...] = ()
    """The special tokens that follow a source's end token."""
    opening: tuple[int, ...] = ()
    """The forced prefix of every target. Decoding generates it, but omits it from the result."""
    language_ids: tuple[int, ...] = ()
    """The language tokens from which the model chooses one to replace `DETECTED` in `opening`."""
    not_first: tuple[int, ...] = ()
    """The tokens that may not come straight after the forced prefix."""
    no_speech_id: int | None = None
    """The token that Whisper predicts in place of the forced prefix if it hears no speech."""
    min_limit_per_source_token: int = 0
    """A lower bound on an output's length limit, in output tokens for each source token."""


class Tokenizer(Protocol):
    """Turns text into token ids, or media into vectors, and names the model layers they need.

    A model's tokenizer encodes the target, and its `source` property encodes the source. The
    defaults follow the paper, where one vocabulary serves both sides.
    """

    kind: str
    """What the tokens are, as a model folder records it: "subwords", "words" and so on."""
    files: Mapping[str, bytes]
    """The contents of the tokenizer's files in a model folder, by their names."""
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
    """For each token, the string that stands for it in the vocabulary."""
    unusable_ids: Sequence[int] = ()
    """The tokens that decoding must never generate."""
    takes_prompts: bool = False
    """Whether a source may begin with any task prefix, as T5's does."""
    directions: Sequence[tuple[str, str]] = ()
    """The pairs of languages for which the tokenizer has a task prefix."""
    languages: Sequence[str] = ()
    """The languages for which an imported model has a language token."""
    marks_source_language: bool = False
    """Whether a source carries its own language's token, as in NLLB, M2M-100 and mBART."""
    spells_anything: bool = False
    """Whether the subwords are made of bytes, so that the vocabulary lacks no character."""
    most_tokens: int | None = None
    """The most tokens in a target, if the model allows fewer than in a source."""
    input_layer: InputLayer = InputLayer()
    """The layer through which a model reads the sources."""
    output_layer: OutputLayer = OutputLayer()
    """The layer through which a model writes the targets."""

    def __hash__(self) -> int:
        return id(self)

    def __repr__(self) -> str:
        return f"<t2t tokenizer: {self.size:,} {self.kind}>"

    def encode(self, texts: Sequence[str]) -> list[Any]:
        """Return the token ids of each text, ending with the end token."""

    def decode(self, ids: Sequence[int]) -> str:
        """Return the text that the token ids spell, as one line."""

    def encode_corpus(self, texts: Sequence[str]) -> Ragged:
        """Encode many normalized texts into a `Ragged`. A subclass may do this faster."""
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
        """This tokenizer without any classifier labels, for reuse in a model for another task."""
        return self

    @property
    def dtype(self) -> str:
        """The dtype in which the tokenized dataset stores this tokenizer's output."""
        return "<u2" if self.size <= 2**16 else "<i4"

    @property
    def blank_ids(self) -> Sequence[int]:
        """The ids of the tokens that decode to no visible text, including the end token."""
        unsure = (n for n, piece in enumerate(self.pieces) if not piece.lstrip(WORD_MARK).isalnum())
        return [token for token in unsure if not self.decode([token])]

    def task_prefix(self, source_lang: str, target_lang: str) -> list[int]:
        """Return the tokens to put before a source to ask for this pair of languages."""
        return []

    def framing(self, source_lang: str, target_lang: str) -> Framing:
        return Framing()

    def in_language(self, target_lang: str) -> "Tokenizer":
        """Return this tokenizer set to one target language, as mBART-25 and Whisper need."""
        return self


class TokenizerPair(Tokenizer):
    """A source and a target tokenizer with separate vocabularies. `encode` uses the target's."""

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


def starts_word(tokenizer: Tokenizer, token: int) -> bool:
    return tokenizer.pieces[token].startswith(WORD_MARK)


def starts_character(tokenizer: Tokenizer, token: int) -> bool:
    """Whether a token starts a character, as every token but a UTF-8 continuation byte does."""
    return not re.fullmatch("<0x[89AB].>", tokenizer.pieces[token])


def is_byte(tokenizer: Tokenizer, token: int) -> bool:
    """Whether a token is a fallback byte, such as `<0xC3>`, which spells unknown characters."""
    return bool(re.fullmatch("<0x..>", tokenizer.pieces[token]))


def character_count(tokenizer: Tokenizer, token: int) -> int:
    """Return the number of characters that a token spells, not counting a leading space."""
    if token == tokenizer.unknown_id or is_byte(tokenizer, token):
        return int(starts_character(tokenizer, token))
    return len(tokenizer.pieces[token].lstrip(WORD_MARK))


def unknown_characters(tokenizer: Tokenizer, characters: Iterable[str]) -> list[str]:
    """The distinct characters that the tokenizer encodes as its unknown token, sorted."""
    distinct = sorted(set(characters))
    encoded = zip(distinct, tokenizer.encode(distinct), strict=True)
    return [character for character, ids in encoded if tokenizer.unknown_id in ids[:-1]]


def decode_with_holes(tokenizer: Tokenizer, tokens: list[int]) -> str:
    """Decode the tokens, writing one U+FFFD (`HOLE`) for each run of unknown tokens."""
    if tokenizer.unknown_id not in tokens:
        return tokenizer.decode(tokens)
    text = ""
    for is_unknown, group in groupby(tokens, lambda token: token == tokenizer.unknown_id):
        run = list(group)
        before = " " if not is_unknown and starts_word(tokenizer, run[0]) else ""
        after = " " if tokenizer.pieces[run[-1]] == WORD_MARK else ""
        text += HOLE if is_unknown else before + tokenizer.decode(run) + after
    return " ".join(text.split())


def spell_with_old_tokens(new: Tokenizer, old: Tokenizer) -> list[list[int]]:
    """For each token of `new`, return the ids of `old` that spell it, by greedy longest match."""
    ids = {piece: token for token, piece in enumerate(old.pieces)}

    def spell(piece: str) -> list[int]:
        if not piece:
            return []
        for end in range(len(piece), 0, -1):
            if piece[:end] in ids:
                return [ids[piece[:end]], *spell(piece[end:])]
        in_bytes = (ids.get(f"<0x{byte:02X}>", old.unknown_id) for byte in piece[0].encode())
        return [*in_bytes, *spell(piece[1:])]

    def spell_token(token: int, piece: str) -> list[int]:
        if old.pieces[token : token + 1] == [piece]:
            return [token]
        if piece.isupper() and piece not in ids and len(piece.lstrip(WORD_MARK)) > 1:
            # A word in capitals means what the word does, and not what its letters do.
            piece = min(piece.lower(), piece.title(), piece, key=lambda form: len(spell(form)))
        if set(spelled := spell(piece)) != {old.unknown_id}:
            return spelled
        # A character that `old` lacks is spelled as the unknown token and its unaccented letter.
        letter = unicodedata.normalize("NFKD", piece.lower())[0]
        return [old.unknown_id, ids.get(piece.lower(), ids.get(letter, old.unknown_id))]

    return [spell_token(token, piece) or [old.unknown_id] for token, piece in enumerate(new.pieces)]


def require_list(texts: Sequence[str]) -> Sequence[str]:
    """Return `texts`, but refuse a single string, which would be encoded letter by letter."""
    if isinstance(texts, str):
        raise UserError("encode takes a list of texts. For one text, write encode([text])[0].")
    return texts


def as_integers(ids: Sequence[int]) -> list[int]:
    """Convert token ids from a list, a NumPy array or a JAX array to a list of Python ints."""
    return np.asarray(ids).tolist()
