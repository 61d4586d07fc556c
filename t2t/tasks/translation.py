"""Translation: text to tokens, tokens to text, and text to scores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from t2t.console import notice
from t2t.data.tokenizer import Tokenizer
from t2t.scoring import Scores, score


@dataclass(frozen=True)
class Translation:
    tokenizer: Tokenizer
    source_lang: str
    target_lang: str
    max_length: int
    """The longest side that training saw."""

    def encode(self, lines: Sequence[str]) -> list[list[list[int]]]:
        """Each line as the model's inputs: one as a rule, none if blank, several if too long."""
        encoded = [list(self._cut(ids[:-1])) for ids in self.tokenizer.encode(lines)]
        too_long = [number for number, inputs in enumerate(encoded, 1) if len(inputs) > 1]
        if too_long:
            notice(
                f"Lines of more than {self.max_length} tokens are translated in parts: "
                f"{len(too_long):,} in all, the first being line {too_long[0]:,}."
            )
        return encoded

    def render(self, outputs: Sequence[list[int]]) -> str:
        return " ".join(self.tokenizer.decode(ids) for ids in outputs)

    def score(self, hypotheses: Sequence[str], references: Sequence[str]) -> Scores:
        return score(hypotheses, references, language=self.target_lang)

    @property
    def unusable_ids(self) -> tuple[int, ...]:
        return self.tokenizer.pad_id, self.tokenizer.unknown_id

    @cached_property
    def blank_ids(self) -> tuple[int, ...]:
        """The tokens that leave no visible text, the end token among them."""
        tokenizer = self.tokenizer
        return tuple(token for token in range(tokenizer.size) if not tokenizer.decode([token]))

    def _cut(self, ids: list[int]) -> Iterator[list[int]]:
        """Parts that fit `max_length`, cut between words if a word starts in their second half."""
        room, start = self.max_length - 1, 0
        while start < len(ids):
            end = start + room
            if end < len(ids):
                cuts = range(end, start + room // 2, -1)
                end = next((cut for cut in cuts if self.tokenizer.starts_word(ids[cut])), end)
            yield [*ids[start:end], self.tokenizer.end_id]
            start = end
