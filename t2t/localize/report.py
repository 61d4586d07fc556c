"""The report on a translation: what was translated, what was left and why, and what to check."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

_EXAMPLES = 3  # How many warnings of one kind are shown with their line numbers.
_LINES = 10  # The most line numbers in one message.
# Digits with any separators of thousands. A decimal fraction counts as a number of its own, so
# that 2.5 and 2,5 are equal, as are 03/04/2024 and 3.4.2024.
_NUMBER = re.compile(r"\d{1,3}(?:[.,'’ \xa0\u202f]\d{3}(?!\d))+|\d+")
_DIGIT = re.compile(r"\d")


class Reason(StrEnum):
    """Why a segment was left untranslated."""

    STRUCTURE = "no translation kept the markup and the placeholders"
    COPY = "the model gave the text back unchanged"
    LETTERS = "the model's vocabulary lacks the text's letters"
    CODE = "the text is code, an address or a placeholder"
    MARKED = "the text is code, in another language, or marked as not to be translated"
    METADATA = "the text is metadata"
    TRANSLATED = "a translation was there already"


class Doubt(NamedTuple):
    """Something that a person should check in a translation."""

    kind: str
    """The phrase that names this kind of warning in a total, such as "numbers that differ"."""
    message: str


class Outcome(NamedTuple):
    """The result of translating a segment and the segments nested in it, such as alt texts."""

    text: str
    translated: int
    """The number of translated segments, nested ones included. `left` says why others were not."""
    left: tuple[Reason, ...] = ()
    doubts: tuple[Doubt, ...] = ()

    @property
    def failure(self) -> Reason | None:
        """The reason that this text is unusable as a PO or XLIFF translation, or else None."""
        if Reason.STRUCTURE in self.left:
            return Reason.STRUCTURE
        return Reason.COPY if Reason.COPY in self.left and not self.translated else None


class Left(NamedTuple):
    """An untranslated segment's line number in the file, and the reason it was not translated."""

    line: int
    reason: Reason


@dataclass
class Report:
    """Counts a file's translated and untranslated segments, and shows a few warnings per kind."""

    warn: Callable[[str], None]
    translated: int = 0
    left: list[Left] = field(default_factory=list)
    _doubts: Counter[str] = field(default_factory=Counter)

    def add(self, line: int, outcome: Outcome) -> None:
        self.translated += outcome.translated
        self.left += [Left(line, reason) for reason in outcome.left]
        for kind, message in outcome.doubts:
            self._doubts[kind] += 1
            if self._doubts[kind] <= _EXAMPLES:
                self.warn(f"Line {line:,}: {message}")

    def finish(self, inform: Callable[[str], None]) -> None:
        """Print the closing messages: totals of repeated warnings, and the untranslated lines.

        Lines whose translation failed go to `self.warn`, and those skipped on purpose to `inform`.
        """
        for kind, count in self._doubts.items():
            if count > _EXAMPLES:
                self.warn(f"In all, {count:,} translations have {kind}.")
        for reason in Reason:
            if lines := sorted(line for line, why in self.left if why is reason):
                is_a_failure = reason in (Reason.STRUCTURE, Reason.COPY, Reason.LETTERS)
                (self.warn if is_a_failure else inform)(_describe_left(lines, reason))

    @property
    def summary(self) -> str:
        total = self.translated + len(self.left)
        return f"Translated {self.translated:,} of {total:,} segment{'s' * (total != 1)}."


def _describe_left(lines: list[int], reason: Reason) -> str:
    what = f"{len(lines):,} segments were left as they were"
    what = what if lines[1:] else "1 segment was left as it was"
    lines = list(dict.fromkeys(lines))
    more = f" and {len(lines) - _LINES:,} more" if lines[_LINES:] else ""
    listed = ", ".join(map(str, lines[:_LINES]))
    return f"{what}, because {reason}: line{'s' * bool(lines[1:])} {listed}{more}."


def number_mismatch(source: str, translation: str) -> str | None:
    """Return a warning if the numbers in `translation` differ from those in `source`, or None."""
    if not _DIGIT.search(source + translation):
        return None
    read, written = _NUMBER.findall(source), _NUMBER.findall(translation)

    def surplus(numbers: list[str], others: list[str]) -> str:
        spellings = {_value(number): number for number in numbers}
        values = Counter(map(_value, numbers)) - Counter(map(_value, others))
        return "; ".join(spellings[value] for value in values.elements()) or "none"

    if read == written or Counter(map(_value, read)) == Counter(map(_value, written)):
        return None
    lost, new = surplus(read, written), surplus(written, read)
    return f"The numbers differ: the source has {lost}, and the translation {new}."


def _value(number: str) -> str:
    """The number in ASCII digits, without separators or leading zeros."""
    return "".join(str(int(digit)) for digit in _DIGIT.findall(number)).lstrip("0")
