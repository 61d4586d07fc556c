"""What every task says of itself."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from t2t.data.sides import Source
from t2t.data.text import normalise
from t2t.data.tokenizer import Tokenizer


@dataclass(frozen=True)
class Task(ABC):
    name: ClassVar[str]
    output_name: ClassVar[str]
    metric: ClassVar[str]
    """The score by which checkpoints compete, as it is printed. In lower case it is a key."""
    lower_is_better: ClassVar[bool] = False

    tokenizer: Tokenizer
    source_lang: str
    target_lang: str
    """Either is empty if an imported model does not say, or leaves a choice."""
    max_length: int
    """The longest side that training saw."""
    choices: tuple[str, ...] = ()
    """The target languages of a model that has several."""

    def between(self, source_lang: str | None, target_lang: str | None, model: object) -> Self:
        """With the languages that are asked for."""
        return self

    def tidy(self, line: str) -> str:
        """A caller's line, as `encode` takes it."""
        return line.strip() if self.tokenizer.media else normalise(line)

    def has_collapsed(self, sources: Sequence[str], outputs: Sequence[str]) -> bool:
        """Whether many different sources gave hardly any different outputs, where they should."""
        return False

    def check(self, references: Sequence[str], where: object) -> None:  # noqa: B027
        """Refuse right answers that the model could never give."""

    @abstractmethod
    def score(self, outputs: Sequence[str], references: Sequence[str], tokenize: str | None) -> Any:
        """A dataclass, with `lines` and the `metric` among its fields."""

    def main_score(
        self, outputs: Sequence[str], references: Sequence[str], tokenize: str | None
    ) -> float:
        """The `metric` alone, which is all that validation uses."""
        return getattr(self.score(outputs, references, tokenize), self.metric.lower())


class Writing(Task):
    """A task whose outputs are searched for, token by token."""

    @abstractmethod
    def encode(self, lines: Sequence[str], split: bool, first: int) -> Sequence[Sequence[Source]]:
        """Each line as the model's inputs, of which a blank one has none.

        `first` is the number of the first line.
        """

    @abstractmethod
    def render(self, line: str, outputs: Sequence[list[int]]) -> str:
        """The answer to a line, from an output for each of its inputs."""
