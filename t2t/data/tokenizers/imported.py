"""What the tokenizers of imported models share: a list that numbers the tokens, and their roles.

An imported model's vocabulary: a SentencePiece model a side, and one list that numbers both.

Byte-level BPE, which BART and Whisper have. The `tokenizers` library does the work.

Trimming a multilingual vocabulary to the subwords that one corpus uses.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain, islice
from typing import Any, Literal, Self

import sentencepiece

from t2t.config import BaseConfig
from t2t.config.spec import InputLayer
from t2t.data.text import Pair, normalise
from t2t.data.tokenizers.protocol import (
    DETECTED,
    WORD_MARK,
    Framing,
    Tokenizer,
    as_integers,
    several,
)
from t2t.data.tokenizers.subword import encode_each
from t2t.errors import UserError
from t2t.text import languages

NUMBERING_FILE = "vocabulary.json"
_FIRST_FIELDS = "pieces", "pad_id", "start_id", "end_id", "unknown_id", "prompt", "tags"
_Slots = tuple[int | Literal["source", "target"], ...]


class Template(BaseConfig):
    """Where a model has special tokens. "source" and "target" stand for those languages' tags."""

    before_source: _Slots = ()
    after_source: _Slots = ()
    before_target: _Slots = ()
    starts_from_target: bool = False
    """Whether the decoder starts from the target's tag, as mBART's first release does."""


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
    """The markers and language tags, which `decode` leaves out of a text."""
    source_pieces: list[str] = []
    """The spelling of each row of the source's embeddings, if it has a vocabulary of its own."""
    template: Template | None = None
    language: str = ""
    """The target's tag, for a model that takes it from no pair of languages."""
    suppressed: list[int] = []
    """The tokens that a search must never write."""
    suppressed_first: list[int] = []
    """Those that it must not begin with."""
    most_tokens: int = 0
    """The most tokens of a target, if that is less than a source may have."""
    leading_space: bool = False
    """Whether byte-level subwords get a space before a text's first word, as before any other."""

    def renumbered(self, new_id: Mapping[int, int]) -> Self:
        """The vocabulary of the tokens in `new_id`, which gives them the ids from 0 on."""
        changes: dict[str, Any] = {
            "pieces": [self.pieces[old] for old in sorted(new_id, key=new_id.__getitem__)]
        }
        for name in "pad_id", "start_id", "end_id", "unknown_id":
            changes[name] = new_id[getattr(self, name)]
        for name in "added", "whole_words", "unwritten", "suppressed", "suppressed_first":
            changes[name] = [new_id[token] for token in getattr(self, name) if token in new_id]
        changes["tags"] = {language: new_id[token] for language, token in self.tags.items()}
        if self.template:
            slots = {name: x for name, x in self.template if isinstance(x, tuple)}
            moved = {name: tuple(new_id.get(slot, slot) for slot in x) for name, x in slots.items()}
            changes["template"] = self.template.model_copy(update=moved)
        return self.model_copy(update=changes)

    def as_json(self) -> bytes:
        """Later fields are left out if they are unused, so that the hashes of old files hold."""
        unused = {name for name, value in self if not value and name not in _FIRST_FIELDS}
        return json.dumps(self.model_dump(exclude=unused), ensure_ascii=False).encode()


class NumberedTokenizer(Tokenizer):
    kind = "subwords"

    def __init__(self, files: Mapping[str, bytes], subwords: bytes) -> None:
        self.files = dict(files)
        self.numbering = numbering = VocabularyFile.model_validate_json(files[NUMBERING_FILE])
        # Task prefixes and a chosen language do not make it another vocabulary.
        listed = numbering.model_copy(update={"prefixes": [], "language": ""}).as_json()
        self.sha256 = hashlib.sha256(subwords + listed).hexdigest()
        self.pad_id, self.start_id = numbering.pad_id, numbering.start_id
        self.end_id, self.unknown_id = numbering.end_id, numbering.unknown_id
        self.languages, self.most_tokens = list(numbering.tags), numbering.most_tokens or None
        self.template = template = numbering.template or Template()
        self.marks_source_language = "source" in (*template.before_source, *template.after_source)
        if template.starts_from_target and numbering.language:
            self.start_id = numbering.tags[numbering.language]

    def with_numbering(self, **changes: Any) -> Self:
        changed = self.numbering.model_copy(update=changes).as_json()
        return type(self)(self.files | {NUMBERING_FILE: changed})  # type: ignore[call-arg]

    def in_language(self, target_lang: str) -> Self:
        if not (self.template.starts_from_target or self._can_detect):
            return self
        language = self._label(target_lang)
        return (
            self if language == self.numbering.language else self.with_numbering(language=language)
        )

    def task_prefix(self, source_lang: str, target_lang: str) -> list[int]:
        return list(self._filled(self.template.before_source, source_lang, target_lang))

    def framing(self, source_lang: str, target_lang: str) -> Framing:
        target_lang = target_lang if self.marks_source_language else self.numbering.language
        return Framing(
            closing=self._filled(self.template.after_source, source_lang, target_lang),
            opening=self._filled(self.template.before_target, source_lang, target_lang),
            language_ids=tuple(self.numbering.tags.values()) if self._can_detect else (),
            not_first=tuple(self.numbering.suppressed_first),
        )

    @property
    def _can_detect(self) -> bool:
        return "target" in self.template.before_target and not self.marks_source_language

    def _filled(
        self, slots: Sequence[int | str], source_lang: str, target_lang: str
    ) -> tuple[int, ...]:
        def token(slot: int | str) -> int:
            if isinstance(slot, int):
                return slot
            language = source_lang if slot == "source" else target_lang
            return self.numbering.tags[self._label(language)] if language else DETECTED

        return tuple(map(token, slots))

    def _label(self, language: str) -> str:
        if not (label := languages.choose(language, self.languages)):
            raise UserError(
                f"The model has no tag for {language}. It has {', '.join(self.languages)}."
            )
        return label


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


