"""CSV and TSV.

Rows of cells as records: finding the header, and checking that no cell has shifted.

What each column holds, in a table that has no header to say so.
"""

import contextlib
import csv
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, dropwhile, islice
from os.path import commonprefix
from pathlib import Path

from t2t.data import language_id
from t2t.data.formats import OtherContent, ReadOptions, Row, records, tables
from t2t.data.formats import records as labels
from t2t.data.formats.records import NUMBER, SAMPLE, Labels, Record, select
from t2t.errors import UserError
from t2t.runtime.console import notice_once
from t2t.runtime.streams import LONGEST_LINE, plain_name, raw_lines
from t2t.text import languages

Cells = tuple[int, list[str]]
"""A row's line, and its cells."""
_DELIMITERS = "\t;,|"
_DECLARATION = re.compile(r'"?sep=(.)"?[,;\t]*\r?', re.IGNORECASE)
_CELL = r'(?:"(?:[^"]++|"")*+"|[^"\t\n]*+)'
_WELL_QUOTED = re.compile(rf'(?:{_CELL}(?:\t|\r?\n))*+(?:"(?:[^"]++|"")*+)?')  # Cut at any line.


def read(path: Path, options: ReadOptions) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    lines = raw_lines(path, options.encoding)
    first = list(islice(lines, SAMPLE))
    declared = _DECLARATION.fullmatch(first[0]) if first else None
    if declared:
        first[0] = ""
    delimiter = options.delimiter or (declared[1] if declared else _delimiter(first, path, options))
    is_quoted = delimiter != "\t" or _is_quoted(path, options)
    rows = _rows(chain(first, lines), path, delimiter, is_quoted)
    return pairs(rows, path, options, is_delimited=True)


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


def _delimiter(first: list[str], path: Path, options: ReadOptions) -> str:
    """The delimiter that reveals a header, or else the one that gives most rows the same width."""
    regular = {}
    for delimiter in _DELIMITERS:
        rows: list[Cells] = []
        with contextlib.suppress(UserError):  # The sample may end within a cell.
            rows.extend(tables.filled(_rows(first, path, delimiter, delimiter != "\t")))
        quoted = [(line, [cell.strip('"') for cell in cells]) for line, cells in rows]
        if tables.header_in(quoted, options) is not None:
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


def _is_quoted(path: Path, options: ReadOptions) -> bool:
    """Whether a TSV uses quoting. Quotes are plain text, unless only quoting can explain them."""
    lines = dropwhile(lambda line: '"' not in line, raw_lines(path, options.encoding))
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


MOST_COLUMNS = 1000
_HEADER_ROWS = 20


def filled(rows: Iterable[Cells]) -> Iterator[Cells]:
    return (row for row in rows if any(map(str.strip, row[1])))


def header_in(rows: list[Cells], options: ReadOptions) -> int | None:
    """The index of the header: the first row that names both sides. None if there is none."""
    for index, (_, cells) in enumerate(rows[:_HEADER_ROWS]):
        if len(cells) <= MOST_COLUMNS and all(labels.find(tuple(cells), options.wanted)):
            if language_columns(rows[index:], options):
                return None  # Each row names its own languages.
            # Rows of a word list, such as "it, es", may look like a header too.
            above = (row for _, row in rows[:index] if sum(map(bool, row)) >= sum(map(bool, cells)))
            return index if len(list(above)) < 3 else None
    return None


def pairs(
    rows: Iterable[Cells], name: object, options: ReadOptions, is_delimited: bool
) -> Iterator[Row]:
    rows = filled(rows)
    first = list(islice(rows, SAMPLE))
    if not first:
        return iter(())
    if usual_width(first) > MOST_COLUMNS:
        raise OtherContent(f"{name} has over {MOST_COLUMNS:,} columns, which is the limit.")
    numbering = [cell for cell in first[0][1] if cell]
    is_numbered = numbering[1:] and numbering == list(map(str, range(len(numbering))))
    if first[1:] and is_numbered and all(map(languages.parse, options.languages)):
        first = first[1:]  # pandas heads columns that have no names with 0, 1 and so on.
    index = header_in(first, options)
    if index is None and options.places and heads_numbers(first):
        index = 0
    if index is None:
        header = labels_for(first, name, options)
    else:
        line, cells = first[index]
        header, first = _checked(tuple(cells), f"{name}, line {line}", options), first[index + 1 :]
        if index:
            notice_once(f"{name}: the header is at line {line}. All above is skipped.")
    # In delimited text, a cell too many means that the others may have shifted.
    widest = max(len(header), usual_width(first)) if is_delimited else None
    records = _records(chain(first, rows), header, widest, name, options)
    if CHOSEN[0] in header:
        options = replace(options, columns=CHOSEN)
    return select(records, name, options)


