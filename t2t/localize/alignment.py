"""Word alignment from cross-attention, and projecting inline tags into a translation with it."""

import bisect
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from t2t.data.tokenizers.protocol import Tokenizer, character_count
from t2t.localize.masking import InlineTag, Masked
from t2t.localize.segments import ATOM, Kind, Piece, Protected, plain_text
from t2t.tasks.translation import Translation
from t2t.text import sentences

Link = tuple[int, int]
"""The indices of a source word and of a target word that are aligned, counted from 0."""
CharacterRange = tuple[int, int]
_NO_WORD = -1
_ROUNDS = 2
_SAME_SPELLING = 0.5  # The extra weight of a source word that equals the target word.
_ENCLOSED_SHARE = 0.5  # Tags enclose a word if this much of its alignment is inside them.
_SPAN_WEIGHT = 100.0
_LONGEST_WORD = 30


def token_alignment(attention: np.ndarray, prefix_length: int) -> np.ndarray:
    """Return a [target, source] alignment of tokens, without the task prefix and the end tokens.

    `attention` is [layers, heads, target, source], and the source begins with a task prefix.

    A head may attend to a token's source word while the decoder writes the token, or one step later
    while it reads the token (Chen et al. 2020), so both steps count. Few heads align well, and
    which do depends on the model. So a head weighs more if it covers the source and agrees with the
    other heads.
    """
    heads = attention.reshape(-1, *attention.shape[2:])[:, :, prefix_length:-1]
    heads = np.concatenate([heads[:, :-1], heads[:, 1:]])
    aligned = _normalize(heads.sum(axis=0))
    if not aligned.size:
        return aligned
    coverage = heads.max(axis=1).mean(axis=1)
    for _ in range(_ROUNDS):
        agreement = (heads * aligned).sum(axis=2).mean(axis=1)
        aligned = _normalize(np.tensordot((coverage * agreement) ** 2, heads, axes=1))
    return aligned


def located(tokenizer: Tokenizer, text: str) -> tuple[list[int], list[CharacterRange]]:
    """Return a text's token ids, without the end token, and each token's range of characters."""
    words = list(re.finditer(r"\S+", text))
    tokens, spans = [], []
    for word, ids in zip(words, tokenizer.encode([word[0] for word in words]), strict=True):
        start = word.start()
        for token in ids[:-1]:
            first = min(start, word.end() - 1)
            start += character_count(tokenizer, token)
            tokens.append(token)
            spans.append((first, min(max(start, first + 1), word.end())))
    return tokens, spans


class TextPair(NamedTuple):
    """A (source, translation) pair as texts, as token ids, and as each token's character range."""

    texts: tuple[str, str]
    tokens: tuple[list[int], list[int]]
    spans: tuple[list[CharacterRange], list[CharacterRange]]

    @classmethod
    def of(cls, task: Translation, source: str, target: str) -> "TextPair":
        read, read_spans = located(task.tokenizer.source, source)
        written, written_spans = located(task.tokenizer, target)
        tokens = (
            [*task.source_prefix, *read, task.tokenizer.source.end_id],
            [*written, task.tokenizer.end_id],
        )
        return cls((source, target), tokens, (read_spans, written_spans))

    def weights(self, by_token: np.ndarray, origins: np.ndarray, length: int) -> np.ndarray:
        """Align each word or symbol of the translation with the source sentence's characters.

        Each row of the result sums to 1. `by_token` is this pair's `token_alignment`. `origins` is
        `Sentence.origins`, which maps the characters that the model read to the sentence's own.
        """
        (source, target), (read, written) = self.texts, self.spans
        atoms = list(ATOM.finditer(target))
        by_character = _spread(written, len(target)).T @ by_token @ _spread(read, len(source))
        by_atom = _normalize(_spread([atom.span() for atom in atoms], len(target)) @ by_character)
        places: dict[str, list[CharacterRange]] = {}
        for atom in ATOM.finditer(source):
            places.setdefault(atom[0].lower(), []).append(atom.span())
        for row, atom in zip(by_atom, atoms, strict=True):
            if (len(atom[0]) > 3 or not atom[0].islower()) and atom[0] != " ":
                twins = _spread(places.get(atom[0].lower(), []), len(source))
                row += _SAME_SPELLING * _normalize(twins @ row + 1e-6) @ twins
        weights = np.zeros((length, len(atoms)))
        np.add.at(weights, origins, by_atom.T)
        return _normalize(weights.T)


