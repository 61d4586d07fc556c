"""An imported model's vocabulary: a SentencePiece model a side, and one list that numbers both."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Self

import sentencepiece

from t2t import languages
from t2t.config import Section
from t2t.data.sides import Ragged
from t2t.data.text import normalise
from t2t.data.tokenizer import Tokenizer
from t2t.errors import UserError

SOURCE_FILE, TARGET_FILE, NUMBERING_FILE = "source.spm", "target.spm", "vocabulary.json"
IMPORTED_FILES = SOURCE_FILE, TARGET_FILE, NUMBERING_FILE


class Numbering(Section):
    pieces: list[str]
    """For each row of the embeddings. A spare row has an empty one."""
    pad_id: int
    start_id: int
    end_id: int
    unknown_id: int
    prompt: str = ""
    """Asks for a pair of languages, with their English names in place of {source} and {target}."""
    tags: dict[str, int] = {}
    """Or the token that asks for each target language."""


class ImportedTokenizer(Tokenizer):
    """Text is normalised as the model's makers chose, and characters that it lacks are lost."""

    def __init__(self, files: Mapping[str, bytes], side: str = TARGET_FILE) -> None:
        self.files, self.model = dict(files), files[side]
        self.sha256 = hashlib.sha256(b"".join(files[name] for name in IMPORTED_FILES)).hexdigest()
        self._pieces = sentencepiece.SentencePieceProcessor(model_proto=self.model)
        self.numbering = numbering = Numbering.model_validate_json(files[NUMBERING_FILE])
        self.pieces, self.size = numbering.pieces, len(numbering.pieces)
        self.pad_id, self.start_id = numbering.pad_id, numbering.start_id
        self.end_id, self.unknown_id = numbering.end_id, numbering.unknown_id
        self._ids = {piece: token for token, piece in enumerate(self.pieces)}

    @classmethod
    def of(cls, source: bytes, target: bytes, numbering: Numbering) -> Self:
        listed = json.dumps(numbering.model_dump(), ensure_ascii=False).encode()
        return cls({SOURCE_FILE: source, TARGET_FILE: target, NUMBERING_FILE: listed})

    @cached_property
    def source(self) -> Tokenizer:
        is_same = self.files[SOURCE_FILE] == self.model
        return self if is_same else ImportedTokenizer(self.files, SOURCE_FILE)

    @property
    def unusable_ids(self) -> list[int]:
        """The unknown token is usable: the model has learned to go on after it."""
        return [self.pad_id, *(token for token, piece in enumerate(self.pieces) if not piece)]

    def request(self, source_lang: str, target_lang: str) -> list[int]:
        if tags := self.numbering.tags:
            if not (tag := languages.nearest(target_lang, list(tags))):
                raise UserError(
                    f"The model has no tag for {target_lang}. It has {', '.join(tags)}."
                )
            return [tags[tag]]
        prompt = self.numbering.prompt.replace("{source}", languages.name(source_lang))
        return self.source.encode([prompt.replace("{target}", languages.name(target_lang))])[0][:-1]

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        normal = list(map(normalise, texts))
        return [
            [*(self._ids.get(piece, self.unknown_id) for piece in pieces), self.end_id]
            for pieces in self._pieces.encode(normal, out_type=str, num_threads=os.cpu_count())
        ]

    def encode_by_word(self, texts: Sequence[str]) -> Ragged:
        return Ragged.of(self.encode(texts))  # Nothing says that its subwords stay within words.

    def decode(self, ids: Sequence[int]) -> str:
        silent = self.pad_id, self.end_id, self.unknown_id
        pieces = [self.pieces[token] for token in ids if token not in silent]
        # A piece of the other side's model comes back as it is spelled.
        return normalise(
            self._pieces.decode_pieces(pieces).replace("\u2581", " ") if pieces else ""
        )