def _records(
    rows: Iterable[Cells], header: Labels, widest: int | None, name: object, options: ReadOptions
) -> Iterator[Record]:
    """Yield each row as a record.

    A table has one header. Tables that were joined repeat it, perhaps in another order.
    """
    headings = set(header)
    for line, cells in rows:
        if set(cells) == headings:
            header = _checked(tuple(cells), f"{name}, line {line:,}", options)
            continue
        if len(cells) > len(header) and widest and not options.places:
            is_shifted = len(header) > 2 and len(cells) > widest
            if is_shifted or any(map(str.strip, cells[len(header) :])):
                raise _too_wide(f"{name}, line {line:,}", len(cells), header, options)
        yield line, header, cells + [""] * (len(header) - len(cells))


def _too_wide(where: str, count: int, header: Labels, options: ReadOptions) -> UserError:
    places = labels.find(header, CHOSEN if CHOSEN[0] in header else options.wanted)
    return UserError(
        f"{where} has {count} cells, but the table has {len(header)}.\nPut double quotes around "
        "text that holds the delimiter, or name the right one with --delimiter. If the further "
        f"cells are notes, --columns {','.join(str(side[0] + 1) for side in places if side)} "
        "ignores them."
    )


def _checked(header: Labels, where: str, options: ReadOptions) -> Labels:
    """Check a header, and return its labels.

    Columns that the user chose by number get labels too.
    """
    if not (places := options.places):
        for side, rivals in zip(options.wanted, labels.find(header, options.wanted), strict=True):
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
    if not all(map(languages.closeness, options.wanted, (source, target))):
        notice_once(
            f"{where}: {source!r} is read as {options.wanted[0]}, and {target!r} as "
            f"{options.wanted[1]}."
        )
    return labelled(dict(zip(places, CHOSEN, strict=True)), len(header))


CHOSEN = "<source>", "<target>"  # The labels of columns that are known by their place.
_COLUMNS_JUDGED = 30


def labels_for(rows: list[Cells], name: object, options: ReadOptions) -> Labels:
    """Labels for the columns of a table that has no header."""
    full = [row for row in rows if sum(bool(cell.strip()) for cell in row[1]) > 1]
    width = max(usual_width(rows), 1 + max(options.places or [0]))
    if not full or width > max(len(cells) for _, cells in full):
        raise OtherContent(
            f"{name}, line {rows[0][0]}: the table has fewer than {max(2, width)} columns.\n"
            "Name what parts them with --delimiter, or give a file for each language to "
            "--source and --target."
        )
    where, columns = f"{name}, line {full[0][0]}", _columns(full)
    if not columns:
        raise OtherContent(f"{where}: the first {_COLUMNS_JUDGED} columns are blank.")
    codes = language_columns(rows, options)
    no_text = codes or language_columns(rows[1:], options)  # The first row may be a header.
    texts = {i: cells for i, cells in columns.items() if i not in no_text and _is_text(cells)}
    if codes and (options.places or len(texts) == 2):
        roles = "source_lang", "target_lang", "source", "target"
        return labelled(
            dict(zip(codes + sorted(options.places or texts), roles, strict=True)), width
        )
    places = options.places or _choose(full, texts, where, options, can_choose=not codes)
    notice_once(
        f"{name}: no header names {' and '.join(options.wanted)}, so column {places[0] + 1} is the "
        f"source and column {places[1] + 1} the target (--columns picks others). The first pair:\n"
        + "\n".join(f"  {' '.join(_cell(full[0][1], place)[:100].split())}" for place in places)
    )
    return labelled(dict(zip(places, CHOSEN, strict=True)), max(width, 1 + max(places)))


def usual_width(rows: list[Cells]) -> int:
    counts = Counter(len(cells) for _, cells in rows if len(cells) > 1)
    return max(sorted(counts), key=counts.__getitem__, default=1)


def labelled(by_place: dict[int, str], width: int) -> Labels:
    return tuple(by_place.get(place, "") for place in range(width))


