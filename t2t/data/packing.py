"""Packing: several pairs to a row, so that all batches have one shape and little padding."""

from collections import Counter

import numpy as np

from t2t.data.buckets import granule
from t2t.data.sides import Ragged

# Once a row has room for fewer typical pairs than this, it takes the pair that fits best.
_LAST_PLACE = 1.75


def pack(source: np.ndarray, target: np.ndarray, width: int) -> Ragged:
    """Rows of pair numbers whose sides each fit `width`, given every pair's lengths.

    Pairs of the same two lengths are of one kind. A row is filled from the histogram of kinds and
    then repeated while its kinds last, so the work grows with the kinds and not with the corpus.
    """
    if (step := granule(width)) > 1:
        # Lengths are rounded up to the planning step, but never beyond the row's width.
        width //= step
        source, target = (np.minimum(-(-side // step), width) for side in (source, target))
    kinds = source * (width + 1) + target
    by_kind = np.argsort(kinds, kind="stable").astype(np.int32)
    stock = np.bincount(kinds, minlength=(width + 1) ** 2).reshape(width + 1, width + 1)
    unused = stock.cumsum().reshape(stock.shape) - stock  # Where each kind is, in `by_kind`.
    sizes = np.add.outer(np.arange(width + 1), np.arange(width + 1))

    blocks = []
    while stock.any():
        row = _fill_row(stock.copy(), sizes)
        repeats = min(stock[kind] // times for kind, times in Counter(row).items())
        columns = []
        for kind in row:
            columns.append(by_kind[unused[kind] : unused[kind] + repeats])
            unused[kind] += repeats
            stock[kind] -= repeats
        blocks.append(np.stack(columns, axis=1))
    lengths = np.repeat([block.shape[1] for block in blocks], [len(block) for block in blocks])
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    return Ragged(np.concatenate([block.ravel() for block in blocks]), offsets)


def _fill_row(stock: np.ndarray, sizes: np.ndarray) -> list[tuple[int, int]]:
    """Fill one row: with the largest pair, then common ones, and last the largest that still fits.

    Always taking the largest would use up the short pairs, which later rows need for their gaps.
    """
    typical = np.vdot(stock, sizes) / stock.sum()
    row: list[tuple[int, int]] = []
    while stock.any():
        if row and sizes[-1, -1] >= _LAST_PLACE * typical:
            best = stock.argmax()
        else:
            best = np.where(stock > 0, sizes, 0).argmax()
        source, target = divmod(int(best), stock.shape[1])
        row.append((source, target))
        stock[source, target] -= 1
        room = np.s_[: stock.shape[0] - source, : stock.shape[1] - target]
        stock, sizes = stock[room], sizes[room]
    return row
