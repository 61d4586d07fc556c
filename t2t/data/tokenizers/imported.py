"""An imported model's vocabulary: a SentencePiece model a side, and one list that numbers both."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Self

import sentencepiece

from t2t.config.spec import InputLayer
from t2t.data.text import normalise
from t2t.data.tokenizers.numbering import NUMBERING_FILE, NumberedTokenizer, VocabularyFile
from t2t.data.tokenizers.protocol import WORD_MARK, Framing, Tokenizer, as_integers, several
from t2t.data.tokenizers.subword import encode_each
from t2t.text import languages

SOURCE_FILE, TARGET_FILE = "source.spm", "target.spm"
IMPORTED_FILES = SOURCE_FILE, TARGET_FILE, NUMBERING_FILE


class ImportedTokenizer(NumberedTokenizer):
    """The tokenizer of an imported model. It normalizes as that model's makers chose.

    Characters that its vocabulary lacks are lost.
    """

    def __init__(self, files: Mapping[str, bytes], side: str = TARGET_FILE) -> None:
        super().__init__(files, files[SOURCE_FILE] + files[TARGET_FILE])
        numbering, self.model, self._side = self.numbering, files[side], side
        self._pieces = sentencepiece.SentencePieceProcessor(model_proto=self.model)
        is_own_source = side == SOURCE_FILE and numbering.source_pieces
        self.pieces = numbering.source_pieces if is_own_source else numbering.pieces
        self.size, self.input_layer = len(self.pieces), InputLayer(len(numbering.source_pieces))
        self._ids = {piece: token for token, piece in enumerate(self.pieces)}
        if is_own_source:
            special = (numbering.pieces[token] for token in (self.end_id, self.unknown_id))
            self.end_id, self.unknown_id = map(self._ids.__getitem__, special)
            self.pad_id = self._ids.get(numbering.pieces[self.pad_id], self.end_id)
        # A search may write the unknown token, as the model has learned to go on after it.
        spare = (token for token, piece in enumerate(self.pieces) if not piece)
        self.unusable_ids = [self.pad_id, *spare, *numbering.suppressed]
        self._silent = {self.pad_id, self.end_id, self.unknown_id, *numbering.unwritten}
        self.takes_prompts = bool(numbering.prompt)
        self.directions = [(source, target) for source, target, _ in numbering.prefixes]
        # transformers adds a row to Marian's table, for padding and for the decoder to start from.
        if not numbering.prompt and self.pad_id == self.start_id:
            self.input_only_id = self.pad_id

    @classmethod
    def of(cls, source: bytes, target: bytes, numbering: VocabularyFile) -> Self:
        return cls({SOURCE_FILE: source, TARGET_FILE: target, NUMBERING_FILE: numbering.as_json()})

    @cached_property
    def source(self) -> Tokenizer:
        is_shared = self.files[SOURCE_FILE] == self.model and not self.numbering.source_pieces
        is_source = is_shared or self._side == SOURCE_FILE
        return self if is_source else ImportedTokenizer(self.files, SOURCE_FILE)

    @property
    def sides(self) -> tuple[Tokenizer, Tokenizer]:
        return self.source if self.numbering.source_pieces else self, self

    @property
    def blank_ids(self) -> Sequence[int]:
        """The unknown token is not blank. It stands for a letter, such as the Ö that T5 lacks."""
        return [token for token in super().blank_ids if token != self.unknown_id]

    def task_prefix(self, source_lang: str, target_lang: str) -> list[int]:
        if self.numbering.template:
            return super().task_prefix(source_lang, target_lang)
        if tags := self.numbering.tags:
            tag = self._label(target_lang)
            # MADLAD's tag is a word of the text, and Marian's a token before it.
            return (
                self._tokens_of(self.source.pieces[tags[tag]])
                if self.takes_prompts
                else [tags[tag]]
            )
        for source, target, prefix in self.numbering.prefixes:
            if all(map(languages.closeness, (source_lang, target_lang), (source, target))):
                return self._tokens_of(prefix)
        prompt = self.numbering.prompt.replace("{source}", languages.name(source_lang))
        return self._tokens_of(prompt.replace("{target}", languages.name(target_lang)))

    def framing(self, source_lang: str, target_lang: str) -> Framing:
        """Its subwords may favor one language: T5 needs half as many again for French."""
        return super().framing(source_lang, target_lang)._replace(length_ratio=2)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        # Every second part is an added token.
        split = [self._added.split(normalise(text)) for text in several(texts)]
        plain = [part for parts in split for part in parts[::2]]
        subwords = iter(encode_each(self._pieces, plain, out_type=str))
        encoded = []
        for parts in split:
            cut = ([part] if place % 2 else next(subwords) for place, part in enumerate(parts))
            ids = [self._ids.get(piece, self.unknown_id) for piece in chain.from_iterable(cut)]
            encoded.append([*ids, self.end_id])
        return encoded

    def decode(self, ids: Sequence[int]) -> str:
        pieces = [self.pieces[token] for token in as_integers(ids) if token not in self._silent]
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
        if self.numbering.source_pieces:
            changes = {"source_pieces": _with_rows(self.source.pieces, lacking[0])}
            changes["pieces"] = _with_rows(self.pieces, lacking[1])
        else:
            changes = {"pieces": _with_rows(self.pieces, [*lacking[0], *lacking[1]])}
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
        return self.of(models[0], models[1], self.numbering.model_copy(update=changes))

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


def _with_rows(pieces: Sequence[str], signs: Iterable[str]) -> list[str]:
    rows = list(pieces)
    spare = (row for row, piece in enumerate(pieces) if not piece)
    for sign in sorted(set(signs).difference(pieces)):
        row = next(spare, len(rows))
        rows[row : row + 1] = [sign]
    return rows
