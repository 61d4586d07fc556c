"""The tasks from a recording, an image or a video to text or a label. A line is a file's path."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from t2t.config import Config, DataConfig, MediaConfig, Role, role_of
from t2t.config.spec import InputLayer, ModelSpec
from t2t.data.formats import CorpusFormat
from t2t.data.sides import Source
from t2t.data.text import Pair, validate_sentences
from t2t.data.tokenizers.protocol import DETECTED, Tokenizer, TokenizerPair
from t2t.errors import UserError, needs_extra
from t2t.runtime.console import warn
from t2t.tasks.classification import Classification
from t2t.tasks.media_files import Features, MediaFormat, locating_bad_files
from t2t.tasks.task import Task
from t2t.text import languages, sentences

if TYPE_CHECKING:
    from t2t.metrics import Scores

# The vocabulary's size if neither the sources nor the targets are text: only special tokens.
_SPECIAL_TOKENS = 3


@dataclass(frozen=True)
class ErrorRates:
    """The word and character error rates of transcripts, in percent, with no normalization."""

    wer: float
    cer: float
    lines: int

    def rows(self) -> list[tuple[str, float, str]]:
        """Return a (name, value, note) row for each line of scores that `t2t eval` prints."""
        return [("WER", self.wer, ""), ("CER", self.cer, "")]


class MediaTask(Task):
    """The base of the tasks whose sources are media files."""

    extras = ("media",)
    files_at_once: ClassVar[int] = 256
    """The most media files whose features are held in memory at one time."""

    @classmethod
    def format_of(cls, data: DataConfig) -> CorpusFormat:
        assert data.media
        return MediaFormat(data.media, data.max_length)

    @property
    def corpus_format(self) -> CorpusFormat:
        return MediaFormat(self.media, self.max_length)

    @classmethod
    def extend_tokenizer(
        cls, tokenizer: Tokenizer, data: DataConfig, pairs: Callable[[], Iterable[Pair]], where: str
    ) -> Tokenizer:
        assert data.media
        with_features = TokenizerPair(Features.of(data.media, data.max_length), tokenizer.sides[1])
        return super().extend_tokenizer(
            _with_configured_language(with_features, data.media), data, pairs, where
        )

    @classmethod
    def assumed_spec(cls, config: Config) -> ModelSpec:
        return replace(
            super().assumed_spec(config),
            vocab_size=config.data.vocab_size if config.data.text_sides else _SPECIAL_TOKENS,
            input_layer=InputLayer(media=config.media),
        )

    @property
    def media(self) -> MediaConfig:
        assert self.tokenizer.input_layer.media
        return self.tokenizer.input_layer.media

    @property
    def config_keys(self) -> dict[str, Any]:
        return super().config_keys | {"media": self.media.model_dump()}

    def check_fine_tuning(self, config: Config, model: object) -> None:
        super().check_fine_tuning(config, model)
        clashes = [
            f"  media.{key} is {value} there, and {getattr(config.media, key)} here"
            for key, value in self.media
            if value != getattr(config.media, key) and role_of(f"media.{key}") == Role.STRUCTURE
        ]
        if clashes:
            raise UserError("\n".join([f"Fine-tuning reads files as {model} does:", *clashes]))

    def normalize(self, line: str) -> str:
        return line.strip()

    @property
    def input_name(self) -> str:
        return "paths"

    def check_lines(self, lines: Iterable[str], name: str) -> list[str]:
        return validate_sentences(lines, name, str, are_paths=True)

    def split_batch(self, lines: list[str]) -> Iterable[list[str]]:
        size = self.files_at_once
        return (lines[start : start + size] for start in range(0, len(lines), size))


class MediaClassification(MediaTask, Classification):
    def encode(
        self, lines: Sequence[str], split: bool = False, first: int = 1
    ) -> Sequence[Sequence[Source]]:
        with locating_bad_files(None, range(first, first + len(lines)), lines):
            return [self.tokenizer.source.encode([path]) if path else [] for path in lines]


class MediaToText(MediaTask):
    """A task from media to text. Whisper reads a long recording in windows, and joins the texts."""

    def encode(
        self, lines: Sequence[str], split: bool = False, first: int = 1
    ) -> list[list[np.ndarray]]:
        reader = self.tokenizer.source
        assert isinstance(reader, Features)
        with locating_bad_files(None, range(first, first + len(lines)), lines):
            return list(map(reader.windows, lines))

    def render(self, line: str, outputs: Sequence[list[int]]) -> str:
        if line and self.media.has_windows and not any(outputs):
            warn(f"{line} {'has no speech' if outputs else 'is silent'}, so its line is empty.")
        return sentences.join(self.tokenizer.decode(tokens) for tokens in outputs if tokens)


class Transcription(MediaToText):
    name, output_name, metric, lower_is_better = "transcription", "transcript", "WER", True
    score_names = {"wer": "WER", "cer": "CER"}
    files_at_once = 64

    def with_languages(
        self, source_lang: str | None, target_lang: str | None, model: object
    ) -> Self:
        """Return this task with `source_lang` as the spoken language, or else auto-detection."""
        names = self.source_lang, self.target_lang, "", None
        asked = [language for language in (source_lang, target_lang) if language not in names]
        if not asked or not self.media.has_windows:
            return self
        if source_lang in names or len(set(map(languages.code, filter(None, asked)))) > 1:
            raise UserError(
                f"{model} transcribes, and does not translate.\n"
                "Name only the spoken language: --from, or in Python source_lang=."
            )
        return replace(self, tokenizer=_with_spoken_language(self.tokenizer, asked[0] or ""))

    def score(
        self, outputs: Sequence[str], references: Sequence[str], tokenize: str | None
    ) -> ErrorRates:
        return score_transcripts(outputs, references)


class Captioning(MediaToText):
    name, output_name, metric = "captioning", "caption", "BLEU"

    def score(
        self, outputs: Sequence[str], references: Sequence[str], tokenize: str | None
    ) -> "Scores":
        from t2t.metrics import score

        return score(outputs, references, tokenize=tokenize)


def _with_configured_language(tokenizer: Tokenizer, media: MediaConfig) -> Tokenizer:
    """Return `tokenizer` set to `media.language`, which a multilingual Whisper needs to train."""
    if media.language and media.has_windows:
        tokenizer = _with_spoken_language(tokenizer, media.language)
    if DETECTED in tokenizer.framing("", "").opening:
        raise UserError("This Whisper knows many languages. Name the spoken one in media.language.")
    return tokenizer


def _with_spoken_language(tokenizer: Tokenizer, language: str) -> Tokenizer:
    if not tokenizer.languages and languages.code(language) != "en":
        raise UserError(f"This Whisper knows only English, and not {language}.")
    return tokenizer.in_language(language)


def score_transcripts(outputs: Sequence[str], references: Sequence[str]) -> ErrorRates:
    with needs_extra("media", "The word error rate"):
        import jiwer

    both = list(references), list(outputs)
    return ErrorRates(100 * jiwer.wer(*both), 100 * jiwer.cer(*both), len(references))
