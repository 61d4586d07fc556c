"""The task `text`: text to text without languages, such as summarizing or answering a prompt."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

from t2t.config import DataConfig
from t2t.data.text import Pair
from t2t.data.tokenizers.imported import NumberedTokenizer
from t2t.data.tokenizers.protocol import HOLE, Tokenizer, decode_with_holes, unknown_characters
from t2t.errors import UserError
from t2t.runtime.console import notice_once, warn
from t2t.tasks.task import TextTask

if TYPE_CHECKING:
    from t2t.metrics import RougeScores

# The task prefix stored for a T5 that needs none. A space gives no tokens, whereas an empty string
# would mean that the model is not a T5.
_NO_PREFIX = " "


@dataclass(frozen=True)
class TextToText(TextTask):
    """A text-to-text task that reads each line whole, and by default refuses overlong lines."""

    name, output_name, metric = "text", "output", "ROUGE_L"
    score_names = {"rouge_1": "ROUGE-1", "rouge_2": "ROUGE-2", "rouge_l": "ROUGE-L"}
    extras = ("rouge",)

    truncates: bool = False
    """Whether a line that is too long is cut off, with a warning."""
    ignores_unknown: bool = False
    """Whether characters that the vocabulary lacks cause only a warning."""

    @classmethod
    def extend_tokenizer(
        cls, tokenizer: Tokenizer, data: DataConfig, pairs: Callable[[], Iterable[Pair]], where: str
    ) -> Tokenizer:
        """Return the tokenizer to train with, without any T5 prefix that asks to translate."""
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
        """Return this task with the given "languages", which only name a test set's columns."""
        names = {
            "source_lang": source_lang or self.source_lang,
            "target_lang": target_lang or self.target_lang,
        }
        return replace(self, **names)  # type: ignore[arg-type]

    @cached_property
    def source_prefix(self) -> list[int]:
        if self.prompt is not None:
            return self.tokenizer.source.encode([self.prompt])[0][:-1]
        return self.tokenizer.task_prefix(self.source_lang, self.target_lang)

    def with_tolerance(self, truncate: bool, ignore_unknown: bool) -> Self:
        return replace(self, truncates=truncate, ignores_unknown=ignore_unknown)

    def encode(
        self, lines: Sequence[str], split: bool = False, first: int = 1
    ) -> list[list[list[int]]]:
        encoded, most = self.tokenizer.source.encode(lines), self.max_text_tokens
        self._check_lengths([len(ids) - 1 for ids in encoded], first)
        encoded = [[*ids[:-1][:most], ids[-1]] for ids in encoded]
        self._check_characters(lines, encoded, first)
        return [
            [[*self.source_prefix, *ids]] if line.strip() else []
            for line, ids in zip(lines, encoded, strict=True)
        ]

    def _check_lengths(self, lengths: list[int], first: int) -> None:
        most = self.max_text_tokens
        if not (too_long := [index for index, length in enumerate(lengths) if length > most]):
            return
        example = f"line {first + too_long[0]:,} has {lengths[too_long[0]]:,} tokens"
        if not self.truncates:
            raise UserError(
                f"The model reads at most {most:,} tokens, and {example}.\nShorten or divide the "
                "line. `t2t predict --truncate`, or in Python truncate=True, reads its beginning."
            )
        warn(f"Texts are cut off after {most:,} tokens: {len(too_long):,} of them, as {example}.")

    def _check_characters(self, lines: Sequence[str], encoded: list[list[int]], first: int) -> None:
        unknown = self.tokenizer.source.unknown_id
        if not self.ignores_unknown and self.prompt and unknown in self.source_prefix:
            raise self._unknown_characters(self.prompt, "the prompt")
        if not (lossy := [index for index, ids in enumerate(encoded) if unknown in ids[:-1]]):
            return
        where = f"line {first + lossy[0]:,}"
        if not self.ignores_unknown:
            raise self._unknown_characters(lines[lossy[0]], where)
        warn(
            f"The model cannot read some characters, such as {where} has. "
            f"Lines with such characters: {len(lossy):,}."
        )

    def _unknown_characters(self, text: str, where: str) -> UserError:
        return UserError(
            f"The model's vocabulary lacks these characters of {where}: "
            f"{' '.join(unknown_characters(self.tokenizer.source, text))}\n"
            "Replace them, or fine-tune the model on text that has them. To translate, name the "
            "language with --to, which keeps them. `t2t predict --raw`, or in Python raw=True, "
            "goes on without them."
        )

    def render(self, line: str, outputs: Sequence[list[int]]) -> str:
        if any(self.tokenizer.unknown_id in tokens for tokens in outputs):
            notice_once(f"{HOLE} stands for a character that the model's vocabulary lacks.")
        return "".join(decode_with_holes(self.tokenizer, tokens) for tokens in outputs)

    def score(
        self, outputs: Sequence[str], references: Sequence[str], tokenize: str | None
    ) -> "RougeScores":
        from t2t.metrics import score_rouge  # Late, because ROUGE's package is slow to import.

        return score_rouge(outputs, references)
