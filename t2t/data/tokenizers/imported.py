"""An imported model's vocabulary: a SentencePiece model a side, and one list that numbers both."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Self

import sentencepiece

from t2t.config import BaseConfig
from t2t.data.text import normalise
from t2t.data.tokenizers.protocol import WORD_MARK, Tokenizer
from t2t.errors import UserError
from t2t.system.machine import cores
from t2t.text import languages

SOURCE_FILE, TARGET_FILE, NUMBERING_FILE = "source.spm", "target.spm", "vocabulary.json"
IMPORTED_FILES = SOURCE_FILE, TARGET_FILE, NUMBERING_FILE
_LATER_FIELDS = "prefixes", "added", "whole_words", "unwritten"


class VocabularyFile(BaseConfig):
    pieces: list[str]
    """The spelling of each row of the embeddings. A spare row has an empty one."""
    pad_id: int
    start_id: int
    end_id: int
    unknown_id: int
    prompt: str = ""
    """T5's task prefix, with English names in place of {source} and {target}. Marian has none."""
    tags: dict[str, int] = {}
    """For a model that uses tags in place of a prefix, the token for each target language."""
    prefixes: list[tuple[str, str, str]] = []
    """The source, the target and the task prefix of each pair that a T5's files list."""
    added: list[int] = []
    """Tokens that are looked for in the text before it is cut into subwords."""
    whole_words: list[int] = []
    """The added tokens that match only a whole word."""
    unwritten: list[int] = []
    """The added tokens that are markers, and are left out of the output text."""


