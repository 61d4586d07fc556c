"""Word alignment from cross-attention, for placing tags and for `--align`."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from t2t.data.tokenizers.pieces import width
from t2t.data.tokenizers.protocol import Tokenizer
from t2t.localize.marks import ATOM, plain
from t2t.localize.masking import Masked
from t2t.localize.tag_projection import Cell
from t2t.tasks.translation import Translation
from t2t.text import sentences

Link = tuple[int, int]
Span = tuple[int, int]
_NO_WORD = -1
_ROUNDS = 2
_SAME_SPELLING = 0.5  # What a source word gains for being spelled as the target word is.


def token_alignment(attention: np.ndarray, prefix_length: int) -> np.ndarray:
    """For each target token, a distribution over the source's. Neither has its end token.

    `attention` is [layers, heads, target, source], and the source begins with a task prefix.

    A head may look at a token's source while it writes the token, or one step later while it reads
    it (Chen et al. 2020), so each counts in both ways. Few heads align well, and which they are
    depends on the model. So a head weighs more if it covers the source and agrees with the others.
    """
    heads = attention.reshape(-1, *attention.shape[2:])[:, :, prefix_length:-1]
    heads = np.concatenate([heads[:, :-1], heads[:, 1:]])
    aligned = _normalized(heads.sum(axis=0))
    if not aligned.size:
        return aligned
    coverage = heads.max(axis=1).mean(axis=1)
    for _ in range(_ROUNDS):
        agreement = (heads * aligned).sum(axis=2).mean(axis=1)
        aligned = _normalized(np.tensordot((coverage * agreement) ** 2, heads, axes=1))
    return aligned


def located(tokenizer: Tokenizer, text: str) -> tuple[list[int], list[Span]]:
    """A text's tokens without the end token, and the characters that each one spells."""
    words = list(re.finditer(r"\S+", text))
    tokens, spans = [], []
    for word, ids in zip(words, tokenizer.encode([word[0] for word in words]), strict=True):
        start = word.start()
        for token in ids[:-1]:
            first = min(start, word.end() - 1)
            start += width(tokenizer, token)
            tokens.append(token)
            spans.append((first, min(max(start, first + 1), word.end())))
    return tokens, spans


class TextPair(NamedTuple):
    """A source and a translation, as the model reads and writes them."""

    texts: tuple[str, str]
    tokens: tuple[list[int], list[int]]
    spans: tuple[list[Span], list[Span]]

    @classmethod
    def of(cls, task: Translation, source: str, target: str) -> "TextPair":
        read, read_spans = located(task.tokenizer.source, source)
        written, written_spans = located(task.tokenizer, target)
        tokens = (
            [*task.request, *read, task.tokenizer.source.end_id],
            [*written, task.tokenizer.end_id],
        )
        return cls((source, target), tokens, (read_spans, written_spans))

    def weights(self, by_token: np.ndarray, origins: np.ndarray, length: int) -> np.ndarray:
        """For each of the translation's `ATOM`s, a distribution over `length` characters.

        `by_token` is the pair's `token_alignment`. `origins` gives, for each character of the
        source, which of the `length` it came from.
        """
        (source, target), (read, written) = self.texts, self.spans
        atoms = list(ATOM.finditer(target))
        by_character = _spread(written, len(target)).T @ by_token @ _spread(read, len(source))
        by_atom = _normalized(_spread([atom.span() for atom in atoms], len(target)) @ by_character)
        places: dict[str, list[Span]] = {}
        for atom in ATOM.finditer(source):
            places.setdefault(atom[0].lower(), []).append(atom.span())
        for row, atom in zip(by_atom, atoms, strict=True):
            if (len(atom[0]) > 3 or not atom[0].islower()) and atom[0] != " ":
                twins = _spread(places.get(atom[0].lower(), []), len(source))
                row += _SAME_SPELLING * _normalized(twins @ row + 1e-6) @ twins
        weights = np.zeros((length, len(atoms)))
        np.add.at(weights, origins, by_atom.T)
        return _normalized(weights.T)


def links_of_cells(source: Masked, cells: list[Cell]) -> list[Link]:
    """(source word, target word), counted from 0, for a translation that has its marks back."""
    source_words, text = np.array(list(source.word_numbers())), ""
    totals: dict[int, np.ndarray] = {}
    for cell in cells:
        piece = plain([cell.piece])
        text += piece
        if cell.start < cell.end and piece.strip():
            words = source_words[cell.start : cell.end]
            counts = np.bincount(words, cell.weights, source_words[-1] + 1)
            target = len(text.split()) - 1
            totals[target] = totals.get(target, 0) + counts
    return [(int(counts.argmax()), target) for target, counts in totals.items()]


def words_of_text(tokenizer: Tokenizer, text: str) -> list[int]:
    """For each token of a text, the index of its word."""
    words = enumerate(tokenizer.encode(text.split()))
    return [number for number, ids in words for _ in ids[:-1]]


def words_of_outputs(task: Translation, outputs: Sequence[list[int]]) -> Iterator[int]:
    """For each token of a translation's parts, the index of its word in the rendered text."""
    decode = task.tokenizer.decode
    for part, output in enumerate(outputs):
        before = task.render("", outputs[:part])
        for length, token in enumerate(output, 1):
            text = sentences.join([before, decode(output[:length])])
            yield len(text.split()) - 1 if decode([token]) else _NO_WORD


def links(
    task: Translation, line: str, target_words: Sequence[int], attentions: Sequence[np.ndarray]
) -> list[Link]:
    """(source word, target word), counted from 0, for the model's own tokens.

    `line` went through the model in parts, and `attentions` has the cross-attention of each.
    """
    source_words, first = np.array(words_of_text(task.tokenizer.source, line)), 0
    if not source_words.size:
        return []
    totals = np.zeros((max(target_words, default=0) + 1, len(line.split())))
    targets = iter(target_words)
    for attention in attentions:
        aligned = token_alignment(attention, len(task.request))
        # A sentence that is cut from text without spaces may gain a token.
        sources = source_words.take(first + np.arange(aligned.shape[1]), mode="clip")
        first += aligned.shape[1]
        for weights, target in zip(aligned, targets, strict=False):
            if target != _NO_WORD:
                np.add.at(totals[target], sources, weights)
    return [(int(row.argmax()), target) for target, row in enumerate(totals) if row.any()]


def _spread(spans: Sequence[Span], length: int) -> np.ndarray:
    """[spans, characters]: each row shares a weight of 1 evenly among its span's characters."""
    rows = np.zeros((len(spans), length))
    for row, (start, end) in zip(rows, spans, strict=True):
        row[start:end] = 1 / (end - start)
    return rows


def _normalized(weights: np.ndarray) -> np.ndarray:
    return weights / np.maximum(weights.sum(axis=-1, keepdims=True), 1e-30)
