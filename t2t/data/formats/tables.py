"""Splitting CSV and TSV into cells, and finding the source and target columns of any table.

The header or `--columns` names the two columns. A table without a header is read as source and
target if it has two columns. Any other table is refused, with a suggestion for `--columns`.
"""

import contextlib
import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, dropwhile, islice
from pathlib import Path

from t2t.data import language_id
from t2t.data.formats import SAMPLE, Ambiguous, OtherContent, ReadOptions, Row, records
from t2t.data.formats.records import NUMBER, Labels, Record, columns_advice, find_sides
from t2t.errors import UserError
from t2t.runtime.console import notice_once
from t2t.runtime.streams import LONGEST_LINE, ending, raw_lines
from t2t.text import languages

Cells = tuple[int, list[str]]
"""A row's line number, and its cells."""

_DELIMITERS = "\t;|,"
_DECLARATION = re.compile(r'"?sep=(.)"?[,;\t]*\r?', re.IGNORECASE)  # Excel's first line, `sep=;`.
_CELL = r'(?:"(?:[^"]++|"")*+"|[^"\t\n]*+)'
# Tab-separated text whose quotes all follow the rules of CSV. It may end within a quoted cell.
_WELL_QUOTED = re.compile(rf'(?:{_CELL}(?:\t|\r?\n))*+(?:"(?:[^"]++|"")*+)?')
_BY_POSITION = "<source>", "<target>"  # The labels of two columns that are known by their position.
_MOST_COLUMNS, _COLUMNS_SHOWN = 1000, 30
_HEADER_ROWS = 20  # The header must be among this many rows at the top.
_COLUMNS_APPLY = (
    "--columns applies to every file of the command. Give it the columns' headers, or write a "
    "config that has `columns` for each file."
)


def read(path: Path, options: ReadOptions) -> Iterator[Row]:
    """Read the sentence pairs of a CSV, TSV or other delimited text file."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    lines = raw_lines(path, options.encoding)
    first = list(islice(lines, SAMPLE))
    if declared := _DECLARATION.fullmatch(first[0]) if first else None:
        first[0] = ""
    delimiter = options.delimiter or (declared[1] if declared else _delimiter(first, path, options))
    is_quoted = delimiter != "\t" or _uses_quoting(path, options)
    rows = _split_lines(chain(first, lines), path, delimiter, is_quoted)
    return read_rows(rows, path, options, is_delimited=True)


def read_rows(
    rows: Iterable[Cells], name: object, options: ReadOptions, is_delimited: bool
) -> Iterator[Row]:
    """Read the sentence pairs in a table's rows. `name` names the file or sheet in messages."""
    rows = without_blank_rows(rows)
    first = list(islice(rows, SAMPLE))
    if not first:
        return iter(())
    if _usual_width(first) > _MOST_COLUMNS:
        raise OtherContent(f"{name} has over {_MOST_COLUMNS:,} columns, which is the limit.")
    numbering = [cell for cell in first[0][1] if cell]
    is_numbered = numbering[1:] and numbering == list(map(str, range(len(numbering))))
    if first[1:] and is_numbered and all(map(languages.parse, options.languages)):
        # Skip the row 0, 1, 2, ... that pandas writes above columns that have no names.
        first = first[1:]
    index = find_header(first, options)
    if index is None and options.places and _has_word_above_numbers(first):
        index = 0
    if index is None:
        header = _labels_without_header(first, name, options)
    else:
        line, cells = first[index]
        header = _labels_from_header(tuple(cells), f"{name}, line {line}", options)
        first = first[index + 1 :]
        if index:
            notice_once(f"{name}: the header is at line {line}. The lines above it are skipped.")
    # In delimited text, an extra cell means that the row's other cells may have shifted.
    widest = max(len(header), _usual_width(first)) if is_delimited else None
    table = _records(chain(first, rows), header, widest, name, options)
    if _BY_POSITION[0] in header:
        options = replace(options, columns=_BY_POSITION)
    return records.select_pairs(table, name, options)


def without_blank_rows(rows: Iterable[Cells]) -> Iterator[Cells]:
    return (row for row in rows if any(map(str.strip, row[1])))


def find_header(rows: list[Cells], options: ReadOptions) -> int | None:
    """Return the index of the first row that names the source and target columns, or None."""
    for index, (_, cells) in enumerate(rows[:_HEADER_ROWS]):
        if len(cells) <= _MOST_COLUMNS and all(find_sides(tuple(cells), options.wanted)):
            if _language_columns(rows[index:], options):
                return None  # This is a data row, in a table where each row names its languages.
            # Below three or more rows with as many filled cells, a row like "it, es" is a pair of
            # words and not a header.
            above = (row for _, row in rows[:index] if sum(map(bool, row)) >= sum(map(bool, cells)))
            return index if len(list(above)) < 3 else None
    return None