def words_of_text(tokenizer: Tokenizer, text: str) -> list[int]:
    """Return, for each token of `text`, the index of the word that the token belongs to."""
    words = enumerate(tokenizer.encode(text.split()))
    return [number for number, ids in words for _ in ids[:-1]]


def words_of_outputs(task: Translation, outputs: Sequence[list[int]]) -> Iterator[int]:
    """Yield, for each token in `outputs`, the index of its word in the joined translation."""
    decode = task.tokenizer.decode
    for part, output in enumerate(outputs):
        before = task.render("", outputs[:part])
        for length, token in enumerate(output, 1):
            text = sentences.join([before, decode(output[:length])])
            yield len(text.split()) - 1 if decode([token]) else _NO_WORD


def links(
    task: Translation, line: str, target_words: Sequence[int], attentions: Sequence[np.ndarray]
) -> list[Link]:
    """Return (source, target) indices of aligned words, for a line without protected spans.

    `line` was translated in parts, and `attentions` holds each part's cross-attention.
    `target_words` gives the index of each output token's word.
    """
    source_words, first = np.array(words_of_text(task.tokenizer.source, line)), 0
    if not source_words.size:
        return []
    totals = np.zeros((max(target_words, default=0) + 1, len(line.split())))
    targets = iter(target_words)
    for attention in attentions:
        aligned = token_alignment(attention, len(task.source_prefix))
        # Clip the indices, because a Chinese sentence that is tokenized alone may have one more
        # token than it had as part of its line.
        sources = source_words.take(first + np.arange(aligned.shape[1]), mode="clip")
        first += aligned.shape[1]
        for weights, target in zip(aligned, targets, strict=False):
            if target != _NO_WORD:
                np.add.at(totals[target], sources, weights)
    return [(int(row.argmax()), target) for target, row in enumerate(totals) if row.any()]


def _spread(spans: Sequence[CharacterRange], length: int) -> np.ndarray:
    """Return a [ranges, characters] matrix whose rows each spread 1 evenly over one range."""
    rows = np.zeros((len(spans), length))
    for row, (start, end) in zip(rows, spans, strict=True):
        row[start:end] = 1 / (end - start)
    return rows


def _normalize(weights: np.ndarray) -> np.ndarray:
    return weights / np.maximum(weights.sum(axis=-1, keepdims=True), 1e-30)


class Cell(NamedTuple):
    """One piece of a translation, such as a word or a protected span, with its alignment.

    `start:end` is the range of the masked source, `Masked.text`, that the piece is aligned with.
    """

    piece: Piece
    start: int
    end: int
    weights: np.ndarray | None = None
    """The alignment weight of each source character in `start:end`. None means equal weights."""
    sentence: int | None = None
    """The index of the piece's sentence, or None for text copied from between two sentences."""

    def share(self, start: int, end: int) -> float:
        """Return the share of this cell's alignment weight that is on `Masked.text[start:end]`."""
        first, last = max(start, self.start) - self.start, min(end, self.end) - self.start
        if first >= last:
            return 0.0
        if self.weights is None:
            return (last - first) / (self.end - self.start)
        return float(self.weights[first:last].sum())


def links_of_cells(source: Masked, cells: list[Cell]) -> list[Link]:
    """Return (source, target) indices of aligned words, for a finished translation in `cells`."""
    source_words, text = np.array(list(source.word_numbers())), ""
    totals: dict[int, np.ndarray] = {}
    for cell in cells:
        piece = plain_text([cell.piece])
        text += piece
        if cell.start < cell.end and piece.strip():
            words = source_words[cell.start : cell.end]
            counts = np.bincount(words, cell.weights, source_words[-1] + 1)
            target = len(text.split()) - 1
            totals[target] = totals.get(target, 0) + counts
    return [(int(counts.argmax()), target) for target, counts in totals.items()]


def project_tags(cells: list[Cell], tags: list[InlineTag], source: str) -> list[Cell]:
    """Insert the source's inline tags into the translation `cells`, around the aligned words.

    The tags are nested as they were in the source.
    """
    return list(_Projection(cells, source).cells_in(range(len(cells)), tags, (0, len(source))))


