"""The files that people have, as a stream of pairs. A format's library loads when it is needed."""

import importlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from t2t.data.readers import aligned, sgml
from t2t.data.readers.request import Block, Request
from t2t.data.readers.streams import plain_name
from t2t.errors import UserError

SGML = ".sgm", ".sgml"
# The module that reads a file with both sides, by the file's ending.
FORMATS = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".txt"], "delimited"),
    **dict.fromkeys([".xlsx", ".xlsm"], "excel"),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], "json_records"),
    **dict.fromkeys([".parquet"], "parquet"),
    **dict.fromkeys([".tmx", ".xlf", ".xliff", ".sdlxliff", ".mqxliff", ".xml"], "memories"),
}
_BLOCK_LINES = 10_000


def ending(path: Path) -> str:
    return Path(plain_name(path)).suffix.lower()


def blocks(files: tuple[Path, ...], request: Request) -> Iterator[Block]:
    """The pairs in one file, or in a file for each side."""
    path = files[0]
    if len(files) == 2 and ending(path) not in SGML:
        yield from aligned.blocks(path, files[1], request.encoding, _BLOCK_LINES)
        return
    if len(files) == 2:
        rows = sgml.read(path, files[1], request)
    elif ending(path) in FORMATS or request.delimiter:
        reader = importlib.import_module(f"{__name__}.{FORMATS.get(ending(path), 'delimited')}")
        rows = reader.read(path, request)
    else:
        raise UserError(
            f"{path} has no known ending. These are read: {', '.join(FORMATS)}.\n"
            "For delimited text give --delimiter; for a file a language, --source and --target."
        )
    while some := list(islice(rows, _BLOCK_LINES)):
        yield Block(path, *zip(*some, strict=True))
