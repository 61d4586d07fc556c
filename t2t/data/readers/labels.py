"""Which of a header's or a record's labels are the source and the target."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from t2t import languages
from t2t.console import notice_once
from t2t.data.readers.request import Request, Row
from t2t.data.text import Pair, normalise
from t2t.errors import UserError

Record = tuple[int, Sequence[tuple[str, Any]]]
"""The line, and each label with its text."""
Places = tuple[list[int], list[int]]

_ROLES = (
    {"source", "src", "original", "input"},
    {"target", "tgt", "trg", "translation", "output", "reference"},
)
_LABELS_SHOWN = 12


@functools.lru_cache(maxsize=256)
def find(labels: tuple[str, ...], wanted: Pair) -> Places:
    """By language or name; or where no label is one of the two, by words such as "source"."""
    labels = tuple(map(normalise, labels))
    places = languages.match(wanted, labels)
    if any(places):
        return places
    words = [label.lower().replace("_", " ").removesuffix(" text") for label in labels]
    source, target = ([i for i, word in enumerate(words) if word in role] for role in _ROLES)
    return (source, target) if source and target else places


def tell_roles(name: object, found: Sequence[str], wanted: Pair) -> None:
    """Words such as "source" do not say which language they hold."""
    if not all(map(languages.closeness, wanted, map(normalise, found))):
        notice_once(
            f"{name}: {found[0]!r} is read as {wanted[0]}, and {found[1]!r} as {wanted[1]}."
        )


def ambiguous(where: str, wanted: str, labels: Iterable[str], remedy: str = "") -> UserError:
    return UserError(
        f"{where}: {wanted} could be {' or '.join(map(repr, labels))}.\n"
        f"Give the one you mean to --from or --to, or both to --columns{remedy}."
    )


def lacking(where: str, wanted: Pair, labels: Iterable[str], remedy: str = "") -> UserError:
    found = ", ".join(repr(label[:40]) for label in list(labels)[:_LABELS_SHOWN]) or "nothing"
    return UserError(
        f"{where} does not have both {wanted[0]} and {wanted[1]}. It has {found}.\n"
        f"Give two of those to --from and --to, or to --columns{remedy}."
    )


def select(records: Iterable[Record], name: object, request: Request) -> Iterator[Row]:
    """The pair in each record. Those that lack a side are counted, as are second translations."""
    seen: dict[str, None] = {}
    lines: dict[str, tuple[int, int]] = {}  # For each thing to tell: the first line, and a count.
    wanted, taken = request.wanted, set[tuple[str, str]]()

    def count(what: str, line: int) -> None:
        first, times = lines.get(what, (line, 0))
        lines[what] = first, times + 1

    for line, fields in records:
        labels = tuple(label for label, _ in fields)
        places = find(labels, wanted)
        if not all(places):
            seen |= dict.fromkeys(labels if len(seen) < _LABELS_SHOWN else ())
            count(f"Skipped, as they lack {' or '.join(wanted)}", line)
            continue
        for side, found in zip(wanted, places, strict=True):
            if len(found) > 1:
                if len(rivals := dict.fromkeys(labels[place] for place in found)) > 1:
                    raise ambiguous(f"{name}, line {line:,}", side, rivals)
                count(f"With several texts in {side}, of which the first is read", line)
        if (own := (labels[places[0][0]], labels[places[1][0]])) not in taken:
            tell_roles(name, own, wanted)
            taken.add(own)
        source, target = (_text(*fields[found[0]], name, line) for found in places)
        yield line, source, target
    if lines and not taken:
        raise lacking(f"{name}, from line {min(lines.values())[0]:,} on,", wanted, seen)
    for side, spellings in zip(wanted, zip(*taken, strict=True), strict=False):
        if len(kinds := sorted(set(map(languages.tag, spellings)))) > 1:
            notice_once(
                f"{name}: {' and '.join(kinds)} are all read as {side}. Name one to choose."
            )
    for what, (first, times) in lines.items():
        notice_once(f"{name}: {what}: {times:,} of its entries, the first at line {first:,}.")


def _text(label: str, value: Any, name: object, line: int) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, dict | list | bytes):
        raise UserError(
            f"{name}, line {line:,}: {label!r} holds a {type(value).__name__}, and not text.\n"
            "Give each pair a record of its own, or name other fields with --from and --to."
        )
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def fields_of(record: dict[str, Any]) -> list[tuple[str, Any]]:
    """Flat, or nested under `translation` as Hugging Face has it."""
    nested = record.get("translation")
    return list((nested if isinstance(nested, dict) else record).items())
