"""Text for a text, without languages: a summary, an answer, or whatever a prompt asks for."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

from t2t.config import DataConfig
from t2t.data.text import Pair
from t2t.data.tokenizers.numbering import NumberedTokenizer
from t2t.data.tokenizers.protocol import Tokenizer
from t2t.errors import UserError
from t2t.system.console import warn
from t2t.tasks.text_task import TextTask

if TYPE_CHECKING:
    from t2t.metrics.rouge import RougeScores

_NO_PREFIX = " "  # A prompt of no tokens. An empty one would mean that the model is no T5.


class TextToText(TextTask):
    name, output_name, metric = "text", "output", "ROUGE_L"
    score_names = {"rouge_1": "ROUGE-1", "rouge_2": "ROUGE-2", "rouge_l": "ROUGE-L"}
    extras = ("rouge",)

    @classmethod
    def extend_tokenizer(
        cls, tokenizer: Tokenizer, data: DataConfig, pairs: Callable[[], Iterable[Pair]], where: str
    ) -> Tokenizer:
        """Take away a T5's request to translate."""
        if isinstance(tokenizer, NumberedTokenizer) and tokenizer.takes_prompts:
            prompt = tokenizer.numbering.prompt
            prompt = _NO_PREFIX if "{target}" in prompt else prompt
            return tokenizer.with_numbering(prompt=prompt, prefixes=[], tags={})
        if tokenizer.languages:
            raise UserError(
                "This model must be told a language, so it can only learn task=translation.\n"
                "For summaries, give the same language on both sides, and name the columns."
            )
        return tokenizer

    def with_languages(
        self, source_lang: str | None, target_lang: str | None, model: object
    ) -> Self:
        """The two only name the columns of a test set."""
        names = {
            "source_lang": source_lang or self.source_lang,
            "target_lang": target_lang or self.target_lang,
        }
        return replace(self, **names)  # type: ignore[arg-type]

    @cached_property
    def request(self) -> list[int]:
        if self.prompt is not None:
            return self.tokenizer.source.encode([self.prompt])[0][:-1]
        return self.tokenizer.task_prefix(self.source_lang, self.target_lang)

    def encode(
        self, lines: Sequence[str], split: bool = True, first: int = 1
    ) -> list[list[list[int]]]:
        """Each line as one input. One that is too long is an error.

        Without `split`, as in scoring, its end is cut off, with a warning.
        """
        encoded, room = self.tokenizer.source.encode(lines), self.room
        if too_long := [number for number, ids in enumerate(encoded) if len(ids) - 1 > room]:
            line = f"line {first + too_long[0]:,} has {len(encoded[too_long[0]]) - 1:,} tokens"
            if split:
                raise UserError(
                    f"The model reads at most {room:,} tokens, and {line}.\nShorten it, or divide "
                    "it. `t2t predict --truncate`, or in Python truncate=True, reads its beginning."
                )
            warn(f"Texts are cut off after {room:,} tokens: {len(too_long):,} of them, as {line}.")
        unknown = self.tokenizer.source.unknown_id
        if lossy := [number for number, ids in enumerate(encoded, first) if unknown in ids]:
            warn(
                f"The model cannot read some characters, such as line {lossy[0]:,} has. "
                f"Lines with such characters: {len(lossy):,}."
            )
        return [
            [[*self.request, *ids[:-1][:room], ids[-1]]] if line.strip() else []
            for line, ids in zip(lines, encoded, strict=True)
        ]

    def render(self, line: str, outputs: Sequence[list[int]]) -> str:
        return "".join(map(self.tokenizer.decode, outputs))

    def check_metric(self, references: Sequence[str], tokenize: str | None) -> None:
        self.score(references[:1], references[:1], tokenize)

    def score(
        self, outputs: Sequence[str], references: Sequence[str], tokenize: str | None
    ) -> "RougeScores":
        from t2t.metrics.rouge import score_rouge  # Its package is slow to import.

        return score_rouge(outputs, references)
