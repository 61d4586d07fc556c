"""What translation shares with the other tasks from text to text."""

from abc import abstractmethod
from collections.abc import Sequence

from t2t.data.text import Pair
from t2t.errors import UserError
from t2t.tasks.task import GenerationTask

_LONGEST_PAIR = 2048


class TextTask(GenerationTask):
    @property
    @abstractmethod
    def request(self) -> list[int]:
        """The task prefix: the tokens that stand before each source."""

    @property
    def source_prefix(self) -> list[int]:
        return self.request

    def source_prefixes(self) -> dict[Pair, list[int]]:
        return {(self.source_lang, self.target_lang): self.source_prefix}

    @property
    def room(self) -> int:
        """The most tokens of text in a source, which also has special tokens."""
        return max(1, self.max_length - 1 - len(self.request) - len(self.framing.closing))

    def encode_pairs(
        self, sources: Sequence[str], targets: Sequence[str], most_tokens: int, first: int
    ) -> list[tuple[list[int], list[int]]]:
        """Encode pairs without splitting them, as the matching place in a target is unknown."""
        if len(sources) != len(targets):
            raise UserError(f"There are {len(sources):,} sources but {len(targets):,} targets.")
        inputs = [[*self.request, *ids] for ids in self.tokenizer.source.encode(sources)]
        outputs = self.tokenizer.encode(targets)
        most, framing = min(most_tokens, _LONGEST_PAIR), self.framing
        check_lengths("source", inputs, most - len(framing.closing), first)
        check_lengths("target", outputs, most - len(framing.opening), first)
        return list(zip(inputs, outputs, strict=True))


def check_lengths(name: str, encoded: Sequence[list[int]], most: int, first: int) -> None:
    for number, ids in enumerate(encoded, first):
        if len(ids) > most:
            raise UserError(
                f"The {name} of line {number:,} has {len(ids):,} tokens, and the most is {most:,}. "
                "Shorten it."
            )
