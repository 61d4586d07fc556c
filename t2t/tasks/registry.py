"""The list of tasks, and how to find the task, the spec or the tokenizer of a config or a model."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from t2t.config import Config, DataConfig, MediaConfig
from t2t.config.spec import ModelSpec
from t2t.data.tokenizers.imported import (
    BYTE_LEVEL_FILE,
    IMPORTED_FILES,
    NUMBERING_FILE,
    ByteLevelTokenizer,
    ImportedTokenizer,
)
from t2t.data.tokenizers.protocol import Tokenizer, TokenizerPair
from t2t.data.tokenizers.subword import SUBWORDS_FILE, SentencePieceTokenizer
from t2t.data.tokenizers.words import WORDS_FILE, Words
from t2t.tasks import classification, media_files, parsing
from t2t.tasks.classification import Classification
from t2t.tasks.media import Captioning, MediaClassification, MediaTask, Transcription
from t2t.tasks.parsing import Parsing
from t2t.tasks.task import Task
from t2t.tasks.text_to_text import TextToText
from t2t.tasks.translation import Translation

TASKS: tuple[type[Task], ...] = (
    Translation,
    TextToText,
    Classification,
    MediaClassification,
    Parsing,
    Transcription,
    Captioning,
)
# The tokenizer files that tasks add. Each maps to a function that takes the file's content and an
# inner tokenizer, and wraps that tokenizer. The outermost wrapper is listed first.
_EXTENSIONS: dict[str, Callable[[bytes, Tokenizer], Tokenizer]] = {
    classification.LABELS_FILE: classification.load_tokenizer,
    media_files.FEATURES_FILE: media_files.load_tokenizer,
    parsing.BRACKETS_FILE: parsing.load_tokenizer,
}
TOKENIZER_FILES = SUBWORDS_FILE, *IMPORTED_FILES, BYTE_LEVEL_FILE, WORDS_FILE, *_EXTENSIONS


def task_of(data: DataConfig) -> type[Task]:
    """Return the class of the task that a config with this `data` section trains."""
    return _find(data.task, reads_media=data.media is not None)


def task_named(name: str, tokenizer: Tokenizer) -> type[Task]:
    """Return the task class called `name`. `tokenizer` says whether the sources are media files."""
    return _find(name, reads_media=tokenizer.input_layer.media is not None)


def spec_of(config: Config, tokenizer: Tokenizer | None = None) -> ModelSpec:
    """The `ModelSpec` of the model that a config trains.

    Without `tokenizer`, the sizes that depend on the corpus, such as the vocabulary's, are
    estimates.
    """
    if tokenizer is None:
        return task_of(config.data).assumed_spec(config)
    return fitted_to(ModelSpec.of(config), tokenizer)


def fitted_to(model_spec: ModelSpec, tokenizer: Tokenizer) -> ModelSpec:
    """Return `model_spec` with the vocabulary and the input and output layers of `tokenizer`."""
    return replace(
        model_spec,
        vocab_size=tokenizer.size,
        start_id=tokenizer.start_id,
        input_only_id=tokenizer.input_only_id,
        input_layer=tokenizer.input_layer,
        output_layer=tokenizer.output_layer,
    )


def load_tokenizer(files: Mapping[str, bytes]) -> Tokenizer:
    """Rebuild a stored tokenizer from `files`, which maps each file's name to its content."""
    for name, extend in _EXTENSIONS.items():
        if name in files:
            others = {other: file for other, file in files.items() if other != name}
            return extend(files[name], load_tokenizer(others))
    if WORDS_FILE in files:
        return Words(files[WORDS_FILE])
    if BYTE_LEVEL_FILE in files:
        return ByteLevelTokenizer(files)
    if NUMBERING_FILE in files:
        return ImportedTokenizer(files)
    return SentencePieceTokenizer(files[SUBWORDS_FILE])


def transcription_of(media: MediaConfig, text: Tokenizer) -> Task:
    """Build the task of an imported speech recognizer, whose targets use the tokenizer `text`."""
    tokenizer = TokenizerPair(media_files.Features.of(media, media.window), text)
    return Transcription(tokenizer, "file", "text", media.window)


def _find(name: str, reads_media: bool) -> type[Task]:
    # Two tasks are called "classification": one for text and one for media.
    named = [task for task in TASKS if task.name == name]
    return next((task for task in named if issubclass(task, MediaTask) == reads_media), named[0])
