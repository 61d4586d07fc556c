"""`data`: the corpora, and how they become tokens."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, get_args

from pydantic import Discriminator, Field, PositiveInt, Tag

from t2t.config.base import BaseConfig, Name
from t2t.config.media import MediaConfig, Medium
from t2t.config.roles import Role

SPLITS = ("train", "valid", "test")
SMALLEST_VOCABULARY = 300
LONGEST_INPUT = 30_000  # Tokens.
HELD_OUT = "held-out"

Rule = Literal["length", "copy", "language", "ratio", "duplicate", "overlap"]
RULES: tuple[Rule, ...] = get_args(Rule)
Holds = Literal["text", "trees"] | Medium
Weight = Annotated[float, Field(ge=0.001, le=10_000)]
Language = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]


class FilePair(BaseConfig):
    source: Name
    target: Name
    weight: Weight = 1
    encoding: Name | None = None


class Files(BaseConfig):
    path: Name
    weight: Weight = 1
    encoding: Name | None = None
    columns: tuple[Name, Name] | None = None
    delimiter: Annotated[str, Field(pattern=r'^[^"\r\n ]$')] | None = None


def _form(corpus: object) -> str:
    if isinstance(corpus, list | tuple):
        return "<list>"
    if isinstance(corpus, Files) or (isinstance(corpus, Mapping) and "path" in corpus):
        return "<files>"
    return "<pair>" if isinstance(corpus, Mapping | FilePair) else "<name>"


_Named = Annotated[Name, Tag("<name>")]
_Paired = Annotated[FilePair, Tag("<pair>")]
_Files = Annotated[Files, Tag("<files>")]
_Part = Annotated[_Named | _Paired | _Files, Discriminator(_form)]
_Parts = Annotated[tuple[_Part, ...], Field(min_length=1), Tag("<list>")]
Corpus = Annotated[_Named | _Paired | _Files | _Parts, Discriminator(_form)]


def held_out(corpus: Corpus | None) -> int | None:
    """The number of pairs that a corpus named `held-out:N` asks for.

    It is 0 for a plain `held-out`, whose size is chosen automatically, and None for other corpora.
    """
    match = (
        re.fullmatch(rf"{HELD_OUT}(?::([1-9]\d{{0,8}}))?", corpus)
        if isinstance(corpus, str)
        else None
    )
    return int(match[1] or 0) if match else None


class DataConfig(BaseConfig):
    has_labels: ClassVar[bool] = False
    has_trees: ClassVar[bool] = False
    _task: str = "translation"
    _media: MediaConfig | None = None
    source_lang: Language
    """The language to translate from: a file ending, a column, or a key of a TFDS data set.
    In other tasks it names the column of inputs, by default `text` or, for media, `file`."""
    target_lang: Language
    """The language to translate into. It also picks BLEU's tokeniser. In other tasks it names
    the column of answers, by default `label` or `text`."""
    train: Annotated[Corpus, Role.CONTENT]
    """The training corpus."""
    valid: Annotated[Corpus | None, Role.CONTENT] = None
    """The corpus that is scored during training. `held-out` takes it out of `train`."""
    test: Annotated[Corpus | None, Role.CONTENT] = None
    """The corpus that is scored when training ends, and by `t2t eval`. It may be `held-out`."""
    clean: tuple[Rule, ...] = ()
    """The rules by which training drops pairs: any of `length`, `copy`, `language`, `ratio`,
    `duplicate` and `overlap`. Pairs with an empty side always go."""
    check_languages: Annotated[bool, Role.CONTENT] = True
    """Refuse a corpus whose text is in other languages, and let the text say which column is which
    where nothing names them. Set it to `false` if the identifier mistakes your language."""
    vocabulary: Literal["subwords", "words"] = "subwords"
    """Byte-pair `subwords`, or the most frequent whole `words`, with one token for all others."""
    vocab_size: Annotated[int, Field(ge=SMALLEST_VOCABULARY)] = 37_000
    """Tokens shared by both languages; subwords include 256 bytes. Shrinks for a small corpus."""
    vocab_sample: PositiveInt = 500_000
    """The vocabulary is learned from at most this many pairs, drawn from the whole corpus."""
    max_length: Annotated[int, Field(ge=2, le=LONGEST_INPUT)] = 256
    """Training drops pairs with a side of more tokens than this, the end token included.
    A media file of more positions is an error."""
    max_input_length: Annotated[
        Annotated[int, Field(ge=2, le=LONGEST_INPUT)] | None, Role.ADJUSTABLE
    ] = None
    """The trained model takes up to this many tokens of text at once. `null` is `max_length`, or
    with `train.init` that model's limit, if it is higher."""
    max_length_ratio: Annotated[float, Field(ge=1)] | None = None
    """Training drops pairs with one side more than this many times as long as the other."""

    @property
    def task(self) -> str:
        """The config's key of that name."""
        return self._task

    @property
    def languages(self) -> tuple[str, str]:
        return self.source_lang, self.target_lang

    @property
    def input_limit(self) -> int:
        return self.max_length if self._media else self.max_input_length or self.max_length

    @property
    def media(self) -> MediaConfig | None:
        """The config's `media` section, if the sources are files."""
        return self._media

    @property
    def holds(self) -> Holds:
        return "trees" if self.has_trees else (self._media and self._media.kind) or "text"

    @property
    def is_parallel(self) -> bool:
        """Whether both sides are text."""
        return self.holds == "text" and not self.has_labels

    @property
    def text_sides(self) -> tuple[int, ...]:
        """The sides that the vocabulary spells: 0 is the source, and 1 the target."""
        is_text = not self.media, not self.has_labels and not self.has_trees
        return tuple(side for side in (0, 1) if is_text[side])


class _LabelledData(DataConfig):
    has_labels: ClassVar[bool] = True
    source_lang: Language = "text"
    target_lang: Language = "label"


class _Treebanks(DataConfig):
    has_trees: ClassVar[bool] = True
    source_lang: Language = "words"
    target_lang: Language = "tree"


class _Media(DataConfig):
    source_lang: Language = "file"
    target_lang: Language = "text"


class _LabelledMedia(_LabelledData):
    source_lang: Language = "file"


def data_for(task: str | None, media: MediaConfig, settings: Any) -> DataConfig:
    """Validate the `data` section for a task.

    Outside translation, the two languages only name the sides, and so have defaults.
    """
    kind: type[DataConfig] = _Media if media.kind else DataConfig
    if task == "parsing":
        kind = _Treebanks
    elif task == "classification":
        kind = _LabelledMedia if media.kind else _LabelledData
    elif task in ("transcription", "captioning"):
        kind = _Media
    data = kind.model_validate(dict(settings) if isinstance(settings, DataConfig) else settings)
    data._task = task or "translation"
    data._media = media if media.kind else None
    return data
