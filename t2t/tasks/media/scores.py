"""Word and character error rates, in percent, of the text as it is written."""

from collections.abc import Sequence
from dataclasses import dataclass

from t2t.errors import needs_extra

with needs_extra("media", "The word error rate"):
    import jiwer


@dataclass(frozen=True)
class ErrorRates:
    wer: float
    cer: float
    lines: int

    def rows(self) -> list[tuple[str, float, str]]:
        """The name, value and note of each line that `t2t eval` prints."""
        return [("WER", self.wer, ""), ("CER", self.cer, "")]


def score_transcripts(outputs: Sequence[str], references: Sequence[str]) -> ErrorRates:
    both = list(references), list(outputs)
    return ErrorRates(100 * jiwer.wer(*both), 100 * jiwer.cer(*both), len(references))