def _split_lines(
    lines: Iterable[str], path: Path, delimiter: str, is_quoted: bool
) -> Iterator[Cells]:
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
            f"{delimiter!r} does not separate the columns, give --delimiter."
        ) from error


def _delimiter(first: list[str], path: Path, options: ReadOptions) -> str:
    """Detect a table's delimiter from its `first` lines, by finding a header that names both sides.

    Without such a header, use the tab, or in a .csv file the only delimiter that splits most rows.
    """
    even_rows: dict[str, int] = {}  # For each possible delimiter, the rows of the usual width.
    for delimiter in _DELIMITERS:
        rows: list[Cells] = []
        # `first` may be cut off inside a quoted cell, so keep the rows read before an error.
        with contextlib.suppress(UserError):
            rows.extend(without_blank_rows(_split_lines(first, path, delimiter, delimiter != "\t")))
        unquoted = [(line, [cell.strip('"') for cell in cells]) for line, cells in rows]
        if find_header(unquoted, options) is not None:
            return delimiter
        if (split := sum(len(cells) > 1 for _, cells in rows)) and 2 * split >= len(rows):
            width = _usual_width(rows)
            even_rows[delimiter] = sum(len(cells) == width for _, cells in rows)
    possible = sorted(even_rows, key=even_rows.__getitem__, reverse=True)
    if ending(path) == ".csv" and not possible[1:]:
        return possible[0] if possible else ","
    if ending(path) != ".csv" and (not possible or any("\t" in line for line in first)):
        return "\t"
    flag = "tab" if possible[0] == "\t" else repr(possible[0])
    message = (
        f"{path} has no header that names {' and '.join(options.wanted)}, and its columns could be "
        f"separated by {' or '.join(map(repr, possible))}.\nIf it is a table, name the delimiter: "
        f"--delimiter {flag} (in a config, the corpus's `delimiter`)."
    )
    if ending(path) == ".csv":
        raise Ambiguous(message, delimiter=possible[0])
    raise OtherContent(f"{message} If it is one side, give both to --source and --target.")


def _uses_quoting(path: Path, options: ReadOptions) -> bool:
    """Whether a TSV file's quotes are CSV-style quoting of cells, and not part of the text."""
    lines = dropwhile(lambda line: '"' not in line, raw_lines(path, options.encoding))
    sample = list(filter(str.strip, islice(lines, 2 * SAMPLE)))
    text = "".join(f"{line}\n" for line in sample)
    if not sample or not _WELL_QUOTED.fullmatch(text):
        return False
    cells = re.findall(r'"((?:[^"]++|"")*+)"', text)
    if any("\t" in cell and "\n" in cell for cell in cells):
        return False  # The quotes belong to a quotation that runs over several pairs.
    widths = {line.count("\t") for line in sample}
    has_escaped_quote = any('""' in cell for cell in cells)
    has_escaped_break = len(widths) > 1 and any("\n" in cell or "\t" in cell for cell in cells)
    quotes_every_cell = len(sample) > 1 and len(cells) >= 2 * len(sample)
    if has_escaped_quote or has_escaped_break or quotes_every_cell:
        return True
    if all("," in cell for cell in cells) and "".join(cells).count(",") == text.count(","):
        notice_once(f"{path}: the quotes that Excel puts around cells with a comma are removed.")
        return True
    notice_once(f"{path}: quotes are read as part of the text, as is usual between tabs.")
    return False


def _records(
    rows: Iterable[Cells], header: Labels, widest: int | None, name: object, options: ReadOptions
) -> Iterator[Record]:
    """Yield each table row as a record. A repeated header, even if reordered, replaces `header`.

    `widest` is the most cells allowed in a row of delimited text. It is None for an Excel sheet.
    """
    headings = set(map(_folded, header))
    for line, cells in rows:
        is_repeated = _folded(cells[0]) in headings and set(map(_folded, cells)) == headings
        if is_repeated or _names_both_languages(cells, header, options):
            where = f"{name}, line {line:,}"
            if _BY_POSITION[0] in header and not options.places:
                raise UserError(
                    f"{where} is a header, but the rows above it have none.\n"
                    "Add a header at the top, or save the two tables as files of their own."
                )
            header = _labels_from_header(tuple(cells), where, options)
            continue
        if len(cells) > len(header) and widest and not options.places:
            is_shifted = len(header) > 2 and len(cells) > widest
            if is_shifted or any(map(str.strip, cells[len(header) :])):
                raise _too_wide(f"{name}, line {line:,}", len(cells), header, options)
        values = cells + [""] * (len(header) - len(cells))
        # An empty Excel cell may hide an error or an uncomputed formula, so it counts as missing.
        yield line, header, values if widest else [value or None for value in values]