BYTE_LEVEL_FILE = "byte_level.json"
# How the library spells bytes: a printable one as itself, and the others from U+0100 on.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_OTHERS = [byte for byte in range(256) if byte not in _PRINTABLE]
_AS_LATIN_1 = {256 + number: byte for number, byte in enumerate(_OTHERS)}
_CONTINUING = bytes(range(0x80, 0xC0))
_NO_SPEECH = "<|nospeech|>", "<|nocaptions|>"  # Whisper's releases differ in its name.


class ByteLevelTokenizer(NumberedTokenizer):
    spells_anything = True

    def __init__(self, files: Mapping[str, bytes]) -> None:
        import tokenizers  # Other models do without this import.

        super().__init__(files, files[BYTE_LEVEL_FILE])
        self._library = tokenizers.Tokenizer.from_buffer(files[BYTE_LEVEL_FILE])
        self._library.encode_special_tokens = True  # A user's "</s>" stays text.
        self._library.no_truncation()
        self._library.no_padding()
        numbering, self.size = self.numbering, len(self.numbering.pieces)
        spare = (token for token, piece in enumerate(numbering.pieces) if not piece)
        self.unusable_ids = sorted({self.pad_id, *spare, *numbering.suppressed} - {self.end_id})
        self._silent = {self.pad_id, self.end_id, *numbering.unwritten}
        self._no_speech_id = next(
            (token for token in numbering.suppressed if numbering.pieces[token] in _NO_SPEECH), None
        )

    @classmethod
    def of(cls, saved: bytes, numbering: VocabularyFile) -> Self:
        return cls({BYTE_LEVEL_FILE: saved, NUMBERING_FILE: numbering.as_json()})

    @cached_property
    def pieces(self) -> list[str]:  # type: ignore[override]
        """Each token as SentencePiece would spell it, by which words are found."""
        return list(map(_spelled, self.numbering.pieces))

    def framing(self, source_lang: str, target_lang: str) -> Framing:
        return super().framing(source_lang, target_lang)._replace(no_speech_id=self._no_speech_id)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        texts = several(texts)
        if self.numbering.leading_space:
            texts = [text and f" {text}" for text in map(normalise, texts)]
        # The library refuses the lone surrogates that stand for undecodable bytes.
        valid = [text.encode(errors="replace").decode() for text in texts]
        encoded = self._library.encode_batch_fast(valid, add_special_tokens=False)
        return [[*each.ids, self.end_id] for each in encoded]

    def decode(self, ids: Sequence[int]) -> str:
        return normalise(
            self._library.decode([token for token in as_integers(ids) if token not in self._silent])
        )


def _spelled(piece: str) -> str:
    content = piece.translate(_AS_LATIN_1).encode("latin-1", errors="replace")
    if content and not (content := content.lstrip(_CONTINUING)):
        return "<0x80>"  # It only continues a character.
    return content.decode(errors="replace").replace(" ", WORD_MARK)


_PAIRS_AT_ONCE = 10_000


def trimmed(
    tokenizer: Tokenizer, pairs: Iterable[Pair], needed: Iterable[int]
) -> ImportedTokenizer:
    """The tokenizer with the subwords of the pairs, the `needed` ids, and all special tokens.

    It cuts those pairs as it did before. Every single character stays, so other text is cut finer,
    and loses nothing.
    """
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    if not isinstance(tokenizer, ImportedTokenizer) or tokenizer.numbering.source_pieces:
        raise UserError(
            "train.trim_vocabulary needs an imported model with one SentencePiece vocabulary, such "
            "as NLLB, M2M-100, mBART or mT5."
        )
    numbering, used, remaining = tokenizer.numbering, set(needed), iter(pairs)
    while block := list(islice(remaining, _PAIRS_AT_ONCE)):
        for side, texts in zip(
            (tokenizer.source, tokenizer), zip(*block, strict=True), strict=True
        ):
            used.update(*side.encode(texts))
    models = [ModelProto.FromString(tokenizer.files[name]) for name in (SOURCE_FILE, TARGET_FILE)]
    kept = {tokenizer.pieces[token] for token in used}
    if any(model.trainer_spec.model_type == model.trainer_spec.BPE for model in models):
        kept |= {part for piece in kept for part in _parts(piece)}  # Its merges go through those.
    entries = [entry for model in models for entry in model.pieces]
    removable = {x.piece for x in entries if x.type == x.NORMAL and len(x.piece) > 1} - kept
    for model in models:
        left = [entry for entry in model.pieces if entry.piece not in removable]
        model.CopyFrom(
            ModelProto(
                pieces=left, trainer_spec=model.trainer_spec, normalizer_spec=model.normalizer_spec
            )
        )

    special = {*numbering.tags.values(), *numbering.added, *numbering.unwritten}
    rows = [
        n
        for n, piece in enumerate(tokenizer.pieces)
        if n in special or (piece and piece not in removable)
    ]
    new_id = {old: new for new, old in enumerate(rows)}
    source, target = (model.SerializeToString() for model in models)
    return ImportedTokenizer.of(source, target, numbering.renumbered(new_id))


def _parts(piece: str) -> Iterable[str]:
    return (piece[start:end] for end in range(2, len(piece) + 1) for start in range(end - 1))
