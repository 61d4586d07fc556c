"""What each column holds, in a table that has no header to say so."""

import re
import shlex
from collections import Counter
from collections.abc import Sequence
from os.path import commonprefix

from t2t.data import language_id
from t2t.data.formats import labels
from t2t.data.formats.labels import Labels
from t2t.data.formats.options import OtherContent, ReadOptions
from t2t.data.formats.records import NUMBER
from t2t.errors import UserError
from t2t.runtime.console import notice_once
from t2t.text import languages

Cells = tuple[int, list[str]]
"""A row's line, and its cells."""

CHOSEN = "<source>", "<target>"  # The labels of columns that are known by their place.
_COLUMNS_JUDGED = 30


def labels_for(rows: list[Cells], name: object, request: ReadOptions) -> Labels:
    """Labels for the columns of a table that has no header."""
    full = [row for row in rows if sum(bool(cell.strip()) for cell in row[1]) > 1]
    width = max(usual_width(rows), 1 + max(request.places or [0]))
    if not full or width > max(len(cells) for _, cells in full):
        raise OtherContent(
            f"{name}, line {rows[0][0]}: the table has fewer than {max(2, width)} columns.\n"
            "Name what parts them with --delimiter, or give a file for each language to "
            "--source and --target."
        )
    where, columns = f"{name}, line {full[0][0]}", _columns(full)
    if not columns:
        raise OtherContent(f"{where}: the first {_COLUMNS_JUDGED} columns are blank.")
    codes = language_columns(rows, request)
    no_text = codes or language_columns(rows[1:], request)  # The first row may be a header.
    texts = {i: cells for i, cells in columns.items() if i not in no_text and _is_text(cells)}
    if codes and (request.places or len(texts) == 2):
        roles = "source_lang", "target_lang", "source", "target"
        return labelled(
            dict(zip(codes + sorted(request.places or texts), roles, strict=True)), width
        )
    places = request.places or _choose(full, texts, where, request, can_choose=not codes)
    notice_once(
        f"{name}: no header names {' and '.join(request.wanted)}, so column {places[0] + 1} is the "
        f"source and column {places[1] + 1} the target (--columns picks others). The first pair:\n"
        + "\n".join(f"  {' '.join(_cell(full[0][1], place)[:100].split())}" for place in places)
    )
    return labelled(dict(zip(places, CHOSEN, strict=True)), max(width, 1 + max(places)))


def usual_width(rows: list[Cells]) -> int:
    counts = Counter(len(cells) for _, cells in rows if len(cells) > 1)
    return max(sorted(counts), key=counts.__getitem__, default=1)


def labelled(by_place: dict[int, str], width: int) -> Labels:
    return tuple(by_place.get(place, "") for place in range(width))


def language_columns(rows: list[Cells], request: ReadOptions) -> list[int]:
    """The two columns in which every row names its own languages, as Tatoeba's do."""

    def is_language(cell: str) -> bool:
        return languages.is_common(cell) or cell.casefold() in map(str.casefold, request.wanted)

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
    request: ReadOptions,
    can_choose: bool,
) -> tuple[int, int]:
    """Choose the source's and the target's column, or raise an error that shows the columns.

    If the table seems to be a corpus, the error is not one by which a folder would skip it.
    """
    first, columns = rows[0][1], _columns(rows)
    is_corpus = request.asks_the_text and language_id.holds_both(texts, request.wanted)
    refusal = UserError if is_corpus else OtherContent
    is_header = any(labels.find(tuple(first), request.wanted))
    is_header |= sum(map(languages.is_common, first)) > 1
    is_asked_by_name = request.columns and not all(map(languages.parse, request.columns))
    if (is_header and can_choose) or is_asked_by_name:
        raise refusal(str(labels.lacking(where, request.wanted, first)))
    places = _likeliest(columns, texts, request)
    has_header = request.asks_the_text and _heads_sentences(rows)
    is_stray = request.is_among_others and request.asks_the_text and not is_corpus
    if places and can_choose and not has_header and not is_stray:
        return places

    guess = places or list(dict.fromkeys([*texts, *columns, 0, 1]))[:2]
    advice = f"--columns {guess[0] + 1},{guess[1] + 1}"
    if has_header and not any(_cell(first, place).isdecimal() for place in guess):
        names = shlex.quote(",".join(_cell(first, place) for place in guess))
        advice = f"--columns {names}, or if the first row is no header {advice}"
    lines = [
        f"{where}: no header names {' and '.join(request.wanted)}. The columns are:",
        *(f"  {place + 1}: {language_id.describe(cells)}" for place, cells in columns.items()),
        "Check --from and --to. If the file does hold those languages, name the source's column "
        f"and the target's: {advice}",
    ]
    raise refusal("\n".join(lines))


def _likeliest(
    columns: dict[int, list[str]], texts: dict[int, list[str]], request: ReadOptions
) -> tuple[int, int] | None:
    """The two columns that the language identifier picks. With too little text, the first two."""
    first = next(iter(columns))
    if not request.asks_the_text:
        return (first, first + 1) if first in texts or len(columns) == 2 else None
    # Of two columns in one language, one may be a credit that begins alike in every row.
    varied = {place: cells for place, cells in texts.items() if len(commonprefix(cells)) < 10}
    places = language_id.pick(texts, request.wanted) or language_id.pick(varied, request.wanted)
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
