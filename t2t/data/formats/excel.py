"""Reading Excel workbooks."""

import contextlib
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path, PurePath
from typing import Any

import openpyxl
from openpyxl.utils.escape import unescape

from t2t.data import file_names
from t2t.data.formats import OtherContent, ReadOptions, Row, tables
from t2t.data.formats.records import SAMPLE
from t2t.data.formats.tables import Cells
from t2t.errors import UserError
from t2t.runtime.console import notice_once
from t2t.runtime.streams import check_growth, open_seekable

_PLAIN_FORMAT = re.compile(r"0+(?:\.(0+))?(%)?")  # That of 007, 1.50 or 50%.


def read(path: Path, options: ReadOptions) -> Iterator[Row]:
    """Read a workbook. Its visible sheets are chosen as the files of a folder are."""
    warnings.filterwarnings("ignore", module="openpyxl")  # Of styles and charts that it drops.
    with open_seekable(path) as file:
        try:
            members = zipfile.ZipFile(file).infolist()
            check_growth(path, path.stat().st_size, sum(member.file_size for member in members))
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            for sheet in _sheets(book, path, options):
                name = f"{path}, sheet {sheet.title!r}"
                yield from _with_values(tables.pairs(_rows(sheet), name, options, False), name)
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


def _sheets(book: Any, path: Path, options: ReadOptions) -> list[Any]:
    for sheet in book.worksheets:
        if sheet.sheet_state != "visible":
            notice_once(f"{path}: the sheet {sheet.title!r} is skipped, as it is hidden.")
    starts = {
        sheet: start
        for sheet in book.worksheets
        if sheet.sheet_state == "visible"
        and (start := list(islice(tables.filled(_rows(sheet)), SAMPLE)))
    }
    headed = [sheet for sheet in starts if tables.header_in(starts[sheet], options) is not None]
    candidates = headed or list(starts)[: None if options.asks_the_text else 1]
    usable = [
        sheet
        for sheet in candidates
        if not candidates[1:]
        or _holds_pairs(starts[sheet], f"{path}, sheet {sheet.title!r}", options)
    ]
    by_split = defaultdict(list)
    splits = file_names.splits_of([PurePath(sheet.title) for sheet in usable])
    for sheet, split in zip(usable, splits, strict=True):
        by_split[split].append(sheet)
    if usable[1:] and not file_names.choose_split(by_split, options.split):
        raise UserError(f"{path} has no sheet for the {options.split} split, but for others.")
    # If none seems to hold pairs, reading the first says why.
    chosen = (
        file_names.choose_split(by_split, options.split) if usable[1:] else usable or candidates[:1]
    )
    for sheet in starts:
        if sheet not in chosen:
            why = "it seems no corpus in both languages"
            why = f"it is not the {options.split} split" if sheet in usable else why
            notice_once(f"{path}: the sheet {sheet.title!r} is skipped, as {why}.")
    return sorted(chosen, key=book.index)


def _holds_pairs(rows: list[Cells], name: str, options: ReadOptions) -> bool:
    options = replace(options, is_among_others=True)
    with contextlib.suppress(OtherContent):
        return any(tables.pairs(rows, name, options, is_delimited=False))
    return False


def _rows(sheet: Any) -> Iterator[Cells]:
    sheet.reset_dimensions()  # Some programs declare a single cell.
    for number, cells in enumerate(sheet.iter_rows(), 1):
        yield number, [_text(cell) for cell in cells]


def _text(cell: Any) -> str:
    """A cell as text, even if the spreadsheet took it for a number, a truth value or a date."""
    value = None if cell.data_type == "e" else cell.value  # Such as #N/A.
    if isinstance(value, str):
        return unescape(value)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and (form := _PLAIN_FORMAT.fullmatch(cell.number_format)):
        decimals, percent = form.groups("")
        return f"{value:0{len(form[0].rstrip('%'))}.{len(decimals)}{percent or 'f'}}"
    return "" if value is None else str(value).removesuffix(" 00:00:00")
