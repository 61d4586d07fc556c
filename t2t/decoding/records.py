"""What a model's methods return."""

from dataclasses import dataclass

NOT_FINITE = "The model's output is not finite: its weights are damaged or diverged."


@dataclass(frozen=True)
class Candidate:
    """One translation of a line, with its log-probability over the length penalty as `score`.

    Its `warning`, if it has one, says what a person should check, such as numbers that differ.
    """

    text: str
    score: float
    """The log-probability over the length penalty. Higher is better."""
    alignment: list[tuple[int, int]] | None = None
    """Pairs of (source word, target word), counted from 0, if an alignment was asked for."""
    warning: str | None = None


@dataclass(frozen=True)
class PairScore:
    """How likely a model finds a given translation, which has `tokens` tokens."""

    log_probability: float
    """The log-probability of the target and its end token, given the source."""
    tokens: int
    alignment: list[tuple[int, int]] | None = None
