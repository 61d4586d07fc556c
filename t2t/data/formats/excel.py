"""Reading Excel workbooks, each sheet of which is a table."""

import contextlib
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path, PurePath
from typing import Any

import openpyxl
from openpyxl.utils.escape import unescape

from t2t.data import file_names
from t2t.data.formats import SAMPLE, OtherContent, ReadOptions, Row, tables
from t2t.data.formats.records import columns_advice
from t2t.data.formats.tables import Cells
from t2t.errors import UserError
from t2t.runtime.console import notice_once
from t2t.runtime.streams import check_growth, open_seekable
from t2t.text import languages

# The cell number formats that are applied to a value: those that display 007, 1.50 or 50%.
_PLAIN_FORMAT = re.compile(r"0+(?:\.(0+))?(%)?")


def read(path: Path, options: ReadOptions) -> Iterator[Row]:
    """Yield the sentence pairs in an Excel workbook's visible sheets for `options.split`."""
    warnings.filterwarnings("ignore", module="openpyxl")  # It warns of styles that it ignores.
    with open_seekable(path) as file:
        try:
            members = zipfile.ZipFile(file).infolist()
            check_growth(path, path.stat().st_size, sum(member.file_size for member in members))
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            for sheet in _choose_sheets(book, path, options):
                yield from _read_sheet(_rows(sheet), sheet, path, options)
        except UserError:
            raise
        except Exception as error:  # A damaged workbook raises exceptions of all kinds.
            raise UserError(
                f"{path} cannot be read as a workbook: {error.__cause__ or error}\n"
                "Save it again as .xlsx, without a password, or as CSV."
            ) from error


def _choose_sheets(book: Any, path: Path, options: ReadOptions) -> list[Any]:
    """Return the visible sheets of `options.split` whose headers name the source and the target.

    If no sheet has such a header, return the only sheet, or the sheets named for the split.
    """
    for sheet in book.worksheets:
        if sheet.sheet_state != "visible":
            notice_once(f"{path}: the sheet {sheet.title!r} is skipped, as it is hidden.")
    starts = {
        sheet: start
        for sheet in book.worksheets
        if sheet.sheet_state == "visible"
        and (start := list(islice(tables.without_blank_rows(_rows(sheet)), SAMPLE)))
    }
    headed = [sheet for sheet in starts if tables.find_header(starts[sheet], options) is not None]
    if headed[1:]:
        # Keep the sheets that hold pairs. If none does, keep the first, whose error will say why.
        headed = [x for x in headed if _holds_pairs(starts[x], x, path, options)] or headed[:1]
    is_by_position = options.places or not all(map(languages.parse, options.wanted))
    candidates = chosen = headed or list(starts)[: 1 if is_by_position else None]
    if candidates[1:]:
        by_split = defaultdict(list)
        splits = file_names.splits_of([PurePath(sheet.title) for sheet in candidates])
        for sheet, split in zip(candidates, splits, strict=True):
            by_split[split].append(sheet)
        if not (chosen := file_names.choose_split(by_split, options.split)):
            raise UserError(f"{path} has no sheet for the {options.split} split, but for others.")
        if not headed and chosen[1:] and chosen is by_split.get(None):
            raise UserError(
                f"{path} has several sheets, and no header names {' and '.join(options.wanted)}.\n"
                "Add such a header to each sheet that you mean. To read only the first sheet, give "
                f"its columns' numbers, as in {columns_advice(('1', '2'))}."
            )
    for sheet in starts:
        if sheet not in chosen:
            why = f"it is not the {options.split} split"
            why = why if sheet in candidates else "it seems no corpus in both languages"
            notice_once(f"{path}: the sheet {sheet.title!r} is skipped, as {why}.")
    return sorted(chosen, key=book.index)


def _read_sheet(
    rows: Iterable[Cells], sheet: Any, path: Path, options: ReadOptions
) -> Iterator[Row]:
    return tables.read_rows(rows, f"{path}, sheet {sheet.title!r}", options, is_delimited=False)


def _holds_pairs(start: list[Cells], sheet: Any, path: Path, options: ReadOptions) -> bool:
    with contextlib.suppress(OtherContent):
        return any(_read_sheet(start, sheet, path, options))
    return False


def _rows(sheet: Any) -> Iterator[Cells]:
    # Ignore the sheet's declared size, which some programs wrongly give as one cell.
    sheet.reset_dimensions()
    for number, cells in enumerate(sheet.iter_rows(), 1):
        yield number, [_text(cell) for cell in cells]


def _text(cell: Any) -> str:
    """Return a cell as text, even if Excel stored it as a number, a truth value or a date."""
    value = None if cell.data_type == "e" else cell.value  # "e" is an error, such as #N/A.
    if isinstance(value, str):
        return unescape(value)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and (form := _PLAIN_FORMAT.fullmatch(cell.number_format)):
        decimals, percent = form.groups("")
        return f"{value:0{len(form[0].rstrip('%'))}.{len(decimals)}{percent or 'f'}}"
    return "" if value is None else str(value).removesuffix(" 00:00:00")
