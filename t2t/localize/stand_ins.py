"""A sentence's slots: its terms and protected marks, and the stand-ins that the model is shown."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import regex

from t2t.localize.coverage import Simplified
from t2t.localize.glossary import Glossary
from t2t.localize.marks import ATOM, Kind, Mark
from t2t.localize.shapes import in_turn

LETTERS = "XYZQWK"
_FIRST_NUMBER = 37  # A smaller number may be spelled out, or be a day or an hour.
_IS_A_QUANTITY = regex.compile(r"[\p{Sm}\p{P} ]*\p{N}[\p{N}\p{Sm}\p{P} ]*|%[\d$.l]*[diuf]|#")


@dataclass(frozen=True)
class Slot:
    """A part of the sentence, `text[start:end]`, that must have its place in the translation."""

    start: int
    end: int
    shown: str
    """What the model reads there."""
    mark: Mark | None = None
    """What takes the place of `shown` in the translation, if that is a stand-in."""
    targets: tuple[str, ...] = ()
    """The translations of a term, of which one must be written."""
    is_forced: bool = False
    """Whether the search is constrained to write `shown`."""

    @property
    def keeps_order(self) -> bool:
        return bool(self.mark and in_turn([self.mark]))


def slots_of(
    text: str,
    marks: dict[int, Mark],
    simplified: dict[int, Simplified],
    glossary: Glossary | None,
    ignore_case: bool,
    is_singular: bool,
) -> tuple[Slot, ...]:
    """A slot for each term, and for each protected mark that is not part of a term."""
    slots, marks, terms = [], dict(marks), []
    if glossary:
        atoms = list(ATOM.finditer(text))
        words = {place: mark.text for place, mark in marks.items()}
        words |= {
            place: each.original for place, each in simplified.items() if each.shown.isalpha()
        }
        terms = glossary.find([words.get(atom.start(), atom[0]) for atom in atoms], ignore_case)
    taken = " ".join([text, *(target for term in terms for target in term.targets)])
    letters, numbers = free_stand_ins(LETTERS, taken), free_stand_ins((), taken)
    if is_singular and "1" not in ATOM.findall(taken):
        numbers = itertools.chain(["1"], numbers)
    for first, last, targets in terms:
        start, end = atoms[first].start(), atoms[last - 1].end()
        covered = [marks.pop(place) for place in range(start, end) if place in marks]
        if covered:
            slots.append(Slot(start, end, next(letters), Mark(Kind.PROTECTED, targets[0])))
        else:
            slots.append(Slot(start, end, text[start:end], targets=targets))
    for place, mark in marks.items():
        stand_ins = numbers if _IS_A_QUANTITY.fullmatch(mark.text) else letters
        slots.append(Slot(place, place + 1, next(stand_ins), mark))
    return tuple(sorted(slots, key=lambda slot: slot.start))


def free_stand_ins(letters: Iterable[str], text: str) -> Iterator[str]:
    """Stand-ins that do not occur in `text`: the letters, and then numbers.

    With letters the numbers are even, and otherwise odd, so that two such series never meet.
    """
    taken = set(ATOM.findall(text.upper()))
    numbers = map(str, itertools.count(_FIRST_NUMBER + bool(letters), 2))
    return (stand_in for stand_in in itertools.chain(letters, numbers) if stand_in not in taken)