def language_columns(rows: list[Cells], options: ReadOptions) -> list[int]:
    """The two columns in which every row names its own languages, as Tatoeba's do."""

    def is_language(cell: str) -> bool:
        return languages.is_common(cell) or cell.casefold() in map(str.casefold, options.wanted)

    columns = _columns(rows) if rows[1:] and usual_width(rows) > 3 else {}
    places = [place for place, cells in columns.items() if all(map(is_language, cells))]
    return places if len(places) == 2 else []


def heads_numbers(rows: list[Cells]) -> bool:
    """Whether the first row has a word, such as "id", above a column of numbers."""
    return any(
        _is_text(cells[:1]) and cells[2:] and all(map(NUMBER.fullmatch, cells[1:]))
        for cells in _columns(rows).values()
    )


def is_label(cell: str) -> bool:
    return bool(re.fullmatch(r"[\w()#-]*", cell.strip())) or languages.is_common(cell)


def _choose(
    rows: list[Cells],
    texts: dict[int, list[str]],
    where: str,
    options: ReadOptions,
    can_choose: bool,
) -> tuple[int, int]:
    """Choose the source's and the target's column, or raise an error that shows the columns.

    If the table seems to be a corpus, the error is not one by which a folder would skip it.
    """
    first, columns = rows[0][1], _columns(rows)
    is_corpus = options.asks_the_text and language_id.holds_both(texts, options.wanted)
    refusal = UserError if is_corpus else OtherContent
    is_header = any(records.find(tuple(first), options.wanted))
    is_header |= sum(map(languages.is_common, first)) > 1
    is_asked_by_name = options.columns and not all(map(languages.parse, options.columns))
    if (is_header and can_choose) or is_asked_by_name:
        raise refusal(str(records.lacking(where, options.wanted, first)))
    places = _likeliest(columns, texts, options)
    has_header = options.asks_the_text and _heads_sentences(rows)
    is_stray = options.is_among_others and options.asks_the_text and not is_corpus
    if places and can_choose and not has_header and not is_stray:
        return places

    guess = places or list(dict.fromkeys([*texts, *columns, 0, 1]))[:2]
    advice = f"--columns {guess[0] + 1},{guess[1] + 1}"
    if has_header and not any(_cell(first, place).isdecimal() for place in guess):
        names = shlex.quote(",".join(_cell(first, place) for place in guess))
        advice = f"--columns {names}, or if the first row is no header {advice}"
    lines = [
        f"{where}: no header names {' and '.join(options.wanted)}. The columns are:",
        *(f"  {place + 1}: {language_id.describe(cells)}" for place, cells in columns.items()),
        "Check --from and --to. If the file does hold those languages, name the source's column "
        f"and the target's: {advice}",
    ]
    raise refusal("\n".join(lines))


def _likeliest(
    columns: dict[int, list[str]], texts: dict[int, list[str]], options: ReadOptions
) -> tuple[int, int] | None:
    """The two columns that the language identifier picks. With too little text, the first two."""
    first = next(iter(columns))
    if not options.asks_the_text:
        return (first, first + 1) if first in texts or len(columns) == 2 else None
    # Of two columns in one language, one may be a credit that begins alike in every row.
    varied = {place: cells for place, cells in texts.items() if len(commonprefix(cells)) < 10}
    places = language_id.pick(texts, options.wanted) or language_id.pick(varied, options.wanted)
    if not places and len(columns) == 2 and any(map(language_id.is_too_short, columns.values())):
        return first, max(columns)
    return places


def _columns(rows: list[Cells]) -> dict[int, list[str]]:
    """The cells of each column that is not blank, by the column's index."""
    places = range(min(usual_width(rows), _COLUMNS_JUDGED))
    columns = {place: [_cell(cells, place).strip() for _, cells in rows] for place in places}
    return {place: cells for place, cells in columns.items() if any(cells)}


def _heads_sentences(rows: list[Cells]) -> bool:
    """Whether the first row looks like a header in words that t2t does not know."""
    of_sentences = [
        cells
        for cells in _columns(rows).values()
        if cells[2:] and sum(" " in cell for cell in cells[1:]) >= 0.9 * len(cells[1:])
    ]
    return heads_numbers(rows) or (bool(of_sentences) and all(map(is_label, rows[0][1])))


def _is_text(cells: Sequence[str]) -> bool:
    return any(any(map(str.isalpha, cell)) and not NUMBER.fullmatch(cell) for cell in cells)


def _cell(cells: list[str], place: int) -> str:
    return cells[place] if place < len(cells) else ""
