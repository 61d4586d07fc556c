"""The tokenizers of imported models, and adapting their vocabularies for fine-tuning.

An imported model's token ids may differ from its SentencePiece ids, so `VocabularyFile` lists the
ids and the special tokens. A *tag* is a token that names a language, such as NLLB's `deu_Latn`.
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
from t2t.data.text import Pair, normalize
from t2t.data.tokenizers.protocol import (
    DETECTED,
    WORD_MARK,
    Framing,
    Tokenizer,
    as_integers,
    require_list,
)
from t2t.data.tokenizers.subword import add_subwords, encode_each, parse_model
from t2t.errors import UserError
from t2t.text import languages

NUMBERING_FILE = "vocabulary.json"
SOURCE_FILE, TARGET_FILE = "source.spm", "target.spm"
IMPORTED_FILES = SOURCE_FILE, TARGET_FILE, NUMBERING_FILE
BYTE_LEVEL_FILE = "byte_level.json"
# Byte-level BPE writes a printable byte as itself, and the others from U+0100 on.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_OTHERS = [byte for byte in range(256) if byte not in _PRINTABLE]
_AS_LATIN_1 = {256 + number: byte for number, byte in enumerate(_OTHERS)}
_CONTINUING = bytes(range(0x80, 0xC0))  # In UTF-8, these bytes never start a character.
# Whisper's token for audio without speech, whose name differs between releases.
_NO_SPEECH = "<|nospeech|>", "<|nocaptions|>"
_PAIRS_AT_ONCE = 10_000
_ALWAYS_STORED = "pieces", "pad_id", "start_id", "end_id", "unknown_id", "prompt", "tags"
_SpecialTokens = tuple[int | Literal["source", "target"], ...]


class Template(BaseConfig):
    """The special tokens that a model expects around a source and before a target.

    Each is a token id, or "source" or "target" to stand for the token of that side's language.
    """

    before_source: _SpecialTokens = ()
    after_source: _SpecialTokens = ()
    before_target: _SpecialTokens = ()
    starts_from_target: bool = False
    """Whether the decoder's first input is the target's language token, as in mBART-25."""


class VocabularyFile(BaseConfig):
    """The content of an imported model's vocabulary.json."""

    pieces: list[str]
    """The token string for each row of the embeddings, or "" for a spare row that is unused."""
    pad_id: int
    start_id: int
    end_id: int
    unknown_id: int
    prompt: str = ""
    """T5's task prefix, where {source} and {target} take English language names. "" in Marian."""
    tags: dict[str, int] = {}
    """The token id for each language, in a model that has language tokens."""
    prefixes: list[tuple[str, str, str]] = []
    """The (source language, target language, task prefix) entries that a T5's files list."""
    added: list[int] = []
    """Tokens that are looked for in the text before it is cut into subwords."""
    whole_words: list[int] = []
    """The added tokens that match only a whole word."""
    unwritten: list[int] = []
    """The special tokens and language tags, which `decode` leaves out of a text."""
    source_pieces: list[str] = []
    """The pieces of the source's embeddings, if the source has a vocabulary of its own."""
    template: Template | None = None
    language: str = ""
    """The target language, for a model whose tokenizer must know it: mBART-25 or Whisper."""
    suppressed: list[int] = []
    """The tokens that decoding must never generate."""
    suppressed_first: list[int] = []
    """The tokens with which an output must not begin."""
    most_tokens: int = 0
    """The most tokens in a target, if the model allows fewer than in a source."""
    leading_space: bool = False
    """Whether byte-level BPE adds a space before the first word of a text."""

    def renumbered(self, new_id: Mapping[int, int]) -> Self:
        """Return a copy with only the tokens in `new_id`, which maps old ids to 0, 1, 2, etc."""
        changes: dict[str, Any] = {
            "pieces": [self.pieces[old] for old in sorted(new_id, key=new_id.__getitem__)]
        }
        for name in "pad_id", "start_id", "end_id", "unknown_id":
            changes[name] = new_id[getattr(self, name)]
        for name in "added", "whole_words", "unwritten", "suppressed", "suppressed_first":
            changes[name] = [new_id[token] for token in getattr(self, name) if token in new_id]
        changes["tags"] = {language: new_id[token] for language, token in self.tags.items()}
        if self.template:
            entries = {name: x for name, x in self.template if isinstance(x, tuple)}
            moved = {
                name: tuple(new_id.get(entry, entry) for entry in x) for name, x in entries.items()
            }
            changes["template"] = self.template.model_copy(update=moved)
        return self.model_copy(update=changes)

    def as_json(self) -> bytes:
        """Serialize to JSON without empty fields, so that a new field changes no model's hash."""
        unused = {name for name, value in self if not value and name not in _ALWAYS_STORED}
        return json.dumps(self.model_dump(exclude=unused), ensure_ascii=False).encode()


