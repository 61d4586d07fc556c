"""Labelled brackets by the rules of EVALB (Sekine and Collins 1997) with COLLINS.prm, in percent.

EVALB lets each tree's own tags say what is punctuation, and skips a sentence if they disagree.
Here the right tree's tags decide for both.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from t2t.tasks.parsing.trees import CLOSE, OPEN, Tree

_IGNORED = {"TOP", ",", ":", "``", "''", "."}
_SAME = {"PRT": "ADVP"}
_SHORT = 40  # Words, punctuation included.


@dataclass(frozen=True)
class BracketScores:
    f1: float
    precision: float
    recall: float
    exact_match: float
    tag_accuracy: float
    f1_up_to_40: float
    """The F1 of the sentences with at most 40 words."""
    lines_up_to_40: int
    lines: int

    def rows(self) -> list[tuple[str, float, str]]:
        """The name, value and note of each line that `t2t eval` prints."""
        return [
            ("F1", self.f1, f"precision {self.precision:.2f}, recall {self.recall:.2f}"),
            ("", self.f1_up_to_40, f"on the {self.lines_up_to_40:,} of up to 40 words"),
            ("exact", self.exact_match, ""),
            ("tags", self.tag_accuracy, ""),
        ]


class Counts(NamedTuple):
    matched: int
    right: int
    predicted: int
    words: int
    """The number of words, not counting punctuation."""
    matched_tags: int


def count(predicted: Tree, right: Tree) -> Counts:
    tags = list(zip(_tags(predicted), _tags(right), strict=True))
    is_counted = [tag not in _IGNORED for _, tag in tags]
    ours, theirs = _spans(predicted, is_counted), _spans(right, is_counted)
    matched_tags = sum(predicted_tag == tag for predicted_tag, tag in tags if tag not in _IGNORED)
    return Counts(
        (ours & theirs).total(), theirs.total(), ours.total(), sum(is_counted), matched_tags
    )


def score_trees(predicted: Sequence[Tree], right: Sequence[Tree]) -> BracketScores:
    each = np.array([count(*pair) for pair in zip(predicted, right, strict=True)])
    short = each[[len(tree.words) <= _SHORT for tree in right]]
    whole, of_short = (Counts(*rows.sum(axis=0).tolist()) for rows in (each, short))
    is_exact = (each[:, 0] == each[:, 1]) & (each[:, 0] == each[:, 2])
    return BracketScores(
        f1=_f1(whole),
        precision=_percent(whole.matched, whole.predicted),
        recall=_percent(whole.matched, whole.right),
        exact_match=_percent(int(is_exact.sum()), len(each)),
        tag_accuracy=_percent(whole.matched_tags, whole.words),
        f1_up_to_40=_f1(of_short),
        lines_up_to_40=len(short),
        lines=len(each),
    )


def _tags(tree: Tree) -> list[str]:
    return [symbol for symbol in tree.symbols if symbol[0] not in (OPEN, CLOSE)]


def _spans(tree: Tree, is_counted: list[bool]) -> Counter[tuple[str, int, int]]:
    spans: Counter[tuple[str, int, int]] = Counter()
    starts, place, words = [], 0, iter(is_counted)
    for symbol in tree.symbols:
        if symbol[0] == OPEN:
            starts.append(place)
        elif symbol[0] != CLOSE:
            place += next(words)
        elif (start := starts.pop()) < place and (label := symbol[1:]) not in _IGNORED:
            spans[_SAME.get(label, label), start, place] += 1
    return spans


def _f1(counts: Counts) -> float:
    return _percent(2 * counts.matched, counts.right + counts.predicted)


def _percent(part: int, whole: int) -> float:
    return 100 * part / whole if whole else 0.0
