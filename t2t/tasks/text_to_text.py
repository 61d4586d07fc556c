"""Text for a text, without languages: a summary, an answer, or whatever a prompt asks for."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

from t2t.config import DataConfig
from t2t.data.text import Pair
from t2t.data.tokenizers.imported import NumberedTokenizer
from t2t.data.tokenizers.protocol import HOLE, Tokenizer, decode_with_holes, unknown_characters
from t2t.errors import UserError
from t2t.runtime.console import notice_once, warn
from t2t.tasks.text_task import TextTask

if TYPE_CHECKING:
    from t2t.metrics import RougeScores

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

    def check_input(
        self, lines: Sequence[str], first: int, truncate: bool = False, raw: bool = False
    ) -> None:
        """Refuse a line of which the model would not read all, unless the caller allows that."""
        tokenizer = self.tokenizer.source
        if not raw and tokenizer.unknown_id in self.request and self.prompt:
            raise self._unreadable(self.prompt, "the prompt")
        for number, (line, ids) in enumerate(
            zip(lines, tokenizer.encode(lines), strict=True), first
        ):
            if not truncate and len(ids) - 1 > self.room:
                raise UserError(
                    f"The model reads at most {self.room:,} tokens, and line {number:,} has "
                    f"{len(ids) - 1:,} tokens.\nShorten it, or divide it. `t2t predict "
                    "--truncate`, or in Python truncate=True, reads its beginning."
                )
            if not raw and tokenizer.unknown_id in ids[:-1][: self.room]:
                raise self._unreadable(line, f"line {number:,}")

    def _unreadable(self, text: str, where: str) -> UserError:
        return UserError(
            f"The model's vocabulary lacks these characters of {where}: "
            f"{' '.join(unknown_characters(self.tokenizer.source, text))}\n"
            "Replace them, or fine-tune the model on text that has them. To translate, name the "
            "language with --to, which keeps them. `t2t predict --raw`, or in Python raw=True, "
            "goes on without them."
        )

    def encode(
        self, lines: Sequence[str], split: bool = True, first: int = 1
    ) -> list[list[list[int]]]:
        """Each line as one input. One that the model cannot read whole is an error.

        Without `split`, as in scoring, the model reads what it can, with a warning.
        """
        if split:
            self.check_input(lines, first)
        encoded, room = self.tokenizer.source.encode(lines), self.room
        if too_long := [number for number, ids in enumerate(encoded) if len(ids) - 1 > room]:
            line = f"line {first + too_long[0]:,} has {len(encoded[too_long[0]]) - 1:,} tokens"
            warn(f"Texts are cut off after {room:,} tokens: {len(too_long):,} of them, as {line}.")
        unknown = self.tokenizer.source.unknown_id
        if lossy := [n for n, ids in enumerate(encoded, first) if unknown in ids[:-1][:room]]:
            warn(
                f"The model cannot read some characters, such as line {lossy[0]:,} has. "
                f"Lines with such characters: {len(lossy):,}."
            )
        return [
            [[*self.request, *ids[:-1][:room], ids[-1]]] if line.strip() else []
            for line, ids in zip(lines, encoded, strict=True)
        ]

    def render(self, line: str, outputs: Sequence[list[int]]) -> str:
        if any(self.tokenizer.unknown_id in tokens for tokens in outputs):
            notice_once(f"{HOLE} stands for a character that the model's vocabulary lacks.")
        return "".join(decode_with_holes(self.tokenizer, tokens) for tokens in outputs)

    def check_metric(self, references: Sequence[str], tokenize: str | None) -> None:
        self.score(references[:1], references[:1], tokenize)

    def score(
        self, outputs: Sequence[str], references: Sequence[str], tokenize: str | None
    ) -> "RougeScores":
        from t2t.metrics import score_rouge  # Its package is slow to import.

        return score_rouge(outputs, references)