def _side_columns(header: Labels, options: ReadOptions) -> records.Candidates:
    return find_sides(header, _BY_POSITION if _BY_POSITION[0] in header else options.wanted)


def _names_both_languages(cells: list[str], header: Labels, options: ReadOptions) -> bool:
    """Whether a row's source and target cells name the two languages, as only a header's do."""
    sources, targets = _side_columns(header, options)
    if len(cells) != len(header) or not (sources and targets):
        return False
    one, other = cells[sources[0]].strip(), cells[targets[0]].strip()
    if " " in one or " " in other:
        # A shortcut for most rows, which avoids loading the languages' names.
        return False
    first, second = map(languages.usual_spellings, options.wanted)
    named = {one.casefold(), other.casefold()}
    return bool(named & (first - second) and named & (second - first))


def _too_wide(where: str, count: int, header: Labels, options: ReadOptions) -> UserError:
    places = _side_columns(header, options)
    return UserError(
        f"{where} has {count} cells, but the table has {len(header)}.\nPut double quotes around "
        "text that holds the delimiter, or name the right one with --delimiter. If the further "
        f"cells are notes, --columns {','.join(str(side[0] + 1) for side in places if side)} "
        "ignores them."
    )


def _labels_from_header(header: Labels, where: str, options: ReadOptions) -> Labels:
    """Return a checked header, or placeholder labels if the columns were chosen by number."""
    if not (places := options.places):
        for side, rivals in zip(options.wanted, find_sides(header, options.wanted), strict=True):
            if len(rivals) > 1:
                raise UserError(
                    f"{where}: {side} could be {' or '.join(repr(header[i]) for i in rivals)}.\n"
                    "Give the one you mean to --from or --to, or both to --columns, which also "
                    "takes numbers: 1,2."
                )
        return header
    if max(places) >= len(header):
        raise UserError(f"{where} has {len(header)} columns.\n{_COLUMNS_APPLY}")
    source, target = (header[place] for place in places)
    if not all(map(languages.closeness, options.wanted, (source, target))):
        wanted = options.wanted
        if options.check_languages and all(map(languages.closeness, wanted, (target, source))):
            raise language_id.swapped_sides(where, wanted)
        notice_once(f"{where}: {source!r} is read as {wanted[0]}, and {target!r} as {wanted[1]}.")
    return _labels_at(places, _BY_POSITION, len(header))


def _labels_without_header(rows: list[Cells], name: object, options: ReadOptions) -> Labels:
    """Return labels that mark the source and target columns of a table that has no header."""
    full = [row for row in rows if sum(bool(cell.strip()) for cell in row[1]) > 1]
    width = max(_usual_width(rows), 1 + max(options.places or [0]))
    if full and width > (count := max(len(cells) for _, cells in full)):
        raise OtherContent(f"{name}, line {rows[0][0]} has {count} columns.\n{_COLUMNS_APPLY}")
    if not full:
        raise OtherContent(
            f"{name}, line {rows[0][0]}: the table has fewer than {max(2, width)} columns.\n"
            "Name the character that separates them with --delimiter, or give a file for each "
            "language to --source and --target."
        )
    where, columns = f"{name}, line {full[0][0]}", _columns(full)
    if not columns:
        raise OtherContent(f"{where}: the first {_COLUMNS_SHOWN} columns are blank.")
    codes = _language_columns(rows, options)
    # Also try without the first row, which may be an unrecognized header.
    not_text = codes or _language_columns(rows[1:], options)
    texts = {i: cells for i, cells in columns.items() if i not in not_text and _is_text(cells)}
    if codes and (options.places or len(texts) == 2):
        roles = "source_lang", "target_lang", "source", "target"
        return _labels_at(codes + sorted(options.places or texts), roles, width)
    places = options.places or _columns_in_order(full, texts, where, options)
    notice_once(
        f"{name}: no header names {' and '.join(options.wanted)}, so column {places[0] + 1} is the "
        f"source and column {places[1] + 1} the target (--columns picks others). The first pair:\n"
        + "\n".join(f"  {' '.join(_cell(full[0][1], place)[:100].split())}" for place in places)
    )
    return _labels_at(places, _BY_POSITION, max(width, 1 + max(places)))