class NumberedTokenizer(Tokenizer):
    """The base class of imported models' tokenizers. Its ids come from a `VocabularyFile`."""

    kind = "subwords"

    def __init__(self, files: Mapping[str, bytes], subwords: bytes) -> None:
        self.files = dict(files)
        self.numbering = numbering = VocabularyFile.model_validate_json(files[NUMBERING_FILE])
        # The hash identifies the vocabulary, so it ignores task prefixes and the chosen language.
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
        language = self._choose_tag(target_lang)
        return (
            self if language == self.numbering.language else self.with_numbering(language=language)
        )

    def task_prefix(self, source_lang: str, target_lang: str) -> list[int]:
        return list(self._fill_template(self.template.before_source, source_lang, target_lang))

    def framing(self, source_lang: str, target_lang: str) -> Framing:
        target_lang = target_lang if self.marks_source_language else self.numbering.language
        return Framing(
            closing=self._fill_template(self.template.after_source, source_lang, target_lang),
            opening=self._fill_template(self.template.before_target, source_lang, target_lang),
            language_ids=tuple(self.numbering.tags.values()) if self._can_detect else (),
            not_first=tuple(self.numbering.suppressed_first),
        )

    @property
    def _can_detect(self) -> bool:
        """Whether the model can choose the target's language token itself, as Whisper does."""
        return "target" in self.template.before_target and not self.marks_source_language

    def _fill_template(
        self, entries: Sequence[int | str], source_lang: str, target_lang: str
    ) -> tuple[int, ...]:
        def token(entry: int | str) -> int:
            if isinstance(entry, int):
                return entry
            language = source_lang if entry == "source" else target_lang
            return self.numbering.tags[self._choose_tag(language)] if language else DETECTED

        return tuple(map(token, entries))

    def _choose_tag(self, language: str) -> str:
        if not (label := languages.choose(language, self.languages)):
            raise UserError(
                f"The model has no tag for {language}. It has {', '.join(self.languages)}."
            )
        return label


