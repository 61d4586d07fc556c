"""What `t2t data stats` tells: counts, lengths, and what cleaning would drop."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from t2t.data.cleaning import REASONS, VERDICTS
from t2t.data.splits import Splits

_EXAMPLES = 3
_QUANTILES = {"shortest": 0, "median": 0.5, "percentile_95": 0.95, "longest": 1}


@dataclass(frozen=True)
class Statistics:
    pairs: int
    kept: int
    dropped: dict[str, int]
    """The number of dropped pairs, each counted under the first rule that it breaks."""
    words: dict[str, dict[str, int]]
    """For each side, the total number of words and quantiles of the sentences' lengths."""
    characters: dict[str, dict[str, int]]
    examples: dict[str, list[dict[str, Any]]]


def statistics(text: Splits) -> Statistics:
    sides = "source", "target"
    words, characters = ({side: Counter[int]() for side in sides} for _ in range(2))
    dropped = dict.fromkeys(REASONS, 0)
    examples: dict[str, list[dict[str, Any]]] = {reason: [] for reason in REASONS}
    for _, block, verdicts in text.blocks():
        for side, lines in zip(sides, zip(*block, strict=True), strict=True):
            words[side].update(len(line.split()) for line in lines)
            characters[side].update(map(len, lines))
        for reason, verdict in VERDICTS.items():
            indices = np.flatnonzero(verdicts == verdict)
            dropped[reason] += len(indices)
            for index in indices[: _EXAMPLES - len(examples[reason])]:
                place = {"file": str(block.file), "line": block.lines[index]}
                examples[reason].append(dict(zip(sides, block[index], strict=True)) | place)
    return Statistics(
        pairs=text.lines,
        kept=text.kept,
        dropped=dropped,
        words={side: _summary(words[side]) for side in sides},
        characters={side: _summary(characters[side]) for side in sides},
        examples=examples,
    )


def _summary(counts: Counter[int]) -> dict[str, int]:
    lengths, times = np.array(sorted(counts.items())).T
    values = np.quantile(lengths, list(_QUANTILES.values()), weights=times, method="inverted_cdf")
    return {"total": int(lengths @ times)} | dict(zip(_QUANTILES, map(int, values), strict=True))
