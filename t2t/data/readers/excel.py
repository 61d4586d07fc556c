"""Excel's xlsx."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.utils.escape import unescape

from t2t.console import notice_once
from t2t.data.readers import labels, tables
from t2t.data.readers.request import Request, Row
from t2t.data.readers.streams import check_growth, open_seekable
from t2t.errors import UserError

_PLAIN_FORMAT = re.compile(r"0+(?:\.(0+))?(%)?")  # That of 007, 1.50 or 50%.


def read(path: Path, request: Request) -> Iterator[Row]:
    """Every visible sheet whose header names both sides, or else the first that is not empty."""
    warnings.filterwarnings("ignore", module="openpyxl")  # Of styles and charts that it drops.
    with open_seekable(path) as file:
        try:
            members = zipfile.ZipFile(file).infolist()
            check_growth(path, path.stat().st_size, sum(member.file_size for member in members))
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            for sheet in _sheets(book, path, request):
                name = f"{path}, sheet {sheet.title!r}"
                yield from _with_values(tables.pairs(_rows(sheet), name, request, False), name)
        except UserError:
            raise
        except Exception as error:  # A damaged workbook raises all kinds.
            raise UserError(
                f"{path} cannot be read as a workbook: {error.__cause__ or error}\n"
                "Save it again as .xlsx, without a password, or as CSV."
            ) from error


def _with_values(rows: Iterator[Row], name: str) -> Iterator[Row]:
    lines = []
    for row in rows:
        if row[1] and row[2]:
            yield row
        else:
            lines.append(row[0])
    if lines:
        notice_once(
            f"{name}: Skipped, as a side is blank, an error or a formula without a saved value: "
            f"{len(lines):,} of its rows, the first being row {lines[0]:,}."
        )


def _sheets(book: Any, path: Path, request: Request) -> list[Any]:
    for sheet in book.worksheets:
        if sheet.sheet_state != "visible":
            notice_once(f"{path}: the sheet {sheet.title!r} is skipped, as it is hidden.")
    starts = {
        sheet: start
        for sheet in book.worksheets
        if sheet.sheet_state == "visible"
        and (start := list(islice(tables.filled(_rows(sheet)), labels.SAMPLE)))
    }
    headed = [sheet for sheet in starts if tables.header_in(starts[sheet], request) is not None]
    chosen = headed or list(starts)[:1]
    for sheet in starts:
        if sheet not in chosen:
            notice_once(
                f"{path}: the sheet {sheet.title!r} is skipped, as no header in it names "
                f"{' and '.join(request.wanted)}."
            )
    return chosen


def _rows(sheet: Any) -> Iterator[tables.Cells]:
    sheet.reset_dimensions()  # Some programs declare a single cell.
    for number, cells in enumerate(sheet.iter_rows(), 1):
        yield number, [_text(cell) for cell in cells]


def _text(cell: Any) -> str:
    """What the spreadsheet took for a number, a truth value or a date goes back to text."""
    value = None if cell.data_type == "e" else cell.value  # Such as #N/A.
    if isinstance(value, str):
        return unescape(value)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and (form := _PLAIN_FORMAT.fullmatch(cell.number_format)):
        decimals, percent = form.groups("")
        return f"{value:0{len(form[0].rstrip('%'))}.{len(decimals)}{percent or 'f'}}"
    return "" if value is None else str(value).removesuffix(" 00:00:00")