class ImportedTokenizer(NumberedTokenizer):
    """An imported model's SentencePiece tokenizer, with a subword model for each side.

    It normalizes text as the model's makers chose, and loses characters that its vocabulary lacks.
    """

    def __init__(self, files: Mapping[str, bytes], side: str = TARGET_FILE) -> None:
        super().__init__(files, files[SOURCE_FILE] + files[TARGET_FILE])
        numbering, self.model, self._side = self.numbering, files[side], side
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=self.model)
        is_own_source = side == SOURCE_FILE and numbering.source_pieces
        self.pieces = numbering.source_pieces if is_own_source else numbering.pieces
        self.size, self.input_layer = len(self.pieces), InputLayer(len(numbering.source_pieces))
        self._ids = {piece: token for token, piece in enumerate(self.pieces)}
        if is_own_source:
            special = (numbering.pieces[token] for token in (self.end_id, self.unknown_id))
            self.end_id, self.unknown_id = map(self._ids.__getitem__, special)
            self.pad_id = self._ids.get(numbering.pieces[self.pad_id], self.end_id)
        # Decoding may generate the unknown token, as the model has learned to continue after it.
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
        """The ids of tokens with no visible text. The unknown token is left out: it hides text."""
        return [token for token in super().blank_ids if token != self.unknown_id]

    def task_prefix(self, source_lang: str, target_lang: str) -> list[int]:
        if self.numbering.template:
            return super().task_prefix(source_lang, target_lang)
        if tags := self.numbering.tags:
            tag = self._choose_tag(target_lang)
            # MADLAD's language tag is encoded as text, whereas Marian's is a single token.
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
        """Return the special tokens for two languages, and allow outputs twice the source's length.

        The limit is raised because T5 needs 50% more tokens for French than for English.
        """
        return super().framing(source_lang, target_lang)._replace(min_limit_per_source_token=2)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        # Splitting leaves plain text at the even indices, and added tokens at the odd ones.
        split = [self._added_pattern.split(normalize(text)) for text in require_list(texts)]
        plain = [part for parts in split for part in parts[::2]]
        subwords = iter(encode_each(self._processor, plain, out_type=str))
        encoded = []
        for parts in split:
            cut = ([part] if place % 2 else next(subwords) for place, part in enumerate(parts))
            ids = [self._ids.get(piece, self.unknown_id) for piece in chain.from_iterable(cut)]
            encoded.append([*ids, self.end_id])
        return encoded

    def decode(self, ids: Sequence[int]) -> str:
        pieces = [self.pieces[token] for token in as_integers(ids) if token not in self._silent]
        # SentencePiece leaves `WORD_MARK` in a piece that only the other side's model has, so any
        # remaining marks are turned into spaces.
        text = self._processor.decode_pieces(pieces) if pieces else ""
        return normalize(text.replace(WORD_MARK, " "))

    def with_characters(self, source: Iterable[str], target: Iterable[str]) -> "ImportedTokenizer":
        """Return this tokenizer with a new token for each character that it loses or rewrites.

        New tokens take any spare rows of the embeddings first. No other token changes its id.
        """
        lacking = [
            sorted(character for character in characters if not side.keeps(character))
            for side, characters in ((self.source, source), (self, target))
            if isinstance(side, ImportedTokenizer)
        ]
        if not any(lacking):
            return self
        if self.source is self:
            lacking = [sorted({*lacking[0], *lacking[1]})] * 2
        if self.numbering.source_pieces:
            changes = {"source_pieces": _add_pieces(self.source.pieces, lacking[0])}
            changes["pieces"] = _add_pieces(self.pieces, lacking[1])
        else:
            changes = {"pieces": _add_pieces(self.pieces, [*lacking[0], *lacking[1]])}
        models = []
        for name, characters in zip((SOURCE_FILE, TARGET_FILE), lacking, strict=True):
            model = parse_model(self.files[name])
            normalizer = sentencepiece.SentencePieceProcessor(model_proto=self.files[name])
            entries = {entry.piece: entry for entry in model.pieces}
            lowest = min(entry.score for entry in model.pieces)
            for character in characters:
                entry = entries.get(character) or model.pieces.add(piece=character, score=lowest)
                if normalizer.normalize(character).lstrip(WORD_MARK) != character:
                    entry.type = entry.USER_DEFINED  # Normalization leaves such a piece alone.
            models.append(model.SerializeToString())
        return self.of(models[0], models[1], self.numbering.model_copy(update=changes))

    def with_subwords(self, subwords: Sequence[str]) -> "ImportedTokenizer":
        """Return this tokenizer with further `subwords` for both sides. No id changes."""
        model = add_subwords(self.model, subwords)
        pieces = _add_pieces(self.pieces, subwords)
        return self.of(model, model, self.numbering.model_copy(update={"pieces": pieces}))

    def with_tag(self, language: str, piece: str) -> "ImportedTokenizer":
        """Return this tokenizer with the token `piece` for one more language."""
        numbering, pieces = self.numbering, _add_pieces(self.pieces, [piece])
        token = pieces.index(piece)
        return self.with_numbering(
            pieces=pieces,
            tags=numbering.tags | {language: token},
            unwritten=[*numbering.unwritten, token],
            suppressed=[*numbering.suppressed, token],
        )

    def keeps(self, character: str) -> bool:
        """Whether a character is unchanged by encoding and then decoding."""
        return self.decode(self.encode([character])[0]) == character

    def _tokens_of(self, prefix: str) -> list[int]:
        return self.source.encode([prefix])[0][:-1]

    @cached_property
    def _added_pattern(self) -> re.Pattern[str]:
        """A pattern that matches the longest added token at any position."""
        patterns = []
        for token in sorted(self.numbering.added, key=lambda token: -len(self.pieces[token])):
            text = re.escape(self.pieces[token])
            patterns.append(
                rf"(?<!\w){text}(?!\w)" if token in self.numbering.whole_words else text
            )
        return re.compile(f"({'|'.join(filter(None, patterns)) or '(?!)'})")


