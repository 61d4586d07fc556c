"""Putting a source's inline tags around the corresponding words of its translation."""

import bisect
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from t2t.localize.marks import Kind, Mark, Piece
from t2t.localize.masking import Tag

_ENOUGH = 0.5  # A word is enclosed if this share of its alignment falls within the source's tags.
_SURE = 100.0
_LONGEST_WORD = 30


class Cell(NamedTuple):
    """A piece of a translation, which came from the masked source's `text[start:end]`."""

    piece: Piece
    start: int
    end: int
    weights: np.ndarray | None = None
    """How much it owes to each of those characters. Without weights it owes the same to all."""
    sentence: int | None = None

    def share(self, start: int, end: int) -> float:
        """How much of it came from `text[start:end]`."""
        first, last = max(start, self.start) - self.start, min(end, self.end) - self.start
        if first >= last:
            return 0.0
        if self.weights is None:
            return (last - first) / (self.end - self.start)
        return float(self.weights[first:last].sum())


def with_tags(cells: list[Cell], tags: list[Tag], source: str) -> list[Cell]:
    """The cells with a further one for each tag. The tags are nested as they were in the source."""
    return list(_Projection(cells, source).cells_in(range(len(cells)), tags, (0, len(source))))


@dataclass(frozen=True)
class _Projection:
    cells: list[Cell]
    source: str

    def cells_in(self, room: range, tags: list[Tag], parent: tuple[int, int]) -> Iterator[Cell]:
        """Yield the cells in `room`, with sibling `tags` placed among them."""
        done = room.start
        places = self._places(room, tags, parent)
        for number in sorted(places, key=lambda n: (places[n].start, places[n].stop, n)):
            tag, place = tags[number], places[number]
            yield from self.cells[done : place.start]
            yield self._cell_of(tag.opening, place.start, place)
            if tag.closing:
                yield from self.cells_in(place, tag.children, (tag.start, tag.end))
                yield self._cell_of(tag.closing, place.stop - 1, place)
            done = place.stop
        yield from self.cells[done : room.stop]

    def _places(self, room: range, tags: list[Tag], parent: tuple[int, int]) -> dict[int, range]:
        """A range of cells for each tag. They do not overlap, and the surest tag chooses first."""
        gains = {
            number: self._gains(room, tag.start, tag.end)
            for number, tag in enumerate(tags)
            if tag.start < tag.end and not self._is_a_space_in_a_sentence(tag)
        }
        places: dict[int, range] = {}
        owners: dict[int, range] = {}
        for number in sorted(gains, key=lambda number: -max(gains[number].values(), default=0)):
            if run := _best_run({n: gain for n, gain in gains[number].items() if n not in owners}):
                places[number] = run
                owners |= dict.fromkeys(run, run)
        for number, tag in enumerate(tags):
            if number not in places:
                point = min(max(self._point(room, tag.start, parent), room.start), room.stop)
                if point in owners and owners[point].start < point:
                    point = owners[point].stop
                places[number] = range(point, point)
        return places

    def _gains(self, room: range, start: int, end: int) -> dict[int, float]:
        """For each cell that may have come from `source[start:end]`, the worth of enclosing it."""
        first = bisect.bisect_right(self.cells, start, room.start, room.stop, key=lambda c: c.end)
        last = bisect.bisect_left(self.cells, end, first, room.stop, key=lambda cell: cell.start)
        return {
            number: _weight(cell) * (cell.share(start, end) - _ENOUGH)
            for number, cell in enumerate(self.cells[first:last], first)
            if number > first or not _is_a_space(cell)
        }

    def _point(self, room: range, place: int, parent: tuple[int, int]) -> int:
        """The cell before which a single tag goes. It stays beside the word that it touches."""
        if place in parent:
            return room.start if place == parent[0] else room.stop
        following = bisect.bisect_left(self.cells, place, key=lambda cell: cell.start)
        if not following or self.cells[following - 1].end <= place:  # It is between sentences.
            return following
        before = re.split(r"\s", self.source[max(0, place - _LONGEST_WORD) : place])[-1]
        after = re.split(r"\s", self.source[place : place + _LONGEST_WORD])[0]
        trails = bool(before) and not after[:1].isalnum() or not after
        word = (place - len(before or "  "), place) if trails else (place, place + len(after))
        run = _best_run(self._gains(room, *word))
        return (run.stop if trails else run.start) if run else following

    def _is_a_space_in_a_sentence(self, tag: Tag) -> bool:
        cell = self.cells[bisect.bisect_right(self.cells, tag.start, key=lambda cell: cell.end)]
        return cell.sentence is not None and not self.source[tag.start : tag.end].strip(" ")

    def _cell_of(self, tag: Mark, beside: int, place: range) -> Cell:
        """A tag's cell, which belongs to the sentence that it encloses or touches."""
        is_single = not place or tag.kind is Kind.POINT
        near = self.cells[max(0, place.start - 1) : place.start + 1] if is_single else []
        numbers = [cell.sentence for cell in near or self.cells[beside : beside + 1]]
        return Cell(tag, 0, 0, None, next((n for n in numbers if n is not None), None))


def _is_a_space(cell: Cell) -> bool:
    return cell.weights is not None and cell.piece == " "


def _weight(cell: Cell) -> float:
    """A mark's place in the source is known, and a word's is only estimated."""
    return 0.0 if _is_a_space(cell) else _SURE if isinstance(cell.piece, Mark) else 1.0


def _best_run(gains: dict[int, float]) -> range:
    """The consecutive cells with the highest sum of gains. It has a word, and no outer spaces."""
    best, best_sum, start, total = range(0), -np.inf, None, 0.0
    for number, gain in gains.items():
        if number - 1 not in gains or total <= 0:
            start, total = None, 0.0
        if gain:
            start, total = number if start is None else start, total + gain
            if total > best_sum:
                best, best_sum = range(start, number + 1), total
    return best
