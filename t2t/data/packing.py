"""Packing: several pairs to a row, so that all batches have one shape and little padding."""

from collections import Counter

import numpy as np

from t2t.data.sides import Ragged


def pack(source: np.ndarray, target: np.ndarray, width: int) -> Ragged:
    """Rows of pair numbers whose sides each fit `width`, given every pair's lengths.

    Pairs of the same two lengths are of one kind. A row is filled from the histogram of kinds and
    then repeated while its kinds last, so the work grows with the kinds and not with the corpus.
    """
    kinds = source * (width + 1) + target
    by_kind = np.argsort(kinds, kind="stable").astype(np.int32)
    left = np.bincount(kinds, minlength=(width + 1) ** 2)
    taken = np.cumsum(left) - left  # Where each kind's unused pairs start in `by_kind`.
    # How much of a row a kind fills, or 0 once it is used up.
    size = np.where(left > 0, np.add.outer(*[np.arange(width + 1)] * 2).ravel(), 0)

    blocks = []
    while size.any():
        row = _fill_row(size.reshape(width + 1, width + 1).copy(), left)
        repeats = min(left[kind] // times for kind, times in Counter(row).items())
        columns = []
        for kind in row:
            columns.append(by_kind[taken[kind] : taken[kind] + repeats])
            taken[kind] += repeats
            left[kind] -= repeats
            size[kind] *= left[kind] > 0
        blocks.append(np.stack(columns, axis=1))
    lengths = np.repeat([block.shape[1] for block in blocks], [len(block) for block in blocks])
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    return Ragged(np.concatenate([block.ravel() for block in blocks]), offsets)


def _fill_row(size: np.ndarray, left: np.ndarray) -> list[int]:
    """Again and again, take the largest kind that still fits."""
    row: list[int] = []
    room = size
    while room.any():
        source, target = divmod(int(room.argmax()), room.shape[1])
        kind = source * len(size) + target
        row.append(kind)
        if row.count(kind) == left[kind]:
            size[source, target] = 0
        room = room[: room.shape[0] - source, : room.shape[1] - target]
    return row
