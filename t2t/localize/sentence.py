"""A sentence's slots: its terms and protected marks, and the stand-ins that the model is shown.

One sentence of a text: what the model is shown of it, and how its translation is restored.

A protected mark is shown as a stand-in, a letter or a number that models copy, and is put back in
that stand-in's place. If a translation lacks a stand-in or a glossary's term, the sentence is
searched again with that as a constraint. The model is then shown the term already translated,
which leads it to write the term in the right place.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import regex

from t2t.localize import glossary as glossaries
from t2t.localize import masking
from t2t.localize.alignment import Cell
from t2t.localize.coverage import Simplified
from t2t.localize.glossary import Glossary
from t2t.localize.masking import Masked
from t2t.localize.segments import ATOM, Kind, Mark, Piece, in_turn, plain
from t2t.text.sentences import OBJECT, UNSPACED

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


_LONGEST_WORD = 40
_LEAST_SHARE = 0.3  # A word with more of its alignment on a slot is that slot's translation.


@dataclass(frozen=True)
class Sentence:
    start: int
    """Its place in the masked text."""
    text: str
    slots: tuple[Slot, ...] = ()
    simplified: dict[int, Simplified] = field(default_factory=dict)
    """The text that is shown in a plainer spelling, by its place."""
    is_in_capitals: bool = False
    is_a_part: bool = False
    """Whether it was cut from a sentence that is too long for the model."""

    @classmethod
    def of(
        cls, masked: Masked, start: int, end: int, glossary: Glossary | None, keeps_case: bool
    ) -> "Sentence":
        text = masked.text[start:end]
        is_in_capitals = masking.is_in_capitals(text) and not keeps_case
        if is_in_capitals:
            text = masking.as_ordinary_text(text)
        if not (glossary or masked.marks or masked.simplified):
            return cls(start, text, is_in_capitals=is_in_capitals)
        marks = {n: masked.marks[start + n] for n, sign in enumerate(text) if sign == OBJECT}
        places = (place for place in range(start, end) if place in masked.simplified)
        simplified = {place - start: masked.simplified[place] for place in places}
        slots = slots_of(text, marks, simplified, glossary, is_in_capitals, masked.is_singular)
        return cls(start, text, slots, simplified, is_in_capitals)

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def shown(self) -> str:
        """The model's source."""
        return "".join(text for text, _, _ in self._parts) if self.slots else self.text

    def origins(self) -> np.ndarray:
        """For each character of `shown`, the place in `text` that it came from."""
        places = (np.linspace(a, b, len(text), endpoint=False) for text, a, b in self._parts)
        return np.concatenate(list(places)).round(6).astype(int)

    def known_texts(self) -> Iterator[str]:
        """Yield the texts whose words a translation may have copied."""
        yield self.text
        for slot in self.slots:
            yield from slot.targets

    def missing(self, translation: str) -> list[Slot]:
        """The slots that have no place in a translation of `shown`."""
        if not self.slots:
            return []
        atoms, wanted = set(ATOM.findall(translation)), Counter(s.targets for s in self.slots)
        return [
            slot
            for slot in self.slots
            if (slot.mark and slot.shown not in atoms)
            or (not slot.mark and self._count(slot, translation) < wanted[slot.targets])
        ]

    def out_of_order(self, translation: str) -> list[Slot]:
        """All the slots that must keep their order, if a translation has changed it."""
        slots = {slot.shown: slot for slot in self.slots if slot.keeps_order}
        if len(slots) < 2:
            return []
        written = list(dict.fromkeys(atom for atom in ATOM.findall(translation) if atom in slots))
        is_in_order = written == [stand_in for stand_in in slots if stand_in in written]
        return [] if is_in_order else list(slots.values())

    def mistranslated(self, translation: str) -> list[str]:
        """The terms that have their translation at least once, but not wherever they occur."""
        slots = (slot for slot in self.missing(translation) if not slot.mark)
        return [self.text[s.start : s.end] for s in slots if self._count(s, translation)]

    def with_constraints_for(
        self, missing: Iterable[Slot], is_known: Callable[[str], bool]
    ) -> "Sentence":
        """This sentence for a constrained search. `is_known` says whether the model has a text."""
        starts, slots = {slot.start for slot in missing}, []
        letters = free_stand_ins(LETTERS, " ".join([*self.known_texts(), self.shown]))
        for slot in self.slots:
            if slot.start in starts and not slot.mark:
                target = slot.targets[0]
                if is_known(target):
                    slot = replace(slot, shown=target)
                else:
                    slot = replace(slot, shown=next(letters), mark=Mark(Kind.PROTECTED, target))
            slots.append(replace(slot, is_forced=slot.is_forced or slot.start in starts))
        return replace(self, slots=tuple(slots))

    def restored(
        self, translation: str, weights: np.ndarray | None, number: int, language: str
    ) -> list[Cell]:
        """A translation with all its marks back. `weights` aligns its `ATOM`s with `text`.

        Weights are needed if something is `missing`, which is then put beside the word that is
        best aligned with it.
        """
        is_plain = weights is None and not self.slots and not self.simplified
        atoms = [translation] if is_plain else ATOM.findall(translation)
        rows = itertools.repeat(None) if weights is None else weights
        cells = [
            Cell(atom, self.start, self.end, row, number)
            for atom, row in zip(atoms, rows, strict=False)
        ]
        if not is_plain:
            cells = self._with_original_spellings(self._with_marks(self._rejoined(cells)))
            for slot in self.missing(translation):
                if slot.mark or not self._count(slot, translation):
                    self._insert(cells, slot, number)
        if self.is_in_capitals:
            cells = [
                cell._replace(piece=masking.in_capitals(cell.piece, language)) for cell in cells
            ]
        return cells or [Cell("", self.start, self.end, None, number)]

    def in_stand_ins(self, cells: list[Cell]) -> str:
        """A `restored` translation as the model would write it, for the model to score."""
        stand_ins = {slot.mark: slot.shown for slot in self.slots}
        pieces = (cell.piece for cell in cells)
        return plain(
            stand_ins.get(each, each) if isinstance(each, Mark) else each for each in pieces
        )

    @cached_property
    def _parts(self) -> list[tuple[str, int, int]]:
        """The pieces of `shown`, each with its range in `text`."""
        parts, done = [], 0
        for slot in self.slots:
            # A stand-in must not run together with a word or with another stand-in.
            before, after = (
                " " if slot.mark and _is_in_a_word(self.text[place : place + 1]) else ""
                for place in (slot.start - 1, slot.end)
            )
            parts.append((self.text[done : slot.start], done, slot.start))
            parts.append((before + slot.shown + after, slot.start, slot.end))
            done = slot.end
        return [*parts, (self.text[done:], done, len(self.text))]

    def _count(self, slot: Slot, translation: str) -> int:
        if self.is_in_capitals:
            return glossaries.occurrences([t.lower() for t in slot.targets], translation.lower())
        return glossaries.occurrences(slot.targets, translation)

    def _rejoined(self, cells: list[Cell]) -> list[Cell]:
        """Join each stand-in to a copied word that it was joined to, and to no other digits."""
        pairs = set()
        for slot in (slot for slot in self.slots if slot.mark):
            before = ATOM.findall(self.text[max(0, slot.start - _LONGEST_WORD) : slot.start])
            after = ATOM.findall(self.text[slot.end : slot.end + _LONGEST_WORD])
            pairs |= {(word, slot.shown) for word in before[-1:] if _is_in_a_word(word)}
            pairs |= {(slot.shown, word) for word in after[:1] if _is_in_a_word(word)}
        pieces = ["", *(cell.piece for cell in cells), ""]
        stand_ins, spaced = {slot.shown for slot in self.slots if slot.mark}, []
        for cell, before, after in zip(cells, pieces, pieces[2:], strict=False):
            if cell.piece != " " or (before, after) not in pairs:
                spaced.append(cell)
            if (
                cell.piece in stand_ins
                and str(after).isdigit()
                and (cell.piece, after) not in pairs
            ):
                spaced.append(cell._replace(piece=" "))  # The digits would change an address.
        return spaced

    def _with_marks(self, cells: list[Cell]) -> list[Cell]:
        """Replace each stand-in with its mark. One that the model wrote twice is left out."""
        slots = {slot.shown: slot for slot in self.slots if slot.mark}
        restored: list[Cell] = []
        seen: set[Slot] = set()
        for cell in cells:
            if not (slot := slots.get(str(cell.piece))):
                restored.append(cell)
            elif slot not in seen:
                seen.add(slot)
                restored.append(self._cell_of(slot, cell.sentence, cell.weights is not None))
            elif restored[-1].piece == " ":
                restored.pop()
        return restored

    def _with_original_spellings(self, cells: list[Cell]) -> list[Cell]:
        """Undo the simplifications that the model copied, where it is clear which is which."""
        # Short ones come first, as a word can no longer be found once its phrase is one cell.
        for shown in sorted(dict.fromkeys(x.shown for x in self.simplified.values()), key=len):
            originals = [
                each.original if (each := self.simplified.get(match.start())) else shown
                for match in regex.finditer(_as_whole_atoms(shown), self.text)
            ]
            atoms, pieces = ATOM.findall(shown), [cell.piece for cell in cells]
            places = [n for n in range(len(cells)) if pieces[n : n + len(atoms)] == atoms]
            if len(set(originals)) == 1:
                originals = originals[:1] * len(places)
            is_apart = all(a + len(atoms) <= b for a, b in itertools.pairwise(places))
            if len(originals) == len(places) and is_apart:
                for place, original in reversed(list(zip(places, originals, strict=True))):
                    cells[place : place + len(atoms)] = [cells[place]._replace(piece=original)]
        return cells

    def _insert(self, cells: list[Cell], slot: Slot, number: int) -> None:
        """Put in a slot that the translation lacks.

        It replaces any word that the model made of it. Otherwise it goes after the translation of
        the words before it.
        """
        start, end = self.start + slot.start, self.start + slot.end
        shares = {
            place: cell.share(start, end)
            + (slot.shown in cell.piece and cell.piece not in self.text)
            for place, cell in enumerate(cells)
            if isinstance(cell.piece, str) and cell.piece.isalnum()
        }
        if max(shares.values(), default=0) > _LEAST_SHARE:
            cells[max(shares, key=shares.__getitem__)] = self._cell_of(slot, number, True)
            return
        leanings = [
            0 if cell.piece == " " else cell.share(0, start) - cell.share(start, self.end)
            for cell in cells
        ]
        totals = np.cumsum([0, *leanings])
        pieces = [" ", *(cell.piece for cell in cells), " "]
        gaps = [n for n in range(len(cells) + 1) if not all(map(_is_in_a_word, pieces[n : n + 2]))]
        if str(pieces[-2]) in ".!?" and slot.end < len(self.text):
            gaps = gaps[:-1] or gaps
        place = max(gaps, key=totals.__getitem__)
        space = Cell(" ", self.start, self.end, np.zeros(len(self.text)), number)
        before = [space] if pieces[place] != " " else []
        after = [space] if _is_in_a_word(pieces[place + 1]) else []
        cells[place:place] = [*before, self._cell_of(slot, number, True), *after]

    def _cell_of(self, slot: Slot, number: int | None, is_aligned: bool) -> Cell:
        weights = np.zeros(len(self.text))
        weights[slot.start : slot.end] = 1 / (slot.end - slot.start)
        piece = slot.mark or slot.targets[0]
        return Cell(piece, self.start, self.end, weights if is_aligned else None, number)


def _as_whole_atoms(text: str) -> str:
    """A pattern that does not match within a word."""
    before, after = (r"\b" if sign.isalnum() else "" for sign in (text[0], text[-1]))
    return before + regex.escape(text) + after


def _is_in_a_word(piece: Piece) -> bool:
    if isinstance(piece, Mark) or piece == OBJECT:
        return True
    return piece[:1].isalnum() and not UNSPACED.match(piece)
