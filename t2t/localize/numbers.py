"""Checking that a translation has the numbers of its source."""

import re
from collections import Counter

# Digits with any separators of thousands. A decimal fraction counts as a number of its own, so
# that 2.5 and 2,5 are equal, as are 03/04/2024 and 3.4.2024.
_NUMBER = re.compile(r"\d{1,3}(?:[.,'’ \xa0\u202f]\d{3}(?!\d))+|\d+")
_DIGIT = re.compile(r"\d")


def difference(source: str, translation: str) -> str | None:
    """A sentence that says how the numbers differ, or None if they do not."""
    read, written = _NUMBER.findall(source), _NUMBER.findall(translation)
    if read == written or Counter(map(_value, read)) == Counter(map(_value, written)):
        return None
    listed = ["; ".join(numbers) or "none" for numbers in _unmatched(read, written)]
    return f"The numbers differ: the source has {listed[0]}, and the translation {listed[1]}."


def _unmatched(read: list[str], written: list[str]) -> list[list[str]]:
    """The numbers of each side that the other lacks, as they are spelled."""
    sides = []
    for numbers, others in (read, written), (written, read):
        spellings = {_value(number): number for number in numbers}
        surplus = Counter(map(_value, numbers)) - Counter(map(_value, others))
        sides.append([spellings[value] for value in surplus.elements()])
    return sides


def _value(number: str) -> str:
    """The number in ASCII digits, without separators or leading zeros."""
    return "".join(str(int(digit)) for digit in _DIGIT.findall(number)).lstrip("0")
