"""What the tokenizers of imported models share: a list that numbers the tokens, and their roles."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

from t2t.config import BaseConfig
from t2t.data.tokenizers.protocol import DETECTED, Framing, Tokenizer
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
