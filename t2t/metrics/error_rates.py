"""Word and character error rates, in percent, of the text as it is written."""

from collections.abc import Sequence
from dataclasses import dataclass

import jiwer


@dataclass(frozen=True)
class ErrorRates:
    wer: float
    cer: float
    lines: int


def score_transcripts(outputs: Sequence[str], references: Sequence[str]) -> ErrorRates:
    both = list(references), list(outputs)
    return ErrorRates(100 * jiwer.wer(*both), 100 * jiwer.cer(*both), len(references))