class ImportedTokenizer(Tokenizer):
    """The tokenizer of an imported model. It normalizes as that model's makers chose.

    Characters that its vocabulary lacks are lost.
    """

    kind = "subwords"

    def __init__(self, files: Mapping[str, bytes], side: str = TARGET_FILE) -> None:
        self.files, self.model = dict(files), files[side]
        self._pieces = sentencepiece.SentencePieceProcessor(model_proto=self.model)
        self.numbering = numbering = VocabularyFile.model_validate_json(files[NUMBERING_FILE])
        # Task prefixes do not make it another vocabulary.
        listed = _as_json(numbering.model_copy(update={"prefixes": []}))
        self.sha256 = hashlib.sha256(files[SOURCE_FILE] + files[TARGET_FILE] + listed).hexdigest()
        self.pieces, self.size = numbering.pieces, len(numbering.pieces)
        self.pad_id, self.start_id = numbering.pad_id, numbering.start_id
        self.end_id, self.unknown_id = numbering.end_id, numbering.unknown_id
        self._ids = {piece: token for token, piece in enumerate(self.pieces)}
        # A search may write the unknown token, as the model has learned to go on after it.
        self.unusable_ids = [self.pad_id, *(n for n, piece in enumerate(self.pieces) if not piece)]
        self.takes_prompts = bool(numbering.prompt)
        self.directions = [(source, target) for source, target, _ in numbering.prefixes]
        # transformers adds a row to Marian's table, for padding and for the decoder to start from.
        if not numbering.prompt and self.pad_id == self.start_id:
            self.input_only_id = self.pad_id

    @classmethod
    def of(cls, source: bytes, target: bytes, numbering: VocabularyFile) -> Self:
        return cls({SOURCE_FILE: source, TARGET_FILE: target, NUMBERING_FILE: _as_json(numbering)})

    @cached_property
    def source(self) -> Tokenizer:
        is_same = self.files[SOURCE_FILE] == self.model
        return self if is_same else ImportedTokenizer(self.files, SOURCE_FILE)

    def task_prefix(self, source_lang: str, target_lang: str) -> list[int]:
        if tags := self.numbering.tags:
            if not (tag := languages.nearest(target_lang, list(tags))):
                raise UserError(
                    f"The model has no tag for {target_lang}. It has {', '.join(tags)}."
                )
            # MADLAD's tag is a word of the text, and Marian's a token before it.
            return self._tokens_of(self.pieces[tags[tag]]) if self.takes_prompts else [tags[tag]]
        for source, target, prefix in self.numbering.prefixes:
            if all(map(languages.closeness, (source_lang, target_lang), (source, target))):
                return self._tokens_of(prefix)
        prompt = self.numbering.prompt.replace("{source}", languages.name(source_lang))
        return self._tokens_of(prompt.replace("{target}", languages.name(target_lang)))

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        # Every second part is an added token.
        split = [self._added.split(normalise(text)) for text in texts]
        plain = [part for parts in split for part in parts[::2]]
        subwords = iter(self._pieces.encode(plain, out_type=str, num_threads=cores()))
        encoded = []
        for parts in split:
            cut = ([part] if place % 2 else next(subwords) for place, part in enumerate(parts))
            ids = [self._ids.get(piece, self.unknown_id) for piece in chain.from_iterable(cut)]
            encoded.append([*ids, self.end_id])
        return encoded

    def decode(self, ids: Sequence[int]) -> str:
        silent = self.pad_id, self.end_id, self.unknown_id, *self.numbering.unwritten
        pieces = [self.pieces[token] for token in ids if token not in silent]
        # A piece of the other side's model comes back as it is spelled.
        return normalise(
            self._pieces.decode_pieces(pieces).replace("\u2581", " ") if pieces else ""
        )

    def with_characters(self, source: Iterable[str], target: Iterable[str]) -> "ImportedTokenizer":
        """This tokenizer with a new token for each character that it would lose or rewrite.

        They take any spare rows of the embeddings first. No other token changes its id.
        """
        from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

        lacking = [
            sorted(sign for sign in signs if not side.keeps(sign))
            for side, signs in ((self.source, source), (self, target))
            if isinstance(side, ImportedTokenizer)
        ]
        if not any(lacking):
            return self
        if self.source is self:
            lacking = [sorted({*lacking[0], *lacking[1]})] * 2
        pieces = list(self.pieces)
        spare = (row for row, piece in enumerate(self.pieces) if not piece)
        for sign in sorted({*lacking[0], *lacking[1]}.difference(pieces)):
            row = next(spare, len(pieces))
            pieces[row : row + 1] = [sign]
        models = []
        for name, signs in zip((SOURCE_FILE, TARGET_FILE), lacking, strict=True):
            model = ModelProto.FromString(self.files[name])
            normalizer = sentencepiece.SentencePieceProcessor(model_proto=self.files[name])
            entries = {entry.piece: entry for entry in model.pieces}
            lowest = min(entry.score for entry in model.pieces)
            for sign in signs:
                entry = entries.get(sign) or model.pieces.add(piece=sign, score=lowest)
                if normalizer.normalize(sign).lstrip(WORD_MARK) != sign:
                    entry.type = ModelProto.SentencePiece.USER_DEFINED  # Those are not rewritten.
            models.append(model.SerializeToString())
        return self.of(models[0], models[1], self.numbering.model_copy(update={"pieces": pieces}))

    def keeps(self, character: str) -> bool:
        """Whether a character comes back from its tokens as it was."""
        return self.decode(self.encode([character])[0]) == character

    def _tokens_of(self, prefix: str) -> list[int]:
        return self.source.encode([prefix])[0][:-1]

    @cached_property
    def _added(self) -> re.Pattern[str]:
        """A pattern that matches the longest added token at any position."""
        patterns = []
        for token in sorted(self.numbering.added, key=lambda token: -len(self.pieces[token])):
            text = re.escape(self.pieces[token])
            patterns.append(
                rf"(?<!\w){text}(?!\w)" if token in self.numbering.whole_words else text
            )
        return re.compile(f"({'|'.join(filter(None, patterns)) or '(?!)'})")


def _as_json(numbering: VocabularyFile) -> bytes:
    """Serialize a vocabulary.

    Newer fields are left out if unused, so that old hashes still hold.
    """
    unused = {name for name in _LATER_FIELDS if not getattr(numbering, name)}
    return json.dumps(numbering.model_dump(exclude=unused), ensure_ascii=False).encode()
