"""`Task`: everything that differs between translating, classifying, parsing and the other tasks.

Tasks differ in their sources and their targets, and in nothing between. A tokenizer turns a side's
string (a text, a tree, a label or a file's path) into ids or vectors, and says which input and
output layers those need. Code outside this package asks a task, and never tests its class.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

from t2t.config import Config, DataConfig, MediaConfig
from t2t.config.spec import ModelSpec
from t2t.data.formats import CorpusFormat
from t2t.data.sides import Source
from t2t.data.text import Pair, blank_if_null, validate_sentences
from t2t.data.text import normalize as normalise
from t2t.data.tokenizers.protocol import Framing, Tokenizer
from t2t.errors import UserError

if TYPE_CHECKING:
    from t2t.tasks.translation import Translation

_MAX_SCORED_TOKENS = 2048  # The limit for a source or a target that a user gives to be scored.


@dataclass(frozen=True)
class Task(ABC):
    """A model's task, such as translation: how its inputs are encoded and its outputs scored.

    The class methods answer questions about a config that has no model yet.

    A subclass must encode, render and score. It overrides the rest only where it is special.
    """

    name: ClassVar[str]
    """The value of the config key `task`."""
    output_name: ClassVar[str]
    """What messages and file names call one output, such as "transcript"."""
    metric: ClassVar[str]
    """The name of the main score, as it is printed. In lower case it is a field of the scores."""
    lower_is_better: ClassVar[bool] = False
    score_names: ClassVar[Mapping[str, str]] = {}
    """The fields of the task's scores that a report shows, with their headings."""
    extras: ClassVar[tuple[str, ...]] = ()
    """The optional extras of t2t that the task needs."""
    translates: ClassVar[bool] = False
    """Whether the outputs are translations, to which glossaries, documents and alignments apply."""

    tokenizer: Tokenizer
    source_lang: str
    target_lang: str
    """The target language. Either language is empty if an imported model leaves it open."""
    max_length: int
    """The most tokens of a source that the model takes at once."""
    choices: tuple[str, ...] = ()
    """The target languages of a model that has several."""
    prompt: str | None = None
    """Text that stands before each source, in place of an imported T5's own task prefix."""
    directions: tuple[Pair, ...] = ()
    """The source and target languages of a model that was trained with `data.directions`."""

    # What kind of model it is

    @property
    def media(self) -> MediaConfig | None:
        """How the model reads its sources, if they are media files and not text."""
        return self.tokenizer.input_layer.media

    @property
    def labels(self) -> tuple[str, ...]:
        """A classifier's labels, or an empty tuple for a model that is not a classifier."""
        return self.tokenizer.output_layer.labels

    @property
    def uses_beam_search(self) -> bool:
        """Whether the beam and the length penalty affect the outputs. A classifier has neither."""
        return not self.labels

    @property
    def framing(self) -> Framing:
        """The special tokens that the model needs around a pair, in the chosen languages."""
        return self.tokenizer.framing(self.source_lang, self.target_lang)

    @property
    def all_directions(self) -> list[Pair]:
        """Every (source, target) pair that the model translates, with the selected pair first."""
        return []

    def source_prefixes(self) -> dict[Pair, list[int]]:
        """Map each (source, target) pair of languages to the tokens that precede a source text."""
        return {}

    def as_translation(self) -> "Translation":
        """Return this task as a `Translation`, or raise a `UserError` if it does not translate."""
        raise self._does_not_translate()

    # Training

    @classmethod
    def format_of(cls, data: DataConfig) -> CorpusFormat:
        """Return the format in which this task reads the corpora that a config names."""
        return CorpusFormat()

    @property
    def corpus_format(self) -> CorpusFormat:
        """The format in which a test set for this model is read: text, trees or media files."""
        return CorpusFormat()

    @classmethod
    def extend_tokenizer(
        cls, tokenizer: Tokenizer, data: DataConfig, pairs: Callable[[], Iterable[Pair]], where: str
    ) -> Tokenizer:
        """Add what the task needs to a tokenizer of text, such as labels or language tokens.

        `pairs()` reads the training corpus, and `where` names that corpus in messages.
        """
        return tokenizer

    @classmethod
    def assumed_spec(cls, config: Config) -> ModelSpec:
        """Estimate the `ModelSpec` of a config's model, to size it before its corpus is read."""
        return ModelSpec.of(config)

    @property
    def config_keys(self) -> dict[str, Any]:
        """The config keys and values that select this task, such as `{"task": "parsing"}`."""
        return {"task": self.name}

    def check_fine_tuning(self, config: Config, model: object) -> None:
        """Raise a `UserError` if `config` cannot fine-tune this model, whose name is `model`."""
        known, wanted = self.corpus_format.name, config.data.holds
        is_same = known == wanted and self.name == config.task
        if not is_same and {known, wanted} != {"text"}:
            raise UserError(
                f"{model} is for {self.name} of {known}, and cannot be fine-tuned for "
                f"{config.task} of {wanted}.\nGive a config with task={self.name}."
            )

    def check_student(self, student: Tokenizer, teacher: object) -> None:
        """Raise a `UserError` unless a distillation `student` has this teacher's vocabulary."""
        if student.sha256 != self.tokenizer.sha256:
            raise UserError(
                f"{teacher} has another vocabulary than the student, so their distributions "
                "cannot be compared.\nTo learn from the teacher's translations, set "
                "distill.method=translations."
            )

    # The user's choices

    def with_prompt(self, prompt: str | None, model: object) -> Self:
        """Return this task with `prompt` as its T5 prefix, if given. Errors name the `model`."""
        if prompt is not None and not self.tokenizer.takes_prompts:
            raise UserError(
                f"{model} is not an imported T5 that writes text, so it takes no prompt."
            )
        return (
            self
            if prompt is None
            else replace(self, prompt=validate_sentences([prompt], "prompts")[0])
        )

    def with_languages(
        self, source_lang: str | None, target_lang: str | None, model: object
    ) -> Self:
        """Return this task set to the given languages. `model` is a name for error messages."""
        return self

    def with_tolerance(self, truncate: bool, ignore_unknown: bool) -> Self:
        """Return this task set to truncate long lines or to ignore unknown characters, as asked."""
        if truncate:
            raise UserError(
                f"Only summaries and prompts are truncated, and this model is for {self.name}."
            )
        return self

    def for_prediction(self) -> "Task":
        """Return the task for `predict`: this one, unless a T5 is to read lines as prompts."""
        return self

    def check_direction(self) -> None:  # noqa: B027
        """Raise a `UserError` if the model needs a language that the user has not chosen yet."""

    # From lines to outputs

    @property
    def input_name(self) -> str:
        """The word for this model's input in messages: "text", "paths" or the source language."""
        return "text"

    def check_lines(self, lines: Iterable[str], name: str) -> list[str]:
        """Validate the input lines and return them as a list. Error messages call them `name`."""
        return validate_sentences(blank_if_null(lines), name, str)

    def split_batch(self, lines: list[str]) -> Iterable[list[str]]:
        """Split the input lines into groups that are small enough to encode in memory at once."""
        return [lines]

    def normalize(self, line: str) -> str:
        """Return an input line normalized to the form that `encode` and `render` expect."""
        return normalise(line)

    @abstractmethod
    def encode(
        self, lines: Sequence[str], split: bool = False, first: int = 1
    ) -> Sequence[Sequence[Source]]:
        """Encode each line as a list of model inputs: none if it is blank, several if it is split.

        With `split`, each sentence of a line to translate is a source. `first` is the line number
        of `lines[0]`, for messages.
        """

    @abstractmethod
    def render(self, line: str, outputs: Sequence[list[int]]) -> str:
        """Build the output text for `line` from the tokens decoded for each of its model inputs."""

    def encode_pairs(
        self, sources: Sequence[str], targets: Sequence[str], most_tokens: int, first: int = 1
    ) -> list[tuple[list[int], list[int]]]:
        """Tokenize (source, target) pairs to be scored. Only a text-to-text task supports this."""
        raise self._does_not_translate()

    # Scoring

    def check_references(self, references: Sequence[str], where: object) -> None:  # noqa: B027
        """Refuse references that the model could never produce. `where` names their corpus."""

    def check_reference_count(self, count: int, model: object) -> None:
        """Refuse several references for each line, unless the task's scores can use them."""
        if count > 1 and not self.translates:
            raise UserError(f"{model} is for {self.name}, which takes one --reference.")

    def check_metric(self, references: Sequence[str], tokenize: str | None) -> None:
        """Fail before any decoding if the main score needs a package that is missing."""
        if self.metric == "BLEU":
            from t2t.metrics import measures  # sacreBLEU is slow to import.

            measures(self.target_lang, tokenize, references)
        elif self.extras:
            self.score(references[:1], references[:1], tokenize)

    def has_collapsed(self, sources: Sequence[str], outputs: Sequence[str]) -> bool:
        """Whether different sources gave nearly the same output, a sign of failed training."""
        return False

    @abstractmethod
    def score(self, outputs: Sequence[str], references: Sequence[str], tokenize: str | None) -> Any:
        """Score the outputs. Returns a dataclass whose fields include `lines` and the `metric`."""

    def _does_not_translate(self) -> UserError:
        return UserError(
            f"This model is for {self.name}, and does not translate. "
            "Use `t2t predict`, or in Python .predict()."
        )


