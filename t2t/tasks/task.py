"""The interface that every task implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

from t2t.config import Config, DataConfig, MediaConfig
from t2t.config.spec import ModelSpec
from t2t.data.formats import CorpusFormat
from t2t.data.sides import Source
from t2t.data.text import Pair, lines_of, normalise
from t2t.data.tokenizers.protocol import Framing, Tokenizer
from t2t.errors import UserError

if TYPE_CHECKING:
    from t2t.tasks.translation import Translation


@dataclass(frozen=True)
class Task(ABC):
    """A task for one model. Its class methods are asked before there is a model.

    The defaults are those of translation, so a task overrides only what is particular to it.
    """

    name: ClassVar[str]
    output_name: ClassVar[str]
    metric: ClassVar[str]
    """The name of the main score, as it is printed. In lower case it is a field of the scores."""
    lower_is_better: ClassVar[bool] = False
    score_names: ClassVar[Mapping[str, str]] = {}
    """The fields of its scores that a report shows, with their headings."""
    extras: ClassVar[tuple[str, ...]] = ()
    """The package's extras that it needs."""
    translates: ClassVar[bool] = False
    """Whether the outputs are translations, to which glossaries, documents and alignments apply."""
    reads_files: ClassVar[bool] = False
    """Whether a line of input is the path of a file."""
    lines_at_once: ClassVar[int | None] = None
    """The most lines of input to hold encoded in memory."""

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

    @classmethod
    def format_of(cls, data: DataConfig) -> CorpusFormat:
        """How the corpora of a config are read."""
        return CorpusFormat()

    @property
    def corpus_format(self) -> CorpusFormat:
        """How a test set for this model is read."""
        return CorpusFormat()

    @classmethod
    def extend_tokenizer(
        cls, tokenizer: Tokenizer, data: DataConfig, pairs: Callable[[], Iterable[Pair]], where: str
    ) -> Tokenizer:
        """Add to a tokenizer of text what else the training `pairs`, found in `where`, hold."""
        return tokenizer

    @classmethod
    def assumed_spec(cls, config: Config) -> ModelSpec:
        """The model that a config will about have, for estimates before its corpus is read."""
        return ModelSpec.of(config)

    @property
    def settings(self) -> dict[str, Any]:
        """The keys by which a config would ask for this task."""
        return {"task": self.name}

    @property
    def config_keys(self) -> dict[str, Any]:
        return self.settings

    @property
    def media(self) -> MediaConfig | None:
        """How the model reads its sources, if they are media files and not text."""
        return self.tokenizer.input_layer.media

    @property
    def uses_beam_search(self) -> bool:
        """Whether the beam and the length penalty affect the outputs. A classifier has neither."""
        return not self.tokenizer.output_layer.labels

    @property
    def all_directions(self) -> list[Pair]:
        """Every pair of languages that the model is known to translate, with the chosen first."""
        return []

    def source_prefixes(self) -> dict[Pair, list[int]]:
        """For each pair of languages, the tokens that must stand before a source."""
        return {}

    def as_translation(self) -> "Translation":
        """This task, for a caller that needs a model that translates. Any other task refuses."""
        raise UserError(
            f"This model is for {self.name}, and does not translate. "
            "Use `t2t predict`, or in Python .predict()."
        )

    def check_reference_count(self, count: int, model: object) -> None:
        """Refuse several references for each line, unless the task's scores can use them."""
        if count > 1 and not self.translates:
            raise UserError(f"{model} is for {self.name}, which takes one --reference.")

    def check_references(self, references: Sequence[str], where: object) -> None:
        self.check(references, where)

    def check_fine_tuning(self, config: Config, model: object) -> None:
        """Refuse a config that this model cannot be fine-tuned with."""
        known, wanted = self.corpus_format.name, config.data.holds
        is_same = known == wanted and self.name == config.task
        if not is_same and {known, wanted} != {"text"}:
            raise UserError(
                f"{model} is for {self.name} of {known}, and cannot go on to {config.task} "
                f"of {wanted}.\nGive a config with task={self.name}."
            )

    def check_student(self, student: Tokenizer, teacher: object) -> None:
        """Refuse a student that cannot learn this model's distributions."""
        if student.sha256 != self.tokenizer.sha256:
            raise UserError(
                f"{teacher} has another vocabulary than the student, so their distributions "
                "cannot be compared.\nLearn from its translations: distill.method=translations."
            )

    def with_prompt(self, prompt: str | None, model: object) -> Self:
        if prompt is not None and not self.tokenizer.takes_prompts:
            raise UserError(
                f"{model} is not an imported T5 that writes text, so it takes no prompt."
            )
        return self if prompt is None else replace(self, prompt=lines_of([prompt], "prompts")[0])

    def with_languages(
        self, source_lang: str | None, target_lang: str | None, model: object
    ) -> Self:
        """This task with the languages that the user asked for."""
        return self

    @property
    def framing(self) -> Framing:
        return self.tokenizer.framing(self.source_lang, self.target_lang)

    def for_prediction(self) -> "Task":
        """The task that `predict` performs with this model."""
        return self

    def tidy(self, line: str) -> str:
        """Normalize a caller's line for `encode`."""
        return normalise(line)

    def has_collapsed(self, sources: Sequence[str], outputs: Sequence[str]) -> bool:
        """Whether different sources gave nearly the same output, a sign of failed training."""
        return False

    def check(self, references: Sequence[str], where: object) -> None:  # noqa: B027
        """Refuse references that the model could never produce."""

    def check_metric(self, references: Sequence[str], tokenize: str | None) -> None:
        """Fail before the work if the score needs a package that is missing."""
        if self.metric == "BLEU":
            from t2t.metrics import measures  # Slow to import, and translating does without.

            measures(self.target_lang, tokenize, references)

    @abstractmethod
    def score(self, outputs: Sequence[str], references: Sequence[str], tokenize: str | None) -> Any:
        """Score the outputs.

        Returns a dataclass with `lines` and the main metric among its fields.
        """


class GenerationTask(Task):
    """A task whose outputs are searched for, token by token."""

    @abstractmethod
    def encode(self, lines: Sequence[str], split: bool, first: int) -> Sequence[Sequence[Source]]:
        """Each line as the model's inputs, of which a blank one has none.

        `first` is the number of the first line.
        """

    @abstractmethod
    def render(self, line: str, outputs: Sequence[list[int]]) -> str:
        """The text of the answer to a line, from one output for each of its inputs."""
