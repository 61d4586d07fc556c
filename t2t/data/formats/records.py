"""From the records of any format to sentence pairs.

Every reader of a file with both sides yields records: labels with their values. A table's header,
JSON's keys and XML's language attributes are all labels, so `select_pairs` picks the source and the
target in the same way for all of them.
"""

import functools
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from t2t.data import file_names, language_id
from t2t.data.formats import SAMPLE, Ambiguous, OtherContent, ReadOptions, Row
from t2t.data.text import Pair, normalize
from t2t.errors import UserError
from t2t.runtime.console import notice_once
from t2t.text import languages

Labels = tuple[str, ...]
Record = tuple[int, Labels, Sequence[Any]]
"""A record's line, the labels of its fields, and their values. A value of None is missing."""
Candidates = tuple[list[int], list[int]]
"""The indices of the fields that could be the source, and of those that could be the target."""

NUMBER = re.compile(r"\s*[-+]?[\d.,]*\d(?:e[-+]?\d+)?\s*")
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
_LABELS_SHOWN = 12
_FEW_ROWS = 10  # A table this short is not refused for having only numbers in a language's column.


class Metadata(NamedTuple):
    """The indices of the fields in which a record names its own languages or its split."""

    languages: list[int]
    split: list[int]
    sides: list[int]
    """The indices of source_lang, target_lang, source and target, if the record has all four."""


def select_pairs(records: Iterable[Record], name: object, options: ReadOptions) -> Iterator[Row]:
    """Yield each record's line number, source and target. `name` names the file in messages."""
    if all(map(languages.parse, options.languages)):
        records = _apply_metadata(records, name, options)
    rows = _labeled_rows(records, name, options.wanted)
    first = list(islice(rows, SAMPLE))
    roles = {labels for labels, _ in first if not _are_wanted(labels, options.wanted)}
    if first and language_id.can_check(options) and (roles or len(first) > _FEW_ROWS):
        _refuse_numbers(first[0][0], [row[1:] for _, row in first], name, options)
    if roles:
        source, target = min(roles)
        sample = [row[1:] for labels, row in first if labels in roles]
        swapped = target, source
        check_unnamed_sides(sample, name, options, columns_advice(swapped), columns=swapped)
        wanted = options.wanted
        notice_once(f"{name}: {source!r} is read as {wanted[0]}, and {target!r} as {wanted[1]}.")
    yield from (row for _, row in chain(first, rows))


def record_of(line: int, fields: dict[str, Any]) -> Record:
    """Convert a dict to a `Record`. Its texts may be under `translation`, as on Hugging Face."""
    nested = fields.get("translation")
    fields = nested if isinstance(nested, dict) else fields
    return line, tuple(map(str, fields)), list(fields.values())


@functools.lru_cache(maxsize=256)
def find_sides(labels: Labels, wanted: Pair) -> Candidates:
    """Return the indices of the labels that match the `wanted` source, and the `wanted` target.

    If no label names a wanted language, a generic label such as "source" or "translation" is used
    for it, unless the labels name other languages.
    """
    labels = tuple(map(normalize, labels))
    source, target = languages.match(wanted, labels)
    if source and target:
        return source, target
    as_source, as_target = _find_roles(labels, _TEXT_WORDS, needs_noun=False)
    if not source and not target:
        return (as_source, as_target) if as_source and as_target else ([], [])
    if sum(map(languages.is_common, labels)) > 1:
        return source, target
    unnamed = [place for place in as_source + as_target if place not in source + target]
    return source or unnamed, target or unnamed


@functools.lru_cache(maxsize=256)
def find_metadata(labels: Labels) -> Metadata:
    """Return the indices of the labels that are like `source_lang`, `locale` or `split`."""
    of_languages = _find_roles(labels, _LANGUAGE_WORDS, needs_noun=True)
    sides = *of_languages, *_find_roles(labels, _TEXT_WORDS, needs_noun=False)
    return Metadata(
        [place for place, label in enumerate(labels) if _LANGUAGE_LABEL.fullmatch(label)],
        [place for place, label in enumerate(labels) if label.lower() in _SPLIT_LABELS],
        [places[0] for places in sides] if all(len(places) == 1 for places in sides) else [],
    )


def check_unnamed_sides(
    sample: Sequence[Pair], name: object, options: ReadOptions, how_to_swap: str, **swap: Pair
) -> None:
    """Refuse text labeled only as source and target, unless it is in the expected languages.

    If the languages look swapped, the error gives the advice `how_to_swap`. `swap` has the fields
    of `ReadOptions` that following this advice would set.
    """
    sides = {side: [pair[side] for pair in sample] for side in (0, 1)}
    if not language_id.can_check(options) or language_id.may_be_in_order(sides, options.wanted):
        return
    source, target = map(language_id.describe_column, sides.values())
    cause = (
        f"{name}: no language is named, and the source and the target do not look like "
        f"{' and '.join(options.wanted)}.\n  source: {source}\n  target: {target}\n"
    )
    if language_id.likeliest_columns(sides, options.wanted):
        raise Ambiguous(f"{cause}To read them the other way round, give {how_to_swap}.", **swap)
    advice = f"Check --from and --to, or leave out this file. {language_id.IF_IT_IS_RIGHT}"
    raise Ambiguous(cause + advice, check_languages=False)


def columns_advice(columns: Pair) -> str:
    """Return message text with the flag and the config key that select these two columns."""
    flag = shlex.quote(",".join(columns))
    return f"--columns {flag} (in a config, the corpus's `columns: [{', '.join(columns)}]`)"


