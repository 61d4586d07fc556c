"""What the labels of a record's fields mean: a table's header, JSON's keys, or XML's languages.

From the records of any format to pairs. A table's row is a record, and so is a unit of XML.
"""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from t2t.data import file_names, language_id
from t2t.data.formats import OtherContent, ReadOptions, Row
from t2t.data.text import Pair, normalise
from t2t.errors import UserError
from t2t.runtime.console import notice_once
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


Record = tuple[int, Labels, Sequence[Any]]
"""The line, the labels of the fields, and their values. A value of None is missing."""

SAMPLE = 1000  # The records by which a file's layout is judged.
NUMBER = re.compile(r"\s*[-+]?[\d.,]*\d(?:e[-+]?\d+)?\s*")
_FEW_ROWS = 10


def record_of(line: int, fields: dict[str, Any]) -> Record:
    """A record from an object that is flat, or nested under `translation` as on Hugging Face."""
    nested = fields.get("translation")
    fields = nested if isinstance(nested, dict) else fields
    return line, tuple(map(str, fields)), list(fields.values())


def select(records: Iterable[Record], name: object, options: ReadOptions) -> Iterator[Row]:
    """The pair in each record. Where the labels name no language, the text must confirm them."""
    if all(map(languages.parse, options.languages)):
        records = _as_they_describe_themselves(records, name, options)
    rows = _pairs(records, name, options.wanted)
    first = list(islice(rows, SAMPLE))
    unnamed = {taken for taken, _ in first if not are_named(taken, options.wanted)}
    if first and options.asks_the_text and (unnamed or len(first) > _FEW_ROWS):
        _check_for_numbers(first[0][0], [row[1:] for _, row in first], name, options)
    sample = [row[1:] for taken, row in first if taken in unnamed]
    is_swapped = bool(unnamed) and is_reversed(sample, name, options)
    if unnamed:
        source, target = min(unnamed)[:: -1 if is_swapped else 1]
        wanted = options.wanted
        notice_once(f"{name}: {source!r} is read as {wanted[0]}, and {target!r} as {wanted[1]}.")
    for taken, row in chain(first, rows):
        yield (row[0], row[2], row[1]) if is_swapped and taken in unnamed else row


def is_reversed(sample: Sequence[Pair], name: object, options: ReadOptions) -> bool:
    """Whether sides that are only called "source" and "target" hold the languages in reverse."""
    if not options.asks_the_text:
        return False
    sides = {side: [pair[side] for pair in sample] for side in (0, 1)}
    if places := language_id.pick(sides, options.wanted):
        return places == (1, 0)
    if any(map(language_id.is_too_short, sides.values())):
        return False
    source, target = map(language_id.describe, sides.values())
    raise OtherContent(
        f"{name}: no language is named, and the text does not look like "
        f"{' and '.join(options.wanted)}.\n  source: {source}\n  target: {target}\n"
        f"Check --from and --to. {language_id.IF_IT_IS_RIGHT}"
    )


def _as_they_describe_themselves(
    records: Iterable[Record], name: object, options: ReadOptions
) -> Iterator[Record]:
    """Label each record's texts with the languages that it names. All must be of one split."""
    splits: set[str] = set()
    is_by_language = all(map(languages.parse, options.wanted))
    for record in records:
        line, keys, values = record
        of_languages, of_split, of_sides = metadata(keys)
        for place in of_split:
            splits.update(filter(None, [file_names.split_named(str(values[place]).lower())]))
            if len(splits) > 1:
                raise UserError(
                    f"{name}, line {line:,}: the rows are of the splits "
                    f"{' and '.join(sorted(splits))}, which are never merged.\n"
                    f"Save each split as a file, or remove {keys[place]!r}."
                )
        if of_sides and is_by_language:
            spellings = tuple(_text(record, place, name) for place in of_sides[:2])
            record = line, spellings, [values[place] for place in of_sides[2:]]
        elif of_languages and any(
            _is_foreign(str(values[p]), options.languages) for p in of_languages
        ):
            record = line, keys, [None] * len(keys)
        yield record


