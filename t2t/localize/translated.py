"""A segment's translation, assembled from the translations of its sentences."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import regex

from t2t.data.text import weighted_length
from t2t.localize import escaping, masking, report
from t2t.localize.alignment import Cell, project_tags
from t2t.localize.coverage import HOLE
from t2t.localize.masking import Masked
from t2t.localize.protection import Scanned
from t2t.localize.report import Doubt, Outcome, Reason
from t2t.localize.segments import LETTER, Kind, Piece, Segment, spans_in
from t2t.localize.sentence import Constraint, Sentence
from t2t.text.sentences import space_between

_WORD = regex.compile(r"\w+")
_PROSE_IN_BRACES = regex.compile(r"\{(?![{%#])(?=.*?\p{L} \p{Ll}+ \p{Ll}).*\}", regex.DOTALL)
_LONGEST_NAMES = 32  # In characters: about five words.
_WORDS_OF_A_SENTENCE = 4  # A copy of fewer words may be a name, and gets no warning.


class Draft(NamedTuple):
    """A translation of one sentence, as the model wrote it."""

    sentence: Sentence
    text: str
    score: float
    confidence: float
    faults: list[Constraint]
    """The constraints that the text does not meet, or has in the wrong order."""
    weights: np.ndarray | None = None
    """The alignment of `text`'s words and symbols with the source's characters, if computed."""

    @property
    def words(self) -> list[str]:
        return _WORD.findall(self.text)

    @property
    def is_a_copy(self) -> bool:
        """Whether the model only copied the source's words, and the source has no glossary term."""
        pairs = zip_longest(_WORD.finditer(self.text), _WORD.finditer(self.sentence.shown))
        if any(not (own and other and own[0] == other[0]) for own, other in pairs):
            return False
        return not any(constraint.targets for constraint in self.sentence.constraints)

    @property
    def can_be_mended(self) -> bool:
        """Whether inserting the missing spans and terms would satisfy all the constraints."""
        sentence = self.sentence
        return not sentence.out_of_order(self.text) and not sentence.mistranslated(self.text)


@dataclass(frozen=True)
class Translated:
    """One translation of a line, or of a document's segment."""

    scanned: Scanned
    source: Masked
    drafts: list[Draft]
    """The translation of each sentence. If the list is empty, the segment stays untranslated."""
    cells: list[Cell]
    inner: Mapping[Segment, "Translated"]
    """The translations of the segments inside the protected spans, such as alt texts."""
    has_failed: bool = False
    """Whether the segment stays untranslated because every translation broke its markup."""

    @property
    def pieces(self) -> list[Piece]:
        return [cell.piece for cell in self.cells]

    @property
    def text(self) -> str:
        return "".join(self._raw_pieces)

    @property
    def score(self) -> float:
        return sum(draft.score for draft in self.drafts)

    @property
    def confidence(self) -> float:
        """That of the most doubtful sentence, or 0 if prose had to stay untranslated."""
        has_gap = self.has_failed or self._has_unreadable_prose
        own = 0.0 if has_gap else min((each.confidence for each in self.drafts), default=1.0)
        return min([own, *(each.confidence for each in self.inner.values())])

    @property
    def keeps_structure(self) -> bool:
        return not self.drafts or escaping.keeps_structure(
            self.scanned, self.source.pieces, self.pieces
        )

    @cached_property
    def outcome(self) -> Outcome:
        """The text to write into the document, with the counts and warnings for its report."""
        if not all(draft.is_a_copy for draft in self.drafts):
            doubts = tuple(_find_doubts(self.source.text, self.drafts, self.pieces))
            own = Outcome(self.scanned.segment.syntax.finish(self.text), 1, (), doubts)
        else:
            own = Outcome(escaping.write_source(self.scanned, self._inner_texts), 0, self._why_left)
        if not self.inner:
            return own
        outcomes = [own, *(each.outcome for each in self.inner.values())]
        return Outcome(
            own.text,
            sum(outcome.translated for outcome in outcomes),
            tuple(reason for outcome in outcomes for reason in outcome.left),
            tuple(doubt for outcome in outcomes for doubt in outcome.doubts),
        )

    @property
    def warning(self) -> str | None:
        """A message that says what a person should check in this translation, or None."""
        messages = [doubt.message for doubt in self.outcome.doubts]
        if Reason.STRUCTURE in self.outcome.left:
            messages.append(f"Text was left as it was, because {Reason.STRUCTURE}.")
        return " ".join(messages) or None

    def warnings_by_sentence(self) -> list[str | None]:
        pieces: dict[int | None, list[Piece]] = {}
        for cell in self.cells:
            pieces.setdefault(cell.sentence, []).append(cell.piece)
        doubts = (
            _find_doubts(draft.sentence.text, [draft], pieces.get(number, []))
            for number, draft in enumerate(self.drafts)
        )
        return [" ".join(doubt.message for doubt in each) or None for each in doubts]

    def by_sentence(self) -> list[str]:
        """Split the output: sentences are at odd indices, and the text around them at even ones."""
        parts, place = [""] * (2 * len(self.drafts) + 1), 0
        for cell, text in zip(self.cells, self._raw_pieces, strict=False):
            if cell.sentence is None:
                place += place % 2
            else:
                place = max(place, 2 * cell.sentence + 1)
            parts[place] += text
        return parts

    @cached_property
    def _raw_pieces(self) -> list[str]:
        if not self.drafts:
            return [escaping.write_source(self.scanned, self._inner_texts)]
        return escaping.write_pieces(
            self.scanned, self.source.pieces, self.pieces, self._inner_texts
        )

    @property
    def _inner_texts(self) -> dict[Segment, str]:
        return {segment: each.outcome.text for segment, each in self.inner.items()}

    @property
    def _has_unreadable_prose(self) -> bool:
        """Whether the vocabulary lacks the letters of the whole segment, or of more than names."""
        if not self.source.spans:
            return False
        protected = set(spans_in(self.source.pieces))  # Masking added the other spans.
        unread = (span.text for span in self.source.spans.values() if span not in protected)
        length = sum(weighted_length(text) for text in unread if LETTER.search(text))
        return length > (_LONGEST_NAMES if self.drafts else 0)

    @property
    def _why_left(self) -> tuple[Reason, ...]:
        """Why the segment was not translated. A segment without any letters needs no reason."""
        if self.has_failed:
            return (Reason.STRUCTURE,)
        if self.drafts:
            return (Reason.COPY,)
        if self._has_unreadable_prose:
            return (Reason.LETTERS,)
        spans = (span for span in self.source.spans.values() if span.kind is Kind.WORD)
        has_code = any(LETTER.search(span.text) for span in spans if not span.parts)
        return (Reason.CODE,) if has_code else ()


