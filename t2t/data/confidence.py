"""How far to trust a translation: by the model's probability, and by faults that it is sure of.

A model gives a loop, a translation that drops half of its source, or a mere copy a high
probability. So those three faults are measured on the text.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from t2t.data.text import weighted_length

DOUBTFUL = 0.5
"""A translation with less confidence than this should be checked."""
# For each fault: the measure at which it begins to count, and that at which it is certain.
_LOOP, _GAP, _COPY = (0.08, 0.25), (math.log(1.35), math.log(2.2)), (0.5, 0.9)
_SLACK = 10  # Added to both lengths, in characters, so that short sentences are judged leniently.
_SLACK_WORDS, _LONGEST_NAME = 2, 24  # A copy of so few words and characters may be a name.
_CHARACTERS_PER_TOKEN = 4
# Of two translations, the shorter has more often left a word out. The ratio is a logarithm.
_BREVITY_WEIGHT, _AMPLE_RATIO = 0.2, 0.15
_CERTAIN = 0.02  # A certain fault leaves this share of the confidence, which keeps the order.


class Faults(NamedTuple):
    """How surely a translation has each fault, from 0 to 1."""

    loop: float
    """It repeats itself more than its source does."""
    length: float
    """It is far shorter or longer than its source."""
    copy: float
    """It keeps its source's words."""

    @classmethod
    def of(
        cls,
        source: str,
        text: str,
        source_tokens: Sequence[int],
        tokens: Sequence[int],
        may_copy: bool,
    ) -> "Faults":
        """`may_copy` says that both sides are in one language, such as en-US and en-GB."""
        repeats = _repeats(tokens)
        repeats -= _repeats(source_tokens) if repeats else 0
        words, known = text.split(), set(source.split())
        copied = [word for word in words if word in known and not word.istitle()]
        copied_share = sum(map(str.isalpha, copied)) / (len(words) + _SLACK_WORDS)
        is_copy = text == source and (
            len(words) > _SLACK_WORDS or weighted_length(text) > _LONGEST_NAME
        )
        return cls(
            _ramp(repeats / (len(tokens) + 1), *_LOOP),
            _ramp(abs(_log_ratio(source, text)), *_GAP),
            0.0 if may_copy else _ramp(1 if is_copy else copied_share, *_COPY),
        )


def confidence(
    source: str,
    text: str,
    source_tokens: Sequence[int],
    tokens: Sequence[int],
    log_probability: float,
    may_copy: bool = False,
) -> float:
    """Return a number from 0 to 1 for the translation `text`, whose `tokens` lack the end token."""
    faults = Faults.of(source, text, source_tokens, tokens, may_copy)
    # A rare word has many tokens, each of which is easy after the first. So the length is the mean
    # of the count of tokens and of the count that so many characters usually have.
    length = (len(tokens) + weighted_length(text) / _CHARACTERS_PER_TOKEN) / 2 + 1
    brevity = _BREVITY_WEIGHT * max(0.0, _AMPLE_RATIO - _log_ratio(source, text))
    usual = math.exp(min(0.0, log_probability) / length - brevity)
    return usual * math.prod(1 - (1 - _CERTAIN) * fault for fault in faults)


def _log_ratio(source: str, text: str) -> float:
    return math.log((weighted_length(text) + _SLACK) / (weighted_length(source) + _SLACK))


def _repeats(tokens: Sequence[int]) -> int:
    """Count the pairs of neighboring tokens that have occurred before."""
    return max(0, len(tokens) - 1) - len(set(zip(tokens, tokens[1:], strict=False)))


def _ramp(measure: float, start: float, end: float) -> float:
    return 0.0 if measure <= start else min(1.0, (measure - start) / (end - start))
