"""A recording, image or video to text. A line of input is a file's path."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from t2t.data.media.features import listed_in
from t2t.data.tokenizers.subword import Tokenizer
from t2t.tasks.task import GenerationTask

if TYPE_CHECKING:
    from t2t.metrics import Scores
    from t2t.metrics.error_rates import ErrorRates


def read_files(tokenizer: Tokenizer, paths: Sequence[str], first: int) -> list[Any]:
    with listed_in(None, range(first, first + len(paths)), paths):
        return tokenizer.source.encode(paths)


class MediaToText(GenerationTask):
    def encode(self, lines: Sequence[str], split: bool, first: int) -> list[list[Any]]:
        return [[own] if len(own) else [] for own in read_files(self.tokenizer, lines, first)]

    def render(self, line: str, outputs: Sequence[list[int]]) -> str:
        return "".join(map(self.tokenizer.decode, outputs))


class Transcription(MediaToText):
    name, output_name, metric, lower_is_better = "transcription", "transcript", "WER", True

    def score(
        self, outputs: Sequence[str], references: Sequence[str], tokenize: str | None
    ) -> "ErrorRates":
        from t2t.metrics.error_rates import score_transcripts  # Its package is slow to import.

        return score_transcripts(outputs, references)


class Captioning(MediaToText):
    name, output_name, metric = "captioning", "caption", "BLEU"

    def score(
        self, outputs: Sequence[str], references: Sequence[str], tokenize: str | None
    ) -> "Scores":
        from t2t.metrics import score

        return score(outputs, references, tokenize=tokenize)

    def main_score(
        self, outputs: Sequence[str], references: Sequence[str], tokenize: str | None
    ) -> float:
        from t2t.metrics.scores import bleu

        return bleu(outputs, references, None, tokenize)