def _add_pieces(pieces: Sequence[str], characters: Iterable[str]) -> list[str]:
    """Return the vocabulary `pieces` with any new `characters` added, in empty slots first."""
    rows = list(pieces)
    spare = (row for row, piece in enumerate(pieces) if not piece)
    for character in sorted(set(characters).difference(pieces)):
        row = next(spare, len(rows))
        rows[row : row + 1] = [character]
    return rows


class ByteLevelTokenizer(NumberedTokenizer):
    """The byte-level BPE tokenizer of BART and Whisper, which wraps the `tokenizers` library."""

    spells_anything = True

    def __init__(self, files: Mapping[str, bytes]) -> None:
        import tokenizers  # Imported late, as only these models need it.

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
        """The token strings in SentencePiece's notation, which `starts_word` and others expect."""
        return list(map(_as_sentencepiece, self.numbering.pieces))

    def framing(self, source_lang: str, target_lang: str) -> Framing:
        return super().framing(source_lang, target_lang)._replace(no_speech_id=self._no_speech_id)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        texts = require_list(texts)
        if self.numbering.leading_space:
            texts = [text and f" {text}" for text in map(normalize, texts)]
        # `tokenizers` refuses the lone surrogates that stand for undecodable bytes.
        valid = [text.encode(errors="replace").decode() for text in texts]
        encoded = self._library.encode_batch_fast(valid, add_special_tokens=False)
        return [[*each.ids, self.end_id] for each in encoded]

    def decode(self, ids: Sequence[int]) -> str:
        return normalize(
            self._library.decode([token for token in as_integers(ids) if token not in self._silent])
        )


def _as_sentencepiece(piece: str) -> str:
    content = piece.translate(_AS_LATIN_1).encode("latin-1", errors="replace")
    if content and not (content := content.lstrip(_CONTINUING)):
        # The token has only UTF-8 continuation bytes. This spelling makes `starts_character` False.
        return "<0x80>"
    return content.decode(errors="replace").replace(" ", WORD_MARK)


def trim_vocabulary(
    tokenizer: Tokenizer, pairs: Iterable[Pair], needed: Iterable[int]
) -> ImportedTokenizer:
    """Return a tokenizer with only the subwords in `pairs`, the `needed` ids and special tokens.

    The new tokenizer splits those pairs as the old one did. Every single character stays, so other
    text is split into shorter subwords and loses nothing.
    """
    if not isinstance(tokenizer, ImportedTokenizer) or tokenizer.numbering.source_pieces:
        raise UserError(
            "train.trim_vocabulary needs an imported model with one SentencePiece vocabulary, such "
            "as NLLB, M2M-100, mBART or mT5."
        )
    numbering, used, remaining = tokenizer.numbering, set(needed), iter(pairs)
    while block := list(islice(remaining, _PAIRS_AT_ONCE)):
        sources, targets = zip(*block, strict=True)
        used.update(*tokenizer.source.encode(sources), *tokenizer.encode(targets))
    models = [parse_model(tokenizer.files[name]) for name in (SOURCE_FILE, TARGET_FILE)]
    kept = {tokenizer.pieces[token] for token in used}
    if any(model.trainer_spec.model_type == model.trainer_spec.BPE for model in models):
        # BPE builds a piece by merging its substrings, so those must stay too.
        kept |= {part for piece in kept for part in _substrings(piece)}
    entries = [entry for model in models for entry in model.pieces]
    removable = {x.piece for x in entries if x.type == x.NORMAL and len(x.piece) > 1} - kept
    for model in models:
        left = [entry for entry in model.pieces if entry.piece not in removable]
        model.CopyFrom(
            type(model)(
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


def _substrings(piece: str) -> Iterable[str]:
    return (piece[start:end] for end in range(2, len(piece) + 1) for start in range(end - 1))
