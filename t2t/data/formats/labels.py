"""What the labels of a record's fields mean: a table's header, JSON's keys, or XML's languages."""

import functools
import re
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from t2t.data.formats.options import OtherContent
from t2t.data.text import Pair, normalise
from t2t.text import languages

Labels = tuple[str, ...]
Places = tuple[list[int], list[int]]
"""The indices of the fields that could be the source, and of those that could be the target."""

LABELS_SHOWN = 12
_ROLES = (
    {"source", "src", "original", "input", "text"},
    {"target", "tgt", "trg", "translation", "translated", "output", "reference"},
)
_TEXT_WORDS = {"text", "string", "sentence", "segment"}
_LANGUAGE_WORDS = {"lang", "language", "locale"}
_LANGUAGE_LABEL = re.compile(
    r"lp|(?:(?:source|src|target|tgt|trg)[-_ ]?)?(?:lang|language|locale)(?:[-_ ]?(?:code|pair))?",
    re.IGNORECASE,
)
_SPLIT_LABELS = "split", "subset", "partition"


class Metadata(NamedTuple):
    """The indices of the fields in which a record names its languages or its split."""

    languages: list[int]
    split: list[int]
    sides: list[int]
    """The indices of source_lang, target_lang, source and target, if the record has all four."""


@functools.lru_cache(maxsize=256)
def find(labels: Labels, wanted: Pair) -> Places:
    """The fields for each side, by language or by name.

    Labels such as "source" stand in for those, unless other languages are named.
    """
    labels = tuple(map(normalise, labels))
    source, target = languages.match(wanted, labels)
    if source and target:
        return source, target
    as_source, as_target = _with_role(labels, _TEXT_WORDS, needs_noun=False)
    if not source and not target:
        return (as_source, as_target) if as_source and as_target else ([], [])
    if sum(map(languages.is_common, labels)) > 1:
        return source, target
    unnamed = [place for place in as_source + as_target if place not in source + target]
    return source or unnamed, target or unnamed


@functools.lru_cache(maxsize=256)
def metadata(labels: Labels) -> Metadata:
    of_languages = _with_role(labels, _LANGUAGE_WORDS, needs_noun=True)
    sides = *of_languages, *_with_role(labels, _TEXT_WORDS, needs_noun=False)
    return Metadata(
        [place for place, label in enumerate(labels) if _LANGUAGE_LABEL.fullmatch(label)],
        [place for place, label in enumerate(labels) if label.lower() in _SPLIT_LABELS],
        [places[0] for places in sides] if all(len(places) == 1 for places in sides) else [],
    )


def are_named(labels: Pair, wanted: Pair) -> bool:
    """Whether these are the wanted languages or columns themselves, and not only their roles."""
    return all(map(languages.closeness, wanted, map(normalise, labels)))


def lacking(where: str, wanted: Pair, labels: Iterable[str]) -> OtherContent:
    shown = ", ".join(repr(label[:40]) for label in islice(labels, LABELS_SHOWN)) or "nothing"
    return OtherContent(
        f"{where} does not have both {wanted[0]} and {wanted[1]}. It has {shown}.\n"
        "Give two of those to --from and --to, or to --columns."
    )


def _with_role(labels: Labels, nouns: set[str], needs_noun: bool) -> Places:
    """The labels such as "source", "source_text" or "sourceLang", and those for the target."""
    places: Places = [], []
    for place, label in enumerate(labels):
        spaced = re.sub(r"(?i)^(source|src|target|tgt|trg)", r"\1 ", label)  # As in SOURCELANG.
        words = [word.lower() for word in languages.words_in(spaced) if word.lower() != "code"]
        rest = [word for word in words if word not in nouns] or words
        for role, of_role in zip(_ROLES, places, strict=True):
            if len(rest) == 1 and rest[0] in role and (rest != words or not needs_noun):
                of_role.append(place)
    return places