def _pairs(records: Iterable[Record], name: object, wanted: Pair) -> Iterator[tuple[Pair, Row]]:
    """Yield each pair with the labels that it had. Records that lack a side are counted."""
    all_taken: set[Pair] = set()
    others: dict[str, None] = {}
    is_untranslated = False
    counts: dict[str, tuple[int, int]] = {}  # For each thing to tell: how often, and where first.

    def count(what: str, line: int) -> None:
        times, first = counts.get(what, (0, line))
        counts[what] = times + 1, first

    for record in records:
        line, keys, values = record
        sources, targets = places = find(keys, wanted)
        if not (sources and targets) or None in (values[sources[0]], values[targets[0]]):
            others |= dict.fromkeys(keys if len(others) < LABELS_SHOWN else ())
            has_source = bool(sources) and values[sources[0]] is not None
            is_untranslated |= has_source and bool(targets or len(keys) == 1)
            count(f"Skipped, as they lack {' or '.join(wanted)}", line)
            continue
        for side, rivals in zip(wanted, places, strict=True) if sources[1:] or targets[1:] else ():
            if len(spellings := dict.fromkeys(keys[place] for place in rivals)) > 1:
                raise UserError(
                    f"{name}, line {line:,}: {side} could be {' or '.join(map(repr, spellings))}.\n"
                    "Give the one you mean to --from or --to, or both to --columns."
                )
            if rivals[1:]:
                count(f"With several texts in {side}, of which the first is read", line)
        all_taken.add(taken := (keys[sources[0]], keys[targets[0]]))
        yield taken, (line, _text(record, sources[0], name), _text(record, targets[0], name))
    if counts and not all_taken:
        if is_untranslated:
            raise OtherContent(
                f"{name} has text in {wanted[0]}, but no translations: every target in {wanted[1]} "
                "is missing or empty.\nGive a file that has been translated. To translate this "
                "one, use `t2t translate`."
            )
        first = min(line for _, line in counts.values())
        raise lacking(f"{name}, from line {first:,} on,", wanted, others)
    for side, taken_as in zip(wanted, zip(*all_taken, strict=True), strict=False):
        if len(tags := sorted(set(map(languages.tag, taken_as)))) > 1:
            notice_once(f"{name}: {' and '.join(tags)} are all read as {side}. Name one to choose.")
    for what, (times, first) in counts.items():
        notice_once(f"{name}: {what}: {times:,} of its entries, the first at line {first:,}.")


def _check_for_numbers(taken: Pair, sample: list[Pair], name: object, options: ReadOptions) -> None:
    """Refuse a side that holds only numbers, such as a column `id` when Indonesian is wanted."""
    for label, wanted, cells in zip(taken, options.wanted, zip(*sample, strict=True), strict=True):
        if all(map(NUMBER.fullmatch, cells)):
            raise OtherContent(
                f"{name}: {label!r} holds only numbers, and not {wanted}.\n"
                f"Name the two columns of text with --columns. {language_id.IF_IT_IS_RIGHT}"
            )


@functools.lru_cache(maxsize=256)
def _is_foreign(value: str, wanted: Pair) -> bool:
    """Whether a value such as `fr`, `fr_CA` or `en-fr` names a language that is not wanted."""
    if value.casefold() in map(str.casefold, wanted):  # pt-br is not Portuguese and Breton.
        return False
    named = filter(languages.is_common, re.split(r"[-_](?=[a-z]{2,3}\b)", value))
    return not set(map(languages.code, named)) <= set(map(languages.code, wanted))


def _text(record: Record, place: int, name: object) -> str:
    line, keys, values = record
    if isinstance(value := values[place], str):
        return value
    if isinstance(value, dict | list | bytes):
        raise UserError(
            f"{name}, line {line:,}: {keys[place]!r} holds a {type(value).__name__}, and not "
            "text.\nGive each pair a record of its own, or name other fields with --columns."
        )
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
