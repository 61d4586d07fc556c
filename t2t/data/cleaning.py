"""Which pairs training leaves out, and why: the rules of `data.clean`, and the held-out sets.

Stored runs resume on these verdicts, so a rule that is to judge otherwise needs a new name.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from t2t import languages
from t2t.data.corpora import Part
from t2t.data.survey import OTHER_SIDES, RIGHT, WRONG, Survey, traits_of
from t2t.data.text import Pair
from t2t.errors import UserError

_LONGEST = 1000  # In characters.
_RATIO, _SLACK = 2.5, 15  # The slack, in characters, lets short sentences differ more.

REASONS = {
    "empty": "with an empty side",
    "length": f"with a side of over {_LONGEST:,} characters",
    "copy": "untranslated",
    "language": "in the wrong language",
    "ratio": "with sides of very different lengths",
    "duplicate": "duplicates",
    "overlap": "too like a validation or test pair",
    "valid": "held out for validation",
    "test": "held out for the test",
}
KEPT = 0
VERDICTS = {reason: number for number, reason in enumerate(REASONS, 1)}


class Judgement(NamedTuple):
    verdicts: np.ndarray
    """For each pair, `KEPT` or the first reason against it."""
    warnings: list[str]


def judge(
    found: Survey,
    parts: list[Part],
    rules: Collection[str],
    unseen: list[Pair],
    hold_out: Mapping[str, int],
    sides: int = 2,
) -> Judgement:
    """`unseen` are the given validation and test pairs. A size of 0 in `hold_out` is automatic.

    Pairs are alike by their first `sides` sides: to share a label is no likeness.
    """
    traits, warnings = found.traits, list[str]()
    verdicts = np.zeros(len(traits), np.uint8)
    lengths, alike = traits["length"], traits["alike"][:, :sides]
    source, target = map(languages.code, parts[0].request.languages)

    def drop(reason: str, is_faulty: np.ndarray) -> None:
        verdicts[is_faulty & (verdicts == KEPT)] = VERDICTS[reason]

    drop("empty", lengths.min(axis=1) == 0)
    if "length" in rules:
        drop("length", lengths.max(axis=1) > _LONGEST)
    if "copy" in rules and source != target:  # Two regions agree on most sentences.
        drop("copy", alike[:, 0] == alike[:, 1])
    for part, start, end in zip(parts, [0, *found.ends], found.ends, strict=False):
        own, is_kept = verdicts[start:end], verdicts[start:end] == KEPT
        if "language" in rules:
            is_wrong = _wrong_language(traits["language"][start:end], is_kept, part, warnings)
            own[is_kept & is_wrong] = VERDICTS["language"]
    if "ratio" in rules and (verdicts == KEPT).any():
        drop("ratio", _lopsided(lengths.astype(np.float32), verdicts == KEPT))
    if "duplicate" in rules:
        drop("duplicate", ~_is_first(traits["exact"]))
    if "overlap" in rules:
        drop("overlap", _shares_a_side(alike, traits_of(unseen)["alike"]))
    if hold_out:
        for split, chosen in _hold_out(traits, verdicts == KEPT, hold_out, sides).items():
            verdicts[chosen] = VERDICTS[split]
            drop("overlap", _shares_a_side(alike, alike[chosen]))
    return Judgement(verdicts, warnings)


def _wrong_language(
    found: np.ndarray, is_kept: np.ndarray, part: Part, warnings: list[str]
) -> np.ndarray:
    """Where most of a side seems wrong, the fault is the label's or the identifier's."""
    is_wrong, judged = found >= WRONG, (found[is_kept] >= RIGHT).sum(axis=0)
    source, target = part.request.languages
    if (2 * (found[is_kept] == OTHER_SIDES).sum(axis=0) > np.maximum(judged, 10)).all():
        raise UserError(
            f"In {part}, the side that is read as {source} looks like {target}, and the other "
            "way round.\nSwap them: with --columns 2,1 in a table, or --source and --target."
        )
    for side, language in enumerate((source, target)):
        if 2 * is_wrong[is_kept, side].sum() > max(judged[side], 10):
            is_wrong[:, side] = False
            warnings.append(
                f"Warning: most of the {language} in {part} looks like another language, so none "
                "is dropped for that. Check it with `t2t data show`."
            )
    return is_wrong[:, 0] | is_wrong[:, 1]


def _lopsided(lengths: np.ndarray, is_kept: np.ndarray) -> np.ndarray:
    """Relative to the median ratio, which differs between languages."""
    source, target = lengths.T
    target = target / np.median(target[is_kept] / source[is_kept])
    return np.abs(np.log((target + _SLACK) / (source + _SLACK))) > np.log(_RATIO)


def _is_first(hashes: np.ndarray) -> np.ndarray:
    is_first = np.zeros(len(hashes), bool)
    is_first[np.unique(hashes, return_index=True)[1]] = True
    return is_first


def _shares_a_side(keys: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.any([np.isin(own, others[:, side]) for side, own in enumerate(keys.T)], axis=0)


def _hold_out(
    traits: np.ndarray, is_kept: np.ndarray, sizes: Mapping[str, int], sides: int
) -> dict[str, np.ndarray]:
    """The pairs with the fewest look-alikes, and then by hash, whatever the file's order."""
    kept = np.flatnonzero(is_kept & _is_first(traits["exact"]))
    automatic = int(np.clip(len(kept) // 50, min(100, max(1, len(kept) // 10)), 2000))
    sizes = {split: size or automatic for split, size in sizes.items()}
    if sum(sizes.values()) >= len(kept):
        raise UserError(
            f"The corpus has {len(kept):,} usable pairs: too few to hold out "
            f"{sum(sizes.values()):,} and train.\n`t2t data stats` shows what is dropped, and why."
        )
    company = np.zeros(len(kept), np.int64)
    for keys in traits["loose"][kept, :sides].T:
        _, group, members = np.unique(keys, return_inverse=True, return_counts=True)
        company = np.maximum(company, members[group])
    chosen = kept[np.lexsort([traits["exact"][kept], company])[: sum(sizes.values())]]
    chosen = chosen[np.argsort(traits["exact"][chosen])]
    return dict(zip(sizes, np.split(chosen, np.cumsum(list(sizes.values()))), strict=False))
