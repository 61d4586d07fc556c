"""Translation: text to tokens, tokens to text, and text to scores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from t2t.console import notice
from t2t.data.tokenizer import Tokenizer
from t2t.scoring import Scores, score
from t2t.tasks import sentences


@dataclass(frozen=True)
class Translation:
    tokenizer: Tokenizer
    source_lang: str
    target_lang: str
    max_length: int
    """The longest side that training saw."""

    def encode(
        self, lines: Sequence[str], split: bool = False, first: int = 1
    ) -> list[list[list[int]]]:
        """Each line as the model's inputs: one a sentence, or several if that is too long.

        Without `split` a line is one sentence. `first` is the number of the first line.
        """
        texts = [sentences.split(line, self.source_lang) if split else [line] for line in lines]
        tokens = iter(self.tokenizer.encode(list(chain.from_iterable(texts))))
        encoded = [[list(self._cut(next(tokens)[:-1])) for _ in own] for own in texts]
        too_long = [n for n, own in enumerate(encoded, first) if any(parts[1:] for parts in own)]
        if too_long:
            notice(
                f"Text of more than {self.max_length} tokens is translated in parts: "
                f"{len(too_long):,} of lines {first:,} to {first + len(lines) - 1:,}, "
                f"the first being line {too_long[0]:,}."
            )
        return [list(chain.from_iterable(own)) for own in encoded]

    def render(self, outputs: Sequence[list[int]]) -> str:
        return sentences.join(map(self.tokenizer.decode, outputs))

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
        """Parts that fit `max_length`, cut in their second half: between words or characters."""
        room, start = self.max_length - 1, 0
        while start < len(ids):
            end = start + room
            if end < len(ids):
                cuts = range(end, start + room // 2, -1)
                tests = self.tokenizer.starts_word, self.tokenizer.starts_character
                end = next((cut for starts in tests for cut in cuts if starts(ids[cut])), end)
            yield [*ids[start:end], self.tokenizer.end_id]
            start = end
