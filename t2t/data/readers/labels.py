"""Which of a record's fields are the source and the target. A table's row is a record too."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from t2t import languages
from t2t.console import notice_once
from t2t.data import language_id
from t2t.data.readers.request import OtherContent, Request, Row
from t2t.data.text import Pair, normalise
from t2t.errors import UserError

Labels = tuple[str, ...]
Record = tuple[int, Labels, Sequence[Any]]
"""The line, the labels of the fields, and their values."""
Places = tuple[list[int], list[int]]

SAMPLE = 200  # The records by which a file's layout is judged.
_ROLES = (
    {"source", "src", "original", "input", "text", "from"},
    {"target", "tgt", "trg", "translation", "translated", "output", "reference", "to"},
)
_OF_TEXT, _OF_LANGUAGE = {"text", "string", "sentence", "segment"}, {"lang", "language", "locale"}
_LABELS_SHOWN = 12


@functools.lru_cache(maxsize=256)
def find(labels: Labels, wanted: Pair) -> Places:
    """By language or name. Words such as "source" stand in, unless other languages are named."""
    labels = tuple(map(normalise, labels))
    source, target = languages.match(wanted, labels)
    if source and target:
        return source, target
    as_source, as_target = _with_role(labels, _OF_TEXT, is_required=False)
    if not source and not target:
        return (as_source, as_target) if as_source and as_target else ([], [])
    if sum(map(languages.is_common, labels)) > 1:
        return source, target
    unnamed = [place for place in as_source + as_target if place not in source + target]
    return source or unnamed, target or unnamed


def select(records: Iterable[Record], name: object, request: Request) -> Iterator[Row]:
    """The pair in each record. Where the labels name no language, the text must confirm them."""
    rows = _pairs(records, name, request)
    first = list(islice(rows, SAMPLE))
    unnamed = {taken for taken, _ in first if not _are_named(taken, request.wanted)}
    is_swapped = False
    if unnamed:
        sample = [row[1:] for taken, row in first if taken in unnamed]
        is_swapped = is_reversed(sample, name, request)
        source, target = min(unnamed)[:: -1 if is_swapped else 1]
        notice_once(
            f"{name}: {source!r} is read as {request.wanted[0]}, and {target!r} as "
            f"{request.wanted[1]}."
        )
    for taken, row in chain(first, rows):
        yield (row[0], row[2], row[1]) if is_swapped and taken in unnamed else row


def is_reversed(sample: Sequence[Pair], name: object, request: Request) -> bool:
    """Whether sides that are only called "source" and "target" hold the languages the other way."""
    sides = {side: [pair[side] for pair in sample] for side in (0, 1)}
    if not request.asks_the_text:
        return False
    if places := language_id.pick(sides, request.wanted):
        return places == (1, 0)
    if any(map(language_id.is_too_short, sides.values())):
        return False
    source, target = map(language_id.describe, sides.values())
    raise OtherContent(
        f"{name}: no language is named, and the text does not look like "
        f"{' and '.join(request.wanted)}.\n  source: {source}\n  target: {target}\n"
        f"Check --from and --to. {language_id.IF_IT_IS_RIGHT}"
    )


def lacking(where: str, wanted: Pair, labels: Iterable[str]) -> OtherContent:
    shown = ", ".join(repr(label[:40]) for label in islice(labels, _LABELS_SHOWN)) or "nothing"
    return OtherContent(
        f"{where} does not have both {wanted[0]} and {wanted[1]}. It has {shown}.\n"
        "Give two of those to --from and --to, or to --columns."
    )


def record_of(line: int, fields: dict[str, Any]) -> Record:
    """Flat, or nested under `translation` as Hugging Face has it."""
    nested = fields.get("translation")
    fields = nested if isinstance(nested, dict) else fields
    return line, tuple(map(str, fields)), list(fields.values())


@functools.lru_cache(maxsize=256)
def language_fields(labels: Labels) -> list[int]:
    """The places of source_lang, target_lang, source and target, if a record has all four."""
    kinds = _with_role(labels, _OF_LANGUAGE, True) + _with_role(labels, _OF_TEXT, False)
    return [places[0] for places in kinds] if all(len(places) == 1 for places in kinds) else []


def _pairs(records: Iterable[Record], name: object, request: Request) -> Iterator[tuple[Pair, Row]]:
    """Each pair after the labels that it had. Records that lack a side are counted."""
    wanted, first_line = request.wanted, 0
    all_taken: set[Pair] = set()
    others: dict[str, None] = {}
    counts: dict[str, tuple[int, int]] = {}  # For each thing to tell: how often, and where first.

    def count(what: str, line: int) -> None:
        times, first = counts.get(what, (0, line))
        counts[what] = times + 1, first

    for line, labels, values in records:
        first_line = first_line or line
        if (fields := language_fields(labels)) and all(map(languages.parse, wanted)):
            labels = tuple(_text(labels, values, place, name, line) for place in fields[:2])
            values = [values[place] for place in fields[2:]]
        places = find(labels, wanted)
        if not all(places) or values[places[0][0]] is None or values[places[1][0]] is None:
            others |= dict.fromkeys(labels if len(others) < _LABELS_SHOWN else ())
            count(f"Skipped, as they lack {' or '.join(wanted)}", line)
            continue
        for side, candidates in zip(wanted, places, strict=True):
            if len(candidates) > 1:
                _check_rivals(
                    [labels[place] for place in candidates], side, f"{name}, line {line:,}"
                )
                count(f"With several texts in {side}, of which the first is read", line)
        source, target = places[0][0], places[1][0]
        all_taken.add(taken := (labels[source], labels[target]))
        texts = _text(labels, values, source, name, line), _text(labels, values, target, name, line)
        yield taken, (line, *texts)
    if counts and not all_taken:
        raise lacking(f"{name}, from line {first_line:,} on,", wanted, others)
    for side, spellings in zip(wanted, zip(*all_taken, strict=True), strict=False):
        if len(kinds := sorted(set(map(languages.tag, spellings)))) > 1:
            notice_once(
                f"{name}: {' and '.join(kinds)} are all read as {side}. Name one to choose."
            )
    for what, (times, first) in counts.items():
        notice_once(f"{name}: {what}: {times:,} of its entries, the first at line {first:,}.")


def _check_rivals(rivals: list[str], side: str, where: str) -> None:
    if len(set(rivals)) > 1:
        raise UserError(
            f"{where}: {side} could be {' or '.join(map(repr, dict.fromkeys(rivals)))}.\n"
            "Give the one you mean to --from or --to, or both to --columns."
        )


def _are_named(labels: Pair, wanted: Pair) -> bool:
    return all(map(languages.closeness, wanted, map(normalise, labels)))


def _with_role(labels: Labels, nouns: set[str], is_required: bool) -> Places:
    """The labels such as "source", "source_text" or "sourceLang", and those for the target."""
    places: Places = [], []
    for place, label in enumerate(labels):
        words = languages.words_in(label.lower() if label.isupper() else label)
        words = [word.lower() for word in words if word.lower() != "code"]
        rest = [word for word in words if word not in nouns] or words
        for role, of_role in zip(_ROLES, places, strict=True):
            if len(rest) == 1 and rest[0] in role and (rest != words or not is_required):
                of_role.append(place)
    return places


def _text(labels: Labels, values: Sequence[Any], place: int, name: object, line: int) -> str:
    if isinstance(value := values[place], str):
        return value
    if isinstance(value, dict | list | bytes):
        raise UserError(
            f"{name}, line {line:,}: {labels[place]!r} holds a {type(value).__name__}, and not "
            "text.\nGive each pair a record of its own, or name other fields with --columns."
        )
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