def missing_sides(where: str, wanted: Pair, labels: Iterable[str]) -> OtherContent:
    """Return the error for a file that lacks one of the two `wanted` columns or languages."""
    shown = ", ".join(repr(label[:40]) for label in islice(labels, _LABELS_SHOWN)) or "nothing"
    return OtherContent(
        f"{where} does not have both {wanted[0]} and {wanted[1]}. It has {shown}.\n"
        "Give two of those to --from and --to, or to --columns."
    )


def _apply_metadata(
    records: Iterable[Record], name: object, options: ReadOptions
) -> Iterator[Record]:
    """Yield the records, with texts relabeled by their language fields, such as `source_lang`.

    A record whose `locale` or similar field names an unwanted language has its values set to None.
    Records that name different splits are an error.
    """
    splits: set[str] = set()
    is_by_language = all(map(languages.parse, options.wanted))
    for record in records:
        line, keys, values = record
        of_languages, of_split, of_sides = find_metadata(keys)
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
        elif any(_is_foreign(str(values[place]), options.languages) for place in of_languages):
            record = line, keys, [None] * len(keys)
        yield record


def _labeled_rows(
    records: Iterable[Record], name: object, wanted: Pair
) -> Iterator[tuple[Pair, Row]]:
    """Yield (the source and target fields' labels, (line, source, target)) for each record.

    Records that lack a source or a target are skipped and reported.
    """
    labels_read: set[Pair] = set()
    other_labels: dict[str, None] = {}
    is_untranslated = False
    remarks: dict[str, tuple[int, int]] = {}  # Each notice's record count and first line.

    def count(remark: str, line: int) -> None:
        times, first = remarks.get(remark, (0, line))
        remarks[remark] = times + 1, first

    for record in records:
        line, keys, values = record
        sources, targets = places = find_sides(keys, wanted)
        if not (sources and targets) or None in (values[sources[0]], values[targets[0]]):
            other_labels |= dict.fromkeys(keys if len(other_labels) < _LABELS_SHOWN else ())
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
        labels_read.add(labels := (keys[sources[0]], keys[targets[0]]))
        yield labels, (line, _text(record, sources[0], name), _text(record, targets[0], name))
    if remarks and not labels_read:
        if is_untranslated:
            raise OtherContent(
                f"{name} has text in {wanted[0]}, but no translations: every target in {wanted[1]} "
                "is missing or empty.\nGive a file that has been translated. To translate this "
                "one, use `t2t translate`."
            )
        first = min(line for _, line in remarks.values())
        raise missing_sides(f"{name}, from line {first:,} on,", wanted, other_labels)
    for side, side_labels in zip(wanted, zip(*labels_read, strict=True), strict=False):
        if len(tags := sorted(set(map(languages.tag, side_labels)))) > 1:
            notice_once(f"{name}: {' and '.join(tags)} are all read as {side}. Name one to choose.")
    for remark, (times, first) in remarks.items():
        notice_once(f"{name}: {remark}: {times:,} of its entries, the first at line {first:,}.")


def _find_roles(labels: Labels, nouns: set[str], needs_noun: bool) -> Candidates:
    """Return the indices of the labels that mean "source", and of those that mean "target".

    A label may add one of `nouns`, as `source_text` does. With `needs_noun`, it must add one.
    """
    places: Candidates = [], []
    for place, label in enumerate(labels):
        spaced = re.sub(r"(?i)^(source|src|target|tgt|trg)", r"\1 ", label)  # As in SOURCELANG.
        words = [word.lower() for word in languages.words_in(spaced) if word.lower() != "code"]
        rest = [word for word in words if word not in nouns] or words
        for role, of_role in zip(_ROLES, places, strict=True):
            if len(rest) == 1 and rest[0] in role and (rest != words or not needs_noun):
                of_role.append(place)
    return places


def _are_wanted(labels: Pair, wanted: Pair) -> bool:
    """Whether two labels name the `wanted` languages or columns, and not just "src" and "tgt"."""
    return all(map(languages.closeness, wanted, map(normalize, labels)))


def _refuse_numbers(labels: Pair, sample: list[Pair], name: object, options: ReadOptions) -> None:
    """Refuse a side that holds only numbers, such as a column `id` when Indonesian is wanted."""
    for label, wanted, cells in zip(labels, options.wanted, zip(*sample, strict=True), strict=True):
        if all(map(NUMBER.fullmatch, cells)):
            raise OtherContent(
                f"{name}: {label!r} holds only numbers, and not {wanted}.\n"
                f"Name the two columns of text with --columns. {language_id.IF_IT_IS_RIGHT}"
            )


@functools.lru_cache(maxsize=256)
def _is_foreign(value: str, wanted: Pair) -> bool:
    """Whether a value such as `fr`, `fr_CA` or `en-fr` names a language that is not wanted."""
    # Check the whole value first, so that pt-br is not split into Portuguese and Breton.
    if value.casefold() in map(str.casefold, wanted):
        return False
    named = filter(languages.is_common, re.split(r"[-_](?=[a-z]{2,3}\b)", value))
    return not set(map(languages.code, named)) <= set(map(languages.code, wanted))


def _text(record: Record, place: int, name: object) -> str:
    """Return a record's field number `place` as text. A list or a nested object is an error."""
    line, keys, values = record
    if isinstance(value := values[place], str):
        return value
    if isinstance(value, dict | list | bytes):
        raise UserError(
            f"{name}, line {line:,}: {keys[place]!r} holds a {type(value).__name__}, and not "
            "text.\nGive each pair a record of its own, or name other fields with --columns."
        )
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
