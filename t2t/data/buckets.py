"""Length buckets (section 5.1): the few widths that waste the least on padding."""

import numpy as np

MOST_BUCKETS = 10  # On WMT, each further one would save about 1% of the work, for a compilation.
_MOST_STEPS = 1024
# The least updates an epoch for each bucket, on average, as each costs a compilation.
_UPDATES_A_BUCKET = 4


def granule(width: int) -> int:
    """The number of tokens to which lengths are rounded when planning rows of `width`.

    Planning takes time quadratic in the number of distinct lengths, so that number is bounded.
    """
    return -(-width // _MOST_STEPS)


def aligned(lengths: np.ndarray) -> np.ndarray:
    """Round lengths up to multiples of 8, which accelerators take without copying.

    Short lengths are only made even, as cuDNN needs, or they would be largely padding.
    """
    return lengths + -lengths % np.where(lengths < 32, 2, 8 * granule(int(lengths.max()) // 8 + 1))


def bucket_widths(source: np.ndarray, target: np.ndarray, batch_tokens: float) -> list[int]:
    """Ascending widths, given every pair's lengths. A pair goes to the first that holds it.

    Dynamic programming over the histogram of lengths. Each bucket holds a whole update or more.
    """
    longer = aligned(np.maximum(source, target))
    counts = np.bincount(longer)
    widths = np.flatnonzero(counts)
    pairs = np.cumsum([0, *counts[widths]])
    tokens = np.cumsum([0, *np.bincount(longer, source + target)[widths] / 2])

    # cost[i, j]: the padded size of one bucket for widths[i:j].
    cost = (pairs[None] - pairs[:, None]) * np.array([0.0, *widths])[None]
    cost[tokens[None] - tokens[:, None] < min(batch_tokens, tokens[-1])] = np.inf
    np.fill_diagonal(cost, 0)  # A bucket may stay unused.

    best, starts = cost[0], []
    for _ in range(min(MOST_BUCKETS, int(tokens[-1] / batch_tokens / _UPDATES_A_BUCKET)) - 1):
        totals = best[:, None] + cost
        best = totals.min(axis=0)
        starts.append(totals.argmin(axis=0))
    ends = [len(widths)]
    for start in reversed(starts):
        ends.append(start[ends[-1]])
    return sorted({int(widths[end - 1]) for end in ends if end})