@dataclass(frozen=True)
class _Projection:
    """Places the inline tags of the text `source` among `cells`, the pieces of its translation."""

    cells: list[Cell]
    source: str

    def cells_in(
        self, within: range, tags: list[InlineTag], parent: tuple[int, int]
    ) -> Iterator[Cell]:
        """Yield the cells whose indices are in `within`, with `tags` inserted among them."""
        done = within.start
        places = self._places(within, tags, parent)
        for number in sorted(places, key=lambda n: (places[n].start, places[n].stop, n)):
            tag, place = tags[number], places[number]
            yield from self.cells[done : place.start]
            yield self._cell_of(tag.opening, place.start, place)
            if tag.closing:
                yield from self.cells_in(place, tag.children, (tag.start, tag.end))
                yield self._cell_of(tag.closing, place.stop - 1, place)
            done = place.stop
        yield from self.cells[done : within.stop]

    def _places(
        self, within: range, tags: list[InlineTag], parent: tuple[int, int]
    ) -> dict[int, range]:
        """Choose disjoint ranges of cells for sibling `tags`. The best-aligned tag picks first."""
        gains = {
            number: self._gains(within, tag.start, tag.end)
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
                point = min(
                    max(self._standalone_place(within, tag.start, parent), within.start),
                    within.stop,
                )
                if point in owners and owners[point].start < point:
                    point = owners[point].stop
                places[number] = range(point, point)
        return places

    def _gains(self, within: range, start: int, end: int) -> dict[int, float]:
        """Score the cells at the indices `within` by their alignment with `source[start:end]`.

        A positive score means that tags around that source text should enclose the cell too.
        """
        first = bisect.bisect_right(
            self.cells, start, within.start, within.stop, key=lambda c: c.end
        )
        last = bisect.bisect_left(self.cells, end, first, within.stop, key=lambda cell: cell.start)
        return {
            number: _weight(cell) * (cell.share(start, end) - _ENCLOSED_SHARE)
            for number, cell in enumerate(self.cells[first:last], first)
            if number > first or not _is_a_space(cell)
        }

    def _standalone_place(self, within: range, place: int, parent: tuple[int, int]) -> int:
        """Return the cell index for an empty tag, next to the translation of its source word."""
        if place in parent:
            return within.start if place == parent[0] else within.stop
        following = bisect.bisect_left(self.cells, place, key=lambda cell: cell.start)
        if not following or self.cells[following - 1].end <= place:  # Between two sentences.
            return following
        before = re.split(r"\s", self.source[max(0, place - _LONGEST_WORD) : place])[-1]
        after = re.split(r"\s", self.source[place : place + _LONGEST_WORD])[0]
        trails = bool(before) and not after[:1].isalnum() or not after
        word = (place - len(before or "  "), place) if trails else (place, place + len(after))
        run = _best_run(self._gains(within, *word))
        return (run.stop if trails else run.start) if run else following

    def _is_a_space_in_a_sentence(self, tag: InlineTag) -> bool:
        cell = self.cells[bisect.bisect_right(self.cells, tag.start, key=lambda cell: cell.end)]
        return cell.sentence is not None and not self.source[tag.start : tag.end].strip(" ")

    def _cell_of(self, tag: Protected, beside: int, place: range) -> Cell:
        """Make a cell for `tag`, and assign it to the sentence that the tag encloses or touches."""
        is_single = not place or tag.kind is Kind.STANDALONE
        near = self.cells[max(0, place.start - 1) : place.start + 1] if is_single else []
        numbers = [cell.sentence for cell in near or self.cells[beside : beside + 1]]
        return Cell(tag, 0, 0, None, next((n for n in numbers if n is not None), None))


def _is_a_space(cell: Cell) -> bool:
    return cell.weights is not None and cell.piece == " "


def _weight(cell: Cell) -> float:
    """Weigh a cell for placing tags. A protected span's alignment is exact, so it weighs most."""
    return 0.0 if _is_a_space(cell) else _SPAN_WEIGHT if isinstance(cell.piece, Protected) else 1.0


def _best_run(gains: dict[int, float]) -> range:
    """Return the run of consecutive keys of `gains` whose values have the highest sum.

    The run neither starts nor ends at a gain of 0.
    """
    best, best_sum, start, total = range(0), -np.inf, None, 0.0
    for number, gain in gains.items():
        if number - 1 not in gains or total <= 0:
            start, total = None, 0.0
        if gain:
            start, total = number if start is None else start, total + gain
            if total > best_sum:
                best, best_sum = range(start, number + 1), total
    return best
