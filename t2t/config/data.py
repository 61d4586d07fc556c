"""A config's `data` section: how it names its corpora, and how their text becomes tokens."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self, get_args

from pydantic import BeforeValidator, Discriminator, Field, PositiveInt, Tag, model_validator

from t2t.config.sections import LONGEST_INPUT, BaseConfig, MediaConfig, Medium, Name, Role
from t2t.errors import UserError

SPLITS = ("train", "valid", "test")
SMALLEST_VOCABULARY = 300
HELD_OUT = "held-out"
PREFIXES = "tfds:", "wmt14:"  # These begin the names of corpora in TensorFlow Datasets (TFDS).
_WMT14_SHORT_NAMES = {
    "train": "wmt14:train",
    "validation": "wmt14:newstest2013",
    "test": "wmt14:newstest2014",
}

Rule = Literal["missing", "mojibake", "length", "copy", "language", "ratio", "duplicate", "overlap"]
RULES: tuple[Rule, ...] = get_args(Rule)
Holds = Literal["text", "trees"] | Medium
Weight = Annotated[float, Field(ge=0.001, le=10_000)]
Language = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]


class FilePair(BaseConfig):
    """A corpus as two files, whose lines translate each other."""

    source: Name
    target: Name
    weight: Weight = 1
    encoding: Name | None = None


class Files(BaseConfig):
    """A corpus as a file, folder, glob or prefix, with options for reading it."""

    path: Name
    weight: Weight = 1
    encoding: Name | None = None
    columns: tuple[Name, Name] | None = None
    delimiter: Annotated[str, Field(pattern=r'^[^"\r\n ]$')] | None = None


def _tag_of_corpus(corpus: object) -> str:
    """Return the tag of the form that `corpus` has, so pydantic reports only that form's errors."""
    if isinstance(corpus, list | tuple):
        return "<list>"
    if isinstance(corpus, Files) or (isinstance(corpus, Mapping) and "path" in corpus):
        return "<files>"
    return "<pair>" if isinstance(corpus, Mapping | FilePair) else "<name>"


_Named = Annotated[Name, Tag("<name>")]
_Paired = Annotated[FilePair, Tag("<pair>")]
_Files = Annotated[Files, Tag("<files>")]
_Part = Annotated[_Named | _Paired | _Files, Discriminator(_tag_of_corpus)]
_Parts = Annotated[tuple[_Part, ...], Field(min_length=1), Tag("<list>")]
Corpus = Annotated[_Named | _Paired | _Files | _Parts, Discriminator(_tag_of_corpus)]


def has_named_sets(value: object) -> bool:
    """Return whether `value`, from `data.valid` or `data.test`, maps set names to corpora."""
    keys = {*FilePair.model_fields, *Files.model_fields}
    return isinstance(value, Mapping) and not keys & value.keys()


_SetName = Annotated[str, Field(pattern=r"^\w[\w-]*$")]
ScoredCorpora = Annotated[
    Annotated[Corpus, Tag("<corpus>")]
    | Annotated[dict[_SetName, Corpus], Field(min_length=1), Tag("<sets>")],
    Discriminator(lambda value: "<sets>" if has_named_sets(value) else "<corpus>"),
]


class ScoredSet(NamedTuple):
    """A validation or test corpus in one translation direction, which gets a score of its own."""

    split: str
    name: str
    """The set's name, if its split has several sets, or else empty."""
    corpus: Corpus
    languages: tuple[str, str]
    is_one_of_directions: bool = False

    @property
    def label(self) -> str:
        """The name of this set within its split: "news", "en-de", "news.en-de", or "" if alone."""
        direction = "-".join(self.languages) if self.is_one_of_directions else ""
        return ".".join(filter(None, [self.name, direction]))

    @property
    def key(self) -> str:
        """The set's name in a run folder, such as "valid" or "test.en-de"."""
        return ".".join(filter(None, [self.split, self.label]))


def held_out(corpus: Corpus | None) -> int | None:
    """Return N for a corpus named `held-out:N`: the number of training pairs to hold out.

    Returns 0 for a plain `held-out`, whose size is chosen automatically, and None for other
    corpora.
    """
    match = (
        re.fullmatch(rf"{HELD_OUT}(?::([1-9]\d{{0,8}}))?", corpus)
        if isinstance(corpus, str)
        else None
    )
    return int(match[1] or 0) if match else None


def _as_list(names: object) -> object:
    return [names] if isinstance(names, str) else names or ()


