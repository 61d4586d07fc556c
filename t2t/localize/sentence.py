"""One sentence of a segment: the model's input for it, and restoring the spans in its output.

The model reads a stand-in, such as "X", for each protected span, and the span then replaces the
copied stand-in. Most translations keep their stand-ins and glossary terms, so the first search is
unconstrained. Otherwise the sentence is searched again with constraints. The model then reads each
term already translated, because a constraint alone does not say where the term belongs.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import regex

from t2t.localize import masking
from t2t.localize.alignment import Cell
from t2t.localize.coverage import Simplified
from t2t.localize.glossary import Glossary, occurrences
from t2t.localize.masking import Masked
from t2t.localize.segments import ATOM, Kind, Piece, Protected, plain_text
from t2t.text.sentences import OBJECT, UNSPACED

_LETTERS = "XYZQWK"  # The stand-ins for words. Quantities get numbers.
# The smallest number that stands in for a span. A model might spell out a smaller one, or rewrite
# it as a date or a time.
_FIRST_NUMBER = 37
_IS_A_QUANTITY = regex.compile(r"[\p{Sm}\p{P} ]*\p{N}[\p{N}\p{Sm}\p{P} ]*|%[\d$.l]*[diuf]|#")
_LONGEST_WORD = 40
# A translated word counts as the translation of a span or a glossary term if more than this share
# of its alignment weight is on that span or term.
_LEAST_SHARE = 0.3


@dataclass(frozen=True)
class Constraint:
    """A protected span or glossary term at `Sentence.text[start:end]` that the output must have."""

    start: int
    end: int
    shown: str
    """What the model reads in place of `text[start:end]`: a stand-in such as "X", or a term."""
    span: Protected | None = None
    """The span that replaces `shown` in the translation, if `shown` is a stand-in."""
    targets: tuple[str, ...] = ()
    """The translations of a term, of which one must be written."""
    is_forced: bool = False
    """Whether the search is constrained to write `shown`."""

    @property
    def keeps_order(self) -> bool:
        return bool(self.span and self.span.is_positional)


@dataclass(frozen=True)
class Sentence:
    """A sentence of a masked segment, with the constraints on its translation."""

    start: int
    """The index in `Masked.text` at which the sentence starts."""
    text: str
    constraints: tuple[Constraint, ...] = ()
    simplified: dict[int, Simplified] = field(default_factory=dict)
    """The words that the model reads in a plainer spelling, by their index in `text`."""
    is_in_capitals: bool = False
    is_a_part: bool = False
    """Whether this is one part of a sentence that is too long for the model."""

    @classmethod
    def of(
        cls, masked: Masked, start: int, end: int, glossary: Glossary | None, keeps_case: bool
    ) -> "Sentence":
        text = masked.text[start:end]
        is_in_capitals = masking.is_in_capitals(text) and not keeps_case
        if is_in_capitals:
            text = masking.lower_capitals(text)
        places = range(start, end) if masked.simplified else ()
        simplified = {n - start: masked.simplified[n] for n in places if n in masked.simplified}
        sentence = cls(start, text, (), simplified, is_in_capitals)
        return sentence._constrain(masked, glossary) if glossary or masked.spans else sentence

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def shown(self) -> str:
        """The text that the model reads, with a letter or a number for each protected span."""
        return "".join(text for text, _, _ in self._parts) if self.constraints else self.text

    def origins(self) -> np.ndarray:
        """For each character of `shown`, the index in `text` that it came from."""
        places = (np.linspace(a, b, len(text), endpoint=False) for text, a, b in self._parts)
        return np.concatenate(list(places)).round(6).astype(int)

    def known_texts(self) -> Iterator[str]:
        """Yield the sentence and its glossary translations, whose words the model may copy."""
        yield self.text
        for each in self.constraints:
            yield from each.targets

    def missing(self, translation: str) -> list[Constraint]:
        """Return the constraints whose stand-in or glossary term is missing from `translation`."""
        if not self.constraints:
            return []
        atoms, wanted = set(ATOM.findall(translation)), Counter(s.targets for s in self.constraints)

        def is_met(each: Constraint) -> bool:
            if each.span:
                return each.shown in atoms
            return self._count(each, translation) >= wanted[each.targets]

        return [each for each in self.constraints if not is_met(each)]

    def out_of_order(self, translation: str) -> list[Constraint]:
        """Return all positional placeholders, such as %s, if `translation` reorders them."""
        ordered = {each.shown: each for each in self.constraints if each.keeps_order}
        if len(ordered) < 2:
            return []
        written = list(dict.fromkeys(atom for atom in ATOM.findall(translation) if atom in ordered))
        is_in_order = written == [stand_in for stand_in in ordered if stand_in in written]
        return [] if is_in_order else list(ordered.values())

    def mistranslated(self, translation: str) -> list[str]:
        """Return the terms that get their glossary translation sometimes, but not every time."""
        constraints = (each for each in self.missing(translation) if not each.span)
        return [self.text[s.start : s.end] for s in constraints if self._count(s, translation)]

    def with_constraints_for(
        self, missing: Iterable[Constraint], is_known: Callable[[str], bool]
    ) -> "Sentence":
        """Return a copy that forces the `missing` constraints, with their terms already translated.

        If `is_known` says that the model cannot spell a term's translation, a letter stands for it.
        """
        starts, constraints = {each.start for each in missing}, []
        letters = _unused_stand_ins(_LETTERS, " ".join([*self.known_texts(), self.shown]))
        for each in self.constraints:
            if each.start in starts and not each.span:
                target = each.targets[0]
                if is_known(target):
                    each = replace(each, shown=target)
                else:
                    each = replace(each, shown=next(letters), span=Protected(Kind.WORD, target))
            constraints.append(replace(each, is_forced=each.is_forced or each.start in starts))
        return replace(self, constraints=tuple(constraints))

    def restore(
        self, translation: str, weights: np.ndarray | None, number: int, language: str
    ) -> list[Cell]:
        """Split `translation` into `Cell`s, and put back the source's protected spans and capitals.

        `weights` aligns the translation's words and symbols with `text`, and is needed to insert
        any missing span or term. `number` is the sentence's index in its segment.
        """
        is_plain = weights is None and not self.constraints and not self.simplified
        atoms = [translation] if is_plain else ATOM.findall(translation)
        rows = itertools.repeat(None) if weights is None else weights
        cells = [
            Cell(atom, self.start, self.end, row, number)
            for atom, row in zip(atoms, rows, strict=False)
        ]
        if not is_plain:
            cells = self._restore_spellings(self._replace_stand_ins(self._rejoin_stand_ins(cells)))
            for each in self.missing(translation):
                if each.span or not self._count(each, translation):
                    self._insert(cells, each, number)
        if self.is_in_capitals:
            cells = [
                cell._replace(piece=masking.to_capitals(cell.piece, language)) for cell in cells
            ]
        return cells or [Cell("", self.start, self.end, None, number)]

    def in_stand_ins(self, cells: list[Cell]) -> str:
        """Join `cells` into text for the model to score, with stand-ins such as "X" for spans."""
        stand_ins = {each.span: each.shown for each in self.constraints}
        pieces = (cell.piece for cell in cells)
        return plain_text(
            stand_ins.get(each, each) if isinstance(each, Protected) else each for each in pieces
        )

    def _constrain(self, masked: Masked, glossary: Glossary | None) -> "Sentence":
        """Return a copy with a constraint for each glossary term and each other protected span."""
        text, constraints, terms = self.text, [], []
        spans = {n: masked.spans[self.start + n] for n, each in enumerate(text) if each == OBJECT}
        if glossary:
            atoms = list(ATOM.finditer(text))
            words = {place: span.text for place, span in spans.items()}
            words |= {n: x.original for n, x in self.simplified.items() if x.shown.isalpha()}
            originals = [words.get(atom.start(), atom[0]) for atom in atoms]
            terms = glossary.find(originals, ignore_case=self.is_in_capitals)
        taken = " ".join([text, *(target for term in terms for target in term.targets)])
        letters, numbers = _unused_stand_ins(_LETTERS, taken), _unused_stand_ins((), taken)
        if masked.is_singular and "1" not in ATOM.findall(taken):
            numbers = itertools.chain(["1"], numbers)
        for first, last, targets in terms:
            start, end = atoms[first].start(), atoms[last - 1].end()
            covered = [spans.pop(place) for place in range(start, end) if place in spans]
            if covered:
                span = Protected(Kind.WORD, targets[0])  # The model cannot read the term itself.
                constraints.append(Constraint(start, end, next(letters), span))
            else:
                constraints.append(Constraint(start, end, text[start:end], targets=targets))
        for place, span in spans.items():
            stand_ins = numbers if _IS_A_QUANTITY.fullmatch(span.text) else letters
            constraints.append(Constraint(place, place + 1, next(stand_ins), span))
        return replace(self, constraints=tuple(sorted(constraints, key=lambda each: each.start)))

    @cached_property
    def _parts(self) -> list[tuple[str, int, int]]:
        """The consecutive parts of the model's input, each with its range in `self.text`."""
        parts, done = [], 0
        for each in self.constraints:
            # A stand-in must not run together with a word or with another stand-in.
            before, after = (
                " " if each.span and _is_in_a_word(self.text[place : place + 1]) else ""
                for place in (each.start - 1, each.end)
            )
            parts.append((self.text[done : each.start], done, each.start))
            parts.append((before + each.shown + after, each.start, each.end))
            done = each.end
        return [*parts, (self.text[done:], done, len(self.text))]

    def _count(self, constraint: Constraint, translation: str) -> int:
        """Count how often `translation` has a glossary translation of the term `constraint`."""
        if self.is_in_capitals:
            return occurrences([t.lower() for t in constraint.targets], translation.lower())
        return occurrences(constraint.targets, translation)

    def _rejoin_stand_ins(self, cells: list[Cell]) -> list[Cell]:
        """Remove the spaces that were added between a placeholder and a word, as in "{n}px"."""
        pairs = set()
        for each in (each for each in self.constraints if each.span):
            before = ATOM.findall(self.text[max(0, each.start - _LONGEST_WORD) : each.start])
            after = ATOM.findall(self.text[each.end : each.end + _LONGEST_WORD])
            pairs |= {(word, each.shown) for word in before[-1:] if _is_in_a_word(word)}
            pairs |= {(each.shown, word) for word in after[:1] if _is_in_a_word(word)}
        pieces = ["", *(cell.piece for cell in cells), ""]
        stand_ins, spaced = {each.shown for each in self.constraints if each.span}, []
        for cell, before, after in zip(cells, pieces, pieces[2:], strict=False):
            if cell.piece != " " or (before, after) not in pairs:
                spaced.append(cell)
            is_before_digits = cell.piece in stand_ins and str(after).isdigit()
            if is_before_digits and (cell.piece, after) not in pairs:
                # Keep the stand-in apart from following digits, which would otherwise become part
                # of the restored span, such as a URL.
                spaced.append(cell._replace(piece=" "))
        return spaced

    def _replace_stand_ins(self, cells: list[Cell]) -> list[Cell]:
        """Replace each stand-in, such as "X", with its protected span, and drop repeated copies."""
        unplaced: dict[Piece, Constraint] = {x.shown: x for x in self.constraints if x.span}
        stand_ins, restored = set(unplaced), list[Cell]()
        for cell in cells:
            if cell.piece not in stand_ins:
                restored.append(cell)
            elif each := unplaced.pop(cell.piece, None):
                restored.append(self._cell_of(each, cell.sentence, cell.weights is not None))
            elif restored[-1].piece == " ":
                restored.pop()
        return restored

    def _restore_spellings(self, cells: list[Cell]) -> list[Cell]:
        """Turn a copied "naive" back into the source's "naïve", where the match is unambiguous."""
        # Restore short spellings first. Restoring a phrase merges its words into one cell, in which
        # a single word could no longer be found.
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

    def _insert(self, cells: list[Cell], constraint: Constraint, number: int) -> None:
        """Insert into `cells` a protected span or a glossary term that the translation lacks.

        It replaces the word that is aligned with it, if there is one. Otherwise it goes after the
        translation of the words that precede it in the source.
        """
        start, end = self.start + constraint.start, self.start + constraint.end
        shares = {
            place: cell.share(start, end)
            + (constraint.shown in cell.piece and cell.piece not in self.text)
            for place, cell in enumerate(cells)
            if isinstance(cell.piece, str) and cell.piece.isalnum()
        }
        if max(shares.values(), default=0) > _LEAST_SHARE:
            cells[max(shares, key=shares.__getitem__)] = self._cell_of(constraint, number, True)
            return
        leanings = [
            0 if cell.piece == " " else cell.share(0, start) - cell.share(start, self.end)
            for cell in cells
        ]
        totals = np.cumsum([0, *leanings])
        pieces = [" ", *(cell.piece for cell in cells), " "]
        gaps = [n for n in range(len(cells) + 1) if not all(map(_is_in_a_word, pieces[n : n + 2]))]
        if str(pieces[-2]) in ".!?" and constraint.end < len(self.text):
            gaps = gaps[:-1] or gaps
        place = max(gaps, key=totals.__getitem__)
        space = Cell(" ", self.start, self.end, np.zeros(len(self.text)), number)
        before = [space] if pieces[place] != " " else []
        after = [space] if _is_in_a_word(pieces[place + 1]) else []
        cells[place:place] = [*before, self._cell_of(constraint, number, True), *after]

    def _cell_of(self, constraint: Constraint, number: int | None, is_aligned: bool) -> Cell:
        weights = np.zeros(len(self.text))
        weights[constraint.start : constraint.end] = 1 / (constraint.end - constraint.start)
        piece = constraint.span or constraint.targets[0]
        return Cell(piece, self.start, self.end, weights if is_aligned else None, number)


def _as_whole_atoms(text: str) -> str:
    """Return a regex that matches `text`, but not within a longer word."""
    before, after = (r"\b" if sign.isalnum() else "" for sign in (text[0], text[-1]))
    return before + regex.escape(text) + after


def _is_in_a_word(piece: Piece) -> bool:
    if isinstance(piece, Protected) or piece == OBJECT:
        return True
    return piece[:1].isalnum() and not UNSPACED.match(piece)


def _unused_stand_ins(letters: Iterable[str], text: str) -> Iterator[str]:
    """Yield substitutes for protected spans that do not occur in `text`: `letters`, then numbers.

    The numbers are even if `letters` are given and odd otherwise, so the two series never collide.
    """
    taken = set(ATOM.findall(text.upper()))
    numbers = map(str, itertools.count(_FIRST_NUMBER + bool(letters), 2))
    return (stand_in for stand_in in itertools.chain(letters, numbers) if stand_in not in taken)