class TextTask(Task):
    """What translation shares with the other tasks from text to text."""

    @property
    @abstractmethod
    def source_prefix(self) -> list[int]:
        """The tokens that stand before each source: a T5's task prefix, or a language token."""

    @property
    def max_text_tokens(self) -> int:
        """The most tokens of text that fit in a source beside its prefix and special tokens."""
        return max(1, self.max_length - 1 - len(self.source_prefix) - len(self.framing.closing))

    def source_prefixes(self) -> dict[Pair, list[int]]:
        return {(self.source_lang, self.target_lang): self.source_prefix}

    def encode_pairs(
        self, sources: Sequence[str], targets: Sequence[str], most_tokens: int, first: int = 1
    ) -> list[tuple[list[int], list[int]]]:
        """Tokenize (source, target) pairs to be scored, and refuse a pair that is too long.

        Such a pair cannot be split, because it is not known which parts of its two texts
        correspond.
        """
        if len(sources) != len(targets):
            raise UserError(f"There are {len(sources):,} sources but {len(targets):,} targets.")
        prefix = self.source_prefix
        inputs = [[*prefix, *ids] for ids in self.tokenizer.source.encode(sources)]
        outputs = self.tokenizer.encode(targets)
        most, framing = min(most_tokens, _MAX_SCORED_TOKENS), self.framing
        check_lengths("source", inputs, most - len(framing.closing), first)
        check_lengths("target", outputs, most - len(framing.opening), first)
        return list(zip(inputs, outputs, strict=True))


def check_lengths(name: str, encoded: Sequence[list[int]], most: int, first: int) -> None:
    """Refuse a line of more than `most` tokens. `name` says whether it is a source or a target."""
    for number, ids in enumerate(encoded, first):
        if len(ids) > most:
            raise UserError(
                f"The {name} of line {number:,} has {len(ids):,} tokens, and the most is {most:,}. "
                f"Shorten that {name}."
            )