class DataConfig(BaseConfig):
    has_labels: ClassVar[bool] = False
    has_trees: ClassVar[bool] = False
    _task: str = "translation"
    _media: MediaConfig | None = None
    source_lang: Language
    """The language to translate from: a file ending, a column, or a key of a TFDS data set.
    In other tasks it names the column of inputs, by default `text` or, for media, `file`."""
    target_lang: Language
    """The language to translate into. It also picks BLEU's tokenizer. In other tasks it names
    the column of answers, by default `label` or `text`."""
    directions: tuple[tuple[Language, Language], ...] = ()
    """The source and target language of each direction of a multilingual model, such as
    `[[en, de], [de, en]]`. `source_lang` and `target_lang` are then by default the first."""
    temperature: Annotated[float, Field(ge=1, le=100)] = 5.0
    """A translation direction with n pairs is sampled in proportion to n^(1 / temperature). At 1
    each pair is seen once an epoch, and higher values repeat the pairs of the smaller
    directions."""
    train: Annotated[Corpus, Role.CONTENT]
    """The training corpus."""
    valid: Annotated[ScoredCorpora | None, Role.CONTENT] = None
    """The corpus that is scored during training. `held-out` takes it out of `train`. Named sets,
    as in `{news: A, legal: B}`, each get a score, and the first decides the best checkpoint."""
    test: Annotated[ScoredCorpora | None, Role.CONTENT] = None
    """The corpus that is scored when training ends, and by `t2t eval`. It may be `held-out`, or
    named sets."""
    back_translate: Annotated[tuple[Name, ...], BeforeValidator(_as_list), Role.CONTENT] = ()
    """Files of plain text in the target language. Their translations into the source language
    make further training pairs."""
    back_translator: Annotated[Name | None, Role.CONTENT] = None
    """The model that translates `back_translate`. With `null`, `t2t train` trains one first."""
    clean: tuple[Rule, ...] = ()
    """The rules by which training drops pairs: any of `missing`, `mojibake`, `length`, `copy`,
    `language`, `ratio`, `duplicate` and `overlap`. Pairs with an empty side always go."""
    check_languages: Annotated[bool, Role.CONTENT] = True
    """Refuse a corpus whose text is in other languages than those that are named. Set it to `false`
    if the language identifier mistakes your language."""
    vocabulary: Literal["subwords", "unigram", "words"] = "subwords"
    """The kind of vocabulary: byte-pair `subwords`, the subwords of a `unigram` language model, or
    the most frequent whole `words`, with one token for all other words."""
    tokenizer: Name | None = None
    """A SentencePiece file or a model whose vocabulary is used instead of learning a new one."""
    vocab_size: Annotated[int, Field(ge=SMALLEST_VOCABULARY)] = 37_000
    """The size of the vocabulary, which both languages share. Subwords include the 256 bytes. A
    small corpus may give fewer."""
    vocab_sample: PositiveInt = 500_000
    """The vocabulary is learned from at most this many pairs, drawn from the whole corpus."""
    max_length: Annotated[int, Field(ge=2, le=LONGEST_INPUT)] = 256
    """Training drops pairs whose source or target has more tokens than this, counting the end
    token. A media file with more positions than this is an error."""
    max_input_length: Annotated[
        Annotated[int, Field(ge=2, le=LONGEST_INPUT)] | None, Role.ADJUSTABLE
    ] = None
    """The most tokens of text that the trained model takes at once. `null` means `max_length`, or
    the limit of the model in `train.init` if that is higher."""
    max_length_ratio: Annotated[float, Field(ge=1)] | None = None
    """Training drops pairs with one side more than this many times as long as the other."""

    @model_validator(mode="before")
    @classmethod
    def _default_direction(cls, settings: Any) -> Any:
        match settings:
            case {"directions": [[source, target], *_]}:
                first = {"source_lang": source, "target_lang": target}
                return settings | {key: settings.get(key) or first[key] for key in first}
        return settings

    @model_validator(mode="after")
    def _check_sets_and_directions(self) -> Self:
        if self.directions and self.languages not in self.directions:
            raise ValueError(
                f"data.source_lang and data.target_lang are {' and '.join(self.languages)}, which "
                "is not among data.directions. Set both to null, or to one of the directions"
            )
        for source, target in self.directions:
            if source == target or self.directions.count((source, target)) > 1:
                fault = "needs two languages" if source == target else "is given twice"
                raise ValueError(f"In data.directions, [{source}, {target}] {fault}")
        if self.back_translate and self.directions:
            raise ValueError("data.back_translate needs one direction, and not data.directions")
        if self.back_translator and not self.back_translate:
            raise ValueError("data.back_translator needs text to translate: data.back_translate")
        if self.directions and self.vocabulary == "words":
            raise ValueError("data.directions needs subwords, and not data.vocabulary=words")
        for split in SPLITS[1:]:
            if sum(held_out(corpus) is not None for corpus in self.corpora(split).values()) > 1:
                raise ValueError(f"Only one of the sets of data.{split} can be held out")
        return self

    def corpora(self, split: str) -> dict[str, Corpus]:
        """Return the corpora of `split` by name. A single, unnamed corpus has the name ""."""
        given = getattr(self, split)
        return given if isinstance(given, dict) else {"": given} if given else {}

    def scored_sets(self, *splits: str) -> dict[str, ScoredSet]:
        """Return each `ScoredSet` of `splits` (by default valid and test) under its `key`.

        A corpus is listed once for every translation direction, even one that its files lack. The
        direction from `source_lang` to `target_lang` comes first.
        """
        directions = dict.fromkeys([self.languages, *self.directions])
        sets = (
            ScoredSet(split, name, corpus, languages, bool(self.directions))
            for split in splits or SPLITS[1:]
            for name, corpus in self.corpora(split).items()
            for languages in directions
        )
        return {each.key: each for each in sets}

    @property
    def language_pairs(self) -> list[tuple[str, str]]:
        """The translation directions, without any that is the reverse of an earlier one."""
        directions = self.directions or (self.languages,)
        return [pair for n, pair in enumerate(directions) if pair[::-1] not in directions[:n]]

    @property
    def side_names(self) -> tuple[str, str]:
        """The names that messages use for the source and the target side of the training pairs."""
        return ("source", "target") if self.directions else self.languages

    def in_direction(self, languages: tuple[str, str]) -> Self:
        """Return a copy of this section that translates only in the direction `languages`."""
        update = {"source_lang": languages[0], "target_lang": languages[1], "directions": ()}
        return self.model_copy(update=update)

    @property
    def task(self) -> str:
        """The config's `task`, which decides how this section's corpora are read."""
        return self._task

    @property
    def languages(self) -> tuple[str, str]:
        return self.source_lang, self.target_lang

    @property
    def input_limit(self) -> int:
        """The longest input that the trained model takes, in tokens or in media feature vectors."""
        return self.max_length if self._media else self.max_input_length or self.max_length

    @property
    def media(self) -> MediaConfig | None:
        """The config's `media` section if the sources are audio, images or video, or else None."""
        return self._media

    @property
    def holds(self) -> Holds:
        """The kind of data in the corpus, apart from labels: text, trees, audio, image or video."""
        return "trees" if self.has_trees else (self._media and self._media.kind) or "text"

    @property
    def is_parallel(self) -> bool:
        """Whether both the sources and the targets are text, and not labels, trees or media."""
        return self.holds == "text" and not self.has_labels

    @property
    def sides_are_alike(self) -> bool:
        """Whether sources and targets are about equally long, so a batch pads both to one width."""
        return self.task == "translation"

    @property
    def text_sides(self) -> tuple[int, ...]:
        """The sides whose text the vocabulary is learned from: 0 is the source, 1 the target."""
        is_text = not self.media, not self.has_labels and not self.has_trees
        return tuple(side for side in (0, 1) if is_text[side])