def _find_doubts(source: str, drafts: list[Draft], pieces: list[Piece]) -> Iterator[Doubt]:
    words = "".join(piece if isinstance(piece, str) else "|" for piece in pieces)
    if difference := report.number_mismatch(source, words):
        yield Doubt("numbers that differ from their source's", difference)
    terms = (term for draft in drafts for term in draft.sentence.mistranslated(draft.text))
    for term in dict.fromkeys(terms):
        yield Doubt("a term in another translation", f"Not every {term!r} has its translation.")
    if HOLE in words:
        message = f"The model cannot write a letter, for which {HOLE} stands."
        yield Doubt("a letter that the model cannot write", message)
    if any(_PROSE_IN_BRACES.fullmatch(span.text) for span in spans_in(pieces) if not span.parts):
        message = "Words in braces are taken for a placeholder, and are not translated."
        yield Doubt("words in braces, which are not translated", message)
    if any(draft.sentence.is_a_part for draft in drafts):
        message = "A sentence is too long for the model, and is translated in parts."
        yield Doubt("a sentence that is translated in parts", message)
    if any(each.is_a_copy and len(each.words) >= _WORDS_OF_A_SENTENCE for each in drafts):
        message = "The model gave a sentence back unchanged."
        yield Doubt("a sentence that the model gave back unchanged", message)


def assemble(masked: Masked, drafts: list[Draft], language: str) -> list[Cell]:
    """Join the translated sentences, and put back the text between them and the inline tags."""
    cells, done = list[Cell](), 0
    for number, (sentence, text, *_, weights) in enumerate(drafts):
        gap = _copy_cells(masked, done, sentence.start)
        if number and masked.text[done : sentence.start] in ("", " "):
            space = space_between(drafts[number - 1].text, text)
            gap = [Cell(space, done, sentence.start)]
        cells += [*gap, *sentence.restore(text, weights, number, language)]
        done = sentence.end
    cells += _copy_cells(masked, done, len(masked.text))
    if masked.tags:
        cells = project_tags(cells, masked.tags, masked.text)
        pieces = masking.restore_capitals([cell.piece for cell in cells], language)
        cells = [cell._replace(piece=piece) for cell, piece in zip(cells, pieces, strict=True)]
    return cells


def _copy_cells(masked: Masked, start: int, end: int) -> list[Cell]:
    """Return `masked.text[start:end]`, which is outside all sentences, as untranslated `Cell`s."""
    cells, place = [], start
    while place < end:
        piece, length = masked.spans.get(place, masked.text[place]), 1
        if simplified := masked.simplified.get(place):
            piece, length = simplified.original, len(simplified.shown)
        cells.append(Cell(piece, place, place + length))
        place += length
    return cells
