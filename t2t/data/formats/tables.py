"""Rows of cells as records: finding the header, and checking that no cell has shifted."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice

from t2t.data.formats import columns, labels
from t2t.data.formats.columns import CHOSEN, Cells, usual_width
from t2t.data.formats.labels import Labels
from t2t.data.formats.options import OtherContent, ReadOptions, Row
from t2t.data.formats.records import SAMPLE, Record, select
from t2t.errors import UserError
from t2t.runtime.console import notice_once
from t2t.text import languages

MOST_COLUMNS = 1000
_HEADER_ROWS = 20


def filled(rows: Iterable[Cells]) -> Iterator[Cells]:
    return (row for row in rows if any(map(str.strip, row[1])))


def header_in(rows: list[Cells], request: ReadOptions) -> int | None:
    """The index of the header: the first row that names both sides. None if there is none."""
    for index, (_, cells) in enumerate(rows[:_HEADER_ROWS]):
        if len(cells) <= MOST_COLUMNS and all(labels.find(tuple(cells), request.wanted)):
            if columns.language_columns(rows[index:], request):
                return None  # Each row names its own languages.
            # Rows of a word list, such as "it, es", may look like a header too.
            above = (row for _, row in rows[:index] if sum(map(bool, row)) >= sum(map(bool, cells)))
            return index if len(list(above)) < 3 else None
    return None


def pairs(
    rows: Iterable[Cells], name: object, request: ReadOptions, is_delimited: bool
) -> Iterator[Row]:
    rows = filled(rows)
    first = list(islice(rows, SAMPLE))
    if not first:
        return iter(())
    if usual_width(first) > MOST_COLUMNS:
        raise OtherContent(f"{name} has over {MOST_COLUMNS:,} columns, which is the limit.")
    numbering = [cell for cell in first[0][1] if cell]
    is_numbered = numbering[1:] and numbering == list(map(str, range(len(numbering))))
    if first[1:] and is_numbered and all(map(languages.parse, request.languages)):
        first = first[1:]  # pandas heads columns that have no names with 0, 1 and so on.
    index = header_in(first, request)
    if index is None and request.places and columns.heads_numbers(first):
        index = 0
    if index is None:
        header = columns.labels_for(first, name, request)
    else:
        line, cells = first[index]
        header, first = _checked(tuple(cells), f"{name}, line {line}", request), first[index + 1 :]
        if index:
            notice_once(f"{name}: the header is at line {line}. All above is skipped.")
    # In delimited text, a cell too many means that the others may have shifted.
    widest = max(len(header), usual_width(first)) if is_delimited else None
    records = _records(chain(first, rows), header, widest, name, request)
    if CHOSEN[0] in header:
        request = replace(request, columns=CHOSEN)
    return select(records, name, request)


def _records(
    rows: Iterable[Cells], header: Labels, widest: int | None, name: object, request: ReadOptions
) -> Iterator[Record]:
    """Yield each row as a record.

    A table has one header. Tables that were joined repeat it, perhaps in another order.
    """
    headings = set(header)
    for line, cells in rows:
        if set(cells) == headings:
            header = _checked(tuple(cells), f"{name}, line {line:,}", request)
            continue
        if len(cells) > len(header) and widest and not request.places:
            is_shifted = len(header) > 2 and len(cells) > widest
            if is_shifted or any(map(str.strip, cells[len(header) :])):
                raise _too_wide(f"{name}, line {line:,}", len(cells), header, request)
        yield line, header, cells + [""] * (len(header) - len(cells))


def _too_wide(where: str, count: int, header: Labels, request: ReadOptions) -> UserError:
    places = labels.find(header, CHOSEN if CHOSEN[0] in header else request.wanted)
    return UserError(
        f"{where} has {count} cells, but the table has {len(header)}.\nPut double quotes around "
        "text that holds the delimiter, or name the right one with --delimiter. If the further "
        f"cells are notes, --columns {','.join(str(side[0] + 1) for side in places if side)} "
        "ignores them."
    )


def _checked(header: Labels, where: str, request: ReadOptions) -> Labels:
    """Check a header, and return its labels.

    Columns that the user chose by number get labels too.
    """
    if not (places := request.places):
        for side, rivals in zip(request.wanted, labels.find(header, request.wanted), strict=True):
            if len(rivals) > 1:
                raise UserError(
                    f"{where}: {side} could be {' or '.join(repr(header[i]) for i in rivals)}.\n"
                    "Give the one you mean to --from or --to, or both to --columns, which also "
                    "takes numbers: 1,2."
                )
        return header
    if max(places) >= len(header):
        raise UserError(
            f"{where} has {len(header)} columns.\n--columns applies to every file of the command. "
            "Give headers to it, or a config that has `columns` for each file."
        )
    source, target = (header[place] for place in places)
    if not all(map(languages.closeness, request.wanted, (source, target))):
        notice_once(
            f"{where}: {source!r} is read as {request.wanted[0]}, and {target!r} as "
            f"{request.wanted[1]}."
        )
    return columns.labelled(dict(zip(places, CHOSEN, strict=True)), len(header))