class _LabeledData(DataConfig):
    has_labels: ClassVar[bool] = True
    source_lang: Language = "text"
    target_lang: Language = "label"


class _Texts(DataConfig):
    source_lang: Language = "source"
    target_lang: Language = "target"


class _Treebanks(DataConfig):
    has_trees: ClassVar[bool] = True
    source_lang: Language = "words"
    target_lang: Language = "tree"


class _Media(DataConfig):
    source_lang: Language = "file"
    target_lang: Language = "text"


class _LabeledMedia(_LabeledData):
    source_lang: Language = "file"


def data_for(task: str | None, media: MediaConfig, settings: Any) -> DataConfig:
    """Validate `settings` as the `data` section of a config for `task`, and return the section.

    Outside translation, `source_lang` and `target_lang` only name columns, and so have defaults.
    """
    kind: type[DataConfig] = _Media if media.kind else DataConfig
    if task == "text":
        kind = _Texts
    elif task == "parsing":
        kind = _Treebanks
    elif task == "classification":
        kind = _LabeledMedia if media.kind else _LabeledData
    elif task in ("transcription", "captioning"):
        kind = _Media
    data = kind.model_validate(dict(settings) if isinstance(settings, DataConfig) else settings)
    data._task = task or "translation"
    data._media = media if media.kind else None
    return data


def full_name(corpus: str, languages: Iterable[str]) -> str:
    """Expand a `wmt14:` corpus name to `tfds:NAME:SPLIT`. Any other name is returned unchanged."""
    if not corpus.startswith("wmt14:"):
        return corpus
    splits = {short: split for split, short in _WMT14_SHORT_NAMES.items()}
    if corpus not in splits:
        raise UserError(f"{corpus} is not a split of WMT14. Its splits are: {', '.join(splits)}.")
    if set(languages) not in ({"en", "de"}, {"en", "fr"}):
        raise UserError(
            f"{corpus} has en with de or fr, but data.source_lang and data.target_lang are "
            f"{' and '.join(languages)}.\nFor other languages, set data.train, data.valid and "
            "data.test to corpora such as tfds:wmt16_translate/ro-en:train."
        )
    (foreign,) = set(languages) - {"en"}
    return f"tfds:wmt14_translate/{foreign}-en:{splits[corpus]}"


def short_name(corpus: object) -> str | None:
    """Return the short `wmt14:` name of a TFDS corpus, which omits the languages, or else None."""
    match = re.fullmatch(r"tfds:wmt14_translate/(?:de|fr)-en:(\w+)", str(corpus))
    return _WMT14_SHORT_NAMES.get(match[1]) if match else None


def names_other_languages(corpus: str, languages: Iterable[str]) -> bool:
    """Return whether a name such as `tfds:NAME/de-en:train` does not match `languages`."""
    match = re.match(r"tfds:\w+/(\w+)-(\w+):", corpus)
    return match is not None and set(match.groups()) != set(languages)
