"""A line's translation, assembled from those of its sentences."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from t2t.inference.lost_letters import HOLE
from t2t.inference.sentence import Sentence
from t2t.inference.stand_ins import Slot
from t2t.text import capitals, numbers
from t2t.text.marks import Piece, plain
from t2t.text.masking import Masked
from t2t.text.protected import in_turn
from t2t.text.sentences import space_between
from t2t.text.tag_projection import Cell, with_tags


class Draft(NamedTuple):
    """A translation of one sentence, as the model wrote it."""

    sentence: Sentence
    text: str
    score: float
    faults: list[Slot]
    """The slots that it lacks, or has in the wrong order."""
    weights: np.ndarray | None = None


@dataclass(frozen=True)
class Translated:
    """One translation of a line, or of a document's segment."""

    source: Masked
    drafts: list[Draft]
    cells: list[Cell]

    @property
    def pieces(self) -> list[Piece]:
        return [cell.piece for cell in self.cells]

    @property
    def text(self) -> str:
        return plain(self.pieces)

    @property
    def score(self) -> float:
        return sum(draft.score for draft in self.drafts)

    @property
    def warning(self) -> str | None:
        """What a person should check in it, if anything."""
        words = "".join(piece if isinstance(piece, str) else "|" for piece in self.pieces)
        warnings = [numbers.difference(self.source.text, words)]
        terms = (term for draft in self.drafts for term in draft.sentence.mistranslated(draft.text))
        warnings += [f"Not every {term!r} has its translation." for term in dict.fromkeys(terms)]
        if in_turn(self.source.marks.values()) != in_turn(self.pieces):
            warnings.append("The printf placeholders have changed places, so they need numbers.")
        if HOLE in words:
            warnings.append(f"The model cannot write a letter, for which {HOLE} stands.")
        return " ".join(filter(None, warnings)) or None

    def by_sentence(self) -> list[str]:
        """The text in parts: what is before the first sentence, that sentence, and so on."""
        parts, place = [""] * (2 * len(self.drafts) + 1), 0
        for cell in self.cells:
            if cell.sentence is None:
                place += place % 2
            else:
                place = max(place, 2 * cell.sentence + 1)
            parts[place] += plain([cell.piece])
        return parts


def assembled(masked: Masked, drafts: list[Draft], language: str) -> Translated:
    """The drafts as one translation, with what stood between the sentences, and the tags."""
    cells, done = list[Cell](), 0
    for number, (sentence, text, _, _, weights) in enumerate(drafts):
        gap = _copied(masked, done, sentence.start)
        if number and masked.text[done : sentence.start] in ("", " "):
            space = space_between(drafts[number - 1].text, text)
            gap = [Cell(space, done, sentence.start)]
        cells += [*gap, *sentence.restored(text, weights, number, language)]
        done = sentence.end
    cells += _copied(masked, done, len(masked.text))
    if masked.tags:
        cells = with_tags(cells, masked.tags, masked.text)
        pieces = capitals.with_phrases_raised([cell.piece for cell in cells], language)
        cells = [cell._replace(piece=piece) for cell, piece in zip(cells, pieces, strict=True)]
    return Translated(masked, drafts, cells)


def _copied(masked: Masked, start: int, end: int) -> list[Cell]:
    """The cells of a stretch that has no words, and so is not translated."""
    cells, place = [], start
    while place < end:
        piece, length = masked.marks.get(place, masked.text[place]), 1
        if simplified := masked.simplified.get(place):
            piece, length = simplified.original, len(simplified.shown)
        cells.append(Cell(piece, place, place + length))
        place += length
    return cells
