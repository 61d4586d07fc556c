"""Reading JSON: an array of records, or one record after another, as in JSON Lines."""

import io
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import ijson

from t2t.data.formats import DEEPEST, OtherContent, ReadOptions, Row
from t2t.data.formats.records import Record, find_sides, record_of, select_pairs
from t2t.errors import UserError
from t2t.runtime.streams import LONGEST_LINE, decode, open_bytes, too_long

_DEPTH_CHANGES = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}
_LONE_SURROGATE = re.compile(r"(?<!\\)\\ud[89ab]\w\w(?=[^\\]|\\[^u])", re.IGNORECASE)


def read(path: Path, options: ReadOptions) -> Iterator[Row]:
    """Read the sentence pairs of a JSON file. Records inside a wrapping object are refused."""
    records = _records(path, options.encoding)
    first = list(islice(records, 1))
    for _, keys, values in first:
        fields = zip(keys, values, strict=True)
        lists = [
            key for key, value in fields if isinstance(value, list) and dict in map(type, value)
        ]
        if lists and not any(find_sides(keys, options.wanted)):
            raise OtherContent(
                f"{path}, line 1 has its records within {lists[0]!r}.\n"
                "Save that list by itself, as an array or as one record a line."
            )
    return select_pairs(chain(first, records), path, options)


def _records(path: Path, encoding: str | None) -> Iterator[Record]:
    builder, depth, size, has_records = ijson.ObjectBuilder(), 0, 0, False
    for line, length, events in _events(path, encoding):
        for event, value in events:
            if not depth and event != "start_map":
                if event in ("start_array", "end_array"):
                    continue
                raise (UserError if has_records else OtherContent)(
                    f"{path}, line {line:,} has a value outside any record.\n"
                    'Write each pair as an object: {"en": "A dog.", "de": "Ein Hund."}'
                )
            builder.event(event, value)
            depth += _DEPTH_CHANGES.get(event, 0)
            if depth > DEEPEST:
                raise UserError(f"{path}, line {line:,} is nested over {DEEPEST} levels deep.")
            if not depth:
                yield record_of(line, builder.value)
                builder, size, has_records = ijson.ObjectBuilder(), -length, True
        if (size := size + length) > LONGEST_LINE:
            raise too_long(path, line)


def _events(path: Path, encoding: str | None) -> Iterator[tuple[int, int, list[Any]]]:
    """Yield each line's number, its length, and the JSON parser's events for it.

    The parser is fed one line at a time, so that an error has a line number.
    """
    events, line, is_blank = ijson.sendable_list(), 1, True
    parser = ijson.basic_parse_coro(events, multiple_values=True)
    try:
        with open_bytes(path) as file:
            for text in decode(file, path, encoding):
                for piece in io.StringIO(text, newline="\n"):
                    # Refuse an escaped lone surrogate, which ijson would silently read as "?".
                    if "\\u" in piece and _LONE_SURROGATE.search(piece):
                        raise ijson.JSONError("an escape is only half of a character")
                    parser.send(piece.encode())
                    yield line, len(piece), events
                    events.clear()
                    line, is_blank = line + piece.endswith("\n"), is_blank and piece.isspace()
        if not is_blank:
            parser.close()
    except (ArithmeticError, SystemError) as error:  # ijson cannot convert a huge number.
        raise UserError(f"{path}, line {line:,} has a number that is too large.") from error
    except (ijson.JSONError, ValueError) as error:
        message = str(error).removeprefix("b'")  # ijson's message may be bytes.
        cause = re.split(r"\n|\\n", message)[0].rstrip(".")
        raise UserError(f"{path}, line {line:,} is not valid JSON: {cause}.") from error
