"""The few shapes for which decoding is compiled."""

from dataclasses import dataclass

from t2t import devices
from t2t.decoding.programs import Job

_SMALLEST = 32
_LARGE_MODEL = 10_000_000  # From so many parameters on, closer shapes repay their compilation.


def power_of_two(least: int) -> int:
    return 1 << max(0, least - 1).bit_length()


@dataclass(frozen=True)
class Shapes:
    """Rows are sentences on one device. A size is the most tokens of a source and of an output."""

    beam: int
    most_hypotheses: int
    most_slots: int
    """In each layer's cache."""
    is_close: bool
    """Whether sizes come in half steps, and rows shrink when the sentences run out."""
    steps: int
    """Between two looks for finished sentences."""

    @classmethod
    def of(cls, job: Job, parameters: int) -> "Shapes":
        if not devices.is_cpu(job.mesh):
            return cls(job.beam, 1024, 32_768, is_close=False, steps=8)
        is_large = parameters >= _LARGE_MODEL
        return cls(job.beam, 128, 12_288, is_close=is_large, steps=1 if is_large else 4)

    def size(self, tokens: int) -> int:
        whole = max(_SMALLEST, power_of_two(tokens))
        between = whole * 3 // 4
        return between if self.is_close and max(tokens, _SMALLEST) <= between else whole

    def rows(self, size: int, sentences: int) -> int:
        """For so many sentences, or for as many as fit."""
        most = max(1, min(self.most_hypotheses, self.most_slots // size) // self.beam)
        return min(1 << most.bit_length() - 1, power_of_two(sentences))

    def group(self, rows: int) -> int:
        """The sentences that are encoded together."""
        return rows if rows <= 8 else rows // 4
