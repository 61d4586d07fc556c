"""Reading corpora in any format as a stream of pairs. A format's library loads when needed."""

import importlib
from collections.abc import Iterator
from pathlib import Path

from t2t.data.formats import aligned, sgml
from t2t.data.formats.options import Block, ReadOptions, in_blocks
from t2t.data.formats.streams import ending
from t2t.data.text import Pair
from t2t.errors import UserError

SGML = ".sgm", ".sgml"
# The module that reads a file with both sides, by the file's ending.
FORMATS = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".txt"], "delimited"),
    **dict.fromkeys([".xlsx", ".xlsm"], "excel"),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], "json_records"),
    **dict.fromkeys([".parquet"], "parquet"),
    **dict.fromkeys([".tmx", ".xlf", ".xliff", ".sdlxliff", ".mqxliff", ".xml"], "tmx_xliff"),
}
# A line of these is not a sentence, though they often come as a file for each language.
_NOT_SENTENCES = ".json", ".jsonl", ".ndjson", ".properties", ".srt", ".vtt"
_BLOCK_LINES, _SAMPLE_LINES = 10_000, 1000


def blocks(files: tuple[Path, ...], request: ReadOptions) -> Iterator[Block]:
    """The pairs in one file, or in a file for each side."""
    return request.format.blocks(files, request, _of_text(files, request, _BLOCK_LINES))


def sample(files: tuple[Path, ...], request: ReadOptions) -> list[Pair]:
    """The first pairs of a corpus of text."""
    return list(next(_of_text(files, request, _SAMPLE_LINES), ()))


def _of_text(files: tuple[Path, ...], request: ReadOptions, size: int) -> Iterator[Block]:
    path = files[0]
    if files[1:] and request.check_languages and all(ending(f) in _NOT_SENTENCES for f in files):
        raise UserError(
            f"{path} and {files[1].name} would be read line by line, with their keys or times.\n"
            "Save only their text, a sentence a line, in files that end in .txt."
        )
    if len(files) == 2 and ending(path) not in (*SGML, ".xml"):
        yield from aligned.blocks(path, files[1], request.encoding, size)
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
    yield from in_blocks(rows, path, size, is_verbatim=False)