def _columns_in_order(
    rows: list[Cells], texts: dict[int, list[str]], where: str, options: ReadOptions
) -> tuple[int, ...]:
    """Return the source and target column indices of a headerless table, or fail if unclear.

    `texts` has the columns that hold words. The language identifier never chooses among them. It
    only suggests `--columns` in the error, and keeps a likely corpus in a folder from being
    skipped.
    """
    first, columns, wanted = rows[0][1], _columns(rows), options.wanted
    can_check = language_id.can_check(options)
    likeliest = language_id.likeliest_columns(texts, wanted) if can_check else None
    has_labels = any(find_sides(tuple(first), wanted)) or sum(map(languages.is_common, first)) > 1
    is_asked_by_name = options.columns and not all(map(languages.parse, options.columns))
    if (has_labels and not _language_columns(rows, options)) or is_asked_by_name:
        error = records.missing_sides(where, wanted, first)
        raise UserError(str(error)) if likeliest else error

    has_header = can_check and _may_have_header(rows)
    if all(map(languages.parse, options.languages)):
        is_plain = len(columns) == 2 and not has_header and not options.needs_header
    else:  # Other tasks, such as classification, take the first two columns.
        is_plain = len(columns) == 2 or (len(columns) > 2 and min(columns) in texts)
    if is_plain and (not can_check or language_id.may_be_in_order(columns, wanted)):
        return tuple(columns)[:2]

    source, target = likeliest or list(dict.fromkeys([*texts, *columns, 0, 1]))[:2]
    suggested = str(source + 1), str(target + 1)
    advice = columns_advice(suggested)
    headings = _cell(first, source), _cell(first, target)
    if has_header and not any(map(str.isdecimal, headings)):
        suggested = headings
        advice = f"{columns_advice(headings)}, or if the first row is no header, {advice}"
    if options.needs_header:
        advice += ". That applies to every table of a folder, so name the files that you mean"
    message = "\n".join(
        [
            f"{where}: no header names {' and '.join(wanted)}. The columns are:",
            *(f"  {i + 1}: {language_id.describe_column(cells)}" for i, cells in columns.items()),
            "Check --from and --to. If the file does hold those languages, name the source's "
            f"column and the target's, probably with {advice}.",
        ]
    )
    if options.needs_header and (len(texts) < 2 or (can_check and not likeliest)):
        raise OtherContent(message)
    raise Ambiguous(message, columns=suggested)


def _may_have_header(rows: list[Cells]) -> bool:
    """Whether the first row looks like a header, such as single words above sentences."""

    def is_label(cell: str) -> bool:
        return bool(re.fullmatch(r"[\w()#-]*", cell.strip())) or languages.is_common(cell)

    has_sentences = any(
        cells[2:] and sum(" " in cell for cell in cells[1:]) >= 0.9 * len(cells[1:])
        for cells in _columns(rows).values()
    )
    return _has_word_above_numbers(rows) or (has_sentences and all(map(is_label, rows[0][1])))


def _has_word_above_numbers(rows: list[Cells]) -> bool:
    """Whether the first row has a word, such as "id", above a column of numbers."""
    return any(
        _is_text(cells[:1]) and cells[2:] and all(map(NUMBER.fullmatch, cells[1:]))
        for cells in _columns(rows).values()
    )


def _language_columns(rows: list[Cells], options: ReadOptions) -> list[int]:
    """Return the indices of the two columns that name each row's languages (Tatoeba), or []."""

    def is_language(cell: str) -> bool:
        return languages.is_common(cell) or cell.casefold() in map(str.casefold, options.wanted)

    columns = _columns(rows) if rows[1:] and _usual_width(rows) > 3 else {}
    places = [place for place, cells in columns.items() if all(map(is_language, cells))]
    return places if len(places) == 2 else []


def _columns(rows: list[Cells]) -> dict[int, list[str]]:
    """The cells of each column that is not blank, by the column's index."""
    places = range(min(_usual_width(rows), _COLUMNS_SHOWN))
    columns = {place: [_cell(cells, place).strip() for _, cells in rows] for place in places}
    return {place: cells for place, cells in columns.items() if any(cells)}


def _usual_width(rows: list[Cells]) -> int:
    """The most common number of cells in a row, among the rows that have several."""
    counts = Counter(len(cells) for _, cells in rows if len(cells) > 1)
    return max(sorted(counts), key=counts.__getitem__, default=1)


def _labels_at(places: Sequence[int], labels: Labels, width: int) -> Labels:
    by_place = dict(zip(places, labels, strict=True))
    return tuple(by_place.get(place, "") for place in range(width))


def _folded(cell: str) -> str:
    return cell.strip().casefold()


def _is_text(cells: Sequence[str]) -> bool:
    return any(any(map(str.isalpha, cell)) and not NUMBER.fullmatch(cell) for cell in cells)


def _cell(cells: list[str], place: int) -> str:
    return cells[place] if place < len(cells) else ""
