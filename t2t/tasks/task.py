"""The interface that every task implements."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from t2t.data.sides import Source
from t2t.data.text import lines_of, normalise
from t2t.data.tokenizers.subword import Tokenizer
from t2t.errors import UserError


@dataclass(frozen=True)
class Task(ABC):
    name: ClassVar[str]
    output_name: ClassVar[str]
    metric: ClassVar[str]
    """The name of the main score, as it is printed. In lower case it is a field of the scores."""
    lower_is_better: ClassVar[bool] = False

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

    def tidy(self, line: str) -> str:
        """Normalize a caller's line for `encode`."""
        return line.strip() if self.tokenizer.media else normalise(line)

    def has_collapsed(self, sources: Sequence[str], outputs: Sequence[str]) -> bool:
        """Whether many different sources gave nearly the same output, which is
        a sign of failed training.
        """
        return False

    def check(self, references: Sequence[str], where: object) -> None:  # noqa: B027
        """Refuse references that the model could never produce."""

    def check_metric(self, references: Sequence[str], tokenize: str | None) -> None:
        """Fail before the work if the score needs a package that is missing."""
        if self.metric == "BLEU":
            from t2t.metrics.scores import measures  # Slow to import, and translating does without.

            measures(self.target_lang, tokenize, references)

    @abstractmethod
    def score(self, outputs: Sequence[str], references: Sequence[str], tokenize: str | None) -> Any:
        """Score the outputs.

        Returns a dataclass with `lines` and the main metric among its fields.
        """

    def main_score(
        self, outputs: Sequence[str], references: Sequence[str], tokenize: str | None
    ) -> float:
        """The main metric alone, which is all that validation uses."""
        return getattr(self.score(outputs, references, tokenize), self.metric.lower())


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
