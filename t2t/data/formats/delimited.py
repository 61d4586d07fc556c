"""CSV and TSV."""

import contextlib
import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain, dropwhile, islice
from pathlib import Path

from t2t.data.formats import tables
from t2t.data.formats.columns import Cells, usual_width
from t2t.data.formats.options import ReadOptions, Row
from t2t.data.formats.records import SAMPLE
from t2t.data.formats.streams import LONGEST_LINE, plain_name, raw_lines
from t2t.errors import UserError
from t2t.runtime.console import notice_once

_DELIMITERS = "\t;,|"
_DECLARATION = re.compile(r'"?sep=(.)"?[,;\t]*\r?', re.IGNORECASE)
_CELL = r'(?:"(?:[^"]++|"")*+"|[^"\t\n]*+)'
_WELL_QUOTED = re.compile(rf'(?:{_CELL}(?:\t|\r?\n))*+(?:"(?:[^"]++|"")*+)?')  # Cut at any line.


def read(path: Path, request: ReadOptions) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    lines = raw_lines(path, request.encoding)
    first = list(islice(lines, SAMPLE))
    declared = _DECLARATION.fullmatch(first[0]) if first else None
    if declared:
        first[0] = ""
    delimiter = request.delimiter or (declared[1] if declared else _delimiter(first, path, request))
    is_quoted = delimiter != "\t" or _is_quoted(path, request)
    rows = _rows(chain(first, lines), path, delimiter, is_quoted)
    return tables.pairs(rows, path, request, is_delimited=True)


def _rows(lines: Iterable[str], path: Path, delimiter: str, is_quoted: bool) -> Iterator[Cells]:
    reader = csv.reader(
        (line.replace("\r", " ").rstrip(" ") + "\n" for line in lines),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{path}, line {line:,} has a cell whose quotes do not close ({error}).\n"
            'Put such a cell in double quotes, and write each " in it twice. If '
            f"{delimiter!r} does not part the columns, give --delimiter."
        ) from error


def _delimiter(first: list[str], path: Path, request: ReadOptions) -> str:
    """The delimiter that reveals a header, or else the one that gives most rows the same width."""
    regular = {}
    for delimiter in _DELIMITERS:
        rows: list[Cells] = []
        with contextlib.suppress(UserError):  # The sample may end within a cell.
            rows.extend(tables.filled(_rows(first, path, delimiter, delimiter != "\t")))
        quoted = [(line, [cell.strip('"') for cell in cells]) for line, cells in rows]
        if tables.header_in(quoted, request) is not None:
            return delimiter
        width = usual_width(rows)
        regular[delimiter] = sum(len(cells) == width > 1 for _, cells in rows)
    if not plain_name(path).lower().endswith(".csv"):
        return "\t"
    best = [key for key, count in regular.items() if count == max(regular.values())]
    if len(best) > 1 and "\t" not in best:
        raise UserError(
            f"{path}, line 1: the columns could be parted by {' or '.join(map(repr, best))}.\n"
            "Say which with --delimiter."
        )
    return best[0]


def _is_quoted(path: Path, request: ReadOptions) -> bool:
    """Whether a TSV uses quoting. Quotes are plain text, unless only quoting can explain them."""
    lines = dropwhile(lambda line: '"' not in line, raw_lines(path, request.encoding))
    sample = list(filter(str.strip, islice(lines, 2 * SAMPLE)))
    text = "".join(f"{line}\n" for line in sample)
    if not sample or not _WELL_QUOTED.fullmatch(text):
        return False
    cells = re.findall(r'"((?:[^"]++|"")*+)"', text)
    if any("\t" in cell and "\n" in cell for cell in cells):
        return False  # A quotation that goes on over several pairs.
    widths = {line.count("\t") for line in sample}
    if (
        any('""' in cell for cell in cells)
        or (len(widths) > 1 and any("\n" in cell or "\t" in cell for cell in cells))
        or (len(sample) > 1 and len(cells) >= 2 * len(sample))
    ):
        return True
    if all("," in cell for cell in cells) and "".join(cells).count(",") == text.count(","):
        notice_once(f"{path}: the quotes around cells with a comma are taken as Excel's, and go.")
        return True
    notice_once(f"{path}: quotes are read as part of the text, as is usual between tabs.")
    return False
