"""Ragged arrays of sequences, and the padded rectangular batches that the model takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np

Source = list[int] | np.ndarray
"""One encoded source: token ids, or a media file's array of shape [positions, features]."""


@dataclass(frozen=True)
class Ragged:
    """Sequence i is `values[offsets[i]:offsets[i + 1]]`. Both arrays may be memory-mapped."""

    values: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, sequences: Sequence[Sequence[int] | Source]) -> Self:
        """Build a `Ragged` from lists of token ids, or from [positions, features] arrays."""
        arrays = [
            sequence
            for sequence in sequences
            if isinstance(sequence, np.ndarray) and sequence.ndim > 1
        ]
        values = (
            np.concatenate(arrays) if arrays else np.fromiter(chain.from_iterable(sequences), "i4")
        )
        return cls(values, np.cumsum([0, *map(len, sequences)], dtype=np.int64))

    @classmethod
    def joined(cls, parts: Sequence["Ragged"]) -> Self:
        """Concatenate several `Ragged` arrays into one, in order."""
        lengths = np.concatenate([[0], *(part.lengths() for part in parts)])
        return cls(np.concatenate([part.values for part in parts]), np.cumsum(lengths))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets).astype(np.int32)

    def prefixed(self, prefix: Sequence[int]) -> "Ragged":
        """A copy with the tokens of `prefix` prepended to every sequence."""
        return self._inserted(self.offsets[:-1], prefix)

    def suffixed(self, suffix: Sequence[int]) -> "Ragged":
        """A copy with the tokens of `suffix` appended to every sequence."""
        return self._inserted(self.offsets[1:], suffix)

    def _inserted(self, places: np.ndarray, tokens: Sequence[int]) -> "Ragged":
        if not tokens:
            return self
        repeated = np.tile(np.array(tokens, np.int32), len(self))
        values = np.insert(self.values, np.repeat(places, len(tokens)), repeated)
        return Ragged(values, self.offsets + len(tokens) * np.arange(len(self) + 1))

    def take(self, indices: np.ndarray) -> "Ragged":
        """The sequences at `indices`, copied into memory."""
        starts = self.offsets[indices]
        lengths = self.offsets[indices + 1] - starts
        offsets = np.concatenate([[0], np.cumsum(lengths)])
        picks = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)
        return Ragged(np.asarray(self.values).take(picks, axis=0), offsets)


class Side(NamedTuple):
    """The source or the target half of a batch, as three arrays of shape [rows, width].

    A row holds one sentence, or several if the batch is packed.
    """

    values: Any
    """The token ids, or media features with an extra last axis. Values at padding are unused."""
    positions: Any
    """Each token's place in its sentence, from 0."""
    segments: Any
    """Which of the row's sentences a token belongs to, from 1. Padding is 0."""

    @classmethod
    def of(cls, sequences: Sequence[Sequence[int] | Source], width: int | None = None) -> "Side":
        """Build a `Side` with one sequence per row, padded to `width` or else to the longest."""
        shape = len(sequences), width or max(map(len, sequences))
        return lay_out(Ragged.of(sequences), np.arange(len(sequences)), shape)


class Batch(NamedTuple):
    """Sentence pairs as a `Transformer` takes them: `module(*batch)` gives their logits."""

    source: Side
    target: Side


def lay_out(sequences: Ragged, rows: np.ndarray, shape: tuple[int, int]) -> Side:
    """Pack sequences into a padded `Side` of `shape`, end to end within each row.

    `rows` gives the row index of each sequence, and must be in ascending order.
    """
    starts, lengths = sequences.offsets[:-1], sequences.lengths()
    first_in_row = np.searchsorted(rows, rows)
    if (starts + lengths - starts[first_in_row] > shape[1]).any():
        raise ValueError(f"The sequences of a row do not fit its width of {shape[1]}.")
    tokens = np.arange(len(sequences.values))
    cells = tokens + np.repeat(rows * shape[1] - starts[first_in_row], lengths)

    def spread(of_tokens: np.ndarray) -> np.ndarray:
        features = of_tokens.shape[1:]
        flat = np.zeros((shape[0] * shape[1], *features), of_tokens.dtype if features else np.int32)
        flat[cells] = of_tokens.astype(flat.dtype, copy=False)  # An implicit cast is slow.
        return flat.reshape(*shape, *features)

    positions = tokens - np.repeat(starts, lengths)
    segments = np.repeat(np.arange(len(rows)) - first_in_row + 1, lengths)
    return Side(spread(sequences.values), spread(positions), spread(segments))
