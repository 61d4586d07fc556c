"""Rows of cells as pairs: finding the header, if there is one, and the two columns."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from t2t import languages
from t2t.console import notice_once
from t2t.data.readers import labels
from t2t.data.readers.request import Request, Row
from t2t.errors import UserError

Cells = tuple[int, list[str]]
"""A row's line, and its cells."""

FIRST_ROWS = 200  # What the layout is judged by.
_HEADER_ROWS = 20
_NUMBER = re.compile(r"\s*\d+\s*")
_BY_NUMBER = ", which also takes numbers: 1,2"


def filled(rows: Iterable[Cells]) -> Iterator[Cells]:
    return (row for row in rows if any(map(str.strip, row[1])))


def header_in(rows: list[Cells], request: Request) -> int | None:
    """Which of the first rows names both sides. None does, if the next names them as well."""
    for index, (_, cells) in enumerate(rows[:_HEADER_ROWS]):
        if all(places := labels.find(tuple(cells), request.wanted)):
            below = rows[index + 1][1] if rows[index + 1 :] else []
            is_repeated = all(_cell(below, found[0]) == cells[found[0]] for found in places)
            return None if is_repeated and below != cells else index
    return None


def pairs(
    rows: Iterable[Cells], name: object, request: Request, is_delimited: bool
) -> Iterator[Row]:
    """In delimited text a cell too many means that the others may have shifted."""
    rows = filled(rows)
    first = list(islice(rows, FIRST_ROWS))
    if not first:
        return
    header = header_in(first, request)
    if header is None:
        places, width = _without_header(first, name, request), usual_width(first)
    else:
        places, width = _by_header(first[header], name, request), len(first[header][1])
        if header:
            notice_once(f"{name}: the header is at line {first[header][0]}. All above is skipped.")
        first = first[header + 1 :]
    padded = max(width, usual_width(first)) if width > 2 else None
    for line, cells in chain(first, rows):
        is_wide = len(cells) > width and (
            any(map(str.strip, cells[width:])) or len(cells) > (padded or len(cells))
        )
        if is_wide and is_delimited and request.places:
            notice_once(f"{name}: some rows have more than {width} cells. The rest are ignored.")
        elif is_wide and is_delimited:
            raise UserError(
                f"{name}, line {line:,} has {len(cells)} cells, but the table has {width}.\n"
                "Put double quotes around text that holds the delimiter, or name the right one "
                "with --delimiter. If the further cells are notes, "
                f"--columns {places[0] + 1},{places[1] + 1} ignores them."
            )
        yield line, _cell(cells, places[0]), _cell(cells, places[1])


def usual_width(rows: list[Cells]) -> int:
    counts = Counter(len(cells) for _, cells in rows if len(cells) > 1)
    return max(sorted(counts), key=counts.__getitem__, default=1)


def _cell(cells: list[str], place: int) -> str:
    return cells[place] if place < len(cells) else ""


def _by_header(header: Cells, name: object, request: Request) -> tuple[int, int]:
    line, cells = header
    source, target = labels.find(tuple(cells), request.wanted)
    if places := request.places:
        if max(places) >= len(cells):
            raise UserError(
                f"{name}, line {line} has {len(cells)} columns.\n--columns applies to every file "
                "of the command. Give headers to it, or a config that has `columns` for each file."
            )
        if places[0] not in source or places[1] not in target:
            labels.tell_roles(name, [cells[place] for place in places], request.wanted)
        return places
    for side, found in zip(request.wanted, (source, target), strict=True):
        if len(found) > 1:
            rivals = [cells[place] for place in found]
            raise labels.ambiguous(f"{name}, line {line}", side, rivals, _BY_NUMBER)
    labels.tell_roles(name, [cells[source[0]], cells[target[0]]], request.wanted)
    return source[0], target[0]


def _without_header(rows: list[Cells], name: object, request: Request) -> tuple[int, int]:
    margin = min(next(i for i, cell in enumerate(cells) if cell.strip()) for _, cells in rows)
    places, (source, target) = request.places or (margin, margin + 1), request.wanted
    full = [row for row in rows if sum(bool(cell.strip()) for cell in row[1]) > 1]
    if not full or max(places) >= max(len(cells) for _, cells in full):
        raise UserError(
            f"{name}, line {rows[0][0]}: the table has fewer than {max(places) + 1} columns.\n"
            "Name what parts them with --delimiter, or give a file for each language to "
            "--source and --target."
        )
    line, cells = full[0]
    if not request.places:
        if all(labels.find(tuple(cells), request.wanted)):
            raise UserError(
                f"{name}, line {line}: the rows name their languages, and there is no header.\n"
                "Say which columns hold the text: --columns 3,4."
            )
        is_header = any(labels.find(tuple(cells), request.wanted))
        is_header |= sum(map(languages.is_common, cells)) > 1
        if is_header or (request.columns and not all(map(languages.parse, request.columns))):
            raise labels.lacking(f"{name}, line {line}", request.wanted, cells, _BY_NUMBER)
        numeric = [all(_NUMBER.fullmatch(_cell(c, p)) for _, c in full[1:]) for p in places]
        if len(full) > 1 and len(cells) > 2 and sum(numeric) == 1:
            raise UserError(
                f"{name}, line {line}: no header names {source} and {target}, and column "
                f"{numeric.index(True) + 1} holds numbers.\nSay which to read: --columns 2,3."
            )
    notice_once(
        f"{name}: no header names {source} and {target}, so column {places[0] + 1} is the source "
        f"and column {places[1] + 1} the target (--columns picks others). The first pair:\n"
        + "\n".join(f"  {' '.join(_cell(cells, place)[:100].split())}" for place in places)
    )
    return places
